"""A file → features and labels. Roles are assigned before any cell is parsed."""

import dataclasses
import functools
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from granjax._utils.arrays import Matrix, is_sparse
from granjax.data import long_format
from granjax.data.column_types import infer_string_type, resolve_requested_types
from granjax.data.duplicates import find_split_groups
from granjax.data.files import prefix_errors_with_path, read_file
from granjax.data.format_inference import infer_formats
from granjax.data.formats.delimited import generate_names
from granjax.data.labels import LABEL_TYPES, Labels, TagColumn, read_labels, read_labels_like
from granjax.data.numbers import BOOLEAN_WORDS, BOOLEANS, MISSING_TOKENS
from granjax.data.parsing import parse_table, validate_finite
from granjax.data.roles import (
    ROW_NAMES,
    ColumnSelection,
    Roles,
    find_label_columns,
    has_row_names,
    list_selected_names,
    read_groups,
    read_weights,
)
from granjax.data.table import Table, TableFile, narrow_indices


def _build_string_column(table: Table, index: int) -> pd.Categorical | np.ndarray:
    """Categories become a categorical, and other strings stay objects."""
    format, cells = table.formats[index], table.get_strings(index)
    present = set(table.factorize(index)[0]) - (MISSING_TOKENS - set(format.levels))
    levels = [*format.levels, *sorted(present - set(format.levels))]
    categorical = pd.Categorical.from_codes(
        pd.Index(levels).get_indexer(cells), levels, format.is_ordered
    )
    is_category = infer_string_type(table, index)[0] == "category"
    return categorical if is_category else np.asarray(categorical, object)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Features and labels for any estimator, as `read_dataset` returns them.

    Attributes:
      features: the parsed feature columns. Estimators take this table as well as `x`.
      y: `[n, labels]` of 0 and 1, or `[n]` classes, with NaN where unknown; None without labels.
        A large table of tags is sparse, or `[n]` tag lists if a row's tags are all unknown.
      label_names: the name of each column of `y`.
      tag_column: the column that holds all labels, if one does.
      option_strings: in a survey, the string that means yes in each label column.
      kinds: the requested column types of features, for an estimator's `column_kinds`.
      metadata_columns: the names of the other columns, by a field of `Roles` or `ROW_NAMES`.
      ids: the id columns, as strings.
      weights: `[n]` weights, for the classifier's `sample_weight`.
      groups: `[n]` group ids, for its `groups`.

    Examples:
      >>> data = read_dataset("digits")
      >>> data.x.shape, data.y.shape
      ((1797, 64), (1797, 7))
    """

    features: Table
    y: Matrix | None
    label_names: list[str]
    tag_column: TagColumn | None = None
    option_strings: Sequence[str] = ()
    kinds: Mapping[Any, str] = dataclasses.field(default_factory=dict)
    metadata_columns: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    ids: pd.DataFrame | None = None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    @functools.cached_property
    def x(self) -> Matrix:
        """`[n, features]`: an array, CSR if the file is sparse, a data frame if it has strings."""
        table, columns = self.features, {}
        if not table.strings:
            values = table.values
            return narrow_indices(values) if is_sparse(values) else np.ascontiguousarray(values)
        for index, name in enumerate(table.names):
            if index in table.strings:
                columns[name] = _build_string_column(table, index)
            elif is_sparse(table.values):
                columns[name] = pd.arrays.SparseArray(table.get_numbers(index), fill_value=0.0)
            else:
                columns[name] = table.get_numbers(index)
        return pd.DataFrame(columns)

    @property
    def feature_names(self) -> list[str]:
        """The name of each column of `x`."""
        return list(self.features.names)

    @property
    def label_columns(self) -> list[str]:
        return [self.tag_column.name] if self.tag_column else self.label_names

    @property
    def has_tags(self) -> bool:
        return self.tag_column is not None and not self.tag_column.is_multi_hot

    @property
    def labels(self) -> Labels:
        return Labels(self.y, self.label_names, self.tag_column, self.option_strings)

    def find_groups(self) -> np.ndarray:
        """Finds the rows that a split must keep together, so that no test row is a training row.

        Returns:
          `[n]` ids for the `groups` of `stratified_split` and `stratified_folds`. They are equal
          for duplicates, for rows that share a long text, and for rows with equal `self.groups`.

        Examples:
          >>> read_dataset("digits").rows(np.r_[:100, 0]).find_groups()[[0, 1, 100]].tolist()
          [0, 1, 0]
        """
        return find_split_groups(self.features, self.kinds, self.groups)

    def rows(self, selection: slice | np.ndarray) -> "Dataset":
        """Selects rows.

        Args:
          selection: a slice, `[m]` row indices or an `[n]` Boolean mask.

        Returns:
          A `Dataset` of those rows, with their labels, ids, weights and groups.

        Examples:
          >>> read_dataset("digits").rows(slice(100))
          Dataset(100 rows, 64 features, 7 labels)
        """
        y, weights, groups = (
            None if array is None else array[selection]
            for array in (self.y, self.weights, self.groups)
        )
        ids = None if self.ids is None else self.ids.iloc[selection]
        features = self.features.select_rows(selection)
        return dataclasses.replace(
            self, features=features, y=y, ids=ids, weights=weights, groups=groups
        )

    def __repr__(self) -> str:
        row_count, feature_count = self.features.values.shape
        return (
            f"Dataset({row_count} rows, {feature_count} features, {len(self.label_names)} labels)"
        )


def has_column_names(file: TableFile, training_names: Collection[str]) -> bool:
    """Returns whether the file has a header, or all columns of a training file that had none."""
    return file.has_header or set(training_names) == set(generate_names(file.table.column_count))


def select_named_columns(
    file: TableFile, names: Sequence[str], other_names: Sequence[str] = ()
) -> Table:
    """Returns the file's columns in the order of `names`, ignoring any others."""
    table, indices = file.table, {name: index for index, name in enumerate(file.table.names)}
    if not has_column_names(file, {*names, *other_names}):
        if table.column_count != len(names):
            raise ValueError(
                f"there is no header, and {table.column_count} columns where {len(names)} are "
                "expected; add a header with the training file's names"
            )
        return dataclasses.replace(table, names=names)
    missing_names = [name for name in names if name not in indices]
    if missing_names and file.omits_zero_columns and len(missing_names) < len(names):
        values = sp.hstack([table.values, sp.csr_array((table.row_count, 1))], format="csr")
        table = dataclasses.replace(table, values=values, names=[*table.names, ""])
    elif missing_names:
        suffix = f" and {len(missing_names) - 1} more" if len(missing_names) > 1 else ""
        raise ValueError(f"the training file's column {missing_names[0]!r}{suffix} is missing")
    selected = table.select_columns([indices.get(name, len(indices)) for name in names])
    return dataclasses.replace(selected, names=names)


def _get_label_type(label_names: Sequence[str], kinds: Mapping[str, str]) -> str | None:
    for name in set(label_names).intersection(kinds):
        if len(label_names) > 1 or kinds[name] not in LABEL_TYPES:
            raise ValueError(
                f"--kinds={name}:{kinds[name]} is invalid; a label column can be tags or "
                "category if it is the only one in --labels"
            )
        return kinds[name]
    return None


def _read_metadata(table: Table, roles: Mapping[str, list[int]]) -> dict[str, Any]:
    return {
        "ids": table.to_string_frame(roles["id"]) if roles.get("id") else None,
        "weights": read_weights(table, *roles["weights"]) if roles.get("weights") else None,
        "groups": read_groups(table, *roles["groups"]) if roles.get("groups") else None,
    }


def split_file(
    file: TableFile,
    labels: ColumnSelection | None,
    roles: Roles,
    kinds: Mapping[Any, str],
    *,
    parses_labels: bool = True,
    allows_fractions: bool = False,
) -> Dataset:
    """Assigns each column of a training file its role, and then parses features and labels."""
    file = file.drop_empty_rows()
    table, names = file.table, file.table.names
    role_indices = roles.find_columns(names)
    has_role = names[0] in kinds or any(0 in indices for indices in role_indices.values())
    if not has_role and has_row_names(file):
        role_indices[ROW_NAMES] = [0]
    label_indices = find_label_columns(file, labels, role_indices)
    if 0 in label_indices:
        role_indices.pop(ROW_NAMES, None)
    label_table = table.select_columns(label_indices)
    label_type = _get_label_type(label_table.names, kinds)
    feature_indices = sorted(
        set(range(len(names))).difference(label_indices, *role_indices.values())
    )
    if not feature_indices:
        raise ValueError("no feature column is left; check --labels, --id and --drop")
    features = table.select_columns(feature_indices)
    kinds = {
        name: column_type for name, column_type in kinds.items() if name not in label_table.names
    }
    features = infer_formats(features, resolve_requested_types(features.names, kinds))
    validate_finite(features)
    parsed = Labels(None, list(label_table.names))
    if parses_labels:
        parsed = read_labels(label_table, file.has_blanks, label_type, allows_fractions)
    return Dataset(
        features,
        *parsed,
        kinds=kinds,
        metadata_columns={
            role: [names[i] for i in indices] for role, indices in role_indices.items()
        },
        **_read_metadata(table, role_indices),
    )


def _split_file_like(file: TableFile, like: Dataset) -> Dataset:
    names, label_names = like.feature_names, like.label_columns
    metadata_names = [name for columns in like.metadata_columns.values() for name in columns]
    if file.omits_zero_columns and isinstance(file.labels, Sequence) and label_names:
        # Rows list their labels here, so one that is absent from training is still a label.
        known_names = {*names, *label_names, *metadata_names}
        label_names = [*label_names, *(name for name in file.labels if name not in known_names)]
    labels = like.labels._replace(y=None)
    is_named = has_column_names(file, {*names, *label_names, *metadata_names})
    if is_named and not set(label_names).isdisjoint(set(file.table.names) - set(names)):
        label_table = select_named_columns(
            file.drop_empty_rows(), label_names, [*names, *metadata_names]
        )
        labels = read_labels_like(label_table, file.has_blanks, like.labels)
    file = file if labels.y is None else file.drop_empty_rows()
    indices = {name: index for index, name in enumerate(file.table.names)} if is_named else {}
    role_indices = {
        role: [indices[name] for name in columns if name in indices]
        for role, columns in like.metadata_columns.items()
    }
    features = select_named_columns(file, names, [*label_names, *metadata_names])

    def get_booleans(index: int) -> Collection[str]:
        is_binary = np.isin(np.nan_to_num(like.features.get_numbers(index)), (-1, 0, 1)).all()
        return BOOLEANS if is_binary else BOOLEAN_WORDS

    features = parse_table(features, like.features.formats, get_booleans=get_booleans)
    validate_finite(features)
    return Dataset(
        features,
        *labels,
        kinds=like.kinds,
        metadata_columns=like.metadata_columns,
        **_read_metadata(file.table, role_indices),
    )


def _count_max_tags(y: Matrix) -> int:
    return max(map(len, y)) if y.ndim == 1 else int((y > 0).sum(axis=1).max())


def _merge_long_format(dataset: Dataset, label_type: str | None) -> Dataset:
    """Merges rows that differ only in their tag. Raises if no id or `label_type` confirms that."""
    y, column = dataset.y, dataset.tag_column
    has_classes = y is not None and y.ndim == 1 and not column and label_type != "category"
    has_single_tags = y is not None and label_type == "tags" and _count_max_tags(y) <= 1
    if y is None or not (has_classes or has_single_tags or (column and column.is_long_format)):
        return dataset
    if (
        documents := long_format.find_documents(dataset.features, dataset.ids, has_classes)
    ) is None:
        return dataset
    if has_classes and dataset.ids is None and long_format.looks_like_long_format(documents, y):
        name = dataset.label_names[0]
        raise ValueError(
            f"rows repeat with another {name!r}, as if there were one row for each tag; to merge "
            f"them, name the id column with --id or pass --kinds={name}:tags; for classes, pass "
            f"--kinds={name}:category"
        )
    if has_classes and (dataset.ids is None or not long_format.count_new_tags(documents, y)):
        return dataset
    y, names, column, _ = long_format.merge_labels(dataset.labels, documents)
    merged = dataset.rows(np.unique(documents, return_index=True)[1])
    return dataclasses.replace(merged, y=y, label_names=names, tag_column=column)


def read_dataset(
    path_or_name: str | os.PathLike[str],
    labels: ColumnSelection | None = None,
    *,
    encoding: str = "utf-8",
    like: Dataset | None = None,
    id: ColumnSelection | None = None,
    drop: ColumnSelection | None = None,
    kinds: Mapping[str, str] | None = None,
    weights: str | None = None,
    groups: str | None = None,
) -> Dataset:
    """Reads a file in any of the formats of docs/data.md, or a public data set by name.

    Args:
      path_or_name: a file, a directory of Parquet parts, a data set's name, or `-`.
      labels: names, a pattern such as `tag_*`, or a count (6 first, -6 last). Without it, the
        file's own label information is used.
      encoding: the character encoding of a text file.
      like: a training set, whose columns and formats apply instead of `labels` and the arguments
        below. Labels that only this file lists come last.
      id, weights, groups: metadata columns, for the `Dataset` fields `ids`, `weights`, `groups`.
      drop: columns to ignore.
      kinds: column types by name, as in `{"zip": "category", "topics": "tags"}`.

    Returns:
      A `Dataset` with `x` `[n, features]`, and `y` `[n, labels]` or `[n]` classes.

    Examples:
      >>> read_dataset("digits")
      Dataset(1797 rows, 64 features, 7 labels)
    """
    with prefix_errors_with_path(path_or_name):
        if like is not None:
            file = read_file(path_or_name, encoding, {*like.feature_names, *like.label_columns})
            return _merge_long_format(_split_file_like(file, like), "category")
        kinds = kinds or {}
        expected_names = list_selected_names(labels, id, drop, weights, groups, list(kinds))
        file = read_file(path_or_name, encoding, expected_names)
        dataset = split_file(file, labels, Roles(id, weights, groups, drop), kinds)
        return _merge_long_format(dataset, _get_label_type(dataset.label_columns, kinds))
