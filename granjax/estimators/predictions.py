"""Predicts in blocks of rows, so that memory does not grow with rows × labels."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import Matrix, is_sparse, slice_rows
from granjax._utils.limits import MAX_DENSE_CELLS, check_limit
from granjax.classifier.label_tree.model import LabelTreeModel, predict_label_tree
from granjax.classifier.model import PooledModel
from granjax.classifier.thresholds import select_top_k
from granjax.data.features import FeatureLayout
from granjax.data.table import Table
from granjax.estimators.placement import predict_on_best_device

# Each block's rows and its `[rows, labels]` probabilities, which are sparse for a label tree.
# There is at least one block.
type ProbabilityBlocks = Iterator[tuple[slice, Matrix]]

_BLOCK_ROWS, _BLOCK_CELLS = 8192, 2**22


def validate_dense_size(row_count: int, label_count: int) -> None:
    remedy = "use predict_top_k, or fewer rows at a time"
    check_limit(row_count * label_count, MAX_DENSE_CELLS, "rows × labels", remedy)


def densify_predictions(predictions: Matrix) -> np.ndarray:
    """Converts a label tree's sparse predictions, unless the result would be too large."""
    if not is_sparse(predictions):
        return predictions
    validate_dense_size(*predictions.shape)
    return predictions.toarray()


def _normalize_rows(probabilities: Matrix) -> Matrix:
    probabilities = probabilities.astype(float)
    if is_sparse(probabilities):
        probabilities.data += 1e-30
        probabilities.data /= probabilities.sum(axis=1).repeat(np.diff(probabilities.indptr))
        return probabilities
    probabilities += 1e-30
    return probabilities / probabilities.sum(axis=1, keepdims=True)


def predict_blocks(
    model: PooledModel | LabelTreeModel,
    layout: FeatureLayout,
    table: Table,
    label_count: int,
    *,
    normalize: bool,
    min_count: int = 1,
) -> ProbabilityBlocks:
    """Yields the probabilities of an encoded `table`. With `normalize`, each row sums to 1.

    A label tree scores at least `min_count` labels for each row.
    """
    width = min_count if isinstance(model, LabelTreeModel) else label_count
    block_size = min(_BLOCK_ROWS, 1 + _BLOCK_CELLS // width)
    for rows in slice_rows(max(table.row_count, 1), block_size):
        x = layout.transform(table.select_rows(rows) if table.row_count > block_size else table)
        if isinstance(model, LabelTreeModel):
            probabilities = predict_label_tree(model, x, min_count)
        else:
            probabilities = predict_on_best_device(model, x)
        yield rows, _normalize_rows(probabilities) if normalize else probabilities


def collect_blocks(
    blocks: ProbabilityBlocks,
    row_count: int,
    convert: Callable[[Matrix], Matrix] = lambda probabilities: probabilities,
) -> Matrix:
    """Returns `convert` of each block's probabilities, in one `[row_count, ...]` array."""
    rows, probabilities = next(blocks)
    first_block = convert(probabilities)
    if first_block.shape[0] == row_count:
        return first_block
    if is_sparse(first_block):
        return sp.vstack([first_block, *(convert(block) for _, block in blocks)], format="csr")
    result = np.empty((row_count, *first_block.shape[1:]), first_block.dtype)
    result[rows] = first_block
    for rows, probabilities in blocks:
        result[rows] = convert(probabilities)
    return result


def select_top_labels(probabilities: Matrix, k: int) -> tuple[np.ndarray, np.ndarray]:
    """As `select_top_k`. A sparse row must store at least `k` labels, in ascending order."""
    if not is_sparse(probabilities):
        label_indices, values = select_top_k(probabilities, k)
        return np.asarray(label_indices), np.asarray(values)
    lengths = np.diff(probabilities.indptr)
    is_stored = np.arange(lengths.max(initial=k)) < lengths[:, None]
    padded = np.full(is_stored.shape, -1, probabilities.dtype)
    padded[is_stored] = probabilities.data
    offsets, values = select_top_labels(padded, k)
    return probabilities.indices[probabilities.indptr[:-1, None] + offsets], values


def collect_top_k(blocks: ProbabilityBlocks, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns `[n, k]` label indices and their probabilities, in descending order."""
    selections = (select_top_labels(probabilities, k) for _, probabilities in blocks)
    label_indices, top_probabilities = map(np.concatenate, zip(*selections, strict=True))
    return label_indices, top_probabilities
