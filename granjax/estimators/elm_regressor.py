"""`ELMRegressor`: a supervised Extreme Learning Machine for numeric targets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_array

from granjax.estimators.elm_base import ELMEstimator
from granjax.estimators.labels.targets import validate_row_count
from granjax.estimators.sklearn_private import validate_parameters


class ELMRegressor(RegressorMixin, ELMEstimator):
    """Regression by random hidden units and a ridge output layer, over `fit_elm`.

    Args:
      n_units: the number of hidden units.
      activation: "tanh", "sigmoid" or "step".
      ridge: the output layer's penalty. "auto" has the least leave-one-out error, and 0 is the
        paper's pseudo-inverse.
      column_kinds: column types by name or index, which override the inferred ones.
      random_state: as in scikit-learn.

    Attributes:
      elm_, ridge_: the fitted `ELM`, for standardized targets, and its penalty.

    Examples:
      >>> x = np.linspace(0, 3, 50)[:, None]
      >>> ELMRegressor(50).fit(x, np.sin(x[:, 0])).predict([[1.5]]).round(2).tolist()
      [1.0]

    References:
      Carneros et al. (2012), Section 2.1.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, *, feature_names: Sequence[str] | None = None) -> "ELMRegressor":
        """Fits `[n, columns]` to finite `[n]` or `[n, outputs]` targets, and returns itself."""
        validate_parameters(self)
        table = self._read_training_table(X, feature_names)
        if y is None:
            raise ValueError("ELMRegressor requires y to be passed, but the target y is None")
        y = check_array(y, ensure_2d=False, dtype=float, input_name="y", estimator=self)
        validate_row_count(len(y), table.row_count)
        # In float64, so that a large offset costs no precision.
        self.target_mean_ = y.mean(axis=0)
        self.target_scale_ = y.std(axis=0) + (np.ptp(y, axis=0) == 0)
        targets = (y - self.target_mean_) / self.target_scale_
        self._fit_targets(table, targets.reshape(len(y), -1), slice(None))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Returns `[n]` or `[n, outputs]` values, as `y` was."""
        outputs = self._compute_outputs(X) * self.target_scale_ + self.target_mean_
        return outputs if np.ndim(self.target_mean_) else outputs[:, 0]
