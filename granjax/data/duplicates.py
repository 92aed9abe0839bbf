"""Rows that duplicate each other, and so must stay in the same fold of every split."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from granjax._utils.arrays import Matrix, is_sparse, slice_rows
from granjax.data.categories import fold_case
from granjax.data.schema import infer_schema
from granjax.data.statistics import split_row_blocks
from granjax.data.table import Table

_MAX_CATEGORY_BITS = 3.0  # rows share a category by design, however rare it is
_LONG_TEXT_BYTES = 20  # two rows do not have such a text in common by chance
_MARGIN_BITS = 4.0  # chance must explain less than one such row in 16
_SAMPLE_CELLS = 2**21
# Correlated columns overstate a row's information, so larger groups never count as duplicates.
_MAX_GROUP_FRACTION, _ALWAYS_ALLOWED_GROUP_SIZE = 0.05, 10


def _hash_strings(table: Table, index: int) -> np.ndarray:
    strings, codes = table.factorize(index)
    folded = np.array([fold_case(string).encode() for string in strings], object)
    return pd.util.hash_array(folded, categorize=False)[codes]


def _has_long_text(table: Table, index: int) -> np.ndarray:
    strings, codes = table.factorize(index)
    byte_counts = np.array([len(string[:_LONG_TEXT_BYTES].encode()) for string in strings])
    return byte_counts[codes] >= _LONG_TEXT_BYTES


def _get_max_group_size(row_count: int) -> float:
    return max(_MAX_GROUP_FRACTION * row_count, _ALWAYS_ALLOWED_GROUP_SIZE)


class _CellHasher:
    """Hashes the cells of all columns but ids. The hash of 0 is 0."""

    def __init__(self, table: Table, column_types: Sequence[str]) -> None:
        self.table, self.column_types = table, np.array(column_types)
        self.string_indices = [index for index in table.strings if column_types[index] != "id"]
        self.salts = pd.util.hash_array(np.arange(1, len(column_types) + 1)) | np.uint64(1)
        self.number_salts = self.salts * (self.column_types != "id")
        self.number_salts[self.string_indices] = 0

    def _hash_values(self, rows: slice | np.ndarray) -> Matrix:
        block = self.table.values[rows]
        cells = np.add(block.data if is_sparse(block) else block, 0, dtype=float)  # -0 becomes 0
        cells[np.isnan(cells)] = np.nan
        hashes = pd.util.hash_array(cells.ravel()).reshape(cells.shape)
        if is_sparse(block):
            return sp.csr_array((hashes, block.indices, block.indptr), block.shape, copy=True)
        return hashes

    def _hash_numbers(self, rows: slice | np.ndarray) -> sp.csr_array:
        block = sp.csr_array(self._hash_values(rows))
        block.data *= self.number_salts[block.indices]
        block.eliminate_zeros()
        return block

    def hash_rows(self) -> np.ndarray:
        hashes = np.zeros(self.table.row_count, np.uint64)
        for rows in split_row_blocks(self.table.values):
            hashes[rows] = self._hash_values(rows) @ self.number_salts
        return sum(
            (_hash_strings(self.table, i) * self.salts[i] for i in self.string_indices), hashes
        )

    def compute_information_bits(self, rows: np.ndarray) -> np.ndarray:
        """Returns the self-information of each of the `rows`, assuming independent columns."""
        values = self.table.values
        sample = self._hash_numbers(slice(None, None, 1 + values.size // _SAMPLE_CELLS))
        is_categorical = np.isin(self.column_types, ["category", "tags", "text"])
        max_bits = np.where(is_categorical, _MAX_CATEGORY_BITS, np.inf)

        def compute_bits(row_counts: np.ndarray) -> np.ndarray:
            return np.log2(sample.shape[0] / np.maximum(row_counts, 1))

        zero_counts = sample.shape[0] - np.bincount(sample.indices, minlength=len(max_bits))
        zero_bits = np.minimum(compute_bits(zero_counts), max_bits)
        zero_bits[self.number_salts == 0] = 0
        value_counts = pd.Series(sample.data).value_counts(sort=False)
        counts = np.append(value_counts.to_numpy(), 0)
        bits = np.full(len(rows), zero_bits.sum())
        for chunk in slice_rows(len(rows), next(split_row_blocks(values)).stop):
            cells = self._hash_numbers(rows[chunk])
            cell_bits = compute_bits(counts[value_counts.index.get_indexer(cells.data)])
            cells.data = np.minimum(cell_bits, max_bits[cells.indices]) - zero_bits[cells.indices]
            bits[chunk] += cells.sum(axis=1)
        for index in self.string_indices:
            _, codes = self.table.factorize(index)
            bits += np.minimum(
                np.log2(len(codes) / np.bincount(codes)[codes[rows]]), max_bits[index]
            )
            if self.column_types[index] == "text":
                bits[_has_long_text(self.table, index)[rows]] = np.inf
        return bits


def hash_rows(table: Table, column_types: Sequence[str]) -> np.ndarray:
    """Returns `[n]` uint64, equal for rows that differ only in ids, in any container or host."""
    return _CellHasher(table, column_types).hash_rows()


def hash_long_texts(table: Table, column_types: Sequence[str]) -> np.ndarray:
    """Returns `[n, text columns]` uint64, with 0 for a text that is short."""
    indices = [index for index in sorted(table.strings) if column_types[index] == "text"]
    hashes = [_hash_strings(table, index) * _has_long_text(table, index) for index in indices]
    return np.array(hashes, np.uint64).reshape(len(indices), table.row_count).T


def find_duplicates(
    table: Table, column_types: Sequence[str], margin_bits: float = _MARGIN_BITS
) -> np.ndarray:
    """Returns `[n]`: the index of the first row that each row duplicates, which may be its own.

    Equal rows are duplicates only if chance does not explain them, as it does among a few binary
    columns: their self-information must exceed log2(n) + `margin_bits`.
    """
    groups, _ = pd.factorize(hash_rows(table, column_types))
    row_count, sizes = len(groups), np.bincount(groups)
    first_rows = np.maximum.accumulate(groups).searchsorted(np.arange(len(sizes)))
    is_duplicated = (sizes > 1) & (sizes <= _get_max_group_size(row_count))
    if is_duplicated.any():
        bits = _CellHasher(table, column_types).compute_information_bits(first_rows[is_duplicated])
        is_duplicated[is_duplicated] = bits > np.log2(row_count) + margin_bits
    return np.where(is_duplicated[groups], first_rows[groups], np.arange(row_count))


def _connect_rows(components: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Merges the `components` of rows with equal `keys`. A negative key links nothing."""
    from scipy.sparse.csgraph import connected_components  # slow to import, and seldom needed

    row_count = len(components)
    edges = components, row_count + np.where(keys < 0, row_count + np.arange(row_count), keys)
    graph = sp.coo_array((np.ones(row_count), edges), (3 * row_count, 3 * row_count))
    return pd.factorize(connected_components(graph, directed=False)[1][components])[0]


def join_groups(
    duplicates: np.ndarray, text_hashes: np.ndarray, groups: np.ndarray | None
) -> np.ndarray:
    """Returns `[n]` group ids, equal for rows linked by `duplicates`, a long text or `groups`."""
    components = duplicates
    max_size = _get_max_group_size(len(duplicates))
    for hashes in text_hashes.T:
        keys = pd.factorize(hashes)[0]
        sizes = np.bincount(keys)[keys]
        keys[(hashes == 0) | (sizes == 1) | (sizes > max_size)] = -1
        merged = _connect_rows(components, keys) if keys.max() >= 0 else components
        # Several text columns could chain most rows together, and leave no split.
        components = merged if np.bincount(merged).max() <= 4 * max_size else components
    return components if groups is None else _connect_rows(components, pd.factorize(groups)[0])


def find_split_groups(
    table: Table, column_kinds: Mapping[Any, str] | None, groups: np.ndarray | None
) -> np.ndarray:
    """Returns `join_groups` of a named table whose schema has not been inferred."""
    schema, table, _ = infer_schema(table, column_kinds)
    duplicates = find_duplicates(table, schema.column_types)
    return join_groups(duplicates, hash_long_texts(table, schema.column_types), groups)
