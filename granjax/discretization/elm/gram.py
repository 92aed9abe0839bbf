"""The exact Gram matrix HᵀH of step units, and HᵀT, summed over blocks of rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from granjax._utils.arrays import Array, matmul, round_up, split_into_blocks
from granjax._utils.kernels import dispatch_by_platform, split_evenly
from granjax.discretization.elm.least_squares import LeastSquaresSystem
from granjax.discretization.elm.machine import Units
from granjax.discretization.packing import count_ones, multiply_exactly, pack_words

BLOCK_ROWS = 1024  # fit a CPU's cache, and bound the rounding error of a float32 sum
_ACCELERATOR_BLOCK_CELLS = 2**25  # of H
# Eigenvalues of the balanced Gram matrix below this fraction of the largest are rounding noise.
_GRAM_RTOL = 1e-6


class GramCounts(NamedTuple):
    """Sums over rows of 0/1 units."""

    row_count: Array
    gram: Array  # [units, units] int32, exact
    cross: Array  # [outputs, 1 + units + 1]: the column sums of T, then TᵀH, then those of T²
    compensation: Array  # the rounding error of `cross`


def init_counts(unit_count: int, output_count: int, *batch_shape: int) -> GramCounts:
    gram = np.zeros((*batch_shape, unit_count, unit_count), np.int32)
    cross = np.zeros((*batch_shape, output_count, unit_count + 2), np.float32)
    return GramCounts(np.zeros(batch_shape, np.int32), gram, cross, cross)


def _multiply_by_popcount(bits: Array, is_used: Array, targets: Array) -> tuple[Array, Array]:
    words = pack_words(bits) & pack_words(is_used)[:, None]
    # Fused with the addition that follows, this would not be vectorized.
    gram = count_ones(words[..., None] & words[:, None]).sum(axis=0, dtype=jnp.int32)
    return jax.lax.optimization_barrier(gram), matmul(targets.T, bits.astype(jnp.float32))


def _multiply_on_tensor_cores(bits: Array, is_used: Array, targets: Array) -> tuple[Array, Array]:
    bits &= is_used[:, None]
    # Short products and a tree of additions round less than one long product.
    hidden, targets = (
        split_into_blocks(a, BLOCK_ROWS) for a in (bits.astype(jnp.float32), targets)
    )
    return multiply_exactly(bits.T, bits), matmul(targets.mT, hidden).sum(axis=0)


def _count_blocks(
    is_cpu: bool,
    units: Units,
    counts: GramCounts,
    x: Array,
    targets: Array | None,
    row_count: Array,
) -> GramCounts:
    if is_cpu:  # two blocks in each step, which run on two threads
        multiply, size, blocks_per_step = _multiply_by_popcount, BLOCK_ROWS, 2
    else:
        size = split_evenly(len(x), _ACCELERATOR_BLOCK_CELLS // len(units.biases))
        multiply, size, blocks_per_step = _multiply_on_tensor_cores, round_up(size, BLOCK_ROWS), 1

    def split_rows(array: Array) -> Array:
        steps = split_into_blocks(array, blocks_per_step * size)
        return steps.reshape(-1, size, array.shape[1])

    x = split_rows(x)
    targets = x if targets is None else split_rows(targets)

    def add_block(counts: GramCounts, index: Array) -> GramCounts:
        is_used, block = index * size + jnp.arange(size) < row_count, targets[index]
        gram, cross = multiply(units(x[index]), is_used, block)
        # Compensated summation: the solve magnifies the rounding of a thousand additions.
        term = jnp.column_stack([block.sum(axis=0), cross, (block**2).sum(axis=0)])
        term += counts.compensation
        total, added_rows = counts.cross + term, is_used.sum(dtype=jnp.int32)
        return GramCounts(
            counts.row_count + added_rows, counts.gram + gram, total, term - (total - counts.cross)
        )

    def add_blocks(step: Array, counts: GramCounts) -> GramCounts:
        for offset in range(blocks_per_step):
            counts = add_block(counts, blocks_per_step * step + offset)
        return counts

    return jax.lax.fori_loop(0, -(-row_count // (blocks_per_step * size)), add_blocks, counts)


@jax.jit
def add_chunk(units: Units, chunk: tuple[GramCounts, Array, Array | None, Array]) -> GramCounts:
    """Adds the first rows of `(counts, x, targets, row_count)`; targets past them must be zero.

    Targets of None are `x` itself, which is then read only once.
    """
    return dispatch_by_platform(_count_blocks, units, *chunk, cpu=True, accelerator=False)


def merge_counts(stacked: GramCounts) -> GramCounts:
    """Sums counts along axis 0, in float64 on the host."""
    exact = stacked.cross.sum(axis=0, dtype=float) + stacked.compensation.sum(axis=0, dtype=float)
    cross = exact.astype(np.float32)
    row_count, gram = stacked.row_count.sum(0, np.int32), stacked.gram.sum(0, np.int32)
    return GramCounts(row_count, gram, cross, (exact - cross).astype(np.float32))


@jax.jit(static_argnames="intercept")
def build_system_from_counts(counts: GramCounts, intercept: bool) -> LeastSquaresSystem:
    """Returns a square root of the Gram matrix, without squaring the condition number of H.

    Each unit is replaced by its difference from the most similar earlier one. That is exact in
    integers, and removes the near-duplicates that make the Gram matrix ill-conditioned.
    """
    gram, first = counts.gram, 0 if intercept else 1
    if intercept:  # a first unit that is always on
        on_counts = jnp.diagonal(gram)
        gram = jnp.block([[counts.row_count, on_counts], [on_counts[:, None], gram]])
    on_counts, index = jnp.diagonal(gram), jnp.arange(len(gram))
    distance = (on_counts[:, None] - gram) + (on_counts - gram)
    distance = jnp.where(index < index[:, None], distance, jnp.iinfo(jnp.int32).max)
    parent, has_parent = distance.argmin(axis=1), distance.min(axis=1) < on_counts

    def subtract_parents(rows: Array) -> Array:
        return rows - jnp.where(has_parent[:, None], rows[parent], 0)

    gram = subtract_parents(subtract_parents(gram).T).astype(jnp.float32)
    norms = jnp.sqrt(jnp.diagonal(gram))[:, None]
    balance = jnp.where(norms > 0, 1 / norms, 0)
    values, vectors = jnp.linalg.eigh(gram * balance * balance.T)
    is_signal = values > _GRAM_RTOL * values[-1]
    roots = jnp.sqrt(jnp.where(is_signal, values, 1))
    vectors = jnp.where(is_signal, vectors, 0)
    cross = subtract_parents(counts.cross.T[first:-1]) + subtract_parents(
        counts.compensation.T[first:-1]
    )
    targets = matmul(vectors.T, cross * balance) / roots[:, None]
    hidden = jax.scipy.linalg.solve_triangular(
        subtract_parents(jnp.eye(len(gram), dtype=jnp.float32)),
        vectors * roots * norms,
        lower=True,
        unit_diagonal=True,
    )
    return LeastSquaresSystem(
        hidden.T, targets, jnp.maximum(counts.cross[:, -1].sum() - jnp.sum(targets**2), 0)
    )
