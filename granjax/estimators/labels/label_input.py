"""Detects whether `y` holds tag lists, as opposed to binary labels or classes."""

import itertools
import reprlib
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from granjax.data import tags
from granjax.data.containers import format_json, normalize_container
from granjax.data.labels import are_binary_strings
from granjax.data.list_syntax import JSON
from granjax.data.table import Table, to_arrow_strings

_LIST_TYPES = (list, tuple, np.ndarray, set, frozenset)


class LabelInput(NamedTuple):
    """`y` in a container that NumPy reads, or as tag lists if it has a `list_syntax`."""

    y: Any
    list_syntax: str | None = None


def _list_cells(y: Any) -> list[Any] | None:
    """Returns one object for each row, unless `y` has a type that holds no lists."""
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if isinstance(y, list | tuple):
        return list(y)
    if (
        isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
        or len(getattr(y, "shape", ())) != 1
    ):
        return None
    cells = np.asarray(y)
    return cells.tolist() if cells.dtype == object else None


def _is_missing(cell: Any) -> bool:
    return not isinstance(cell, (*_LIST_TYPES, dict)) and (pd.isna(cell) or cell == "")


def _validate_flat_lists(cells: list[Any]) -> None:
    """Rejects a list with an item that cannot be a tag because it is unhashable."""
    for row_index, cell in enumerate(cells):
        is_typed_vector = isinstance(cell, np.ndarray) and cell.ndim == 1 and cell.dtype != object
        if is_typed_vector or not isinstance(cell, _LIST_TYPES):
            continue
        try:
            set(cell)
        except TypeError:
            raise ValueError(
                f"y[{row_index}] is {reprlib.repr(cell)}, but a flat list of tags is expected, "
                "such as ['a', 'b']"
            ) from None


def _stack_rows(cells: list[Any]) -> list[Any] | None:
    """Returns the rows of a matrix: equally long lists, with no strings but binary labels."""
    rows = [cell for cell in cells if not _is_missing(cell)]
    if not all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        return None
    items = set(
        itertools.chain.from_iterable(
            row.tolist() if isinstance(row, np.ndarray) else row for row in rows
        )
    )
    is_binary = all(pd.isna(item) or item in (0, 1, -1) for item in items)
    if len(set(map(len, rows))) > 1 or not len(rows[0]):
        if is_binary and any(len(set(row)) < len(row) for row in rows):
            raise ValueError(
                "y has lists of 0 and 1 of different lengths; give each row every label"
            )
        return None
    strings = [item for item in items if isinstance(item, str)]
    if (strings and not are_binary_strings(strings)) or (len(rows) < len(cells) and not is_binary):
        return None
    return [[np.nan] * len(rows[0]) if _is_missing(cell) else cell for cell in cells]


def _convert_cell(cell: Any) -> Any:
    if isinstance(cell, _LIST_TYPES):
        return [tag for tag in cell if isinstance(tag, str | int) or not pd.isna(tag)]
    return [] if _is_missing(cell) else cell if cell == tags.UNKNOWN else [cell]


def read_label_input(y: Any, training_syntax: str | None = None) -> LabelInput:
    """Finds the tags in a `y` of lists, of mappings, or of strings such as `a|b`.

    A model fitted on tags passes `training_syntax`: then lists and strings are always tags.
    """
    y = normalize_container(y)
    if not (cells := _list_cells(y)):
        return LabelInput(y)
    types = set(map(type, cells))
    if any(issubclass(cell_type, dict) for cell_type in types):
        cells = [
            format_json(cell) if isinstance(cell, (*_LIST_TYPES, dict)) else cell for cell in cells
        ]
    elif any(issubclass(cell_type, _LIST_TYPES) for cell_type in types):
        _validate_flat_lists(cells)
        if not training_syntax and (rows := _stack_rows(cells)):
            return LabelInput(rows)
        return LabelInput(list(map(_convert_cell, cells)), JSON)
    if pd.api.types.infer_dtype(np.array(cells, object)) != "string":
        return LabelInput(y)
    column = to_arrow_strings([cell if isinstance(cell, str) else None for cell in cells])
    table = Table.from_strings([column], ["y"])
    strings = table.factorize(0)[0]
    try:
        syntax = (
            tags.find_list_syntax(strings, training_syntax)
            if training_syntax
            else tags.infer_list_syntax(strings)
        )
    except tags.AmbiguousLabelsError as error:
        raise ValueError(
            f"{error.args[0]!r} in y could be a list of tags or one class; pass lists for tags, "
            "or pd.Categorical(y) for classes"
        ) from None
    if not syntax:
        return LabelInput(y)
    if not training_syntax and (matrix := tags.parse_multi_hot(table, 0, syntax)) is not None:
        return LabelInput(matrix if np.isnan(matrix).any() else matrix.astype(int))
    return LabelInput(tags.split_column(table, 0, syntax), syntax)
