"""Path expansion, and atomic writes of one or several files."""

import contextlib
import dataclasses
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import platformdirs

type PathLike = str | os.PathLike[str]

_MAX_SYMLINK_DEPTH = 40


def expand_path(path: PathLike) -> Path:
    """Expands `~`. Every user-supplied path passes through here before it is used or compared."""
    return Path(os.path.expanduser(path))


def get_cache_directory() -> Path:
    """Returns `GRANJAX_CACHE` if it is set, else the platform's user cache directory."""
    return expand_path(os.environ.get("GRANJAX_CACHE") or platformdirs.user_cache_dir("granjax"))


def _find_file_descriptor(path: Path) -> int | None:
    """Returns the descriptor that a path such as /dev/stdout or /dev/fd/3 refers to, if any."""
    for _ in range(_MAX_SYMLINK_DEPTH):
        if path.name.isdigit() and path.parent.resolve() == Path("/dev/fd").resolve():
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _is_stream(path: Path) -> bool:
    """Returns whether `path` is a pipe, a device or a descriptor, which must not be replaced."""
    return _find_file_descriptor(path) is not None or (path.exists() and not path.is_file())


def validate_writable(path: PathLike) -> None:
    """Raises `ValueError` if `path` cannot be written; call it before a long computation."""
    target = expand_path(path)
    if target.is_dir():
        raise ValueError(f"cannot write {path}: it is a directory")
    if _is_stream(target):
        return
    directory = Path(os.path.realpath(target)).parent
    if not directory.is_dir():
        raise ValueError(f"cannot write {path}: there is no directory {directory}")
    if not os.access(directory, os.W_OK):
        raise ValueError(f"cannot write {path}: the directory {directory} is read-only")
    # Renaming over a file ignores its mode, and so does `access` for the superuser.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise ValueError(f"cannot write {path}: it is read-only; choose another file")


@dataclasses.dataclass(frozen=True)
class _StagedFile:
    """A file in a private temporary directory, with the base name of its destination."""

    path: Path
    target: Path
    is_stream: bool

    @property
    def _backup_path(self) -> Path:
        return self.path.with_name("old" if self.path.name != "old" else "older")

    def copy_to_stream(self) -> None:
        descriptor = _find_file_descriptor(self.target)
        # Reopening a descriptor by its path would reset its offset, or truncate the file.
        with (
            contextlib.suppress(BrokenPipeError),
            open(self.path, "rb") as source,
            open(self.target if descriptor is None else os.dup(descriptor), "wb") as stream,
        ):
            shutil.copyfileobj(source, stream)

    def _copy_permissions(self) -> None:
        target_stat = self.target.stat()
        mode = stat.S_IMODE(target_stat.st_mode)
        if hasattr(os, "chown"):
            with contextlib.suppress(OSError):
                os.chown(self.path, -1, target_stat.st_gid)
                os.chown(self.path, target_stat.st_uid, -1)
            if self.path.stat().st_gid != target_stat.st_gid:
                mode &= ~stat.S_IRWXG
        self.path.chmod(mode)

    def replace_target(self, rollback: contextlib.ExitStack) -> None:
        is_new = not self.target.exists()
        if not is_new:
            self._copy_permissions()
            with contextlib.suppress(OSError):  # not every file system has hard links
                os.link(self.target, self._backup_path)
        self.path.replace(self.target)
        if is_new:
            rollback.callback(self.target.unlink)
        elif self._backup_path.exists():
            rollback.callback(self._backup_path.replace, self.target)


def _create_staged_file(path: PathLike, cleanup: contextlib.ExitStack) -> _StagedFile:
    validate_writable(path)
    expanded_path = expand_path(path)
    is_stream = _is_stream(expanded_path)
    target = expanded_path if is_stream else Path(os.path.realpath(expanded_path))
    directory = tempfile.TemporaryDirectory(prefix=".", dir=None if is_stream else target.parent)
    return _StagedFile(
        Path(cleanup.enter_context(directory), expanded_path.name), target, is_stream
    )


@contextlib.contextmanager
def stage_files(paths: Sequence[PathLike]) -> Iterator[list[Path]]:
    """Yields temporary paths, which replace all `paths` on success and none on failure."""
    with contextlib.ExitStack() as cleanup:
        staged_files = [_create_staged_file(path, cleanup) for path in paths]
        yield [file.path for file in staged_files]
        # Streams go first: they are the most likely to fail, and may block.
        for file in staged_files:
            if file.is_stream:
                file.copy_to_stream()
        with contextlib.ExitStack() as rollback:
            for file in staged_files:
                if not file.is_stream:
                    file.replace_target(rollback)
            rollback.pop_all()


@contextlib.contextmanager
def stage_file(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path, which atomically replaces `path` if the block succeeds."""
    with stage_files([path]) as (temporary_path,):
        yield temporary_path
