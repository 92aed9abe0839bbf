"""Prepares the training rows: merges duplicates into weights, and assigns group ids."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike

from granjax.data.duplicates import find_duplicates, hash_long_texts, join_groups
from granjax.data.schema import InferredSchema, infer_schema
from granjax.data.table import Table
from granjax.distributed.collectives import all_gather, get_host_count
from granjax.estimators.host_groups import join_groups_across_hosts


class TrainingRows(NamedTuple):
    inferred: InferredSchema  # the rows, and their schema
    y: sp.csr_array  # NaN for unknown
    weights: np.ndarray
    groups: np.ndarray  # uint32 ids; the validation split keeps each group on one side


def _validate_row_values(values: Any, row_count: int, name: str) -> np.ndarray:
    values = np.asarray(values)
    if values.shape != (row_count,):
        raise ValueError(f"{name} has shape {values.shape}, expected ({row_count},) to match X")
    return values


def _normalize_weights(sample_weight: Any, row_count: int) -> np.ndarray:
    weights = np.ones(row_count) if sample_weight is None else sample_weight
    weights = _validate_row_values(weights, row_count, "sample_weight").astype(float)
    if len(invalid := weights[~(np.isfinite(weights) & (weights >= 0))]):
        raise ValueError(f"sample_weight must be finite and not negative; got {invalid[0]}")
    # Only ratios matter, and a device's float32 holds neither 1e-320 nor 1e300.
    max_weight = max(all_gather(weights.max()))
    return np.ldexp(weights, 1 - np.frexp(max_weight)[1])


def _hash_labels(y: sp.csr_array) -> np.ndarray:
    """Returns `[n]` hashes, which are equal for rows with the same labels."""
    finite_labels = sp.csr_array((np.nan_to_num(y.data, nan=np.pi), y.indices, y.indptr), y.shape)
    return finite_labels.sorted_indices() @ np.random.default_rng(0).random(y.shape[1])


def _merge_duplicates(
    row_indices: np.ndarray, weights: np.ndarray, duplicate_ids: np.ndarray, y: sp.csr_array
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first index and the total weight of each set of duplicates with equal labels."""
    label_ids = pd.factorize(_hash_labels(y))[0]
    segment_ids = pd.factorize((duplicate_ids * len(duplicate_ids) + label_ids)[row_indices])[0]
    first_indices = np.unique(segment_ids, return_index=True)[1]
    return row_indices[first_indices], np.bincount(segment_ids, weights)


def prepare_training_rows(
    table: Table,
    y: sp.csr_array,
    column_kinds: Mapping[str | int, str] | None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    *,
    merge_duplicates: bool,
    is_unknown_row: np.ndarray | None = None,
) -> TrainingRows:
    """Drops unknown rows and those of zero weight, and optionally merges duplicates into weights.

    Unmerged duplicates count as independent samples, which weakens the regularization.
    """
    row_count, inferred = y.shape[0], infer_schema(table, column_kinds)
    table, column_types = inferred.table, inferred.schema.column_types
    weights = _normalize_weights(sample_weight, row_count)
    duplicate_ids = find_duplicates(table, column_types)
    if not weights.any():
        raise ValueError("sample_weight must have at least one weight that is not zero")
    if is_unknown_row is not None and not (weights := weights * ~is_unknown_row).any():
        raise ValueError("y has no known label in any row with a positive sample_weight")
    groups = None if groups is None else _validate_row_values(groups, row_count, "groups")
    is_single_host = get_host_count() == 1
    group_ids = (
        join_groups(duplicate_ids, hash_long_texts(table, column_types), groups)
        if is_single_host
        else join_groups_across_hosts(table, column_types, groups)
    )
    row_indices = np.flatnonzero(weights)
    weights = weights[row_indices]
    if merge_duplicates and (duplicate_ids != np.arange(row_count)).any():
        row_indices, weights = _merge_duplicates(row_indices, weights, duplicate_ids, y)
    if len(row_indices) < row_count or not is_single_host:
        inferred, y = infer_schema(table.select_rows(row_indices), column_kinds), y[row_indices]
    return TrainingRows(inferred, y, weights, group_ids[row_indices].astype(np.uint32))
