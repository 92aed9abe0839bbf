"""Migrates format 1 models to the current classes.

Their networks and pools map to current ones. Their scaling and the names of their oblique bits
do not, so this module applies those. Builders take format 1's field names as parameters.
"""

import dataclasses
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import jax
import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import Array, Matrix, safe_divide, to_dense
from granjax.classifier.config import PooledConfig
from granjax.classifier.inputs import NetworkInputs
from granjax.classifier.model import CONSTANT_LABEL_LOGIT, PooledModel
from granjax.classifier.pools import Pools
from granjax.data.categories import Categories
from granjax.data.encoder import ColumnEncoder
from granjax.data.table import Table
from granjax.discretization.elm.machine import Units
from granjax.estimators.bits.encoder import ScaledLayout
from granjax.estimators.bits.names import round_to_shortest
from granjax.estimators.bits.one_hot import OneHotLayout
from granjax.estimators.bits.predicates import BitPredicates
from granjax.estimators.bits.scaling import Scaling
from granjax.estimators.labels.base import build_label_classes
from granjax.features.numeric import compute_robust_values
from granjax.nn.modules import ModulePytree
from granjax.pooling.hierarchy import Hierarchy
from granjax.serialization.legacy_columns import build_one_hot_layout


@dataclasses.dataclass(frozen=True)
class RobustScaling:
    median: np.ndarray
    spread: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray

    def __call__(self, x: Matrix) -> np.ndarray:
        values = compute_robust_values(
            to_dense(x), self.median, self.spread, self.mean, self.deviation
        )
        return np.asarray(values)


@dataclasses.dataclass(frozen=True)
class CountScaling:
    """Computes log(1 + value / `typical`) and damps row norms; `filled` columns are numeric."""

    typical: np.ndarray
    filled: np.ndarray
    filled_scaler: RobustScaling

    def __call__(self, x: sp.csr_array) -> sp.csr_array:
        values = np.nan_to_num(x.data * safe_divide(1, self.typical[x.indices]))
        values = np.copysign(np.log1p(np.abs(values)), values)
        rows = np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
        values = values * safe_divide(1, np.bincount(rows, values**2, x.shape[0])[rows] ** 0.375)
        block = sp.csr_array(
            self.filled_scaler(x[:, self.filled]) / max(len(self.filled), 16) ** 0.5
        )
        numeric_features = sp.csr_array(
            (block.data, self.filled[block.indices], block.indptr), x.shape
        )
        return sp.csr_array((values, x.indices, x.indptr), x.shape) + numeric_features


@dataclasses.dataclass(frozen=True)
class FormatOneLayout:
    """Serves as a `FeatureLayout` whose features are already scaled."""

    one_hot: OneHotLayout
    scaler: Scaling | RobustScaling | CountScaling
    sparse: bool

    vocabularies: ClassVar[Mapping[int, Any]] = {}
    vectors: ClassVar[Mapping[int, Any]] = {}
    block_sizes: ClassVar[Mapping[int, int]] = {}
    embedded_indices: ClassVar[Sequence[int]] = ()

    def transform(self, table: Table) -> Matrix:
        x = self.one_hot.expand(table)
        if isinstance(self.scaler, Scaling):
            return self.scaler(to_dense(x))
        return self.scaler(sp.csr_array(x) if self.sparse else to_dense(x))

    @property
    def columns(self) -> ColumnEncoder:
        return self.one_hot.columns

    @property
    def sources(self) -> np.ndarray:
        return self.one_hot.sources

    @property
    def roles(self) -> np.ndarray:
        return np.where(self.one_hot.is_nominal, "value", "number")

    @property
    def unused_reasons(self) -> dict[int, str]:
        return dict.fromkeys(self.one_hot.unused_indices, "an id")

    def get_feature_names(self, column_names: Sequence[str] | None = None) -> list[str]:
        return self.one_hot.get_feature_names(column_names)

    def validate_texts(self, table: Table) -> None:
        """Format 1 has no text columns."""


@dataclasses.dataclass(frozen=True)
class FormatOnePredicates(BitPredicates):
    """Bit columns are matched by name, so a sum's name keeps its index and 4 largest terms."""

    def names(self, encoder: ScaledLayout, columns: Sequence[str]) -> list[str]:
        names, features = (
            super().names(encoder, columns),
            encoder.one_hot.get_feature_names(columns),
        )
        for unit in np.flatnonzero(self.is_sum):
            slopes = self.weights[:, unit]
            order = np.argsort(-abs(slopes * encoder.scaling.span), stable=True)
            terms = [f"{slopes[index]:+.3g}*{features[index]}" for index in order if slopes[index]]
            expression = "".join(terms[:4]).removeprefix("+") + "+..." * (len(terms) > 4)
            names[unit] = f"bit{unit}:{expression or 0}>={self.thresholds[unit]:.4g}"
        return names


def _build_predicates(units: Units, encoder: ScaledLayout, is_random: bool) -> FormatOnePredicates:
    """Format 1 imputed the column mean, so even an indicator can have two thresholds."""
    predicates, scaling = BitPredicates.of(units, encoder, is_random), encoder.scaling
    weights = np.where(
        predicates.is_sum, units.weights * scaling.slope[:, None], predicates.weights
    )
    thresholds, kinds = predicates.thresholds, predicates.kinds
    exact_thresholds = scaling.low @ weights - units.biases * np.where(
        predicates.is_sum, 1, scaling.span[predicates.features]
    )
    for unit, kind in enumerate(list(kinds)):
        if (
            kind == "indicator"
            and predicates.features[unit] in predicates.features[:unit][~predicates.is_sum[:unit]]
        ):
            kinds[unit] = "cut"
        if kind != "cut":
            thresholds[unit] = (
                exact_thresholds[unit]
                if kind != "indicator"
                else round_to_shortest(float(exact_thresholds[unit]), 3e-7)
            )
    return FormatOnePredicates(kinds, weights, thresholds, fills_missing=True)


def _build_one_hot(names: list[str], categories: dict[int, list[str]]) -> OneHotLayout:
    fitted = {index: Categories(values) for index, values in categories.items()}
    return build_one_hot_layout(names, fitted, notations={}, date_steps={})


def _build_pools(hierarchy: Hierarchy, weights: Array, association: Array, curve: Any) -> Pools:
    return Pools(hierarchy, weights, np.lexsort(hierarchy.layers)[: len(association)], association)


def get_builders(
    current_builders: Mapping[str, Callable[..., Any]],
) -> dict[str, Callable[..., Any]]:
    """Returns the builders of format 1's records, given those of the current format."""
    unchanged = "CMantec=cmantec ELM=elm Units=units Hierarchy=hierarchy History=history"
    unchanged += " PooledNetwork=network Encoder=format_1_encoder"
    unchanged += " RobustScaler=format_1_robust_scaling CountScaler=format_1_count_scaling"
    return {
        **{
            old_name: current_builders[new_name]
            for old_name, new_name in (entry.split("=") for entry in unchanged.split())
        },
        "OneHot": _build_one_hot,
        "RangeScaler": lambda low, span, mean: Scaling.min_max(low, span, mean),
        "Pools": _build_pools,
        "TrainedNetwork": types.SimpleNamespace,
        "DepthCurve": types.SimpleNamespace,
    }


def _build_pooled_model(state: dict[str, Any], network: Any) -> PooledModel:
    pools, frequency = state["feature_pools_"], state["label_frequency_"]
    centre = np.zeros(len(network.parameters["params"]["hidden_0"]["kernel"]), np.float32)
    is_varying = (frequency > 0) & (frequency < 1)
    return PooledModel(
        granules=None,
        links=None,
        inputs=NetworkInputs(pools.hierarchy.groups, pools.weights, centre, np.zeros(0, np.int32)),
        network=ModulePytree(network.module),
        variables=jax.tree.map(lambda leaf: leaf[None], network.parameters),
        network_share=is_varying.astype(np.float32),
        bias=(~is_varying * (2 * frequency - 1) * CONSTANT_LABEL_LOGIT).astype(np.float32),
        threshold=np.float32(state["threshold_"]),
        at_least_one=np.bool_(state["at_least_one_"]),
    )


def migrate_state(state: dict[str, Any], is_random: bool) -> dict[str, Any]:
    """Converts fitted attributes to the current ones. `is_random` is an ELM's unit type."""
    state = dict(state)
    if state.get("multilabel_"):
        state["classes_"] = build_label_classes(len(state["label_names_"]))
    if "feature_pools_" not in state:
        if "encoder_" in state:
            old_encoder = state["encoder_"]
            state["encoder_"] = ScaledLayout(
                old_encoder.one_hot, np.zeros(0, int), old_encoder.scaler
            )
        if elm := state.get("elm_"):
            state["tests_"] = _build_predicates(elm.units, state["encoder_"], is_random)
        return state
    depth = int(state["feature_pools_"].hierarchy.depth)
    state["config_"] = PooledConfig.from_paper(feature_layers=depth)
    if network := state.pop("network_", None):
        sizes = [leaf.size for leaf in jax.tree.leaves(network.parameters)]
        state["model_"] = _build_pooled_model(state, network)
        state["n_parameters_"] = sum(sizes) + len(state["feature_pools_"].weights)
        setting_names = ("hidden_sizes", "decoder_sizes", "activation", "dropout", "input_dropout")
        settings = {name: getattr(network.module, name) for name in setting_names}
        label_layers = int(state["label_pools_"].hierarchy.depth)
        state["config_"] = state["config_"].replace(label_layers=label_layers, **settings)
    else:
        state["granules_"] = None
    return state
