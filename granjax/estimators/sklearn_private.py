"""Wraps scikit-learn's private API, so that a new release can break only this module."""

from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing
from sklearn.utils._param_validation import Interval as Interval, StrOptions as StrOptions
from sklearn.utils.validation import _check_feature_names_in


def validate_parameters(estimator: BaseEstimator) -> None:
    """Rejects parameters outside the estimator's `_parameter_constraints`."""
    estimator._validate_params()


def validate_input_features(
    estimator: BaseEstimator, input_features: ArrayLike | None
) -> list[str] | None:
    """Returns the column names for `get_feature_names_out`, validated against those of `fit`."""
    names = _check_feature_names_in(estimator, input_features, generate_names=False)
    return None if names is None else list(names)


def index_rows(x: Any, row_indices: ArrayLike) -> Any:
    """Selects rows of an array, a sparse matrix, a data frame or a list."""
    return _safe_indexing(x, row_indices)


def accepts_sample_weight(scorer: Any) -> bool:
    return hasattr(scorer, "_accept_sample_weight") and scorer._accept_sample_weight()


def get_output_container(estimator: BaseEstimator) -> str | None:
    """Returns what `set_output(transform=...)` was given, if it was called."""
    return getattr(estimator, "_sklearn_output_config", {}).get("transform")
