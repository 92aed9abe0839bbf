"""The base of the classifiers: reads `y`, encodes predictions like it, and scores by name."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from granjax._utils.arrays import Matrix, is_sparse, to_dense
from granjax._utils.limits import MAX_CLASSES
from granjax.data.label_matrix import LabelMatrix
from granjax.data.tags import build_tag_lists, build_tag_matrix
from granjax.estimators.labels.label_input import LabelInput, read_label_input
from granjax.estimators.labels.targets import (
    Targets,
    build_class_matrix,
    infer_label_encoding,
    read_classes,
    read_targets,
    validate_row_count,
)
from granjax.estimators.names import find_label_order, get_column_names
from granjax.estimators.predictions import densify_predictions


def _resolve_column_name(y: Any, names: Sequence[str] | None, default: str) -> list[str]:
    if names is None:
        name = getattr(y, "name", None)
        names = get_column_names(y) or [name if isinstance(name, str) else default]
    if len(names) != 1:
        raise ValueError(
            f"label_names has {len(names)} names, but y is one column of classes or tags"
        )
    return [str(name) for name in names]


def build_label_classes(label_count: int) -> np.ndarray:
    """scikit-learn's scorers take `[0]` or `[0, 1]` for the classes of a single label."""
    return np.arange(label_count) if label_count > 2 else np.tile([0, 1], (label_count, 1))


class LabelClassifier(ClassifierMixin):
    """Base of the classifiers: `y` is `[n, labels]` binary labels, `[n]` tag lists or classes."""

    predict: Any
    predict_proba: Any
    # Defaults for the model files that lack them.
    label_encoding_: np.ndarray | None = None  # the negative and positive value, unless 0 and 1
    class_threshold_: float | None = None  # an explicit threshold for the second of two classes
    tags_: list[Any] | None = None  # the original tag objects, if `y` had tag lists
    list_syntax_: str | None = None  # the syntax of a tag list in a file's cell
    has_sparse_labels_: bool = False  # whether `y` was a sparse matrix

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = True
        return tags

    def _fit_labels(
        self, y: Any, row_count: int, names: Sequence[str] | None, max_classes: int = MAX_CLASSES
    ) -> Targets:
        """Reads the training `y`, and sets the fitted label attributes."""
        label_input = read_label_input(y)
        targets = read_targets(label_input, row_count, names, max_classes=max_classes)
        source, y = y, label_input.y
        is_nested = isinstance(y, list) and not targets.tags
        dtype = getattr(np.asarray(y[0]) if is_nested else y, "dtype", None)
        is_numeric = isinstance(dtype, np.dtype) and dtype.kind in "iuf"
        self.label_dtype_ = str(dtype) if is_numeric else "int8"
        self.label_names_, self.multilabel_ = targets.names, targets.multilabel
        self.label_encoding_ = self.class_threshold_ = self.list_syntax_ = None
        self.tags_, self.has_sparse_labels_ = targets.tags, is_sparse(y)
        if targets.tags:
            self.classes_ = build_label_classes(len(targets.tags))
            self.label_columns_ = _resolve_column_name(source, names, "tags")
            self.list_syntax_ = label_input.list_syntax
        elif targets.multilabel:
            self.classes_ = build_label_classes(len(targets.names))
            self.label_columns_ = targets.names
            self.label_encoding_ = infer_label_encoding(y)
        else:
            self.classes_ = targets.classes
            self.label_columns_ = _resolve_column_name(source, names, "class")
        return targets

    def _encode_decisions(self, decisions: Matrix) -> Matrix:
        """Converts `[n, labels]` decisions to the training labels' encoding, or to tag lists."""
        if self.tags_:
            return build_tag_lists(decisions, self.tags_)
        if not self.has_sparse_labels_:
            decisions = densify_predictions(decisions)
        if self.label_encoding_ is None:
            return decisions.astype(self.label_dtype_, copy=False)
        negative, positive = self.label_encoding_
        return np.where(decisions, positive, negative)

    def _select_classes(self, probabilities: Matrix) -> np.ndarray:
        """Converts `[n, classes]` probabilities to `[n]` indices into `classes_`."""
        if self.class_threshold_ is None:
            return probabilities.argmax(axis=1)
        return (to_dense(probabilities)[:, 1] >= self.class_threshold_).astype(np.intp)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Computes the subset accuracy over the known labels.

        Args:
          X: `[n, columns]`, with the columns seen in `fit`.
          y: `[n, labels]` in any label encoding, `[n]` tag lists or `[n]` classes. Labels are
            matched by name, and a row without any known label is ignored.
          sample_weight: `[n]` weights.

        Returns:
          The weighted fraction of rows in which every known label is predicted correctly.

        References:
          docs/labels.md, "Scores".
        """
        predictions = self.predict(X)
        (y_true, is_unknown_row), _ = match_labels(self, y, predictions.shape[0])
        errors = abs(y_true - align_predictions(self, y_true, predictions))
        error_counts = (errors > 0).sum(axis=1)
        weights = ~is_unknown_row * (1 if sample_weight is None else np.asarray(sample_weight))
        return float(np.average(error_counts == 0, weights=weights))

    def predict_frame(self, X: Any, probabilities: bool = False) -> pd.DataFrame:
        """Predicts into a data frame whose columns have the label names.

        Args:
          X: `[n, columns]`, with the columns seen in `fit`.
          probabilities: whether to call `predict_proba` instead of `predict`.

        Returns:
          An `[n, labels]` frame, or `[n, 1]` of predicted tag lists or classes. It has the index of
          `X`, if that is a pandas data frame.
        """
        values = self.predict_proba(X) if probabilities else self.predict(X)
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(
            densify_predictions(values),
            index,
            self.label_names_ if probabilities else self.label_columns_,
        )


def match_labels(
    model: LabelClassifier, y: Any, row_count: int, names: Sequence[str] | None = None
) -> tuple[LabelMatrix, list[str]]:
    """Returns the labels in `y`, and their names: the model's labels, then unseen ones."""
    if not model.multilabel_:
        with warnings.catch_warnings():  # few test rows may well have a class each
            warnings.filterwarnings("ignore", "The number of unique classes")
            classes, class_indices = read_classes(y, row_count)
        are_numeric = {classes.dtype.kind, model.classes_.dtype.kind} <= set("biuf")
        fitted_classes = model.classes_.tolist() if are_numeric else model.label_names_
        actual_classes = classes.tolist() if are_numeric else list(map(str, classes))
        index_by_class = {
            value: index
            for index, value in enumerate(dict.fromkeys([*fitted_classes, *actual_classes]))
        }
        class_indices = np.array([*map(index_by_class.get, actual_classes), -1])[class_indices]
        matrix = build_class_matrix(class_indices, len(index_by_class))
        unseen_classes = list(index_by_class)[len(fitted_classes) :]
        return matrix, [*model.label_names_, *map(str, unseen_classes)]
    y, list_syntax = read_label_input(y, model.list_syntax_)
    if list_syntax:
        validate_row_count(len(y), row_count)
        matrix, tags = build_tag_matrix(y, model.label_names_)
        return matrix, list(map(str, tags))
    if np.ndim(y) == 1:
        y = np.asarray(y)[:, None]
    targets = read_targets(LabelInput(y), row_count, names, allow_classes=False)
    order = find_label_order(targets.names, model.label_names_)
    unseen = [targets.names[index] for index in order[len(model.label_names_) :]]
    return targets.labels.select_labels(order), [*model.label_names_, *unseen]


def align_predictions(
    model: LabelClassifier, y_true: sp.csr_array, predictions: Matrix
) -> sp.csr_array:
    """Converts the result of `predict` to a 0/1 matrix with the columns of `y_true`."""
    names = model.label_names_ if model.multilabel_ else None
    (predicted, _), _ = match_labels(model, predictions, predictions.shape[0], names)
    predicted.resize(y_true.shape)
    return predicted


def get_final_estimator(model: Any) -> Any:
    """Returns the last step of a pipeline, or any other `model` itself."""
    return get_final_estimator(model.steps[-1][1]) if hasattr(model, "steps") else model


def unwrap_pipeline(model: Any, X: Any) -> tuple[Any, Any]:
    """Returns a pipeline's final estimator, and `X` as transformed by the earlier steps."""
    # Imported lazily: it loads much of SciPy, which prediction does not need.
    from sklearn.pipeline import Pipeline

    while isinstance(model, Pipeline):
        model, X = model[-1], model[:-1].transform(X) if len(model) > 1 else X
    return model, X
