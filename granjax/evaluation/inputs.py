"""Validation of the metrics' arguments, and their conversion to boolean masks."""

import jax
import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import Array, get_namespace, is_sparse, is_traced, to_dense


def raise_if_any(is_invalid: Array, message: str) -> None:
    """Raises `ValueError` if any entry is true. Traced input is not validated."""
    # Only this one boolean leaves the device, explicitly, which `jax.transfer_guard` allows.
    if not is_traced(has_invalid := is_invalid.any()) and jax.device_get(has_invalid):
        raise ValueError(message)


def to_positive_mask(labels: Array, name: str) -> Array:
    """Converts 0/1 or -1/1 labels to booleans; `name` is the parameter's, for errors."""
    labels = get_namespace(labels).asarray(to_dense(labels))
    if labels.dtype == bool:
        return labels
    message = f"{name} must hold 0/1 or -1/1; threshold probabilities or encode strings first"
    if labels.dtype.kind in "SU":
        raise ValueError(message)
    raise_if_any((labels != 0) & (labels != 1) & (labels != -1), message)
    return labels > 0


def _validate_shapes(y: Array, predictions: Array) -> None:
    if y.ndim != 2 or y.shape != predictions.shape:
        raise ValueError(
            f"expected two [rows, labels] arrays, got {y.shape} and {predictions.shape}"
        )


def prepare_labels(y: Array, predictions: Array) -> tuple[Array, Array, Array]:
    """Returns `y`'s masks of positive and known cells, and `predictions`, in one namespace."""
    xp = get_namespace(y, predictions)
    y, predictions = get_namespace(y).asarray(to_dense(y)), xp.asarray(to_dense(predictions))
    _validate_shapes(y, predictions)
    is_known = y == y
    if y.dtype.kind in "fOV":  # bfloat16 has the kind V
        y = get_namespace(y).where(is_known, y, 0)
    return xp.asarray(to_positive_mask(y, "y")), xp.asarray(is_known), predictions


def are_sparse(y: Array, predictions: Array) -> bool:
    """Returns whether `y` is sparse, and `predictions` are sparse or one broadcast row."""
    is_broadcast = isinstance(predictions, np.ndarray) and predictions.strides[:1] == (0,)
    return is_sparse(y) and y.shape[0] > 0 and (is_sparse(predictions) or is_broadcast)


def prepare_sparse_labels(y: Array, predictions: Array) -> sp.csr_array:
    """Returns a copy of `y` that stores only 1 for positive and NaN for unknown."""
    _validate_shapes(y, predictions)
    cells = sp.csr_array(y, dtype=np.float32, copy=True)
    cells.sum_duplicates()
    is_known = cells.data == cells.data
    cells.data[is_known] = to_positive_mask(cells.data[is_known], "y")
    cells.eliminate_zeros()
    return cells


def get_stored_values(matrix: Array, pattern: sp.csr_array) -> np.ndarray:
    """Returns the values of a sparse or dense `matrix` at the stored cells of `pattern`."""
    if not pattern.nnz:
        return np.zeros(0, matrix.dtype)
    rows = np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))
    return np.asarray(
        (sp.csr_array(matrix) if is_sparse(matrix) else matrix)[rows, pattern.indices]
    )
