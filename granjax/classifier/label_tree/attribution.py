"""A label tree's logit as a sum over features, by integrated gradients along the label's paths."""

from collections.abc import Iterable, Iterator

import numpy as np
import scipy.sparse as sp
from scipy.special import log_expit, logsumexp

from granjax._utils.arrays import safe_divide
from granjax.classifier.attribution import Explanation
from granjax.classifier.label_tree.model import (
    MIN_CANDIDATES,
    LabelTreeModel,
    compute_loss,
    compute_path_logits,
    encode_rows,
    search_beam,
)
from granjax.features.columns import Columns
from granjax.features.matrix import FeatureMatrix
from granjax.features.numeric import count_knots

_INTEGRATION_STEPS, _DIFFERENCE_STEP = 16, 1e-4


def get_path_weights(model: LabelTreeModel, label: int) -> tuple[sp.csc_array, np.ndarray]:
    """Returns the `[columns, levels × trees]` weights on a label's paths, and their biases."""
    nodes = np.array([label])
    columns: list[tuple[np.ndarray, np.ndarray]] = []
    biases: list[float] = []
    for level in reversed(model.levels):
        nodes, positions = level.find_parents(nodes)
        columns[:0] = map(level.get_weights, nodes.tolist(), positions.tolist())
        biases[:0] = level.biases[nodes, positions]
    indices, values = map(np.concatenate, zip(*columns, strict=True))
    starts = np.cumsum([0, *(len(column[0]) for column in columns)])
    shape = len(model.feature_scales), len(columns)
    return sp.csc_array((values, indices, starts), shape), np.array(biases, float)


def _combine_margins(
    model: LabelTreeModel, label: int, margins: np.ndarray, is_reached: np.ndarray
) -> np.ndarray:
    """Returns `[..., n]` logits of the trees' mean probability, from `[..., n, paths]` margins."""
    margins = margins.reshape(*margins.shape[:-1], -1, model.tree_count)
    pool_losses = compute_loss(margins[..., :-1, :]).sum(axis=-2)
    logits = compute_path_logits(model, pool_losses, margins[..., -1, :], np.array(label))
    logits = np.where(is_reached, logits, -np.inf)
    return logsumexp(log_expit(logits), axis=-1) - logsumexp(log_expit(-logits), axis=-1)


def _compute_mean_slopes(
    model: LabelTreeModel,
    label: int,
    biases: np.ndarray,
    changes: np.ndarray,
    is_reached: np.ndarray,
) -> np.ndarray:
    """Returns the logit's `[n, paths]` mean gradient from `biases` to `biases + changes`."""
    fractions = (np.arange(_INTEGRATION_STEPS) + 0.5) / _INTEGRATION_STEPS
    points = biases + fractions[:, None, None] * changes
    offsets = _DIFFERENCE_STEP * np.eye(len(biases))[:, None, None]
    moved, unmoved = (
        _combine_margins(model, label, p, is_reached) for p in (points + offsets, points)
    )
    return (moved - unmoved).mean(axis=1).T / _DIFFERENCE_STEP


def build_folding_matrix(model: LabelTreeModel) -> sp.csr_array:
    """Returns `[columns, features + blocks]` of 0/1, which sums knots and a block's components."""
    numeric_count, column_count = len(model.granules.numbers.mean), len(model.feature_scales)
    knot_features = np.repeat(np.arange(numeric_count), count_knots(model.granules.n_ramps))
    sizes = model.granules.vector_sizes
    feature_count = column_count - len(knot_features) - sum(sizes)
    blocks = feature_count + np.repeat(np.arange(len(sizes)), sizes)
    features = np.concatenate([np.arange(feature_count), knot_features, blocks])
    return sp.csr_array((np.ones(column_count), features, np.arange(column_count + 1)))


def compute_linear_weights(model: LabelTreeModel, label: int) -> sp.csc_array:
    """Returns `[columns, 1]` slopes of the logit, averaged from an empty row to margins of 0."""
    weights, biases = get_path_weights(model, label)
    slopes = _compute_mean_slopes(model, label, biases, -biases[None], np.array(True))
    return weights @ sp.csc_array(slopes.T)


def estimate_vector_importance(model: LabelTreeModel, label: int) -> np.ndarray:
    """Returns `[blocks]` deviations of the linearized logit, as if components were independent."""
    if not (sizes := model.granules.vector_sizes):
        return np.zeros(0)
    slopes = compute_linear_weights(model, label).toarray()[:, 0] * model.feature_scales
    blocks = np.split(slopes[-sum(sizes) :], np.cumsum(sizes)[:-1])
    return np.array([np.mean(block**2) ** 0.5 for block in blocks])


def explain_linearized(
    model: LabelTreeModel, x: Columns, labels: Iterable[int]
) -> Iterator[Explanation]:
    """Yields each label's slopes and centred numeric contributions by `compute_linear_weights`."""
    rows, folding = (
        encode_rows(model.granules, model.feature_scales, x),
        build_folding_matrix(model),
    )
    to_numeric = folding[:, : x.numbers.shape[1]]
    for label in labels:
        weights = compute_linear_weights(model, label).toarray()[:, 0]
        numeric = (rows @ to_numeric.multiply(weights[:, None])).toarray()
        contributions = FeatureMatrix(
            numeric - numeric.mean(axis=0), sp.csr_array((len(numeric), 0))
        )
        slopes = (weights * model.feature_scales)[: x.n_features]
        yield Explanation(contributions, np.zeros(()), slopes, numeric[:, :0])


def explain_label_tree(
    model: LabelTreeModel, x: Columns, label: int
) -> tuple[sp.csr_array, np.ndarray]:
    """Returns `[n, features + blocks]` contributions and `[n]` bases, which sum to the logits.

    The base is the logit of an empty row by the trees whose beams reach the label. Where no beam
    does, and the predicted probability is 0, all trees count.
    """
    rows = encode_rows(model.granules, model.feature_scales, x)
    roots = np.tile(np.arange(model.tree_count), (rows.shape[0], 1))
    is_reached = (search_beam(model.levels, rows, roots, MIN_CANDIDATES).labels == label).any(
        axis=2
    )
    is_reached |= ~is_reached.any(axis=1, keepdims=True)
    weights, biases = get_path_weights(model, label)
    changes = (rows @ weights).toarray()
    slopes = _compute_mean_slopes(model, label, biases, changes, is_reached)
    base, logits = (
        _combine_margins(model, label, biases + k * changes, is_reached) for k in (0, 1)
    )
    row_indices = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    values = rows.data * np.sum(
        weights.tocsr()[rows.indices].toarray() * slopes[row_indices], axis=1
    )
    # The quadrature's error is divided in proportion to the contributions' sizes.
    totals, sizes = (np.bincount(row_indices, v, len(base)) for v in (values, abs(values)))
    values += abs(values) * safe_divide(logits - base - totals, sizes)[row_indices]
    contributions = sp.csr_array((values, rows.indices, rows.indptr), rows.shape)
    return contributions @ build_folding_matrix(model), base
