"""Exact products of bits: by population counts on a CPU, and on an accelerator's matrix units."""

import jax
import jax.numpy as jnp

from granjax._utils.arrays import Array, split_into_blocks


def pack_words(bits: Array) -> jax.Array:
    """Packs `[n, ...]` Booleans into `[⌈n / 32⌉, ...]` uint32, padded with zeros."""
    words = split_into_blocks(jnp.asarray(bits), 32).astype(jnp.uint32)
    shifts = jnp.arange(32, dtype=jnp.uint32).reshape(32, *[1] * (bits.ndim - 1))
    return jnp.sum(words << shifts, axis=1, dtype=jnp.uint32)


def count_ones(words: jax.Array) -> jax.Array:
    return jax.lax.population_count(words).astype(jnp.int32)


def multiply_exactly(a: Array, b: Array) -> jax.Array:
    """Returns the int32 product of matrices of -1, 0 and 1, whose inner size is at most 2²⁴."""
    a, b = (jnp.asarray(matrix, jnp.bfloat16) for matrix in (a, b))
    return jnp.matmul(a, b, precision="highest", preferred_element_type=jnp.float32).astype("int32")
