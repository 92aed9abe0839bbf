"""Parses string columns by saved formats. A cell's value never depends on another row."""

import contextlib
from collections.abc import Callable, Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from granjax._utils.arrays import is_sparse
from granjax.data.column_format import PLAIN_NUMBER, ColumnFormat
from granjax.data.dates import AMBIGUOUS, are_plausible_seconds, resolve_date, split_date
from granjax.data.numbers import (
    BOOLEAN_WORDS,
    BOOLEANS,
    MISSING_TOKENS,
    PLACEHOLDERS,
    Quantity,
    fold_plural,
    format_number,
    get_default_mark,
    is_currency,
    is_missing_number,
    parse_duration,
    parse_quantity,
    resolve_quantity,
)
from granjax.data.statistics import split_row_blocks
from granjax.data.table import Table, find_cell, to_arrow_strings

_PROBE_SIZE = 16  # cells; a failing cast is slow, because Arrow does not stop at the first error
_MISSING_TOKENS = pa.array(sorted(MISSING_TOKENS))
_AMBIGUOUS_NUMBER = Quantity({".": 1.0, ",": 1000.0}, "", frozenset("."))


def _cast(column: pa.Array, target: pa.DataType) -> pa.Array | None:
    """Returns None unless every cell is missing or has Arrow's own syntax for `target`."""
    probe = column[:_PROBE_SIZE].to_pylist()
    present = [cell for cell in probe if cell is not None and cell not in MISSING_TOKENS]
    try:
        pa.array(present, pa.string()).cast(target)
        if MISSING_TOKENS.isdisjoint(probe):
            with contextlib.suppress(pa.ArrowInvalid):
                return column.cast(target)
        return pc.if_else(pc.is_in(column, _MISSING_TOKENS), None, column).cast(target)
    except pa.ArrowInvalid:
        return None


def cast_numbers(column: pa.Array, decimal_mark: str = ".") -> np.ndarray | None:
    """The vectorized path, for a column with no unit and no thousands separator."""
    if decimal_mark == ",":
        if pc.any(pc.match_substring(column, ".")).as_py():
            return None
        column = pc.replace_substring(column, ",", ".")
    numbers = _cast(column, pa.float64())
    return None if numbers is None else np.asarray(numbers)


def to_seconds(column: pa.Array) -> np.ndarray:
    """Converts Arrow timestamps or durations."""
    ticks = np.asarray(column.cast(pa.int64()))
    return ticks / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]


def cast_dates(column: pa.Array) -> np.ndarray | None:
    """The vectorized path, for a column of ISO 8601 dates."""
    for time_zone in (None, "UTC"):
        if (dates := _cast(column, pa.timestamp("us", time_zone))) is not None:
            return to_seconds(dates)
    return None


def _parse_cell(
    string: str, format: ColumnFormat, delimiter: str, booleans: Collection[str]
) -> float:
    """Raises `ValueError` with the reason if the cell does not fit `format`."""
    lowered = string.lower()
    is_missing = lowered in PLACEHOLDERS or lowered in map(str.lower, format.missing_tokens)
    if is_missing or is_missing_number(string):
        return np.nan
    is_date_column = format.value_type == "date"
    if (is_date_column or format.accepts_dates) and (date := split_date(string)):
        if (seconds := resolve_date(date, format.date_order, format.max_year)) is None:
            orders = "day first or month first" + ", or year first" * date.has_short_year
            raise ValueError(f"could be {orders}; write dates as 2024-02-01")
        if seconds == seconds:
            return seconds
    elif format.value_type == "duration" and (seconds := parse_duration(string)) is not None:
        return seconds
    elif lowered in booleans and format.value_type == "number":
        return BOOLEANS[lowered]
    elif quantity := parse_quantity(string):
        if fold_plural(quantity.unit) not in ("", fold_plural(format.unit)) and (
            format.unit or not is_currency(quantity.unit)
        ):
            unit = f"the unit {format.unit!r}" if format.unit else "no unit"
            raise ValueError(f"is not a number with {unit}, as the column is; convert or clear it")
        if (number := resolve_quantity(quantity, format, delimiter)) is None:
            raise ValueError(
                "could have a decimal mark or a thousands separator; write it with no separator "
                "and, if it has a fraction, with other than three decimals"
            )
        if not is_date_column or are_plausible_seconds(np.array(number), format.has_early_times):
            return number
    order = f" with the {format.date_order}" if format.date_order else ""
    raise ValueError(
        f"is not a {format.value_type}{order}, as the column's values are; correct or clear it"
    )


def parse_column(
    table: Table, index: int, format: ColumnFormat, get_booleans: Callable[[int], Collection[str]]
) -> np.ndarray:
    """Returns the `[n]` numbers or seconds of a string column. See `parse_table`."""
    column, numbers = table.strings[index], None
    if format.value_type == "date":
        numbers = cast_dates(column)
    elif (format.decimal_mark or get_default_mark(table.delimiter)) == ",":
        numbers = cast_numbers(column, ",")
    elif resolve_quantity(_AMBIGUOUS_NUMBER, format, table.delimiter) == 1:
        numbers = cast_numbers(column)
    if numbers is not None:
        return numbers
    strings, codes = table.factorize(index)
    numbers, booleans = np.empty(len(strings)), get_booleans(index)
    for code, string in enumerate(strings):
        try:
            numbers[code] = _parse_cell(string, format, table.delimiter, booleans)
        except ValueError as error:
            raise ValueError(
                f"{table.locate_string(index, string)}: {string[:60]!r} {error}"
            ) from None
    return numbers[codes]


def _validate_seconds(table: Table, index: int, format: ColumnFormat) -> None:
    """Rejects numbers such as 20210601, Excel serials and nanoseconds in a column of dates."""
    numbers = table.get_numbers(index)
    is_invalid = np.isfinite(numbers) & ~are_plausible_seconds(numbers, format.has_early_times)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise ValueError(
            f"{table.format_location(row, index)}: {format_number(numbers[row])} is not a date, "
            "nor plausible as seconds since 1970; write dates as 2024-02-01"
        )


def validate_finite(table: Table) -> None:
    values = table.values
    for rows in [slice(0, None)] if is_sparse(values) else split_row_blocks(values):
        if cell := find_cell(values if is_sparse(values) else values[rows], np.isinf):
            location = table.format_location(rows.start + cell[0], cell[1])
            problem = (
                f"{location}: infinity"
                if table.line_numbers is not None
                else f"infinity in {location}"
            )
            raise ValueError(f"{problem}; for a missing value, leave the cell empty or use NaN")


def parse_table(
    table: Table,
    formats: Mapping[int, ColumnFormat],
    default_format: ColumnFormat = PLAIN_NUMBER,
    get_booleans: Callable[[int], Collection[str]] = lambda _: BOOLEAN_WORDS,
) -> Table:
    """Returns `table` with its numeric columns in `values` and all others in `strings`.

    Args:
      table: the training table's columns, in the same order. They may be parsed already.
      formats: the training formats by column index.
      default_format: that of a column which is not in `formats`.
      get_booleans: returns the keys of `BOOLEANS` that the column of an index accepts.
    """
    numbers, strings = {}, {}
    for index in sorted({*formats, *table.strings, *table.formats}):
        format = formats.get(index, default_format)
        has_dates = table.formats.get(index, PLAIN_NUMBER).value_type == "date"
        if not format.is_numeric or (format.date_order == AMBIGUOUS and index in table.strings):
            column = table.strings.get(index)
            strings[index] = (
                to_arrow_strings(table.get_strings(index)) if column is None else column
            )
        elif index in table.strings:
            numbers[index] = parse_column(table, index, format, get_booleans)
        elif format.value_type == "date" and not has_dates:
            _validate_seconds(table, index, format)
        elif has_dates and format.value_type != "date" and not format.accepts_dates:
            location = table.format_location(0, index)
            raise ValueError(f"{location}: the column had numbers in training, but has dates")
    if not (numbers or strings or formats or table.formats):
        return table
    return table.replace_values(numbers, strings=strings, formats=dict(formats))
