"""Entropies of the granulations that single columns generate (Bello et al. 2020, Eqs. 1-5)."""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from granjax._utils.arrays import Array, Scalar, pad_to, round_up
from granjax._utils.kernels import (
    dispatch_by_platform,
    split_evenly,
    validate_members,
    validate_range,
)
from granjax.distributed.collectives import (
    all_reduce,
    distributed_scope,
    jit_replicated,
    map_over_devices,
    put_rows_on_devices,
)

LABEL_VALUES = (0, 1, -1, np.nan)
# Values such as 3/20 sit exactly on the bound 1 - xi, and rounding must not decide their class.
_BOUND_TOLERANCE = 1e-6
# XLA sorts int32 several times faster than floats, and fixed-point differences are exact.
_FIXED_POINT_ONE = 2**28
_PADDING_VALUE = 4.0  # sorts last, and is similar to no value


class _Tuning(NamedTuple):
    """Blocks have `cell_count` cells or `min_column_count` columns, up to `max_cell_count`."""

    cell_count: int
    min_column_count: int
    max_cell_count: int
    searches_twice: bool  # instead of a scatter-add, whose atomic updates collide on a GPU


# A block fits the cache, but has enough columns to divide among threads.
_CPU_TUNING = _Tuning(2**19, 20, 2**22, searches_twice=False)
# XLA calls CUB's segmented radix sort only for a few dozen long columns or more.
_ACCELERATOR_TUNING = _Tuning(2**27, 64, 2**29, searches_twice=True)


def _to_fixed_point(x: Scalar) -> jax.Array:
    return jnp.round(jnp.asarray(x, jnp.float32) * _FIXED_POINT_ONE).astype(jnp.int32)


def _compute_radius(xi: Scalar) -> jax.Array:
    return _to_fixed_point(jnp.clip(1 - xi, 0, 1) + _BOUND_TOLERANCE)


def _compute_entropy_term(p: jax.Array) -> jax.Array:
    return -p * jnp.log2(jnp.where(p > 0, p, 1))


def _validate_domain(x: Array, xi: Scalar) -> None:
    validate_range("xi", xi, 0, 1)
    remedy = "min-max scale each column, and fill its missing values"
    validate_range("x", x, -_BOUND_TOLERANCE, 1 + _BOUND_TOLERANCE, remedy)


@jax.jit
def _compute_covering(x: Array, xi: Scalar) -> jax.Array:
    keys = _to_fixed_point(x)
    return jnp.abs(keys[:, None] - keys) <= _compute_radius(xi)


def similarity_covering(x: Array, xi: Scalar = 0.85) -> jax.Array:
    """Computes the similarity class of each row of one column.

    Args:
      x: `[n]` values in [0, 1]. Under `jit` that range is assumed.
      xi: the similarity `1 - |a - b|` from which two values share a class, in [0, 1].

    Returns:
      `[n, n]` Boolean, whose row i marks the class of row i.

    References:
      Bello et al. (2020), Eq. 1.
    """
    chex.assert_rank(x, 1)
    _validate_domain(x, xi)
    return _compute_covering(x, xi)


def _gather(values: jax.Array, indices: jax.Array) -> jax.Array:
    return values.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _count_below(keys: jax.Array, bounds: jax.Array, unroll: bool) -> jax.Array:
    """`jnp.searchsorted`, twice as fast because it carries one index array instead of two."""
    step_count = len(keys).bit_length()

    def advance(step: Array, indices: jax.Array) -> jax.Array:
        advanced = jnp.minimum(indices + (1 << (step_count - 1 - step)), len(keys))
        return jnp.where(_gather(keys, advanced - 1) < bounds, advanced, indices)

    return jax.lax.fori_loop(0, step_count, advance, jnp.zeros_like(bounds), unroll=unroll)


def _compute_column_entropy(
    tuning: _Tuning, radius: jax.Array, row_count: Scalar, terms: jax.Array, keys: jax.Array
) -> jax.Array:
    """In sorted order a class is an interval, and equal classes are adjacent."""
    keys = jax.lax.sort(keys, is_stable=False)
    start = _count_below(keys, keys - radius, unroll=tuning.searches_twice)
    if tuning.searches_twice:
        stop = _count_below(keys, keys + radius + 1, unroll=True)
    else:  # j is in the class of i when i is in the class of j, so the starts give the stops
        stop = jnp.cumsum(jnp.zeros_like(start).at[start].add(1, indices_are_sorted=True))
    is_distinct = (jnp.diff(start + stop, prepend=-1) > 0) & (start < row_count)
    return jnp.sum(_gather(terms, jnp.where(is_distinct, stop - start, 0)))


def _map_over_blocks(tuning: _Tuning, xi: Scalar, row_count: Scalar, columns: Array) -> jax.Array:
    column_count, length = columns.shape
    max_size = max(tuning.cell_count // length, tuning.min_column_count)
    size = split_evenly(column_count, min(max_size, max(2, tuning.max_cell_count // length)))
    terms = _compute_entropy_term(jnp.arange(length + 1) / row_count)  # by class size
    compute = functools.partial(
        _compute_column_entropy, tuning, _compute_radius(xi), row_count, terms
    )
    # A partial last block would be compiled separately.
    padded = pad_to(columns, round_up(column_count, size))
    return jax.lax.map(compute, padded, batch_size=size)[:column_count]


def _compute_entropies(settings: tuple[Scalar, Scalar], columns: jax.Array) -> jax.Array:
    return dispatch_by_platform(
        _map_over_blocks, *settings, columns, cpu=_CPU_TUNING, accelerator=_ACCELERATOR_TUNING
    )


@jax.jit
def _compute_local_entropies(x: Array, xi: Scalar) -> jax.Array:
    return _compute_entropies((xi, len(x)), _to_fixed_point(x).T)


def _compute_sharded_entropies(x: jax.Array, xi: Scalar, row_count: Scalar) -> jax.Array:
    column_count, device_count = x.shape[1], jax.device_count()
    size = -(-column_count // device_count)
    shards = pad_to(_to_fixed_point(x).T, size * device_count).reshape(device_count, size, -1)
    return map_over_devices(_compute_entropies)((xi, row_count), shards).ravel()[:column_count]


def covering_entropy(x: Array, xi: Scalar = 0.85, *, distributed: bool = False) -> Array:
    """Computes each column's entropy over its distinct similarity classes.

    It is exact, takes O(n log n) for each column, and needs the memory of one block of columns.

    Args:
      x: `[n, d]` values in [0, 1]. Under `jit` that range is assumed.
      xi: the similarity `1 - |a - b|` from which two values share a class, in [0, 1].
      distributed: `x` is this host's rows, and each device takes some columns of all rows.

    Returns:
      `[d]` entropies in bits. Classes overlap, so they can exceed log₂ n.

    Examples:
      >>> round(float(covering_entropy(np.array([[0.0], [0.1], [0.2], [1.0]]))[0]), 4)
      1.8113

    References:
      Bello et al. (2020), Eq. 4.
    """
    chex.assert_rank(x, 2)
    _validate_domain(x, xi)
    if not distributed:
        return _compute_local_entropies(x, xi)
    with distributed_scope(True):
        rows, row_count = put_rows_on_devices(x, _PADDING_VALUE), all_reduce(len(x))
    return np.asarray(jit_replicated(_compute_sharded_entropies)(rows, xi, row_count))


@jax.jit
def _compute_binary_entropy(positive_count: Array, negative_count: Array) -> jax.Array:
    # Ordered, so that a label and its complement tie exactly.
    counts = (
        jnp.minimum(positive_count, negative_count),
        jnp.maximum(positive_count, negative_count),
    )
    smaller, larger = (count / jnp.maximum(positive_count + negative_count, 1) for count in counts)
    return _compute_entropy_term(smaller) + _compute_entropy_term(larger)


def partition_entropy(y: Array, *, distributed: bool = False) -> jax.Array:
    """Computes the entropy of each label's partition into positive and negative rows.

    Args:
      y: `[n, q]` labels of 0/1 or -1/1. NaN is unknown, and is left out.
      distributed: `y` is this host's rows.

    Returns:
      `[q]` entropies in bits.

    References:
      Bello et al. (2020), Eq. 5.
    """
    chex.assert_rank(y, 2)
    validate_members("y", y, LABEL_VALUES)
    counts = tuple(mask.sum(axis=0, dtype=np.int32) for mask in (y > 0, y <= 0))
    with distributed_scope(distributed):
        return _compute_binary_entropy(*all_reduce(counts))
