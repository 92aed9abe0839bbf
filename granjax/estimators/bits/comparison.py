"""Exact float64 comparisons, also on devices that have no float64."""

import jax
import jax.numpy as jnp
import numpy as np

from granjax._utils.arrays import Array, pad_to, round_to_bucket
from granjax._utils.devices import is_on_accelerator

_MIN_DEVICE_CELLS = 2**20  # fewer comparisons take less time than a transfer


def _split_words(values: np.ndarray) -> np.ndarray:
    """Views `[...]` floats as the `[..., 2]` low and high words of their float64."""
    return np.ascontiguousarray(values, "<f8").view("<u4").reshape(*values.shape, 2)


def _compute_keys(words: Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns two unsigned keys that order as the floats do, and whether each float is NaN."""
    low, high, sign = words[..., 0], words[..., 1], np.uint32(2**31)
    magnitude = high & ~sign | (low != 0)
    is_negative = (high >= sign) & (magnitude != 0)  # -0 equals 0
    high_key, low_key = (
        jnp.where(is_negative, ~high, high | sign),
        jnp.where(is_negative, ~low, low),
    )
    return high_key, low_key, magnitude > 0x7FF00000


@jax.jit
def _compare_words(x: Array, column_indices: Array, thresholds: Array) -> jax.Array:
    high, low, is_nan = _compute_keys(x[:, column_indices])
    bound_high, bound_low, _ = _compute_keys(thresholds)
    return ((high > bound_high) | (high == bound_high) & (low >= bound_low)) & ~is_nan


def compare_columns(
    x: np.ndarray, column_indices: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    """Returns `x[:, column_indices] >= thresholds`, computed on an accelerator if there is one."""
    if len(x) * len(thresholds) < _MIN_DEVICE_CELLS or not is_on_accelerator():
        return x.take(column_indices, axis=1) >= thresholds
    words = pad_to(_split_words(x), round_to_bucket(len(x), 1))
    return np.array(_compare_words(words, column_indices, _split_words(thresholds)))[: len(x)]
