"""The node types of a model file. Each array is named by the path of its field."""

import os
from typing import Any

import flax.linen as nn
import numpy as np
import optax

from granjax._utils.json_arrays import TreeDecoder, TreeEncoder
from granjax._utils.limits import MAX_DENSE_CELLS, check_limit
from granjax.serialization.records import RECORDS, Unsaved

CUSTOM_NETWORK = "custom_network"  # the record that replaces a user's Flax module
_MIN_SPARSE_CELLS, _MIN_DELTA_COUNT = 4096, 1024
_RECORD_NAMES = {record.cls: name for name, record in RECORDS.items()}


class ModelEncoder(TreeEncoder):
    """Adds the classes in `RECORDS`, placeholders for code, and compact forms of large arrays."""

    def encode(self, value: Any, path: str = "") -> Any:
        if isinstance(value, np.random.RandomState):
            return None
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, np.generic):
            return value.item()
        holds_function = isinstance(value, nn.Module) and getattr(value, "aggregate", None)
        if (record_name := _RECORD_NAMES.get(type(value))) and not holds_function:
            attributes = RECORDS[record_name].attributes.items()
            fields = {field: getattr(value, attribute) for field, attribute in attributes}
            return self.encode_record(record_name, fields, path)
        if isinstance(value, nn.Module):
            return self.encode_record(CUSTOM_NETWORK, {"class_name": type(value).__name__}, path)
        if callable(value) or isinstance(value, optax.GradientTransformation):
            return self.encode(Unsaved(path.rpartition("/")[2]), path)
        return super().encode(value, path)

    def encode_array(self, array: np.ndarray, path: str) -> Any:
        if array.dtype == object:
            return {"objects": self.encode(array.tolist(), path)}
        if array.dtype == np.int32 and array.ndim == 1 and array.size >= _MIN_DELTA_COUNT:
            # A label tree's feature indices mostly ascend in steps that fit in one byte.
            deltas = np.diff(array, prepend=np.int32(0))
            is_small = (deltas > 0) & (deltas < 256)
            if is_small.mean() > 0.5:
                self.arrays[f"{path}/small"] = (deltas * is_small).astype(np.uint8)
                self.arrays[f"{path}/other"] = deltas[~is_small]
                return {"deltas": path}
        is_large = array.dtype.kind == "f" and array.size >= _MIN_SPARSE_CELLS
        if not is_large or np.count_nonzero(array) > array.size // 3:
            return super().encode_array(array, path)
        # "places" is the file format's name for the flat indices.
        self.arrays[f"{path}/places"] = indices = np.flatnonzero(array).astype(np.uint32)
        self.arrays[f"{path}/values"] = array.ravel()[indices]
        return {"sparse": path, "shape": array.shape}


class ModelDecoder(TreeDecoder):
    """The inverse of `ModelEncoder`, with a limit on the total size of expanded sparse arrays."""

    _cell_count = 0

    def decode(self, node: Any) -> Any:
        match node:
            case {"sparse": name, "shape": shape}:
                self._cell_count += int(np.prod(np.abs(shape), dtype=float))
                check_limit(self._cell_count, 2 * MAX_DENSE_CELLS, "cells")
                values = self.arrays[f"{name}/values"]
                array = np.zeros(shape, values.dtype)
                array.ravel()[self.arrays[f"{name}/places"]] = values
                return array
            case {"deltas": name}:
                deltas = self.arrays[f"{name}/small"].astype(np.int32)
                deltas[deltas == 0] = self.arrays[f"{name}/other"]
                return deltas.cumsum(dtype=np.int32)
            case {"objects": items}:
                return np.array(items, dtype=object)
        return super().decode(node)
