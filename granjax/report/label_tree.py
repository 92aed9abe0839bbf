"""A label tree's most frequent pools and labels, as nested values of a bounded size."""

from typing import Any

import numpy as np

from granjax.estimators.pooled_classifier import PooledClassifier

_MAX_ROOT_CHILDREN, _MAX_CHILDREN, _MAX_DEPTH = 24, 8, 3
_MAX_LEAF_LABELS = 12


def _build_pool(
    model: PooledClassifier, label_indices: np.ndarray, layers: np.ndarray, max_children: int
) -> dict[str, Any]:
    """`label_indices` are in descending order of frequency, and `layers` go from coarse to fine."""
    frequencies, children, pool_count = model.label_frequency_[label_indices], [], 0
    if len(layers):
        _, pool_indices = np.unique(layers[0, label_indices], return_inverse=True)
        ranked_pools = np.argsort(-np.bincount(pool_indices, frequencies), stable=True)
        pool_count = len(ranked_pools)
        children = [
            _build_pool(model, label_indices[pool_indices == pool], layers[1:], _MAX_CHILDREN)
            for pool in ranked_pools[:max_children]
        ]
    return {
        "label_count": len(label_indices),
        "fraction": frequencies.sum() / model.label_frequency_.sum(),
        "names": [model.label_names_[index] for index in label_indices[:_MAX_LEAF_LABELS]],
        "pool_count": pool_count,
        "children": children,
    }


def build_tree_section(model: PooledClassifier) -> dict[str, Any]:
    """Returns the first tree's root. A pool's `fraction` is its part of all positive labels."""
    # The first layer has one pool for each label.
    layers = np.asarray(model.label_pools_.hierarchy.layers)[:0:-1][:_MAX_DEPTH]
    label_indices = np.argsort(-model.label_frequency_, stable=True)
    return _build_pool(model, label_indices, layers, _MAX_ROOT_CHILDREN)
