"""Infers each training column's format from its own cells, and parses it."""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pandas as pd

from granjax.data.column_format import DATE, PLAIN_NUMBER, STRING, ColumnFormat
from granjax.data.dates import (
    AMBIGUOUS,
    MIN_TIMESTAMP,
    SECONDS_PER_DAY,
    infer_date_order,
    infer_max_year,
    split_date,
    to_datetime64,
)
from granjax.data.numbers import (
    BOOLEAN_LITERALS,
    BOOLEANS,
    PLACEHOLDERS,
    Quantity,
    count_decimal_marks,
    fold_plural,
    get_default_mark,
    is_currency,
    is_missing_number,
    is_number,
    parse_duration,
    parse_quantity,
)
from granjax.data.parsing import cast_dates, cast_numbers, parse_column
from granjax.data.table import Table, to_arrow_strings

STRING_COLUMN_TYPES = ("category", "tags", "text", "vector", "id")
# Distinct strings that may stand for a missing value: by default, and if the type is requested.
_MAX_MISSING_TOKENS, _MAX_REQUESTED_MISSING_TOKENS = 3, 10
_MAX_TYPO_FRACTION = 0.1  # of the rows
_MAX_CODE_COUNT = 10  # so few distinct integers may be categories, as 2, 3, 4 and "5more" are
_MAX_MIXED_UNIT_VALUES = 100
_SAMPLE_SIZE = 64
_NUMBER_LIST = re.compile(r"\d+(?:(?:\s*[|;,]\s*|\s+)\d+)+")


def _sample_strings(table: Table, index: int) -> list[str]:
    """Returns evenly spaced cells that are not missing."""
    rows = np.arange(0, table.row_count, 1 + table.row_count // _SAMPLE_SIZE)
    stripped = map(str.strip, table.strings[index].take(rows).drop_null().to_pylist())
    return [string for string in stripped if not is_missing_number(string)]


def _find_decimal_mark(strings: Iterable[str]) -> str:
    """Returns the mark that most of the unambiguous numbers have; empty if there are none."""
    counts = count_decimal_marks(filter(None, map(parse_quantity, strings)))
    return max(counts, key=counts.__getitem__) if any(counts.values()) else ""


def _infer_number_format(
    table: Table, index: int, quantities: dict[str, Quantity], file_mark: str
) -> ColumnFormat:
    counts = count_decimal_marks(quantities.values())
    ambiguous = {string: value for string, value in quantities.items() if value.is_ambiguous}
    separators = frozenset().union(*(quantity.separators for quantity in ambiguous.values()))
    has_integers = any(not quantity.separators for quantity in quantities.values())
    if any(counts.values()):
        mark = max(counts, key=counts.__getitem__)
    elif not separators:
        mark = file_mark
    elif table.delimiter == ";":
        mark = file_mark or ("," if "," in separators else "" if has_integers else ".")
    else:
        mark = "." if table.delimiter == "," or "," not in separators else ""
    # A column with both decimal marks decides nothing.
    if ambiguous and (not mark or all(counts.values())):
        string = next(iter(ambiguous))
        raise ValueError(
            f"{table.locate_string(index, string)}: {string!r} could have a decimal "
            f"{'comma' if ',' in string else 'point'} or a thousands separator; save the numbers "
            "with a decimal point and no separators, between commas or tabs"
        )
    other_mark = ",."[mark == ","]
    is_grouped = any(mark in q.readings and other_mark in q.separators for q in quantities.values())
    unit = max((quantity.unit for quantity in quantities.values()), default="")
    return ColumnFormat("number", mark, other_mark * is_grouped, unit)


def _select_quantities(
    table: Table, index: int, strings: list[str], is_requested: bool
) -> dict[str, Quantity]:
    """Returns the `strings` that are numbers in the column's unit; none if its units are mixed."""
    quantities = {string: value for string in strings if (value := parse_quantity(string))}
    units = {string: fold_plural(value.unit) for string, value in quantities.items()}
    counts = collections.Counter(filter(None, units.values()))
    unit, count = max(counts.items(), key=lambda item: item[::-1], default=("", 0))
    # Two values, such as 2WD and 4WD, carry no more information as numbers than as categories.
    if not (is_currency(unit) or count > max(2, len(quantities) / 2)):
        unit = ""
    # Only a currency sign may be omitted: 500 beside 5k is on another scale.
    outliers = [
        string
        for string, value in quantities.items()
        if units[string] != unit
        and (value.unit or (any(value.readings.values()) and not is_currency(unit)))
    ]
    if not (unit and outliers) or is_requested:
        return {string: quantities[string] for string in units if units[string] in ("", unit)}
    # As strings, so many distinct values would be dropped as an id.
    if len(units) > _MAX_MIXED_UNIT_VALUES and len(outliers) <= _MAX_TYPO_FRACTION * len(units):
        raise ValueError(
            f"{table.locate_string(index, outliers[0])}: {outliers[0]!r} lacks the column's unit "
            f"{unit!r}; correct or clear it, or pass --kinds={table.names[index]}:category"
        )
    return {}


def _find_missing_tokens(
    table: Table, index: int, quantities: dict[str, Quantity], invalid_values: list[str]
) -> list[str] | None:
    """Returns those `invalid_values` that mean a missing number; None if the column holds strings.

    Any that it omits is a typo, which parsing then reports.
    """
    numbers = [min(quantity.readings.values()) for quantity in quantities.values()]
    is_measurement = len(numbers) > _MAX_CODE_COUNT or any(
        not float(number).is_integer() for number in numbers
    )
    placeholders = [string for string in invalid_values if string.lower() in PLACEHOLDERS]
    if invalid_values and (not numbers or any(map(_NUMBER_LIST.fullmatch, invalid_values))):
        return None
    if placeholders == invalid_values:
        return invalid_values if is_measurement or len(numbers) > 2 or not invalid_values else None
    row_count = pd.Series(table.get_strings(index)).isin(invalid_values).sum()
    if is_measurement and row_count <= max(_MAX_TYPO_FRACTION * table.row_count, len(numbers) > 1):
        return placeholders
    is_few = len(invalid_values) <= min(_MAX_MISSING_TOKENS, len(numbers))
    return invalid_values if is_measurement and is_few else None


def _infer_from_distinct_values(
    table: Table, index: int, requested_type: str | None, file_mark: str
) -> ColumnFormat:
    distinct = table.factorize(index)[0]
    strings = [string for string in distinct if not is_missing_number(string)]
    booleans = BOOLEANS if requested_type == "flag" else BOOLEAN_LITERALS
    if all(string.lower() in booleans for string in strings):
        return PLAIN_NUMBER if strings or len(distinct) < 3 or requested_type else STRING
    dates = {string: date for string in strings if (date := split_date(string))}
    durations = [string for string in strings if parse_duration(string) is not None]
    quantities = _select_quantities(table, index, strings, bool(requested_type))
    # `2 days` is both a duration and a quantity, and pandas means the former.
    valid: Collection[str] = max(durations or quantities, quantities, dates, key=len)
    tokens = invalid_values = sorted(set(strings).difference(valid))
    if requested_type and len(invalid_values) > _MAX_REQUESTED_MISSING_TOKENS:
        name = table.names[index]
        raise ValueError(
            f"column {name!r} cannot be of the kind {requested_type}: it has {invalid_values[0]!r}"
        )
    if valid is quantities:
        numeric_tokens = (
            invalid_values
            if requested_type
            else _find_missing_tokens(table, index, quantities, invalid_values)
        )
        if numeric_tokens is None:
            return STRING
        # A number in another unit is an error.
        tokens = [token for token in numeric_tokens if not parse_quantity(token)]
        format = _infer_number_format(table, index, quantities, file_mark)
    elif not requested_type and len(invalid_values) > min(_MAX_MISSING_TOKENS, len(valid) - 1):
        return STRING
    elif valid is dates:
        order = infer_date_order(list(dates.values()))
        max_year = None if order == AMBIGUOUS else infer_max_year(list(dates.values()), order)
        format = ColumnFormat("date", date_order=order, max_year=max_year or 0)
    else:
        format = ColumnFormat("duration") if requested_type or len(valid) > 2 else STRING
    return dataclasses.replace(format, missing_tokens=tuple(tokens) * format.is_numeric)


def _add_date_range(format: ColumnFormat, seconds: np.ndarray) -> ColumnFormat:
    seconds = seconds[np.isfinite(seconds)]
    if not len(seconds):
        return DATE
    median_year = 1970 + to_datetime64(np.median(seconds)).astype("datetime64[Y]").astype(int)
    early = seconds[abs(seconds) < MIN_TIMESTAMP]
    return dataclasses.replace(
        format,
        max_year=format.max_year or int(median_year) + 50,
        has_early_times=bool(np.any(early % SECONDS_PER_DAY)),
    )


def _infer_column(
    table: Table, requested_types: Mapping[int, str], file_mark: str, index: int
) -> tuple[ColumnFormat, np.ndarray | None]:
    """Returns the format, and the `[n]` parsed values unless the column stays as it is."""
    declared, requested_type = table.formats.get(index), requested_types.get(index)
    if requested_type in STRING_COLUMN_TYPES:
        return declared if declared and not declared.is_numeric else STRING, None
    if index not in table.strings:
        if declared == DATE or (requested_type == "date" and not declared):
            return _add_date_range(ColumnFormat("date", max_year=0), table.get_numbers(index)), None
        return declared or PLAIN_NUMBER, None
    if declared and not declared.is_numeric and not requested_type:
        return declared, None

    column = table.strings[index]
    if table.delimiter != ";" and (numbers := cast_numbers(column)) is not None:
        return PLAIN_NUMBER, numbers
    sample = _sample_strings(table, index)
    parsable = [s for s in set(sample) if parse_quantity(s) or split_date(s) or parse_duration(s)]
    has_non_numeric = any(
        string.lower() not in (*PLACEHOLDERS, *BOOLEAN_LITERALS) for string in sample
    )
    if has_non_numeric and not parsable and not requested_type:
        return STRING, None
    sample_mark = _find_decimal_mark(sample)
    mark, numbers = sample_mark or file_mark, None
    if any(map(is_number, parsable)):
        numbers = cast_numbers(column, mark or get_default_mark(table.delimiter))
    has_ambiguous_cells = not sample_mark and any("." in s or "," in s for s in sample)
    if (
        numbers is not None
        and not has_ambiguous_cells
        and (sample_mark or not np.any(np.floor(numbers) < numbers))
    ):
        return ColumnFormat(decimal_mark=mark), numbers
    if parsable and (seconds := cast_dates(column)) is not None:
        return _add_date_range(ColumnFormat("date", max_year=0), seconds), seconds

    format = _infer_from_distinct_values(table, index, requested_type, file_mark)
    if not format.is_numeric or format.date_order == AMBIGUOUS:
        return format, None
    strings = (s for s in table.factorize(index)[0] if not is_missing_number(s))
    booleans = BOOLEANS if all(string.lower() in BOOLEANS for string in strings) else ()
    try:
        numbers = parse_column(table, index, format, lambda _: booleans)
    except ValueError as error:
        raise ValueError(f"{error}, or pass --kinds={table.names[index]}:category") from None
    return _add_date_range(format, numbers) if format.value_type == "date" else format, numbers


def infer_formats(table: Table, requested_types: Mapping[int, str]) -> Table:
    """Returns `table` parsed, with the formats that differ from plain numbers in `formats`.

    A column that is parsed already keeps its format. Dates whose order of day and month is
    ambiguous stay strings, because a fitted model may know that order.

    Args:
      table: feature columns only, so that no label decides a feature's format.
      requested_types: the user's column types by index.
    """
    indices = sorted({*table.strings, *table.formats, *requested_types})
    if not indices:
        return table
    # In a `;` file, a column with no evidence of its own follows the other features.
    samples = (_sample_strings(table, index) for index in table.strings if table.delimiter == ";")
    file_mark = _find_decimal_mark(itertools.chain.from_iterable(samples))
    file_mark = file_mark if table.delimiter == ";" else "."
    infer = functools.partial(_infer_column, table, requested_types, file_mark)
    results = table.map_columns(infer, indices)
    formats, numbers, strings = {}, {}, {}
    for index, (format, parsed) in zip(indices, results, strict=True):
        if format != PLAIN_NUMBER:
            formats[index] = format
        if parsed is not None:
            numbers[index] = parsed
        elif index in table.strings:
            strings[index] = table.strings[index]
        elif not format.is_numeric:
            strings[index] = to_arrow_strings(table.get_strings(index))
    return table.replace_values(numbers, strings=strings, formats=formats)
