"""LIBSVM text, and the XMC form of it whose first line is `rows features [labels]`."""

import io
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import scipy.sparse as sp

from granjax._utils.limits import MAX_COLUMNS, MAX_LABELS, check_limit
from granjax.data.table import Table, TableFile

_SIZE_HEADER = re.compile(r"\s*(\d+)\s+(\d+)(?:\s+(\d+))?\s*")
_ROW = re.compile(r"\s*(?:[\d.,+-]+\s+)*(?:qid:\d+\s+)?\d+:[^\s:,;]+(?:\s+\d+:|\s*(?:#|$))")
_NAMED_LABEL_ROW = re.compile(r"\s*(?:[^\s:]+\s+)*(?:\d+:[\d.eE+-]+(?:\s+|$))+(?:#.*)?")
_QUERY = re.compile(r"qid:\S*")
_INTEGER = re.compile(r"\+?(\d+)(?:\.0*)?", re.ASCII)
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
_CLASS_COLUMN = "class"


def looks_like_libsvm(lines: list[str]) -> bool:
    """Detects LIBSVM rows in a file's first `lines`."""
    if any(_ROW.match(line) for line in lines):
        return True
    # Text before a time such as 12:30 matches too, so here every line must match.
    rows = [line for line in lines if line.strip() and not line.startswith("#")]
    return bool(rows) and all(map(_NAMED_LABEL_ROW.fullmatch, rows))


def _split_row(row: str) -> tuple[list[str], str]:
    """Returns a row's labels, which commas or spaces separate, and its feature string."""
    before, colon, _ = row.partition(":")
    start = max(before.rfind(" "), before.rfind("\t")) + 1 if colon else len(row)
    features = row[start:]
    query = _QUERY.match(features)
    return row[:start].replace(",", " ").split(), features[query.end() if query else 0 :]


def _parse_features(rows: list[str], line_numbers: list[int]) -> Any:
    """Parses only features, because scikit-learn requires labels to be comma-separated floats."""
    from sklearn.datasets import load_svmlight_file  # slow to import, and seldom needed

    try:
        text = io.BytesIO("\n".join(f"0 {row}" for row in rows).encode())
        return load_svmlight_file(text, zero_based=True)[0]
    except (ValueError, OverflowError) as error:
        if len(rows) == 1:
            raise ValueError(
                f"line {line_numbers[0]} is not of the form `2,5 1:0.5 7:1`: {error}"
            ) from None
    # scikit-learn's error has no line number, so find the line by bisection.
    middle = len(rows) // 2
    _parse_features(rows[:middle], line_numbers[:middle])
    return _parse_features(rows[middle:], line_numbers[middle:])


def _sort_features(row: str) -> str:
    """Sorts a row's features by index, which scikit-learn requires and XMC does not."""
    return " ".join(sorted(row.split(), key=lambda token: token.partition(":")[0].zfill(20)))


def _validate_label_tokens(
    split_rows: list[tuple[list[str], str]], line_numbers: list[int]
) -> None:
    """Rejects tokens that cannot be labels: a title line, or a field such as `1;2` or `?`."""
    tokens = {token for labels, _ in split_rows for token in labels}
    if not (non_numeric_tokens := {token for token in tokens if not _NUMBER.fullmatch(token)}):
        return
    are_names = any(
        features and not non_numeric_tokens.isdisjoint(labels) for labels, features in split_rows
    )
    invalid_tokens = {
        token for token in non_numeric_tokens if not (are_names and any(map(str.isalpha, token)))
    }
    for (labels, _), line_number in zip(split_rows, line_numbers, strict=True):
        if invalid_labels := invalid_tokens.intersection(labels):
            raise ValueError(
                f"line {line_number} is not of the form `2,5 1:0.5 7:1`: "
                f"{min(invalid_labels)!r} is not a label"
            )


def _map_label_names(tokens: set[str], declared_count: int) -> dict[str, str]:
    """Maps each used or declared label token to its column name, in column order."""
    index_strings = {token: match[1] for token in tokens if (match := _INTEGER.fullmatch(token))}
    if len(index_strings) < len(tokens):
        return {token: token for token in sorted(tokens)}
    used_indices = set(index_strings.values())
    first_index = int("0" not in used_indices and str(declared_count) in used_indices)
    index_strings |= {
        str(index): str(index) for index in range(first_index, first_index + declared_count)
    }
    ordered = sorted(
        index_strings, key=lambda token: (int(index_strings[token]), index_strings[token])
    )
    return {token: f"label{index_strings[token]}" for token in ordered}


def _parse_labels(
    rows: list[list[str]], declared_count: int, expected_names: Collection[str]
) -> tuple[list[str], sp.csr_array]:
    all_tokens, counts = [token for row in rows for token in row], list(map(len, rows))
    tokens = set(all_tokens)
    if tokens and all(map(_NUMBER.fullmatch, tokens)):
        are_indices = all(float(token) >= 0 and float(token).is_integer() for token in tokens)
        # A test file with only +1 has classes if its training file had -1 too.
        if set(counts) == {1} and (not are_indices or _CLASS_COLUMN in expected_names):
            return [_CLASS_COLUMN], sp.csr_array(np.array(all_tokens, float)[:, None])
        if not are_indices:
            raise ValueError(
                "labels must be names, non-negative integers, or one class in each row"
            )
    check_limit(max(declared_count, len(tokens)), MAX_LABELS, "labels")
    name_of = _map_label_names(tokens, declared_count)
    index_of = {name: index for index, name in enumerate(dict.fromkeys(name_of.values()))}
    columns = np.array([index_of[name_of[token]] for token in all_tokens], int)
    cells = np.repeat(np.arange(len(rows)), counts), columns
    y = sp.csr_array((np.ones(len(all_tokens)), cells), (len(rows), len(index_of)))
    return list(index_of), y > 0


def read_libsvm(lines: list[str], expected_names: Collection[str] = ()) -> TableFile:
    """Reads LIBSVM or XMC lines; `expected_names` has the training file's column names, if any."""
    sizes = _SIZE_HEADER.fullmatch(lines[0])
    if sizes and not sizes[3] and int(sizes[1]) != len(lines) - 1:
        # Two numbers are a row's labels, if other rows have spaces between theirs.
        sizes = None if any(re.match(r"\s*\d+\s+\d+(?!\S)", line) for line in lines[1:]) else sizes
    row_count, feature_count, label_count = map(int, sizes.groups("0")) if sizes else (0, 0, 0)
    numbered_rows = [
        (line_number, line.partition("#")[0].strip())
        for line_number, line in enumerate(lines, 1)
        if not (sizes and line_number == 1) and not line.lstrip().startswith("#")
    ]
    # A row with no labels and no features is written as a space, or as empty after a size header.
    if sum(bool(row) for _, row in numbered_rows) >= row_count:
        numbered_rows = [
            (line_number, row)
            for line_number, row in numbered_rows
            if row or (not sizes and lines[line_number - 1] == " ")
        ]
    while len(numbered_rows) > row_count and not numbered_rows[-1][1]:
        numbered_rows.pop()
    if (sizes and len(numbered_rows) != row_count) or not numbered_rows:
        raise ValueError(
            f"line 1 declares {row_count} rows, but {len(numbered_rows)} follow; "
            "is the file cut off?"
        )
    line_numbers = [line_number for line_number, _ in numbered_rows]
    split_rows = [_split_row(row) for _, row in numbered_rows]
    _validate_label_tokens(split_rows, line_numbers)
    rows = [features for _, features in split_rows]
    try:
        x = _parse_features(rows, line_numbers)
    except ValueError:
        x = _parse_features([_sort_features(row) for row in rows], line_numbers)

    first_index = 0 if (x.indices == 0).any() or x.shape[1] <= max(feature_count, 1) else 1
    index_limit = max(x.shape[1], feature_count + first_index)
    check_limit(index_limit, MAX_COLUMNS, "features")
    x = sp.csr_array(
        (x.data, x.indices - first_index, x.indptr), shape=(len(rows), index_limit - first_index)
    )

    label_names, y = _parse_labels(
        [labels for labels, _ in split_rows], label_count, expected_names
    )
    names = [f"feature{index}" for index in range(first_index, index_limit)]
    values = sp.hstack([x, y], format="csr", dtype=float)
    table = Table(values, names + label_names, line_numbers=np.array(line_numbers))
    return TableFile(table, label_names, omits_zero_columns=True)
