"""A text file, compressed or not → its content as UTF-8 bytes."""

import bz2
import codecs
import gzip
import lzma
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from granjax._utils.limits import MAX_TEXT_BYTES, check_limit

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
STANDARD_STREAM = "-"
_CHUNK_BYTES = 2**24


def strip_compression_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in OPENERS else path


def open_file(path: Path, mode: str, **options: Any) -> IO[Any]:
    """Opens `path` through the compression that its suffix names."""
    return OPENERS.get(path.suffix.lower(), open)(path, mode, **options)


def _read_bytes(path: Path | None) -> bytes:
    size = path.stat().st_size if path else 0
    check_limit(size, MAX_TEXT_BYTES, "bytes of text", "convert it to Parquet")
    chunks: list[bytes] = []
    try:
        with (
            open_file(path, "rb") if path else open(sys.stdin.fileno(), "rb", closefd=False) as file
        ):
            while chunk := file.read(max(_CHUNK_BYTES, size)):
                chunks.append(chunk)
                check_limit(sum(map(len, chunks)), MAX_TEXT_BYTES, "bytes of text")
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"the compressed file is truncated or corrupt ({error})") from None
    return b"".join(chunks)


def read_utf8(path: Path | None, encoding: str = "utf-8") -> bytes:
    """Returns the text with no byte-order mark and with LF for CRLF. None is standard input."""
    data = _read_bytes(path)
    encoding_message = f"the text is not {encoding.upper()}; name its encoding with --encoding"
    try:
        if not (codecs.lookup(encoding).name == "utf-8" and data.isascii()):
            data = data.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
    except UnicodeError:
        raise ValueError(encoding_message) from None
    except LookupError:
        raise ValueError(f"--encoding={encoding} is not an encoding that Python supports") from None
    if (position := data.find(b"\0")) >= 0:
        if data.count(b"\0") > len(data) / 4:  # as in UTF-16
            raise ValueError(encoding_message)
        line_number = data.count(b"\n", 0, position) + 1
        raise ValueError(f"line {line_number} has a NUL character; delete it")
    if not data or data.isspace():
        raise ValueError("the file is empty")
    if b"\r" not in data:
        return data
    return data.replace(b"\r\n" if b"\n" in data else b"\r", b"\n")


def split_lines(data: bytes) -> list[str]:
    return data.decode().removesuffix("\n").split("\n")


def read_first_lines(data: bytes, line_count: int) -> list[str]:
    """Returns the first `line_count` lines, without a pass over the rest of `data`."""
    end = 0
    for _ in range(line_count):
        end = data.find(b"\n", end) + 1 or len(data)
    return split_lines(data[:end])
