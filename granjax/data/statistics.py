"""A few statistics of each numeric column, dense or sparse, from which types and scales follow."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from granjax._utils.arrays import Matrix, is_sparse, slice_rows
from granjax.distributed.collectives import all_gather

_BLOCK_CELLS = 2**17
_NARROW_COLUMN_COUNT = 64


class ColumnStatistics(NamedTuple):
    """Each field is `[d]`. Those of a column with no value are 0 or infinite."""

    row_count: np.ndarray
    missing_count: np.ndarray
    nonzero_count: np.ndarray
    fraction_count: np.ndarray
    nonbinary_count: np.ndarray  # of values other than -1, 0 and 1
    minimum: np.ndarray
    maximum: np.ndarray
    min_positive: np.ndarray

    @property
    def zero_count(self) -> np.ndarray:
        return self.row_count - self.missing_count - self.nonzero_count

    @property
    def is_presence_only(self) -> np.ndarray:
        """Whether a column has one value, and is otherwise missing."""
        return (self.minimum == self.maximum) & (self.missing_count > 0)


def split_row_blocks(values: Matrix) -> Iterator[slice]:
    """Yields slices of rows that hold a bounded number of stored cells, on average."""
    row_count, column_count = values.shape
    cell_count = max(_BLOCK_CELLS, 16 * column_count)  # a block also costs passes over the columns
    return slice_rows(row_count, max(1, cell_count * row_count // max(values.size, 1)))


def _merge_statistics(first: ColumnStatistics, second: ColumnStatistics) -> ColumnStatistics:
    merges: list[Any] = [np.add] * 5 + [np.minimum, np.maximum, np.minimum]
    return ColumnStatistics(
        *(merge(a, b) for merge, a, b in zip(merges, first, second, strict=True))
    )


def _reduce_block(block: Matrix) -> ColumnStatistics:
    row_count, column_count = block.shape
    # A NumPy reduction has a per-row overhead, so narrow blocks are transposed.
    cells = np.asarray(
        block.data if is_sparse(block) else block,
        float,
        "F" if column_count < _NARROW_COLUMN_COUNT else "K",
    )
    columns = block.indices.astype(np.intp) if is_sparse(block) else None

    def count_cells(mask: np.ndarray) -> np.ndarray:
        if columns is None:
            return mask.sum(axis=0)
        return np.bincount(columns[mask], minlength=column_count)

    def find_minimum(numbers: np.ndarray) -> np.ndarray:
        if columns is None:
            return np.fmin.reduce(numbers, axis=0, initial=np.inf)
        minimum = np.full(column_count, np.inf)
        np.fmin.at(minimum, columns, numbers)
        return minimum

    magnitudes = abs(cells)
    missing_count, nonzero_count = count_cells(np.isnan(cells)), count_cells(magnitudes > 0)
    zero = np.where(missing_count + nonzero_count < row_count, 0, np.inf)
    return ColumnStatistics(
        np.full(column_count, row_count),
        missing_count,
        nonzero_count,
        count_cells(np.floor(magnitudes) < magnitudes),
        count_cells((magnitudes > 0) & (magnitudes != 1)),
        np.minimum(find_minimum(cells), zero),
        -np.minimum(find_minimum(-cells), zero),
        find_minimum(np.where(cells > 0, cells, np.inf)),
    )


def compute_statistics(values: Matrix) -> ColumnStatistics:
    """Computes the statistics of `[n, d]` values, over all hosts."""
    blocks = list(split_row_blocks(values)) or [slice(0)]
    local = functools.reduce(_merge_statistics, (_reduce_block(values[rows]) for rows in blocks))
    return functools.reduce(_merge_statistics, all_gather(local))
