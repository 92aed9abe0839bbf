"""The formats with typed cells: JSON Lines and Parquet."""

import dataclasses
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from granjax._utils.limits import MAX_COLUMNS, MAX_DENSE_CELLS, check_limit
from granjax.data.containers import convert_arrow_table, convert_frame, format_json
from granjax.data.table import TableFile

JSONL_SUFFIXES = (".jsonl", ".ndjson", ".json")
PARQUET_SUFFIXES = (".parquet", ".pq")
_PARQUET_MAGIC = b"PAR1"


def _convert_rows(frame: pd.DataFrame, line_numbers: np.ndarray | None = None) -> TableFile:
    is_empty = frame.isna().all(axis=1).to_numpy()
    if is_empty.all():
        raise ValueError("there are no rows of data")
    table = dataclasses.replace(convert_frame(frame), line_numbers=line_numbers)
    return TableFile(table, has_blanks=True, empty_rows=np.flatnonzero(is_empty).tolist())


def looks_like_jsonl(data: bytes) -> bool:
    return bool(re.match(rb'\s*\{[^\S\n]*"', data))


def _flatten_record(
    record: dict[str, Any], unflattened_names: Collection[str], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Yields nested fields as `outer.inner`, unless `outer` is in `unflattened_names`."""
    for key, cell in record.items():
        name = prefix + key.encode(errors="replace").decode()
        if isinstance(cell, dict) and name not in unflattened_names:
            yield from _flatten_record(cell, unflattened_names, f"{name}.")
        else:
            yield name, format_json(cell) if isinstance(cell, dict) else cell


def _parse_line(line: str, line_number: int) -> dict[str, Any]:
    remedy = 'JSON Lines has one whole object, such as {"a": 1}, on each line'
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "too large or too deep")
        raise ValueError(f"line {line_number} is not valid JSON ({reason}); {remedy}") from None
    if not isinstance(record, dict):
        raise ValueError(f"line {line_number} is no object; {remedy}")
    return record


def read_jsonl(lines: list[str], expected_names: Collection[str] = ()) -> TableFile:
    """Reads one JSON object per line. A field that a row lacks is a missing value."""
    rows = {
        number: dict(_flatten_record(_parse_line(line, number), expected_names))
        for number, line in enumerate(lines, 1)
        if line.strip()
    }
    names = list(dict.fromkeys(name for row in rows.values() for name in row))
    check_limit(len(names), MAX_COLUMNS, "columns")
    check_limit(len(rows) * len(names), MAX_DENSE_CELLS, "cells")
    frame = pd.DataFrame(list(rows.values()), columns=names, dtype=object)
    return _convert_rows(frame, np.array(list(rows)))


def list_parquet_files(path: Path) -> list[Path]:
    """Returns `path` if its content is Parquet, or the Parquet parts in that directory."""

    def is_parquet(file: Path) -> bool:
        with open(file, "rb") as stream:
            return stream.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC

    def get_sort_key(file: Path) -> list[str]:
        """Sorts part-10 after part-9."""
        return [part.zfill(20) for part in re.split(r"(\d+)", str(file))]

    # Hidden files and directories hold checksums and unfinished parts.
    paths = path.rglob("*") if path.is_dir() else [path]
    files = (file for file in paths if not any(p[0] in "._" for p in file.relative_to(path).parts))
    return sorted((file for file in files if file.is_file() and is_parquet(file)), key=get_sort_key)


def _load_parquet(path: Path) -> pa.Table:
    import pyarrow.dataset  # slow to import

    # As nanoseconds, an INT96 timestamp after the year 2262 would wrap around.
    read_options = pyarrow.dataset.ParquetReadOptions(coerce_int96_timestamp_unit="us")
    dataset_options: dict[str, Any] = {"format": pyarrow.dataset.ParquetFileFormat(read_options)}
    if path.is_dir():
        dataset_options |= {"partitioning": "hive", "partition_base_dir": str(path)}
    files = [str(file) for file in list_parquet_files(path) or [path]]
    dataset = pyarrow.dataset.dataset(files, **dataset_options)
    if len(files) > 1:  # a column may be all null, or absent, in the first part
        schemas = [
            dataset.schema,
            *(fragment.physical_schema for fragment in dataset.get_fragments()),
        ]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        dataset = pyarrow.dataset.dataset(files, schema, **dataset_options)
    check_limit(dataset.count_rows() * len(dataset.schema), MAX_DENSE_CELLS, "cells")
    return dataset.to_table()


def read_parquet(path: Path, expected_names: Collection[str] = ()) -> TableFile:
    """Reads a file or a directory. Structs are flattened, and a named index becomes a column."""
    try:
        table = _load_parquet(path)
        for index, field in reversed(list(enumerate(table.schema))):
            if pa.types.is_struct(field.type) or pa.types.is_map(field.type):
                cells = table.column(index).to_pylist(maps_as_pydicts="lossy")
                rows = [
                    dict(_flatten_record({field.name: cell}, expected_names)) if cell else {}
                    for cell in cells
                ]
                fields, table = pa.Table.from_pandas(pd.DataFrame(rows)), table.remove_column(index)
                for name in reversed(fields.column_names):
                    table = table.add_column(index, name, fields[name])
        frame = convert_arrow_table(table)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"cannot be read as Parquet: {error}") from None
    index_names = [
        name for name in frame.index.names if name is not None and name not in frame.columns
    ]
    return _convert_rows(frame.reset_index(index_names) if index_names else frame)
