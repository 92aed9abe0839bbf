"""Reads a saved model's input columns from a file, and joins ids and labels to its output."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from absl import flags

from granjax._utils.atomic_files import expand_path
from granjax.data.dataset import has_column_names, select_named_columns
from granjax.data.files import read_file
from granjax.data.formats.fasttext import read_fasttext
from granjax.data.formats.records import list_parquet_files
from granjax.data.list_syntax import FASTTEXT
from granjax.data.roles import list_selected_names, select_columns
from granjax.data.table import Table, TableFile
from granjax.data.text import STANDARD_STREAM, read_utf8, split_lines, strip_compression_suffix
from granjax.serialization.files import load

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson", ".json", ".parquet", ".pq", ".arff")


def load_model_with_method(flag_values: flags.FlagValues, method: str, remedy: str) -> Any:
    path = flag_values.model
    model = load(path, text_encoder=getattr(flag_values, "text_encoder", None))
    if not hasattr(model, method):
        raise ValueError(f"{path} holds a {type(model).__name__}, which has no {method}; {remedy}")
    return model


def get_label_columns(model: Any) -> list[str]:
    """Returns the training file's label column names, if the model has them."""
    return getattr(model, "label_columns_", [])


def save_metadata_columns(model: Any, metadata_columns: Mapping[str, list[str]]) -> None:
    """Stores the columns' roles on `model`, so later commands need no flags for them."""
    model.metadata_columns_ = dict(metadata_columns)


def list_other_columns(model: Any) -> list[str]:
    """Returns the names of the training file's label and metadata columns."""
    metadata_columns = getattr(model, "metadata_columns_", {})
    return [*get_label_columns(model), *itertools.chain(*metadata_columns.values())]


def read_input_file(flag_values: flags.FlagValues, model: Any, names: Sequence[str]) -> TableFile:
    """Reads --data. Only `model` can tell that lines without `__label__` are fastText input."""
    path = None if flag_values.data == STANDARD_STREAM else expand_path(flag_values.data)
    if (
        getattr(model, "list_syntax_", None) == FASTTEXT
        and model.input_names_ == ["text"]
        and not (path and list_parquet_files(path))
        and not (path and strip_compression_suffix(path).suffix.lower() in _TABLE_SUFFIXES)
    ):
        return read_fasttext(split_lines(read_utf8(path, flag_values.encoding)))
    selected_names = list_selected_names(flag_values.id, getattr(flag_values, "labels", None))
    expected_names = {*names, *list_other_columns(model), *selected_names}
    return read_file(flag_values.data, flag_values.encoding, expected_names)


def find_id_columns(
    flag_values: flags.FlagValues, model: Any, file: TableFile, names: Sequence[str]
) -> list[int]:
    """Returns the indices of the columns of --id, or else of the model's id columns."""
    is_named = has_column_names(file, {*names, *list_other_columns(model)})
    header_names = list(file.table.names) if is_named else []
    if flag_values.id is not None:
        return select_columns(header_names, flag_values.id, "id") if flag_values.id else []
    id_names = getattr(model, "metadata_columns_", {}).get("id", [])
    if missing_names := [name for name in id_names if name not in header_names]:
        message = (
            f"{flag_values.data} has no column {missing_names[0]!r}, so the output lacks that id"
        )
        warnings.warn(message, stacklevel=1)
    return [header_names.index(name) for name in id_names if name in header_names]


def read_columns(
    flag_values: flags.FlagValues, model: Any, names: Sequence[str]
) -> tuple[TableFile, Table, list[int]]:
    """Returns the file, a table of its columns `names`, and the indices of its id columns."""
    file = read_input_file(flag_values, model, names)
    table = select_named_columns(file, names, list_other_columns(model))
    return file, table, find_id_columns(flag_values, model, file, names)


def join_file_columns(
    frame: pd.DataFrame,
    file: TableFile,
    id_indices: Sequence[int],
    label_indices: Sequence[int] = (),
) -> pd.DataFrame:
    """Returns `frame` between the file's id and label columns, which are copied verbatim."""
    before, after = (
        [file.table.to_string_frame(columns)] if columns else []
        for columns in (id_indices, label_indices)
    )
    return pd.concat([*before, frame, *after], axis=1)
