"""The reader for CSV, TSV and other delimited text: string columns and rows' line numbers."""

import codecs
import contextlib
import csv
import dataclasses
import re
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from granjax._utils.arrays import slice_rows
from granjax._utils.limits import MAX_COLUMNS, check_limit
from granjax.data.formats.header import Layout, Row, find_delimiter, find_layout, split_rows
from granjax.data.formats.summary_rows import validate_no_summary_rows
from granjax.data.list_syntax import measure_recombination
from granjax.data.numbers import is_number
from granjax.data.table import Table, TableFile, to_arrow_strings
from granjax.data.text import read_first_lines, split_lines

_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN = 2**21, 2**14


def generate_names(column_count: int) -> list[str]:
    """Returns the default names `column1`, `column2` and so on."""
    return [f"column{number}" for number in range(1, column_count + 1)]


def _look_like_rows(lines: list[str], layout: Layout) -> bool:
    """Returns whether a multiline row may be several rows that two unmatched quotes merged."""
    rows = [line.split(layout.delimiter) for line in lines]
    if any(len(row) != layout.column_count for row in rows) or layout.column_count == 1:
        return False
    # Prose has commas, but seldom tabs.
    return layout.delimiter == "\t" or any(
        all(is_number(row[end]) for row in rows) for end in (0, -1)
    )


def _validate_quotes(data: bytes, layout: Layout, spans: Iterable[tuple[int, int]]) -> None:
    """Rejects a row, given by its first and last line, whose open quote spans other rows."""
    lines, delimiter = split_lines(data), layout.delimiter
    remedy = "put the cell in quotes, and double those within it"
    for first, last in spans:
        row_lines = lines[first - 1 : last]
        text = "\n".join(row_lines)
        text = text if delimiter == " " else re.sub('" +', '"', text)
        has_open_quote = last > first and _look_like_rows(row_lines, layout)
        try:
            list(split_rows(text, delimiter, strict=True))
        except csv.Error as error:
            if "end of data" in str(error):
                raise ValueError(f"line {first}: a quote is never closed; {remedy}") from None
            has_open_quote = last > first
        if has_open_quote:
            raise ValueError(
                f"line {first}: a quote is left open, and would take in the rows up to "
                f"line {last}; {remedy}"
            )


def _parse_with_arrow(body: pa.Buffer, layout: Layout, has_multiline_cells: bool) -> pa.Table:
    names = generate_names(layout.column_count)
    block_size = max(_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * min(len(names), 2**15))
    return pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(column_names=names, block_size=block_size),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter,
            newlines_in_values=has_multiline_cells,
            ignore_empty_lines=False,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )


def _count_lines(body: pa.Buffer) -> int:
    """Counts lines, several times as fast as `bytes.count`."""
    characters = np.frombuffer(body, np.uint8)[:-1]
    blocks = slice_rows(len(characters), _BLOCK_BYTES // 8)
    return 1 + sum(int(np.count_nonzero(characters[block] == ord("\n"))) for block in blocks)


def _read_regular_rows(data: bytes, layout: Layout) -> tuple[list[pa.Array], np.ndarray]:
    """Returns the columns and the rows' line numbers, or raises `pa.ArrowInvalid`."""
    start, first_line = 0, layout.skipped_line_count + 1
    for _ in range(layout.skipped_line_count):
        start = data.index(b"\n", start) + 1
    body, has_quotes = pa.py_buffer(data)[start:], b'"' in data
    # Arrow is faster by half if no cell has a newline, which the count of rows then confirms.
    if all(row.first_line == row.last_line for row in layout.sample):
        with contextlib.suppress(pa.ArrowInvalid):
            table = _parse_with_arrow(body, layout, has_multiline_cells=False)
            has_open_quote = data[data.rfind(b"\n", 0, -1) :].count(b'"') % 2
            if not has_quotes or (len(table) == _count_lines(body) and not has_open_quote):
                return table.columns, first_line + np.arange(len(table))
    columns = _parse_with_arrow(body, layout, has_multiline_cells=True).columns
    newline_counts = np.zeros(len(columns[0]), int)
    for column in columns:
        newline_counts += pc.count_substring(column, "\n").fill_null(0).to_numpy()
    line_numbers = (
        first_line + np.arange(len(newline_counts)) + np.cumsum(newline_counts) - newline_counts
    )
    spans = np.column_stack([line_numbers, line_numbers + newline_counts])
    _validate_quotes(data, layout, [*spans[newline_counts > 0].tolist(), spans[-1].tolist()])
    return columns, line_numbers


def _join_tag_fields(rows: list[Row], layout: Layout) -> list[Row] | None:
    """If the rows end in one field for each tag, returns them with those as one list."""
    field_counts = [len(row.cells) for row in rows if any(row.cells)]
    start = (layout.column_count if layout.header else max(min(field_counts), 2)) - 1
    tag_lists = ["|".join(row.cells[start:]) for row in rows]
    is_ragged = (
        min(field_counts) >= start
        and sum(field_count > start + 1 for field_count in field_counts) > len(field_counts) / 10
    )
    has_tag_names = all(
        re.search(r"[^\W\d_]|^$", cell) for row in rows for cell in row.cells[start:]
    )
    if not (is_ragged and has_tag_names and measure_recombination(set(tag_lists), "|") > 0.5):
        return None
    return [
        row._replace(cells=[*row.cells[:start], tags])
        for row, tags in zip(rows, tag_lists, strict=True)
    ]


def _read_irregular_rows(data: bytes, layout: Layout) -> tuple[list[pa.Array], np.ndarray]:
    """Reads with Python's `csv` what Arrow rejects, or reports the invalid line."""
    all_rows = split_rows(data.decode(), layout.delimiter)
    rows = [row for row in all_rows if row.first_line > layout.skipped_line_count]
    spans = [row[1:] for row in rows if row.last_line > row.first_line or row is rows[-1]]
    _validate_quotes(data, layout, spans)
    column_count = layout.column_count
    if invalid := next(
        (row for row in rows if any(row.cells) and len(row.cells) != column_count), None
    ):
        if not (joined := _join_tag_fields(rows, layout)):
            raise ValueError(
                f"line {invalid.first_line} has {len(invalid.cells)} fields, but the table has "
                f"{column_count} columns; correct the row, or check that the file is not cut off"
            )
        rows, column_count = joined, max(len(row.cells) for row in joined)
    cells = [row.cells if any(row.cells) else [""] * column_count for row in rows]
    columns = [
        to_arrow_strings([cell or None for cell in column]) for column in zip(*cells, strict=True)
    ]
    return columns, np.array([row.first_line for row in rows])


def _read_columns(data: bytes, layout: Layout) -> tuple[list[pa.Array], np.ndarray]:
    # Arrow takes a quote after a space for text, and keeps the spaces around a cell.
    head = "\n".join(read_first_lines(data, layout.sample[:5][-1].last_line))
    is_padded = f"{layout.delimiter} " in re.sub(r'"[^"]*"', "x", head)
    if not (is_padded and b' "' in data):
        with contextlib.suppress(pa.ArrowInvalid):
            columns, line_numbers = _read_regular_rows(data, layout)
            if is_padded:
                trimmed = (pc.utf8_trim(column, " ") for column in columns)
                columns = [pc.if_else(pc.equal(column, ""), None, column) for column in trimmed]
            return columns, line_numbers
    return _read_irregular_rows(data, layout)


def _find_rows(columns: list[pa.Array], cells: Iterable[str | None]) -> np.ndarray:
    """Returns the indices of the rows that equal `cells`."""
    rows = None
    for column, cell in zip(columns, cells, strict=False):
        column = column if rows is None else column.take(rows)
        is_equal = pc.is_in(column, pa.array([cell])) if cell else column.is_null()
        matches = np.flatnonzero(is_equal)
        rows = matches if rows is None else rows[matches]
        if not len(rows):
            break
    return np.zeros(0, int) if rows is None else rows


def _drop_rows_without_data(table: Table, data: bytes, layout: Layout) -> tuple[Table, list[int]]:
    """Drops repeated headers, blank lines and trailing empty rows; lists other empty rows."""
    columns, is_dropped = list(table.strings.values()), np.zeros(table.row_count, bool)
    is_empty = is_dropped.copy()
    is_empty[_find_rows(columns, [None] * len(columns))] = True
    is_dropped[_find_rows(columns, layout.header or ())] = True
    is_dropped[np.flatnonzero(~is_empty).max(initial=-1) + 1 :] = True
    # A blank line is a row only in a table of one column.
    if len(columns) > 1 and len(rows := np.flatnonzero(is_empty & ~is_dropped)):
        lines, line_numbers = data.split(b"\n"), table.line_numbers[rows]  # type: ignore[index]
        is_dropped[rows] = [
            layout.delimiter.encode() not in lines[number - 1] for number in line_numbers
        ]
    if is_dropped.all():
        raise ValueError("there are no rows of data")
    table = table.select_rows(~is_dropped) if is_dropped.any() else table
    return table, np.flatnonzero(is_empty[~is_dropped]).tolist()


def read_delimited(data: bytes, expected_names: Collection[str] = ()) -> TableFile:
    """Reads UTF-8 `data`; `expected_names` helps to distinguish a header from a data row."""
    # Each of several concatenated files may start with a BOM, after which a quote is literal.
    if codecs.BOM_UTF8[:1] in data:  # a one-byte search is much faster than `replace`
        data = data.replace(b"\n" + codecs.BOM_UTF8, b"\n")
    if declared := re.fullmatch(r'"?sep=([\t -!#-~])"?.?', read_first_lines(data, 1)[0]):
        delimiter, data = declared[1], b"\n" + data.partition(b"\n")[2]
    else:
        delimiter = find_delimiter(data, expected_names)
    if delimiter == " ":
        data = "\n".join(" ".join(line.split()) for line in split_lines(data)).encode()
    layout = find_layout(data, delimiter, expected_names)
    if not layout.sample:
        raise ValueError("there are no rows of data")
    check_limit(layout.column_count, MAX_COLUMNS, "columns")
    columns, line_numbers = _read_columns(data, layout)
    header = layout.header or [""] * len(columns)
    names = [header[index] or name for index, name in enumerate(generate_names(len(header)))]
    table = Table.from_strings(columns, names, line_numbers=line_numbers, delimiter=delimiter)
    table, empty_rows = _drop_rows_without_data(table, data, layout)
    # Spreadsheets pad tables with columns that have neither a name nor a value. Without a
    # header, an empty column between others still keeps its position.
    used_indices = [
        i for i, column in table.strings.items() if header[i] or column.null_count < len(column)
    ]
    table = table.select_columns(used_indices if layout.header else range(used_indices[-1] + 1))
    has_header = layout.header is not None
    file = TableFile(table, has_header=has_header, has_blanks=True, empty_rows=empty_rows)
    validate_no_summary_rows(file.drop_empty_rows().table, layout)
    return dataclasses.replace(
        file, has_unnamed_first_column=has_header and not header[used_indices[0]]
    )
