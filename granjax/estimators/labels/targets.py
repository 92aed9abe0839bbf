"""Converts `y` to a sparse matrix of positive, negative and unknown labels."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from granjax._utils.arrays import is_sparse, to_dense
from granjax._utils.limits import MAX_CLASSES, MAX_LABELS, check_limit
from granjax.data.containers import convert_frame, normalize_container
from granjax.data.label_matrix import LabelMatrix
from granjax.data.labels import UNKNOWN_TOKENS, has_padded_codes, parse_binary_labels
from granjax.data.table import Table
from granjax.data.tags import build_tag_matrix, sort_tags
from granjax.distributed.collectives import all_gather
from granjax.estimators.labels.label_input import LabelInput, read_label_input
from granjax.estimators.names import find_label_order, get_column_names, validate_same_order


@dataclasses.dataclass(frozen=True)
class Targets:
    """One column per label of a 2-D Y, or per tag or class of a 1-D y."""

    labels: LabelMatrix
    classes: np.ndarray
    names: list[str]
    multilabel: bool
    tags: list[Any] | None = None  # the original tag objects, if `y` had tag lists

    @functools.cached_property
    def with_unknown(self) -> sp.csr_array:
        """`[n, q]` float32: 1 for positive, NaN for unknown."""
        return self.labels.expand()

    @functools.cached_property
    def matrix(self) -> sp.csr_array:
        """`[n, q]` int8: 1 for positive, and 0 for negative or unknown."""
        return sp.csr_array(self.labels.cells > 0, dtype=np.int8)

    def find_complete_rows(self) -> np.ndarray:
        """Returns the indices of the rows with no unknown label, for methods that cannot mask."""
        cells, is_unknown_row = self.labels
        rows = np.flatnonzero(~(np.isnan(cells.sum(axis=1)) | is_unknown_row))
        if not len(rows):
            raise ValueError(
                "every row has an unknown label in y, but this method needs complete rows"
            )
        return rows

    def compute_class_indices(self) -> np.ndarray:
        """Returns the complete rows' class indices; for a 2-D `y`, each label set is a class."""
        matrix = self.matrix[self.find_complete_rows()]
        if not self.multilabel:
            return matrix.indices.astype(np.int32)
        label_sets = np.split(matrix.indices, matrix.indptr[1:-1])
        return pd.factorize(np.array([row.tobytes() for row in label_sets], object), sort=True)[0]


def validate_row_count(y_row_count: int, row_count: int) -> None:
    if y_row_count != row_count:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {row_count} and {y_row_count}"
        )


def read_classes(y: Any, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted classes of one column, and each row's class index, or -1 if unknown."""
    y = column_or_1d(_convert_to_array(normalize_container(y)), warn=True)
    validate_row_count(len(y), row_count)
    is_known = ~pd.isna(y)
    if y.dtype.kind in "OU":
        is_known &= ~pd.Series(y).isin(UNKNOWN_TOKENS).to_numpy()
    y = y[is_known]
    if y.dtype == object and (not is_known.all() or all(isinstance(cell, str) for cell in y)):
        y = np.array(y.tolist())
    assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    class_indices = np.full(row_count, -1)
    classes, class_indices[is_known] = np.unique(y, return_inverse=True)
    return classes, class_indices


def _convert_to_array(y: Any) -> np.ndarray:
    """Unlike `np.asarray`, keeps NaN among strings, and nullable integers as integers."""
    cells = np.asarray(y)
    is_nullable = getattr(getattr(y, "dtype", None), "kind", "f") != "f" and cells.dtype.kind == "f"
    if is_nullable or (isinstance(y, list | tuple) and cells.dtype.kind == "U"):
        objects = np.asarray(y.astype(object)) if is_nullable else np.array(y, object)
        return objects if pd.isna(objects).any() else cells
    return cells


def build_class_matrix(class_indices: np.ndarray, class_count: int) -> LabelMatrix:
    """Returns one-hot `[n, classes]` labels. A row whose class index is -1 is unknown."""
    patterns = sp.eye_array(class_count + 1, class_count, dtype=np.float32, format="csr")
    return LabelMatrix(patterns[class_indices], class_indices < 0)


def _build_class_targets(
    classes: np.ndarray, class_indices: np.ndarray, max_classes: int = MAX_CLASSES
) -> Targets:
    # Many classes with about one row each are an id or a measurement.
    limit = int(np.clip(len(class_indices) // 2, MAX_CLASSES, max_classes))
    check_limit(len(classes), limit, "classes", "y may hold ids or measurements")
    if not len(classes):
        raise ValueError("every class in y is unknown")
    names = [str(name) for name in classes]
    return Targets(
        build_class_matrix(class_indices, len(classes)), classes, names, multilabel=False
    )


def _read_binary_targets(y: Any, names: Sequence[str] | None) -> Targets:
    label_count = y.shape[1]
    check_limit(label_count, MAX_LABELS, "labels")
    if label_count == 0:
        raise ValueError("Y has no columns")
    if names is None:
        names = getattr(y, "columns", [f"y{index}" for index in range(label_count)])
    if len(names) != label_count:
        raise ValueError(f"label_names has {len(names)} names, but y has {label_count} labels")
    if is_sparse(y) or (isinstance(y, np.ndarray) and y.dtype.kind in "biuf"):
        table, has_blanks = Table(sp.csr_array(y) if is_sparse(y) else y), False
    else:
        table = convert_frame(pd.DataFrame(y))
        if label_count == 1 and table.strings and has_padded_codes(table.factorize(0)[0]):
            raise ValueError("y has codes such as 01, which are classes and not yes or no")
        # In numeric columns, NaN means negative only if no column has an explicit negative.
        numbers = table.values[
            :, [index for index in range(label_count) if index not in table.strings]
        ]
        has_blanks = not is_sparse(numbers) and not np.any(numbers <= 0)
    names = [str(name) for name in names]
    validate_same_order(get_column_names(y) or names, names, "the columns of y and label_names")
    matrix = parse_binary_labels(dataclasses.replace(table, names=names), has_blanks)
    return Targets(LabelMatrix.from_cells(matrix), np.arange(label_count), names, multilabel=True)


def _read_tag_targets(rows: list[Any]) -> Targets:
    matrix, tags = build_tag_matrix(rows)
    if len(hosts := all_gather(tags)) > 1:
        tags = sort_tags(set().union(*hosts))
        matrix = build_tag_matrix(rows, list(map(str, tags)))[0]
    if not tags:
        raise ValueError("no row of y has a tag")
    return Targets(matrix, np.arange(len(tags)), list(map(str, tags)), True, tags)


def _align_across_hosts(local: Targets) -> Targets:
    """Returns `local` with the classes of all hosts, or its labels in the first host's order."""
    hosts = all_gather((local.multilabel, local.names, local.classes))
    if len(hosts) == 1:
        return local
    if len({(multilabel, classes.dtype.kind == "U") for multilabel, _, classes in hosts}) > 1:
        raise ValueError("the hosts' y differ in type: labels, numeric classes or string classes")
    if not local.multilabel:
        classes = np.unique(np.concatenate([classes for _, _, classes in hosts]))
        class_indices = np.full(local.matrix.shape[0], -1)
        class_indices[local.find_complete_rows()] = np.searchsorted(classes, local.classes)[
            local.compute_class_indices()
        ]
        return _build_class_targets(classes, class_indices)
    first_host_names = list(hosts[0][1])
    if any(sorted(names) != sorted(first_host_names) for _, names, _ in hosts):
        raise ValueError("the hosts' labels differ in their names; give every host all labels")
    labels = local.labels.select_labels(find_label_order(local.names, first_host_names))
    return dataclasses.replace(local, labels=labels, names=first_host_names)


def read_targets(
    y: Any,
    row_count: int,
    names: Sequence[str] | None = None,
    allow_classes: bool = True,
    max_classes: int = MAX_CLASSES,
) -> Targets:
    """Reads `y`. A 2-D `y` holds binary labels, unless it is one column of other values."""
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    y, list_syntax = y if isinstance(y, LabelInput) else read_label_input(y)
    if list_syntax:
        validate_row_count(len(y), row_count)
        return _read_tag_targets(y)
    if not (is_sparse(y) or hasattr(y, "columns")):
        y = _convert_to_array(y)
    if len(y.shape) != 2:
        return _align_across_hosts(_build_class_targets(*read_classes(y, row_count), max_classes))
    validate_row_count(y.shape[0], row_count)
    try:
        targets = _read_binary_targets(y, names)
    except ValueError:
        if y.shape[1] != 1 or is_sparse(y) or not allow_classes:
            raise
        targets = _build_class_targets(*read_classes(y, row_count), max_classes)
    return _align_across_hosts(targets)


def infer_label_encoding(y: Any) -> np.ndarray | None:
    """Returns a 2-D `y`'s negative and positive value; None for 0/1, Booleans or a mixture."""
    if is_sparse(y) or (isinstance(y, pd.DataFrame) and hasattr(y, "sparse")):
        return None
    cells = _convert_to_array(y)
    if cells.dtype.kind in "bu" or (cells.dtype.kind in "if" and not (cells < 0).any()):
        return None
    distinct = pd.Series(pd.unique(cells.ravel())).dropna()
    values = distinct[~distinct.isin(UNKNOWN_TOKENS)].tolist()
    if len(values) != 2 or len({isinstance(value, str) for value in values}) > 1:
        return None
    pair = np.array(values, cells.dtype if cells.dtype.kind in "if" else None)
    is_positive = to_dense(_read_binary_targets(pair[None], None).matrix)[0]
    if is_positive.sum() != 1 or (pair.dtype.kind != "U" and pair.min() >= 0):
        return None
    return pair[is_positive.argsort()]
