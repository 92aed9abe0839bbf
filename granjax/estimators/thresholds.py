"""Validates, resolves, tunes and applies the `threshold` parameter of `PooledClassifier`."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from granjax._utils.arrays import Matrix, is_sparse
from granjax.classifier.thresholds import apply_thresholds
from granjax.estimators.predictions import select_top_labels
from granjax.evaluation.threshold_tuning import tune_thresholds

type Threshold = float | str | Sequence[float] | np.ndarray | Mapping[Any, float]

_MIN_TUNING_SUPPORT = 10  # a label's own F1 threshold would overfit fewer positive rows
_MAX_LISTED_LABELS = 10


def _parse_label_thresholds(threshold: Any, label_names: list[str]) -> np.ndarray:
    """Returns `[labels]` thresholds, with NaN for the labels that a mapping omits."""
    if isinstance(threshold, Mapping):
        by_name = {str(name): value for name, value in threshold.items()}
        if unknown_names := sorted(by_name.keys() - set(label_names)):
            raise ValueError(f"threshold has the key {unknown_names[0]!r}, which is not a label")
    elif len(threshold) == len(label_names):
        by_name = dict(zip(label_names, threshold, strict=True))
    else:
        raise ValueError(f"threshold has {len(threshold)} values for {len(label_names)} labels")
    for name, value in by_name.items():
        if not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise ValueError(f"the threshold of {name!r} must be from 0 to 1; got {value!r}")
    return np.array([by_name.get(name, np.nan) for name in label_names], float)


def validate_threshold(threshold: Threshold, label_names: list[str], multilabel: bool) -> None:
    """Raises `ValueError` if `threshold` does not match the labels."""
    if isinstance(threshold, Real) or (isinstance(threshold, str) and threshold == "auto"):
        return
    if not multilabel:
        raise ValueError(
            f"threshold={threshold!r} needs binary labels or tags, but y holds classes; "
            'use "auto", or with two classes a number'
        )
    if not isinstance(threshold, str):
        _parse_label_thresholds(threshold, label_names)


def resolve_threshold(
    threshold: Threshold,
    label_names: list[str],
    micro_threshold: float,
    macro_thresholds: ArrayLike | None,
) -> float | np.ndarray:
    """Returns a scalar or `[labels]`, given the thresholds fitted for micro-F1 and macro-F1."""
    if isinstance(threshold, Real):
        return float(threshold)
    if isinstance(threshold, str):
        if threshold == "macro" and macro_thresholds is None:
            raise ValueError(
                'this model is from granjax 0.2 or earlier, and has no thresholds for "macro"; '
                "fit it again, or use tune_threshold with per_label=True"
            )
        return micro_threshold if threshold == "auto" else np.asarray(macro_thresholds)
    return np.nan_to_num(_parse_label_thresholds(threshold, label_names), nan=micro_threshold)


def select_thresholds(
    y_true: sp.csr_array,
    probabilities: sp.csr_array,
    label_names: list[str],
    min_precision: float | None,
    min_recall: float | None,
    per_label: bool,
) -> tuple[float | np.ndarray, list[str]]:
    """Returns the threshold of `tune_threshold`, and the labels that cannot reach its targets."""
    targets = {"min_precision": min_precision, "min_recall": min_recall}
    targets = {name: value for name, value in targets.items() if value is not None}
    for name, value in targets.items():
        if not (isinstance(value, Real) and 0 < float(value) < 1):
            raise ValueError(f"{name} must be above 0 and below 1; got {value!r}")
    description = " and ".join(f"{name}={value}" for name, value in targets.items())
    (common,), (support,) = tune_thresholds(y_true, probabilities, min_precision, min_recall, False)
    if not support or (np.isnan(common) and not targets):
        raise ValueError("y has no positive label that the model can predict")
    if np.isnan(common) and (not per_label or min_precision is None):
        raise ValueError(
            f"no threshold reaches {description} with confidence, given {support:,} positive "
            "labels; lower the target, or pass more rows"
        )
    if not per_label:
        return float(common), []
    tuned = tune_thresholds(y_true, probabilities, min_precision, min_recall, True)
    thresholds, supports = (array[: len(label_names)] for array in tuned)
    is_unreachable = np.isnan(thresholds)
    if not targets:
        return np.where(is_unreachable | (supports < _MIN_TUNING_SUPPORT), common, thresholds), []
    names = [label_names[index] for index in np.flatnonzero(is_unreachable)]
    fallback = common if min_precision is None else 1.0
    if names:
        listed = ", ".join(map(repr, names[:_MAX_LISTED_LABELS]))
        warnings.warn(
            f"{len(names):,} of {len(label_names):,} labels cannot reach {description} with "
            f"confidence on these rows, and get the threshold {fallback:.3g}: {listed}"
            + ", …"
            * (len(names) > _MAX_LISTED_LABELS),
            stacklevel=3,
        )
    return np.where(is_unreachable, fallback, thresholds), names


def build_label_mask(label_indices: np.ndarray, label_count: int) -> sp.csr_array:
    """Returns `[n, labels]` Booleans, which are True at each row's index in `label_indices`."""
    arrays = np.ones(len(label_indices), bool), label_indices, np.arange(len(label_indices) + 1)
    return sp.csr_array(arrays, (len(label_indices), label_count))


def decide_labels(
    probabilities: Matrix, threshold: float | np.ndarray, at_least_one: bool
) -> Matrix:
    """As `apply_thresholds`. Of sparse probabilities, only the stored ones can be predicted."""
    if not is_sparse(probabilities):
        return np.asarray(apply_thresholds(probabilities, threshold, at_least_one))
    values, label_indices = probabilities.data, probabilities.indices
    is_predicted = values >= (
        np.take(threshold, label_indices) if np.ndim(threshold) else threshold
    )
    arrays = is_predicted, label_indices, probabilities.indptr
    decisions = sp.csr_array(arrays, probabilities.shape, copy=True)
    decisions.eliminate_zeros()
    if at_least_one:
        top_indices = select_top_labels(probabilities, 1)[0][:, 0]
        return decisions + build_label_mask(top_indices, probabilities.shape[1])
    return decisions
