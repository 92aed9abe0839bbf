"""Ranking metrics of `[n, q]` scores.

Each works under `jit` and `vmap`, where the values are not validated. It returns `jax.Array` if
any argument is one, and otherwise computes with NumPy. NaN in `y` is an unknown label, which is
excluded from every ranking. If `y` and `scores` are both SciPy sparse, neither is converted to
dense, and a score that is not stored is 0.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from granjax._utils.arrays import Array, get_namespace, safe_divide, to_dense
from granjax.evaluation.inputs import (
    are_sparse,
    prepare_labels,
    prepare_sparse_labels,
    raise_if_any,
)
from granjax.evaluation.ties import TieGroups, apply_metric

_divide_or_nan = functools.partial(safe_divide, otherwise=np.nan)


def _mean_ignoring_nan(values: Array) -> Array:
    """Averages over the last axis; all-NaN input gives NaN, without a warning."""
    return _divide_or_nan(
        get_namespace(values).nansum(values, axis=-1), (values == values).sum(axis=-1)
    )


def _average_labels(by_label: Array, average: str | None) -> Array:
    if average not in ("macro", None):
        raise ValueError(f"average must be 'macro' or None, not {average!r}")
    return _mean_ignoring_nan(by_label) if average else by_label


def _compute_average_precision(ties: TieGroups) -> Array:
    ranks = get_namespace(ties.known_count).maximum(ties.cumulative_known_count, 1)
    precisions = ties.cumulative_positive_count / ranks
    return _divide_or_nan(
        (ties.positive_count * precisions).sum(axis=1), ties.positive_count.sum(axis=1)
    )


def _compute_roc_auc(ties: TieGroups) -> Array:
    negative_count = 1.0 * (ties.known_count - ties.positive_count)
    higher_positive_count = ties.cumulative_positive_count - ties.positive_count / 2
    ordered_pairs = (negative_count * higher_positive_count).sum(axis=1)
    return _divide_or_nan(
        ordered_pairs, negative_count.sum(axis=1) * ties.positive_count.sum(axis=1)
    )


def lrap(y: Array, scores: Array) -> Array:
    """Computes the label ranking average precision of the rows that have a positive label.

    Tied labels all get the worst rank in their group.

    Args:
        y: `[n, q]` true labels, 0/1 or -1/1, with NaN for unknown.
        scores: `[n, q]` scores, higher for more likely labels, without NaN.

    Returns:
        A scalar in (0, 1]; 1 if no row has a positive label.

    Examples:
        >>> round(float(lrap([[1, 0, 0], [0, 0, 1]], [[0.75, 0.5, 1], [1, 0.2, 0.1]])), 3)
        0.417
    """
    mean = _mean_ignoring_nan(apply_metric(_compute_average_precision, y, scores, axis=1))
    return get_namespace(mean).nan_to_num(mean, nan=1.0)


def _get_cutoffs(ties: TieGroups, k: int | Sequence[int]) -> Array:
    """Returns `[..., 1]` cutoffs, to broadcast against the rankings."""
    cutoffs = get_namespace(ties.positive_count).asarray(k)[..., None]
    raise_if_any(cutoffs < 1, f"k must be at least 1, not {k}")
    return cutoffs


def _sum_top_positives(
    ties: TieGroups, cutoffs: Array, discount_sums: Array | None = None
) -> Array:
    """Counts the positives up to each cutoff. `discount_sums[r]` is the weight of ranks 1 to r."""
    xp, end_ranks = get_namespace(ties.positive_count), ties.cumulative_known_count
    start, end = (
        xp.minimum(ranks, cutoffs[..., None]) for ranks in (end_ranks - ties.known_count, end_ranks)
    )
    weights = end - start if discount_sums is None else discount_sums[end] - discount_sums[start]
    return (weights * (ties.positive_count * safe_divide(1, ties.known_count))).sum(axis=-1)


def _apply_top_k_metric(
    metric: Callable[[TieGroups, Array], Array],
    y: Array,
    scores: Array,
    k: int | Sequence[int],
    gains: Array | None = None,
) -> Array:
    """Returns the mean over rows of `metric(ties, cutoffs)`."""
    if get_namespace(*jax.tree.leaves(k), gains) is jnp:
        scores = jnp.asarray(to_dense(scores))
    by_row = apply_metric(lambda ties: metric(ties, _get_cutoffs(ties, k)), y, scores, 1, gains)
    return _mean_ignoring_nan(by_row)


def _compute_precision(ties: TieGroups, cutoffs: Array) -> Array:
    count = get_namespace(cutoffs).minimum(cutoffs, ties.known_count.sum(axis=1))
    return _divide_or_nan(_sum_top_positives(ties, cutoffs), count)


def _compute_recall(ties: TieGroups, cutoffs: Array) -> Array:
    return _divide_or_nan(_sum_top_positives(ties, cutoffs), ties.positive_count.sum(axis=1))


def _compute_ndcg(ties: TieGroups, cutoffs: Array) -> Array:
    xp, max_rank = get_namespace(cutoffs), ties.known_count.shape[1]
    if xp is np:  # an entry of a sparse ranking may stand for many cells
        max_rank = min(cutoffs.max(), ties.cumulative_known_count.max())
    discount_sums = xp.pad((1 / xp.log2(xp.arange(max_rank) + 2)).cumsum(), (1, 0))
    ideal = discount_sums[xp.minimum(cutoffs, ties.positive_count.sum(axis=1).astype(np.int32))]
    return _divide_or_nan(_sum_top_positives(ties, cutoffs, discount_sums), ideal)


def precision_at_k(y: Array, scores: Array, k: int | Sequence[int] = 1) -> Array:
    """Computes the mean fraction of positives among each row's `k` highest-scoring labels.

    Ties are averaged over all their orderings. A row with fewer than `k` known labels uses those.

    Args:
        y: `[n, q]` true labels, 0/1 or -1/1, with NaN for unknown.
        scores: `[n, q]` scores, higher for more likely labels, without NaN.
        k: One cutoff or a sequence of cutoffs, each at least 1. It may be traced.

    Returns:
        A scalar, or `[len(k)]` for a sequence.

    Examples:
        >>> y, scores = [[1, 0, 0], [0, 1, 1]], [[0.9, 0.5, 0.1], [0.2, 0.7, 0.4]]
        >>> precision_at_k(y, scores, [1, 2]).tolist()
        [1.0, 0.75]
    """
    return _apply_top_k_metric(_compute_precision, y, scores, k)


def recall_at_k(y: Array, scores: Array, k: int | Sequence[int] = 1) -> Array:
    """Computes the mean fraction of a row's positive labels that are among its `k` highest.

    Ties are averaged over all their orderings. Rows without a positive label are excluded.

    Args:
        y: `[n, q]` true labels, 0/1 or -1/1, with NaN for unknown.
        scores: `[n, q]` scores, higher for more likely labels, without NaN.
        k: One cutoff or a sequence of cutoffs, each at least 1. It may be traced.

    Returns:
        A scalar, or `[len(k)]` for a sequence; NaN if no row has a positive label.

    Examples:
        >>> y, scores = [[1, 0, 0], [0, 1, 1]], [[0.9, 0.5, 0.1], [0.2, 0.7, 0.4]]
        >>> recall_at_k(y, scores, [1, 2]).tolist()
        [0.75, 1.0]
    """
    return _apply_top_k_metric(_compute_recall, y, scores, k)


def ndcg_at_k(y: Array, scores: Array, k: int | Sequence[int] = 1) -> Array:
    """Computes the mean normalized discounted cumulative gain of each row's `k` highest labels.

    Rank r has the weight 1 / log2(r + 1). Ties are averaged over all their orderings, and rows
    without a positive label are excluded.

    Args:
        y: `[n, q]` true labels, 0/1 or -1/1, with NaN for unknown.
        scores: `[n, q]` scores, higher for more likely labels, without NaN.
        k: One cutoff or a sequence of cutoffs, each at least 1. It may be traced.

    Returns:
        A scalar, or `[len(k)]` for a sequence; NaN if no row has a positive label.

    Examples:
        >>> round(float(ndcg_at_k([[0, 1, 0]], [[0.9, 0.5, 0.1]], 2)), 3)
        0.631
    """
    return _apply_top_k_metric(_compute_ndcg, y, scores, k)


def estimate_propensities(
    supports: Array, row_count: int, a: float = 0.55, b: float = 1.5
) -> Array:
    """Estimates the probability that a relevant label was annotated, from its frequency.

    The estimate is 1 / (1 + c (support + b)^-a), with c = (log(row_count) - 1) (b + 1)^a.

    Args:
        supports: `[q]`, each label's number of positive training rows.
        row_count: The number of training rows.
        a, b: The parameters of the model; the defaults are the usual ones for a new data set.

    Returns:
        `[q]` propensities in (0, 1].

    Examples:
        >>> estimate_propensities(np.array([1, 1000]), 10_000).round(2).tolist()
        [0.11, 0.77]

    References:
        Jain, Prabhu and Varma (2016), "Extreme multi-label loss functions for recommendation,
        tagging, ranking and other missing label applications".
    """
    xp = get_namespace(supports, row_count)
    scale = xp.maximum(xp.log(row_count) - 1, 0) * (b + 1) ** a
    return 1 / (1 + scale * (xp.asarray(supports) + b) ** -a)


def propensity_precision_at_k(
    y: Array, scores: Array, propensities: Array, k: int | Sequence[int] = 1
) -> Array:
    """Computes the propensity-scored precision at `k`, which rewards finding rare labels.

    Each positive label among a row's `k` highest gains 1 / its propensity. The total gain is
    divided by that of the best possible rankings. Ties are averaged over all their orderings.

    Args:
        y: `[n, q]` true labels, 0/1 or -1/1, with NaN for unknown.
        scores: `[n, q]` scores, higher for more likely labels, without NaN.
        propensities: `[q]` positive numbers, as from `estimate_propensities`.
        k: One cutoff or a sequence of cutoffs, each at least 1. It may be traced.

    Returns:
        A scalar, or `[len(k)]` for a sequence; NaN if no row has a positive label.

    Examples:
        >>> float(propensity_precision_at_k([[1, 1, 0]], [[0.9, 0.5, 0.1]], [1.0, 0.25, 0.5]))
        0.25

    References:
        Jain, Prabhu and Varma (2016), as in `estimate_propensities`.
    """
    propensities = get_namespace(propensities).asarray(propensities)
    if are_sparse(y, scores):
        is_positive = prepare_sparse_labels(y, scores) > 0
    else:
        is_positive = prepare_labels(y, scores)[0]
    if propensities.shape != is_positive.shape[1:]:
        raise ValueError(
            f"propensities has shape {propensities.shape}, expected {is_positive.shape[1:]}"
        )
    raise_if_any(~(propensities > 0), "propensities must be positive")
    gains = 1 / propensities
    actual, ideal = (
        _apply_top_k_metric(_sum_top_positives, y, ranking, k, gains)
        for ranking in (scores, is_positive * gains)
    )
    return _divide_or_nan(actual, ideal)


def roc_auc(y: Array, scores: Array, average: Literal["macro"] | None = "macro") -> Array:
    """Computes the area under each label's ROC curve.

    Args:
        y: `[n, q]` true labels, 0/1 or -1/1, with NaN for unknown.
        scores: `[n, q]` scores, higher for more likely labels, without NaN.
        average: `"macro"` for the mean over labels, or None. Static under `jit`.

    Returns:
        A scalar, or `[q]` with `average=None`. A label without a positive or without a negative
        row has NaN, and is excluded from the mean.

    Examples:
        >>> float(roc_auc([[0], [0], [1], [1]], [[0.1], [0.4], [0.35], [0.8]]))
        0.75
    """
    return _average_labels(apply_metric(_compute_roc_auc, y, scores, axis=0), average)


def average_precision(y: Array, scores: Array, average: Literal["macro"] | None = "macro") -> Array:
    """Computes each label's average precision, without interpolation.

    Args:
        y: `[n, q]` true labels, 0/1 or -1/1, with NaN for unknown.
        scores: `[n, q]` scores, higher for more likely labels, without NaN.
        average: `"macro"` for the mean over labels, or None. Static under `jit`.

    Returns:
        A scalar, or `[q]` with `average=None`. A label without a positive row has NaN, and is
        excluded from the mean.

    Examples:
        >>> round(float(average_precision([[0], [0], [1], [1]], [[0.1], [0.4], [0.35], [0.8]])), 3)
        0.833
    """
    return _average_labels(apply_metric(_compute_average_precision, y, scores, axis=0), average)
