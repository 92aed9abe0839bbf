"""The hierarchy of a label tree: labels halved repeatedly by balanced spherical 2-means."""

import math

import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import safe_divide
from granjax._utils.sparse import replace_values, sum_rows
from granjax.pooling.hierarchy import Hierarchy

MAX_CHILDREN = 64
_ROUND_COUNT = 6


def compact_columns(x: sp.csr_array) -> tuple[sp.csr_array, np.ndarray]:
    """Returns `x` without its empty columns, and the indices of the others."""
    if 16 * x.nnz < x.shape[1]:
        columns, indices = np.unique(x.indices, return_inverse=True)
    else:
        is_used, new_indices = np.zeros(x.shape[1], bool), np.empty(x.shape[1], np.int32)
        is_used[x.indices] = True
        columns = np.flatnonzero(is_used)
        new_indices[columns] = np.arange(len(columns))
        indices = new_indices[x.indices]
    shape = x.shape[0], len(columns)
    return sp.csr_array((x.data, indices.astype(x.indptr.dtype), x.indptr), shape), columns


def _normalize_rows(x: sp.csr_array) -> sp.csr_array:
    scales = safe_divide(1, sum_rows(x, x.data**2) ** 0.5)
    return replace_values(x, x.data * np.repeat(scales, np.diff(x.indptr)))


def compute_label_vectors(x: sp.csr_array, y: sp.csr_array, min_weight: float) -> sp.csr_array:
    """Returns each label's normalized sum of its rows, without the entries below `min_weight`."""
    by_label, blocks = y.T.tocsr(), []
    for start in range(0, by_label.shape[0], 2**13):
        vectors = _normalize_rows(by_label[start : start + 2**13] @ x)
        vectors.data[abs(vectors.data) < min_weight] = 0
        vectors.eliminate_zeros()
        blocks.append(_normalize_rows(vectors))
    return sp.vstack(blocks, format="csr")


def _halve_labels(vectors: sp.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Returns the label order whose two halves are the clusters."""
    count, transposed = vectors.shape[0], vectors.T
    total = transposed @ np.ones(count, np.float32)
    first, second = (np.arange(count) == i for i in rng.choice(count, 2, replace=False))
    direction = transposed @ (first.astype(np.float32) - second)
    noise = rng.random(count, np.float32) * 1e-6  # divides labels that share no feature evenly
    for _ in range(_ROUND_COUNT):
        order = np.argpartition(vectors @ direction + noise, count // 2)
        is_upper = np.zeros(count, np.float32)
        is_upper[order[count // 2 :]] = 1
        upper = transposed @ is_upper
        lower = total - upper
        direction = upper / (np.linalg.norm(upper) + 1e-9) - lower / (np.linalg.norm(lower) + 1e-9)
    return order


def get_level_depths(label_count: int) -> list[int]:
    """Returns the number of halvings above each level of pools, from the root's 0."""
    depth = max(math.ceil(math.log2(label_count / MAX_CHILDREN)), 0)
    level_count = math.ceil(depth / math.log2(MAX_CHILDREN))
    return [depth * level // max(level_count, 1) for level in range(level_count + 1)]


def split_labels(vectors: sp.csr_array, rng: np.random.Generator) -> Hierarchy:
    """Returns pools of similar labels: the labels, then each level's pools, without the root."""
    label_count, depths = vectors.shape[0], get_level_depths(vectors.shape[0])
    paths = np.zeros(label_count, np.int32)  # one bit for each halving

    def split(labels: np.ndarray, vectors: sp.csr_array, remaining_depth: int) -> None:
        if remaining_depth:
            vectors = compact_columns(vectors)[0]
            halves = np.split(_halve_labels(vectors, rng), [len(labels) // 2])
            paths[labels[halves[1]]] += 1 << (remaining_depth - 1)
            for half in halves:
                split(labels[half], vectors[half], remaining_depth - 1)

    split(np.arange(label_count), vectors, depths[-1])
    pools = [paths >> (depths[-1] - depth) for depth in depths[:0:-1]]
    return Hierarchy.from_layers(np.stack([np.arange(label_count, dtype=np.int32), *pools]))
