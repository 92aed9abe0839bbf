"""Training examples, copied to the device once, or in chunks if they exceed its memory budget."""

import dataclasses
import sys
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental.sparse import BCSR

from granjax._utils.arrays import (
    Array,
    get_namespace,
    is_sparse,
    is_traced,
    pad_to,
    round_to_bucket,
)
from granjax._utils.devices import get_device_budget
from granjax._utils.sparse import Sparse, SparseBatch, put_csr_on_device, take_rows
from granjax.nn.validation_split import ValidationSplit


class Batch(NamedTuple):
    x: Array | SparseBatch
    signed_labels: Array
    weights: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Examples:
    """The rows that batches are drawn from. Each array is `[n, ...]`."""

    x: Array | Sparse
    signed_labels: Array
    weights: Array
    max_entries_per_row: int = dataclasses.field(default=0, metadata={"static": True})  # if sparse

    def get_batch(self, row_indices: Array) -> Batch:
        x: Array | SparseBatch
        if isinstance(self.x, BCSR):
            x = take_rows(self.x, row_indices, len(row_indices) * self.max_entries_per_row)
        else:
            x = self.x[row_indices]
        return Batch(x, self.signed_labels[row_indices], self.weights[row_indices])

    def get_max_batch_count(self, batch_size: int) -> int:
        """Returns the maximum batches per chunk, such that the device can hold two chunks."""
        if isinstance(self.signed_labels, jax.Array) or (budget := get_device_budget()) is None:
            return sys.maxsize
        row_bytes = 4 * self.x.shape[1] + self.signed_labels.shape[1]
        return max(budget // (2 * batch_size * row_bytes), 1)

    def select_chunk(self, row_indices: Array) -> tuple["Examples", Array]:
        """Returns the examples that the device needs for `row_indices`, and indices into them."""
        if isinstance(self.signed_labels, jax.Array):
            return self, row_indices
        chunk = Examples(*self.get_batch(row_indices.ravel()))
        return chunk, np.arange(row_indices.size).reshape(row_indices.shape)


def put_examples_on_device(x: Array | Sparse, signed_labels: Array, weights: Array) -> Examples:
    """Copies to the device, padded to a bucket size. Dense rows over budget stay on the host."""
    if is_sparse(x) or isinstance(x, BCSR):
        max_entries = x.shape[1]
        if not is_traced(x):
            max_entries = round_to_bucket(int(np.diff(x.indptr).max()), 4, 4)
        return jax.device_put(Examples(put_csr_on_device(x), signed_labels, weights, max_entries))
    is_on_host, budget = get_namespace(x, signed_labels, weights) is np, get_device_budget()
    if is_on_host and budget and x.nbytes + signed_labels.nbytes > budget:
        return Examples(x, signed_labels, weights)
    n = round_to_bucket(len(signed_labels), 1024, 4)
    return jax.device_put(Examples(pad_to(x, n), pad_to(signed_labels, n), pad_to(weights, n)))


def get_batch_indices(
    split: ValidationSplit, first_step: Array, step_count: int, batch_size: int
) -> Array:
    """Returns `[members, step_count, batch_size]` indices, cycling through each member's rows."""
    xp = get_namespace(split.training_indices, first_step)
    offsets = first_step * batch_size + xp.arange(step_count * batch_size)
    offsets = offsets % split.training_count[:, None].clip(1)
    row_indices = xp.take_along_axis(split.training_indices, offsets, axis=1)
    return row_indices.reshape(-1, step_count, batch_size)
