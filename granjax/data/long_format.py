"""Files with one row for each document and tag."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from granjax.data.duplicates import find_duplicates, hash_rows
from granjax.data.labels import Labels, TagColumn, compact_tags
from granjax.data.table import Table
from granjax.data.tags import UNKNOWN, build_tag_lists, build_tag_matrix

_SAMPLE_ROWS = 128
_MARGIN_BITS = 3.0  # chance then repeats fewer than `_MIN_REPEATED_FRACTION` of the rows
# A file is in long format if this many rows repeat another, and nearly always with a new tag.
_MIN_REPEATED_ROWS, _MIN_REPEATED_FRACTION, _MIN_NEW_TAG_FRACTION = 5, 0.1, 0.95


def _may_repeat_rows(features: Table) -> bool:
    """A quick test: whether some value of a random sample recurs, in each of the first columns."""
    rows = np.random.default_rng(0).integers(features.row_count, size=_SAMPLE_ROWS)
    for index in range(min(features.column_count, 8)):
        column = features.strings.get(index)
        column = pa.array(features.get_numbers(index)) if column is None else column
        sample = column.take(rows).unique()
        if pc.sum(pc.is_in(column, sample)).as_py() == len(sample):
            return False
    return True


def _get_hash_types(features: Table) -> list[str]:
    return [
        "string" if index in features.strings else "number"
        for index in range(features.column_count)
    ]


def find_documents(
    features: Table, ids: pd.DataFrame | None, may_sample: bool
) -> np.ndarray | None:
    """Returns `[n]` ids, equal for rows that differ only in their label; None if none do.

    With `may_sample` and no `ids`, a few such rows may go unnoticed.
    """
    if ids is not None:
        if not ids.duplicated().any():
            return None
        id_hashes = pd.util.hash_pandas_object(ids, index=False).to_numpy()
        documents = pd.factorize(hash_rows(features, _get_hash_types(features)) + id_hashes)[0]
    elif not may_sample or _may_repeat_rows(features):
        documents = pd.factorize(
            find_duplicates(features, _get_hash_types(features), _MARGIN_BITS)
        )[0]
    else:
        return None
    return documents if documents.max() + 1 < len(documents) else None


def count_new_tags(documents: np.ndarray, classes: np.ndarray) -> int:
    """Counts the rows that repeat a document with a class that it did not have yet."""
    return int((~pd.DataFrame({0: documents, 1: classes}).duplicated()).sum() - documents.max() - 1)


def looks_like_long_format(documents: np.ndarray, classes: np.ndarray) -> bool:
    """Duplicates with noisy classes mostly repeat a class. Long format never does."""
    repeated_count = len(documents) - documents.max() - 1
    is_common = repeated_count >= max(_MIN_REPEATED_ROWS, _MIN_REPEATED_FRACTION * len(documents))
    return (
        is_common and count_new_tags(documents, classes) >= _MIN_NEW_TAG_FRACTION * repeated_count
    )


def merge_labels(labels: Labels, documents: np.ndarray) -> Labels:
    """Returns each document's classes or tags, from all its rows, as tags."""
    assert labels.y is not None
    rows: Any
    if labels.tag_column:
        rows, known_tags = build_tag_lists(labels.y, labels.names), labels.names
    else:
        rows, known_tags = [[] if tag != tag else [str(tag)] for tag in labels.y.tolist()], []
    merged: list[set[str]] = [set() for _ in range(documents.max() + 1)]
    for document, row in zip(documents.tolist(), rows, strict=True):
        merged[document].update([UNKNOWN] if isinstance(row, str) else row)
    lists = [UNKNOWN if UNKNOWN in tags else tags for tags in merged]
    matrix, names = build_tag_matrix(lists, known_tags)
    column = labels.tag_column or TagColumn(labels.names[0], "|")
    return Labels(compact_tags(matrix, names), names, column._replace(is_long_format=True))
