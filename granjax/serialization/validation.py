"""Validates a loaded model's sizes against its arrays, so a damaged file cannot exhaust memory."""

import math
import reprlib
from collections.abc import Iterable
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from granjax._utils.limits import MAX_COLUMNS, MAX_VECTOR_SIZE, check_limit
from granjax.classifier.importance import QUANTILE_COUNT, FeatureStatistics
from granjax.classifier.label_tree.levels import TreeLevel
from granjax.classifier.label_tree.model import LabelTreeModel
from granjax.classifier.label_tree.splitting import MAX_CHILDREN
from granjax.classifier.model import PooledModel, compute_mean_logits
from granjax.classifier.pools import Pools
from granjax.data.column_types import COLUMN_TYPES
from granjax.data.encoder import ColumnEncoder
from granjax.data.features import FeatureLayout
from granjax.estimators.sklearn_private import validate_parameters
from granjax.features.numeric import count_knots
from granjax.nn.modules import get_mode_keywords

type Shape = tuple[int, ...]

_MAX_PADDED_CUTS = 2**28  # CAIM's transform pads every column's cuts to the longest
_PROBE_TOLERANCE = 0.02  # allows for the reduced precision of an accelerator's products


class NetworkError(ValueError):
    """A model file needs a custom Flax module, and `network` is missing or different."""


def _validate_shape(field: str, actual: Shape | None, expected: Shape | None, source: str) -> None:
    if actual != expected:
        raise ValueError(f"{field} has shape {actual}, expected {expected} to match {source}")


def _validate_equal(field: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise ValueError(f"{field} is {reprlib.repr(actual)}, expected {reprlib.repr(expected)}")


def _validate_range(field: str, value: int, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        raise ValueError(f"{field} is {value}, expected a value from {minimum} to {maximum}")


def _validate_subset(field: str, values: Iterable[Any], allowed: Iterable[Any]) -> None:
    if unexpected := set(values).difference(allowed):
        raise ValueError(f"{field} has the unexpected values {reprlib.repr(unexpected)}")


def _validate_schema(columns: ColumnEncoder, column_count: int) -> None:
    schema = columns.schema
    _validate_range("n_features_in_", column_count, 0, MAX_COLUMNS)
    for field, values in ("names", schema.names), ("column_types", schema.column_types):
        _validate_shape(f"schema.{field}", (len(values),), (column_count,), "n_features_in_")
    _validate_subset("schema.column_types", schema.column_types, COLUMN_TYPES)
    _validate_subset("schema.formats", schema.formats, range(column_count))
    _validate_subset("columns.categories", columns.categories, schema.formats)


def _validate_layout(layout: FeatureLayout) -> None:
    schema, categories, centring = layout.columns.schema, layout.columns.categories, layout.centring
    _validate_subset("total_indices", layout.total_indices, schema.find_columns("number", "count"))
    ordered = set(categories) - set(layout.columns.nominal_categories)
    numeric_indices = sorted({*schema.find_columns("number", "date", "flag"), *ordered})
    _validate_equal("centring.column_indices", centring.column_indices.tolist(), numeric_indices)
    _validate_equal("centring.column_indices.dtype.kind", centring.column_indices.dtype.kind, "i")
    _validate_equal("centring.is_presence_only.dtype", centring.is_presence_only.dtype, bool)
    for field, array in (
        ("centres", centring.centres),
        ("units", centring.units),
        ("is_presence_only", centring.is_presence_only),
    ):
        _validate_shape(f"centring.{field}", array.shape, (len(numeric_indices),), "column_indices")
    for field, fitted, column_type in (
        ("categories", categories, "category"),
        ("vocabularies", layout.vocabularies, "text"),
        ("tags", layout.tags, "tags"),
        ("vectors", layout.vectors, "vector"),
    ):
        _validate_equal(f"sorted({field})", sorted(fitted), schema.find_columns(column_type))
    for index, vocabulary in layout.vocabularies.items():
        words = vocabulary.words
        _validate_equal(f"len(set(vocabularies[{index}].words))", len(set(words)), len(words))
    for index, column in layout.vectors.items():
        _validate_range(f"vectors[{index}].size", column.size, 0, MAX_VECTOR_SIZE)
    for derived in layout.derived_categories:
        _validate_subset("derived_categories.column_index", [derived.column_index], numeric_indices)
        _validate_range("len(derived_categories.values)", len(derived.values), 1, math.inf)


def _validate_pools(field: str, pools: Pools, size: int, source: str) -> None:
    layers = pools.hierarchy.layers
    _validate_shape(f"{field}.hierarchy.layers", layers.shape, (len(layers), size), source)
    _validate_shape(f"{field}.weights", pools.weights.shape, (size,), source)
    for index in layers.min(), layers.max():
        _validate_range(f"an index in {field}.hierarchy.layers", int(index), 0, size - 1)


def _validate_pooled_model(model: PooledModel, feature_count: int, label_count: int) -> None:
    inputs = model.inputs
    for field, array in ("input_indices", inputs.input_indices), ("weights", inputs.weights):
        _validate_shape(f"model.inputs.{field}", array.shape, (feature_count,), "feature_count")
    max_index = int(inputs.input_indices.max())
    _validate_range("max(model.inputs.input_indices)", max_index, -math.inf, len(inputs.centre) - 1)
    for field, array in ("bias", model.bias), ("network_share", model.network_share):
        _validate_shape(f"model.{field}", array.shape, (label_count,), "label_count")
    if model.links is not None:
        shape = model.links.shape
        _validate_shape("model.links", shape, (shape[0], label_count), "label_count")
    if model.network is not None:
        input_size = len(inputs.centre) + len(inputs.ramp_columns)
        _validate_variables(model.variables, model.network.module, input_size)


def _validate_vectors(model: PooledModel | LabelTreeModel, sizes: list[int]) -> None:
    transforms = model.granules.vectors if model.granules else ()
    shapes = [(fitted.mean.shape, fitted.scale.shape) for fitted in transforms]
    _validate_equal("shapes of model.granules.vectors", shapes, [((s,), (s,)) for s in sizes])
    if isinstance(model, LabelTreeModel):
        return
    _validate_equal("len(model.vector_heads)", len(model.vector_heads), len(sizes))
    for head, size in zip(model.vector_heads, sizes, strict=True):
        count, label_count = len(head.feature_mean), len(model.bias)
        expected = (size, max(count - size + 1, 0) // 2), (count,), (count, label_count)
        for field, array, shape in zip(
            ("frequencies", "feature_mean", "coefficients", "importance"),
            head,
            (*expected, (label_count,)),
            strict=True,
        ):
            _validate_shape(f"vector_head.{field}", array.shape, shape, "vectors and labels")


def _validate_indices(field: str, indices: np.ndarray, minimum: int, maximum: int) -> None:
    _validate_subset(f"{field}.dtype.kind", indices.dtype.kind, "iu")
    for index in (indices.min(), indices.max()) if indices.size else ():
        _validate_range(f"an index in {field}", int(index), minimum, maximum)


def _validate_tree_level(field: str, level: TreeLevel, column_count: int) -> None:
    """SciPy does not check these indices, and would read outside the arrays."""
    (pool_count, width), key_count = level.children.shape, len(level.features)
    _validate_range(f"{field}.children.shape[1]", width, 1, 4 * MAX_CHILDREN)
    _validate_equal(f"{field}.weight_counts.dtype", level.weight_counts.dtype, np.uint8)
    weight_count = int(level.weight_counts.sum())
    for name, expected in (
        ("biases", (pool_count, width)),
        ("key_starts", (pool_count + 1,)),
        ("features", (key_count,)),
        ("weight_counts", (key_count,)),
        ("child_indices", (weight_count,)),
        ("weights", (weight_count,)),
    ):
        shape = getattr(level, name).shape
        _validate_shape(f"{field}.{name}", shape, expected, "children, features and weight_counts")
    _validate_indices(f"{field}.key_starts", level.key_starts, 0, key_count)
    _validate_indices(f"diff({field}.key_starts)", np.diff(level.key_starts), 0, key_count)
    _validate_indices(f"{field}.features", level.features, 0, column_count - 1)
    _validate_indices(f"{field}.child_indices", level.child_indices, 0, width - 1)


def _validate_label_tree(model: LabelTreeModel, feature_count: int, label_count: int) -> None:
    knot_count = len(model.granules.numbers.mean) * count_knots(model.granules.n_ramps)
    column_count = feature_count + knot_count + sum(model.granules.vector_sizes)
    _validate_shape("model.feature_scales", model.feature_scales.shape, (column_count,), "features")
    _validate_shape("model.log_supports", model.log_supports.shape, (label_count,), "label_count")
    child_counts = [*(len(level.children) for level in model.levels[1:]), label_count]
    for index, (level, child_count) in enumerate(zip(model.levels, child_counts, strict=True)):
        field = f"model.levels[{index}]"
        _validate_tree_level(field, level, column_count)
        _validate_indices(f"{field}.children", level.children, -1, child_count - 1)
        # A pool has one parent, and a label has one in each tree.
        parent_counts = np.bincount(level.children[level.children >= 0], minlength=child_count)
        expected = model.tree_count if level is model.levels[-1] else 1
        _validate_subset(f"bincount({field}.children)", parent_counts.tolist(), [expected])


def _validate_variables(variables: Any, module: nn.Module, input_size: int) -> None:
    """Compares one ensemble member's `variables` with those that `module` initializes."""
    row = np.zeros((1, input_size), np.float32)
    initial_variables = jax.eval_shape(
        lambda: module.init(jax.random.key(0), row, **get_mode_keywords(module, False))
    )
    actual = {path: leaf.shape[1:] for path, leaf in jax.tree.leaves_with_path(variables)}
    expected = {path: leaf.shape for path, leaf in jax.tree.leaves_with_path(initial_variables)}
    for path in actual | expected:
        field = f"model.variables{jax.tree_util.keystr(path)}"
        _validate_shape(field, actual.get(path), expected.get(path), "model.network")


def _validate_statistics(
    statistics: FeatureStatistics, model: PooledModel | LabelTreeModel, feature_count: int
) -> None:
    """Importances sample rows of the sizes that `statistics` states."""
    assert model.granules is not None
    numeric_transform, count_transforms, _ = model.granules
    numeric_count = len(numeric_transform.mean)
    sparse_count = feature_count - numeric_count
    knot_count = count_knots(model.granules.n_ramps) if model.granules.n_ramps else 0
    for field, array, expected in (
        ("baseline.features", statistics.baseline.features, (feature_count,)),
        ("baseline.knots", statistics.baseline.knots, (numeric_count, knot_count)),
        ("quantiles", statistics.quantiles, (QUANTILE_COUNT, numeric_count)),
        ("nonzero_fraction", statistics.nonzero_fraction, (sparse_count,)),
        ("nonzero_mean", statistics.nonzero_mean, (sparse_count,)),
    ):
        _validate_shape(f"profile.{field}", array.shape, expected, "model.granules")
    block_sizes = tuple(len(transform[0]) for transform in count_transforms)
    _validate_equal("profile.block_sizes", statistics.block_sizes, block_sizes)
    category_counts, indicator_count = statistics.n_categories, sparse_count - sum(block_sizes)
    _validate_range("min(profile.n_categories)", min(category_counts, default=0), 0, math.inf)
    _validate_equal("sum(profile.n_categories)", sum(category_counts), indicator_count)


def _validate_predicates(model: Any, feature_count: int) -> None:
    predicates, bit_count = model.predicates_, model.n_bits_
    for field, actual, expected in (
        ("elm.decoder", model.elm_.decoder.shape, (bit_count, feature_count)),
        ("predicates.weights", predicates.weights.shape, (feature_count, bit_count)),
        ("predicates.kinds", (len(predicates.kinds),), (bit_count,)),
        ("predicates.thresholds", (len(predicates.thresholds),), (bit_count,)),
    ):
        _validate_shape(field, actual, expected, "feature_count and n_bits_")


def validate_model(model: Any) -> None:
    """Raises a `ValueError` that names the first field whose size disagrees with the others."""
    validate_parameters(model)
    state = vars(model)
    _validate_schema(model.encoder_.columns, model.n_features_in_)
    if isinstance(model.encoder_, FeatureLayout):
        _validate_layout(model.encoder_)
    feature_count = len(model.encoder_.sources)
    if "feature_pools_" in state:
        _validate_pools("feature_pools", model.feature_pools_, feature_count, "feature_count")
    if "model_" in state:
        label_count = len(model.classes_)
        _validate_shape("label_names", (len(model.label_names_),), (label_count,), "classes_")
        _validate_pools("label_pools", model.label_pools_, label_count, "label_count")
        is_tree = isinstance(model.model_, LabelTreeModel)
        _validate_equal("config.label_tree", bool(model.config_.label_tree), is_tree)
        validate = _validate_label_tree if is_tree else _validate_pooled_model
        validate(model.model_, feature_count, label_count)
    if "model_" in state and isinstance(model.encoder_, FeatureLayout):
        _validate_vectors(model.model_, list(model.encoder_.block_sizes.values()))
    if state.get("profile_") is not None:
        _validate_statistics(model.profile_, model.model_, feature_count)
    if "elm_" in state:
        shape, expected = model.elm_.units.weights.shape, (feature_count, len(model.elm_.decoder))
        _validate_shape("elm.units.weights", shape, expected, "feature_count and elm.decoder")
    if "predicates_" in state:
        _validate_predicates(model, feature_count)
    if "cuts_" in state:
        _validate_shape("cuts", (len(model.cuts_),), (feature_count,), "feature_count")
        check_limit(feature_count * max(map(len, model.cuts_)), _MAX_PADDED_CUTS, "padded cuts")
    if state.get("medians_") is not None:
        for index, (medians, cuts) in enumerate(zip(model.medians_, model.cuts_, strict=True)):
            _validate_shape(f"medians[{index}]", medians.shape, (len(cuts) + 1,), "cuts")
    for index, network in enumerate(state.get("networks_", ())):
        field, max_units = f"networks[{index}]", len(network.biases)
        expected = max_units, feature_count
        _validate_shape(f"{field}.weights", network.weights.shape, expected, "biases and features")
        _validate_range(f"{field}.n_units", network.n_units, 1, max_units)


def compute_network_probe(model: Any) -> np.ndarray | None:
    """Returns a custom module's logits on fixed rows; None if the model has no such module."""
    pooled_model = getattr(model, "model_", None)
    if pooled_model is None or model.config_.network is None or pooled_model.network is None:
        return None
    pooled_count, piecewise_count = (
        len(pooled_model.inputs.centre),
        len(pooled_model.inputs.ramp_columns),
    )
    rows = (
        np.sin(np.arange(4 * pooled_count, dtype=np.float32)).reshape(4, -1) * 3 / pooled_count**0.5
    )
    return np.asarray(
        compute_mean_logits(
            pooled_model.network,
            pooled_model.variables,
            np.pad(rows, ((0, 0), (0, piecewise_count))),
        )
    )


def validate_network(model: Any, expected_probe: np.ndarray) -> None:
    """Compares logits with `expected_probe`, because many modules have equal weight shapes."""
    try:
        probe = compute_network_probe(model)
        assert probe is not None
        tolerance = _PROBE_TOLERANCE * abs(expected_probe).max()
        np.testing.assert_allclose(probe, expected_probe, rtol=0, atol=tolerance)
    except Exception as error:  # whatever the user's module raises
        raise NetworkError("network is not the module that the model was fitted with") from error
