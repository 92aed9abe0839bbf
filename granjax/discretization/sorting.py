"""Sorting float32 rows through int32 keys, which XLA sorts several times faster on a CPU."""

import jax
import jax.numpy as jnp

from granjax._utils.arrays import Array


def _flip_negative_keys(keys: jax.Array) -> jax.Array:
    """Makes a float's bits order as the float does. It is its own inverse."""
    return keys ^ ((keys >> 31) & 0x7FFFFFFF)


def sort_rows(values: Array, *payloads: Array) -> tuple[jax.Array, ...]:
    """Sorts `values`, which have no NaN, along the last axis, and permutes `payloads` alike."""
    keys = _flip_negative_keys(jnp.asarray(values, jnp.float32).view(jnp.int32))
    keys, *permuted = jax.lax.sort((keys, *payloads), is_stable=False)
    return _flip_negative_keys(keys).view(jnp.float32), *permuted


def compute_midpoints(low: Array, high: Array) -> jax.Array:
    """Returns thresholds in (low, high]: halfway, which generalizes best to new values."""
    middle = low / 2 + high / 2
    return jnp.where(middle > low, middle, high)
