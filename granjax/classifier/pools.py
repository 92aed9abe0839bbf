"""Fits the pooling hierarchies of the features and the labels."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from granjax._utils.arrays import Array, get_namespace, matmul, safe_divide, set_entries, slice_rows
from granjax._utils.limits import MAX_DENSE_CELLS, MAX_MATRIX_COLUMNS, check_limit
from granjax._utils.random_streams import draw_uniform
from granjax.classifier.config import PAPER_ASSOCIATIONS, PooledConfig
from granjax.features.matrix import FeatureMatrix
from granjax.features.scaling import shift_and_scale
from granjax.pooling.aggregation import compute_mean_weights
from granjax.pooling.association import compute_cosines, gse_matrix, normalize_rows, pearson_matrix
from granjax.pooling.entropy import covering_entropy, partition_entropy
from granjax.pooling.hierarchy import (
    MIN_POOLS,
    PAIRING_BLOCK_SIZE,
    FactoredAssociation,
    Hierarchy,
    build_hierarchy,
)
from granjax.pooling.relevance import Relevance, compute_label_residuals, compute_pool_weights

_DEFAULT_MAX_LAYERS = 5  # a pool then has at most 32 features
_PROJECTION_SIZE = 64  # a random projection of the labels ranks features nearly as all labels do
_MAX_BLOCK_CELLS, _MIN_BLOCK_ROWS = 2**24, 4096  # bounds the memory
_MAX_UNFACTORED_COLUMNS = 2 * PAIRING_BLOCK_SIZE  # a larger association is stored as factors
# Added to each variance, relative to the mean one, to bound the slopes of near-constant features.
_VARIANCE_RIDGE = 1e-4
_MAX_STORED_COLUMNS = 256  # of an association matrix, for figures
# Added to each input's relative relevance: one with no linear signal may matter in an interaction.
_RELEVANCE_OFFSET = 0.3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Pools:
    """The pools of `d` features or labels, for inspection. A model uses `NetworkInputs`."""

    hierarchy: Hierarchy
    weights: Array  # [d], each column's weight in its pool; 0 if it is not a network input
    association_indices: Array  # [k], the columns of `association`
    association: Array  # [k, k] float16

    @property
    def order(self) -> np.ndarray:
        """The column indices, ordered so that every pool of every layer is contiguous."""
        return np.lexsort(self.hierarchy.layers)

    def trim_padding(self) -> "Pools":
        """Removes the layers that merged nothing, which exist for static shapes under `jit`."""
        return dataclasses.replace(self, hierarchy=self.hierarchy.first(int(self.hierarchy.depth)))


class PoolingData(NamedTuple):
    """The rows that pools are fitted on."""

    features: FeatureMatrix
    signed_labels: Array  # [n, q]
    weights: Array  # [n]; 0 for a validation row
    sample_indices: Array  # few enough rows for a dense matrix
    count_column_count: int  # the counts are the last features

    def take_columns(self, column_indices: Array) -> Array:
        """Returns the dense `[sample, columns]` features."""
        xp, d = get_namespace(column_indices, self.weights), self.features.column_count
        input_indices = set_entries(xp.full(d, -1), column_indices, xp.arange(len(column_indices)))
        return self.features.pool_columns(
            input_indices, xp.ones(d, np.float32), len(column_indices), self.sample_indices
        )

    def take_labels(self, rows: Array | slice) -> Array:
        """Returns the signed labels of `rows`, with those of validation rows set to unknown."""
        return self.signed_labels[rows] * (self.weights[rows, None] > 0).astype(np.int8)

    def compute_slopes(self) -> tuple[Array, Array]:
        """Returns each feature's univariate slopes on the (projected) labels, and its variance."""
        n, q = self.signed_labels.shape
        weights = self.weights * safe_divide(1, self.weights.sum())
        xp = get_namespace(self.signed_labels, weights)
        blocks = slice_rows(n, max(_MAX_BLOCK_CELLS // q, _MIN_BLOCK_ROWS))
        residuals = (compute_label_residuals(self.take_labels(rows)) for rows in blocks)
        if q > _PROJECTION_SIZE:
            uniform = draw_uniform(np.ones(1, np.uint32), (q, _PROJECTION_SIZE))
            projection = np.sign(uniform - 0.5) / _PROJECTION_SIZE**0.5
            residuals = (matmul(block, projection) for block in residuals)
        targets = xp.concatenate(list(residuals))
        targets = (targets - matmul(weights, targets)) * weights[:, None]
        means, mean_squares = (self.features.compute_moment(weights, power) for power in (1, 2))
        variances = mean_squares - means**2
        variances = variances.clip(0) + _VARIANCE_RIDGE * variances.mean().clip(0)
        covariances = self.features.transposed_matmul(targets)
        return covariances * safe_divide(1, variances[:, None]), variances


def _select_top_indices(scores: Array, count: int) -> Array:
    """Returns the indices of the `count` highest `scores`, in ascending order."""
    xp = get_namespace(scores)
    return xp.sort(xp.argsort(-scores, stable=True)[:count])


def _expand_hierarchy(
    hierarchy: Hierarchy, selected_indices: Array, column_count: int
) -> Hierarchy:
    """Extends a hierarchy of the selected columns with a singleton pool for each other column."""
    xp = get_namespace(hierarchy.layers, selected_indices)

    def expand_layer(groups: Array) -> Array:
        first_in_pool = selected_indices[(groups[:, None] == groups).argmax(axis=1)]
        representatives = set_entries(xp.arange(column_count), selected_indices, first_in_pool)
        return (xp.cumsum(representatives == xp.arange(column_count)) - 1)[representatives]

    if len(selected_indices) == column_count:
        return hierarchy
    layers = xp.stack(list(map(expand_layer, hierarchy.layers)))
    return Hierarchy.from_layers(layers.astype(np.int32))


def _build_pools(
    hierarchy: Hierarchy,
    weights: Array,
    association: Array | FactoredAssociation,
    selected_indices: Array,
    scores: Array,
) -> Pools:
    """`association` and `scores` cover only the columns in `selected_indices`."""
    stored = _select_top_indices(scores, _MAX_STORED_COLUMNS)
    if isinstance(association, FactoredAssociation):
        submatrix = matmul(association.factors[stored], association.factors[stored].T)
    else:
        submatrix = association[stored][:, stored]
    return Pools(hierarchy, weights, selected_indices[stored], submatrix.astype(np.float16))


def _build_feature_hierarchy(
    association: Array | FactoredAssociation, config: PooledConfig
) -> Hierarchy:
    if config.feature_layers is not None:
        return build_hierarchy(association, config.feature_layers, config.feature_alpha, MIN_POOLS)
    xp = get_namespace(config.feature_alpha, config.min_association)
    alpha = xp.maximum(config.feature_alpha, config.min_association)
    return build_hierarchy(association, _DEFAULT_MAX_LAYERS, alpha, min_pools=1)


def _fit_paper_pools(data: PoolingData, config: PooledConfig) -> tuple[Pools, Array]:
    """Fits mean pooling by GSE or Pearson association, on all rows. Scores follow column order."""
    n, d = len(data.signed_labels), data.features.column_count
    xp, remedy = get_namespace(data.weights), 'use association="relevance"'
    check_limit(d, MAX_MATRIX_COLUMNS, f"columns for {config.association}", remedy)
    indices = xp.arange(d)
    if config.association == "pearson":
        check_limit(n * d, MAX_DENSE_CELLS, "cells for pearson", remedy)
        association = pearson_matrix(data.take_columns(indices))
    else:
        entropies = []
        for block in slice_rows(d, max(1, _MAX_BLOCK_CELLS // n)):
            if block.stop <= data.features.dense.shape[1]:  # the sample is the first rows
                x = data.features.dense[: len(data.sample_indices), block]
            else:
                x = data.take_columns(indices[block])
            low, high = x.min(axis=0), x.max(axis=0)
            entropies.append(covering_entropy(shift_and_scale(x, low, high - low), config.xi))
        association = xp.asarray(gse_matrix(xp.concatenate(entropies)))
    hierarchy, scores = _build_feature_hierarchy(association, config), -indices
    weights = compute_mean_weights(hierarchy)
    return _build_pools(hierarchy, weights, association, indices, scores), scores


def fit_feature_pools(data: PoolingData, config: PooledConfig) -> tuple[Pools, Array]:
    """Returns the pools, and `[features]` scores: the label variance that each one explains."""
    if config.association in PAPER_ASSOCIATIONS:
        return _fit_paper_pools(data, config)
    (slopes, variances), d = data.compute_slopes(), data.features.column_count
    xp, scores = get_namespace(slopes), (slopes**2).sum(axis=1) * variances
    is_count = xp.arange(d) >= d - data.count_column_count
    if (numeric_count := data.features.dense.shape[1]) <= config.input_limit // 2:
        # Numeric features rank first, since slopes miss their nonlinear effects.
        scores += scores.max() * (xp.arange(d) < numeric_count)
    selected_indices = _select_top_indices(
        scores, d if config.feature_layers else config.input_limit
    )

    association: Array | FactoredAssociation
    if len(selected_indices) > _MAX_UNFACTORED_COLUMNS and not callable(config.association):
        shrinkage = variances * safe_divide(1, variances + variances.mean())
        coefficients = slopes[selected_indices] * shrinkage[selected_indices, None]
        association = FactoredAssociation(normalize_rows(coefficients))
    else:
        check_limit(
            len(selected_indices), MAX_MATRIX_COLUMNS, "features for an association function"
        )
        x, y = data.take_columns(selected_indices), data.take_labels(data.sample_indices)
        relevance = Relevance.fit(x, y, is_count[selected_indices])
        coefficients = relevance.coefficients
        if callable(config.association):
            association = xp.asarray(config.association(x, (y > 0).astype(np.float32)))
        else:
            association = relevance.compute_association()
    hierarchy = _build_feature_hierarchy(association, config)
    weights, relevance_scores = compute_pool_weights(coefficients, hierarchy.groups)
    relative_relevance = relevance_scores * safe_divide(1, relevance_scores.mean())
    weights *= (relative_relevance + _RELEVANCE_OFFSET) ** config.relevance_power
    weights = set_entries(xp.zeros(d, np.float32), selected_indices, weights)
    hierarchy = _expand_hierarchy(hierarchy, selected_indices, d)
    pools = _build_pools(
        hierarchy, weights, association, selected_indices, scores[selected_indices]
    )
    return pools, scores


def fit_label_pools(data: PoolingData, pooled_sample: Array, config: PooledConfig) -> Pools:
    """Pools labels by the paper's measures, or by the cosine of their slopes on `pooled_sample`."""
    xp, y_true = get_namespace(data.signed_labels, pooled_sample), data.signed_labels > 0
    q, supports = y_true.shape[1], y_true.sum(axis=0)
    selected_indices = _select_top_indices(
        supports, q if config.label_layers else _MAX_STORED_COLUMNS
    )
    association: Array | FactoredAssociation
    if config.association in PAPER_ASSOCIATIONS:
        check_limit(len(selected_indices), MAX_MATRIX_COLUMNS, f"labels for {config.association}")
        y = y_true[:, selected_indices].astype(np.int8)
        is_gse = config.association == "gse"
        association = xp.asarray(gse_matrix(partition_entropy(y)) if is_gse else pearson_matrix(y))
    else:
        signed_labels = data.take_labels(data.sample_indices)[:, selected_indices]
        slopes = matmul(compute_label_residuals(signed_labels).T, pooled_sample)
        if len(selected_indices) > _MAX_UNFACTORED_COLUMNS:
            association = FactoredAssociation(normalize_rows(slopes))
        else:
            association = compute_cosines(slopes)
    hierarchy = build_hierarchy(association, config.label_layers, config.label_alpha)
    hierarchy, weights = _expand_hierarchy(hierarchy, selected_indices, q), xp.ones(q, np.float32)
    return _build_pools(
        hierarchy, weights, association, selected_indices, supports[selected_indices]
    )
