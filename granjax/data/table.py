"""The table that every reader and container produces, before and after its cells are parsed."""

import dataclasses
import functools
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from granjax._utils.arrays import Matrix, is_sparse
from granjax._utils.threads import map_in_threads
from granjax.data.column_format import ColumnFormat
from granjax.data.dates import format_dates
from granjax.data.numbers import format_number, unescape_formula

_MIN_THREADED_CELLS = 2**17


@dataclasses.dataclass(frozen=True)
class Table:
    """Named columns of numbers or strings.

    Attributes:
      values: `[n, d]`, with NaN for a missing value. A string column has placeholders here, or
        its category indices after `ColumnEncoder.encode`.
      names: the column names; empty for an array.
      strings: the string columns by index. Null is an empty string. A column may be chunked.
      formats: by index, the formats that the source declares or that parsing has applied.
      line_numbers: `[n]`, each row's line in a text file.
      delimiter: that of a CSV file, which is evidence of the decimal mark.
    """

    values: Matrix
    names: Sequence[str] = ()
    strings: dict[int, pa.Array] = dataclasses.field(default_factory=dict)
    formats: dict[int, ColumnFormat] = dataclasses.field(default_factory=dict)
    line_numbers: np.ndarray | None = None
    delimiter: str = ","

    @classmethod
    def from_strings(
        cls, columns: Sequence[pa.Array], names: Sequence[str], **fields: Any
    ) -> "Table":
        placeholders = np.broadcast_to(np.nan, (len(columns[0]), len(columns)))
        return cls(placeholders, names, dict(enumerate(columns)), **fields)

    @property
    def row_count(self) -> int:
        return self.values.shape[0]

    @property
    def column_count(self) -> int:
        return self.values.shape[1]

    def format_location(self, row: int, index: int | None = None) -> str:
        """Returns a prefix for error messages, such as `line 7, 'age'`."""
        location = (
            f"row {row + 1}" if self.line_numbers is None else f"line {self.line_numbers[row]}"
        )
        if index is None:
            return location
        return f"{location}, {self.names[index] if self.names else f'x{index}'!r}"

    def locate_string(self, index: int, string: str) -> str:
        """Returns the location of the first cell of column `index` that equals `string`."""
        strings, codes = self.factorize(index)
        return self.format_location(int(np.argmax(codes == strings.index(string))), index)

    def get_numbers(self, index: int) -> np.ndarray:
        """Returns a copy of one column of `values`."""
        if is_sparse(self.values):
            return self._column_major[:, [index]].toarray()[:, 0]
        return self.values[:, index].copy()

    @functools.cached_property
    def _column_major(self) -> sp.csc_array:
        """Slicing a column from a CSR matrix costs a pass over all of it."""
        return sp.csc_array(self.values)

    @functools.cached_property
    def _factorized(self) -> dict[int, tuple[list[str], np.ndarray]]:
        return {}

    def factorize(self, index: int) -> tuple[list[str], np.ndarray]:
        """Returns a column's distinct values as trimmed strings, and each row's index in them.

        Values are in order of appearance. A missing value is the empty string.
        """
        if index not in self._factorized:
            if index in self.strings:
                is_declared = index in self.formats and self.formats[index].value_type == "category"
                self._factorized[index] = _factorize_strings(self.strings[index], is_declared)
            else:
                codes, numbers = pd.factorize(self.get_numbers(index), use_na_sentinel=False)
                if index in self.formats and self.formats[index].value_type == "date":
                    self._factorized[index] = format_dates(numbers), codes
                else:
                    self._factorized[index] = list(map(format_number, numbers.tolist())), codes
        return self._factorized[index]

    def count_strings(self, index: int) -> list[tuple[str, int]]:
        """Returns each distinct string of a column with its row count."""
        strings, codes = self.factorize(index)
        return list(zip(strings, np.bincount(codes).tolist(), strict=True))

    def get_strings(self, index: int) -> np.ndarray:
        """Returns one column as `[n]` string objects."""
        strings, codes = self.factorize(index)
        return np.array(strings, object)[codes]

    def select_rows(self, selection: slice | np.ndarray) -> "Table":
        indices = np.arange(self.row_count)[selection] if self.strings else None
        return dataclasses.replace(
            self,
            values=self.values[selection],
            strings={index: column.take(indices) for index, column in self.strings.items()},
            line_numbers=None if self.line_numbers is None else self.line_numbers[selection],
        )

    def select_columns(self, indices: Sequence[int]) -> "Table":
        def reindex(by_index: dict[int, Any]) -> dict[int, Any]:
            return {new: by_index[old] for new, old in enumerate(indices) if old in by_index}

        strings = reindex(self.strings)
        if len(strings) == len(indices):
            values: Matrix = np.broadcast_to(np.nan, (self.row_count, len(indices)))
        elif is_sparse(self.values):
            values = self.values[:, np.asarray(indices, int)]
        else:
            values = self.values.take(indices, axis=1)
        names = [self.names[index] for index in indices]
        return dataclasses.replace(
            self, values=values, names=names, strings=strings, formats=reindex(self.formats)
        )

    def map_columns[T](self, function: Callable[[int], T], indices: Collection[int]) -> list[T]:
        """Calls `function` with each column index, in threads if the table is large."""
        is_large = self.row_count * len(indices) >= _MIN_THREADED_CELLS
        return map_in_threads(function, indices) if is_large else list(map(function, indices))

    def replace_values(self, columns: Mapping[int, np.ndarray], **fields: Any) -> "Table":
        """Returns a copy with `columns` in `values`, and with other `fields` replaced."""
        values, indices = self.values, list(columns)
        if columns and is_sparse(values):
            order = np.arange(self.column_count)
            order[indices] = len(order) + np.arange(len(indices))
            replacements = sp.csr_array(np.column_stack(list(columns.values())))
            values = sp.hstack([values, replacements], format="csr", dtype=float)[:, order]
        elif columns:
            values = np.empty(values.shape, order="F")
            self.map_columns(
                lambda index: np.copyto(
                    values[:, index], columns.get(index, self.values[:, index])
                ),
                range(self.column_count),
            )
        table = dataclasses.replace(self, values=values, **fields)
        cached = self._factorized.items()
        table._factorized.update((i, result) for i, result in cached if i in table.strings)
        return table

    def to_string_frame(self, indices: Iterable[int]) -> pd.DataFrame:
        """Returns those columns as the source spells them."""
        return pd.DataFrame({self.names[i]: self.get_strings(i) for i in indices}, dtype=object)


@dataclasses.dataclass(frozen=True)
class TableFile:
    """A reader's result: the unparsed table, and what the file says about its columns."""

    table: Table
    labels: Sequence[str] | int | None = None  # names, or a count as in MEKA
    has_header: bool = True
    has_unnamed_first_column: bool = False
    omits_zero_columns: bool = False  # a column that the file never mentions is all zeros
    has_blanks: bool = False  # NaN is an empty cell, and not an explicit `?`
    empty_rows: Sequence[int] = ()  # indices of the rows with no value at all

    def drop_empty_rows(self) -> "TableFile":
        if not self.empty_rows:
            return self
        rows = np.delete(np.arange(self.table.row_count), self.empty_rows)
        return dataclasses.replace(self, table=self.table.select_rows(rows), empty_rows=())


def _factorize_strings(column: pa.Array, is_declared: bool) -> tuple[list[str], np.ndarray]:
    encoded = column.dictionary_encode(null_encoding="encode")
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    strings = encoded.dictionary.fill_null("").to_numpy(zero_copy_only=False).tolist()
    if not is_declared:
        strings = [unescape_formula(unicodedata.normalize("NFC", s.strip())) for s in strings]
    codes = encoded.indices.to_numpy()
    if len(set(strings)) == len(strings):
        return strings, codes
    merged_codes, distinct = pd.factorize(np.array(strings, object))
    return distinct.tolist(), merged_codes[codes]


def to_arrow_strings(strings: Sequence[str | None] | np.ndarray) -> pa.Array:
    try:
        return pa.array(strings, pa.large_string())
    except UnicodeError:  # JSON and Python can spell a lone surrogate, and UTF-8 cannot
        encoded = [string and string.encode(errors="replace") for string in strings]
        return pa.array(encoded, pa.large_string())


def narrow_indices(x: Matrix) -> Matrix:
    """Returns CSR with int32 indices where they fit: scikit-learn's trees and SVMs refuse int64."""
    if not is_sparse(x) or max(x.nnz, *x.shape) >= 2**31:
        return x
    indices, starts = (array.astype(np.int32, copy=False) for array in (x.indices, x.indptr))
    return sp.csr_array((x.data, indices, starts), shape=x.shape)


def find_cell(
    values: Matrix, predicate: Callable[[np.ndarray], np.ndarray]
) -> tuple[int, int] | None:
    """Returns the row and column of the first stored value for which `predicate` holds."""
    matches = predicate(values.data if is_sparse(values) else values)
    if not matches.any():
        return None
    first = int(matches.argmax())
    if is_sparse(values):
        return int(np.searchsorted(values.indptr, first, "right")) - 1, int(values.indices[first])
    return divmod(first, values.shape[1])
