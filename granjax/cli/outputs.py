"""A command's output files: validated before the work, and committed together after it."""

import contextlib
import functools
import os
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from absl import flags

from granjax._utils.atomic_files import expand_path, stage_files, validate_writable
from granjax.data.files import list_input_files
from granjax.data.text import STANDARD_STREAM
from granjax.data.writing import validate_output_format, validate_table_format

validate_model_format = functools.partial(validate_output_format, binary=[".npz"])
_FORMAT_VALIDATORS: dict[str, Callable[[str], None]] = {
    "output": validate_table_format,
    "model": validate_model_format,
    "report": functools.partial(validate_output_format, text=[".html", ".htm"]),
}


def _get_paths(flag_values: flags.FlagValues, *names: str) -> dict[str, str]:
    """Returns the paths of those flags in `names` that are set. `--output=-` is no path."""
    paths = {name: getattr(flag_values, name, None) for name in names}
    if paths.get("output") == STANDARD_STREAM:
        del paths["output"]
    return {name: path for name, path in paths.items() if path}


def _get_file_identity(file: Path | int) -> object:
    """Returns a key that is equal for all paths of one file; None for a terminal or a pipe."""
    try:
        status = os.stat(file)
    except OSError:
        return None if isinstance(file, int) else os.path.realpath(file)
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _get_file_identities(name: str, path: str) -> set[object]:
    if name not in ("data", "test"):
        return {_get_file_identity(expand_path(path))} - {None}
    if path == STANDARD_STREAM:
        return {_get_file_identity(sys.stdin.fileno())} - {None}
    return set(map(_get_file_identity, list_input_files(path))) - {None}


def validate_outputs(
    flag_values: flags.FlagValues, *output_flags: str, **format_validators: Callable[[str], None]
) -> None:
    """Raises unless each output is writable, and is neither an input nor another output.

    `format_validators` overrides the file name validator of a flag.
    """
    paths = _get_paths(flag_values, "data", "test", *_FORMAT_VALIDATORS)
    identities = {name: _get_file_identities(name, path) for name, path in paths.items()}
    for name, path in _get_paths(flag_values, *output_flags).items():
        if conflicts := [
            other for other in identities if other != name and identities[other] & identities[name]
        ]:
            raise flags.Error(f"--{name} would overwrite --{conflicts[0]}; choose another file")
        validate_writable(path)
        (_FORMAT_VALIDATORS | format_validators)[name](path)


@contextlib.contextmanager
def stage_outputs(flag_values: flags.FlagValues, *output_flags: str) -> Iterator[dict[str, Path]]:
    """Yields a temporary path for each flag, and commits them all if the block succeeds."""
    paths = _get_paths(flag_values, *output_flags)
    with stage_files(list(paths.values())) as staged_paths:
        yield dict(zip(paths, staged_paths, strict=True))


def print_sanitized(line: str) -> None:
    """Replaces control characters, so a cell cannot inject newlines or terminal escapes."""
    print("".join(character if character.isprintable() else " " for character in line))
