"""Writes a table in the format of the path's suffix, with spreadsheet formulas escaped."""

import contextlib
import sys
from collections.abc import Collection
from pathlib import Path
from typing import IO

import pandas as pd

from granjax._utils.atomic_files import PathLike, stage_file
from granjax.data.formats.records import PARQUET_SUFFIXES
from granjax.data.numbers import escape_formula
from granjax.data.text import OPENERS, STANDARD_STREAM, open_file, strip_compression_suffix

_TAB_SUFFIXES = (".tsv", ".tab")
_TEXT_SUFFIXES = (".csv", *_TAB_SUFFIXES)
# Suffixes that imply a format. Any other, such as .txt or .out, implies none.
_FORMAT_SUFFIXES = {
    *(*_TEXT_SUFFIXES, *PARQUET_SUFFIXES, *OPENERS),
    *(".arff", ".svm", ".libsvm", ".dt", ".json", ".jsonl", ".ndjson", ".xml", ".yaml"),
    *(".xls", ".xlsx", ".ods", ".feather", ".arrow", ".orc", ".h5", ".hdf5", ".mat", ".sqlite"),
    *(".npz", ".npy", ".pkl", ".pickle", ".joblib", ".onnx"),
    *(".html", ".htm", ".md", ".pdf", ".png", ".svg", ".zip", ".zst", ".tar", ".tgz", ".7z"),
}


def validate_output_format(
    path: PathLike, text: Collection[str] = (), binary: Collection[str] = ()
) -> None:
    """Raises if `path` implies a format outside `text`, which may be compressed, and `binary`."""
    suffix, inner_suffix = (
        Path(path).suffix.lower(),
        strip_compression_suffix(Path(path)).suffix.lower(),
    )
    if suffix in binary or (text and inner_suffix in text):
        return
    if (inner_suffix if text else suffix) in _FORMAT_SUFFIXES:
        raise ValueError(
            f"cannot write {path} in the format that its name says; "
            f"end the name in {' or '.join([*text, *binary])}"
        )


def is_parquet(path: PathLike) -> bool:
    return Path(path).suffix.lower() in PARQUET_SUFFIXES


def validate_table_format(path: PathLike) -> None:
    validate_output_format(path, _TEXT_SUFFIXES, PARQUET_SUFFIXES)


def _write_delimited(
    frame: pd.DataFrame, file: IO[str], delimiter: str, float_format: str | None
) -> None:
    escaped = frame.copy(deep=False)
    for index, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            cells = frame.iloc[:, index]
            escaped.isetitem(index, cells.map(lambda cell: escape_formula(str(cell)), "ignore"))
    header = [escape_formula(str(name)) for name in frame.columns]
    escaped.to_csv(
        file,
        sep=delimiter,
        header=header,
        index=False,
        float_format=float_format,
        lineterminator="\n",
    )


def write_table(
    frame: pd.DataFrame, path: PathLike | None, float_format: str | None = None
) -> None:
    """Writes `frame` atomically to `path`, or as CSV to standard output if that is None or `-`."""
    if not path or path == STANDARD_STREAM:
        with contextlib.suppress(BrokenPipeError):  # a reader such as `head` closed the pipe
            _write_delimited(frame, sys.stdout, ",", float_format)
            sys.stdout.flush()
        return
    validate_table_format(path)
    with stage_file(path) as staged_path:
        if is_parquet(path):
            frame.to_parquet(staged_path, index=False)
            return
        delimiter = (
            "\t" if strip_compression_suffix(staged_path).suffix.lower() in _TAB_SUFFIXES else ","
        )
        with open_file(staged_path, "wt", encoding="utf-8", newline="") as file:
            _write_delimited(frame, file, delimiter, float_format)
