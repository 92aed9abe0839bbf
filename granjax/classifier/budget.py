"""`max_parameters`: shrinks the ensemble to fit, and selects coefficients for the remainder."""

import itertools
from collections.abc import Iterator

import numpy as np

from granjax._utils.arrays import Array, get_namespace, round_up
from granjax.classifier.config import COLUMN_STEP, MAX_SIDE_SIZE, PooledConfig

# The maximum fraction of the budget for the ensemble. With more features than network inputs,
# as in text, a linear coefficient is worth more than a network weight.
_ENSEMBLE_FRACTION, _WIDE_ENSEMBLE_FRACTION = 0.9, 0.3
_MIN_HIDDEN_SIZE = 4
_SHRINK_FACTOR = 0.75  # of the layer sizes, between consecutive candidates
# A narrow network benefits from fewer channels and segments, and from less dropout.
_UNITS_PER_CHANNEL, _MIN_RAMPS = 16, 8
_MAX_DROPOUT, _MAX_UNITS_WITHOUT_DROPOUT = 0.2, 32


def _estimate_parameter_count(
    config: PooledConfig, numeric_count: int, feature_count: int, label_count: int
) -> int:
    """Returns an upper bound on the weights of the pools, the members and the blend."""
    ramp_column_count = min(round_up(numeric_count, COLUMN_STEP), config.max_ramp_columns)
    channel_count = ramp_column_count * config.n_channels * config.granules if numeric_count else 0
    input_count = min(feature_count, config.input_limit)
    sizes = [input_count + channel_count, *(config.hidden_sizes or ())]
    if config.label_layers or config.decoder_sizes:
        sizes += [round_up(label_count, COLUMN_STEP) + MAX_SIDE_SIZE, *config.decoder_sizes]
    dense_count = sum((a + 1) * b for a, b in itertools.pairwise([*sizes, label_count]))
    per_member = channel_count * ((config.n_ramps or 0) + 1) + sizes[0] + dense_count
    pool_weight_count = input_count if config.feature_layers is None else feature_count
    return (config.n_members or 0) * per_member + pool_weight_count + label_count


def _generate_smaller_configs(config: PooledConfig) -> Iterator[PooledConfig]:
    """Yields configs with fewer members, then one member with smaller layers and fewer inputs."""
    for member_count in range(config.n_members or 0, 0, -1):
        yield config.replace(n_members=member_count)
    config = config.replace(n_members=1)
    input_factor = _SHRINK_FACTOR if config.feature_layers is None else 1
    while (min_size := min(config.hidden_sizes or (0,))) * _SHRINK_FACTOR >= _MIN_HIDDEN_SIZE:
        max_dropout = _MAX_DROPOUT if min_size > _MAX_UNITS_WITHOUT_DROPOUT else 0.0
        config = config.replace(
            hidden_sizes=tuple(int(size * _SHRINK_FACTOR) for size in config.hidden_sizes or ()),
            max_inputs=int(config.input_limit * input_factor),
            n_channels=min(config.n_channels, max(min_size // _UNITS_PER_CHANNEL, 1)),
            n_ramps=min(config.n_ramps or 0, max(min_size, _MIN_RAMPS)),
            dropout=min(config.dropout or 0.0, max_dropout),
        )
        yield config


def fit_config_to_budget(
    config: PooledConfig,
    numeric_count: int,
    feature_count: int,
    label_count: int,
    reserved_count: int = 0,
) -> PooledConfig:
    """Shrinks the ensemble of a resolved `config` to `max_parameters`, possibly to no members."""
    budget = config.max_parameters
    if budget is None:
        return config
    if budget < 2 * label_count:
        raise ValueError(
            f"max_parameters must be at least {2 * label_count:,} (two per label), got {budget:,}"
        )
    if config.network is not None:
        raise ValueError(
            f"max_parameters={budget} cannot shrink the custom network "
            f"{type(config.network).__name__}; set max_parameters=None and use a smaller network"
        )
    fraction = _WIDE_ENSEMBLE_FRACTION if feature_count > config.input_limit else _ENSEMBLE_FRACTION
    capacity = (budget - reserved_count - label_count) * (fraction if config.direct_path else 1)
    for candidate in _generate_smaller_configs(config):
        size = _estimate_parameter_count(candidate, numeric_count, feature_count, label_count)
        if size <= capacity:
            return candidate
    if not config.direct_path:
        raise ValueError(f"no network fits in max_parameters={budget}, and direct_path=False")
    return config.replace(n_members=0)


def select_coefficients(importances: Array, max_count: int | Array) -> Array:
    """Returns a `[features, q]` mask of at most `max_count` of the largest `importances`."""
    xp, flat = get_namespace(importances, max_count), importances.ravel()
    cutoff_index = xp.clip(len(flat) - 1 - max_count, 0, None)
    ordered = np.partition(flat, cutoff_index) if xp is np else xp.sort(flat)
    return importances > xp.where(max_count < len(flat), ordered[cutoff_index], 0)
