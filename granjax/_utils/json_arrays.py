"""Nested values as a JSON description and named arrays, stored in an uncompressed .npz archive.

Model files and the messages between hosts extend these classes with their own node types. The
node types and `_DESCRIPTION` are part of the model file format. Reading never unpickles.
"""

import json
import math
import os
import zipfile
from collections.abc import Callable, Mapping
from typing import IO, Any

import jax
import numpy as np

_DESCRIPTION = "granjax"  # the name of the array that holds the JSON


class TreeEncoder:
    """Converts scalars, arrays, lists, tuples and mappings to JSON, and collects the arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def encode(self, value: Any, path: str = "") -> Any:
        """Returns the JSON node of `value`, whose location in the whole tree is `path`."""
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray | jax.Array):
            return self.encode_array(np.asarray(value), path)
        if isinstance(value, Mapping):
            pairs = [
                [self._encode_child(key, path, ""), self._encode_child(item, path, key)]
                for key, item in value.items()
            ]
            return {"dict": pairs}
        if isinstance(value, list | tuple):
            items = [self._encode_child(item, path, index) for index, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        raise TypeError(f"cannot serialize a value of type {type(value).__name__} at {path!r}")

    def encode_array(self, array: np.ndarray, path: str) -> Any:
        self.arrays[path] = array
        return {"array": path}

    def encode_record(self, name: str, fields: Mapping[str, Any], path: str) -> Any:
        """Returns a node that `TreeDecoder` passes to the builder called `name`."""
        nodes = {field: self._encode_child(item, path, field) for field, item in fields.items()}
        return {"record": name, "fields": nodes}

    def _encode_child(self, child: Any, path: str, name: object) -> Any:
        return self.encode(child, f"{path}/{name}".strip("/_"))


class TreeDecoder:
    """The inverse of `TreeEncoder`. It constructs only the records that `builders` names."""

    def __init__(
        self, arrays: Mapping[str, np.ndarray], builders: Mapping[str, Callable[..., Any]]
    ) -> None:
        self.arrays, self.builders = arrays, builders

    def decode(self, node: Any) -> Any:
        match node:
            case list():
                return list(map(self.decode, node))
            case {"array": name}:
                return self.arrays[name]
            case {"tuple": items}:
                return tuple(self.decode(items))
            case {"dict": pairs}:
                return dict(self.decode(pairs))
            case {"record": name, "fields": fields}:
                values = {field: self.decode(child) for field, child in fields.items()}
                return self.builders[name](**values)
        return node


def write_archive(file: IO[bytes], description: Any, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes `arrays` and the JSON value `description` to `file`."""
    encoded = np.frombuffer(json.dumps(description).encode(), np.uint8)
    np.savez(file, allow_pickle=False, **arrays, **{_DESCRIPTION: encoded})


def read_archive(file: IO[bytes]) -> tuple[Any, dict[str, np.ndarray]]:
    """Returns the description and the arrays. It allocates no more bytes than `file` has."""
    arrays, remaining_bytes = {}, file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            with archive.open(name) as entry:
                np.lib.format.read_magic(entry)
                shape, _, dtype = np.lib.format.read_array_header_1_0(entry)
                remaining_bytes -= math.prod(map(abs, shape)) * max(dtype.itemsize, 1)
                if remaining_bytes < 0:
                    raise ValueError(f"array {name!r} of shape {shape} exceeds the archive's size")
                entry.seek(0)
                array = np.lib.format.read_array(entry, allow_pickle=False)
                arrays[name.removesuffix(".npy")] = array
    return json.loads(arrays.pop(_DESCRIPTION).tobytes()), arrays
