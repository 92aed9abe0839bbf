"""The min-max scaling of Bello et al. (2020), used with `PooledConfig(granules=False)`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from granjax._utils.arrays import Array, get_namespace, safe_divide
from granjax._utils.sparse import Sparse, get_row_indices, replace_values
from granjax.features.scaling import clip_and_impute, shift_and_scale

MAX_SCALED_VALUE = 1e6  # keeps a value far outside the training range finite


class MinMaxTransform(NamedTuple):
    """Each field is `[d]`."""

    low: Array
    span: Array
    mean: Array  # after scaling; replaces a missing value


class MaxAbsTransform(NamedTuple):
    high: Array  # [d]


def fit_min_max(x: Array, row_mask: Array) -> MinMaxTransform:
    xp, is_present = get_namespace(x, row_mask), (x == x) & row_mask[:, None]
    low = xp.where(is_present, x, np.inf).min(axis=0)
    high = xp.where(is_present, x, -np.inf).max(axis=0)
    low, high = (xp.where(is_present.any(axis=0), bound, 0) for bound in (low, high))
    scaled = xp.where(is_present, shift_and_scale(x, low, high - low), 0)
    mean = scaled.sum(axis=0) * safe_divide(1, is_present.sum(axis=0))
    return MinMaxTransform(low, high - low, mean)


def apply_min_max(transform: MinMaxTransform, x: Array) -> Array:
    scaled = shift_and_scale(x, transform.low, transform.span)
    return clip_and_impute(scaled, MAX_SCALED_VALUE, x == x, transform.mean)


def fit_max_abs(x: Sparse, row_mask: Array) -> MaxAbsTransform:
    xp = get_namespace(x.data, row_mask)
    magnitudes = xp.nan_to_num(abs(x.data)) * row_mask[get_row_indices(x)]
    if xp is jnp:
        return MaxAbsTransform(jax.ops.segment_max(magnitudes, x.indices, x.shape[1]).clip(0))
    high = np.zeros(x.shape[1], np.float32)
    np.maximum.at(high, x.indices, magnitudes)
    return MaxAbsTransform(high)


def apply_max_abs(transform: MaxAbsTransform, x: Sparse) -> Sparse:
    values = get_namespace(x.data).nan_to_num(x.data)
    return replace_values(x, values * safe_divide(1, transform.high[x.indices]))
