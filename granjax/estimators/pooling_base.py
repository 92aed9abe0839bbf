"""The base of `PooledClassifier` and `FeaturePooler`: config, placement and pools by name."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from granjax._utils.threads import limit_blas_threads
from granjax.classifier.config import ASSOCIATIONS, PAPER_ASSOCIATIONS, Association, PooledConfig
from granjax.classifier.pools import Pools
from granjax.data.features import SECOND_READINGS, FeatureLayout
from granjax.data.table import Table
from granjax.distributed.collectives import all_reduce, run_on_all_devices
from granjax.estimators.base import RandomState, TableEstimator, draw_key
from granjax.estimators.sklearn_private import Interval, StrOptions
from granjax.estimators.training_rows import TrainingRows

LAYER_COUNT_CONSTRAINT = [Interval(Integral, 0, 32, closed="both"), StrOptions({"auto"})]
FRACTION_CONSTRAINT = [Interval(Real, 0, 1, closed="both"), StrOptions({"auto"})]
SHARED_CONSTRAINTS = {
    "association": [StrOptions({*ASSOCIATIONS, "auto"}), callable],
    "feature_layers": LAYER_COUNT_CONSTRAINT,
    "feature_alpha": FRACTION_CONSTRAINT,
    "xi": FRACTION_CONSTRAINT,
    "column_kinds": [Mapping, None],
    "config": [PooledConfig, None],
    "random_state": ["random_state"],
    "distributed": ["boolean"],
}
_CONFIG_PREFIX = "config__"


def build_pools_frame(pools: Pools, names: Sequence[str]) -> pd.DataFrame:
    """Returns one row per name, in tree order: its pool, weight, and pool after each layer."""
    layers = pools.hierarchy.layers
    frame = pd.DataFrame({"pool": layers[-1], "name": names, "weight": pools.weights})
    for depth in range(1, len(layers) - 1):
        frame[f"layer_{depth}"] = layers[depth]
    return frame.iloc[pools.order]


def _parse_layer_sizes(value: Sequence[int] | int | str, name: str) -> tuple[int, ...]:
    sizes = np.atleast_1d(value).tolist()
    are_valid = all(isinstance(size, int) and size > 0 for size in sizes)
    if not are_valid or (name == "hidden_sizes" and not sizes):
        raise ValueError(f"{name} must hold positive integers, such as (128,); got {value!r}")
    return tuple(sizes)


class PoolingEstimator(TableEstimator):
    """Base of the estimators that pool features."""

    association: Association
    column_kinds: Mapping[str | int, str] | None
    config: PooledConfig | None
    random_state: RandomState
    distributed: bool

    encoder_: FeatureLayout
    config_: PooledConfig
    feature_pools_: Pools

    _parameter_constraints: ClassVar[dict[str, Any]] = SHARED_CONSTRAINTS

    def _get_base_config(self) -> PooledConfig:
        if self.config is None and self.association in PAPER_ASSOCIATIONS:  # layers are parameters
            return PooledConfig.from_paper(feature_layers=None, label_layers=0, decoder_sizes=())
        return self.config or PooledConfig()

    def _build_config(self) -> PooledConfig:
        """Returns `config`, overridden by the parameters that are not "auto"."""
        config = self._get_base_config()
        overrides = {
            name: _parse_layer_sizes(value, name) if name.endswith("_sizes") else value
            for name, value in self.get_params(deep=False).items()
            if name in vars(config) and not (isinstance(value, str) and value == "auto")
        }
        return config.replace(**overrides)

    def set_params(self, **params: Any) -> Self:
        """Sets parameters, as in scikit-learn.

        Args:
          **params: constructor parameters, or `config__NAME` for a field of `PooledConfig`.

        Returns:
          This estimator.

        Examples:
          >>> from granjax import FeaturePooler
          >>> FeaturePooler().set_params(config__min_association=0.9).config.min_association
          0.9
        """
        changes = {
            name.removeprefix(_CONFIG_PREFIX): params.pop(name)
            for name in list(params)
            if name.startswith(_CONFIG_PREFIX)
        }
        if invalid_names := changes.keys() - vars(PooledConfig()).keys():
            raise ValueError(f"PooledConfig has no field {min(invalid_names)!r}")
        super().set_params(**params)
        if changes:
            self.config = self._get_base_config().replace(**changes)
        return self

    def _run_fit(
        self,
        fit: Callable[..., Any],
        rows: TrainingRows,
        x: Any,
        config: PooledConfig,
        **local_options: Any,
    ) -> Any:
        """Runs `fit_pooled` or `fit_pools`. A distributed fit ignores `local_options`."""
        key = draw_key(self.random_state)
        if self.encoder_.has_total and not config.label_tree:
            # The row total must not give a table of counts the slower settings of a numeric one.
            row_count, label_count = all_reduce(rows.y.shape[0]), rows.y.shape[1]
            config = config.resolve_sizes(
                row_count, x.numbers.shape[1] - 1, x.n_features - 1, label_count
            )

        def fit_arrays(arrays: tuple[Any, ...], **options: Any) -> Any:
            x, y, weights, groups = arrays
            return fit(key, x, y, config, weights=weights, groups=groups, **options)

        arrays = x, rows.y, rows.weights, rows.groups
        if self.distributed:
            return run_on_all_devices(fit_arrays, arrays)
        with limit_blas_threads(rows.inferred.table.values.shape):
            return fit_arrays(arrays, **local_options)

    def _encode_input(self, x: Any) -> Table:
        table = super()._encode_input(x)
        self.encoder_.validate_texts(table)
        return table

    @property
    def columns_(self) -> pd.DataFrame:
        """Each column's name and type, and the reason if it is unused."""
        return self.encoder_.columns.schema.to_frame(self.encoder_.unused_reasons)

    def describe_columns(self) -> str:
        """Summarizes `columns_`.

        Returns:
          One line with the number of columns of each type, and the unused columns.

        References:
          docs/columns.md.
        """
        check_is_fitted(self)
        return self.encoder_.columns.schema.describe(self.encoder_.unused_reasons)

    @property
    def feature_groups_(self) -> np.ndarray:
        """Each feature's pool index, in column order, without derived features or the row total."""
        order = np.argsort(self.encoder_.sources, stable=True)
        order = order[~np.isin(self.encoder_.roles[order], SECOND_READINGS)]
        return np.asarray(self.feature_pools_.hierarchy.groups)[order]

    def feature_pools(self) -> pd.DataFrame:
        """Lists the features of each pool.

        Returns:
          A frame with one row for each feature: `pool`, `name`, `weight`, and in `layer_1` and so
          on, its pool index after each intermediate layer. With `feature_layers="auto"`, unpaired
          features are omitted.

        References:
          docs/default.md describes the pooling.
        """
        check_is_fitted(self)
        frame = build_pools_frame(self.feature_pools_, self.encoder_.get_feature_names())
        if self.config_.feature_layers is None:
            return frame[frame["pool"].duplicated(keep=False)]
        return frame
