"""Finds the cells of `y` that are most likely mislabelled, from out-of-fold probabilities."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.special import logit
from sklearn.base import clone

from granjax._utils.arrays import Matrix, is_sparse
from granjax._utils.limits import MAX_LABELS
from granjax.data.containers import normalize_container
from granjax.data.duplicates import find_split_groups
from granjax.data.table import Table
from granjax.estimators.base import read_training_table
from granjax.estimators.labels.base import get_final_estimator, unwrap_pipeline
from granjax.estimators.labels.targets import Targets, read_targets
from granjax.estimators.pooled_classifier import PooledClassifier, predict_scored_labels
from granjax.estimators.sklearn_private import index_rows
from granjax.evaluation.inputs import get_stored_values
from granjax.evaluation.splits import stratified_folds

_MIN_PROBABILITY = 1e-7  # keeps logits finite


class Fold(NamedTuple):
    """A fold's test rows, and the classifier that was fitted on the other rows."""

    rows: np.ndarray  # [m] indices
    probabilities: Matrix  # [m, labels]
    frequency: np.ndarray  # [labels], in the training rows
    classifier: PooledClassifier
    x: Any  # [m, columns], the classifier's input


def rank_cells(y: sp.csr_array, probabilities: Matrix, frequency: np.ndarray) -> pd.DataFrame:
    """Returns the frame of `find_label_errors` unsorted, with each cell's `evidence` of an error.

    By Bayes' rule, the log odds of an error are a constant plus `logit(p)` for a negative cell. For
    a positive cell the term is `-logit(p)` if every cell flips equally often, and otherwise
    `logit(frequency) - logit(p)` if errors follow each label's frequency. The evidence takes the
    mean of the two, since either ranks poorly under the other's errors.
    """
    cells = sp.csr_array((y > 0) + sp.csr_array(probabilities > 0.5))
    rows, labels = cells.nonzero()
    given, values = get_stored_values(y, cells), get_stored_values(probabilities, cells)
    bounded = values.astype(float)
    if is_sparse(probabilities):  # a label outside the beam may be as probable as the last inside
        stored = np.where(probabilities.data > 0, probabilities.data, 1)
        bounded = np.maximum(bounded, np.minimum.reduceat(stored, probabilities.indptr[:-1])[rows])
    logits = logit(bounded.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
    prior_logits = logit(frequency[labels].astype(float).clip(0, 1 - _MIN_PROBABILITY))
    evidence = np.where(given > 0, prior_logits / 2 - logits, logits)
    columns = {"row": rows, "label": labels, "given": given, "probability": values}
    frame = pd.DataFrame(columns | {"evidence": evidence})
    return frame[(given == 0) | ((given > 0) & (logits < prior_logits))].astype({"given": int})


def _select_rows(X: Any, rows: np.ndarray) -> Any:
    return X.select_rows(rows) if isinstance(X, Table) else index_rows(X, rows)


def _find_groups(model: Any, X: Any, groups: np.ndarray | None) -> np.ndarray | None:
    """Joins duplicates to `groups`, since a duplicate in the training rows hides a wrong label."""
    classifier = get_final_estimator(model)
    try:
        table = read_training_table(classifier, X)
        return find_split_groups(table, model.column_kinds if model is classifier else None, groups)
    except (TypeError, ValueError):
        if model is classifier:
            raise
        return groups  # the first step of a pipeline may take input that is not a table


def predict_folds(
    model: Any, X: Any, targets: Targets, fold_count: int, groups: ArrayLike | None
) -> Iterator[Fold]:
    cells, is_unknown_row = targets.labels
    known_rows, label_count = np.flatnonzero(~is_unknown_row), cells.shape[1]
    groups = None if groups is None else np.asarray(groups)[known_rows]
    for fold in stratified_folds(cells[known_rows], fold_count, groups=groups):
        training, test = (known_rows[indices] for indices in fold)
        x_training, x_test = _select_rows(X, training), _select_rows(X, test)
        fold_model, y = clone(model), cells[training]
        get_final_estimator(fold_model).set_params(threshold="auto")  # others may need label names
        fold_model.fit(x_training, y if targets.multilabel else y.indices)
        classifier, x_test = unwrap_pipeline(fold_model, x_test)
        probabilities = predict_scored_labels(classifier, x_test)
        frequency = classifier.label_frequency_
        if not targets.multilabel:  # the training rows may lack a class
            columns = sp.eye_array(label_count, format="csr")[classifier.classes_]
            probabilities, frequency = probabilities @ columns, frequency @ columns
        yield Fold(test, probabilities, frequency, classifier, x_test)


def _explain_cells(
    fold: Fold, cells: pd.DataFrame, names: list[str], reason_count: int
) -> pd.DataFrame:
    """Adds `top_label` and `reasons` to cells from `rank_cells`, by the fold's classifier."""
    classifier = fold.classifier
    reasons: list[list[Any]] = [[] for _ in range(len(cells))]
    labels = range(len(names)) if classifier.multilabel_ else classifier.classes_.tolist()
    rows = cells["row"].to_numpy()
    for label, indices in cells.groupby("label").indices.items():
        if label in labels:  # else the training rows lack this class
            x = _select_rows(fold.x, rows[indices])
            frame = classifier.reasons(x, labels.index(int(label)), n=reason_count)
            for index, row_reasons in zip(indices, frame["reasons"], strict=True):
                reasons[index] = row_reasons
    top_indices = fold.probabilities[rows].argmax(axis=1) if len(rows) else []
    top_labels = [names[index] for index in top_indices]
    return cells.assign(top_label=top_labels, reasons=pd.Series(reasons, cells.index, object))


def find_label_errors(
    model: Any,
    X: Any,
    y: Any,
    *,
    n_folds: int = 5,
    groups: ArrayLike | None = None,
    label_names: Sequence[str] | None = None,
    max_errors: int | None = None,
    n_reasons: int = 0,
) -> pd.DataFrame:
    """Lists the labels that are most likely wrong or missing, worst first.

    Each row is predicted by a clone of `model` that was fitted without it. A label that is off is
    listed if its probability exceeds 0.5. One that is on is listed if its probability is below its
    frequency, so that the row's features are evidence against it. Of classes, only a row's given
    class is listed. Unknown labels are never listed.

    Args:
      model: a `PooledClassifier`, or a pipeline that ends in one. It need not be fitted, and is
        not changed.
      X: `[n, columns]` rows, as for `fit`.
      y: `[n, labels]` binary labels, `[n]` tag lists or `[n]` classes.
      n_folds: the number of folds, and so of fits.
      groups: `[n]` group ids. Each group stays in one fold, and so do duplicate rows.
      label_names: the column names of `y`.
      max_errors: the maximum number of rows in the result.
      n_reasons: if positive, the result also has the row's most probable label as `top_label`, and
        this many `reasons` for `probability`, as in `PooledClassifier.reasons`.

    Returns:
      A frame with the columns `row` (the position from 0), `label`, `given` (1 or 0) and the
      out-of-fold `probability`.

    Examples:
      >>> x = np.random.default_rng(0).normal(size=(300, 2))
      >>> y = x > 0
      >>> y[x[:, 1].argmax(), 1] = False
      >>> worst = find_label_errors(PooledClassifier(), x, y, n_folds=3).iloc[0]
      >>> bool(worst["row"] == x[:, 1].argmax()), worst["label"], int(worst["given"])
      (True, 'y1', 0)
    """
    if not isinstance(classifier := get_final_estimator(model), PooledClassifier):
        raise TypeError(f"model must be a PooledClassifier, not a {type(classifier).__name__}")
    if not (max_errors is None or (isinstance(max_errors, Integral) and max_errors > 0)):
        raise ValueError(f"max_errors must be a positive integer or None; got {max_errors!r}")
    if not (isinstance(n_reasons, Integral) and n_reasons >= 0):
        raise ValueError(f"n_reasons must be a nonnegative integer; got {n_reasons!r}")
    X = normalize_container(X)
    row_count = X.row_count if isinstance(X, Table) else X.shape[0] if is_sparse(X) else len(X)
    if groups is not None and np.shape(groups) != (row_count,):
        raise ValueError(f"groups has shape {np.shape(groups)}, expected ({row_count},) to match X")
    targets, frames = read_targets(y, row_count, label_names, max_classes=MAX_LABELS), []

    def select_worst(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.sort_values(["evidence", "row"], ascending=[False, True])[:max_errors]

    groups = _find_groups(model, X, None if groups is None else np.asarray(groups))
    for fold in predict_folds(model, X, targets, n_folds, groups):
        frame = rank_cells(targets.labels.cells[fold.rows], fold.probabilities, fold.frequency)
        frame = select_worst(frame if targets.multilabel else frame[frame["given"] == 1])
        frame = _explain_cells(fold, frame, targets.names, n_reasons) if n_reasons else frame
        frames.append(frame.assign(row=fold.rows[frame["row"]]))
    frame = select_worst(pd.concat(frames))
    names = np.array(targets.names, object)[frame["label"]]
    return frame.assign(label=names).drop(columns="evidence").reset_index(drop=True)
