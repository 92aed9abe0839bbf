"""Generalization complexity (Franco and Anthony 2006): how often neighbouring rows disagree."""

import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np

from granjax._utils.arrays import Array, get_namespace, pad_to, round_up
from granjax._utils.kernels import dispatch_by_platform, split_evenly, validate_members
from granjax.discretization.packing import count_ones, multiply_exactly, pack_words

# Distances in one block of rows.
_CPU_BLOCK_CELLS, _ACCELERATOR_BLOCK_CELLS, _MIN_BLOCK_ROWS = 2**20, 2**28, 8
_UNROLLED_WORDS = 16


def _compute_distances_by_popcount(rows: jax.Array, row: jax.Array) -> jax.Array:
    def add_word(index: Array, total: jax.Array) -> jax.Array:
        return total + count_ones(row[index] ^ rows[index])

    zeros, unroll = jnp.zeros(rows.shape[1], jnp.int32), min(len(row), _UNROLLED_WORDS)
    return jax.lax.fori_loop(0, len(row), add_word, zeros, unroll=unroll)


def _compute_distances_by_product(rows: jax.Array, row: jax.Array) -> jax.Array:
    return (len(row) - multiply_exactly(row, rows)) // 2


def _average_disagreement(is_cpu: bool, bits: Array, y: Array) -> jax.Array:
    row_count, bit_count = bits.shape
    rows = pack_words(bits.T) if is_cpu else jnp.where(bits.T, 1, -1).astype(jnp.bfloat16)
    compute_distances = _compute_distances_by_popcount if is_cpu else _compute_distances_by_product

    def compute_disagreement(example: tuple[jax.Array, jax.Array]) -> jax.Array:
        distances = compute_distances(rows, example[0])
        is_nearest = distances == jnp.where(distances > 0, distances, bit_count + 1).min()
        other_class_count = jnp.sum(is_nearest & (example[1] != y), dtype=jnp.int32)
        return other_class_count / jnp.maximum(is_nearest.sum(dtype=jnp.int32), 1)

    cell_count = _CPU_BLOCK_CELLS if is_cpu else _ACCELERATOR_BLOCK_CELLS
    size = split_evenly(row_count, max(_MIN_BLOCK_ROWS, cell_count // row_count))
    # A partial last block would be compiled separately.
    examples = tuple(pad_to(array, round_up(row_count, size)) for array in (rows.T, y))
    return jax.lax.map(compute_disagreement, examples, batch_size=size)[:row_count].mean()


@jax.jit
def _compute_complexity(bits: Array, y: Array) -> jax.Array:
    if y.ndim > 1:
        y = jnp.unique(y, axis=0, size=len(y), return_inverse=True)[1].ravel()
    return dispatch_by_platform(_average_disagreement, bits > 0, y, cpu=True, accelerator=False)


def generalization_complexity(bits: Array, y: Array) -> jax.Array:
    """Computes the mean fraction of each row's nearest rows that have another class.

    A row's nearest rows are all those at the smallest Hamming distance above zero.

    Args:
      bits: `[n, bits]` of 0/1. Under `jit` that is assumed.
      y: `[n]` classes, or `[n, q]` labels, of which each distinct row is a class.

    Returns:
      A scalar in [0, 1].

    Examples:
      >>> bits = np.array([[0, 0], [0, 1], [1, 1]])
      >>> float(generalization_complexity(bits, np.array([0, 0, 1])))
      0.5

    References:
      Franco and Anthony (2006), as Carneros et al. (2012) apply it to data.
    """
    bits = get_namespace(bits).asarray(bits)
    if get_namespace(y) is np:  # classes may be strings
        y = np.unique(y, axis=0 if np.ndim(y) > 1 else None, return_inverse=True)[1].ravel()
    chex.assert_shape([bits, y], [(None, None), (len(bits), ...)])
    validate_members("bits", bits, (0, 1), "discretize the columns first")
    return _compute_complexity(bits, y)


@jax.jit
def truth_table_complexity(outputs: Array) -> jax.Array:
    """Computes C₁ + C₂ of a Boolean function.

    Cₖ is the fraction of the pairs of inputs at Hamming distance k that have different outputs.

    Args:
      outputs: `[2^inputs]`; entry i is the function's value at the binary digits of i.

    Returns:
      A scalar in [0, 2].

    Examples:
      >>> float(truth_table_complexity(np.array([0, 1, 1, 0])))
      1.0
    """
    chex.assert_rank(outputs, 1)
    input_count = len(outputs).bit_length() - 1
    if input_count < 1 or len(outputs) != 2**input_count:
        raise ValueError(f"outputs must have 2, 4, 8, ... entries, got {len(outputs)}")
    indices, total = jnp.arange(len(outputs)), jnp.float32(0)
    for distance in range(1, min(input_count, 2) + 1):
        flips = itertools.combinations([1 << bit for bit in range(input_count)], distance)
        masks = jnp.array([sum(flip) for flip in flips])
        total += jax.lax.map(
            lambda mask: jnp.mean(outputs != outputs[indices ^ mask]), masks
        ).mean()
    return total
