"""Scorers: the scores of `assess`, and scikit-learn's for labels that are not encoded as 0/1."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils.metadata_routing import get_routing_for_object

from granjax._utils.limits import MAX_LABELS
from granjax.data.containers import normalize_container
from granjax.estimators.assessment import LOWER_IS_BETTER, METRIC_NAMES, assess
from granjax.estimators.labels.base import (
    LabelClassifier,
    align_predictions,
    match_labels,
    unwrap_pipeline,
)
from granjax.estimators.labels.targets import Targets, read_targets
from granjax.estimators.predictions import densify_predictions
from granjax.estimators.sklearn_private import accepts_sample_weight


class _RowSubsetClassifier(ClassifierMixin, BaseEstimator):
    """Returns a model's predictions for `rows`, as 0/1 labels with the columns of `targets`."""

    def __init__(self, model: Any, targets: Targets, rows: np.ndarray) -> None:
        self.model, self.targets, self.rows, self.classes_ = model, targets, rows, model.classes_

    def predict(self, X: Any) -> np.ndarray:
        predictions = self.model.predict(X)
        if not self.targets.multilabel:
            return predictions[self.rows]
        if isinstance(self.model, LabelClassifier):
            matrix = align_predictions(self.model, self.targets.matrix, predictions)
        else:
            matrix = read_targets(predictions, len(predictions)).matrix
        return densify_predictions(matrix[self.rows]).astype(np.int32)

    def predict_proba(self, X: Any) -> Any:
        probabilities = self.model.predict_proba(X)
        if isinstance(probabilities, list):  # scikit-learn's forests give one array for each label
            return [label_probabilities[self.rows] for label_probabilities in probabilities]
        unseen_count = (
            len(self.targets.names) - probabilities.shape[1] if self.targets.multilabel else 0
        )
        return np.pad(probabilities[self.rows], ((0, 0), (0, max(unseen_count, 0))))


@dataclasses.dataclass(frozen=True)
class _Scorer:
    scoring: Any

    def set_score_request(self, **requests: bool | str | None) -> "_Scorer":
        """As on scikit-learn's scorers: `sample_weight=True` asks for routed weights."""
        return _Scorer(self.scoring.set_score_request(**requests))

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.scoring)

    def _accept_sample_weight(self) -> bool:
        """scikit-learn's searches call this when metadata routing is off."""
        return accepts_sample_weight(self.scoring)

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        model, X = unwrap_pipeline(model, X)
        y = normalize_container(y)
        row_count = y.shape[0] if hasattr(y, "shape") else len(y)
        if isinstance(model, LabelClassifier) and model.multilabel_:
            matrix, names = match_labels(model, y, row_count)
            targets = Targets(matrix, np.arange(len(names)), names, multilabel=True)
        else:
            targets = read_targets(y, row_count, max_classes=MAX_LABELS)
        rows = targets.find_complete_rows()
        if targets.multilabel:
            y = densify_predictions(targets.matrix[rows]).astype(np.int32)
        else:
            y = targets.classes[targets.compute_class_indices()]
        weights = (
            {} if sample_weight is None else {"sample_weight": np.asarray(sample_weight)[rows]}
        )
        return self.scoring(_RowSubsetClassifier(model, targets, rows), X, y, **weights)


@dataclasses.dataclass(frozen=True)
class _AssessmentScorer:
    key: str

    def _accept_sample_weight(self) -> bool:
        return False

    def __call__(self, model: Any, X: Any, y: Any) -> float:
        score = assess(model, X, y).scores[self.key]
        return -score if self.key in LOWER_IS_BETTER else score


def scorer(scoring: Any) -> Any:
    """Creates a scorer for scikit-learn's searches, which takes every form of `y`.

    A key of `assess(...).scores` gives that score of a `PooledClassifier`, negated if it is a loss.
    It ignores unknown cells, and takes no weights.

    scikit-learn's own names, among them "roc_auc" and "average_precision", keep their meaning. Its
    scorers reject strings and tag lists, and count -1 as positive, so they get 0/1 labels. They
    cannot mask single cells, so rows with an unknown label are ignored. The result's
    `set_score_request(sample_weight=True)` requests routed weights.

    Args:
      scoring: a key such as "lrap", or a scikit-learn scorer or its name.

    Returns:
      A callable `(model, X, y, sample_weight=None) -> float`, to pass as `scoring=`.

    Examples:
      >>> from granjax import CMantecClassifier
      >>> x, y = [[0], [1]], [["no", "yes"], ["yes", "no"]]
      >>> scorer("f1_micro")(CMantecClassifier().fit(x, y), x, y)
      1.0
    """
    if not isinstance(scoring, str) or scoring in get_scorer_names():
        return _Scorer(get_scorer(scoring))
    if scoring not in METRIC_NAMES:
        raise ValueError(
            f"scoring must be one of {', '.join(METRIC_NAMES)}, or of "
            f"sklearn.metrics.get_scorer_names(); got {scoring!r}"
        )
    return _AssessmentScorer(scoring)
