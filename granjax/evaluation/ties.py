"""Groups of tied scores, from which every ranking metric is computed."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import Array, get_namespace, is_sparse, slice_rows
from granjax.evaluation.inputs import (
    are_sparse,
    get_stored_values,
    prepare_labels,
    prepare_sparse_labels,
    raise_if_any,
)

_BLOCK_CELLS = 2**18
_NAN_MESSAGE = "scores holds NaN, which has no rank"


class TieGroups(NamedTuple):
    """Counts for each group of equal scores, in rankings sorted by descending score.

    A group's counts are stored at its last index; all other entries are 0.
    """

    positive_count: Array  # in the group
    known_count: Array
    cumulative_positive_count: Array  # in the group and all groups with higher scores
    cumulative_known_count: Array


# Ranking indices, and those rankings' groups.
type _Blocks = Iterator[tuple[np.ndarray, TieGroups]]


def _count_tie_groups(positive_counts: Array, known_counts: Array, scores: Array) -> TieGroups:
    """An entry of the `[rankings, length]` arrays is one cell, or stands for several."""
    xp = get_namespace(positive_counts)
    order = xp.argsort(scores, axis=1)[:, ::-1]
    scores = xp.take_along_axis(scores, order, 1)
    is_last = xp.pad(scores[:, 1:] != scores[:, :-1], ((0, 0), (0, 1)), constant_values=True)
    running_max: Any = np.maximum.accumulate if xp is np else jax.lax.cummax

    def count_per_group(counts: Array) -> tuple[Array, Array]:
        dtype = np.int32 if counts.dtype == bool else counts.dtype
        cumulative = xp.take_along_axis(counts, order, 1).cumsum(axis=1, dtype=dtype) * is_last
        preceding = xp.pad(running_max(cumulative, axis=1)[:, :-1], ((0, 0), (1, 0)))
        return (cumulative - preceding) * is_last, cumulative

    positive_count, cumulative_positive_count = count_per_group(positive_counts)
    known_count, cumulative_known_count = count_per_group(known_counts)
    return TieGroups(positive_count, known_count, cumulative_positive_count, cumulative_known_count)


def _pad_rows(indptr: np.ndarray, *values: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Yields row indices and zero-padded blocks of CSR `values`, with a last column of padding."""
    lengths = np.diff(indptr)
    widths = 2 ** np.ceil(np.log2(lengths + 1)).astype(int)
    padded_values = [np.append(array, array.dtype.type(0)) for array in values]
    for width in np.unique(widths):
        selected, offsets = np.flatnonzero(widths == width), np.arange(width)
        for block in slice_rows(len(selected), max(1, _BLOCK_CELLS // width)):
            rows = selected[block]
            entries = np.where(offsets < lengths[rows, None], indptr[rows, None] + offsets, -1)
            yield rows, *(array[entries] for array in padded_values)


def _generate_sparse_groups(y: sp.csr_array, scores: sp.csr_array) -> _Blocks:
    """The cells that neither matrix stores are one entry, with the score 0."""
    union = sp.csr_array((y != 0) + (scores != 0))
    labels = get_stored_values(y, union)
    values = np.nan_to_num(labels), labels == labels, get_stored_values(scores, union)
    for rows, gains, is_known, row_scores in _pad_rows(union.indptr, *values):
        known_counts = is_known.astype(np.int32)
        known_counts[:, -1] = y.shape[1] - (union.indptr[rows + 1] - union.indptr[rows])
        yield rows, _count_tie_groups(gains, known_counts, row_scores)


def _generate_constant_groups(y: sp.csr_array, label_scores: np.ndarray) -> _Blocks:
    """Every row has the `[q]` `label_scores`. Groups without a stored label are merged."""
    _, groups, sizes = np.unique(label_scores, return_inverse=True, return_counts=True)
    sizes = np.append(0, sizes)  # group 0 is the padding, and ranks last
    cumulative_sizes = sizes[::-1].cumsum()[::-1]
    values = np.nan_to_num(y.data), np.isnan(y.data), groups[y.indices] + 1
    for rows, gains, is_unknown, row_groups in _pad_rows(y.indptr, *values):
        ties = _count_tie_groups(gains, is_unknown, row_groups)  # "known" counts unknown cells
        row_groups = np.sort(row_groups, axis=1)[:, ::-1]
        is_last = np.diff(row_groups, axis=1, append=-1) != 0
        known_count = sizes[row_groups] * is_last - ties.known_count
        cumulative = cumulative_sizes[row_groups] * is_last - ties.cumulative_known_count
        known_count[:, -1] = cumulative[:, -1] - known_count.sum(axis=1)
        yield rows, ties._replace(known_count=known_count, cumulative_known_count=cumulative)


def _generate_groups(y: Array, scores: Array, axis: int, gains: Array | None) -> _Blocks:
    y = prepare_sparse_labels(y, scores).astype(float)
    if gains is not None:
        y.data *= np.asarray(gains)[y.indices]
    values = np.asarray(scores.tocsr().data if is_sparse(scores) else scores[:1])
    raise_if_any(np.isnan(values), _NAN_MESSAGE)
    if not is_sparse(scores) and axis == 1:
        return _generate_constant_groups(y, np.asarray(scores[0]))
    matrices = y, scores if is_sparse(scores) else sp.csr_array(y.shape)
    return _generate_sparse_groups(*(sp.csr_array(m if axis == 1 else m.T) for m in matrices))


def apply_metric(
    metric: Callable[[TieGroups], Array],
    y: Array,
    scores: Array,
    axis: int,
    gains: Array | None = None,
) -> Array:
    """Applies `metric` to the rankings along `axis`; NumPy input in blocks, to bound memory.

    With `[q]` `gains`, a positive cell counts as its label's gain.
    """
    if are_sparse(y, scores):
        blocks = [(rows, metric(ties)) for rows, ties in _generate_groups(y, scores, axis, gains)]
        indices, values = (np.concatenate(parts, axis=-1) for parts in zip(*blocks, strict=True))
        return values[..., indices.argsort()]
    is_positive, is_known, scores = prepare_labels(y, scores)
    raise_if_any(scores != scores, _NAN_MESSAGE)
    arrays = is_positive if gains is None else is_positive * gains, is_known, scores
    rankings = arrays if axis == 1 else [array.T for array in arrays]
    if get_namespace(*rankings) is not np:
        return metric(_count_tie_groups(*rankings))
    ranking_count, length = rankings[0].shape
    slices = slice_rows(ranking_count, max(1, _BLOCK_CELLS // length))
    chunks = ([np.ascontiguousarray(array[rows]) for array in rankings] for rows in slices)
    return np.concatenate([metric(_count_tie_groups(*chunk)) for chunk in chunks], axis=-1)
