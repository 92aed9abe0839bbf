"""A feature matrix with dense columns followed by sparse ones."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from granjax._utils.arrays import Array, get_namespace, matmul
from granjax._utils.sparse import (
    Sparse,
    build_csr,
    build_csr_from_rows,
    get_row_indices,
    sparse_matmul,
    sum_columns,
    transpose_csr,
)
from granjax.pooling.aggregation import build_pooling_matrix

# Approximate nanoseconds to read a dense cell or a sparse entry, and to multiply it by one column.
_DENSE_COSTS, _SPARSE_COSTS = (1.0, 0.01), (1.5, 0.25)
_MIN_DENSIFIED_ROWS, _MAX_DENSIFIED_CELLS = 32, 2**26


class FeatureMatrix(NamedTuple):
    dense: Array  # [n, d]
    sparse: Sparse  # [n, s]

    @property
    def column_count(self) -> int:
        return self.dense.shape[1] + self.sparse.shape[1]

    def densify_if_faster(self, output_count: int) -> "FeatureMatrix":
        """Returns an all-dense copy if that speeds up products with `output_count` columns."""
        xp, (n, s) = get_namespace(self.dense), self.sparse.shape
        cell_cost, entry_cost = (
            read + multiply * output_count for read, multiply in (_DENSE_COSTS, _SPARSE_COSTS)
        )
        is_faster = n * s * cell_cost < len(self.sparse.data) * entry_cost
        if not is_faster or n < _MIN_DENSIFIED_ROWS or n * s > _MAX_DENSIFIED_CELLS:
            return self
        dense, empty = xp.hstack([self.dense, self.sparse.todense()]), xp.zeros((n, 0), np.float32)
        return FeatureMatrix(dense, build_csr_from_rows(empty, empty, 0))

    def matmul(self, matrix: Array) -> Array:
        """Multiplies by a `[columns, k]` matrix, giving `[n, k]`."""
        d = self.dense.shape[1]
        if not d:
            return sparse_matmul(self.sparse, matrix)
        result = matmul(self.dense, matrix[:d])
        if d < self.column_count:
            result += sparse_matmul(self.sparse, matrix[d:])
        return result

    def transposed_matmul(self, matrix: Array, sparse_transpose: Sparse | None = None) -> Array:
        """Maps `[n, k]` to `[columns, k]`. A loop should precompute `sparse_transpose`."""
        if sparse_transpose is None:
            sparse_transpose = transpose_csr(self.sparse)
        product = sparse_matmul(sparse_transpose, matrix)
        if not self.dense.shape[1]:
            return product
        return get_namespace(product).concatenate([matmul(self.dense.T, matrix), product])

    def compute_moment(self, weights: Array, power: int) -> Array:
        """Returns each column's sum of `weights * values**power`, for `[n]` row `weights`."""
        sums = sum_columns(self.sparse, self.sparse.data**power, weights)
        return get_namespace(sums).concatenate([matmul(weights, self.dense**power), sums])

    def pool_columns(
        self,
        input_indices: Array,
        weights: Array,
        input_count: int,
        row_indices: Array | None = None,
    ) -> Array:
        """Returns `[n, input_count]` weighted sums of the columns with equal `input_indices`.

        An input index of -1 drops the column. Distinct `row_indices` select the rows.
        """
        (n, d), sparse = self.dense.shape, self.sparse
        dense = self.dense if row_indices is None else self.dense[row_indices]
        xp = get_namespace(self.dense, input_indices, weights)
        if xp is np and row_indices is not None:
            sparse = sparse[row_indices]
        # By entry, since a pooling matrix for the whole vocabulary is slow to build for one text.
        entry_inputs = xp.take(input_indices[d:], sparse.indices)
        terms = xp.where(entry_inputs >= 0, sparse.data * xp.take(weights[d:], sparse.indices), 0)
        matrix = build_pooling_matrix(xp.asarray(input_indices[:d]), weights[:d], input_count)
        if xp is np:
            shape = len(dense), input_count
            sums = build_csr(terms, entry_inputs.clip(0), sparse.indptr, shape).todense()
            if d:
                sums += matmul(dense, matrix)
            return sums
        entry_rows = get_row_indices(sparse)
        if row_indices is not None:  # other rows get an out-of-bounds index, and are dropped
            output_rows = jnp.full(n, len(dense)).at[row_indices].set(jnp.arange(len(dense)))
            entry_rows = output_rows[entry_rows]
        return (
            jnp.asarray(matmul(dense, matrix)).at[entry_rows, entry_inputs].add(terms, mode="drop")
        )
