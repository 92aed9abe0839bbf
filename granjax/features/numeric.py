"""Robust scaling and piecewise-linear encoding of numeric features.

A segment ("ramp") rises from 0 to 1 between two adjacent cuts: a continuous form of a threshold
bit of Carneros et al. (2012). A weighted sum of a column's segments is an interpolation at the
value's position among the cuts, so the segments are never materialized.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from granjax._utils.arrays import Array, get_namespace, safe_divide
from granjax._utils.threads import map_in_threads
from granjax.features.scaling import clip_and_impute, shift_and_scale

MAX_VALUE = 4.0  # in standard deviations
# asinh is nearly linear up to this many mean deviations, so a normal column keeps its tails.
_LINEAR_RANGE = 4.0
# An extreme value is a sentinel, such as -999, if its distance from the inner values exceeds
# their range by this factor.
_MIN_SENTINEL_DISTANCE = 3.0
_MIN_DISTINCT_FOR_SENTINELS = 6  # among fewer distinct values, a distant one is an ordinary level
_BLOCK_CELLS, _MIN_BLOCK_ROWS = 2**17, 128  # transformed at a time on the host


class NumericTransform(NamedTuple):
    """The fitted state for `d` numeric columns."""

    sentinels: Array  # [2, d]: the minimum and maximum if they encode a missing value, else NaN
    median: Array  # [d]
    spread: Array  # [d]
    mean: Array  # [d], after asinh
    deviation: Array  # [d], after asinh
    cuts: Array  # [d, n_ramps + 1], ascending; padded by repeating the last


def _mark_first_occurrences(sorted_values: Array) -> Array:
    """Returns a mask of the first occurrence of each value in each row; False at NaN."""
    first, is_greater = sorted_values[:, :1], sorted_values[:, 1:] > sorted_values[:, :-1]
    return get_namespace(sorted_values).concatenate([first == first, is_greater], axis=1)


def _get_quantile(sorted_values: Array, fraction: float) -> Array:
    """Returns the `[d, 1]` lower quantile of each row, ignoring trailing NaNs."""
    xp = get_namespace(sorted_values)
    last_index = xp.maximum((sorted_values == sorted_values).sum(axis=1, keepdims=True) - 1, 0)
    indices = (fraction * last_index).astype(np.int32)
    return xp.nan_to_num(xp.take_along_axis(sorted_values, indices, axis=1))


def _find_sentinels(sorted_values: Array) -> Array:
    xp = get_namespace(sorted_values)
    low, high = _get_quantile(sorted_values, 0), _get_quantile(sorted_values, 1)
    is_inner = (sorted_values > low) & (sorted_values < high)
    inner_low = xp.where(is_inner, sorted_values, high).min(axis=1)
    inner_high = xp.where(is_inner, sorted_values, low).max(axis=1)
    distances = xp.stack([inner_low - low[:, 0], high[:, 0] - inner_high])
    is_sentinel = distances / _MIN_SENTINEL_DISTANCE > inner_high - inner_low
    is_sentinel &= _mark_first_occurrences(sorted_values).sum(axis=1) >= _MIN_DISTINCT_FOR_SENTINELS
    extremes = xp.stack([low, high])
    is_sentinel &= (sorted_values == extremes).sum(axis=2) > 1  # a single value is an outlier
    return xp.where(is_sentinel, extremes[..., 0], xp.nan)


def _mask_sentinels(sentinels: Array, x: Array) -> Array:
    return get_namespace(sentinels, x).where((x == sentinels[0]) | (x == sentinels[1]), np.nan, x)


def _fit_cuts(sorted_values: Array, n_ramps: int) -> Array:
    """Returns all distinct values if they are few, else values evenly spaced in a mean of ranks.

    The rank among rows puts cuts where the density is high. The rank among distinct values
    reserves cuts for the other values of a column that is dominated by one.
    """
    xp, is_present = get_namespace(sorted_values), sorted_values == sorted_values
    distinct_ranks = xp.cumsum(_mark_first_occurrences(sorted_values), axis=1, dtype=np.int32) - 1
    max_distinct_rank = distinct_ranks[:, -1:]
    max_row_rank = is_present.sum(axis=1, keepdims=True, dtype=np.int32) - 1
    row_ranks = xp.arange(sorted_values.shape[1], dtype=np.int32)
    row_bins = row_ranks * n_ramps // xp.maximum(max_row_rank, 1)
    distinct_bins = distinct_ranks * n_ramps // xp.maximum(max_distinct_rank, 1)
    bins = xp.where(max_distinct_rank <= n_ramps, distinct_ranks, (row_bins + distinct_bins) // 2)
    is_cut = _mark_first_occurrences(bins) & is_present
    cuts = xp.sort(xp.where(is_cut, sorted_values, xp.nan), axis=1)[:, : n_ramps + 1]
    cuts = xp.sort(xp.where(_mark_first_occurrences(cuts), cuts, xp.nan), axis=1)
    cuts = xp.pad(cuts, ((0, 0), (0, n_ramps + 1 - cuts.shape[1])), constant_values=xp.nan)
    return xp.where(cuts == cuts, cuts, _get_quantile(cuts, 1))


def _compress_tails(x: Array, median: Array, spread: Array) -> Array:
    scaled = shift_and_scale(x, median, spread).clip(-1e30, 1e30)
    return get_namespace(scaled).arcsinh(scaled.astype(np.float32))


def fit_numeric_transform(
    x: Array, n_ramps: int, has_missing: Array | bool = False
) -> NumericTransform:
    """Fits on `[n, d]` values with NaN for missing.

    In a column that `has_missing` values, a sentinel means something else, and keeps its own cut.
    """
    xp = get_namespace(x)
    with_sentinels = xp.sort(x.T.copy(), axis=1)
    sentinels = _find_sentinels(with_sentinels)
    values = xp.sort(_mask_sentinels(sentinels[..., None], with_sentinels), axis=1)
    present_count = (values == values).sum(axis=1, keepdims=True).astype(np.float32)

    def compute_mean(terms: Array) -> Array:
        return xp.nansum(terms, axis=1, keepdims=True) * safe_divide(1, present_count)

    median = _get_quantile(values, 0.5)
    # Winsorized, so that one outlier cannot dominate the spread.
    winsorized = values.clip(_get_quantile(values, 0.01), _get_quantile(values, 0.99))
    spread = compute_mean(abs(winsorized - median))
    spread = _LINEAR_RANGE * xp.where(spread > 0, spread, compute_mean(abs(values - median)))
    compressed = _compress_tails(values, median, spread).clip(-MAX_VALUE, MAX_VALUE)
    mean = compute_mean(compressed)
    deviation = xp.sqrt(compute_mean((compressed - mean) ** 2))
    cuts = _fit_cuts(xp.where(xp.asarray(has_missing)[..., None], with_sentinels, values), n_ramps)
    return NumericTransform(
        sentinels, median[:, 0], spread[:, 0], mean[:, 0], deviation[:, 0], cuts
    )


def get_missing_sentinels(transform: NumericTransform) -> Array:
    """Returns `[2, d]`: the sentinels that have the position of a missing value, or NaN."""
    sentinels, cuts = transform.sentinels, transform.cuts
    has_cut = (sentinels >= cuts[:, 0]) & (sentinels <= cuts[:, -1])
    return get_namespace(has_cut).where(has_cut, np.nan, sentinels)


def compute_robust_values(
    x: Array, median: Array, spread: Array, mean: Array, deviation: Array
) -> Array:
    """Centres on the median, compresses the tails with asinh, and standardizes. NaN becomes 0."""
    values = shift_and_scale(_compress_tails(x, median, spread), mean, deviation)
    return clip_and_impute(values, MAX_VALUE, values == values, 0)


def count_knots(n_ramps: int) -> int:
    """Returns the size of a column's lookup table: a knot per cut, and one for missing values."""
    return n_ramps + 2


def _compute_positions(cuts: Array, x: Array) -> Array:
    """Compares with every cut, which is faster than a binary search with its branches."""
    xp, (d, k), columns = get_namespace(cuts, x), cuts.shape, x.T.copy()
    if not d:
        return x.astype(np.float32)
    is_above_cut = (columns >= cuts.T[1:-1, :, None]).view(np.uint8)
    segment_indices = is_above_cut.sum(axis=0, dtype=np.min_scalar_type(k))
    flat_indices = segment_indices + k * xp.arange(d)[:, None]
    lengths = xp.diff(cuts, append=cuts[:, -1:])
    divisors = xp.where(lengths > 0, lengths, 1)
    fractions = (columns - cuts.take(flat_indices)) / divisors.take(flat_indices)
    max_position = (lengths > 0).sum(axis=1, keepdims=True).astype(np.float32)
    positions = xp.minimum(segment_indices + fractions.clip(0, 1).astype(np.float32), max_position)
    return xp.where(x == x, positions.T, np.float32(k))


def _transform_block(transform: NumericTransform, x: Array) -> tuple[Array, Array]:
    statistics = transform.median, transform.spread, transform.mean, transform.deviation
    values = compute_robust_values(_mask_sentinels(transform.sentinels, x), *statistics)
    x = _mask_sentinels(get_missing_sentinels(transform), x)
    with np.errstate(over="ignore"):
        return values, _compute_positions(transform.cuts, x)


def apply_numeric_transform(transform: NumericTransform, x: Array) -> tuple[Array, Array]:
    """Returns `[n, d]` robust values and positions. Position 2.5 is halfway from cut 2 to 3."""
    if not x.shape[1]:
        return x.astype(np.float32), x.astype(np.float32)
    block_rows = max(_BLOCK_CELLS // x.shape[1], _MIN_BLOCK_ROWS)
    if get_namespace(x, transform.cuts) is jnp or len(x) <= block_rows:
        return _transform_block(transform, x)
    blocks = np.array_split(x, len(x) // block_rows)
    results = map_in_threads(lambda block: _transform_block(transform, block), blocks)
    values, positions = map(np.concatenate, zip(*results, strict=True))
    return values, positions


def find_interpolation_knots(positions: Array, n_ramps: int) -> tuple[Array, Array]:
    """Returns `[n, d, 2]` indices into the concatenated lookup tables, and their weights."""
    xp = get_namespace(positions)
    lower = xp.minimum(positions.astype(np.int32), n_ramps)
    upper_weight = positions - lower.astype(np.float32)
    lower += count_knots(n_ramps) * xp.arange(positions.shape[1], dtype=np.int32)
    weights = xp.stack([1 - upper_weight, upper_weight], axis=-1)
    return xp.stack([lower, lower + 1], axis=-1), weights
