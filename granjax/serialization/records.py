"""The field tables of format 3. They, and not the classes' attribute names, are the format.

An entry `name=attribute` keeps a name in the file after its attribute is renamed. Adding a field
or changing a meaning needs a new format version and a migration.
"""

import dataclasses
from typing import Any, NamedTuple, NoReturn

from granjax.classifier.attribution import Baseline
from granjax.classifier.config import PooledConfig
from granjax.classifier.importance import FeatureStatistics
from granjax.classifier.inputs import NetworkInputs
from granjax.classifier.label_tree.levels import TreeLevel
from granjax.classifier.label_tree.model import LabelTreeModel
from granjax.classifier.model import PooledModel
from granjax.classifier.pools import Pools
from granjax.classifier.vector_head import VectorHead
from granjax.data.categories import Categories
from granjax.data.centring import Centring
from granjax.data.column_format import ColumnFormat
from granjax.data.derived_categories import DerivedCategories
from granjax.data.encoder import ColumnEncoder
from granjax.data.features import FeatureLayout
from granjax.data.pretrained.reference import EncoderReference
from granjax.data.schema import Schema
from granjax.data.vectors import VectorColumn
from granjax.data.vocabulary import Vocabulary
from granjax.discretization.cmantec import CMantec
from granjax.discretization.elm.machine import ELM, Units
from granjax.estimators.bits.encoder import ScaledLayout
from granjax.estimators.bits.one_hot import OneHotLayout
from granjax.estimators.bits.predicates import BitPredicates
from granjax.estimators.bits.scaling import Scaling
from granjax.estimators.caim import CAIMDiscretizer
from granjax.estimators.cmantec import CMantecClassifier
from granjax.estimators.elm_classifier import ELMClassifier
from granjax.estimators.elm_discretizer import ELMDiscretizer
from granjax.estimators.elm_regressor import ELMRegressor
from granjax.estimators.feature_pooler import FeaturePooler
from granjax.estimators.pooled_classifier import PooledClassifier
from granjax.features.columns import FeatureTransforms
from granjax.features.counts import TfidfTransform
from granjax.features.min_max import MaxAbsTransform, MinMaxTransform
from granjax.features.numeric import NumericTransform
from granjax.features.vectors import VectorTransform
from granjax.nn.model import PooledNetwork
from granjax.nn.modules import ModulePytree
from granjax.nn.piecewise_linear import PiecewiseLinearNetwork
from granjax.nn.pooling import BidirectionalNetwork
from granjax.nn.training_loop import History
from granjax.pooling.hierarchy import Hierarchy
from granjax.serialization.format_1 import (
    CountScaling,
    FormatOneLayout,
    FormatOnePredicates,
    RobustScaling,
)


@dataclasses.dataclass(frozen=True)
class Unsaved:
    """A placeholder for a function or an optimizer, because a model file holds no code."""

    role: str

    def __call__(self, *_: Any) -> NoReturn:
        raise ValueError(f"the custom {self.role} was not saved; pass it again to refit")

    init = update = __call__


class Record(NamedTuple):
    """A class, and the attribute behind each field name in the file."""

    cls: type
    attributes: dict[str, str]

    def build(self, /, **fields: Any) -> Any:
        return self.cls(**{self.attributes[name]: value for name, value in fields.items()})


def _define(cls: type, fields: str) -> Record:
    entries = (entry.partition("=") for entry in fields.split())
    return Record(cls, {name: attribute or name for name, _, attribute in entries})


_BIT_TEST_FIELDS = "kinds weights thresholds fills_gaps=fills_missing"

RECORDS = {
    "schema": _define(Schema, "names column_types formats default_format"),
    "column_format": _define(
        ColumnFormat,
        """value_type decimal_mark thousands_mark unit date_order max_year has_early_times
        accepts_dates missing_tokens list_syntax levels is_ordered""",
    ),
    "column_encoder": _define(ColumnEncoder, "schema categories"),
    "categories": _define(Categories, "values has_missing is_complete"),
    "feature_layout": _define(
        FeatureLayout,
        """columns unused_reasons centring vocabularies tags derived_categories total_indices
        vectors text_encoder""",
    ),
    "vector_column": _define(VectorColumn, "size is_block"),
    "text_encoder": _define(
        EncoderReference, "name revision weights_sha256 settings_sha256 embedding_size"
    ),
    "vector_transform": _define(VectorTransform, "mean scale"),
    "vector_head": _define(VectorHead, "frequencies feature_mean coefficients importance"),
    "centring": _define(Centring, "column_indices centres units is_presence_only"),
    "derived_categories": _define(DerivedCategories, "column_index field values"),
    "vocabulary": _define(Vocabulary, "words characters keeps_marks"),
    "one_hot_layout": _define(OneHotLayout, "columns date_steps"),
    "scaled_features": _define(ScaledLayout, "one_hot with_gaps=missing_indices scaling"),
    "scaling": _define(Scaling, "low span gain fill has_tails lowest highest tail_step"),
    "bit_tests": _define(BitPredicates, _BIT_TEST_FIELDS),
    "elm": _define(ELM, "units decoder intercept rank error ridge"),
    "units": _define(Units, "weights biases activation"),
    "cmantec": _define(CMantec, "weights biases n_units converged"),
    "config": _define(
        PooledConfig,
        """granules n_ramps direct_path direct_cost direct_steps category_scale gap_scale
        ramp_scale min_link association feature_layers label_layers feature_alpha label_alpha
        min_association xi max_inputs relevance_power network hidden_sizes decoder_sizes
        activation dropout input_dropout max_ramp_columns n_channels channel_scale row_length
        n_members held_out_share max_epochs learning_rate weight_decay min_improvement patience
        batch_size optimizer loss calibrate network_share direct_share max_parameters
        label_tree""",
    ),
    "model": _define(
        PooledModel,
        """granules links inputs network variables network_share bias threshold at_least_one
        tail_steepness vector_heads""",
    ),
    "label_tree": _define(
        LabelTreeModel,
        "granules feature_scales levels log_supports calibration threshold at_least_one",
    ),
    "tree_level": _define(
        TreeLevel, "children biases key_starts features weight_counts child_indices weights"
    ),
    "granules": _define(FeatureTransforms, "numbers counts vectors"),
    "number_granules": _define(
        NumericTransform, "codes=sentinels median spread mean deviation cuts"
    ),
    "count_granules": _define(TfidfTransform, "idf"),
    "number_ranges": _define(MinMaxTransform, "low span mean"),
    "count_ranges": _define(MaxAbsTransform, "high"),
    "inputs": _define(NetworkInputs, "slots=input_indices weights centre ramp_columns"),
    "module": _define(ModulePytree, "module"),
    "ramp_layer": _define(
        PiecewiseLinearNetwork, "body n_columns=column_count n_ramps n_channels channel_scale"
    ),
    "network": _define(
        PooledNetwork,
        """n_labels hidden_sizes n_label_pools label_groups decoder_sizes side_width activation
        dropout input_dropout""",
    ),
    "bidirectional_network": _define(
        BidirectionalNetwork,
        """feature_hierarchy label_hierarchy hidden_sizes decoder_sizes activation dropout
        input_dropout learn_weights""",
    ),
    "pools": _define(Pools, "hierarchy weights shown=association_indices association"),
    "hierarchy": _define(Hierarchy, "layers max_pools"),
    "history": _define(History, "held_out_loss best_epoch"),
    "profile": _define(
        FeatureStatistics,
        """baseline quantiles presence=nonzero_fraction typical=nonzero_mean n_categories
        block_widths=block_sizes""",
    ),
    "baseline": _define(Baseline, "features knots"),
    "unsaved": _define(Unsaved, "role"),
    "format_1_encoder": _define(FormatOneLayout, "one_hot scaler sparse"),
    "format_1_bit_tests": _define(FormatOnePredicates, _BIT_TEST_FIELDS),
    "format_1_robust_scaling": _define(RobustScaling, "median spread mean deviation"),
    "format_1_count_scaling": _define(CountScaling, "typical filled filled_scaler"),
}

# An estimator's parameters, and then its fitted attributes, which end in an underscore.
_INPUT_STATE = """encoder_ n_features_in_ feature_names_in_ input_names_ label_columns_
    set_aside_columns_=metadata_columns_"""
_LABEL_STATE = """classes_ label_names_ multilabel_ label_dtype_ class_threshold_
    label_spelling_=label_encoding_ tags_ tag_form_=list_syntax_ has_sparse_labels_"""
_POOLING_FIELDS = f"""association feature_layers feature_alpha xi column_kinds config random_state
    distributed {_INPUT_STATE} config_ feature_pools_"""
_ELM_FIELDS = f"n_units activation ridge column_kinds random_state {_INPUT_STATE} elm_ ridge_"

ESTIMATORS = {
    "PooledClassifier": _define(
        PooledClassifier,
        f"""label_layers label_alpha hidden_sizes decoder_sizes activation max_epochs threshold
        n_members max_parameters verbose {_POOLING_FIELDS} {_LABEL_STATE} model_ history_
        label_pools_ label_frequency_ n_parameters_ threshold_ at_least_one_ profile_
        text_encoder label_tree training_row_count_ macro_thresholds_ unreachable_labels_""",
    ),
    "FeaturePooler": _define(FeaturePooler, f"{_POOLING_FIELDS} granules_"),
    "ELMDiscretizer": _define(
        ELMDiscretizer,
        f"""n_bits max_error targets units column_kinds packed safe_names random_state distributed
        {_INPUT_STATE} elm_ tests_=predicates_
        n_bits_ error_ error_curve_ column_errors_ reached_""",
    ),
    "ELMClassifier": _define(ELMClassifier, f"{_ELM_FIELDS} {_LABEL_STATE}"),
    "ELMRegressor": _define(ELMRegressor, f"{_ELM_FIELDS} target_mean_ target_scale_"),
    "CAIMDiscretizer": _define(
        CAIMDiscretizer, f"encode column_kinds safe_names {_INPUT_STATE} cuts_ medians_"
    ),
    "CMantecClassifier": _define(
        CMantecClassifier,
        f"""gfac imax phi max_units column_kinds random_state {_INPUT_STATE} {_LABEL_STATE}
        networks_ n_units_""",
    ),
}
