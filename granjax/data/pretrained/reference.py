"""Finds an encoder on Hugging Face or in a directory, and identifies it in a saved model."""

import dataclasses
import functools
import importlib.util
import os
import re
from pathlib import Path

from granjax.data.pretrained.encoder import TOKENIZER_FILE, WEIGHTS_FILE, SentenceEncoder
from granjax.data.pretrained.settings import SETTINGS_FILES, read_settings

_PACKAGES = ("tokenizers", "safetensors", "huggingface_hub")
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?")
_MAX_LOADED_ENCODERS = 4


class TextEncoderError(ValueError):
    """A text encoder is unavailable, unsupported, or not the one that a model was fitted with."""


@functools.cache
def _download(name: str, revision: str) -> Path:
    """Returns the directory of a snapshot. Its name is the commit hash."""
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    with disable_progress_bars():
        patterns = [*SETTINGS_FILES, TOKENIZER_FILE]
        directory = Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    read_settings(directory)  # refuses an unsupported model before its weights are downloaded
    hf_hub_download(name, WEIGHTS_FILE, revision=directory.name)
    return directory


@functools.lru_cache(_MAX_LOADED_ENCODERS)
def _read_encoder(directory: Path, *_file_versions: tuple[int, int]) -> SentenceEncoder:
    return SentenceEncoder(directory)


def _load_encoder(name: str, revision: str) -> tuple[SentenceEncoder, str]:
    """Returns the encoder and its commit hash. Without `revision`, `name` is a directory."""
    if missing := [package for package in _PACKAGES if not importlib.util.find_spec(package)]:
        raise TextEncoderError(
            f"text_encoder needs the extra `text`: pip install {' '.join(missing)}"
        )
    try:
        directory = _download(name, revision) if revision else Path(name)
        if not (directory / "config.json").is_file():
            raise ValueError("it is not a directory with a config.json")
        patterns = WEIGHTS_FILE, TOKENIZER_FILE, *SETTINGS_FILES
        statuses = [path.stat() for pattern in patterns for path in directory.glob(pattern)]
        encoder = _read_encoder(directory, *((s.st_size, s.st_mtime_ns) for s in statuses))
    except Exception as error:  # the Hub's client and both file readers have classes of their own
        reason = f"it lacks the setting {error}" if isinstance(error, KeyError) else error
        raise TextEncoderError(f"text_encoder {name!r} cannot be loaded: {reason}") from error
    return encoder, revision and directory.name


@dataclasses.dataclass(frozen=True)
class EncoderReference:
    """What a fitted model stores instead of its text encoder.

    Attributes:
      name: a repository on Hugging Face, or an absolute directory.
      revision: the repository's commit hash; empty for a directory.
      weights_sha256, settings_sha256: as in `SentenceEncoder`.
      embedding_size: the number of components of an embedding.
    """

    name: str
    revision: str
    weights_sha256: str
    settings_sha256: str
    embedding_size: int

    @classmethod
    def resolve(cls, source: str | os.PathLike[str]) -> "EncoderReference":
        """Loads a directory, or else `OWNER/NAME` or `OWNER/NAME@REVISION` from Hugging Face."""
        path = Path(source).expanduser()
        if isinstance(source, str) and not path.exists() and (hub := _HUB_NAME.fullmatch(source)):
            name, revision = hub[1], hub[2] or "main"
        elif path.is_dir():
            name, revision = str(path.resolve()), ""
        else:
            raise TextEncoderError(
                f"text_encoder {str(source)!r} is neither a directory nor a Hugging Face name "
                "such as 'sentence-transformers/all-MiniLM-L6-v2'"
            )
        encoder, revision = _load_encoder(name, revision)
        hashes = encoder.weights_sha256, encoder.settings_sha256
        return cls(name, revision, *hashes, encoder.settings.embedding_size)

    def _validate_hashes(self, name: str, other: "SentenceEncoder | EncoderReference") -> None:
        for content, actual, expected in (
            ("weights", other.weights_sha256, self.weights_sha256),
            ("tokenizer or configuration files", other.settings_sha256, self.settings_sha256),
        ):
            if actual != expected:
                raise TextEncoderError(
                    f"text_encoder {name!r} has other {content} than the model was fitted with: "
                    f"SHA-256 {actual[:12]}, expected {expected[:12]}"
                )

    def load(self) -> SentenceEncoder:
        """Returns the encoder, which the process shares, after verifying its hashes."""
        if not self.revision and not os.path.isdir(self.name):
            raise TextEncoderError(
                f"the model's text encoder is no longer in {self.name!r}; pass its directory as "
                "load(path, text_encoder=...) or --text_encoder"
            )
        encoder, _ = _load_encoder(self.name, self.revision)
        self._validate_hashes(self.name, encoder)
        return encoder

    def relocate(self, source: str | os.PathLike[str]) -> "EncoderReference":
        """Returns a reference to `source`, which must have the same files."""
        reference = self.resolve(source)
        self._validate_hashes(reference.name, reference)
        return reference
