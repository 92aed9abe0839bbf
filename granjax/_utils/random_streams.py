"""A cheap counter-based generator for initial weights, dropout and shuffling.

On a CPU, JAX's default generator takes longer to compile, and to run, than a small network.
This one is a JAX key implementation, so Flax and `jax.random` work with it unchanged.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

from granjax._utils.arrays import Array, SameArray, get_namespace, to_host


def _mix_bits(bits: Any) -> Any:
    """Applies the 32-bit finalizer of Appleby's MurmurHash3, a bijection, in NumPy or JAX."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def hash_integers(seed: SameArray, integers: SameArray) -> SameArray:
    """Maps integers to pseudorandom uint32 values, without collisions modulo 2³²."""
    return _mix_bits(integers.astype(np.uint32) * np.uint32(0x9E3779B9) + seed)


def _generate_bits(seed: SameArray, shape: tuple[int, ...]) -> SameArray:
    return hash_integers(
        seed, get_namespace(seed).arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    )


def _draw_random_bits(key: jax.Array, bit_width: int, shape: tuple[int, ...]) -> jax.Array:
    bits = _generate_bits(key[0], shape).astype(f"uint{bit_width}")
    return bits << 32 if bit_width == 64 else bits


_IMPLEMENTATION = define_prng_impl(
    key_shape=(1,),
    seed=lambda seed: _mix_bits(jnp.asarray(seed).astype(jnp.uint32).reshape(1)),
    split=lambda key, shape: _generate_bits(~key[0], shape)[..., None],
    random_bits=_draw_random_bits,
    fold_in=lambda key, data: _mix_bits(key ^ _mix_bits(jnp.asarray(data).astype(jnp.uint32) + 1)),
    name="granjax_hash",
    tag="hash",
)


def derive_seed(key: Array) -> Array:
    """Hashes any JAX key, typed or raw, to a `[1]` uint32 seed."""
    is_typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    key_data = to_host(jax.random.key_data(key) if is_typed else key)
    return _mix_bits(_mix_bits(key_data[:1] + np.uint32(1)) ^ key_data[-1:])


def make_hash_key(seed: jax.Array) -> jax.Array:
    """Wraps a `[1]` uint32 seed as a JAX key of this generator."""
    return jax.random.wrap_key_data(seed, impl=_IMPLEMENTATION)


def draw_permutation(seed: Array, n: int) -> Array:
    """Returns a permutation of `range(n)`, identical in NumPy and under `jit`."""
    return _generate_bits(seed, (n,)).argsort()


def draw_uniform(seed: Array, shape: tuple[int, ...]) -> Array:
    """Returns uniform float32 values in [0, 1), identical in NumPy and under `jit`."""
    return (_generate_bits(seed, shape) >> 8).astype(np.float32) * np.float32(2**-24)
