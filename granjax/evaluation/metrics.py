"""Multi-label metrics of `[n, q]` decisions and probabilities.

Each works under `jit` and `vmap`, where the values are not validated. It returns `jax.Array` if
any argument is one, and otherwise computes with NumPy. NaN in `y` is an unknown label, which is
excluded. If `y` and the predictions are both SciPy sparse, neither is converted to dense.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import Array, get_namespace, is_sparse, safe_divide, to_dense
from granjax.evaluation.inputs import (
    are_sparse,
    get_stored_values,
    prepare_labels,
    prepare_sparse_labels,
    raise_if_any,
    to_positive_mask,
)
from granjax.evaluation.ranking import lrap


class LabelScores(NamedTuple):
    """Per-label scores, `[q]` each. A ratio with a zero denominator is 0."""

    precision: Array
    recall: Array
    f1: Array
    support: Array


def _sum_sparse_cells(y: Array, values: Array, axis: int) -> tuple[Array, ...]:
    """As `_count_outcomes` for any `values`: the positive cells' sum, the known cells' squares."""
    y = prepare_sparse_labels(y, values)
    is_unknown, stored_values = np.isnan(y.data), get_stored_values(values, y).astype(float)
    terms = stored_values * ~is_unknown, stored_values**2 * is_unknown, ~is_unknown, is_unknown
    positive_sum, unknown_squares, support, unknown_count = (
        sp.csr_array((term, y.indices, y.indptr), y.shape).sum(axis=axis) for term in terms
    )
    if is_sparse(values):
        squares = sp.csr_array(values, dtype=float).power(2).sum(axis=axis)
    else:
        squares = values[0].astype(float) ** 2
        squares = squares.sum() if axis else squares * y.shape[0]
    return positive_sum, squares - unknown_squares, support, y.shape[axis] - unknown_count


def _get_distinct_cells(values: Array) -> Array:
    """Returns the stored values of a sparse matrix, or the row of a broadcast array."""
    return values.tocsr().data if is_sparse(values) else values[0]


def _count_outcomes(y: Array, predicted: Array, axis: int = 0) -> tuple[Array, ...]:
    """Counts true positives, predicted positives, positives and known cells along `axis`."""
    if are_sparse(y, predicted):
        to_positive_mask(_get_distinct_cells(predicted), "predicted")
        is_predicted = (
            predicted > 0
            if is_sparse(predicted)
            else np.broadcast_to(predicted[0] > 0, predicted.shape)
        )
        return _sum_sparse_cells(y, is_predicted, axis)
    y, is_known, predicted = prepare_labels(y, to_positive_mask(predicted, "predicted"))
    return tuple(mask.sum(axis=axis) for mask in (y & predicted, predicted & is_known, y, is_known))


def _count_errors(y: Array, predicted: Array) -> tuple[Array, Array]:
    """Returns each row's counts of incorrect cells and of known cells."""
    true_positives, predicted_positives, support, known_count = _count_outcomes(y, predicted, 1)
    return predicted_positives + support - 2 * true_positives, known_count


def label_scores(y: Array, predicted: Array) -> LabelScores:
    """Computes the precision, recall, F1 and support of each label.

    Args:
        y: `[n, q]` true labels, 0/1 or -1/1, with NaN for unknown.
        predicted: `[n, q]` predicted labels, 0/1 or -1/1.

    Returns:
        A named tuple of `precision`, `recall`, `f1` and `support`, `[q]` each. A ratio with a
        zero denominator is 0.

    Examples:
        >>> label_scores([[1, 0], [1, 1]], [[1, 0], [0, 1]]).recall.tolist()
        [0.5, 1.0]
    """
    true_positives, predicted_positives, support, _ = _count_outcomes(y, predicted)
    f1 = safe_divide(2 * true_positives, predicted_positives + support)
    return LabelScores(
        safe_divide(true_positives, predicted_positives),
        safe_divide(true_positives, support),
        f1,
        support,
    )


def micro_f1(y: Array, predicted: Array) -> Array:
    """Computes the F1 score of all known cells together.

    Args:
        y: `[n, q]` true labels, 0/1 or -1/1, with NaN for unknown.
        predicted: `[n, q]` predicted labels, 0/1 or -1/1.

    Returns:
        A scalar in [0, 1]; 0 if no cell is positive or predicted.

    Examples:
        >>> float(micro_f1([[1, 0], [1, 1]], [[1, 0], [0, 1]]))
        0.8
    """
    true_positives, predicted_positives, support, _ = _count_outcomes(y, predicted)
    return safe_divide(2 * true_positives.sum(), predicted_positives.sum() + support.sum())


def macro_f1(y: Array, predicted: Array) -> Array:
    """Computes the mean F1 score of the labels that have a known cell.

    Args:
        y: `[n, q]` true labels, 0/1 or -1/1, with NaN for unknown.
        predicted: `[n, q]` predicted labels, 0/1 or -1/1.

    Returns:
        A scalar in [0, 1]. A label that is neither positive nor predicted in any row scores 0.

    Examples:
        >>> round(float(macro_f1([[1, 0], [1, 1]], [[1, 0], [0, 1]])), 3)
        0.833
    """
    is_scored = _count_outcomes(y, predicted)[3] > 0
    return safe_divide(label_scores(y, predicted).f1.sum(), is_scored.sum())


def hamming_loss(y: Array, predicted: Array) -> Array:
    """Computes the fraction of known cells that are predicted incorrectly.

    Args:
        y: `[n, q]` true labels, 0/1 or -1/1, with NaN for unknown.
        predicted: `[n, q]` predicted labels, 0/1 or -1/1.

    Returns:
        A scalar in [0, 1]; lower is better.

    Examples:
        >>> float(hamming_loss([[1, 0], [1, 1]], [[1, 0], [0, 1]]))
        0.25
    """
    error_count, known_count = _count_errors(y, predicted)
    return safe_divide(error_count.sum(), known_count.sum())


def subset_accuracy(y: Array, predicted: Array) -> Array:
    """Computes the fraction of rows whose known labels are all predicted correctly.

    Args:
        y: `[n, q]` true labels, 0/1 or -1/1, with NaN for unknown.
        predicted: `[n, q]` predicted labels, 0/1 or -1/1.

    Returns:
        A scalar in [0, 1]. Rows without a known label are excluded.

    Examples:
        >>> float(subset_accuracy([[1, 0], [1, 1]], [[1, 0], [0, 1]]))
        0.5
    """
    error_count, known_count = _count_errors(y, predicted)
    is_scored = known_count > 0
    return safe_divide(((error_count == 0) & is_scored).sum(), is_scored.sum())


def _validate_probabilities(values: Array) -> None:
    raise_if_any(~((values >= 0) & (values <= 1)), "probabilities must be from 0 to 1")


def brier_score(y: Array, probabilities: Array) -> Array:
    """Computes the mean squared error of the probabilities over the known cells.

    Args:
        y: `[n, q]` true labels, 0/1 or -1/1, with NaN for unknown.
        probabilities: `[n, q]` predicted probabilities, in [0, 1].

    Returns:
        A scalar in [0, 1]; lower is better.

    Examples:
        >>> float(brier_score([[1, 0]], [[0.5, 0.0]]))
        0.125
    """
    if are_sparse(y, probabilities):
        _validate_probabilities(_get_distinct_cells(probabilities))
        positive_sum, squares, support, known_count = _sum_sparse_cells(y, probabilities, 0)
        return safe_divide((support - 2 * positive_sum + squares).sum(), known_count.sum())
    y, is_known, probabilities = prepare_labels(y, probabilities)
    _validate_probabilities(probabilities)
    errors = get_namespace(y).where(y, 1 - probabilities, probabilities * is_known)
    return safe_divide((errors**2).sum(), is_known.sum())


def multilabel_scores(y: Array, predicted: Array, scores: Array) -> dict[str, Any]:
    """Computes LRAP, micro-F1, macro-F1, Hamming loss and subset accuracy.

    Args:
        y: `[n, q]` true labels, 0/1 or -1/1, with NaN for unknown.
        predicted: `[n, q]` predicted labels, 0/1 or -1/1.
        scores: `[n, q]` scores, higher for more likely labels, without NaN.

    Returns:
        Scalars under the keys `lrap`, `micro_f1`, `macro_f1`, `hamming_loss` and
        `subset_accuracy`: `jax.Array` if any argument is one, and otherwise `float`.

    Examples:
        >>> multilabel_scores([[1, 0]], [[1, 1]], [[0.9, 0.6]])["hamming_loss"]
        0.5
    """
    is_jax = get_namespace(y, predicted, scores) is jnp
    if is_jax:  # every metric reads `y`, so all of them then compute with JAX
        y = jnp.asarray(to_dense(y))
    results = {
        "lrap": lrap(y, scores),
        "micro_f1": micro_f1(y, predicted),
        "macro_f1": macro_f1(y, predicted),
        "hamming_loss": hamming_loss(y, predicted),
        "subset_accuracy": subset_accuracy(y, predicted),
    }
    return results if is_jax else {name: float(value) for name, value in results.items()}


def compute_constant_scores(
    frequency: Array, y: Array, one_label: bool = False
) -> dict[str, float]:
    """Returns the scores on `y` of a baseline that knows only the `[q]` training frequencies.

    It ranks labels by `frequency`. For Hamming loss and subset accuracy it predicts each label's
    majority value; for F1, the most frequent labels, as many as maximize the training micro-F1.
    With `one_label`, as for classes, it always predicts only the most frequent label.
    """
    order = np.argsort(-frequency, kind="stable")
    f1_by_count = np.cumsum(frequency[order]) / (np.arange(1, len(order) + 1) + frequency.sum())
    f1_decisions = np.isin(np.arange(len(order)), order[: f1_by_count.argmax() + 1])
    majority_decisions = frequency > 0.5
    if one_label:
        majority_decisions = f1_decisions = np.arange(len(order)) == order[0]
    ranking, majority_decisions, f1_decisions = (
        np.broadcast_to(row, y.shape) for row in (frequency, majority_decisions, f1_decisions)
    )
    f1_scores = {
        "micro_f1": float(micro_f1(y, f1_decisions)),
        "macro_f1": float(macro_f1(y, f1_decisions)),
    }
    return multilabel_scores(y, majority_decisions, ranking) | f1_scores
