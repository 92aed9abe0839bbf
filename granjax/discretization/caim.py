"""CAIM, class-attribute interdependence maximization (Kurgan and Cios 2004)."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from granjax._utils.arrays import Array, get_namespace, is_traced, pad_to, round_to_bucket, round_up
from granjax._utils.kernels import dispatch_by_platform, split_evenly, validate_range

_TIE_TOLERANCE = 5e-7  # gains are computed to about 2e-7
_ACCELERATOR_BLOCK_CELLS = 2**28  # columns × classes × rows


class _CutState(NamedTuple):
    is_cut: Array  # [n]: whether there is a cut after each row
    left_counts: Array  # [classes, n], up to each row within its interval
    right_counts: Array  # [classes, n], after it
    score: Array  # summed over the intervals
    has_changed: Array


def _score_intervals(counts: Array) -> tuple[jax.Array, jax.Array]:
    """Returns (largest count)² / count of `[classes, ...]`, as an integer and a small remainder.

    In one float32, the scores of adjacent cuts would round to the same value.
    """
    largest, total = counts.max(axis=0), jnp.maximum(counts.sum(axis=0, dtype=jnp.int32), 1)
    integer = jnp.round(largest.astype(jnp.float32) ** 2 / total).astype(jnp.int32)
    # Both products may overflow; their small difference is still exact.
    return integer, (largest * largest - integer * total) / total.astype(jnp.float32)


def _cut_column(classes: Array, is_candidate: Array, class_count: int) -> Array:
    """Returns whether to cut after each row, from `[n]` classes in value order; -1 is ignored."""
    indices = jnp.arange(len(classes))
    cumulative = jnp.cumsum(classes == jnp.arange(class_count)[:, None], axis=1, dtype=jnp.int32)
    present_class_count = jnp.sum(cumulative[:, -1] > 0)

    def add_cut(state: _CutState) -> _CutState:
        is_cut, left, right, score, _ = state
        scores = map(_score_intervals, (left, right, left + right))
        integer, remainder = (a + b - joined for a, b, joined in zip(*scores, strict=True))
        is_available = is_candidate & ~is_cut
        offset = jnp.max(jnp.where(is_available, integer, 0))
        gains = jnp.where(is_available, integer - offset + remainder, -jnp.inf)
        best, interval_count = jnp.argmax(gains >= gains.max() - _TIE_TOLERANCE), is_cut.sum() + 1
        gain, counts = offset + gains[best], cumulative[:, best, None]
        raises_mean = interval_count * gain > score * (1 + _TIE_TOLERANCE)
        is_accepted = is_available[best] & ((interval_count < present_class_count) | raises_mean)
        return _CutState(
            is_cut | (is_accepted & (indices == best)),
            jnp.where(indices > best, jnp.minimum(left, cumulative - counts), left),
            jnp.where(indices <= best, jnp.minimum(right, counts - cumulative), right),
            score + gain,
            is_accepted,
        )

    integer, remainder = _score_intervals(cumulative[:, -1])
    right = cumulative[:, -1:] - cumulative
    initial = _CutState(indices < 0, cumulative, right, integer + remainder, jnp.array(True))
    return jax.lax.while_loop(lambda state: state.has_changed, add_cut, initial).is_cut


@jax.jit(static_argnames="class_count")
def _cut_columns(classes: Array, is_candidate: Array, class_count: int) -> jax.Array:
    def map_over_blocks(cell_count: int, *arrays: Array) -> jax.Array:
        size = split_evenly(len(classes), cell_count // (class_count * classes.shape[1]))
        padded = [pad_to(array, round_up(len(classes), size)) for array in arrays]
        is_cut = jax.lax.map(
            lambda column: _cut_column(column[0], column[1], class_count),
            padded,
            batch_size=size if size > 1 else None,
        )
        return is_cut[: len(classes)]

    # A CPU takes one column at a time, which stays in its cache and stops at its own last cut.
    return dispatch_by_platform(
        map_over_blocks, classes, is_candidate, cpu=0, accelerator=_ACCELERATOR_BLOCK_CELLS
    )


def _find_cuts(x: Array, y: Array, class_count: int, max_cuts: int | None) -> Array:
    """Sorts on the host for NumPy input, so that float64 values keep their precision."""
    xp, (row_count, column_count) = get_namespace(x, y), x.shape
    columns = xp.where(y < 0, xp.nan, x.T)
    order = xp.argsort(columns, axis=1)  # NaN comes last
    values = xp.take_along_axis(columns, order, 1)
    classes = xp.where(xp.isnan(values), -1, y.astype(np.int32)[order])
    shape = columns.shape
    if xp is np:
        shape = round_to_bucket(column_count, 8, 4), round_to_bucket(row_count, 256, 4)
    is_candidate = pad_to(values[:, 1:] > values[:, :-1], *shape)
    is_cut = _cut_columns(pad_to(classes, *shape, value=-1), is_candidate, class_count)
    is_cut = xp.asarray(is_cut)[:column_count, :row_count]
    if max_cuts is None:
        # From k = classes on, each cut raises a mean score that is at least n / classes³ and at
        # most n / k, so there are fewer than classes³ cuts.
        max_cuts = int(is_cut.sum(axis=1).max()) if xp is np else class_count**3
    cut_counts, ranks = xp.cumsum(is_cut, axis=1), xp.arange(1, min(max_cuts, row_count) + 1)
    indices = xp.apply_along_axis(xp.searchsorted, 1, cut_counts, ranks)
    low, high = (
        xp.take_along_axis(values, i.clip(0, row_count - 1), 1) for i in (indices, indices + 1)
    )
    middle = low / 2 + high / 2
    middle = xp.where(middle < high, middle, low)  # between adjacent floats
    return xp.where(indices < row_count, middle, xp.inf)


_find_cuts_on_device = jax.jit(_find_cuts, static_argnums=(2, 3))


def caim_cuts(
    x: Array, y: Array, n_classes: int | None = None, max_cuts: int | None = None
) -> Array:
    """Finds the cuts of each column that maximize its interdependence with the classes.

    Args:
      x: `[n, d]`. A NaN is ignored. NumPy input keeps its precision.
      y: `[n]` class indices from 0. A row with -1 is ignored.
      n_classes: static, and required under `jit` and `vmap`.
      max_cuts: only this many lowest cuts are returned. By default none is lost: the width is the
        longest column's for NumPy input, and the bound min(n_classes³, n) for JAX input.

    Returns:
      `[d, cuts]` ascending, padded with infinity.

    Examples:
      >>> caim_cuts(np.array([[1.0], [2.0], [4.0], [5.0]]), np.array([0, 0, 1, 1])).tolist()
      [[3.0]]

    References:
      Kurgan and Cios (2004).
    """
    chex.assert_shape([x, y], [(None, None), (len(x),)])
    xp = get_namespace(x, y)
    x, y = (get_namespace(array).asarray(array) for array in (x, y))
    if n_classes is None:
        if is_traced(y):
            raise ValueError("caim_cuts needs a static n_classes under jit or vmap")
        with jax.ensure_compile_time_eval():
            n_classes = max(int(y.max()) + 1, 1)
    validate_range("y", y, -1, n_classes - 1)
    return (_find_cuts if xp is np else _find_cuts_on_device)(x, y, n_classes, max_cuts)


def caim_intervals(cuts: Array, x: Array) -> Array:
    """Assigns each value to its interval (a, b].

    Args:
      cuts: `[d, cuts]`, from `caim_cuts`.
      x: `[n, d]`.

    Returns:
      `[n, d]` interval indices, and -1 for NaN.

    Examples:
      >>> caim_intervals(np.array([[3.0]]), np.array([[3.0], [3.5], [np.nan]])).tolist()
      [[0], [1], [-1]]
    """
    if get_namespace(cuts, x) is np:
        return (x[..., None] > cuts).sum(axis=-1) - np.isnan(np.asarray(x))
    # The padded width can be large here.
    return jnp.where(jnp.isnan(x), -1, jax.vmap(jnp.searchsorted, (0, -1), -1)(cuts, x))
