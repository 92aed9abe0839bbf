"""A label tree's probabilities and thresholds, from each tree's validation rows."""

import dataclasses

import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import sigmoid
from granjax.classifier.label_tree.model import (
    MIN_CANDIDATES,
    LabelTreeModel,
    compute_path_terms,
    search_beam,
)
from granjax.classifier.thresholds import fit_f1_threshold, should_force_label

_NEWTON_STEPS, _MAX_STEP_SIZE = 12, 2.0
# The Gaussian prior of the coefficients of `compute_path_terms`.
PRIOR_MEAN, _PRIOR_PRECISION = np.array([1.5, -1.7, -0.2, 1, 0]), 3.0


def _fit_logistic_regression(
    terms: np.ndarray, y_true: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    coefficients, identity = PRIOR_MEAN, np.eye(len(terms))
    for _ in range(_NEWTON_STEPS):
        p = sigmoid(coefficients @ terms)
        gradient = terms @ (weights * (p - y_true)) + _PRIOR_PRECISION * (coefficients - PRIOR_MEAN)
        hessian = (terms * (weights * p * (1 - p))) @ terms.T + _PRIOR_PRECISION * identity
        update = np.linalg.solve(hessian, gradient)
        coefficients = coefficients - update / max(abs(update).max() / _MAX_STEP_SIZE, 1)
    return coefficients.astype(np.float32)


def calibrate_model(
    model: LabelTreeModel,
    x: sp.csr_array,
    y: sp.csr_array,
    training_weights: np.ndarray,
    validation_indices: np.ndarray,
    validation_weights: np.ndarray,
) -> tuple[LabelTreeModel, np.ndarray]:
    """Returns `model` with its calibration and threshold, and `[q]` thresholds for macro-F1.

    `validation_indices` is `[trees, h]`, into the rows of the other arguments.
    """
    rows = validation_indices.ravel()
    if not len(rows):
        return model, np.full(y.shape[1], model.threshold, np.float32)
    roots = np.repeat(np.arange(model.tree_count), validation_indices.shape[1])[:, None]
    candidates = search_beam(model.levels, x[rows], roots, MIN_CANDIDATES)
    labels, losses, margins = (array[:, 0] for array in candidates)
    cells = y[rows[:, None], labels.clip(0)].toarray()
    y_true, row_weights = (cells > 0) & (labels >= 0), validation_weights[rows]
    weights = row_weights[:, None] * ((labels >= 0) & ~np.isnan(cells))
    # A validation row's own label must not count toward that label's support.
    supports = np.expm1(model.log_supports)[labels] - y_true * training_weights[rows, None]
    terms = np.stack(compute_path_terms(losses, margins, np.log1p(supports.clip(0))))
    coefficients = _fit_logistic_regression(
        terms.reshape(len(terms), -1), y_true.ravel(), weights.ravel()
    )
    probabilities = sigmoid(np.tensordot(coefficients, terms, 1))

    def append_missed_labels(is_selected: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the selected labels' cells, and a column for the positives outside the beam."""
        mask = is_selected[labels]
        missed_counts = (y[rows] > 0) @ is_selected.astype(np.float32) - (y_true & mask).sum(axis=1)
        return (
            np.column_stack([probabilities, np.zeros(len(rows), np.float32)]),
            np.column_stack([y_true, missed_counts > 0]),
            np.column_stack([weights * mask, missed_counts * row_weights]),
        )

    all_cells = append_missed_labels(np.ones(y.shape[1], bool))
    threshold = fit_f1_threshold(*all_cells)
    has_label = (y > 0).sum(axis=1) > 0
    is_known = has_label | ((y != y).sum(axis=1) == 0)
    labelled_fraction = training_weights @ has_label / max(training_weights @ is_known, 1e-9)
    at_least_one = should_force_label(*all_cells, threshold, labelled_fraction)
    # Most labels have no validation row, so labels of a similar support share a threshold.
    _, bands = np.unique(model.log_supports.astype(int), return_inverse=True)
    by_band = [
        fit_f1_threshold(*append_missed_labels(bands == band)) for band in range(bands.max() + 1)
    ]
    model = dataclasses.replace(
        model, calibration=coefficients, threshold=float(threshold), at_least_one=bool(at_least_one)
    )
    return model, np.array(by_band)[bands]
