"""Operators on 1-D tensors whose length is known only when the graph runs."""

import numpy as np

from granjax.serialization.onnx.graph import Operand, Tensor, create_constant, take

_END = np.iinfo(np.int64).max


def get_length(x: Tensor) -> Tensor:
    """Returns `[len(x)]`."""
    return x.apply("Shape", dtype=np.int64, end=1)


def slice_items(x: Tensor, start: int | Tensor, stop: int | Tensor = _END) -> Tensor:
    """Returns `x[start:stop]`. A tensor bound has the shape `[1]`."""
    bounds = (b if isinstance(b, Tensor) else create_constant([b], np.int64) for b in (start, stop))
    return x.apply("Slice", *bounds)


def append_items(x: Tensor, items: Operand) -> Tensor:
    return x.apply("Concat", items, axis=0)


def shift_left(x: Tensor, fill: object) -> Tensor:
    """Returns each item's successor, and `fill` for the last."""
    return slice_items(append_items(x, np.array([fill])), 1)


def shift_right(x: Tensor, fill: object) -> Tensor:
    """Returns each item's predecessor, and `fill` for the first."""
    return slice_items(append_items(x.convert_operand(np.array([fill])), x), 0, -1)


def mark_run_starts(x: Tensor) -> Tensor:
    """Returns whether each non-negative integer differs from its predecessor."""
    return ~x.equals(shift_right(x, -1))


def find_nonzero(mask: Tensor) -> Tensor:
    return mask.apply("NonZero", dtype=np.int64).reshape(-1)


def select_items(x: Tensor, mask: Tensor) -> Tensor:
    """Returns `x[mask]`."""
    return take(x, find_nonzero(mask))


def compute_cumsum(x: Tensor) -> Tensor:
    return x.astype(np.int64).apply("CumSum", 0)


def fill_forward(x: Tensor, mask: Tensor) -> Tensor:
    """Returns at each index the latest item of `x` where `mask` is true. `mask[0]` must be."""
    return take(select_items(x, mask), compute_cumsum(mask) - 1)


def create_range(length: Tensor) -> Tensor:
    return create_constant(0, np.int64).apply("Range", length.reshape(), 1)


def create_zeros(length: Tensor, dtype: type) -> Tensor:
    return create_constant([0], dtype).apply("Expand", length)


def set_items(x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    return x.apply("ScatterElements", indices, values)


def add_to_items(x: Tensor, indices: Tensor, terms: Tensor) -> Tensor:
    """Repeated `indices` accumulate."""
    return x.apply("ScatterElements", indices, terms, reduction="add")


def compute_sort_order(x: Tensor) -> Tensor:
    """Returns the indices of a stable ascending sort."""
    return x.apply("TopK", get_length(x), dtype=np.int64, largest=0).select_output(1, 2)
