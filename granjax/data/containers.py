"""Data frames, Arrow tables and arrays → an unparsed `Table`."""

import json
import uuid
from collections.abc import Sequence
from typing import Any

import jax
import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from granjax._utils.sparse import as_csr, is_any_sparse
from granjax.data.column_format import DATE, STRING, ColumnFormat
from granjax.data.parsing import to_seconds
from granjax.data.table import Table, to_arrow_strings

MAX_EXACT_INTEGER = 2**53  # in float64
_NUMERIC_CONTENT = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")

type _Column = tuple[np.ndarray | pa.Array, ColumnFormat | None]


def normalize_container(x: Any) -> Any:
    """Converts the containers that NumPy misreads to NumPy's, SciPy's or pandas' own."""
    if type(x) in (list, tuple, pd.DataFrame, pd.Series, Table) or sp.issparse(x):
        return x
    if isinstance(x, np.ma.MaskedArray):
        if x.dtype.kind in "mM":
            return x.filled(x.dtype.type("NaT", np.datetime_data(x.dtype)))
        return np.ma.filled(x.astype(float if x.dtype.kind in "biuf" else object), np.nan)
    if isinstance(x, np.ndarray | jax.Array):  # the kind of bfloat16 and float8 is "V"
        return np.asarray(x, np.float32) if x.dtype.kind == "V" and not x.dtype.names else x
    if is_any_sparse(x):
        rows = as_csr(x)
        x = sp.csr_array(tuple(map(np.array, (rows.data, rows.indices, rows.indptr))), rows.shape)
        x.eliminate_zeros()
        return x
    if isinstance(x, pa.Array | pa.RecordBatch):
        x = pa.chunked_array([x]) if isinstance(x, pa.Array) else pa.table(x)
    wrapped = nw.from_native(x, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.Series):
        return convert_arrow_table(wrapped.to_frame().to_arrow()).iloc[:, 0]
    wrapped = wrapped.collect() if isinstance(wrapped, nw.LazyFrame) else wrapped
    if isinstance(wrapped, nw.DataFrame) and not isinstance(x, pd.DataFrame):
        return convert_arrow_table(wrapped.to_arrow())
    return x


def convert_arrow_table(table: pa.Table) -> pd.DataFrame:
    """Integers with nulls become objects, because long ones would lose digits as floats."""
    return table.to_pandas(integer_object_nulls=True, maps_as_pydicts="lossy")


def format_cell(cell: Any) -> str:
    """Returns a cell as a CSV file would have it. A list becomes JSON."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return str(uuid.UUID(bytes=cell)) if len(cell) == 16 else cell.hex()
    if isinstance(cell, list | tuple | set | frozenset | np.ndarray):
        return format_json(cell)
    if isinstance(cell, dict):
        raise TypeError("a cell holds a dict; the argument must be a string or a number")
    return "" if pd.isna(cell) else str(cell)


def format_json(cell: Any) -> str:
    def convert_item(item: Any) -> Any:
        if isinstance(item, set | frozenset):
            return sorted(item, key=str)
        return item.tolist() if isinstance(item, np.ndarray | np.generic) else format_cell(item)

    return json.dumps(cell, ensure_ascii=False, default=convert_item)


def _convert_objects(cells: list[Any]) -> pa.Array:
    return to_arrow_strings(
        cells if set(map(type, cells)) == {str} else list(map(format_cell, cells))
    )


def _convert_column(column: pd.Series) -> _Column:
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        levels, codes = tuple(map(str, dtype.categories)), column.cat.codes.to_numpy()
        strings = to_arrow_strings(levels).take(pa.array(codes, mask=codes < 0))
        return strings, ColumnFormat("category", levels=levels, is_ordered=bool(dtype.ordered))
    if isinstance(dtype, pd.StringDtype) and dtype.storage == "pyarrow":
        return pa.array(column, pa.large_string()), None
    content = pd.api.types.infer_dtype(column) if dtype == np.dtype(object) else None
    if dtype.kind == "c" or content == "complex":
        raise ValueError(f"Complex data not supported: column {column.name!r}")
    if dtype.kind == "M" or content in ("date", "datetime", "datetime64"):
        return to_seconds(pa.array(pd.DatetimeIndex(pd.to_datetime(column, utc=True)))), DATE
    if dtype.kind == "m" or content == "timedelta":
        return pd.to_timedelta(column).dt.total_seconds().to_numpy(float), ColumnFormat("duration")
    if dtype.kind in "biuf" or content in _NUMERIC_CONTENT:
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
        is_integer = dtype.kind in "iu" or content == "integer"
        if not (is_integer and (abs(numbers) >= MAX_EXACT_INTEGER).any()):
            return numbers, None
    cells = column.tolist()
    has_bytes = content in ("bytes", "mixed", None) and bytes in map(type, cells)
    return _convert_objects(cells), STRING if has_bytes else None  # hex digits are no numbers


def convert_frame(frame: pd.DataFrame) -> Table:
    """The table is sparse if any column is."""
    names, dtypes = list(map(str, frame.columns.tolist())), set(frame.dtypes.tolist())
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        values = frame.to_numpy(dtype=float)
        has_integers = any(dtype.kind in "iu" for dtype in dtypes)
        if not has_integers or not (abs(values) >= MAX_EXACT_INTEGER).any():
            return Table(values, names)
    has_sparse_columns = any(isinstance(dtype, pd.SparseDtype) for dtype in dtypes)
    columns, strings, formats = [], {}, {}
    for index, (_, column) in enumerate(frame.items()):
        cells, format = _convert_column(column)
        if format:
            formats[index] = format
        if not isinstance(cells, np.ndarray):
            strings[index], cells = cells, np.zeros(len(frame))
        columns.append(sp.csc_array(cells[:, None]) if has_sparse_columns else cells)
    values = sp.hstack(columns, format="csr") if has_sparse_columns else np.array(columns).T
    return Table(values, names, strings, formats)


def convert_objects(cells: np.ndarray, names: Sequence[str] = ()) -> Table:
    """Converts an `[n, d]` array of Python objects."""
    if cells.shape[1] == 1 and isinstance(cells[0, 0], str):
        # Making a data frame would take longer than predicting a text.
        return Table.from_strings([_convert_objects(cells[:, 0].tolist())], names)
    table = convert_frame(pd.DataFrame(cells, dtype=object))
    return Table(table.values, names, table.strings, table.formats)
