"""Seeded iterative stratification (Sechidis, Tsoumakas and Vlahavas 2011), on the host."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from granjax._utils.arrays import Matrix, is_sparse

_TAG_LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)
_MAX_ITERATIVE_LABELS = 4096  # the iterative method takes time quadratic in the label count


def _apportion_rows(count: int, desired_counts: np.ndarray, capacities: np.ndarray) -> np.ndarray:
    """Returns `count` split indices, as if each row went to the largest remaining desired count."""
    ranks = np.arange(count)
    priorities = np.where(ranks < capacities[:, None], desired_counts[:, None] - ranks, -np.inf)
    # Ties go to the split with the larger capacity.
    priorities += 1e-6 * capacities[:, None] / (capacities.sum() + 1)
    return np.argpartition(-priorities.ravel(), count - 1)[:count] // count


def _factorize_values(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _find_positive_cells(y: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Returns the row indices and label indices of the positive labels, classes or tags."""
    if len(y.shape) == 1:
        cells = y.tolist()
        if any(isinstance(cell, _TAG_LIST_TYPES) for cell in cells):
            tag_sets = [
                {tag for tag in map(str, cell) if not tag.startswith("?")}  # which marks unknown
                if isinstance(cell, _TAG_LIST_TYPES)
                else set()
                for cell in cells
            ]
            tags = np.array([tag for row in tag_sets for tag in row], object)
            counts = list(map(len, tag_sets))
            return np.repeat(np.arange(len(y)), counts), _factorize_values(tags)
        known_rows = np.flatnonzero([cell is not None and cell == cell for cell in cells])
        return known_rows, _factorize_values(y[known_rows])
    rows, labels = (y > 0).nonzero()
    return rows, labels


def _assign_by_rarest_label(
    rows: np.ndarray, labels: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Sorts the rows by their rarest label, and samples each split from them systematically."""
    supports, row_count = np.bincount(labels), sizes.sum()
    label_ranks = np.argsort(supports + rng.random(len(supports))).argsort()
    rarest_ranks = np.full(row_count, len(supports))
    np.minimum.at(rarest_ranks, rows, label_ranks[labels])
    positions = np.concatenate([(np.arange(size) + 0.5) / size for size in sizes if size])
    interleaved = np.repeat(np.arange(len(sizes)), sizes)[positions.argsort(stable=True)]
    return interleaved[np.argsort(rarest_ranks + rng.random(row_count)).argsort()]


def _assign_rows(y: Matrix, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns each row's split index. The label with the fewest unassigned rows goes first."""
    capacities, n = sizes.copy(), y.shape[0]
    rows, labels = map(np.asarray, _find_positive_cells(y))
    remaining_counts = np.bincount(labels)
    if np.count_nonzero(remaining_counts) > _MAX_ITERATIVE_LABELS:
        return _assign_by_rarest_label(rows, labels, sizes, rng)
    rows_by_label = np.split(
        rows[np.argsort(labels, kind="stable")], np.cumsum(remaining_counts)[:-1]
    )
    labels_by_row, label_counts = (
        labels[np.argsort(rows, kind="stable")],
        np.bincount(rows, minlength=n),
    )
    row_offsets = np.cumsum(label_counts) - label_counts
    desired_counts, split_indices = np.outer(remaining_counts, capacities / n), np.full(n, -1)

    while remaining_counts.any():
        rarest = np.where(remaining_counts > 0, remaining_counts, n + 1).argmin()
        selected = rng.permutation(rows_by_label[rarest][split_indices[rows_by_label[rarest]] < 0])
        split_indices[selected] = np.sort(
            _apportion_rows(len(selected), desired_counts[rarest], capacities)
        )
        capacities -= np.bincount(split_indices[selected], minlength=len(capacities))
        counts = label_counts[selected]
        cells = np.repeat(row_offsets[selected] - np.cumsum(counts) + counts, counts)
        assigned_labels = labels_by_row[cells + np.arange(len(cells))]
        np.subtract.at(
            desired_counts, (assigned_labels, np.repeat(split_indices[selected], counts)), 1
        )
        np.subtract.at(remaining_counts, assigned_labels, 1)
    split_indices[split_indices < 0] = rng.permutation(
        np.repeat(np.arange(len(capacities)), capacities)
    )
    return split_indices


def _assign_groups(
    y: Matrix, groups: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Assigns groups in buckets of similar size, largest first, so small ones restore balance."""
    group_sizes, (rows, labels) = np.bincount(groups), _find_positive_cells(y)
    if len(group_sizes) < len(sizes):
        raise ValueError(f"cannot split {len(group_sizes)} groups of rows into {len(sizes)} parts")
    shape = len(group_sizes), labels.max(initial=0) + 1
    group_labels = sp.csr_array((np.ones(len(rows)), (groups[rows], labels)), shape)
    size_buckets, split_indices, assigned_counts = (
        np.log2(group_sizes).astype(int),
        np.empty_like(group_sizes),
        0 * sizes,
    )
    for bucket in np.unique(size_buckets)[::-1]:
        selected = np.flatnonzero(size_buckets == bucket)
        deficits = (
            sizes / sizes.sum() * (assigned_counts.sum() + group_sizes[selected].sum())
            - assigned_counts
        )
        assignments = _apportion_rows(
            len(selected), deficits / group_sizes[selected].mean(), sizes + len(selected)
        )
        split_indices[selected] = _assign_rows(
            group_labels[selected], np.bincount(assignments, minlength=len(sizes)), rng
        )
        np.add.at(assigned_counts, split_indices[selected], group_sizes[selected])
    for empty_split in np.flatnonzero(assigned_counts == 0):
        is_movable = np.bincount(split_indices)[split_indices] > 1
        split_indices[np.where(is_movable, group_sizes, np.inf).argmin()] = empty_split
    return split_indices[groups]


def stratify_rows(
    y: Matrix, sizes: Sequence[int], seed: int = 0, groups: ArrayLike | None = None
) -> np.ndarray:
    """Returns `[n]` split indices, with `sizes` rows per split and every label evenly distributed.

    `y` and `groups` are as in `stratified_split`.
    """
    capacities, n, rng = np.array(sizes), y.shape[0], np.random.default_rng(seed)
    if capacities.sum() != n or capacities.min() < 1:
        raise ValueError(f"cannot split {n} rows into parts of {capacities.tolist()} rows")
    if groups is not None and np.shape(groups) != (n,):
        raise ValueError(f"groups has shape {np.shape(groups)}, expected ({n},) to match y")
    if groups is None or (group_ids := _factorize_values(np.asarray(groups))).max() == n - 1:
        return _assign_rows(y, capacities, rng)
    return _assign_groups(y, group_ids, capacities, rng)


def _to_label_array(y: ArrayLike | Matrix) -> Matrix:
    if isinstance(y, list) and any(isinstance(row, _TAG_LIST_TYPES) for row in y):
        lengths = {len(row) if isinstance(row, list | tuple | np.ndarray) else 0 for row in y}
        if len(lengths) > 1 or 0 in lengths or np.asarray(y).dtype.kind == "U":
            return np.fromiter(y, object, len(y))
    return y if is_sparse(y) else np.asarray(y)


def stratified_split(
    y: ArrayLike | Matrix, test_size: float = 0.2, seed: int = 0, *, groups: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Splits rows into a training and a test set by iterative stratification, on the host.

    Args:
        y: `[n, q]` labels, dense or SciPy sparse; or `[n]` classes or lists of tags.
        test_size: The fraction of test rows, rounded to at least one row.
        seed: The seed of the shuffle.
        groups: `[n]` group identifiers. Rows of one group stay together, so the sizes are
            approximate.

    Returns:
        The training and the test row indices, each in ascending order.

    Examples:
        >>> training, test = stratified_split(["a"] * 8 + ["b"] * 4, test_size=0.25)
        >>> len(training), len(test), int((test >= 8).sum())
        (9, 3, 1)

    References:
        Sechidis, Tsoumakas and Vlahavas (2011), "On the stratification of multi-label data".
    """
    y = _to_label_array(y)
    test_count = max(1, round(test_size * y.shape[0]))
    split_indices = stratify_rows(y, [y.shape[0] - test_count, test_count], seed, groups)
    return np.flatnonzero(split_indices == 0), np.flatnonzero(split_indices == 1)


def stratified_folds(
    y: ArrayLike | Matrix, n_folds: int = 5, seed: int = 0, *, groups: ArrayLike | None = None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Splits rows into cross-validation folds by iterative stratification, on the host.

    Args:
        y: `[n, q]` labels, dense or SciPy sparse; or `[n]` classes or lists of tags.
        n_folds: The number of folds, from 2 to n.
        seed: The seed of the shuffle.
        groups: `[n]` group identifiers. Rows of one group stay together, so the sizes are
            approximate.

    Returns:
        The training and the test row indices of each fold, which scikit-learn accepts as `cv=`.

    Examples:
        >>> [len(test) for _, test in stratified_folds(["a"] * 6 + ["b"] * 3, n_folds=3)]
        [3, 3, 3]
    """
    y = _to_label_array(y)
    if not 2 <= n_folds <= y.shape[0]:
        raise ValueError(
            f"n_folds, the number of folds, must be from 2 to {y.shape[0]}, not {n_folds}"
        )
    sizes = [(y.shape[0] + fold) // n_folds for fold in range(n_folds)]
    split_indices = stratify_rows(y, sizes, seed, groups)
    return [
        (np.flatnonzero(split_indices != k), np.flatnonzero(split_indices == k))
        for k in range(n_folds)
    ]
