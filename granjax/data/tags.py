"""Lists of tags as labels: distinguishing them from classes, and their indicator matrix."""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from granjax._utils.arrays import Matrix, is_sparse
from granjax._utils.limits import MAX_LABELS, check_limit
from granjax.data.label_matrix import LabelMatrix
from granjax.data.list_syntax import (
    SEPARATORS,
    STRUCTURED_SYNTAXES,
    find_separator,
    find_structured_syntax,
    measure_recombination,
    split_items,
    split_tags,
)
from granjax.data.numbers import BOOLEAN_WORDS, MISSING_TOKENS
from granjax.data.table import Table

UNKNOWN = "?"  # an unknown label, class or list of tags; before a tag's name, that tag is unknown
_INTEGER_WITH_COMMA = re.compile(r"-?\d+(,0+)?")
_NUMBER_WITH_COMMA = re.compile(r"-?\d+(,\d+)?")
_FRACTION = re.compile(r"-?\d*\.\d*[1-9]\d*(?:e-?\d+)?")
_SPACED_BITS = re.compile(r"[01](?: [01]){2,}")
_MULTI_HOT_VALUES = {
    **BOOLEAN_WORDS,
    **{"0.": 0, "0.0": 0, "1.": 1, "1.0": 1, "-1": 0, "-1.0": 0, UNKNOWN: np.nan},
}


class AmbiguousLabelsError(ValueError):
    """A column could hold tags or classes. The argument is an ambiguous cell."""


def infer_list_syntax(strings: Collection[str]) -> str | None:
    """Returns the syntax of a label column with these distinct values; None for classes."""
    cells = [string for string in strings if string not in MISSING_TOKENS]
    if syntax := find_structured_syntax(cells, min_fraction=0.5):
        return syntax
    if cells and all(map(_SPACED_BITS.fullmatch, cells)):
        return " "
    if not (separator := find_separator(cells)) or all(map(_INTEGER_WITH_COMMA.fullmatch, cells)):
        return None
    # Class names have commas and hashes too, so these need more evidence than a bar does.
    has_names = any(re.search(r"[^\W\d]", cell) for cell in cells)
    min_recombination = 0.5 if has_names and separator.strip() in ",#" else 0
    is_recombined = measure_recombination(cells, separator) > min_recombination
    if is_recombined and not all(map(_NUMBER_WITH_COMMA.fullmatch, cells)):
        return separator
    if separator.strip() == "#":
        return None
    raise AmbiguousLabelsError(next(cell for cell in cells if separator in cell))


def find_list_syntax(strings: Collection[str], training_syntax: str | None = None) -> str:
    """Returns the syntax of a column that is known to hold tags."""
    cells = [string for string in strings if string not in ("", UNKNOWN)]
    if syntax := find_structured_syntax(cells, min_fraction=0.5):
        return syntax
    if training_syntax and training_syntax not in STRUCTURED_SYNTAXES:
        preceding_marks = SEPARATORS.partition(training_syntax.strip() or "#")[0]
        return find_separator(cells, preceding_marks) or training_syntax
    if separator := find_separator(cells, SEPARATORS.removesuffix("#")):
        return separator
    weak_separators = ("#", *[" "] * (not training_syntax))
    recombined = (
        separator for separator in weak_separators if measure_recombination(cells, separator)
    )
    return next(recombined, training_syntax or SEPARATORS[0])


def split_column(table: Table, index: int, syntax: str) -> list[Any]:
    """Returns each row's list of tags, or `UNKNOWN`. A blank cell has no tags."""
    (strings, codes), lists = table.factorize(index), []
    for string in strings:
        try:
            lists.append(UNKNOWN if string == UNKNOWN else split_tags(string, syntax))
        except ValueError as error:
            raise ValueError(f"{table.locate_string(index, string)}: {error}") from None
    return [lists[code] for code in codes.tolist()]


def parse_multi_hot(
    table: Table, index: int, syntax: str, label_count: int = 0
) -> np.ndarray | None:
    """Returns `[n, labels]` for cells such as `[1, 0, 0, 1]`, and None for lists of tags.

    Each list must have `label_count` items, which defaults to the most frequent length.
    """
    (strings, codes), rows = table.factorize(index), {}
    for code, string in enumerate(strings):
        try:
            items = [] if string in MISSING_TOKENS else split_items(string, syntax)
        except ValueError:
            return None
        rows[code] = [(item or UNKNOWN).strip().lower() for item in items if item != ""]
        if not all(item in _MULTI_HOT_VALUES or _FRACTION.fullmatch(item) for item in rows[code]):
            return None
    known_rows = {code: row for code, row in rows.items() if strings[code] not in MISSING_TOKENS}
    lengths = list(map(len, known_rows.values()))
    label_count = label_count or max(set(lengths), key=lengths.count, default=0)
    has_repeated_value = any(len(set(row)) < len(row) for row in known_rows.values())
    if not label_count or not (has_repeated_value or len(set(lengths)) == 1):
        return None
    matrix = np.full((len(strings), label_count), np.nan)
    for code, row in known_rows.items():
        if len(row) != label_count or any(map(_FRACTION.fullmatch, row)):
            raise ValueError(
                f"{table.locate_string(index, strings[code])}: {strings[code][:60]!r} is not a "
                f"list of {label_count} values of 0 or 1; correct it"
            )
        matrix[code] = [_MULTI_HOT_VALUES[item] for item in row]
    return matrix[codes]


def sort_tags(tags: Collection[Any]) -> list[Any]:
    """Sorts integers by value, also as strings."""
    if all(str(tag).isascii() and str(tag).isdigit() for tag in tags):
        return sorted(tags, key=lambda tag: (int(tag), str(tag)))
    return sorted(tags, key=str)


def build_tag_matrix(
    rows: Sequence[Any], known_tags: Sequence[str] = ()
) -> tuple[LabelMatrix, list[Any]]:
    """Returns the `[n, tags]` labels, and the tags. A row is a list of tags, or `UNKNOWN`.

    Tags are equal if their strings are. `known_tags` come first, and the others are sorted.
    `?name` marks a tag as unknown, unless the row also lists it.
    """
    is_unknown_row = np.array([isinstance(row, str) for row in rows], bool)
    lists: list[Any] = [() if isinstance(row, str) else row for row in rows]
    flat_tags = np.fromiter(itertools.chain.from_iterable(lists), object)
    codes, distinct = pd.factorize(flat_tags, use_na_sentinel=False)
    names = list(map(str, distinct))
    tags_by_name = {
        name: tag.item() if isinstance(tag, np.generic) else tag
        for name, tag in zip(names, distinct, strict=True)
    }
    new_names = tags_by_name.keys() - set(known_tags)
    markers = {name for name in new_names if name.startswith(UNKNOWN) and name != UNKNOWN}
    tags = [*known_tags, *sort_tags([tags_by_name[name] for name in new_names - markers])]
    check_limit(len(tags), MAX_LABELS, "tags")
    indices = {str(tag): index for index, tag in enumerate(tags)}
    is_marker = np.array([name in markers for name in names], bool)[codes]
    columns = np.array([indices.get(name[name in markers :], -1) for name in names], int)[codes]
    row_indices = np.repeat(np.arange(len(rows)), list(map(len, lists)))
    positive, marked = (
        sp.csr_array((mask[mask], (row_indices[mask], columns[mask])), (len(rows), len(tags)))
        for mask in (~is_marker, is_marker & (columns >= 0))
    )
    cells = positive.astype(np.float32) + (marked > positive).astype(np.float32) * np.nan
    return LabelMatrix.from_cells(cells, is_unknown_row), tags


def build_tag_lists(y: Matrix | LabelMatrix, tags: Sequence[Any]) -> np.ndarray:
    """The inverse of `build_tag_matrix`: returns `[n]` lists. `y` may already be those lists."""
    if isinstance(y, np.ndarray) and y.ndim == 1:
        return y
    cells, is_empty_unknown = y if isinstance(y, LabelMatrix) else (y, False)
    row_count, label_count = cells.shape
    if is_sparse(cells):
        cells = cells if cells.has_sorted_indices else cells.sorted_indices()
        is_listed, rows = ~(cells.data <= 0), np.arange(row_count).repeat(np.diff(cells.indptr))
        rows, columns, values = (array[is_listed] for array in (rows, cells.indices, cells.data))
    else:
        rows, columns = np.divmod(np.flatnonzero(~(cells <= 0)), label_count)
        values = cells[rows, columns]
    is_unknown = np.isnan(values)
    unknown_counts = np.bincount(rows[is_unknown], minlength=row_count)
    is_unknown_row = is_empty_unknown | (unknown_counts == label_count)
    flat_tags = list(map(tags.__getitem__, columns.tolist()))
    for index in np.flatnonzero(is_unknown & ~is_unknown_row[rows]):
        flat_tags[index] = f"{UNKNOWN}{flat_tags[index]}"
    bounds = itertools.pairwise(rows.searchsorted(np.arange(row_count + 1)).tolist())
    lists = np.fromiter((flat_tags[start:stop] for start, stop in bounds), object, row_count)
    lists[is_unknown_row] = UNKNOWN
    return lists
