"""Detection of CSV rows that hold units or totals instead of data."""

import re

import numpy as np

from granjax.data.formats.header import Layout
from granjax.data.numbers import PLACEHOLDERS, is_missing_number, is_number, parse_quantity
from granjax.data.parsing import cast_numbers
from granjax.data.table import Table

_SUM = re.compile(r"(?:grand )?(?:totals?|sum|summe|gesamt):?", re.IGNORECASE)
_MEAN = re.compile(r"(?:average|mean|avg):?", re.IGNORECASE)
_MIN_ROWS = 3  # numeric rows needed to recognize a row of units or totals
_RELATIVE_TOLERANCE = 1e-3


def _starts_with_units(layout: Layout) -> bool:
    """Returns whether the first row is non-numeric, above at least two numeric columns."""
    first, *body = (row.cells for row in layout.sample)
    if not layout.header or any(map(is_number, first)):
        return False

    def is_numeric_column(index: int) -> bool:
        cells = [
            row[index] for row in body if index < len(row) and not is_missing_number(row[index])
        ]
        return len(cells) >= _MIN_ROWS and all(map(is_number, cells))

    units = [cell for index, cell in enumerate(first) if is_numeric_column(index)]
    has_unit_names = any(not is_missing_number(u) and u.lower() not in PLACEHOLDERS for u in units)
    # A dash stands for "no unit", unless the file marks its missing values so.
    has_only_dashes = set(first) - {""} == {"-"} and not any("-" in row for row in body)
    return len(units) > 1 and (has_unit_names or has_only_dashes)


def _ends_in_total(table: Table, index: int, is_mean: bool) -> bool | None:
    """Returns whether a column's last value is the others' sum or mean; None if that is trivial."""
    if (numbers := cast_numbers(table.strings[index])) is None:
        strings, string_indices = table.factorize(index)
        decimal_mark = "," if table.delimiter == ";" else "."
        readings = [quantity.readings if (quantity := parse_quantity(s)) else {} for s in strings]
        numbers = np.array(
            [r.get(decimal_mark, min(r.values(), default=np.nan)) for r in readings]
        )[string_indices]
    last, others = numbers[-1], numbers[:-1]
    with np.errstate(all="ignore"):
        expected = np.nansum(others) / (np.sum(~np.isnan(others)) if is_mean else 1)
        if abs(last - expected) > _RELATIVE_TOLERANCE * abs(expected):
            return False
    return True if abs(last) > 0 and np.count_nonzero(abs(others) > 0) >= _MIN_ROWS else None


def _ends_in_totals(table: Table) -> bool:
    """Returns whether the last row is named a total and holds one, or holds nothing but totals."""
    cells = [(column[-1].as_py() or "").strip() for column in table.strings.values()]
    indices = (index for index, cell in enumerate(cells) if is_number(cell))
    for index, cell in enumerate(cells):
        is_summary_name = _SUM.fullmatch(cell) or _MEAN.fullmatch(cell)
        if is_summary_name and cell not in table.get_strings(index)[:-1]:
            return any(_ends_in_total(table, i, not _SUM.fullmatch(cell)) for i in indices)
    total_count = 0
    for index in indices:
        is_total = _ends_in_total(table, index, is_mean=False)
        if is_total is False and index:  # the first column may number the rows
            return False
        total_count += bool(is_total)
    return total_count > 1


def validate_no_summary_rows(table: Table, layout: Layout) -> None:
    for row, name, is_summary_row in (
        (0, "units", _starts_with_units(layout)),
        (-1, "totals", _ends_in_totals(table)),
    ):
        if is_summary_row:
            location = table.format_location(row)
            raise ValueError(f"{location} looks like a row of {name}, not of data; delete it")
