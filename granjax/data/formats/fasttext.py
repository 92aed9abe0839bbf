"""fastText's format: on each line a text, with its tags as `__label__NAME`."""

import numpy as np

from granjax.data.column_format import ColumnFormat
from granjax.data.list_syntax import LABEL_PREFIX
from granjax.data.table import Table, TableFile, to_arrow_strings


def looks_like_fasttext(lines: list[str]) -> bool:
    """Detects `__label__` tokens, unless a CSV header such as `tags,text` precedes them."""
    rows = [line.split() for line in lines if line.strip()]
    has_label = [any(token.startswith(LABEL_PREFIX) for token in row) for row in rows]
    return bool(rows) and (has_label[0] or (any(has_label) and len(rows[0]) > 2))


def _split_line(line: str) -> tuple[str, str]:
    """Returns a line's text and its labels, which may occur anywhere in the line."""
    text: list[str] = []
    labels: list[str] = []
    for token in line.split():
        (labels if token.startswith(LABEL_PREFIX) else text).append(token)
    return " ".join(text), " ".join(labels)


def read_fasttext(lines: list[str]) -> TableFile:
    """Returns two columns, `text` and `tags`."""
    is_empty = np.array([not line.strip() for line in lines])
    row_count = np.flatnonzero(~is_empty)[-1] + 1
    columns = zip(*map(_split_line, lines[:row_count]), strict=True)
    table = Table.from_strings(
        list(map(to_arrow_strings, columns)),
        ["text", "tags"],
        formats={0: ColumnFormat("text")},
        line_numbers=np.arange(row_count) + 1,
    )
    return TableFile(table, ["tags"], empty_rows=np.flatnonzero(is_empty[:row_count]).tolist())
