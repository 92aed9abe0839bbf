"""Each feature's contribution to a label's logit.

The linear model is linear in the features and the knot weights, so its contributions are exact.
The network's are integrated gradients along a straight path through its pooled inputs and knot
weights. A path through the numeric values themselves would cross every cut.
"""

import dataclasses
import functools
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import (
    Array,
    Scalar,
    get_namespace,
    matmul,
    pad_to,
    round_to_bucket,
    safe_divide,
    segment_sum,
    slice_rows,
)
from granjax._utils.sparse import (
    Sparse,
    build_csr_from_rows,
    get_row_indices,
    hstack,
    repeat_per_entry,
    replace_values,
    sum_rows,
)
from granjax.classifier.calibration import steepen_tail
from granjax.classifier.inputs import NetworkInputs
from granjax.classifier.model import PooledModel, compute_head_features
from granjax.features.columns import (
    Columns,
    apply_transforms,
    as_columns,
    build_indicators,
    put_columns_on_device,
)
from granjax.features.matrix import FeatureMatrix
from granjax.features.numeric import count_knots, find_interpolation_knots
from granjax.nn.model import Parameters
from granjax.nn.modules import ModulePytree, get_mode_keywords
from granjax.nn.piecewise_linear import PiecewiseLinearNetwork

_DEFAULT_INTEGRATION_STEPS = 16
_SMALL_BLOCK_ROWS, _BLOCK_ROWS = 16, 256  # two sizes, so that a new row count does not recompile


class Baseline(NamedTuple):
    """The reference input: mean numeric features, mean category indicators, and zero counts."""

    features: Array  # [features]
    knots: Array  # [numeric features, knots]: mean interpolation weights; no knots if n_ramps is 0

    @classmethod
    def zeros(cls, model: PooledModel, numeric_count: int) -> "Baseline":
        """Zero is also the mean of a `NumericTransform`, whose outputs are centred."""
        xp, n_ramps = get_namespace(model.bias), _get_ramp_count(model)
        knots = xp.zeros((numeric_count, count_knots(n_ramps) if n_ramps else 0), np.float32)
        return cls(xp.zeros(len(model.inputs.input_indices), np.float32), knots)


class Explanation(NamedTuple):
    """The attribution of one label. A row's `contributions`, `vectors` and `base` sum to its logit.

    Attributes:
      contributions: `[n, features]`, as a `dense` and a `sparse` part. A numeric feature's
        includes its piecewise-linear encoding. A categorical column's is stored at the row's
        category, or at the column's first category if the row's is unseen.
      base: the logit of the baseline.
      slopes: `[features]`, the mean gradient of the logit between the baseline and the rows.
      vectors: `[n, blocks]`, the contribution of each block of `Columns.vectors`.
    """

    contributions: FeatureMatrix
    base: Array
    slopes: Array
    vectors: Array


class _Contributions(NamedTuple):
    """The terms of an `Explanation` from either the linear model or the network."""

    numeric: Array  # [n, numeric columns]
    categorical: Array  # [n, categorical columns]
    counts: Array  # [stored entries]
    base: Array
    slopes: Array  # [features]


class _PathPoint(NamedTuple):
    """Coordinates in which the network's input is linear."""

    pooled: Array  # [..., inputs]
    knot_weights: Array  # [..., ramp columns, knots]


class _IntegrationPath(NamedTuple):
    input_indices: Array  # [features]
    weights: Array  # [features]; 0 for a feature that is not a network input
    start: _PathPoint  # the baseline
    end: _PathPoint  # the rows, padded on the host


def _get_ramp_count(model: PooledModel) -> int:
    return 0 if model.granules is None else model.granules.n_ramps


class _Identity(nn.Module):
    def __call__(self, x: jax.Array) -> jax.Array:
        return x


def _compute_member_logits(module: Any, variables: Parameters, point: _PathPoint) -> jax.Array:
    """Applies one member, with its channels written as linear functions of the knot weights."""
    if not isinstance(module, PiecewiseLinearNetwork) or not module.column_count:
        return module.apply(variables, point.pooled, **get_mode_keywords(module, train=False))
    n, input_count = point.pooled.shape
    column_count, knot_count = module.column_count, count_knots(module.n_ramps)
    apply_input_layer: Any = functools.partial(module.clone(body=_Identity()).apply, variables)
    knot_positions = jnp.tile(jnp.arange(knot_count, dtype=np.float32)[:, None], column_count)
    table = apply_input_layer(jnp.pad(knot_positions, ((0, 0), (input_count, 0))))
    table = table[:, input_count:].reshape(knot_count, column_count, -1)
    gated = apply_input_layer(pad_to(point.pooled, n, input_count + column_count))[:, :input_count]
    channels = jnp.einsum("nck,kcj->ncj", point.knot_weights, table).reshape(n, -1)
    body_variables = {name: tree["body"] for name, tree in variables.items() if "body" in tree}
    mode = get_mode_keywords(module.body, train=False)
    logits: Any = module.body.apply(body_variables, jnp.hstack([gated, channels]), **mode)
    return logits


@jax.jit
def _integrate_gradients(
    network: ModulePytree,
    variables: Parameters,
    start: _PathPoint,
    end: _PathPoint,
    label: int | Array,
    step_count: Array,
) -> tuple[jax.Array, jax.Array, _PathPoint]:
    """Returns the members' mean logit at `start` and `end`, and its mean gradient in between."""

    def compute_logits(point: _PathPoint) -> jax.Array:
        def compute_member_logit(member_variables: Parameters) -> jax.Array:
            return _compute_member_logits(network.module, member_variables, point)[:, label]

        return jax.vmap(compute_member_logit)(variables).mean(axis=0)

    def add_gradient(step: jax.Array, sums: _PathPoint) -> _PathPoint:
        point = jax.tree.map(lambda a, b: a + (step + 0.5) / step_count * (b - a), start, end)
        gradients = jax.grad(lambda point: compute_logits(point).sum())(point)
        return jax.tree.map(lambda total, gradient: total + gradient / step_count, sums, gradients)

    gradients = jax.lax.fori_loop(0, step_count, add_gradient, jax.tree.map(jnp.zeros_like, end))
    base = compute_logits(jax.tree.map(lambda array: array[None], start))[0]
    return base, compute_logits(end), gradients


def _build_path(
    inputs: NetworkInputs, features: FeatureMatrix, positions: Array, baseline: Baseline
) -> _IntegrationPath:
    xp, n, input_count = get_namespace(inputs.centre, positions), len(positions), len(inputs.centre)
    input_indices = inputs.input_indices.clip(0)
    weights = inputs.weights * (inputs.input_indices >= 0)
    pooled_baseline = segment_sum(weights * baseline.features, input_indices, input_count)
    start = _PathPoint(pooled_baseline - inputs.centre, baseline.knots[inputs.ramp_columns])
    rows = inputs.transform(features, positions)
    knot_positions = xp.arange(start.knot_weights.shape[1], dtype=np.float32)
    knot_weights = (1 - abs(rows[:, input_count:, None] - knot_positions)).clip(0)
    block_rows = _SMALL_BLOCK_ROWS if n <= _SMALL_BLOCK_ROWS else _BLOCK_ROWS
    padded_count = n if xp is jnp else round_to_bucket(n, block_rows)
    end = _PathPoint(
        pad_to(rows[:, :input_count], padded_count), pad_to(knot_weights, padded_count)
    )
    return _IntegrationPath(input_indices, weights, start, end)


class _EncodedRows(NamedTuple):
    """The inputs of an attribution that do not depend on the label."""

    x: Columns
    features: FeatureMatrix
    counts: Sparse  # the last columns of `features`
    positions: Array
    baseline: Baseline
    path: _IntegrationPath | None  # None if the model has no network
    head_features: list[Array]


def _encode_rows(model: PooledModel, x: Columns, baseline: Baseline) -> _EncodedRows:
    without_categories = dataclasses.replace(x, categories=x.categories[:, :0], n_categories=())
    (values, counts), positions = apply_transforms(model.granules, without_categories)
    indicators = build_indicators(x.categories, x.n_categories)
    features = FeatureMatrix(values, hstack([indicators, counts]))
    path = _build_path(model.inputs, features, positions, baseline) if model.network else None
    return _EncodedRows(
        x, features, counts, positions, baseline, path, compute_head_features(model, x)
    )


def _multiply_by_differences(
    rows: _EncodedRows, slopes: Array, input_indices: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """Returns slope × (value − baseline) of numeric columns, categorical columns and counts.

    `slopes` is `[n, inputs]`. Feature `i` has the slope `weights[i] * slopes[:, input_indices[i]]`.
    """
    xp, (n, input_count) = get_namespace(slopes), slopes.shape
    d, sizes, baseline = rows.x.numbers.shape[1], rows.x.n_categories, rows.baseline.features
    numeric = slopes[:, input_indices[:d]] * weights[:d] * (rows.features.dense - baseline[:d])

    c, indicator_range = len(sizes), slice(d, d + sum(sizes))
    indicators = build_indicators(rows.x.categories, sizes)
    active = d + indicators.indices.reshape(n, c)
    at_rows = xp.take_along_axis(slopes, input_indices[active], axis=1) * weights[active]
    column_indices = np.repeat(np.arange(c), sizes).astype(np.int32)
    baseline_inputs = segment_sum(
        weights[indicator_range] * baseline[indicator_range],
        input_indices[indicator_range] * c + column_indices,
        input_count * c,
    ).reshape(input_count, c)
    categorical = at_rows * indicators.data.reshape(n, c) - matmul(slopes, baseline_inputs)

    feature_indices = indicator_range.stop + rows.counts.indices
    entry_slopes = slopes[get_row_indices(rows.counts), input_indices[feature_indices]]
    return numeric, categorical, entry_slopes * weights[feature_indices] * rows.counts.data


def _explain_linear_model(
    model: PooledModel, rows: _EncodedRows, label: int | Array
) -> _Contributions:
    xp, n, baseline = get_namespace(model.bias), len(rows.positions), rows.baseline
    feature_count = len(baseline.features)
    coefficients = xp.zeros(feature_count + baseline.knots.size, np.float32)
    if model.links is not None:
        coefficients = model.links[: len(coefficients), label].copy()
    slopes, knot_coefficients = coefficients[:feature_count], coefficients[feature_count:]
    # A linear model is a single pooled input with a slope of 1.
    numeric, categorical, counts = _multiply_by_differences(
        rows, xp.ones((n, 1), np.float32), xp.zeros(feature_count, np.int32), slopes
    )
    at_baseline = (knot_coefficients.reshape(baseline.knots.shape) * baseline.knots).sum(axis=1)
    if baseline.knots.size:
        knots, knot_weights = find_interpolation_knots(rows.positions, _get_ramp_count(model))
        numeric = numeric + (knot_coefficients[knots] * knot_weights).sum(axis=2) - at_baseline
    base = model.bias[label] + (slopes * baseline.features).sum() + at_baseline.sum()
    return _Contributions(numeric, categorical, counts, base, slopes)


def _explain_network(
    model: PooledModel,
    rows: _EncodedRows,
    path: _IntegrationPath,
    label: int | Array,
    step_count: int,
) -> _Contributions:
    """Distributes the integration error among the features, in proportion to their magnitudes."""
    xp, (n, d) = get_namespace(model.bias), rows.x.numbers.shape
    integrals = _integrate_gradients(
        model.network, model.variables, path.start, path.end, np.int32(0) + label, step_count
    )
    blend_weight = model.network_share[label]
    base, logits, gradients = jax.tree.map(
        lambda array: blend_weight * xp.asarray(array), integrals
    )
    slopes, knot_slopes = gradients.pooled[:n], gradients.knot_weights[:n]

    numeric, categorical, counts = _multiply_by_differences(
        rows, slopes, path.input_indices, path.weights
    )
    by_ramp_column = (knot_slopes * (path.end.knot_weights[:n] - path.start.knot_weights)).sum(2)
    to_numeric = (model.inputs.ramp_columns[:, None] == xp.arange(d)).astype(np.float32)
    by_column = xp.hstack([numeric + matmul(by_ramp_column, to_numeric), categorical])

    row_indices = get_row_indices(rows.counts)
    error = logits[:n] - base - by_column.sum(axis=1) - segment_sum(counts, row_indices, n)
    magnitude = abs(by_column).sum(axis=1) + segment_sum(abs(counts), row_indices, n)
    relative_error = error * safe_divide(1, magnitude)
    by_column = by_column + relative_error[:, None] * abs(by_column)
    counts = counts + relative_error[row_indices] * abs(counts)
    feature_slopes = slopes.mean(axis=0).take(path.input_indices) * path.weights
    return _Contributions(by_column[:, :d], by_column[:, d:], counts, base, feature_slopes)


def _explain_rows(
    model: PooledModel, rows: _EncodedRows, label: int | Array, step_count: int
) -> Explanation:
    total = _explain_linear_model(model, rows, label)
    if rows.path is not None:
        network_terms = _explain_network(model, rows, rows.path, label, step_count)
        total = jax.tree.map(operator.add, total, network_terms)
    categories, sizes = rows.x.categories, np.array(rows.x.n_categories, np.int32)
    is_seen = (categories >= 0) & (categories < sizes)
    indicator_indices = np.cumsum(sizes) - sizes + categories * is_seen
    categorical = build_csr_from_rows(indicator_indices, total.categorical, int(sizes.sum()))
    sparse = hstack([categorical, replace_values(rows.counts, total.counts)])
    by_head = [
        matmul(features, head.coefficients[:, label, None])
        for features, head in zip(rows.head_features, model.vector_heads, strict=True)
    ]
    vectors = get_namespace(total.numeric).hstack([total.numeric[:, :0], *by_head])
    return Explanation(FeatureMatrix(total.numeric, sparse), total.base, total.slopes, vectors)


@jax.jit
def _explain_on_device(
    model: PooledModel, x: Columns, label: int | Array, baseline: Baseline, step_count: int
) -> Explanation:
    return _explain_rows(model, _encode_rows(model, x, baseline), label, step_count)


def _encode_blocks(model: PooledModel, x: Columns, baseline: Baseline) -> Iterator[_EncodedRows]:
    blocks = slice_rows(len(x.numbers), _BLOCK_ROWS)
    return (_encode_rows(model, x.select_rows(block), baseline) for block in blocks)


def _explain_blocks(
    model: PooledModel, blocks: Iterable[_EncodedRows], label: int | Array, step_count: int
) -> Explanation:
    explanations = [_explain_rows(model, rows, label, step_count) for rows in blocks]
    if len(explanations) == 1:
        return explanations[0]
    dense, sparse = zip(*(block.contributions for block in explanations), strict=True)
    row_counts = np.array(list(map(len, dense)), np.float32)
    slopes = np.average([block.slopes for block in explanations], 0, row_counts)
    contributions = FeatureMatrix(np.vstack(dense), sp.vstack(sparse, "csr"))
    vectors = np.vstack([block.vectors for block in explanations])
    return Explanation(contributions, explanations[0].base, slopes, vectors)


def explain_labels(
    model: PooledModel, x: Columns, labels: Iterable[int], baseline: Baseline, step_count: int
) -> Iterator[Explanation]:
    """Yields `explain_pooled` for each label index. Encodes the host rows `x` only once."""
    blocks = list(_encode_blocks(model, as_columns(x), baseline))
    return (_explain_blocks(model, blocks, label, step_count) for label in labels)


def _apply_tail_steepness(explanation: Explanation, steepness: Scalar) -> Explanation:
    """Scales each row's contributions, so that they sum to the calibrated logit."""
    (dense, sparse), base, slopes, vectors = explanation
    change = dense.sum(axis=1) + vectors.sum(axis=1) + sum_rows(sparse, sparse.data)
    new_base, xp = steepen_tail(base, steepness), get_namespace(change)
    is_changed = abs(change) > 1e-6
    factors = (steepen_tail(base + change, steepness) - new_base) / xp.where(is_changed, change, 1)
    factors = xp.where(is_changed, factors, 1).clip(1, 1 + steepness)
    sparse = replace_values(sparse, sparse.data * repeat_per_entry(sparse, factors))
    contributions = FeatureMatrix(dense * factors[:, None], sparse)
    return Explanation(contributions, new_base, slopes, vectors * factors[:, None])


def explain_pooled(
    model: PooledModel,
    x: Array | Sparse | Columns,
    label: int | Array,
    baseline: Baseline | None = None,
    n_steps: int = _DEFAULT_INTEGRATION_STEPS,
) -> Explanation:
    """Computes each feature's contribution to one label's logit. Works under `jit`.

    Args:
      model: a result of `fit_pooled`.
      x: `n` rows with the columns that `model` was fitted on.
      label: the index of the label.
      baseline: the reference input. By default all transformed features are 0.
      n_steps: the number of steps in the integral of the network's gradients.

    Returns:
      An `Explanation` with `[n, features]` `contributions`, the baseline's logit `base`, and
      `[features]` `slopes`. The contributions of counts have the sparsity pattern of the counts.

    Examples:
      >>> from granjax import fit_pooled
      >>> x = np.random.default_rng(0).normal(size=(400, 3))
      >>> model, _ = fit_pooled(jax.random.key(0), x, x[:, 1:] > 0)
      >>> int(explain_pooled(model, np.ones((1, 3)), label=0).contributions.dense.argmax())
      1

    References:
      Sundararajan, Taly and Yan (2017), for integrated gradients.
    """
    x = as_columns(x)
    baseline = baseline or Baseline.zeros(model, x.numbers.shape[1])
    if get_namespace(x.numbers, model.bias, label) is jnp:
        explanation = _explain_on_device(model, put_columns_on_device(x), label, baseline, n_steps)
    else:
        explanation = _explain_blocks(model, _encode_blocks(model, x, baseline), label, n_steps)
    return _apply_tail_steepness(explanation, model.tail_steepness)
