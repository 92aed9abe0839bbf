"""`ELMClassifier`: a supervised Extreme Learning Machine for classes and labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from granjax._utils.arrays import safe_divide
from granjax._utils.limits import MAX_DENSE_CELLS, check_limit
from granjax._utils.signed_labels import to_signed_labels
from granjax.estimators.elm_base import ELMEstimator
from granjax.estimators.labels.base import LabelClassifier
from granjax.estimators.sklearn_private import validate_parameters


class ELMClassifier(LabelClassifier, ELMEstimator):
    """Classification by random hidden units and a ridge output layer on targets of ±1.

    The parameters and attributes are those of `ELMRegressor`. A row without a known label is left
    out, and another unknown label is replaced by that label's mean.

    Examples:
      >>> x = np.linspace(-1, 1, 50)[:, None]
      >>> ELMClassifier(50).fit(x, abs(x[:, 0]) > 0.5).predict([[0.0], [0.9]]).tolist()
      [False, True]

    References:
      Carneros et al. (2012), Section 2.1.
    """

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        feature_names: Sequence[str] | None = None,
        label_names: Sequence[str] | None = None,
    ) -> "ELMClassifier":
        """Fits `[n, columns]` to `[n]` classes, tag lists or `[n, labels]`, and returns itself."""
        validate_parameters(self)
        table = self._read_training_table(X, feature_names)
        labels = self._fit_labels(y, table.row_count, label_names).with_unknown
        check_limit(labels.shape[0] * labels.shape[1], MAX_DENSE_CELLS, "rows × labels for an ELM")
        signs = to_signed_labels(labels)
        rows = np.flatnonzero(signs.any(axis=1))
        means = safe_divide(signs.sum(axis=0), abs(signs).sum(axis=0), otherwise=-1)
        self._fit_targets(table, np.where(signs, signs, means.astype(np.float32))[rows], rows)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Returns `[n, labels]` scores, positive for yes; for two classes, `[n]` for the second."""
        outputs = self._compute_outputs(X)
        return outputs[:, 1] if outputs.shape[1] == 2 and not self.multilabel_ else outputs

    def predict(self, X: Any) -> np.ndarray:
        """Returns classes, tag lists or `[n, labels]`, in the form that `y` had."""
        scores = self.decision_function(X)
        if self.multilabel_:
            return self._encode_decisions(scores > 0)
        return self.classes_[
            (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        ]
