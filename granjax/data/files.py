"""Detects the format of a file or a named data set, and reads it as an unparsed table."""

import collections
import contextlib
import dataclasses
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from granjax._utils.atomic_files import expand_path
from granjax.data.formats.arff import find_label_files, looks_like_arff, read_arff
from granjax.data.formats.delimited import read_delimited
from granjax.data.formats.fasttext import looks_like_fasttext, read_fasttext
from granjax.data.formats.libsvm import looks_like_libsvm, read_libsvm
from granjax.data.formats.proben1 import looks_like_proben1, read_proben1
from granjax.data.formats.records import (
    JSONL_SUFFIXES,
    PARQUET_SUFFIXES,
    list_parquet_files,
    looks_like_jsonl,
    read_jsonl,
    read_parquet,
)
from granjax.data.named import (
    find_dataset_name,
    find_stored_file,
    load_digit_segments,
    locate_dataset,
)
from granjax.data.sources import SOURCES
from granjax.data.table import TableFile
from granjax.data.text import (
    STANDARD_STREAM,
    read_first_lines,
    read_utf8,
    split_lines,
    strip_compression_suffix,
)

DIGITS = "digits"
_DETECTION_LINE_COUNT = 20


@contextlib.contextmanager
def prefix_errors_with_path(source: str | os.PathLike[str]) -> Iterator[None]:
    """Prefixes the message of any `ValueError` with `source`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def _read_path(path: Path | None, encoding: str, expected_names: Collection[str]) -> TableFile:
    """Detects the format from the suffix or the content. A `path` of None is standard input."""
    suffix = strip_compression_suffix(path).suffix.lower() if path else ""
    if path and (suffix in PARQUET_SUFFIXES or list_parquet_files(path)):
        return read_parquet(path, expected_names)
    if suffix == ".mat":
        raise ValueError("MATLAB files are not read; save the table as CSV")
    if suffix in (".xls", ".xlsx", ".ods", ".zip", ".npz", ".npy"):
        raise ValueError(f"{suffix} files are not read; save the table as CSV")
    data, is_delimited = read_utf8(path, encoding), suffix in (".csv", ".tsv")
    head = [] if is_delimited else read_first_lines(data, _DETECTION_LINE_COUNT)
    if suffix in JSONL_SUFFIXES or (not is_delimited and looks_like_jsonl(data)):
        return read_jsonl(split_lines(data), expected_names)
    if not looks_like_arff(data) and suffix != ".arff" and looks_like_fasttext(head):
        return read_fasttext(split_lines(data))
    data = data.replace(b"\r", b"\n")  # in the two formats above, a lone CR is whitespace
    if suffix == ".arff" or looks_like_arff(data):
        return read_arff(split_lines(data), path)
    if suffix == ".dt" or looks_like_proben1(head):
        return read_proben1(split_lines(data))
    if suffix in (".svm", ".libsvm") or looks_like_libsvm(head):
        return read_libsvm(split_lines(data), expected_names)
    return read_delimited(data, expected_names)


def _is_readable(path: Path) -> bool:
    return path.exists() and (not path.is_dir() or bool(list_parquet_files(path)))


def list_input_files(source: str) -> list[Path]:
    """Returns the files that reading `source` may open."""
    path = expand_path(source)
    if not _is_readable(path):
        if not (name := find_dataset_name(source)) or not (stored_path := find_stored_file(name)):
            return [path]
        path = stored_path
    if path.is_dir():
        return list_parquet_files(path)
    is_arff = strip_compression_suffix(path).suffix.lower() == ".arff"
    return [path, *(find_label_files(path) if is_arff else [])]


def _number_repeated_names(file: TableFile, expected_names: Collection[str]) -> TableFile:
    """The second column named `a` becomes `a.1`, unless the caller refers to `a` alone."""
    names, used_names = list(file.table.names), set(file.table.names)
    if len(used_names) == len(names):
        return file
    counts: collections.Counter[str] = collections.Counter()
    for index, name in enumerate(file.table.names):
        is_named_alone = name in expected_names and f"{name}.1" not in expected_names
        if counts[name] and (is_named_alone or not file.has_blanks):  # ARFF forbids them
            raise ValueError(f"two columns are named {name!r}; rename one")
        while counts[name] and (names[index] == name or names[index] in used_names):
            names[index] = f"{name}.{counts[name]}"
            counts[name] += names[index] in used_names
        counts[name] += 1
    return dataclasses.replace(file, table=dataclasses.replace(file.table, names=names))


def read_file(
    source: str | os.PathLike[str], encoding: str = "utf-8", expected_names: Collection[str] = ()
) -> TableFile:
    """Reads a path, a data set name or `-`. `expected_names` are the columns the caller needs."""
    path = expand_path(source)
    if source == STANDARD_STREAM:
        file = _read_path(None, encoding, expected_names)
    elif _is_readable(path):
        file = _read_path(path, encoding, expected_names)
    elif str(source) == DIGITS:
        file = load_digit_segments()
    elif name := find_dataset_name(str(source)):
        file = _read_path(locate_dataset(name), "utf-8", expected_names)
        file = dataclasses.replace(file, labels=file.labels or SOURCES[name].labels)
    elif path.is_dir():
        raise FileNotFoundError(f"{source}: no such file, and the directory has no Parquet parts")
    elif path.suffix or len(path.parts) > 1:
        raise FileNotFoundError(f"{source}: no such file")
    else:
        names = ", ".join([DIGITS, *SOURCES])
        raise FileNotFoundError(f"{source}: no such file, and not one of the data sets {names}")
    return _number_repeated_names(file, expected_names)
