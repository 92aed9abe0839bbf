"""A file's inputs → one `[n, d]` matrix of doubles, with categories replaced by their indices."""

import collections
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from granjax.data.encoder import ColumnEncoder
from granjax.serialization.onnx.categories import encode_numbers, encode_strings, is_numeric
from granjax.serialization.onnx.graph import (
    Port,
    Tensor,
    broadcast_row,
    create_constant,
    create_input,
    hstack,
)


class TableInputs(NamedTuple):
    ports: list[Port]
    values: Tensor  # [n, d]
    metadata: dict[str, Any]
    strings: Mapping[int, Tensor] = {}  # the inputs of tag and text columns, by column index


def _replace_columns(x: Tensor, column_count: int, columns: dict[int, Tensor]) -> Tensor:
    if not columns:
        return x
    order = np.arange(column_count)
    order[list(columns)] = column_count + np.arange(len(columns))
    return hstack([x, *columns.values()]).select_columns(order)


def _validate_input_names(names: list[str]) -> None:
    for name, count in collections.Counter(names).items():
        if not name or count > 1:
            raise ValueError(
                f"column {name!r} cannot be exported: each input of an ONNX file needs a unique, "
                "non-empty name; rename it and fit again"
            )


def _build_named_inputs(columns: ColumnEncoder, unused_values: Mapping[int, float]) -> TableInputs:
    schema, categories = columns.schema, columns.categories
    string_indices = {*categories, *schema.find_columns("tags", "text")} - set(unused_values)
    ports = {
        index: create_input(name, object if index in string_indices else np.float64, 1)
        for index, name in enumerate(schema.names)
        if index not in unused_values
    }
    _validate_input_names([port.name for port in ports.values()])
    tensors = {index: port.tensor for index, port in ports.items()}
    raw_inputs = {index: tensors[index] for index in string_indices - set(categories)}
    encoded_indices = sorted(string_indices.intersection(categories))
    for index in encoded_indices:
        tensors[index] = encode_strings(columns, index, tensors[index])
    for index, value in (dict.fromkeys(raw_inputs, 0.0) | dict(unused_values)).items():
        tensors[index] = broadcast_row(
            create_constant([value], np.float64), ports[min(ports)].tensor
        )
    metadata = {
        "categories": {schema.names[index]: categories[index].values for index in encoded_indices}
    }
    values = hstack([tensors[index] for index in range(len(schema.names))])
    return TableInputs(list(ports.values()), values, metadata, raw_inputs)


def build_table_inputs(columns: ColumnEncoder, unused_values: Mapping[int, float]) -> TableInputs:
    """Creates one matrix input if all used columns are numeric, and else one input per column.

    `unused_values` has the constant value or category index of each column that is not read.
    """
    names, categories = columns.schema.names, columns.categories
    port = create_input("x", np.float64, len(names))
    x, is_array = port.tensor, names == [f"x{index}" for index in range(len(names))]
    if not set(columns.schema.find_columns("tags", "text")) - set(categories) <= set(unused_values):
        return _build_named_inputs(columns, unused_values)
    if is_array and all(map(is_numeric, categories.values())):
        category_indices = {
            index: encode_numbers(columns, index, x.select_columns([index])) for index in categories
        }
    elif set(categories) <= set(unused_values):
        category_indices = {
            index: broadcast_row(x.convert_operand([unused_values[index]]), x)
            for index in categories
        }
    else:
        return _build_named_inputs(columns, unused_values)
    metadata = {} if is_array else {"columns": list(names)}
    return TableInputs([port], _replace_columns(x, len(names), category_indices), metadata)
