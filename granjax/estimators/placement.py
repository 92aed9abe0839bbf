"""Chooses where an estimator predicts: on an accelerator if the rows fit, or else on the host.

A fitted estimator holds NumPy arrays either way.
"""

import weakref

import jax
import numpy as np

from granjax._utils.arrays import Matrix, pad_to, round_to_bucket, slice_rows
from granjax._utils.devices import get_device_budget, is_on_accelerator
from granjax._utils.sparse import pad_csr
from granjax.classifier.model import PooledModel, predict_pooled
from granjax.features.columns import Columns, as_columns

# Device memory per element, including temporaries; rounded up from XLA's memory analysis.
_BYTES_PER_NUMERIC_CELL = 160
_BYTES_PER_SPARSE_ENTRY = 96
_BYTES_PER_INPUT_CELL = 12
_BYTES_PER_LABEL_CELL = 32
_BYTES_PER_ROW = 1024
_BYTES_PER_VECTOR = 2**16  # with its random features
_MIN_PADDED_ROWS, _MIN_PADDED_ENTRIES = 16, 4096

# Keyed by the `id` of the host's model, so that no copy is ever pickled or saved.
_device_models: dict[int, PooledModel] = {}
_predict_compiled = jax.jit(predict_pooled)


def _estimate_row_bytes(x: Columns, input_count: int, label_count: int) -> int:
    """Estimates the device memory that one program needs for the rows of `x`."""
    entry_count = x.categories.size + x.entry_count
    row_bytes = (
        _BYTES_PER_ROW + _BYTES_PER_INPUT_CELL * input_count + _BYTES_PER_LABEL_CELL * label_count
    )
    return (
        _BYTES_PER_NUMERIC_CELL * x.numbers.size
        + _BYTES_PER_SPARSE_ENTRY * entry_count
        + (row_bytes + _BYTES_PER_VECTOR * len(x.vectors)) * len(x.numbers)
    )


def _get_device_model(model: PooledModel) -> PooledModel:
    """Returns a device copy that is cached for the lifetime of `model`."""
    if id(model) not in _device_models:
        _device_models[id(model)] = jax.device_put(model)
        weakref.finalize(model, _device_models.pop, id(model), None)
    return _device_models[id(model)]


def _pad_columns(x: Columns) -> Columns:
    """Copies `x` to the device, with row and entry counts padded to powers of two."""
    row_count = round_to_bucket(len(x.numbers), _MIN_PADDED_ROWS)
    entry_count = max((len(block.data) for block in x.counts), default=0)
    capacity = round_to_bucket(entry_count, _MIN_PADDED_ENTRIES)

    dense = pad_to(x.numbers, row_count).astype(np.float32), pad_to(x.categories, row_count)
    numbers, category_indices = jax.device_put(dense)
    counts = tuple(pad_csr(block, row_count, capacity) for block in x.counts)
    vectors = tuple(jax.device_put(pad_to(block, row_count)) for block in x.vectors)
    return Columns(numbers, category_indices, counts, x.n_categories, vectors)


def predict_on_best_device(model: PooledModel, x: Columns | Matrix) -> np.ndarray:
    """Returns `predict_pooled` in NumPy; on an accelerator, in blocks that fit in memory."""
    if isinstance(x, Columns) and len(x.numbers) == 1 and not x.counts:
        # One compiled call is faster than about a hundred NumPy calls.
        return np.array(_predict_compiled(_get_device_model(model), x))
    if not is_on_accelerator():
        return np.asarray(predict_pooled(model, x))
    x, budget = as_columns(x), get_device_budget()
    row_count = block_size = len(x.numbers)
    if budget is not None:
        remaining_bytes = budget - sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(model))
        # Padding may double a block.
        required_bytes = 2 * _estimate_row_bytes(x, len(model.inputs.centre), len(model.bias))
        block_size = min(row_count, row_count * remaining_bytes // max(required_bytes, 1))
    if block_size < 1:
        return np.asarray(predict_pooled(model, x))
    device_model = _get_device_model(model)
    probabilities = np.empty((row_count, len(model.bias)), np.float32)
    for rows in slice_rows(row_count, block_size):
        block = _predict_compiled(device_model, _pad_columns(x.select_rows(rows)))
        probabilities[rows] = np.asarray(block)[: rows.stop - rows.start]
    return probabilities
