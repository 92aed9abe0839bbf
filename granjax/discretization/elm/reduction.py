"""Reducing any number of rows, chunk by chunk, to the small system of an ELM's decoder."""

import functools
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from granjax._utils.arrays import (
    Array,
    get_namespace,
    pad_to,
    round_to_bucket,
    slice_rows,
    split_into_blocks,
    to_host,
)
from granjax._utils.devices import is_on_accelerator
from granjax.discretization.elm import gram
from granjax.discretization.elm.least_squares import LeastSquaresSystem, merge_systems
from granjax.discretization.elm.machine import Units
from granjax.distributed.collectives import all_gather, is_distributed, map_over_devices

type Chunks = Iterable[Sequence[Array]]  # of inputs and targets

# H is solved directly up to this many rows, or this many for each unit.
_DIRECT_ROWS, _DIRECT_ROWS_PER_UNIT = 4096, 4
_CHUNK_CELLS, _MAX_CHUNK_ROWS = 2**20, 2**15  # on a CPU
_ACCELERATOR_CHUNK_FACTOR = 4
# With fewer rows for each unit, H can be too ill-conditioned for its Gram matrix.
_GRAM_ROWS_PER_UNIT = 8


def get_chunk_row_count(feature_count: int) -> int:
    """Returns how many rows to send from the host to the device at a time."""
    row_count = min(_MAX_CHUNK_ROWS, _CHUNK_CELLS // feature_count)
    row_count *= _ACCELERATOR_CHUNK_FACTOR if is_on_accelerator() else 1
    return 2 * gram.BLOCK_ROWS * max(1, row_count // (2 * gram.BLOCK_ROWS))


def _count_chunks(units: Units, chunks: Chunks) -> gram.GramCounts:
    """In a distributed scope each device counts a shard of every chunk, and hosts merge last."""
    device_count, counts, previous = jax.local_device_count(), None, None
    for x, targets in chunks:
        size, row_count = max(len(x), get_chunk_row_count(x.shape[1])), len(x)
        # Waiting for the chunk before the last keeps the device's queue short, but never empty.
        jax.block_until_ready(previous)
        previous = counts
        if not is_distributed():
            counts = counts or gram.init_counts(len(units.biases), targets.shape[1])
            targets = None if targets is x else pad_to(targets, size)
            counts = gram.add_chunk(units, (counts, pad_to(x, size), targets, row_count))
            continue
        size = -(-size // device_count)
        counts = counts or gram.init_counts(len(units.biases), targets.shape[1], device_count)
        shards = (
            pad_to(a, device_count * size).reshape(device_count, size, -1) for a in (x, targets)
        )
        row_counts = np.clip(row_count - size * np.arange(device_count, dtype=np.int32), 0, size)
        counts = map_over_devices(gram.add_chunk, local=True)(units, (counts, *shards, row_counts))
    assert counts is not None
    if not is_distributed():
        return counts
    by_host = all_gather(to_host(counts))
    return gram.merge_counts(jax.tree.map(lambda *parts: np.concatenate(parts), *by_host))


@jax.jit(static_argnames="intercept")
def compute_design(units: Units, x: Array, row_count: Array, intercept: bool) -> jax.Array:
    """Returns H in float32, after a column of ones if `intercept`; zero from `row_count` on."""
    hidden = jnp.pad(units(x).astype(jnp.float32), ((0, 0), (intercept, 0)), constant_values=1)
    return jnp.where(jnp.arange(len(x))[:, None] < row_count, hidden, 0)


@jax.jit(static_argnames="intercept")
def _factorize_chunk(
    units: Units, x: Array, targets: Array, row_count: Array, intercept: bool
) -> LeastSquaresSystem:
    """Factorizes blocks by QR and merges them in pairs: one by one, rounding reaches the cutoff."""
    x, targets = (split_into_blocks(array, _DIRECT_ROWS) for array in (x, targets))

    def factorize_block(index: jax.Array) -> LeastSquaresSystem:
        hidden = compute_design(units, x[index], row_count - index * _DIRECT_ROWS, intercept)
        r, projected, residual = merge_systems(
            LeastSquaresSystem(hidden, targets[index], jnp.float32(0))
        )
        return LeastSquaresSystem(pad_to(r, r.shape[1]), pad_to(projected, r.shape[1]), residual)

    def get_system(queue: LeastSquaresSystem, index: int | Array) -> LeastSquaresSystem:
        return jax.tree.map(lambda leaf: leaf[index % len(x)], queue)

    def merge_pair(step: Array, queue: LeastSquaresSystem) -> LeastSquaresSystem:
        """Takes two systems from the head of a ring buffer, and appends their merge."""
        merged = merge_systems(get_system(queue, 2 * step), get_system(queue, 2 * step + 1))
        return jax.tree.map(lambda leaf, new: leaf.at[step].set(new), queue, merged)

    queue = jax.lax.map(factorize_block, jnp.arange(len(x)))
    return get_system(jax.lax.fori_loop(0, len(x) - 1, merge_pair, queue), len(x) - 2)


def _factorize_chunks(units: Units, chunks: Chunks, intercept: bool) -> LeastSquaresSystem:
    # Host rows go one block at a time, so that one shape is compiled.
    blocks = (
        (x[rows], targets[rows])
        for x, targets in chunks
        for rows in slice_rows(len(x), len(x) if isinstance(x, jax.Array) else _DIRECT_ROWS)
    )
    unpaired: list[LeastSquaresSystem] = []
    for count, (x, targets) in enumerate(blocks, 1):
        padded = (pad_to(array, max(len(x), _DIRECT_ROWS)) for array in (x, targets))
        system = _factorize_chunk(units, *padded, len(x), intercept)
        while count % 2 == 0:
            system, count = merge_systems(unpaired.pop(), system), count // 2
        unpaired.append(system)
    return functools.reduce(merge_systems, all_gather(functools.reduce(merge_systems, unpaired)))


def reduce_rows(
    units: Units, chunks: Chunks, row_count: int, intercept: bool
) -> LeastSquaresSystem:
    """Returns the system of `row_count` rows. In a distributed scope `chunks` has this host's."""
    if row_count <= max(_DIRECT_ROWS, _DIRECT_ROWS_PER_UNIT * len(units.biases)):
        all_chunks = [chunk for host_chunks in all_gather(list(chunks)) for chunk in host_chunks]
        x, targets = (
            pad_to(get_namespace(*parts).concatenate(parts), round_to_bucket(row_count, 128, 8))
            for parts in zip(*all_chunks, strict=True)
        )
        hidden = compute_design(units, x, row_count, intercept)
        return LeastSquaresSystem(hidden, targets, np.float32(0))
    if units.activation == "step" and row_count >= _GRAM_ROWS_PER_UNIT * len(units.biases):
        return gram.build_system_from_counts(_count_chunks(units, chunks), intercept)
    return _factorize_chunks(units, chunks, intercept)
