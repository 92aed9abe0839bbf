"""Thresholds for a target precision or recall that holds on new rows, or for the best F1."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import safe_divide
from granjax.evaluation.inputs import get_stored_values

# One threshold's bound holds in 97.5% of samples; selecting among all of them costs a little.
_Z_SCORE = 1.96


class TunedThresholds(NamedTuple):
    """One entry for each label, or a single one for all labels together."""

    thresholds: np.ndarray  # NaN where no threshold meets the targets with a true positive
    supports: np.ndarray


def compute_lower_bound(success_counts: np.ndarray, trial_counts: np.ndarray) -> np.ndarray:
    """Returns the lower limit of the Wilson score interval of a binomial proportion."""
    variances = success_counts * (1 - safe_divide(success_counts, trial_counts))
    margins = _Z_SCORE * np.sqrt(variances + _Z_SCORE**2 / 4)
    return (success_counts + _Z_SCORE**2 / 2 - margins) / (trial_counts + _Z_SCORE**2)


def tune_thresholds(
    y: sp.csr_array,
    probabilities: sp.csr_array,
    min_precision: float | None,
    min_recall: float | None,
    per_label: bool,
) -> TunedThresholds:
    """Maximizes recall, precision or F1, whichever is left free by the targets' lower bounds.

    `y` stores NaN for unknown. A probability that is not stored is never predicted.
    """
    labels, supports = get_stored_values(y, probabilities), (y > 0).sum(axis=0)
    segments = probabilities.indices * per_label
    supports = supports if per_label else supports.sum(keepdims=True)
    order = np.lexsort((-probabilities.data, segments))
    order = order[~np.isnan(labels[order])]
    segments, values, is_positive = segments[order], probabilities.data[order], labels[order] > 0
    # A candidate is the last cell of a run of equal probabilities that has a positive cell.
    is_last = (np.diff(segments, append=-1) != 0) | (np.diff(values, append=-1) != 0)
    cumulative_counts, ends = (
        np.cumulative_sum(is_positive, include_initial=True),
        np.flatnonzero(is_last) + 1,
    )
    ends = ends[np.diff(cumulative_counts[ends], prepend=0) > 0]
    starts = segments.searchsorted(segments[ends - 1])
    segments, values = segments[ends - 1], values[ends - 1]
    true_positives, predicted = cumulative_counts[ends] - cumulative_counts[starts], ends - starts

    is_feasible = np.ones(len(ends), bool)
    for target, trial_counts in (min_precision, predicted), (min_recall, supports[segments]):
        if target is not None:
            is_feasible &= compute_lower_bound(true_positives, trial_counts) >= target
    if (min_precision is None) == (min_recall is None):
        objective = true_positives / (predicted + supports[segments])
    else:
        objective = true_positives if min_recall is None else true_positives / predicted
    ranked = np.lexsort((values, -objective))
    ranked = ranked[is_feasible[ranked]]
    tuned_segments, best = np.unique(segments[ranked], return_index=True)
    thresholds = np.full(len(supports), np.nan)
    thresholds[tuned_segments] = values[ranked[best]]
    return TunedThresholds(thresholds, supports)
