"""`FeaturePooler`: the classifier's pools as a transformer."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from granjax._utils.arrays import Matrix, is_sparse
from granjax._utils.limits import MAX_FLAT_LABELS, check_limit
from granjax.classifier.config import PAPER_ASSOCIATIONS, Association, PooledConfig
from granjax.classifier.fit import fit_pools
from granjax.data.features import FeatureLayout
from granjax.data.table import narrow_indices
from granjax.distributed.collectives import distributed_scope
from granjax.estimators.base import RandomState
from granjax.estimators.labels.targets import read_targets
from granjax.estimators.pooling_base import PoolingEstimator, build_pools_frame
from granjax.estimators.sklearn_private import validate_input_features, validate_parameters
from granjax.estimators.training_rows import prepare_training_rows
from granjax.features.columns import apply_transforms, as_columns
from granjax.pooling.aggregation import build_pooling_matrix

_MAX_NAMED_FEATURES = 8


def _format_output_name(terms: list[str]) -> str:
    omitted_count = len(terms) - _MAX_NAMED_FEATURES
    suffix = f"+({omitted_count} more)" if omitted_count > 0 else ""
    return "".join(terms[:_MAX_NAMED_FEATURES]).removeprefix("+") + suffix


class FeaturePooler(TransformerMixin, PoolingEstimator):
    """The feature pooling of `PooledClassifier` as a transformer.

    An unpaired feature is a pool of its own. The associations "gse" and "pearson" need no labels.

    Args:
      association, feature_layers, feature_alpha, xi: the pooling, as in `PooledClassifier`.
      column_kinds, config, random_state, distributed: as in `PooledClassifier`.

    Attributes:
      columns_, config_, feature_groups_: as in `PooledClassifier`.

    Examples:
      >>> from sklearn.datasets import load_digits
      >>> x, y = load_digits(return_X_y=True)
      >>> FeaturePooler(feature_layers=2).fit_transform(x, y).shape
      (1797, 16)
    """

    def __init__(
        self,
        association: Association = "auto",
        *,
        feature_layers: int | str = "auto",
        feature_alpha: float | str = "auto",
        xi: float | str = "auto",
        column_kinds: Mapping[str | int, str] | None = None,
        config: PooledConfig | None = None,
        random_state: RandomState = 0,
        distributed: bool = False,
    ) -> None:
        self.association = association
        self.feature_layers = feature_layers
        self.feature_alpha = feature_alpha
        self.xi = xi
        self.column_kinds = column_kinds
        self.config = config
        self.random_state = random_state
        self.distributed = distributed

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.association not in PAPER_ASSOCIATIONS
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fit(
        self, X: Any, y: Any = None, *, feature_names: Sequence[str] | None = None
    ) -> "FeaturePooler":
        """Fits the column encoder, the feature transforms and the pools.

        Args:
          X: `[n, columns]` array, sparse matrix or data frame, or `[n]` texts.
          y: labels as in `PooledClassifier.fit`. The associations "gse" and "pearson" ignore them.
          feature_names: the column names of `X`; by default a data frame's.

        Returns:
          The fitted pooler.

        References:
          docs/default.md, "Pools".
        """
        validate_parameters(self)
        with distributed_scope(self.distributed):
            table = self._read_training_table(X, feature_names)
            row_count, needs_labels = table.row_count, self.__sklearn_tags__().target_tags.required
            labels = sp.csr_array((row_count, 1), dtype=np.float32)
            if needs_labels:
                labels = read_targets(y, row_count).with_unknown
                check_limit(labels.shape[1], MAX_FLAT_LABELS, "labels")
            rows = prepare_training_rows(
                table, labels, self.column_kinds, merge_duplicates=needs_labels
            )
            self.encoder_, x = FeatureLayout.fit_transform(rows.inferred, rows.y)
            config = self._build_config()
            self.granules_, pools, self.config_ = self._run_fit(fit_pools, rows, x, config)
            self.feature_pools_ = pools.trim_padding()
        return self

    def _find_output_pools(self) -> np.ndarray:
        """Returns a `[pools]` mask. A very wide table keeps only its most relevant features."""
        groups, weights = self.feature_pools_.hierarchy.groups, self.feature_pools_.weights
        return (np.bincount(groups, abs(weights)) > 0) | (self.config_.feature_layers is not None)

    def transform(self, X: Any) -> Matrix:
        """Computes each pool's weighted sum of scaled features.

        Args:
          X: `[n, columns]`, with the columns seen in `fit`.

        Returns:
          `[n, pools]`, sparse if `X` is.

        References:
          docs/default.md, "Pools".
        """
        table = self._encode_input(X)
        features, _ = apply_transforms(self.granules_, as_columns(self.encoder_.transform(table)))
        pools, is_output = self.feature_pools_, self._find_output_pools()
        input_indices = np.where(is_output, np.cumsum(is_output) - 1, -1)[pools.hierarchy.groups]
        if not is_sparse(X):
            return features.pool_columns(input_indices, pools.weights, is_output.sum())
        matrix = sp.hstack([sp.csr_array(features.dense), features.sparse], format="csr")
        return narrow_indices(
            sp.csr_array(
                matrix @ build_pooling_matrix(input_indices, pools.weights, is_output.sum())
            )
        )

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Names each pool by its signed features, in descending order of absolute weight.

        Args:
          input_features: `[columns]` names; by default those seen in `fit`.

        Returns:
          `[pools]` names, such as `a+b-c`.

        Examples:
          >>> x = np.random.default_rng(0).random((50, 3)).repeat(2, axis=1)
          >>> pooler = FeaturePooler("pearson", feature_layers=1).fit(x)
          >>> pooler.get_feature_names_out(list("abcdef")).tolist()
          ['a+b', 'c+d', 'e+f']
        """
        check_is_fitted(self)
        column_names = validate_input_features(self, input_features)
        frame = build_pools_frame(
            self.feature_pools_, self.encoder_.get_feature_names(column_names)
        )
        frame = frame[self._find_output_pools()[frame["pool"]]]
        frame = frame.sort_values("weight", key=lambda weights: -weights.abs(), kind="stable")
        terms = pd.Series(np.where(frame["weight"] < 0, "-", "+"), frame.index) + frame["name"]
        pool_terms = terms.groupby(frame["pool"]).agg(list)
        return np.array(list(map(_format_output_name, pool_terms)), dtype=object)
