"""Serializes values for other hosts as JSON and arrays, so reading a message runs no code."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np

from granjax._utils.arrays import is_sparse
from granjax._utils.json_arrays import TreeDecoder, TreeEncoder, read_archive, write_archive


class _MessageEncoder(TreeEncoder):
    """Adds NumPy scalars, object arrays, sparse matrices and named tuples."""

    def __init__(self) -> None:
        super().__init__()
        self.record_classes: dict[str, type] = {}

    def encode(self, value: Any, path: str = "") -> Any:
        if isinstance(value, np.generic):
            return {"scalar": self.encode_array(np.asarray(value), path)}
        if is_sparse(value):
            matrix = value.tocsr()
            components = matrix.data, matrix.indices, matrix.indptr
            return {"csr": self.encode(components, path), "shape": matrix.shape}
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            self.record_classes[type(value).__name__] = type(value)
            return self.encode_record(type(value).__name__, value._asdict(), path)
        return super().encode(value, path)

    def encode_array(self, array: np.ndarray, path: str) -> Any:
        if array.dtype == object:
            return {"objects": self.encode(list(array.flat), path), "shape": array.shape}
        # Paths are not unique here: one dictionary may have the keys 3 and "3".
        return super().encode_array(array, f"array_{len(self.arrays)}")


class _MessageDecoder(TreeDecoder):
    def decode(self, node: Any) -> Any:
        match node:
            case {"scalar": array}:
                return self.decode(array)[()]
            case {"objects": items, "shape": shape}:
                return np.fromiter(self.decode(items), object).reshape(shape)
            case {"csr": components, "shape": shape}:
                from scipy.sparse import csr_array  # imported late, so dense input never loads it

                return csr_array(self.decode(components), shape=tuple(shape))
        return super().decode(node)


def exchange_values(value: Any, gather: Callable[[bytes], list[bytes]]) -> list[Any]:
    """Serializes `value`, passes it to `gather`, and deserializes each returned message.

    A value is a number, a string, None, a dense or sparse array, or a tuple, list or dict of
    values. Arrays arrive as NumPy or CSR arrays. A named tuple can be received only if `value`
    contains an instance of its class.
    """
    encoder, buffer = _MessageEncoder(), io.BytesIO()
    write_archive(buffer, encoder.encode(value), encoder.arrays)

    def read_message(message: bytes) -> Any:
        description, arrays = read_archive(io.BytesIO(message))
        return _MessageDecoder(arrays, encoder.record_classes).decode(description)

    return list(map(read_message, gather(buffer.getvalue())))
