"""Greedy units: orthogonal least squares over candidates, then exchanges of one unit at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from granjax._utils.arrays import Array, Scalar
from granjax.discretization.elm.candidates import Candidates, centre_rows, propose_units
from granjax.discretization.elm.machine import Units
from granjax.discretization.elm.prefixes import fit_prefixes

SWEEP_COUNT = 3  # of exchanges over all units
_MAX_EXCHANGE_OPERATIONS = 2e9
_NO_CANDIDATE = -1
_RUN_LENGTH = 32  # rows that are summed before a cumulative sum is taken
# Oblique units are harder to read and overfit sooner, so they must win by this factor.
_OBLIQUE_MARGIN = 0.9
# A candidate is dependent on the selected units if its residual squared norm is below this many
# rows plus this fraction of its count.
_NOISE_ROWS, _NOISE_FRACTION = 0.02, 1e-4
# Shrinkage against chance: rows added to a unit's count, residual variances subtracted from its
# gain for each output, and the fraction of that gain that always remains.
_PRIOR_ROWS, _CHANCE_VARIANCES, _MIN_GAIN_FRACTION = 2, 8, 0.1
# Fractions of the targets' sum of squares that float32 cannot tell from 0.
_MIN_GAIN, _MIN_ERROR = 1e-7, 2e-6
_SMALL_ERROR = 1e-5  # likewise a fraction; below it, single columns need no oblique candidate
# In an exchange, rounding must not replace a unit with an equal one.
_INCUMBENT_BONUS = 1.001
# Early stopping uses folds until this many rows have been validated on.
_FOLD_COUNT, _MAX_VALIDATION_ROWS = 5, 4096


class _SearchState(NamedTuple):
    selected_indices: Array  # [capacity], among the candidates
    bits: Array  # [capacity, rows], centred
    dual: Array  # [capacity, rows]: the pseudo-inverse of `bits`
    cross: Array  # [candidates, outputs]: each candidate times the residual
    residual_squared_norm: Array  # [candidates], outside the span of the selected units
    error: Array  # [outputs] sums of squares


def _sum_where_on(candidates: Candidates, values: Array) -> jax.Array:
    """Returns each candidate's sum of `[rows]` values over the rows where it is on."""
    # A cumulative sum over runs plus one partial run is far cheaper than one over rows.
    runs = candidates.order.reshape(len(candidates.order), -1, _RUN_LENGTH)
    totals = values[runs].sum(axis=2)
    run_indices, remainders = jnp.divmod(candidates.counts, _RUN_LENGTH)
    preceding = jnp.take_along_axis(jnp.cumsum(totals, axis=1) - totals, run_indices, 1)
    last_run = values[jax.vmap(lambda rows, indices: rows[indices])(runs, run_indices)]
    partial = jnp.where(jnp.arange(_RUN_LENGTH) < remainders[..., None], last_run, 0).sum(axis=2)
    return (preceding + partial).ravel()


def _combine_rows(weights: Array, matrix: Array) -> jax.Array:
    """`weights @ matrix`, which a CPU runs several times slower as a product."""
    return (weights[:, None] * matrix).sum(axis=0)


def _select_candidates(
    candidates: Candidates,
    is_allowed: Array,
    targets: Array,
    is_used: Array,
    capacity: int,
    max_count: Scalar,
    max_squared_error: Scalar,
    sweep_count: Scalar,
) -> tuple[jax.Array, jax.Array]:
    """Returns `[capacity]` candidate indices, and their sum of squared errors."""
    used, counts = is_used.astype(jnp.float32), candidates.counts.ravel()
    row_count, cut_count, total = used.sum(), candidates.counts.shape[1], jnp.sum(targets**2)
    is_allowed = jnp.repeat(is_allowed, cut_count)

    def update_span(state: _SearchState, direction: jax.Array, sign: int) -> _SearchState:
        """Adds a unit vector to the span (+1), or removes it (-1)."""
        overlap, explained = _sum_where_on(candidates, direction), _combine_rows(direction, targets)
        return state._replace(
            cross=state.cross - sign * overlap[:, None] * explained,
            residual_squared_norm=state.residual_squared_norm - sign * overlap**2,
            error=state.error - sign * explained**2,
        )

    def add_unit(state: _SearchState, slot: Array) -> _SearchState:
        is_independent = state.residual_squared_norm > _NOISE_ROWS + _NOISE_FRACTION * counts
        gains = state.cross**2 / (state.residual_squared_norm[:, None] + _PRIOR_ROWS)
        degrees_of_freedom = row_count - jnp.sum(state.selected_indices != _NO_CANDIDATE)
        variances = state.error / jnp.maximum(degrees_of_freedom, 1)
        gains = jnp.maximum(gains - _CHANCE_VARIANCES * variances, _MIN_GAIN_FRACTION * gains)
        gains = jnp.where(is_allowed & is_independent, gains.sum(axis=1), 0)
        best = jnp.argmax(gains.at[state.selected_indices[slot]].multiply(_INCUMBENT_BONUS))
        is_useful = (gains[best] > _MIN_GAIN * total) & (state.error.sum() > _MIN_ERROR * total)
        rows = candidates.order[best // cut_count]
        is_on = jnp.zeros_like(used).at[rows].set(jnp.arange(len(rows)) < counts[best])
        bit = (is_on - counts[best] / row_count) * used * is_useful
        coefficients = (state.dual * bit).sum(axis=1)
        residual = bit - _combine_rows(coefficients, state.bits)
        norm = jnp.where(is_useful, jnp.linalg.norm(residual), 1)
        dual = state.dual - coefficients[:, None] * (residual / norm**2)
        index = jnp.where(is_useful, best, _NO_CANDIDATE).astype(jnp.int32)
        return update_span(state, residual / norm, 1)._replace(
            selected_indices=state.selected_indices.at[slot].set(index),
            bits=state.bits.at[slot].set(bit),
            dual=dual.at[slot].set(residual / norm**2),
        )

    def remove_unit(state: _SearchState, slot: Array) -> _SearchState:
        direction = state.dual[slot] / jnp.maximum(jnp.linalg.norm(state.dual[slot]), 1e-12)
        dual = state.dual - (state.dual * direction).sum(axis=1, keepdims=True) * direction
        return update_span(state, direction, -1)._replace(dual=dual.at[slot].set(0))

    def should_grow(carry: tuple[Array, _SearchState]) -> jax.Array:
        slot, state = carry
        is_exhausted = (slot > 0) & (state.selected_indices[slot - 1] == _NO_CANDIDATE)
        return (slot < max_count) & (state.error.sum() > max_squared_error) & ~is_exhausted

    zeros = jnp.zeros((capacity, len(targets)), jnp.float32)
    state = _SearchState(
        selected_indices=jnp.full(capacity, _NO_CANDIDATE, jnp.int32),
        bits=zeros,
        dual=zeros,
        cross=jax.lax.map(lambda column: _sum_where_on(candidates, column), targets.T).T,
        residual_squared_norm=counts * (1 - counts / row_count),
        error=jnp.sum(targets**2, axis=0),
    )
    count, state = jax.lax.while_loop(
        should_grow, lambda carry: (carry[0] + 1, add_unit(carry[1], carry[0])), (0, state)
    )
    # The best first cut of a column is seldom one of its best two or three.
    operation_count = candidates.order.size + state.cross.size + zeros.size
    state = jax.lax.fori_loop(
        0,
        jnp.minimum(sweep_count * count, int(_MAX_EXCHANGE_OPERATIONS / operation_count)),
        lambda step, state: add_unit(remove_unit(state, step % count), step % count),
        state,
    )
    return state.selected_indices, state.error.sum()


@jax.jit(static_argnames="capacity")
def search_units(
    x: Array,
    targets: Array,
    is_used: Array,
    oblique: Array | None,
    max_count: Scalar,
    max_mean_square: Scalar,
    sweep_count: Scalar,
    capacity: int,
) -> Units:
    """Selects the step units that lower the squared error of `targets` most.

    Args:
      x: `[n, d]`, where n is a multiple of 32.
      targets: `[n, outputs]`.
      is_used: `[n]` Boolean; the other rows are padding.
      oblique: `[d]` Boolean, the columns that a unit may combine; None for no column.
      max_count: the maximum number of units, at most `capacity`.
      max_mean_square: the search stops at this squared error for each row.
      sweep_count: rounds of exchanges. With 0, fewer units are a prefix of more.
      capacity: the static number of units.

    Returns:
      `capacity` units, of which the unused ones come last and are never on.
    """
    candidates, targets = propose_units(x, is_used, oblique), centre_rows(targets, is_used)
    is_column = jnp.arange(len(candidates.directions)) < x.shape[1]
    max_squared_error = max_mean_square * is_used.sum()

    def select(options: tuple[Array, Array]) -> tuple[jax.Array, ...]:
        is_allowed, count = options
        indices, error = _select_candidates(
            candidates,
            is_allowed,
            targets,
            is_used,
            capacity,
            count,
            max_squared_error,
            sweep_count,
        )
        return indices, jnp.maximum(error, max_squared_error), jnp.sum(indices != _NO_CANDIDATE)

    if oblique is None:
        indices = select((is_column, jnp.asarray(max_count)))[0]
    else:  # single columns alone, and then all candidates
        has_oblique = jnp.any(candidates.counts * ~is_column[:, None])
        masks = jnp.stack([is_column, jnp.ones_like(is_column)])
        both, errors, counts = jax.lax.map(select, (masks, jnp.array([1, has_oblique]) * max_count))
        is_inexact = errors[0] > _SMALL_ERROR * jnp.sum(targets**2)
        is_better = (errors[1] < _OBLIQUE_MARGIN * errors[0]) & is_inexact
        is_shorter = (errors[1] <= errors[0]) & (counts[1] < _OBLIQUE_MARGIN * counts[0])
        indices = jnp.where(is_better | is_shorter, both[1], both[0])
    indices = indices[jnp.argsort(indices == _NO_CANDIDATE, stable=True)]
    weights = candidates.directions[indices // candidates.counts.shape[1]].T
    return Units.from_cuts(
        weights, candidates.thresholds.ravel()[indices], indices != _NO_CANDIDATE
    )


@jax.jit
def _compute_validation_errors(
    units: Units, x: Array, targets: Array, is_training: Array, is_validation: Array
) -> jax.Array:
    hidden = jnp.pad(units(x).astype(jnp.float32), ((0, 0), (1, 0)), constant_values=1)
    targets -= jnp.mean(targets, axis=0, where=is_training[:, None])
    fits = fit_prefixes(hidden * is_training[:, None], targets, hidden * is_validation[:, None])
    errors = fits.compute_squared_errors(targets * is_validation[:, None])
    # Unused units must tie exactly with the last used one.
    return errors[jnp.minimum(jnp.arange(len(errors)), units.count)]


def select_unit_count(
    permutation: Array,
    x: Array,
    targets: Array,
    is_used: Array,
    oblique: Array | None,
    max_count: int,
    capacity: int,
) -> Scalar:
    """Returns the count, from 1 to `max_count`, with the least cross-validated squared error.

    `permutation` is of the used rows, which come first. The rest is as in `search_units`.
    """
    row_count = len(permutation)
    if row_count < 2 * _FOLD_COUNT:
        return max_count
    xp = jnp if isinstance(permutation, jax.Array) else np
    folds, errors = xp.pad(permutation % _FOLD_COUNT, (0, len(x) - row_count)), []
    for fold in range(min(_FOLD_COUNT, -(-_MAX_VALIDATION_ROWS * _FOLD_COUNT // row_count))):
        is_training, is_validation = is_used & (folds != fold), is_used & (folds == fold)
        units = search_units(x, targets, is_training, oblique, max_count, 0.0, 0, capacity)
        errors.append(_compute_validation_errors(units, x, targets, is_training, is_validation))
    return 1 + jnp.stack(errors).sum(axis=0)[1:].argmin()
