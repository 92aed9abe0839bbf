"""Maps features and positions to the network's input rows."""

from typing import NamedTuple

import numpy as np

from granjax._utils.arrays import (
    Array,
    get_namespace,
    round_to_bucket,
    round_up,
    safe_divide,
    segment_sum,
    set_entries,
)
from granjax.classifier.config import COLUMN_STEP, PooledConfig
from granjax.classifier.pools import PoolingData, Pools
from granjax.features.matrix import FeatureMatrix


class NetworkInputs(NamedTuple):
    """An input row is the centred pooled features, then the positions of the `ramp_columns`."""

    input_indices: Array  # [features]: the input that each feature is added to, or -1
    weights: Array  # [features]
    centre: Array  # [inputs]
    ramp_columns: Array  # the indices of the numeric features with a piecewise-linear encoding

    def transform(self, features: FeatureMatrix, positions: Array) -> Array:
        pooled = features.pool_columns(self.input_indices, self.weights, len(self.centre))
        pooled -= self.centre
        if not len(self.ramp_columns):
            return pooled
        return get_namespace(pooled).hstack([pooled, positions[:, self.ramp_columns]])

    def without_pooling(self, pools: Pools) -> "NetworkInputs":
        """Returns one input for each feature, whose pools by the mean are these inputs."""
        indices = get_namespace(self.weights).arange(len(self.weights), dtype=np.int32)
        scales, centre = self.weights / pools.weights, self.centre[self.input_indices]
        return NetworkInputs(indices, scales, centre, self.ramp_columns)


def _select_ramp_columns(positions: Array, scores: Array, max_count: int) -> Array:
    """Ranks numeric features by `scores`, binary ones last, and pads by repeating the first."""
    xp, d = get_namespace(positions, scores), positions.shape[1]
    if not d or not max_count:
        return xp.zeros(0, np.int32)
    is_binary, is_varying = (positions <= 1).all(axis=0), (positions != positions[0]).any(axis=0)
    ranked = xp.lexsort((-scores[:d], is_binary, ~is_varying))
    ranks = xp.arange(min(round_up(d, COLUMN_STEP), max_count)) % xp.maximum(is_varying.sum(), 1)
    return ranked[ranks].astype(np.int32)


def round_input_count(count: int) -> int:
    """Coarse buckets share more compiled code, but padding a wide layer costs too much."""
    return round_to_bucket(count, 16, 1 if count < 128 else 4)


def fit_inputs(
    data: PoolingData, positions: Array, pools: Pools, scores: Array, config: PooledConfig
) -> tuple[NetworkInputs, Array]:
    """Selects the pools with the highest `scores`, and scales rows to `config.row_length`.

    Also returns the unscaled pooled features of the sampled rows.
    """
    xp, groups = get_namespace(pools.weights), pools.hierarchy.groups
    feature_count = data.features.column_count
    selected_count = min(pools.hierarchy.max_pools, config.input_limit)
    has_weight = segment_sum(abs(pools.weights), groups, feature_count) > 0
    ranked = xp.lexsort((-segment_sum(scores, groups, feature_count), ~has_weight))[:selected_count]
    ranks = xp.where(has_weight[ranked], xp.arange(selected_count), -1)
    input_indices = set_entries(xp.full(feature_count, -1), ranked, ranks)[groups].astype(np.int32)
    input_count = round_input_count(selected_count)

    sample = data.features.pool_columns(
        input_indices, pools.weights, input_count, data.sample_indices
    )
    row_norm = sample.var(axis=0).sum() ** 0.5
    scale = (config.row_length * safe_divide(1, row_norm)).astype(np.float32)
    max_ramp_columns = config.max_ramp_columns if config.n_ramps else 0
    ramp_columns = _select_ramp_columns(positions[data.sample_indices], scores, max_ramp_columns)
    centre = scale * sample.mean(axis=0)
    return NetworkInputs(input_indices, scale * pools.weights, centre, ramp_columns), sample
