"""Scores a classifier on test rows, and a constant predictor as its baseline."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from granjax._utils.arrays import Matrix, is_sparse, pad_to
from granjax.estimators.labels.base import match_labels, unwrap_pipeline
from granjax.estimators.pooled_classifier import PooledClassifier, predict_scored_labels
from granjax.evaluation.metrics import (
    brier_score,
    compute_constant_scores,
    label_scores,
    multilabel_scores,
)
from granjax.evaluation.ranking import (
    average_precision,
    estimate_propensities,
    ndcg_at_k,
    precision_at_k,
    propensity_precision_at_k,
    recall_at_k,
    roc_auc,
)

_TOP_KS = (1, 3, 5)
METRIC_NAMES = {
    "lrap": "LRAP",
    **{f"precision_at_{k}": f"precision at {k}" for k in _TOP_KS},
    **{f"ndcg_at_{k}": f"nDCG at {k}" for k in _TOP_KS},
    **{f"recall_at_{k}": f"recall at {k}" for k in _TOP_KS},
    **{f"propensity_precision_at_{k}": f"PS precision at {k}" for k in _TOP_KS},
    "roc_auc": "ROC-AUC",
    "average_precision": "average precision",
    "micro_f1": "micro-F1",
    "macro_f1": "macro-F1",
    "hamming_loss": "Hamming loss",
    "subset_accuracy": "subset accuracy",
    "brier_score": "Brier score",
}
LOWER_IS_BETTER = ("hamming_loss", "brier_score")
_FLAT_METRICS = [
    "lrap",
    "precision_at_1",
    "precision_at_3",
    "precision_at_5",
    "roc_auc",
    "average_precision",
    "micro_f1",
    "macro_f1",
    "hamming_loss",
    "subset_accuracy",
    "brier_score",
]
# With thousands of labels, means over all cells are 0.000 for any model.
_TREE_METRICS = [
    "lrap",
    "precision_at_1",
    "precision_at_3",
    "precision_at_5",
    "ndcg_at_5",
    "recall_at_5",
    "propensity_precision_at_5",
    "micro_f1",
    "macro_f1",
    "subset_accuracy",
]


@dataclasses.dataclass(frozen=True)
class Assessment:
    """The result of `assess`."""

    scores: dict[str, float]
    constant: dict[str, float]  # the scores of predicting each label's training frequency
    by_label: pd.DataFrame  # precision, recall, F1, support, ROC-AUC and average precision
    row_count: int
    # The display names of the scores that apply to this task, by key.
    shown: dict[str, str] = dataclasses.field(
        default_factory=lambda: {key: METRIC_NAMES[key] for key in _FLAT_METRICS}
    )
    # The mean number of "predicted" and of "actual" positive labels in a row.
    labels_per_row: dict[str, float] = dataclasses.field(default_factory=dict)


class LabelOutcomes(NamedTuple):
    """`[n, labels]` arrays. The model's labels come first, then any that training lacked.

    For a label tree they are sparse, and `y_true` stores nothing in an unknown row.
    """

    y_true: Matrix  # NaN for unknown
    probabilities: Matrix
    predicted: Matrix
    names: list[str]
    is_unknown_row: np.ndarray  # [n]


def _select_applicable_metrics(label_count: int, multilabel: bool, is_tree: bool) -> dict[str, str]:
    """Ranking a row's labels needs several, and a score at k needs more than k."""
    if multilabel and label_count > 1:
        excluded = tuple(f"_at_{k}" for k in _TOP_KS if k >= label_count)
        keys = _TREE_METRICS if is_tree else _FLAT_METRICS
        return {key: METRIC_NAMES[key] for key in keys if not key.endswith(excluded)}
    f1 = {"micro_f1": "F1"} if multilabel else {"macro_f1": "macro-F1"}
    probability_metrics = {key: METRIC_NAMES[key] for key in ("roc_auc", "average_precision")}
    return probability_metrics | f1 | {"subset_accuracy": "accuracy", "brier_score": "Brier score"}


def _compute_probability_scores(
    y_true: Matrix, probabilities: Matrix, propensities: np.ndarray | None
) -> tuple[dict[str, float], pd.DataFrame]:
    """Returns the scores that need no threshold, and the per-label values of the macro averages."""
    by_label = pd.DataFrame(
        {
            "roc_auc": roc_auc(y_true, probabilities, None),
            "average_precision": average_precision(y_true, probabilities, None),
        }
    )
    by_cutoff = {
        "precision": precision_at_k(y_true, probabilities, _TOP_KS),
        "ndcg": ndcg_at_k(y_true, probabilities, _TOP_KS),
        "recall": recall_at_k(y_true, probabilities, _TOP_KS),
        "propensity_precision": np.full(len(_TOP_KS), np.nan)
        if propensities is None
        else propensity_precision_at_k(y_true, probabilities, propensities, _TOP_KS),
    }
    scores = {
        f"{name}_at_{k}": float(score)
        for name, values in by_cutoff.items()
        for k, score in zip(_TOP_KS, values, strict=True)
    }
    brier = float(brier_score(y_true, probabilities))
    return scores | by_label.mean().to_dict() | {"brier_score": brier}, by_label


def compute_outcomes(
    model: PooledClassifier, x: Any, y: Any, label_names: Sequence[str] | None = None
) -> LabelOutcomes:
    """Predicts `x`, and aligns the result with `y` as `assess` does."""
    probabilities = predict_scored_labels(model, x)
    labels, names = match_labels(model, y, probabilities.shape[0], label_names)
    shape, predictions = labels.cells.shape, (probabilities, model.decide(probabilities))
    if is_sparse(probabilities):
        y_true = labels.cells
        padded = [
            sp.csr_array((m.data, m.indices, m.indptr), shape)
            for m in map(sp.csr_array, predictions)
        ]
    else:
        y_true, padded = labels.cells.toarray(), [pad_to(m, *shape) for m in predictions]
        y_true[labels.is_unknown_row] = np.nan
    return LabelOutcomes(y_true, padded[0], padded[1], names, labels.is_unknown_row)


def assess(model: Any, x: Any, y: Any, *, label_names: Sequence[str] | None = None) -> Assessment:
    """Scores a fitted classifier, and a constant predictor as its baseline.

    Labels are matched by name if `y` is a data frame or lists tags, or if `label_names` is given.
    Classes are scored as one-hot labels. A class or a label that training lacked is an extra
    column, which is never predicted. Unknown labels are ignored.

    Args:
      model: a `PooledClassifier`, or a pipeline that ends in one.
      x: `[n, columns]` test rows.
      y: `[n, labels]` binary labels, `[n]` tag lists or `[n]` classes.
      label_names: the column names of `y`.

    Returns:
      An `Assessment`: the dictionaries `scores` and `constant`, the display names of the applicable
      scores in `shown`, and the frame `by_label` with one row for each label.

    Examples:
      >>> x = np.random.default_rng(0).normal(size=(400, 3))
      >>> model = PooledClassifier().fit(x[:300], x[:300] > 0)
      >>> result = assess(model, x[300:], x[300:] > 0)
      >>> result.scores["roc_auc"] > 0.9 > result.constant["roc_auc"]
      True
    """
    model, x = unwrap_pipeline(model, x)
    if not isinstance(model, PooledClassifier):
        raise TypeError(f"assess scores a PooledClassifier, not a {type(model).__name__}")
    *arrays, names, is_unknown_row = compute_outcomes(model, x, y, label_names)
    if is_unknown_row.all():
        raise ValueError("y has no known label to score")
    rows = ~is_unknown_row if is_unknown_row.any() else slice(None)
    y_true, probabilities, predicted = (array[rows] for array in arrays)
    frequency, propensities = pad_to(model.label_frequency_, len(names)), None
    if row_count := model.training_row_count_:
        propensities = np.asarray(estimate_propensities(frequency * row_count, row_count))
    scores, by_label = _compute_probability_scores(y_true, probabilities, propensities)
    sparse_y, ranking = sp.csr_array(y_true), np.broadcast_to(frequency, y_true.shape)
    constant, _ = _compute_probability_scores(sparse_y, ranking, propensities)
    by_label = pd.DataFrame(label_scores(y_true, predicted)._asdict()).join(by_label)
    return Assessment(
        multilabel_scores(y_true, predicted, probabilities) | scores,
        compute_constant_scores(frequency, sparse_y, one_label=not model.multilabel_) | constant,
        by_label.set_axis(pd.Index(names, name="label")),
        len(is_unknown_row),
        _select_applicable_metrics(len(names), model.multilabel_, bool(model.config_.label_tree)),
        {
            "predicted": float(predicted.sum() / y_true.shape[0]),
            "actual": float(by_label["support"].sum() / y_true.shape[0]),
        },
    )


def average_assessments(folds: Sequence[Assessment]) -> Assessment:
    """Averages the scores over `folds`, and sums the supports and row counts."""
    labels = pd.concat([fold.by_label for fold in folds]).groupby("label", sort=False)
    return Assessment(
        pd.DataFrame([fold.scores for fold in folds]).mean().to_dict(),
        pd.DataFrame([fold.constant for fold in folds]).mean().to_dict(),
        labels.mean().assign(support=labels["support"].sum()),
        sum(fold.row_count for fold in folds),
        folds[-1].shown,
        pd.DataFrame([fold.labels_per_row for fold in folds]).mean().to_dict(),
    )


def get_model_sizes(model: PooledClassifier) -> dict[str, int]:
    return {
        "features": len(model.feature_groups_),
        "pooled_features": len(np.unique(model.feature_groups_)),
        "labels": len(model.label_groups_),
        "pooled_labels": model.label_pools_.hierarchy.n_pools,
        "parameters": model.n_parameters_,
    }
