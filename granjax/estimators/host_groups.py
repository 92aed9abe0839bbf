"""Finds the duplicate rows and the groups that span several hosts."""

from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd

from granjax.data.duplicates import find_duplicates, hash_long_texts, hash_rows, join_groups
from granjax.data.table import Table
from granjax.distributed.collectives import all_gather_rows


def _compute_duplicate_keys(
    table: Table, column_types: Sequence[str], row_keys: np.ndarray
) -> np.ndarray:
    """Returns a row's hash if it has a duplicate on any host, or else its `row_keys` entry."""
    hashes, row_count = hash_rows(table, column_types), len(row_keys)
    distinct_hashes, host_counts = np.unique(all_gather_rows(np.unique(hashes)), return_counts=True)
    # Repeat rows that other hosts also have, so that `find_duplicates` can reject chance matches.
    shared_indices = np.flatnonzero(np.isin(hashes, distinct_hashes[host_counts > 1]))
    extended = table.select_rows(np.concatenate([np.arange(row_count), shared_indices]))
    groups = find_duplicates(extended, column_types)
    duplicate_hashes = all_gather_rows(hashes[np.bincount(groups)[groups[:row_count]] > 1])
    return np.where(np.isin(hashes, duplicate_hashes), hashes, row_keys)


def join_groups_across_hosts(
    table: Table, column_types: Sequence[str], groups: np.ndarray | None
) -> np.ndarray:
    """Returns this host's `[n]` shard of `join_groups` over all hosts, exchanging only hashes."""
    row_keys = np.arange(table.row_count, dtype=np.uint64) + (jax.process_index() << 32)
    keys = _compute_duplicate_keys(table, column_types, row_keys)
    distinct_keys, duplicate_ids = np.unique(all_gather_rows(keys), return_inverse=True)
    if groups is not None:
        group_hashes = pd.util.hash_array(groups.astype(str).astype(object))
        groups = all_gather_rows(np.where(pd.isna(groups), row_keys, group_hashes))
    group_ids = np.empty(len(distinct_keys), np.int64)
    text_hashes = all_gather_rows(hash_long_texts(table, column_types))
    group_ids[duplicate_ids] = join_groups(duplicate_ids, text_hashes, groups)
    return group_ids[np.searchsorted(distinct_keys, keys)]
