"""Fits a head for each block of vectors, and blends it with the rest of the model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from granjax._utils.arrays import Array, get_namespace, matmul
from granjax.classifier.calibration import Blend, compute_initial_blend
from granjax.classifier.config import PooledConfig
from granjax.classifier.rows import TrainingData
from granjax.classifier.vector_head import VectorHead, count_head_features, fit_vector_heads
from granjax.features.columns import FeatureTransforms

_LOGIT_SCALE = 6.0  # approximately converts a head's prediction, minus 1/2, into a logit
_INITIAL_OTHER_WEIGHT = 0.7  # of the logit without the head


class BlendedModel(NamedTuple):
    blend: Blend
    heads: tuple[VectorHead, ...]  # with their blend weights applied
    validation_logits: Array  # [h, q]


def add_vector_heads(
    model: BlendedModel,
    data: TrainingData,
    transforms: FeatureTransforms,
    config: PooledConfig,
    fit_pair: Callable[[Array, Array, Array], Blend],
) -> BlendedModel:
    """Adds one block after the other, each with a weight against all parts before it.

    `fit_pair` blends two `[h, q]` validation terms, from `[3]` initial weights and offset.
    """
    xp, (positives, negatives) = get_namespace(model.validation_logits), data.label_counts
    minority_counts, rows = xp.minimum(positives, negatives), data.split.validation_indices.ravel()
    # Like the linear model's, a ridge regression's outputs shrink where positive rows are few.
    initial_weight = compute_initial_blend(0.0, 1.0, minority_counts)[1]
    initial = xp.asarray([_INITIAL_OTHER_WEIGHT, initial_weight, 0], np.float32)
    counts = count_head_features(data.columns, len(positives), config.max_parameters)
    seed, row_weights = data.seed + np.uint32(3), [data.weights * data.is_inner, data.weights]
    for transform, x, count in zip(transforms.vectors, data.columns.vectors, counts, strict=True):
        (inner_head, inner_means), (head, means) = fit_vector_heads(
            seed, transform, x, data.signed_labels, row_weights, count
        )
        scores = matmul(inner_head.compute_features(transform, x[rows]), inner_head.coefficients)
        head = head._replace(importance=((scores**2).sum(axis=0) / max(len(rows), 1)) ** 0.5)
        head_logits = _LOGIT_SCALE * (scores + inner_means - 0.5)
        weights = fit_pair(model.validation_logits, head_logits, initial)
        factor, head_weight, offset = (xp.broadcast_to(field, means.shape) for field in weights)
        head_factor = _LOGIT_SCALE * head_weight * (minority_counts > 0)
        network_weight, linear_weight, bias = (factor * field for field in model.blend)
        model = BlendedModel(
            Blend(network_weight, linear_weight, bias + offset + head_factor * (means - 0.5)),
            (*(h.scale_outputs(factor) for h in model.heads), head.scale_outputs(head_factor)),
            weights.compute_logits(model.validation_logits, head_logits),
        )
    return model
