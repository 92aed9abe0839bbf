"""Candidate threshold units: cuts along each column and along principal directions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from granjax._utils.arrays import Array, get_namespace, matmul, round_to_bucket, safe_divide
from granjax.discretization.sorting import compute_midpoints, sort_rows

_MAX_PRINCIPAL_DIRECTIONS = 128
# Quantile cuts, and as many evenly spaced ones: for each direction, and for all columns together.
_MAX_CUTS, _MIN_CUTS, _TOTAL_CUTS = 64, 8, 4096
# A column with fewer distinct values is cut exactly by a few bits of its own.
_MIN_CONTINUOUS_VALUES = 12
_MIN_RELATIVE_VARIANCE = 1e-6  # of the largest eigenvalue; less is rounding noise


class Candidates(NamedTuple):
    """Unit (p, t) is on for the rows `order[p, :counts[p, t]]`."""

    directions: Array  # [p, features]; the columns' own come first
    thresholds: Array  # [p, t]
    order: Array  # [p, rows], by descending projection; unused rows come last
    counts: Array  # [p, t]


def centre_rows(x: Array, is_used: Array) -> Array:
    """Subtracts the mean of the used rows from `[n, d]`, and zeroes the others."""
    xp, mask = get_namespace(x, is_used), is_used[:, None]
    return xp.where(mask, x - xp.mean(x, axis=0, where=mask), 0)


def compute_principal_directions(centred: Array, column_mask: Array) -> Array:
    """Returns `[d, d]`: orthonormal rows within `column_mask` by descending variance, then zeros.

    Each direction's largest weight is positive.
    """
    xp, centred = get_namespace(centred, column_mask), centred * column_mask
    values, vectors = xp.linalg.eigh(matmul(centred.T, centred))
    is_signal = values > _MIN_RELATIVE_VARIANCE * values[-1]
    vectors = (vectors * column_mask[:, None] * is_signal).T[::-1]
    return vectors * xp.sign(xp.take_along_axis(vectors, abs(vectors).argmax(axis=1)[:, None], 1))


def find_continuous_columns(x: Array, is_used: Array) -> jax.Array:
    """Returns `[d]` Boolean: whether a column has enough distinct values to be combined."""
    (values,) = sort_rows(jnp.where(is_used, x.T, x[is_used.argmax(), :, None]))
    return 1 + jnp.sum(jnp.diff(values) > 0, axis=1) >= _MIN_CONTINUOUS_VALUES


def propose_units(x: Array, is_used: Array, oblique: Array | None) -> Candidates:
    """Returns cuts at quantiles and at even steps, on the used rows of `[n, d]`."""
    (size, column_count), row_count = x.shape, is_used.sum()
    directions, projections = jnp.eye(column_count, dtype=jnp.float32), x.T
    if oblique is not None:
        column_mask = oblique & find_continuous_columns(x, is_used)
        principal = compute_principal_directions(centre_rows(x, is_used), column_mask)
        principal = principal[:_MAX_PRINCIPAL_DIRECTIONS]
        principal *= safe_divide(1, principal.max(axis=1, keepdims=True))
        directions = jnp.vstack([directions, principal])
        projections = jnp.vstack([projections, matmul(principal, x.T)])
    indices = jnp.broadcast_to(jnp.arange(size, dtype=jnp.int32), projections.shape)
    ascending, order = sort_rows(jnp.where(is_used, projections, -jnp.inf), indices)

    cut_count = max(
        _TOTAL_CUTS // round_to_bucket(column_count, _TOTAL_CUTS // _MAX_CUTS), _MIN_CUTS
    )
    fractions = jnp.arange(1, cut_count + 1, dtype=jnp.float32) / (cut_count + 1)
    first = size - row_count  # unused rows sort before it
    lowest, highest = ascending[:, first, None], ascending[:, -1:]
    quantiles = ascending[:, first + (fractions * row_count).astype(jnp.int32)]
    values = jnp.hstack([quantiles, lowest + fractions * (highest - lowest)])
    below = jax.vmap(jnp.searchsorted)(ascending, values)
    low, high = (
        jnp.take_along_axis(ascending, i.clip(first, size - 1), 1) for i in (below - 1, below)
    )
    counts = jnp.where(below > first, size - below, 0).astype(jnp.int32)
    return Candidates(directions, compute_midpoints(low, high), order[:, ::-1], counts)
