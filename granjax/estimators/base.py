"""The base of every estimator: converts any input to a validated `Table`."""

import dataclasses
import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from granjax._utils.arrays import Matrix, is_sparse
from granjax._utils.limits import MAX_COLUMNS, check_limit
from granjax.data.containers import convert_frame, convert_objects, normalize_container
from granjax.data.parsing import validate_finite
from granjax.data.table import Table
from granjax.distributed.collectives import all_gather
from granjax.estimators.names import get_column_names, validate_column_names, validate_same_order

type RandomState = int | np.random.RandomState | None

_TEMPORAL_TYPES = datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64


def _find_object_cells(x: Any) -> np.ndarray | None:
    """Returns `[n, d]` objects if `x` has strings, None or times. 1-D strings are one column."""
    is_series = hasattr(x, "to_numpy") and len(x.shape) == 1
    if not (is_series or isinstance(x, list | tuple | np.ndarray)):
        return None
    if isinstance(x, np.ndarray) and x.dtype.kind not in "OUT":
        return None
    first_row = x[0] if isinstance(x, list | tuple) and x else None
    if isinstance(first_row, np.ndarray) and first_row.dtype.kind in "Mm":
        return None  # as objects, nanosecond values would become integers
    cells = np.asarray(x, dtype=object)  # as strings, each would take the bytes of the longest
    types = set(map(type, cells.flat))
    has_strings = any(issubclass(cell_type, str) for cell_type in types)
    if cells.ndim == 1:
        return cells[:, None] if has_strings else None
    has_times = any(issubclass(cell_type, _TEMPORAL_TYPES) for cell_type in types)
    return cells if cells.ndim == 2 and (has_strings or has_times or type(None) in types) else None


def _validate_array(x: Any, estimator: BaseEstimator) -> Matrix:
    """Plain arrays skip `check_array`, which takes longer than predicting a row."""
    is_plain = type(x) in (np.ndarray, sp.csr_array, sp.csr_matrix) and x.dtype.kind in "biuf"
    if not (is_plain and x.ndim == 2 and 0 not in x.shape):
        x = check_array(x, accept_sparse="csr", ensure_all_finite=False, estimator=estimator)
    if is_sparse(x):
        x = sp.csr_array(x, copy=not x.has_canonical_format)
        x.sum_duplicates()
    return x


class TableEstimator(BaseEstimator):
    """Base of the estimators: they accept arrays, sparse matrices and data frames."""

    encoder_: Any  # its `columns` is the fitted `ColumnEncoder`
    n_features_in_: int
    input_names_: list[str]
    # Columns of the training file that were labels; `granjax transform` passes them through.
    label_columns_: list[str]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _convert_input(self, x: Any) -> Table:
        if isinstance(x, Table):
            return x
        if hasattr(x, "columns") and 0 not in x.shape:
            return convert_frame(x)
        if (cells := _find_object_cells(x)) is not None:
            return convert_objects(cells)
        values = _validate_array(x, self)
        if values.dtype.kind in "Mm":
            return dataclasses.replace(convert_frame(pd.DataFrame(values)), names=())
        return Table(values)

    def _read_training_table(self, x: Any, names: Sequence[str] | None = None) -> Table:
        """Returns `x` unparsed and named, and records its columns as scikit-learn does."""
        x = normalize_container(x)
        table, is_frame = self._convert_input(x), hasattr(x, "columns")
        validate_data(self, x if is_frame else table.values, skip_check_array=True)
        check_limit(table.column_count, MAX_COLUMNS, "columns")
        if names is not None or not table.names:
            names = [f"x{index}" for index in range(table.column_count)] if names is None else names
            if len(names) != table.column_count:
                raise ValueError(
                    f"feature_names has {len(names)} names, but X has {table.column_count} columns"
                )
            names = list(map(str, names))
            validate_same_order(table.names, names, "the columns of X and feature_names")
            table = dataclasses.replace(table, names=names)
        self.input_names_ = list(table.names)
        return table

    def _encode_input(self, x: Any) -> Table:
        """Validates the columns of `x`, and applies the fitted `ColumnEncoder`."""
        if not hasattr(self, "encoder_"):
            check_is_fitted(self, "encoder_")
        x = normalize_container(x)
        names = list(x.names) if isinstance(x, Table) else get_column_names(x)
        # scikit-learn records names only if `fit` received a data frame.
        has_fitted_names = hasattr(self, "feature_names_in_")
        if names and names != self.input_names_:
            if has_fitted_names and not isinstance(x, Table):
                validate_data(self, x, reset=False, skip_check_array=True)
            validate_column_names(names, self.input_names_)
        table = self._convert_input(x)
        if has_fitted_names and names is None:
            validate_data(self, table.values, reset=False, skip_check_array=True)  # which warns
        if table.column_count != self.n_features_in_:
            raise ValueError(
                f"X has {table.column_count} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        table = self.encoder_.columns.encode(table)
        validate_finite(table)
        return table


def read_training_table(estimator: TableEstimator, x: Any) -> Table:
    """Returns `x` as `estimator.fit` would read it, without changing `estimator`."""
    return clone(estimator)._read_training_table(x)


def encode_input(estimator: TableEstimator, x: Any) -> Table:
    """Returns `x` as encoded by the `ColumnEncoder` of a fitted `estimator`."""
    return estimator._encode_input(x)


def draw_key(random_state: RandomState) -> np.ndarray:
    """Draws a raw JAX key from `random_state`. All hosts get the first host's key."""
    key = check_random_state(random_state).randint(2**32, size=2, dtype=np.uint32)
    return all_gather(key)[0]
