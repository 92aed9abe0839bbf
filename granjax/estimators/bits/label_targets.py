"""Labels → the targets that an ELM's units are chosen for."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils import assert_all_finite

from granjax._utils.arrays import Array, safe_divide, to_dense
from granjax.data.containers import normalize_container
from granjax.discretization.elm.candidates import compute_principal_directions
from granjax.discretization.elm.fitting import sample_rows
from granjax.distributed.collectives import all_gather_rows, all_reduce
from granjax.estimators.labels.targets import read_targets, validate_row_count

# Of many labels, the most frequent are used, reduced to their principal directions.
_MAX_LABELS, _MAX_TARGETS = 512, 64
# A label is divided by its variance to this power: at 0.5 a rare one would weigh as much as any.
_BALANCE = 0.25
# Integers are classes up to the first number of values, and only a numeric target past the second.
_MAX_PLAIN_CLASSES, _MAX_INTEGER_CLASSES = 10, 128
_CLIPPED_FRACTION = 0.001  # at each end of a numeric target, so that an outlier takes no bits


class UnitTargets(NamedTuple):
    labels: sp.csr_array  # [n, q], with NaN for unknown; no columns for a measurement
    numbers: np.ndarray | None = None  # [n], if `y` is a numeric target


def _find_numeric_column(y: Any) -> np.ndarray | None:
    """Returns `y` as `[n]` floats, if it is one column of numbers and not a categorical."""
    is_declared = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    if y is None or is_declared or sp.issparse(y):
        return None
    is_list = isinstance(y, list | tuple)
    cells = np.fromiter(y, object, len(y)) if is_list else np.asarray(y)
    if cells.ndim != 1 and cells.shape[1:] != (1,):
        return None
    column = pd.Series(cells.ravel())
    is_numeric = pd.api.types.infer_dtype(column) in ("integer", "floating", "mixed-integer-float")
    return column.to_numpy(float, na_value=np.nan) if is_numeric else None


def read_unit_targets(y: Any, row_count: int) -> UnitTargets:
    """Integers with many values may be classes or a numeric target, so they are read as both."""
    y = normalize_container(y)
    if (numbers := _find_numeric_column(y)) is not None:
        validate_row_count(len(numbers), row_count)
        known = numbers[~np.isnan(numbers)]
        assert_all_finite(known, input_name="y")
        values = np.unique(all_gather_rows(np.unique(known)[: _MAX_INTEGER_CLASSES + 1]))
        if len(values) > _MAX_INTEGER_CLASSES or np.any(values % 1):
            return UnitTargets(sp.csr_array((row_count, 0)), numbers)
        if len(values) > _MAX_PLAIN_CLASSES:
            return UnitTargets(read_targets(numbers, row_count).with_unknown, numbers)
    return UnitTargets(read_targets(y, row_count).with_unknown)


def sample_targets(
    seed: Array, targets: UnitTargets, unit_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns this host's indices of sampled labelled rows, and the targets of all hosts' rows."""
    labels, numbers = targets
    support = all_reduce((labels > 0).sum(axis=0, dtype=int))
    matrix = labels[:, np.sort(np.argsort(-support, stable=True)[:_MAX_LABELS])]
    is_known = (matrix != matrix).sum(axis=1) < matrix.shape[1]
    known = np.flatnonzero(is_known if numbers is None else ~np.isnan(numbers))
    if not all_reduce(len(known)):
        raise ValueError('targets="labels" needs labels, and every one in y is unknown')
    rows = known[sample_rows(seed, len(known), unit_count)]
    y = all_gather_rows(to_dense(matrix[rows]))
    frequency = np.nansum(y, axis=0) * safe_divide(1, np.sum(y == y, axis=0))
    # An unknown label is its mean, which attracts no cut.
    y = np.nan_to_num(y - frequency) * safe_divide(1, (frequency * (1 - frequency)) ** _BALANCE)
    if numbers is not None:
        values = all_gather_rows(numbers[rows])
        values = values.clip(*np.quantile(values, [_CLIPPED_FRACTION, 1 - _CLIPPED_FRACTION]))
        # The number weighs as much as all the classes together.
        scale = (y.var(axis=0).sum() ** 0.5 or 1.0) * safe_divide(1, values.std())
        y = np.column_stack([y, (values - values.mean()) * scale]).astype(np.float32)
    if y.shape[1] > _MAX_TARGETS:
        directions = compute_principal_directions(y - y.mean(axis=0), np.ones(y.shape[1], bool))
        y = y @ directions[:_MAX_TARGETS].T
    return rows, y
