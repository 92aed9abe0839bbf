"""Fitted label trees, and their predictions by beam search."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import sigmoid, slice_rows
from granjax._utils.sparse import hstack
from granjax._utils.threads import map_in_threads
from granjax.classifier.label_tree.levels import TreeLevel
from granjax.classifier.linear_model import append_knot_features
from granjax.features.columns import (
    Columns,
    FeatureTransforms,
    apply_transforms,
    validate_vector_sizes,
)
from granjax.features.numeric import count_knots
from granjax.features.vectors import apply_vector_transform

BEAM_SIZE = 10  # pools that each tree keeps at each level
MIN_CANDIDATES = 100  # labels that each tree scores for a row
_LOSS_OFFSET = 0.05
_BLOCK_ROWS = 2048


@dataclasses.dataclass(frozen=True)
class LabelTreeModel:
    """An ensemble of probabilistic label trees. It lives on the host, since its pools are ragged.

    A label's probability is the mean over the trees of a logistic function of its path's margins,
    and 0 for a tree whose beam does not reach it.

    Attributes:
      granules: the fitted feature transforms.
      feature_scales: `[features]` factors, after those transforms.
      levels: from the roots, one for each tree, down to the pools whose children are labels.
      log_supports: `[q]`, the logarithm of 1 + each label's training rows.
      calibration: the coefficients of `compute_path_terms`.
      threshold, at_least_one: as in `PooledModel`.
    """

    granules: FeatureTransforms
    feature_scales: np.ndarray
    levels: list[TreeLevel]
    log_supports: np.ndarray
    calibration: np.ndarray
    threshold: float
    at_least_one: bool

    @property
    def tree_count(self) -> int:
        return len(self.levels[0].children)

    @property
    def parameter_count(self) -> int:
        biases = sum(np.count_nonzero(level.children >= 0) for level in self.levels)
        return int(
            biases + sum(len(level.weights) for level in self.levels) + len(self.calibration)
        )


def encode_rows(
    transforms: FeatureTransforms, scales: np.ndarray | None, x: Columns
) -> sp.csr_array:
    """Returns sparse rows of the features, each number's knots, and the vectors' components."""
    features, positions = apply_transforms(transforms, x)
    matrix = features.sparse
    if features.dense.shape[1]:
        features = append_knot_features(features, positions, transforms.n_ramps)
        matrix = hstack([sp.csr_array(features.dense), features.sparse])
    if x.vectors:
        vectors = map(apply_vector_transform, transforms.vectors, x.vectors)
        matrix = hstack([matrix, *map(sp.csr_array, vectors)])
    if scales is None:
        return matrix
    return sp.csr_array(
        (matrix.data * scales[matrix.indices], matrix.indices, matrix.indptr), matrix.shape
    )


def compute_loss(margins: np.ndarray) -> np.ndarray:
    """Returns the squared hinge loss of being on, which serves as a negative log probability."""
    return np.maximum(1 - margins, 0) ** 2


def compute_path_terms(
    pool_losses: np.ndarray, margins: np.ndarray, log_supports: np.ndarray
) -> list[np.ndarray]:
    """Returns the terms of a label's logit, from its pools' summed loss and its own margin."""
    # The margin enters only through its loss. A free term fits the many unlikely labels slightly
    # better, but misorders the likeliest.
    losses = pool_losses + compute_loss(margins)
    return [np.ones_like(losses), losses, np.log(losses + _LOSS_OFFSET), pool_losses, log_supports]


class Candidates(NamedTuple):
    """`[n, trees, k]` each: the labels at the end of each tree's beam."""

    labels: np.ndarray  # -1 is padding
    pool_losses: np.ndarray
    margins: np.ndarray


def _keep_best(losses: np.ndarray, count: int, *arrays: np.ndarray) -> list[np.ndarray]:
    """Flattens `[n, trees, pools, children]` arrays, and keeps each tree's `count` least losses."""
    flat = [
        np.broadcast_to(array, losses.shape).reshape(*losses.shape[:2], -1)
        for array in (losses, *arrays)
    ]
    if count >= flat[0].shape[2]:
        return flat
    best = np.argpartition(flat[0], count - 1, axis=2)[..., :count]
    return [np.take_along_axis(array, best, 2) for array in flat]


def search_beam(
    levels: Sequence[TreeLevel], x: sp.csr_array, roots: np.ndarray, candidate_count: int
) -> Candidates:
    """Descends from the `[n, trees]` roots of each row of `x`."""
    pools, losses = roots[..., None], np.zeros((*roots.shape, 1), np.float32)
    # Leaves have more than 32 labels, so this beam reaches enough of them.
    beam_size = max(BEAM_SIZE, -(-candidate_count // 32))
    for level in levels:
        margins = level.compute_margins(x, pools.reshape(len(pools), -1)).reshape(*pools.shape, -1)
        children = level.children[pools]
        totals = np.where(children < 0, np.inf, losses[..., None] + compute_loss(margins))
        if level is not levels[-1]:
            losses, pools = _keep_best(totals, beam_size, children)
    return Candidates(
        *_keep_best(totals, candidate_count, children, losses[..., None], margins)[1:]
    )


def compute_path_logits(
    model: LabelTreeModel, pool_losses: np.ndarray, margins: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Returns each path's calibrated logit by its own tree."""
    terms = compute_path_terms(pool_losses, margins, model.log_supports[labels])
    return np.asarray(
        sum(weight * term for weight, term in zip(model.calibration, terms, strict=True))
    )


def _predict_rows(model: LabelTreeModel, x: sp.csr_array, min_count: int) -> sp.csr_array:
    row_count, label_count = x.shape[0], len(model.log_supports)
    roots = np.tile(np.arange(model.tree_count), (row_count, 1))
    labels, losses, margins = search_beam(model.levels, x, roots, max(min_count, MIN_CANDIDATES))
    logits = compute_path_logits(model, losses, margins, labels)
    values = sigmoid(logits) * (labels >= 0) / model.tree_count
    starts = np.arange(row_count + 1) * values[0].size
    result = sp.csr_array(
        (values.ravel(), labels.ravel().clip(0), starts), (row_count, label_count)
    )
    result.sum_duplicates()
    return result


def predict_label_tree(model: LabelTreeModel, x: Columns, min_count: int = 0) -> sp.csr_array:
    """Returns sparse `[n, q]` probabilities, with at least `min_count` labels in each row."""
    validate_vector_sizes(model.granules, x)
    knot_count = x.numbers.shape[1] * count_knots(model.granules.n_ramps)
    feature_count = len(model.feature_scales) - knot_count - sum(model.granules.vector_sizes)
    if (x.n_features, x.numbers.shape[1]) != (feature_count, len(model.granules.numbers.mean)):
        raise ValueError(
            f"x has {x.n_features} features ({x.numbers.shape[1]} numeric), but the model expects "
            f"{feature_count} ({len(model.granules.numbers.mean)} numeric)"
        )
    if not len(x.numbers):
        return sp.csr_array((0, len(model.log_supports)), dtype=np.float32)

    def predict_block(rows: slice) -> sp.csr_array:
        block = x if rows.stop - rows.start == len(x.numbers) else x.select_rows(rows)
        return _predict_rows(
            model, encode_rows(model.granules, model.feature_scales, block), min_count
        )

    size = max(_BLOCK_ROWS * MIN_CANDIDATES // max(min_count, MIN_CANDIDATES), 1)
    blocks = map_in_threads(predict_block, slice_rows(len(x.numbers), size))
    return blocks[0] if len(blocks) == 1 else sp.vstack(blocks, format="csr")
