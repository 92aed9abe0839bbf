"""A linear model from the features to all labels, with the squared hinge loss.

Each label minimizes ½‖w‖² + C·Σ weight·max(0, 1 − sign·margin)² by nonlinear conjugate gradients.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import (
    Array,
    Matrix,
    Scalar,
    dot_columns,
    get_namespace,
    is_sparse,
    matmul,
    pad_to,
    round_to_bucket,
    round_up,
    safe_divide,
    set_entries,
    while_loop,
)
from granjax._utils.devices import get_device_budget, is_on_accelerator
from granjax._utils.sparse import Sparse, build_csr_from_rows, hstack, pad_csr, transpose_csr
from granjax._utils.threads import get_core_count, map_in_threads
from granjax.classifier.config import PooledConfig
from granjax.features.matrix import FeatureMatrix
from granjax.features.numeric import count_knots, find_interpolation_knots

# A block of labels should fit in a core's cache, but products are slow for fewer than 32 labels.
_CACHE_CELLS, _MIN_EFFICIENT_LABELS = 2**18, 32
_MAX_BLOCK_CELLS, _MIN_BLOCK_LABELS = 2**23, 4  # bounds the memory
_MIN_THREADED_WORK = 2**21  # multiplications per product
# The assumed fraction of cells inside the margin. It affects only the preconditioner.
_ACTIVE_FRACTION = 0.3
_LINE_SEARCH_STEPS = 2
# Multiplications per product from which an accelerator saves more time than compiling takes.
_MIN_ACCELERATOR_WORK = 2**30
_DEVICE_BYTES_PER_CELL = 48  # of features and of labels, with the solver's temporaries


class LinearModel(NamedTuple):
    """`margins = append_knot_features(features, positions, n_ramps).matmul(weights) + bias`."""

    weights: Array  # [columns, q], where columns = features + numeric features × knots
    bias: Array  # [q]
    # [columns]: the square root of each column's root mean square. A coefficient times this lies
    # between its effect on the rows where the column is non-zero and its effect on all rows.
    importance_scale: Array

    def compute_importances(self) -> Array:
        importances = abs(self.weights)
        importances *= self.importance_scale[:, None]
        return importances

    def scale_and_prune(self, blend_weights: Array, min_importance: Scalar) -> Array:
        """Returns `weights * blend_weights`, with 0 where that has less than `min_importance`."""
        cutoffs = min_importance * safe_divide(1, abs(blend_weights))
        coefficients = self.weights * (self.compute_importances() >= cutoffs)
        coefficients *= blend_weights
        return coefficients


def append_knot_features(features: FeatureMatrix, positions: Array, n_ramps: int) -> FeatureMatrix:
    """Appends each numeric feature's interpolation weights, with a sparse column per knot."""
    if not positions.shape[1]:
        return features
    (n, d), (knots, knot_weights) = positions.shape, find_interpolation_knots(positions, n_ramps)
    knot_features = build_csr_from_rows(
        knots.reshape(n, 2 * d), knot_weights.reshape(n, 2 * d), d * count_knots(n_ramps)
    )
    return FeatureMatrix(features.dense, hstack([features.sparse, knot_features]))


class _Design(NamedTuple):
    """The design matrix, and the linear map from penalized parameters to its coefficients."""

    x: FeatureMatrix
    sparse_transpose: Sparse | None  # of `x.sparse`, computed once
    scales: Array | None  # [features]; None if the parameters are the coefficients
    bases: Array  # [numeric features, knots, knots]
    gram_diagonal: Array  # [parameters], for preconditioning
    mask: Array | None  # [columns, q]: the coefficients that may be non-zero; None for all

    def _apply_bases(self, matrix: Array, bases: Array) -> Array:
        if self.scales is None:
            return matrix
        feature_count, (d, k, _), q = len(self.scales), bases.shape, matrix.shape[1]
        scaled = matrix[:feature_count] * self.scales[:, None]
        if not d:
            return scaled
        knot_rows = matmul(bases, matrix[feature_count:].reshape(d, k, q)).reshape(d * k, q)
        return get_namespace(scaled).concatenate([scaled, knot_rows])

    def _apply_mask(self, coefficients: Array) -> Array:
        return coefficients if self.mask is None else coefficients * self.mask

    def compute_coefficients(self, parameters: Array) -> Array:
        return self._apply_mask(self._apply_bases(parameters, self.bases))

    def compute_gradient(self, residuals: Array) -> Array:
        coefficient_gradient = self.x.transposed_matmul(residuals, self.sparse_transpose)
        return self._apply_bases(self._apply_mask(coefficient_gradient), self.bases.mT)


def _build_knot_bases(masses: Array, scale: Scalar, missing_scale: Scalar) -> tuple[Array, Array]:
    """Returns each feature's decorrelated piecewise-linear basis, and its Gram diagonal.

    The basis is the centred segments and missing-value indicator, evaluated at the knots.
    Adjacent segments are nearly collinear. Rotating them leaves the penalty unchanged, and makes
    a diagonal preconditioner effective. `masses` `[d, knots]` is the row weight at each knot.
    """
    xp, k = get_namespace(masses), masses.shape[1]
    is_missing = np.arange(k) == k - 1
    cut_masses = masses * ~is_missing
    segments: Array = np.tri(k, k, -1, np.float32) * ~is_missing
    inverse_mass = safe_divide(1, cut_masses.sum(axis=1, keepdims=True))
    means: Array = matmul(cut_masses, segments) * inverse_mass
    varying_count = xp.sum((means > 0) & (means < 1), axis=1).astype(np.float32)
    segment_scales: Array = scale * safe_divide(1, varying_count**0.5)
    segments = (segments - means[:, None]) * segment_scales[:, None, None]
    missing_fraction = masses[:, -1:] * safe_divide(1, masses.sum(axis=1, keepdims=True))
    indicator = is_missing - missing_fraction
    bases = segments * ~is_missing[:, None] + missing_scale * indicator[..., None] * is_missing
    eigenvalues, rotation = xp.linalg.eigh(matmul(bases.mT, bases * masses[..., None]))
    return matmul(bases, rotation).astype(np.float32), eigenvalues.clip(0).astype(np.float32)


class _Iterate(NamedTuple):
    parameters: Array  # [parameters, q]
    bias: Array  # [q]
    slack: Array  # [n, q]: 1 − sign·margin


class _SolverState(NamedTuple):
    """The state of preconditioned conjugate gradients, for all labels of a block."""

    step: Array
    iterate: _Iterate
    # These are from the previous step, and 0 before the first.
    direction: Array  # [parameters, q]
    bias_direction: Array  # [q]
    gradient: Array  # [parameters, q]
    bias_gradient: Array  # [q]
    squared_gradient_norm: Array  # [q], in the preconditioner's metric


class _StageState(NamedTuple):
    stage: Array  # 0 without the validation rows, 1 with them
    iterate: _Iterate
    validation_slack: Array  # [h, q], at the start of the last completed stage


def _search_step_sizes(
    iterate: _Iterate, direction: Array, slack_decrease: Array, costs: Array
) -> Array:
    """Returns `[q]` step sizes by Newton's method. `slack_decrease` is for a step size of 1."""
    penalty_slope = dot_columns(iterate.parameters, direction)
    penalty_curvature = dot_columns(direction, direction)
    step_size: Any = 0
    for newton_step in range(_LINE_SEARCH_STEPS):
        slack = iterate.slack - step_size * slack_decrease if newton_step else iterate.slack
        weighted_decrease = (slack > 0) * slack_decrease
        weighted_decrease *= costs
        slope = (
            penalty_slope + step_size * penalty_curvature - dot_columns(weighted_decrease, slack)
        )
        curvature = penalty_curvature + dot_columns(weighted_decrease, slack_decrease)
        step_size = step_size - slope * safe_divide(1, curvature)
    return step_size


def _minimize_loss(
    design: _Design,
    signed_labels: Array,
    costs: Array,
    initial: _Iterate,
    step_count: int | Array,
    fits_bias: bool = True,
) -> _Iterate:
    """Runs `step_count` solver steps. `costs` `[n, 1]` is 2C times each row's weight."""
    xp, residual_weights = get_namespace(signed_labels, costs), -costs * signed_labels
    curvature = 1 + design.gram_diagonal[:, None]
    bias_curvature = costs.sum() * _ACTIVE_FRACTION + 1e-6 if fits_bias else np.inf

    def run_step(state: _SolverState) -> _SolverState:
        iterate = state.iterate
        residuals = xp.maximum(iterate.slack, 0)
        residuals *= residual_weights
        gradient, bias_gradient = design.compute_gradient(residuals), residuals.sum(axis=0)
        gradient += iterate.parameters
        scaled, scaled_bias = gradient / curvature, bias_gradient / bias_curvature
        squared_norm = dot_columns(gradient, scaled) + bias_gradient * scaled_bias
        overlap = dot_columns(state.gradient, scaled) + state.bias_gradient * scaled_bias
        # The Polak-Ribière coefficient; a negative one restarts the search.
        beta = xp.maximum((squared_norm - overlap) * safe_divide(1, state.squared_gradient_norm), 0)
        direction = state.direction  # updated in place on the host
        direction *= beta
        direction -= scaled
        bias_direction = beta * state.bias_direction - scaled_bias

        slack_decrease = design.x.matmul(design.compute_coefficients(direction))
        slack_decrease += bias_direction
        slack_decrease *= signed_labels
        step_size = _search_step_sizes(iterate, direction, slack_decrease, costs)
        iterate = _Iterate(
            iterate.parameters + step_size * direction,
            iterate.bias + step_size * bias_direction,
            iterate.slack - step_size * slack_decrease,
        )
        return _SolverState(
            state.step + 1,
            iterate,
            direction,
            bias_direction,
            gradient,
            bias_gradient,
            squared_norm,
        )

    state = _SolverState(
        step=np.int32(0),
        iterate=initial,
        direction=xp.zeros_like(initial.parameters),
        bias_direction=xp.zeros_like(initial.bias),
        gradient=xp.zeros_like(initial.parameters),
        bias_gradient=xp.zeros_like(initial.bias),
        squared_gradient_norm=xp.zeros_like(initial.bias),
    )
    return while_loop(lambda state: state.step < step_count, run_step, state, xp is jnp).iterate


def solve_squared_hinge(
    x: Matrix, signed_labels: np.ndarray, costs: np.ndarray, bias: float, step_count: int
) -> np.ndarray:
    """Returns `[columns, q]` weights for a fixed `bias`. `costs` `[n]` is 2C times each weight."""
    (n, d), q, signs = x.shape, signed_labels.shape[1], signed_labels.astype(np.float32)
    empty = np.zeros((n, 0), np.float32)
    matrix = FeatureMatrix(empty, x) if is_sparse(x) else FeatureMatrix(x, sp.csr_array((n, 0)))
    # A dense `x` is a factor of a Gram matrix, whose columns' norms make a poor preconditioner.
    diagonal = matrix.compute_moment(costs, 2) if is_sparse(x) else np.zeros(d, np.float32)
    design = _Design(matrix, matrix.sparse.T, None, np.zeros((0, 0, 0)), diagonal, None)
    initial = _Iterate(np.zeros((d, q), np.float32), np.full(q, bias, np.float32), 1 - signs * bias)
    solution = _minimize_loss(design, signs, costs[:, None], initial, step_count, False)
    return np.asarray(solution.parameters)


def _fit_label_block(
    design: _Design,
    signed_labels: Array,
    costs: Array,
    step_counts: Array,
    validation_indices: Array,
) -> tuple[Array, Array, Array]:
    """Fits without the validation rows, records their margins, and continues with all rows."""
    xp, signed_labels = get_namespace(signed_labels, costs), signed_labels.astype(np.float32)
    known_costs = matmul(costs[0], abs(signed_labels))
    bias = matmul(costs[0], signed_labels) * safe_divide(1, known_costs)
    parameters = xp.zeros((len(design.gram_diagonal), len(bias)), np.float32)
    initial = _Iterate(parameters, bias, 1 - signed_labels * bias)

    # A loop, so that `jit` compiles the solver once for both stages.
    def run_stage(state: _StageState) -> _StageState:
        stage_costs, step_count = costs[state.stage, :, None], xp.asarray(step_counts)[state.stage]
        iterate = _minimize_loss(design, signed_labels, stage_costs, state.iterate, step_count)
        return _StageState(state.stage + 1, iterate, state.iterate.slack[validation_indices])

    state = _StageState(np.int32(0), initial, initial.slack[validation_indices])
    state = while_loop(lambda state: state.stage < 2, run_stage, state, xp is jnp)
    margins = signed_labels[validation_indices] * (1 - state.validation_slack)
    return design.compute_coefficients(state.iterate.parameters), state.iterate.bias, margins


def _fit_in_blocks(
    design: _Design,
    signed_labels: Array,
    costs: Array,
    step_counts: Array,
    validation_indices: Array,
) -> tuple[Array, ...]:
    """Calls `_fit_label_block` on each block: in threads on the host, in a loop on a device."""
    xp = get_namespace(signed_labels, costs, step_counts, validation_indices)
    (n, q), column_count = signed_labels.shape, design.x.column_count
    max_labels = max(_MAX_BLOCK_CELLS // max(n, column_count), _MIN_BLOCK_LABELS)
    cached_labels = max(_CACHE_CELLS // max(n, column_count), _MIN_EFFICIENT_LABELS)
    block_count = -(-q // (min(max_labels, cached_labels) if xp is np else max_labels))
    if xp is np and (len(design.x.sparse.data) + design.x.dense.size + n) * q > _MIN_THREADED_WORK:
        block_count = round_up(block_count, get_core_count())
    block_size = -(-q // block_count)
    x = design.x.densify_if_faster(block_size)
    design = design._replace(x=x, sparse_transpose=transpose_csr(x.sparse))

    def fit_block(index: Array, results: list[Array]) -> list[Array]:
        start = index * block_size
        labels = (
            slice(start, start + block_size) if xp is np else (start + xp.arange(block_size)) % q
        )
        block_design = design._replace(mask=None if design.mask is None else design.mask[:, labels])
        block_results = _fit_label_block(
            block_design, signed_labels[:, labels], costs, step_counts, validation_indices
        )
        pairs = zip(results, block_results, strict=True)
        return [set_entries(result, (..., labels), values) for result, values in pairs]

    shapes = (column_count, q), (q,), (len(validation_indices), q)
    results = [xp.zeros(shape, np.float32) for shape in shapes]
    if xp is jnp:
        return jax.lax.fori_loop(0, block_count, fit_block, results)
    map_in_threads(functools.partial(fit_block, results=results), range(-(-q // block_size)))
    return tuple(results)


_fit_in_blocks_on_device = jax.jit(_fit_in_blocks)


def _fit_on_best_device(
    design: _Design,
    signed_labels: Array,
    costs: Array,
    step_counts: Array,
    validation_indices: Array,
) -> tuple[Array, ...]:
    """Sends a large problem from the host to an accelerator, padded so that folds compile once."""
    (dense, sparse), (n, q) = design.x, signed_labels.shape
    cell_count, budget = dense.size + len(sparse.data), get_device_budget() or np.inf
    is_large = get_namespace(signed_labels, costs) is np and cell_count * q >= _MIN_ACCELERATOR_WORK
    device_bytes = _DEVICE_BYTES_PER_CELL * (cell_count + (n + design.x.column_count) * q)
    if not (is_large and is_on_accelerator() and device_bytes <= budget):
        return _fit_in_blocks(design, signed_labels, costs, step_counts, validation_indices)
    size, validation_count = round_to_bucket(n, 1024, 4), len(validation_indices)
    sparse = pad_csr(sparse, size, round_to_bucket(len(sparse.data), 1024, 4))
    coefficients, bias, margins = jax.device_get(
        _fit_in_blocks_on_device(
            design._replace(x=FeatureMatrix(pad_to(dense, size), sparse)),
            pad_to(signed_labels, size),
            pad_to(costs, 2, size),
            step_counts,
            pad_to(validation_indices, round_to_bucket(validation_count, 1024)),
        )
    )
    return coefficients, bias, margins[:validation_count]


def _build_design(
    features: FeatureMatrix,
    positions: Array,
    indicator_count: int,
    costs: Array,
    config: PooledConfig,
    mask: Array | None,
) -> tuple[_Design, Array]:
    """Returns the design, and the weighted mean square of each of its columns."""
    assert config.ramp_scale is not None, "ramp_scale is None; call resolve_sizes first"
    xp, d, feature_count = get_namespace(costs), features.dense.shape[1], features.column_count
    n_ramps, numeric_scale = config.n_ramps or 0, max(d, 1) ** -0.5
    x, feature_indices = (
        append_knot_features(features, positions, n_ramps),
        xp.arange(feature_count),
    )
    scales = xp.where(feature_indices < d + indicator_count, config.category_scale, 1)
    scales = xp.where(feature_indices < d, numeric_scale, scales).astype(np.float32)
    squares = x.compute_moment(costs, 2)
    masses = x.compute_moment(costs, 1)[feature_count:].reshape(-1, count_knots(n_ramps))
    bases, knot_diagonal = _build_knot_bases(
        masses, config.ramp_scale * numeric_scale, config.gap_scale
    )
    diagonal = xp.concatenate([squares[:feature_count] * scales**2, knot_diagonal.ravel()])
    design = _Design(x, None, scales, bases, _ACTIVE_FRACTION * diagonal, mask)
    return design, squares * safe_divide(1, costs.sum())


def fit_linear_model(
    features: FeatureMatrix,
    positions: Array,
    indicator_count: int,
    signed_labels: Array,
    weights: Array,
    validation_indices: Array,
    config: PooledConfig,
    mask: Array | None = None,
) -> tuple[LinearModel, Array]:
    """Returns the model, and the validation rows' known margins from before it trained on them.

    `weights` `[2, n]` are the row weights without and with the validation rows. `mask`
    `[columns, q]` selects the coefficients that may be non-zero.
    """
    assert config.direct_cost is not None, "direct_cost is None; call resolve_sizes first"
    costs, step_count = (
        (2 * config.direct_cost * weights).astype(np.float32),
        config.direct_steps or 0,
    )
    design, mean_squares = _build_design(
        features, positions, indicator_count, costs[1], config, mask
    )
    step_counts = np.array([step_count, step_count // 2], np.int32)
    coefficients, bias, margins = _fit_on_best_device(
        design, signed_labels, costs, step_counts, validation_indices
    )
    return LinearModel(coefficients, bias, mean_squares**0.25), margins
