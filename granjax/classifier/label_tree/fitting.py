"""Fitting label trees (Jasinska et al. 2016; Prabhu et al. 2018) on sparse labels."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import Array
from granjax._utils.random_streams import derive_seed
from granjax._utils.threads import map_in_threads
from granjax.classifier.config import PooledConfig
from granjax.classifier.label_tree.calibration import PRIOR_MEAN, calibrate_model
from granjax.classifier.label_tree.levels import PoolModel, TreeLevel, fit_pool_model
from granjax.classifier.label_tree.model import LabelTreeModel, encode_rows
from granjax.classifier.label_tree.splitting import compute_label_vectors, split_labels
from granjax.classifier.pools import Pools
from granjax.features.columns import Columns, FeatureTransforms, fit_transforms, stack_columns
from granjax.features.numeric import count_knots
from granjax.nn.validation_split import normalize_weights, select_validation_rows, shuffle_rows
from granjax.pooling.hierarchy import Hierarchy
from granjax.pooling.relevance import MAX_SAMPLE_ROWS

_TREE_COUNT = 3
_COST = 1.0  # an SVM's C
_MIN_WEIGHT = 0.1
_VECTOR_SCALE = 1.0  # the norm of an embedding, beside the 1 of all n-grams
_MIN_VECTOR_WEIGHT = 0.03  # smaller entries of a label's unit vector hardly move a split
_MIN_PARAMETERS_PER_LABEL = 64  # under a budget, in each tree after the first
_MAX_ASSOCIATION_LABELS = 256  # whose cosines are kept for plots
_MAX_RAMPS = 8  # a pool has few rows
# Each tree's validation rows: a fraction of all rows, within these bounds.
_VALIDATION_FRACTION, _MIN_VALIDATION_ROWS, _MAX_VALIDATION_ROWS = 0.01, 200, 1000


class TreeFitInfo(NamedTuple):
    """What a fit found besides the model."""

    config: PooledConfig  # as resolved
    label_pools: Pools  # of the first tree
    label_frequency: np.ndarray  # [q]
    label_thresholds: np.ndarray  # [q], for macro-F1


def _build_children(parents: np.ndarray) -> np.ndarray:
    """Returns `[pools, children]` indices padded with -1, from each child's pool."""
    order, counts = np.argsort(parents, stable=True), np.bincount(parents)
    children = np.full((len(counts), counts.max()), -1, np.int32)
    children[np.arange(counts.max()) < counts[:, None]] = order
    return children


def _pool_labels(y: sp.csr_array, groups: np.ndarray) -> sp.csr_array:
    """Pools sparse labels by the maximum: 2 if one is on, else 1 if one is unknown."""
    pooled = sp.csr_array(
        (np.where(y.data > 0, 2.0**24, np.isnan(y.data)), groups[y.indices], y.indptr.copy()),
        (y.shape[0], groups.max() + 1),
    )
    pooled.sum_duplicates()
    pooled.data = np.sign(pooled.data).astype(np.int8) + (pooled.data >= 2**24)
    return pooled


class _LevelTask(NamedTuple):
    """The training data of one level of one tree."""

    children: np.ndarray  # [pools, children]
    pool_rows: sp.csr_array  # [pools, n]: the rows where each pool is on
    child_labels: sp.csr_array  # [n, all children], from `_pool_labels`

    def select_pool(self, pool: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the pool's row indices, and their `[rows, children]` signed labels."""
        start, stop = self.pool_rows.indptr[pool : pool + 2]
        rows, children = self.pool_rows.indices[start:stop], self.children[pool]
        signs = self.child_labels[rows][:, children.clip(0)].toarray() - 1
        return rows, signs * (children >= 0)


def _list_level_tasks(
    hierarchy: Hierarchy, y: sp.csr_array, is_training: np.ndarray
) -> list[_LevelTask]:
    layers, tasks = [np.zeros(y.shape[1], np.int32), *hierarchy.layers[::-1]], []
    is_on = sp.csr_array(is_training[:, None])  # a root is on in every row, even one without labels
    for pools, children in itertools.pairwise(layers):
        parents = np.zeros(children.max() + 1, np.int32)
        parents[children] = pools
        labels = _pool_labels(y, children)
        tasks.append(_LevelTask(_build_children(parents), is_on.T.tocsr(), labels))
        is_on = sp.csr_array((labels > 1).multiply(is_training[:, None]))
        is_on.eliminate_zeros()
    return tasks


def _fit_levels(
    x: sp.csr_array,
    costs: np.ndarray,
    trees: list[list[_LevelTask]],
    on_progress: Callable[[int], None],
) -> list[TreeLevel]:
    x = sp.hstack([x, sp.csr_array(np.ones((len(costs), 1), np.float32))], format="csr")
    total, completed = sum(task.pool_rows.nnz for tree in trees for task in tree), []

    def fit_pool(item: tuple[_LevelTask, int]) -> PoolModel:
        rows, signs = item[0].select_pool(item[1])
        model = fit_pool_model(x[rows], signs, costs[rows], _MIN_WEIGHT)
        completed.append(len(rows))
        on_progress(100 * sum(completed) // total)
        return model

    by_level = list(zip(*trees, strict=True))
    items = [
        (task, pool) for tasks in by_level for task in tasks for pool in range(len(task.children))
    ]
    models, levels = iter(map_in_threads(fit_pool, items)), []
    for tasks in by_level:
        # Labels are shared by the trees, and pools are numbered through all of them.
        stride = 0 if tasks is by_level[-1] else tasks[0].child_labels.shape[1]
        children = np.vstack(
            [
                np.where(task.children < 0, -1, task.children + index * stride)
                for index, task in enumerate(tasks)
            ]
        )
        levels.append(TreeLevel.from_pools(children, list(itertools.islice(models, len(children)))))
    return levels


def _fit_encoding(
    seed: Array, x: Columns, is_used: np.ndarray, config: PooledConfig
) -> tuple[FeatureTransforms, np.ndarray]:
    """Returns the transforms, and scales as the flat linear model has them."""
    numeric_count = x.numbers.shape[1]
    sample_indices = shuffle_rows(seed, is_used)[: min(int(is_used.sum()), MAX_SAMPLE_ROWS)]
    transforms = fit_transforms(x, is_used, np.sort(sample_indices), config.n_ramps or 0)
    numeric_scale = max(numeric_count, 1) ** -0.5 * config.category_scale
    sizes = (
        numeric_count,
        sum(x.n_categories),
        x.count_column_count,
        numeric_count * count_knots(transforms.n_ramps),
        sum(transforms.vector_sizes),
    )
    scales = np.repeat(
        [numeric_scale, config.category_scale, 1, numeric_scale, _VECTOR_SCALE], sizes
    )
    return transforms, scales.astype(np.float32)


def _prune_to_budget(model: LabelTreeModel, max_parameters: int) -> LabelTreeModel:
    """Drops the weights of least magnitude."""
    magnitudes = np.concatenate([abs(level.weights) for level in model.levels])
    excess_count = model.parameter_count - max_parameters
    if excess_count > len(magnitudes):
        minimum = model.parameter_count - len(magnitudes)
        raise ValueError(
            f"max_parameters must be at least {minimum:,} for a label tree's biases, "
            f"got {max_parameters:,}"
        )
    if excess_count <= 0:
        return model
    # The bits of positive float16 values order as the values do.
    counts = np.bincount(magnitudes.view(np.uint16)).cumsum()
    cutoff = np.uint16(counts.searchsorted(excess_count)).view(np.float16)
    return dataclasses.replace(model, levels=[level.prune(cutoff) for level in model.levels])


def fit_label_tree(
    key: Array,
    x: Columns,
    y: sp.csr_array,
    config: PooledConfig,
    weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    validation: tuple[Columns, sp.csr_array] | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> tuple[LabelTreeModel, TreeFitInfo]:
    """Fits and calibrates an ensemble of label trees, in memory that follows the stored entries.

    The arguments are those of `fit_pooled`, on the host. `y` stores NaN for an unknown label.
    `on_progress` is called with the completed percentage.
    """
    seed, (row_count, label_count) = derive_seed(key), y.shape
    tree_count = config.n_members or _TREE_COUNT
    if config.max_parameters is not None and config.n_members is None:
        tree_count = int(
            np.clip(
                config.max_parameters // (_MIN_PARAMETERS_PER_LABEL * label_count), 1, tree_count
            )
        )
    n_ramps = (_MAX_RAMPS if config.n_ramps is None else config.n_ramps) * (x.numbers.shape[1] > 0)
    config = config.replace(label_tree=True, n_members=tree_count, n_ramps=n_ramps)
    weights = np.asarray(normalize_weights(np.ones(row_count) if weights is None else weights))
    validation_weights = weights
    if validation is None:
        size = np.clip(_VALIDATION_FRACTION * row_count, _MIN_VALIDATION_ROWS, _MAX_VALIDATION_ROWS)
        size = min(int(size), row_count // (5 * tree_count))
        groups = np.arange(row_count) if groups is None else groups
        split = select_validation_rows(seed, groups, weights, tree_count, size)
        validation_indices, is_training = np.asarray(split[0]), np.asarray(split[1])
    else:
        x, y = stack_columns(x, validation[0]), sp.vstack([y, validation[1]], format="csr")
        validation_indices = np.tile(np.arange(row_count, y.shape[0]), (tree_count, 1))
        weights, is_training = (
            np.pad(weights, (0, y.shape[0] - row_count)),
            np.ones((tree_count, 1), bool),
        )
        validation_weights = np.full(y.shape[0], 1 / tree_count, np.float32)
    is_training = is_training & (weights > 0)

    transforms, scales = _fit_encoding(seed, x, weights > 0, config)
    rows, is_positive = encode_rows(transforms, scales, x), (y > 0).astype(np.float32)
    inner_weights = sp.diags_array(weights * is_training.all(axis=0))
    vectors = compute_label_vectors(rows, inner_weights @ is_positive, _MIN_VECTOR_WEIGHT)
    generators = np.random.default_rng(np.asarray(seed)).spawn(tree_count)
    hierarchies = map_in_threads(functools.partial(split_labels, vectors), generators)
    supports = weights @ is_positive
    frequent = np.sort(np.argsort(-supports, stable=True)[:_MAX_ASSOCIATION_LABELS])
    cosines = (vectors[frequent] @ vectors[frequent].T).toarray().astype(np.float16)
    pools = Pools(hierarchies[0], np.ones(label_count, np.float32), frequent, cosines)
    del vectors
    trees = [
        _list_level_tasks(*pair) for pair in zip(hierarchies, itertools.repeat(y), is_training)
    ]
    levels = _fit_levels(rows, 2 * _COST * weights, trees, on_progress or (lambda _: None))

    model = LabelTreeModel(transforms, scales, levels, np.log1p(supports), PRIOR_MEAN, 0.5, False)
    if config.max_parameters is not None:
        model = _prune_to_budget(model, config.max_parameters)
    model, thresholds = calibrate_model(
        model, rows, y, weights, validation_indices, validation_weights
    )
    return model, TreeFitInfo(config, pools, supports / weights.sum(), thresholds)
