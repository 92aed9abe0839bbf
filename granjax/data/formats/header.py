"""Detection of a CSV file's delimiter, header and column count from its first rows."""

import collections
import csv
import fnmatch
import io
import itertools
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from granjax._utils.limits import MAX_TEXT_BYTES
from granjax.data.dates import is_date
from granjax.data.numbers import MISSING_TOKENS, is_number, parse_quantity, unescape_formula
from granjax.data.text import read_first_lines

SAMPLE_ROWS = 60
_MIN_SAMPLE_ROWS, _SAMPLE_BYTES = 10, 2**15
_NO_DELIMITER = "\x1f"  # the unit separator, which does not occur in text
_NUMBER_LIST = re.compile(r"\d+(?:[,;| ]+\d+)+|[\[{<].*[]}>]")
_MIN_SENTENCE_WORDS = 4


class Row(NamedTuple):
    cells: list[str]
    first_line: int
    last_line: int


class Layout(NamedTuple):
    delimiter: str
    header: list[str] | None
    column_count: int
    skipped_line_count: int  # above the data
    sample: list[Row]  # the first rows of data that are not blank


def split_rows(text: str, delimiter: str, strict: bool = False) -> Iterator[Row]:
    """Yields rows by Python's `csv`, which is slower than Arrow but counts lines."""
    # The module's limit is 128 KiB, and is shared by the whole process.
    previous_limit, line_count = csv.field_size_limit(MAX_TEXT_BYTES - 1), 0
    try:
        reader = csv.reader(
            io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
        )
        for cells in reader:
            yield Row([cell.strip() for cell in cells], line_count + 1, reader.line_num)
            line_count = reader.line_num
    finally:
        csv.field_size_limit(previous_limit)


def _sample_rows(data: bytes, delimiter: str) -> list[Row]:
    size = _SAMPLE_BYTES
    while True:
        rows = (
            row
            for row in split_rows(data[:size].decode(errors="ignore"), delimiter)
            if any(row.cells)
        )
        sample = list(itertools.islice(rows, SAMPLE_ROWS + 1))
        if size >= len(data) or len(sample) > _MIN_SAMPLE_ROWS:
            return sample if size >= len(data) else sample[:-1]  # the last row is truncated
        size *= 4


def _find_modal_field_count(rows: list[Row]) -> tuple[int, int]:
    """Returns the most frequent field count, and the number of rows that have it."""
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))


def _has_one_column(lines: list[str], expected_names: Collection[str]) -> bool:
    """Returns whether the first line is a single expected name, so that no delimiter applies."""
    name = lines[0].strip(' "')
    if name not in expected_names or is_number(name) or len(lines) < 2:
        return False
    cells = [cell.strip(' "') for cell in re.split("[\t;|,]", lines[1])]
    # Otherwise it is a title above the header, or R has left a column of row numbers unnamed.
    return not cells[0].isdigit() and not any(cell in expected_names for cell in cells)


def find_delimiter(data: bytes, expected_names: Collection[str]) -> str:
    lines = read_first_lines(data, 2)
    if _has_one_column(lines, expected_names):
        return _NO_DELIMITER
    head, row_counts = data[:_SAMPLE_BYTES] + lines[0].encode(), {}
    # The comma goes last, because the other files may have decimal commas in every row.
    for delimiter in filter(lambda candidate: candidate.encode() in head, "\t;|,"):
        rows = _sample_rows(data, delimiter)
        field_count, row_count = _find_modal_field_count(rows)
        # Text seldom has tabs, so they count even if there is one field for each tag.
        tab_row_count = sum(len(row.cells) > 1 for row in rows) if delimiter == "\t" else 0
        row_counts[delimiter] = max(row_count * (field_count > 1), tab_row_count)
    if any(row_counts.values()):
        return max(row_counts, key=row_counts.__getitem__)
    last_row = data.rstrip().rpartition(b"\n")[2].decode().split()
    return " " if sum(map(is_number, last_row)) > max(1, len(last_row) / 2) else ","


def _is_title(cells: list[str], field_count: int) -> bool:
    nonempty_cells = [cell for cell in cells if cell]
    if cells[0].startswith("#") and len(cells) != field_count:
        return True
    is_short = len(nonempty_cells) <= max(1, min(2, field_count // 3)) and field_count > 1 + (
        not cells[0]
    )
    return is_short and not is_number(nonempty_cells[0])


def _is_value(cell: str) -> bool:
    return bool(parse_quantity(cell) or is_date(cell) or _NUMBER_LIST.fullmatch(cell))


def _is_header(first: list[str], body: list[list[str]], expected_names: Collection[str]) -> bool:
    patterns = [name for name in expected_names if "*" in name and len(name.strip("*")) > 1]
    if any(cell in expected_names and not is_number(cell) for cell in first):
        return True
    if any(len(fnmatch.filter(first, pattern)) > 1 for pattern in patterns):
        return True
    names = [cell for cell in first if cell]
    if len(first) > 2 and names == list(map(str, range(len(first) - (not first[0])))):
        return True  # as pandas writes unnamed columns
    header_score, has_values = 0, any(map(_is_value, first))
    for index, cell in enumerate(first):
        if cell in MISSING_TOKENS or _is_value(cell):
            header_score -= _is_value(cell) and not cell.isdigit()  # a year may name a column
            continue
        column = [
            row[index] for row in body if index < len(row) and row[index] not in MISSING_TOKENS
        ]
        if sum(map(_is_value, column)) > len(column) / 2 and any(map(_is_value, column)):
            return True
        has_many_values = len(set(column)) > len(column) / 2
        if cell.lower() in map(str.lower, column):
            header_score -= len(first)
        elif has_many_values and len(cell.split()) >= _MIN_SENTENCE_WORDS and cell[-1] not in "?:":
            header_score -= 1
        elif not has_many_values or not has_values:
            header_score += 1
    return header_score > 0


def _align_header(header: list[str], rows: list[Row]) -> list[str]:
    field_counts = {len(row.cells) for row in rows}
    if field_counts == {len(header) + 1}:
        # A delimiter at the end of every row, or R's unnamed first column of row names.
        return ["", *header] if any(row.cells[-1] for row in rows) else [*header, ""]
    return header[:-1] if not header[-1] and field_counts == {len(header) - 1} else header


def find_layout(data: bytes, delimiter: str, expected_names: Collection[str]) -> Layout:
    """Locates the header and the data; `expected_names` has likely column names and patterns."""
    rows = _sample_rows(data, delimiter)
    field_count = _find_modal_field_count(rows)[0]
    # Titles count as such only above a header; otherwise they are rows, short or not.
    title_count = len(
        list(itertools.takewhile(lambda row: _is_title(row.cells, field_count), rows))
    )
    for start in dict.fromkeys([title_count, 0]):
        cells = [row.cells for row in rows[start:]]
        if cells and _is_header(cells[0], cells[1:], expected_names):
            header = _align_header(list(map(unescape_formula, cells[0])), rows[start + 1 :])
            return Layout(delimiter, header, len(header), rows[start].last_line, rows[start + 1 :])
        if start and cells and all(len(row.cells) < field_count for row in rows[:start]):
            return Layout(delimiter, None, field_count, rows[start - 1].last_line, rows[start:])
    return Layout(delimiter, None, field_count, 0, rows)
