"""Splits the rows into training and validation rows for each ensemble member."""

from typing import NamedTuple

import numpy as np

from granjax._utils.arrays import Array, get_namespace, segment_sum
from granjax._utils.random_streams import hash_integers


class ValidationSplit(NamedTuple):
    training_indices: Array  # [members, n], shuffled; only the first `training_count` are valid
    training_count: Array  # [members]
    validation_indices: Array  # [members, h]
    validation_weights: Array  # [members, h]


def normalize_weights(weights: Array) -> Array:
    """Returns float32 weights whose non-zero entries have a mean of 1."""
    weights = weights / weights.max()  # the original sum may be too small to divide by
    return (weights * ((weights > 0).sum() / weights.sum())).astype(np.float32)


def shuffle_rows(seed: Array, mask: Array) -> Array:
    """Returns `[..., n]` row indices: those in `mask` in random order, then the others."""
    xp = get_namespace(seed, mask)
    sort_keys = hash_integers(seed, xp.arange(mask.size).reshape(mask.shape)) >> 1
    return xp.argsort(xp.where(mask, sort_keys, np.uint32(2**31)), axis=-1, stable=True)


def split_rows(
    seed: Array, validation_indices: Array, training_mask: Array, weights: Array
) -> ValidationSplit:
    """Builds a split from `[members, h]` indices and a `[members, n]` mask."""
    xp = get_namespace(seed, validation_indices, training_mask, weights)
    training_mask = training_mask & (weights > 0)
    return ValidationSplit(
        shuffle_rows(seed, training_mask).astype(np.int32),
        training_mask.sum(axis=1).astype(np.int32),
        validation_indices.astype(np.int32),
        xp.asarray(weights)[validation_indices],
    )


def select_validation_rows(
    seed: Array, groups: Array, weights: Array, member_count: int, rows_per_member: int
) -> tuple[Array, Array]:
    """Returns `[members, rows_per_member]` validation indices and a `[members, n]` training mask.

    A member's mask excludes the integer `groups` of its validation rows. Rows with a weight of 0
    are selected last.
    """
    xp, n = get_namespace(seed, groups, weights), len(groups)
    sort_keys = hash_integers(seed + np.uint32(1), groups)
    order = xp.lexsort((sort_keys, weights <= 0))
    segment_ids = xp.cumsum(xp.diff(sort_keys[order], prepend=sort_keys[order[:1]]) != 0)
    # A group that overlaps every possible selection only trains, and the members share the others.
    is_used, selected_count = xp.asarray(weights)[order] > 0, member_count * rows_per_member
    sizes = segment_sum(is_used.astype(np.float32), segment_ids, n)[segment_ids]
    is_eligible = is_used & (sizes <= is_used.sum() - selected_count)
    is_eligible |= 2 * is_eligible.sum() <= rows_per_member  # too few others to validate on
    positions = xp.argsort(~is_eligible, stable=True)[xp.arange(selected_count) % is_eligible.sum()]
    # [n, members]: nonzero for the members that validate on each sorted row.
    assignment = xp.repeat(xp.eye(member_count, dtype=np.float32), rows_per_member, axis=0)
    assignment = segment_sum(assignment, positions, n)
    is_in_validation_group = segment_sum(assignment, segment_ids, n)[segment_ids] > 0
    ranks = xp.argsort(order)
    training_mask = ~is_in_validation_group[ranks].T
    # If no training row remains, split the groups. If still none remains, train on all rows.
    for fallback_mask in (assignment[ranks].T == 0, True):
        training_mask |= fallback_mask & ~(training_mask.all(axis=0) & (weights > 0)).any()
    return order[positions].reshape(member_count, rows_per_member), training_mask
