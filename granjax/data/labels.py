"""Label columns → `y`: yes and no, classes, or the tags of one column."""

import contextlib
import itertools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from granjax._utils.arrays import Matrix, is_sparse
from granjax._utils.limits import MAX_LABELS, check_limit
from granjax.data import tags
from granjax.data.column_format import PLAIN_NUMBER
from granjax.data.containers import MAX_EXACT_INTEGER
from granjax.data.format_inference import infer_formats
from granjax.data.label_matrix import LabelMatrix
from granjax.data.numbers import (
    BOOLEAN_FAMILIES,
    BOOLEANS,
    MISSING_TOKENS,
    PLACEHOLDERS,
    is_missing_number,
    is_number,
)
from granjax.data.table import Table, find_cell

LABEL_TYPES = ("tags", "category")
UNKNOWN_TOKENS = ("", tags.UNKNOWN)
_MAX_DENSE_LABEL_CELLS = 2**26
_INVALID, _BLANK = 2.0, np.inf  # beside 1 for yes, 0 or -1 for no, and NaN for unknown
_LABEL_VALUES = {**BOOLEANS, **dict.fromkeys(["x", "✓", "✔", "✔️", "✅", "☑", "√"], 1)}
_BLANK_TOKENS = ("", "-", "–", "—")
_INTEGER = re.compile(r"([+-]?\d+)(?:[.,]0*)?")
_PADDED_INTEGER = re.compile(r"\+|-?0\d")


class TagColumn(NamedTuple):
    """A single column that holds several labels."""

    name: str
    syntax: str  # see `list_syntax`
    is_multi_hot: bool = False
    is_long_format: bool = False  # the file has a row for each tag


class Labels(NamedTuple):
    y: Matrix | None
    names: list[str]
    tag_column: TagColumn | None = None
    option_strings: Sequence[str] = ()  # in a survey, the string that means yes in each column


def _is_unknown(string: str) -> bool:
    """Applies to binary and numeric labels. `none` is excluded, because it may be a class."""
    return is_missing_number(string) and string.lower() != "none"


def _list_known_values(strings: Sequence[str]) -> set[str]:
    return {string.lower() for string in strings if not _is_unknown(string)}


def _interpret_strings(strings: Sequence[str], option_string: str = "") -> np.ndarray:
    """Returns the label value of each of a column's distinct `strings`."""
    known_values = _list_known_values(strings)
    is_one_family = any(known_values <= family for family in (*BOOLEAN_FAMILIES, {"x"}))

    def interpret_string(string: str) -> float:
        value = string.lower()
        if value not in known_values:
            return _BLANK if string in _BLANK_TOKENS else np.nan
        if (integer := _INTEGER.fullmatch(value)) and len(value) < 20 and abs(int(integer[1])) <= 1:
            return int(integer[1])
        if value in _LABEL_VALUES and (is_one_family or not (len(value) == 1 and value.isalpha())):
            return _LABEL_VALUES[value]
        return 1 if value == option_string else _INVALID

    return np.array(list(map(interpret_string, strings)), float)


def _find_option_strings(table: Table) -> list[str]:
    """Returns each column's only value if `table` is a survey's options, and else no strings."""
    string_columns = table.map_columns(lambda index: table.factorize(index)[0], table.strings)
    has_blanks = any(string in _BLANK_TOKENS for strings in string_columns for string in strings)
    option_strings = []
    for index in range(table.column_count if has_blanks and table.column_count > 1 else 0):
        values = sorted(_list_known_values(table.factorize(index)[0]))
        if len(values) > 1 or PLACEHOLDERS & {*values} or np.any(_interpret_strings(values) <= 0):
            return []
        option_strings.append("".join(values))
    return option_strings


def has_padded_codes(strings: Sequence[str]) -> bool:
    """Returns whether a column has a code such as 01, which is a class and not a yes."""
    return any(re.match(r"0\d", string) for string in strings)


def are_binary_strings(strings: Sequence[str]) -> bool:
    """Returns whether at least half of the distinct `strings` say yes, no or unknown."""
    return 2 * np.sum(_interpret_strings(strings) == _INVALID) <= len(strings)


def parse_binary_labels(
    table: Table,
    has_blanks: bool = False,
    partial_indices: Collection[int] = (),
    option_strings: Sequence[str] | None = None,
) -> sp.csr_array:
    """Parses columns of 0/1, -1/1, true/false, yes/no, check marks or a survey's option strings.

    A blank or a dash means no in a column that never says no, and is unknown in any other.

    Args:
      table: the label columns.
      has_blanks: whether NaN in a numeric column is a blank, or else unknown.
      partly_known: the columns in which a blank is unknown, even if these rows never say no.
      option_strings: as in `Labels`; by default inferred from `table`.

    Returns:
      `[n, labels]` float32, with 1 for yes and NaN for unknown.
    """
    options = dict(
        enumerate(_find_option_strings(table) if option_strings is None else option_strings)
    )

    def interpret_column(index: int) -> np.ndarray:
        strings, codes = table.factorize(index)
        return _interpret_strings(strings, options.get(index, "")).take(codes)

    columns = dict(
        zip(table.strings, table.map_columns(interpret_column, table.strings), strict=True)
    )
    values, (row_count, label_count) = table.replace_values(columns).values, table.values.shape
    if not is_sparse(values):
        rows, indices = np.divmod(np.flatnonzero(np.ascontiguousarray(values != 0)), label_count)
        starts = np.bincount(rows + 1, minlength=row_count + 1).cumsum()
        values = sp.csr_array((values[rows, indices].astype(float), indices, starts), values.shape)
    values = sp.csr_array(values, dtype=float, copy=True)
    values.sum_duplicates()
    values.eliminate_zeros()
    data, indices = values.data, values.indices
    is_string = np.isin(np.arange(label_count), list(columns))[indices]
    is_blank = np.where(is_string, data == _BLANK, np.isnan(data) & has_blanks)
    data[is_blank] = np.nan

    # A column with -1 must not also have 0, which could be either no or unknown.
    has_zeros = np.bincount(indices, minlength=label_count) < row_count
    is_invalid = ((abs(data) != 1) | ((data == -1) & has_zeros[indices])) & ~np.isnan(data)
    if cell := find_cell(values, lambda _: is_invalid):
        raise ValueError(
            f"{table.format_location(cell[0])}: label {table.names[cell[1]]!r} has the value "
            f"{table.get_strings(cell[1])[cell[0]]!r}; a label takes two values, such as 0/1, "
            "-1/1 or yes/no, and ? where it is unknown"
        )
    has_yes, has_minus_one = (
        np.bincount(indices[data == v], minlength=label_count) > 0 for v in (1, -1)
    )
    lacks_no = ~has_zeros & ~has_minus_one
    # An entirely blank column is presence-only if all the others are.
    is_presence_only = lacks_no & (has_yes | (lacks_no.all() & has_yes.any()))
    is_presence_only[list(partial_indices)] = False
    data[(data == -1) | (is_blank & is_presence_only[indices])] = 0
    values.eliminate_zeros()
    return values.astype(np.float32)


def compact_labels(matrix: sp.csr_array) -> Matrix:
    """Returns integers unless a label is unknown, and a dense array unless that is large."""
    if not np.isnan(matrix.data).any():
        # Not int8, which scikit-learn's LabelBinarizer scrambles past 128 labels.
        matrix = matrix.astype(np.int32)
    return matrix.toarray() if np.prod(matrix.shape) <= _MAX_DENSE_LABEL_CELLS else matrix


def compact_tags(labels: LabelMatrix, names: Sequence[str]) -> Matrix:
    """As `compact_labels`, but `[n]` tag lists where unknown rows would fill a large matrix."""
    if labels.is_unknown_row.any() and np.prod(labels.cells.shape) > _MAX_DENSE_LABEL_CELLS:
        return tags.build_tag_lists(labels, names)
    return compact_labels(labels.expand())


def _convert_numeric_classes(table: Table, strings: list[str]) -> np.ndarray:
    """Returns a numeric column's distinct `strings` as integers, if that keeps their spelling."""
    matches = [match[1] for string in strings if (match := _INTEGER.fullmatch(string))]
    numbers = infer_formats(table, {0: "number"}).get_numbers(0)
    if np.any(numbers % 1 > 0):
        raise ValueError(
            f"label {table.names[0]!r} holds measurements, not classes; check --labels"
        )
    is_exact = np.nanmax(abs(numbers)) < MAX_EXACT_INTEGER
    if not is_exact and 0 not in table.strings:
        raise ValueError(
            f"label {table.names[0]!r} exceeds the 53 bits of a float; declare it nominal"
        )
    are_plain = len(matches) == len(strings) and not any(map(_PADDED_INTEGER.match, matches))
    return np.array(list(map(int, matches)) if is_exact and are_plain else strings)


def _has_only_numbers(table: Table) -> bool:
    known = [string for string in table.factorize(0)[0] if not _is_unknown(string)]
    return bool(known) and all(map(is_number, known))


def _parse_classes(table: Table, as_strings: bool = False) -> np.ndarray:
    """Returns `[n]` integers or strings, with NaN for unknown. Among names, NA is a class."""
    (strings, codes), is_numeric = table.factorize(0), _has_only_numbers(table)
    is_known = np.array(
        [not _is_unknown(s) if is_numeric else s not in UNKNOWN_TOKENS for s in strings]
    )
    classes = np.array(known := list(itertools.compress(strings, is_known)))
    if is_numeric and not as_strings and table.formats.get(0, PLAIN_NUMBER).is_numeric:
        classes = _convert_numeric_classes(table, known)
    if is_known.all():
        return classes[codes]
    with_unknown = np.full(len(strings), np.nan, object)
    with_unknown[is_known] = classes.tolist()
    return with_unknown[codes]


def _parse_tags(table: Table, syntax: str, like: Labels | None = None) -> Labels:
    column = like.tag_column if like else TagColumn(table.names[0], syntax)
    assert column is not None
    if not like or column.is_multi_hot:
        if (
            matrix := tags.parse_multi_hot(table, 0, syntax, len(like.names) if like else 0)
        ) is not None:
            y, names = sp.csr_array(matrix), [f"y{index}" for index in range(matrix.shape[1])]
            return Labels(compact_labels(y), names, column._replace(is_multi_hot=True))
        if like:
            raise ValueError(f"label {column.name!r} had lists of 0 and 1 in training, not tags")
    rows = tags.split_column(table, 0, syntax)
    labels, names = tags.build_tag_matrix(rows, like.names if like else ())
    return Labels(compact_tags(labels, names) if names else None, names, column)


def _parse_tags_or_classes(table: Table) -> Labels:
    name, strings = table.names[0], table.factorize(0)[0]
    try:
        syntax = None if 0 in table.formats else tags.infer_list_syntax(strings)
    except tags.AmbiguousLabelsError as error:
        raise ValueError(
            f"{table.locate_string(0, error.args[0])}: {error.args[0]!r} could be a list of tags "
            f"or one class; say which with --kinds={name}:tags or {name}:category"
        ) from None
    return _parse_tags(table, syntax) if syntax else Labels(_parse_classes(table), [name])


def _cast_zeros_and_ones(table: Table) -> np.ndarray | None:
    """The fast path: returns `[n, labels]` if every cell is the string 0 or 1."""
    cell_count = table.row_count * table.column_count
    if not len(table.strings) == table.column_count > 0 or cell_count > _MAX_DENSE_LABEL_CELLS:
        return None
    digits = pa.array(["0", "1"])
    columns = table.map_columns(
        lambda i: pc.index_in(table.strings[i], digits), sorted(table.strings)
    )
    return (
        None
        if any(column.null_count for column in columns)
        else np.array(list(map(np.asarray, columns))).T.copy()
    )


def _is_unlabelled(table: Table) -> bool:
    if any(set(table.factorize(index)[0]) - MISSING_TOKENS for index in table.strings):
        return False
    indices = [index for index in range(table.column_count) if index not in table.strings]
    numbers = table.select_columns(indices).values
    return np.isnan(numbers.data if is_sparse(numbers) else numbers).sum() == np.prod(numbers.shape)


def read_labels(
    table: Table, has_blanks: bool, label_type: str | None = None, allows_fractions: bool = False
) -> Labels:
    """Parses a training file's label columns.

    Args:
      table: the label columns.
      has_blanks: as in `parse_binary_labels`.
      label_type: one of `LABEL_TYPES`, for a single column. Without it the content decides.
      allows_fractions: whether a single column may hold measurements.
    """
    names = list(table.names)
    check_limit(len(names), MAX_LABELS, "labels")
    if not label_type and (y := _cast_zeros_and_ones(table)) is not None:
        return Labels(y, names)
    if _is_unlabelled(table):
        return Labels(None, names)
    if len(names) > 1:
        option_strings = _find_option_strings(table)
        y = parse_binary_labels(table, has_blanks, (), option_strings)
        return Labels(compact_labels(y), names, None, option_strings)
    strings = table.factorize(0)[0]
    if label_type == "tags":
        return _parse_tags(table, tags.find_list_syntax(strings))
    if label_type == "category":
        # As numbers, 1,5 and 1,50 would be one class.
        return Labels(_parse_classes(table, as_strings=any("," in s for s in strings)), names)
    if not has_padded_codes(strings):
        with contextlib.suppress(ValueError):
            return Labels(compact_labels(parse_binary_labels(table, has_blanks)), names)
    if allows_fractions and _has_only_numbers(table) and 0 not in table.formats:
        return Labels(infer_formats(table, {0: "number"}).get_numbers(0), names)
    return _parse_tags_or_classes(table)


def read_labels_like(table: Table, has_blanks: bool, like: Labels) -> Labels:
    """Parses a test file's label columns as the training file's were parsed."""
    names = list(table.names)
    check_limit(len(names), MAX_LABELS, "labels")
    is_binary = not like.tag_column and (like.y is None or like.y.ndim == 2)
    if _is_unlabelled(table) and (is_binary or set(table.factorize(0)[0]) <= set(UNKNOWN_TOKENS)):
        return like._replace(y=None)
    if like.tag_column:
        syntax = tags.find_list_syntax(table.factorize(0)[0], like.tag_column.syntax)
        return _parse_tags(table, syntax, like)
    if like.y is not None and like.y.ndim == 1:
        as_strings = any(isinstance(value, str) for value in like.y)
        return Labels(_parse_classes(table, as_strings), names)
    if like.y is None:
        return Labels(compact_labels(parse_binary_labels(table, has_blanks)), names)
    partial_indices = np.flatnonzero(np.isnan(like.y.sum(axis=0))).tolist()
    option_strings = [  # an option that no training row has gets its string from this file
        string or min(_list_known_values(table.factorize(index)[0]) - PLACEHOLDERS, default="")
        for index, string in enumerate(like.option_strings)
    ]
    y = parse_binary_labels(table, has_blanks, partial_indices, option_strings)
    return Labels(compact_labels(y), names, None, option_strings)
