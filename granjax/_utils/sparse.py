"""Sparse rows: SciPy's CSR on the host, and JAX's BCSR on a device or under `jit`.

Both have `data`, `indices`, `indptr` and `shape`, so most code serves either.
"""

import dataclasses
import functools
from typing import TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.experimental.sparse import BCOO, BCSR

from granjax._utils.arrays import Array, get_namespace, pad_to, segment_sum

type Sparse = sp.csr_array | BCSR


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SparseBatch:
    """A sparse matrix in coordinate format, as a pytree with a static shape.

    Attributes:
        rows: `[entries]` row indices, in ascending order.
        columns: `[entries]` column indices.
        values: `[entries]` values. Padding has the value 0, and duplicate entries are summed.
        shape: `(n, d)`.

    Examples:
        >>> indices, values = jnp.array([0, 1]), jnp.array([2.0, 3.0])
        >>> batch = SparseBatch(indices, indices, values, shape=(2, 2))
        >>> (batch @ jnp.ones((2, 1))).tolist()
        [[2.0], [3.0]]
    """

    rows: Array
    columns: Array
    values: Array
    shape: tuple[int, int] = dataclasses.field(metadata={"static": True})

    ndim = 2

    def __matmul__(self, matrix: jax.Array) -> jax.Array:
        """Returns the dense `[n, k]` product with a `[d, k]` matrix."""
        terms = matrix[self.columns] * self.values[:, None]
        return jax.ops.segment_sum(terms, self.rows, self.shape[0], indices_are_sorted=True)

    def todense(self) -> jax.Array:
        """Returns the dense `[n, d]` array."""
        zeros = jnp.zeros(self.shape, self.values.dtype)
        return zeros.at[self.rows, self.columns].add(self.values)


type AnySparse = sp.sparray | BCSR | BCOO | SparseBatch


def is_any_sparse(x: object) -> TypeGuard[AnySparse]:
    return sp.issparse(x) or isinstance(x, BCSR | BCOO | SparseBatch)


def build_csr(values: Array, columns: Array, indptr: Array, shape: tuple[int, int]) -> Sparse:
    """Builds a CSR matrix whose row i has the entries from `indptr[i]` to `indptr[i + 1]`."""
    xp = get_namespace(values, columns, indptr)
    arrays = xp.asarray(values), xp.asarray(columns, np.int32), xp.asarray(indptr, np.int32)
    return (BCSR if xp is jnp else sp.csr_array)(arrays, shape=shape)


def build_csr_from_entries(
    rows: Array, columns: Array, values: Array, shape: tuple[int, int]
) -> Sparse:
    """Builds a CSR matrix from coordinates in any order."""
    if get_namespace(rows, columns, values) is np:
        return sp.csr_array((values, (rows, columns)), shape=shape)
    rows, columns, values = jax.lax.sort((rows, columns, values), is_stable=True)
    return build_csr(values, columns, jnp.searchsorted(rows, jnp.arange(shape[0] + 1)), shape)


@functools.partial(jax.jit, static_argnames="shape")
def _canonicalize(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Sparse:
    """Sums duplicate entries, and turns padding, which lies outside `shape`, into zeros."""
    is_valid = (rows < shape[0]) & (columns < shape[1])
    rows, columns = jnp.minimum(rows, shape[0] - 1), jnp.minimum(columns, shape[1] - 1)
    values = jnp.where(is_valid, values, 0).astype(np.float32)
    rows, columns, values = jax.lax.sort((rows, columns, values), num_keys=2)
    is_first = (jnp.diff(rows, prepend=-1) != 0) | (jnp.diff(columns, prepend=-1) != 0)
    first_entries = jax.lax.cummax(jnp.where(is_first, jnp.arange(len(values)), 0))
    values = jnp.zeros_like(values).at[first_entries].add(values, indices_are_sorted=True)
    return build_csr(values, columns, jnp.searchsorted(rows, jnp.arange(shape[0] + 1)), shape)


def as_csr(x: Array | AnySparse) -> Sparse:
    """Converts any sparse or dense matrix to float32 CSR, with duplicate entries summed."""
    if isinstance(x, BCOO | BCSR) and (x.n_batch or x.n_dense or x.ndim != 2):
        raise TypeError(
            "a BCOO or BCSR matrix must have two sparse dimensions, and no others; "
            f"got shape {x.shape}, n_batch={x.n_batch} and n_dense={x.n_dense}"
        )
    if isinstance(x, SparseBatch):
        x = _canonicalize(x.rows, x.columns, x.values, x.shape)
    elif isinstance(x, BCOO):
        x = _canonicalize(x.indices[:, 0], x.indices[:, 1], x.data, (x.shape[0], x.shape[1]))
    elif isinstance(x, BCSR):
        rows = jnp.searchsorted(x.indptr, np.arange(len(x.data)), side="right") - 1
        x = _canonicalize(rows, x.indices, x.data, (x.shape[0], x.shape[1]))
    elif isinstance(x, jax.Array):
        x = build_csr_from_rows(jnp.broadcast_to(jnp.arange(x.shape[1]), x.shape), x, x.shape[1])
    else:
        x = sp.csr_array(x)
        if not x.has_canonical_format:
            x = x.copy()
            x.sum_duplicates()
    return replace_values(x, x.data.astype(np.float32, copy=False))


def build_csr_from_rows(columns: Array, values: Array, column_count: int) -> Sparse:
    """Builds a CSR matrix with k entries in each row from `[n, k]` columns and values."""
    n, k = columns.shape
    return build_csr(values.ravel(), columns.ravel(), np.arange(n + 1) * k, (n, column_count))


def replace_values(x: Sparse, values: Array) -> Sparse:
    return build_csr(values, x.indices, x.indptr, (x.shape[0], x.shape[1]))


def repeat_per_entry(x: Sparse, row_values: Array) -> Array:
    """Repeats each of the `[n]` `row_values` once for every stored entry of its row."""
    xp = get_namespace(x.indptr, row_values)
    options = {"total_repeat_length": len(x.data)} if xp is jnp else {}
    return xp.repeat(row_values, xp.diff(x.indptr), **options)


def get_row_indices(x: Sparse) -> Array:
    """Returns the row index of each stored entry."""
    return repeat_per_entry(x, np.arange(x.shape[0], dtype=np.int32))


def sum_rows(x: Sparse, values: Array) -> Array:
    """Returns the `[n]` row sums of `x`, with `values` substituted for `x.data`."""
    if isinstance(x, BCSR):
        return segment_sum(values, get_row_indices(x), x.shape[0])
    # With every entry in one column, the time does not depend on the number of columns.
    column = build_csr(values, np.zeros(len(values), np.int32), x.indptr, (x.shape[0], 1))
    return column @ np.ones(1, np.float32)


def sum_columns(x: Sparse, values: Array, weights: Array) -> Array:
    """Returns the `[d]` row-weighted column sums, with `values` substituted for `x.data`."""
    if isinstance(x, BCSR):
        return segment_sum(values * repeat_per_entry(x, weights), x.indices, x.shape[1])
    return (weights.astype(float) @ replace_values(x, values)).astype(np.float32)


def transpose_csr(x: Sparse) -> Sparse:
    if isinstance(x, BCSR):
        return build_csr_from_entries(
            x.indices, get_row_indices(x), x.data, (x.shape[1], x.shape[0])
        )
    return x.T  # SciPy multiplies by columns as fast as by rows


def hstack(blocks: list[Sparse]) -> Sparse:
    """Concatenates the columns of `blocks`, which must be all SciPy or all BCSR."""
    blocks = [block for block in blocks if block.shape[1]] or blocks[:1]
    if len(blocks) == 1:
        return blocks[0]
    if not isinstance(blocks[0], BCSR):
        return sp.hstack(blocks, format="csr")
    offsets = np.cumsum([0, *(block.shape[1] for block in blocks)]).tolist()
    entries = [
        (get_row_indices(block), block.indices + offset, block.data)
        for block, offset in zip(blocks, offsets, strict=False)
    ]
    rows, columns, values = map(jnp.concatenate, zip(*entries, strict=True))
    return build_csr_from_entries(rows, columns, values, (blocks[0].shape[0], offsets[-1]))


def vstack(upper: Sparse, lower: Sparse) -> Sparse:
    xp, shape = get_namespace(upper.data), (upper.shape[0] + lower.shape[0], upper.shape[1])
    indptr = xp.concatenate([upper.indptr[:-1], len(upper.data) + lower.indptr])
    values, columns = xp.hstack([upper.data, lower.data]), xp.hstack([upper.indices, lower.indices])
    return build_csr(values, columns, indptr, shape)


def sparse_matmul(x: Sparse, matrix: Array) -> Array:
    """Returns dense `x @ matrix`. BCSR's CPU kernel is ten times faster than a segment sum."""
    if not len(x.data):
        return get_namespace(matrix).zeros((x.shape[0], *matrix.shape[1:]), np.float32)
    return x @ matrix


def put_csr_on_device(x: Sparse) -> BCSR:
    return replace_values(x, jnp.asarray(x.data))


def take_rows(x: BCSR, rows: jax.Array, capacity: int) -> SparseBatch:
    """Gathers `rows`, which must have at most `capacity` stored entries in total."""
    lengths = x.indptr[rows + 1] - x.indptr[rows]
    batch_rows = jnp.repeat(jnp.arange(len(rows)), lengths, total_repeat_length=capacity)
    entry_indices = jnp.arange(capacity) + (x.indptr[rows + 1] - jnp.cumsum(lengths))[batch_rows]
    values = jnp.where(jnp.arange(capacity) < lengths.sum(), x.data[entry_indices], 0)
    return SparseBatch(batch_rows, x.indices[entry_indices], values, (len(rows), x.shape[1]))


def pad_csr(x: Sparse, row_count: int, entry_count: int) -> BCSR:
    """Returns `x` on the device, with empty rows and with zero entries in its last row."""
    starts = np.append(pad_to(x.indptr[:-1], row_count, value=len(x.data)), np.int32(entry_count))
    values = jnp.asarray(pad_to(x.data, entry_count))
    return build_csr(values, pad_to(x.indices, entry_count), starts, (row_count, x.shape[1]))


def to_host_csr(x: Array | AnySparse) -> sp.csr_array:
    """Returns any sparse or dense matrix as SciPy's float32 rows."""
    x = as_csr(x if is_any_sparse(x) else np.asarray(x, np.float32))
    return sp.csr_array(tuple(map(np.asarray, (x.data, x.indices, x.indptr))), x.shape)
