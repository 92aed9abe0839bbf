"""Step units that quantize orthogonal directions, with cuts found by dynamic programming."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from granjax._utils.arrays import Array, Scalar, matmul
from granjax.discretization.elm.candidates import (
    centre_rows,
    compute_principal_directions,
    find_continuous_columns,
)
from granjax.discretization.elm.machine import Units
from granjax.discretization.sorting import compute_midpoints, sort_rows

# Candidate cuts are this many quantiles and as many even steps. Their indices fit in a uint8.
_QUANTILE_COUNT = 96
# A gain is rounding noise below these fractions of the variance and of the sum of squares.
_MIN_VARIANCE_GAIN, _MIN_SQUARES_GAIN = 1e-9, 1e-12


class _Bins(NamedTuple):
    """One direction's sorted values, between its candidate cuts. Some bins are empty."""

    edges: Array  # [bins + 1] numbers of values before each bin
    means: Array  # [bins]
    thresholds: Array  # [bins + 1]


class Quantizers(NamedTuple):
    """The optimal cuts for every number of units up to `unit_count`."""

    directions: Array  # [p, features]
    bins: _Bins  # stacked for the p directions
    backpointers: Array  # [p, cuts, edges]: the best last cut before each edge
    direction_indices: Array  # [capacity], of each unit
    unit_count: Array


class _AllocationState(NamedTuple):
    errors: Array  # [p, edges], with one more cut than each direction has been given
    backpointers: Array
    gains: Array  # [p], of that next cut
    cut_counts: Array  # [p]
    direction_indices: Array
    total_error: Array


def _bin_values(values: jax.Array, is_included: jax.Array) -> _Bins:
    (values,), count = sort_rows(jnp.where(is_included, values, jnp.inf)), is_included.sum()
    fractions = jnp.linspace(0, 1, _QUANTILE_COUNT, dtype=jnp.float32)
    quantiles = values[(fractions * (count - 1)).astype(jnp.int32)]
    steps = values[0] + fractions * (values[count - 1] - values[0])
    edges = jnp.sort(jnp.append(jnp.searchsorted(values, jnp.append(quantiles, steps)), count))
    median = values[count // 2]
    sums = jnp.cumulative_sum(jnp.minimum(values, values[count - 1]) - median, include_initial=True)
    means = median + jnp.diff(sums[edges]) / jnp.maximum(jnp.diff(edges), 1)
    before, after = (values[indices.clip(0, count - 1)] for indices in (edges - 1, edges))
    # Clipping removes the cumulative sum's rounding from narrow bins.
    return _Bins(edges, means.clip(after[:-1], before[1:]), compute_midpoints(before, after))


def _compute_interval_errors(bins: _Bins) -> jax.Array:
    """Returns `[edges, edges]`: the squared error between the bins from one edge to another.

    Each bin adds a positive term (Chan's update), so float32 keeps its relative precision.
    """
    sizes = (bins.edges - bins.edges[:, None]).astype(jnp.float32)
    added, previous = jnp.diff(sizes.clip(0)), sizes[:, :-1].clip(0)
    offsets = bins.means - jnp.append(bins.means, 0)[:, None]
    sums = jnp.cumsum(added * offsets, axis=1) - added * offsets
    deviations = offsets - sums / jnp.maximum(previous, 1)
    terms = deviations**2 * added * previous / jnp.maximum(added + previous, 1)
    return jnp.where(sizes > 0, jnp.cumulative_sum(terms, axis=1, include_initial=True), jnp.inf)


def _add_cut(bins: _Bins, errors: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the least `[edges]` errors with one more cut, that cut's edges, and its gain."""
    options = errors[:, None] + _compute_interval_errors(bins)
    new_errors = options.min(axis=0)
    gain = jnp.where(new_errors[-1] < jnp.inf, errors[-1] - new_errors[-1], -jnp.inf)
    return new_errors, options.argmin(axis=0).astype(jnp.uint8), gain


def _find_included_rows(projections: jax.Array, is_used: Array) -> jax.Array:
    """Returns `[p, n]`: the used rows, less those at the minimum that a binary direction marks.

    A missing value is its column's minimum, and its indicator's bit already sets it apart.
    """
    lowest = projections.min(axis=1, keepdims=True, where=is_used, initial=jnp.inf)
    highest = projections.max(axis=1, keepdims=True, where=is_used, initial=-jnp.inf)
    is_above = (projections > lowest) & is_used
    is_binary = jnp.all(~is_above | (projections == highest), axis=1)
    indicators = (is_above & is_binary[:, None]).astype(jnp.float32)
    overlaps: jax.Array = matmul(is_above.astype(jnp.float32), indicators.T)
    implies_minimum = ((overlaps == 0) & ~is_binary[:, None]).astype(jnp.float32)
    return is_used & (matmul(implies_minimum, indicators) == 0)


@jax.jit
def compute_principal_basis(x: Array, is_used: Array, oblique: Array) -> jax.Array:
    """Returns `[d, d]` directions: principal for continuous `oblique` columns, else the axes."""
    column_mask = oblique & find_continuous_columns(x, is_used)
    principal = compute_principal_directions(centre_rows(x, is_used), column_mask)
    axes = jnp.eye(len(principal), dtype=jnp.float32)
    return jnp.where(column_mask[:, None], principal[jnp.cumsum(column_mask) - 1], axes)


@jax.jit(static_argnames="capacity")
def fit_quantizers(
    x: Array,
    is_used: Array,
    directions: Array,
    max_count: Scalar,
    max_mean_square: Scalar,
    capacity: int,
) -> Quantizers:
    """Gives each further unit to the direction where it removes the most squared error.

    `directions` is `[p, d]` orthonormal rows. The rest is as in `search_units`.
    """
    projections = matmul(directions, x.T)
    is_included = _find_included_rows(projections, is_used)
    bins = jax.vmap(_bin_values)(projections, is_included)
    errors, backpointers, gains = jax.lax.map(
        lambda bins: _add_cut(bins, _compute_interval_errors(bins)[0]), bins
    )
    total_error = jnp.sum(jnp.var(projections, axis=1, where=is_included) * is_included.sum(axis=1))
    min_gain = _MIN_VARIANCE_GAIN * total_error
    min_gain += _MIN_SQUARES_GAIN * jnp.sum(projections**2, where=is_used)

    def add_unit(state: _AllocationState) -> _AllocationState:
        index = state.gains.argmax()
        own_bins = jax.tree.map(lambda leaf: leaf[index], bins)
        errors, backpointers, gain = _add_cut(own_bins, state.errors[index])
        return _AllocationState(
            state.errors.at[index].set(errors),
            state.backpointers.at[index, state.cut_counts[index] + 1].set(backpointers),
            state.gains.at[index].set(gain),
            state.cut_counts.at[index].add(1),
            state.direction_indices.at[state.cut_counts.sum()].set(index.astype(jnp.int32)),
            state.total_error - state.gains[index],
        )

    def should_add_unit(state: _AllocationState) -> jax.Array:
        is_reached = (max_mean_square > 0) & (state.total_error <= max_mean_square * is_used.sum())
        return (state.cut_counts.sum() < max_count) & (state.gains.max() > min_gain) & ~is_reached

    max_cut_count = min(capacity, errors.shape[1])
    state = _AllocationState(
        errors,
        jnp.pad(backpointers[:, None], ((0, 0), (0, max_cut_count), (0, 0))),
        gains,
        jnp.zeros(len(gains), jnp.int32),
        jnp.zeros(capacity, jnp.int32),
        total_error,
    )
    state = jax.lax.while_loop(should_add_unit, add_unit, state)
    return Quantizers(
        directions, bins, state.backpointers, state.direction_indices, state.cut_counts.sum()
    )


def _trace_thresholds(bins: _Bins, backpointers: jax.Array, cut_count: jax.Array) -> jax.Array:
    """Returns one direction's best `cut_count` thresholds, the most balanced first."""

    def step_back(edge: jax.Array, index: jax.Array) -> tuple[jax.Array, jax.Array]:
        edge = jnp.where(index < cut_count, backpointers[index, edge], edge)
        return edge, edge

    indices = jnp.arange(len(backpointers))
    edges = jax.lax.scan(step_back, jnp.uint8(len(bins.edges) - 1), indices, reverse=True)[1]
    # An unused entry is the last edge, which is the least balanced.
    return bins.thresholds[edges][jnp.argsort(abs(2 * bins.edges[edges] - bins.edges[-1]))]


@jax.jit
def build_quantizer_units(quantizers: Quantizers, count: Scalar) -> Units:
    """Returns the best `count` units, followed by unused ones that are never on."""
    indices = quantizers.direction_indices
    is_active = jnp.arange(len(indices)) < jnp.minimum(count, quantizers.unit_count)
    membership = (indices[:, None] == jnp.arange(len(quantizers.directions))) & is_active[:, None]
    counts = jnp.cumsum(membership, axis=0)
    thresholds = jax.vmap(_trace_thresholds)(quantizers.bins, quantizers.backpointers, counts[-1])
    ranks = counts[jnp.arange(len(indices)), indices] - 1
    return Units.from_cuts(quantizers.directions[indices].T, thresholds[indices, ranks], is_active)
