"""Aggregates the features' effects on a label by column, value, word and pool."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from granjax.classifier.importance import (
    Effects,
    FeatureStatistics,
    fit_feature_statistics,
    merge_feature_statistics,
    sample_statistics_rows,
)
from granjax.classifier.label_tree.model import LabelTreeModel
from granjax.classifier.model import PooledModel
from granjax.data.features import TOTAL_NAME, FeatureLayout
from granjax.distributed.collectives import all_gather
from granjax.estimators.explanations.reasons import find_text_columns
from granjax.features.columns import Columns, as_columns

_MAX_NAMED_FEATURES = 3
# A pool lists its few most important labels, down to this fraction of the largest importance.
_MAX_POOL_LABELS, _MIN_IMPORTANCE_FRACTION = 3, 0.5


class _Importances(NamedTuple):
    """Parallel arrays, with one element for each column, value, word or pool."""

    names: np.ndarray
    importance: np.ndarray
    effect: np.ndarray

    def select_items(self, selection: slice | np.ndarray) -> "_Importances":
        return _Importances(*(field[selection] for field in self))

    def select_largest(self, max_count: int | None) -> "_Importances":
        indices = np.flatnonzero(self.importance > 0)
        if max_count is not None and max_count < len(indices):
            largest = np.argpartition(-self.importance[indices], max_count - 1)[:max_count]
            indices = np.sort(indices[largest])
        return self.select_items(indices[np.argsort(-self.importance[indices], stable=True)])


def _concatenate_importances(*importances: _Importances) -> _Importances:
    return _Importances(*map(np.concatenate, zip(*importances, strict=True)))


def _format_pool_name(feature_names: pd.Series) -> str:
    """Joins the first names; words come before character n-grams, which are in brackets."""
    names = sorted(feature_names, key=lambda name: name.endswith("]"))
    omitted_count = len(names) - _MAX_NAMED_FEATURES
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(names[:_MAX_NAMED_FEATURES]) + suffix


class _PoolAggregator:
    """Sums the features of each pool of `build_pools_frame`, as if perfectly correlated."""

    def __init__(self, pools: pd.DataFrame, feature_count: int) -> None:
        pools = pools.sort_values("weight", key=lambda weights: -weights.abs(), kind="stable")
        segment_ids, self.pool_ids = pd.factorize(pools["pool"], sort=True)
        signs = np.where(pools["weight"] < 0, -1.0, 1.0)
        shape = len(self.pool_ids), feature_count
        self._membership = sp.csr_array((signs, (segment_ids, pools.index)), shape)
        self._names = pools["name"].groupby(segment_ids).agg(_format_pool_name).to_numpy(object)

    def aggregate_effects(self, effects: Effects) -> _Importances:
        importance = abs(self._membership @ np.copysign(effects.importance, effects.effect))
        return _Importances(self._names, importance, self._membership @ effects.effect)


class _ColumnAggregator:
    """Sums the features of each column, and the n-grams of each word."""

    def __init__(self, layout: FeatureLayout, statistics: FeatureStatistics) -> None:
        self._sources, self._texts = layout.sources, find_text_columns(layout)
        self._column_names = np.array([*layout.columns.schema.names, TOTAL_NAME], object)
        self._feature_names = np.array(layout.get_feature_names(), object)
        self._numeric_sources = self._sources[: statistics.quantiles.shape[1]]
        # The components of a vector are missing together.
        self._first_numeric = np.sort(np.unique(self._numeric_sources, return_index=True)[1])
        self._is_value = np.isin(layout.roles, ["value", "derived"])
        self._block_sources, self._vector_sources = list(layout.block_sizes), list(layout.vectors)
        self._is_derived = layout.roles == "derived"
        padding = len(self._numeric_sources), 0
        self._nonzero_fraction = np.pad(statistics.nonzero_fraction, padding)
        self._word_matrices = {
            index: text.build_word_matrix() for index, text in self._texts.items()
        }

    def _aggregate_words(self, column_index: int, effects: Effects) -> _Importances:
        features = self._texts[column_index].features
        effect = self._word_matrices[column_index] @ effects.effect[features]
        words = slice(features.start, features.start + len(effect))
        importance = abs(effect) * self._nonzero_fraction[words] ** 0.5
        return _Importances(self._feature_names[words], importance, effect)

    def aggregate_effects(self, effects: Effects) -> dict[str, _Importances]:
        """Returns the importances by column, by value and by word."""
        names, sources = self._column_names, self._sources
        features = _Importances(self._feature_names, effects.importance, effects.effect)
        missing = _Importances(
            names[self._numeric_sources] + "=?", effects.missing_importance, effects.missing_effect
        )
        words = {index: self._aggregate_words(index, effects) for index in self._texts}

        squares = np.bincount(sources, effects.importance**2, len(names))
        squares[self._numeric_sources] += missing.importance**2
        squares[list(words)] = [(column.importance**2).sum() for column in words.values()]
        squares[self._block_sources] += effects.vector_importance**2
        effect = np.bincount(sources, effects.effect * ~self._is_derived, len(names))
        effect[sources[self._is_value & ~self._is_derived]] = effect[list(words)] = np.nan
        effect[self._vector_sources + self._block_sources] = np.nan
        return {
            "column": _Importances(names, squares**0.5, effect),
            "value": _concatenate_importances(
                features.select_items(self._is_value), missing.select_items(self._first_numeric)
            ),
            "word": _concatenate_importances(features.select_items(slice(0)), *words.values()),
        }


def summarize_training_rows(
    model: PooledModel | LabelTreeModel, x: Columns, weights: np.ndarray
) -> FeatureStatistics:
    """Returns the feature statistics of a weighted sample of all hosts' rows."""
    sample = as_columns(x.select_rows(sample_statistics_rows(x, weights)))
    return merge_feature_statistics(fit_feature_statistics(model, sample), all_gather)


def build_importances_frame(
    label_effects: Iterable[Effects],
    label_names: list[str],
    layout: FeatureLayout,
    statistics: FeatureStatistics,
    pools: pd.DataFrame,
    max_count: int | None,
) -> pd.DataFrame:
    """Returns the frame of `PooledClassifier.importances` for the labels in `label_names`."""
    by_column = _ColumnAggregator(layout, statistics)
    by_pool = _PoolAggregator(pools, len(layout.sources))
    records = []
    for label, effects in zip(label_names, label_effects, strict=True):
        levels = by_column.aggregate_effects(effects) | {"pool": by_pool.aggregate_effects(effects)}
        for level, importances in levels.items():
            largest = zip(*importances.select_largest(max_count), strict=True)
            records += [(label, level, *fields) for fields in largest]
    return pd.DataFrame(records, columns=["label", "kind", "name", "importance", "effect"])


def find_pool_labels(
    label_effects: Iterable[Effects],
    label_names: list[str],
    layout: FeatureLayout,
    pools: pd.DataFrame,
) -> list[dict[str, float]]:
    """Returns for each row of `pools` its pool's effects on the labels it matters most to."""
    if pools.empty:
        return []
    aggregator = _PoolAggregator(pools, len(layout.sources))
    by_label = [aggregator.aggregate_effects(effects)[1:] for effects in label_effects]
    by_pool = {}
    for pool, (importance, effect) in zip(aggregator.pool_ids, np.transpose(by_label), strict=True):
        indices = np.argsort(-importance, stable=True)[:_MAX_POOL_LABELS]
        indices = indices[importance[indices] > _MIN_IMPORTANCE_FRACTION * importance.max()]
        by_pool[pool] = {label_names[index]: float(effect[index]) for index in indices}
    return [by_pool[pool] for pool in pools["pool"]]
