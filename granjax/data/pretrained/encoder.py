"""A loaded sentence encoder: texts → embeddings, each distinct text computed once."""

import collections
import hashlib
import itertools
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from granjax._utils.arrays import safe_divide
from granjax._utils.progress import track_progress
from granjax._utils.threads import map_in_threads
from granjax.data.pretrained.batches import Batch, build_batches
from granjax.data.pretrained.settings import POOLING_FUNCTIONS, SETTINGS_FILES, read_settings
from granjax.data.pretrained.weights import read_parameters
from granjax.nn.bert import Bert

WEIGHTS_FILE, TOKENIZER_FILE = "model.safetensors", "tokenizer.json"
_CPU_BATCH_TOKENS, _ACCELERATOR_BATCH_TOKENS = 1024, 16384  # a CPU's batch should fit its cache
_CHUNK_TEXTS = 4096  # that are tokenized at a time
_MAX_CACHE_BYTES = 2**31  # of embeddings, for each encoder
_MAX_CHARACTERS_PER_TOKEN = 100  # the rest of a text is not even tokenized


@jax.jit(static_argnums=0)
def _apply_module(module: Bert, parameters: Any, *inputs: np.ndarray) -> Any:
    return module.apply({"params": parameters}, *inputs)


def _hash_settings(directory: Path) -> str:
    digest = hashlib.sha256()
    for pattern in (*SETTINGS_FILES, TOKENIZER_FILE):
        for path in sorted(directory.glob(pattern)):
            digest.update(path.read_bytes().replace(b"\r", b""))  # Git may convert line endings
    return digest.hexdigest()


class SentenceEncoder:
    """The tokenizer, weights and pooling in a model directory, on JAX's default device.

    Attributes:
      settings: the architecture, length limit, prompt and pooling.
      weights_sha256, settings_sha256: the hashes of the weights file, and of the other files.
    """

    def __init__(self, directory: Path) -> None:
        from tokenizers import Tokenizer, Truncation

        self.settings = read_settings(directory)
        for name in WEIGHTS_FILE, TOKENIZER_FILE:
            if not (directory / name).is_file():
                raise ValueError(f"it has no {name}; save it again with sentence-transformers")
        tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_FILE))
        tokenizer.padding = None
        tokenizer.truncation = Truncation(max_length=self.settings.max_length)
        self._tokenizer = tokenizer.compile()
        parameters = read_parameters(directory / WEIGHTS_FILE, self.settings.module)
        self._parameters = jax.device_put(parameters)
        with (directory / WEIGHTS_FILE).open("rb") as file:
            self.weights_sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        self.settings_sha256 = _hash_settings(directory)
        self._cache = collections.OrderedDict[bytes, np.ndarray]()  # by the hash of the text
        self._lock = threading.Lock()

    def tokenize(self, texts: Sequence[str]) -> list[Sequence[int]]:
        """Returns the token ids of each text after the prompt, truncated to the length limit."""
        max_characters = _MAX_CHARACTERS_PER_TOKEN * self.settings.max_length
        texts = [self.settings.prompt + text[:max_characters] for text in texts]
        texts = list(map(str.lower, texts)) if self.settings.lowercases else texts
        return [encoding.ids for encoding in self._tokenizer.encode_batch(texts)]

    def _compute_embeddings(self, texts: list[str], report: Callable[[int], None]) -> np.ndarray:
        """Calls `report` with the number of texts in each completed batch."""
        settings, is_cpu = self.settings, jax.default_backend() == "cpu"
        embeddings = np.empty((len(texts), settings.embedding_size), np.float32)
        skipped_count = 0
        if settings.prompt and not settings.pools_prompt:
            skipped_count = len(self.tokenize([""])[0]) - 1  # all but the final separator

        def encode_batch(batch: Batch) -> None:
            inputs = batch.token_ids, batch.positions + settings.first_position, batch.segment_ids
            states = np.asarray(_apply_module(settings.module, self._parameters, *inputs))
            for index, row, columns in batch.spans:
                tokens = states[row, columns][skipped_count:]
                pooled = [POOLING_FUNCTIONS[mode](tokens) for mode in settings.pooling_modes]
                embeddings[index] = np.concatenate(pooled)
            report(len(batch.spans))

        batch_tokens = _CPU_BATCH_TOKENS if is_cpu else _ACCELERATOR_BATCH_TOKENS
        batches = build_batches(self.tokenize(texts), batch_tokens)
        for _, equal_shapes in itertools.groupby(batches, lambda batch: batch.token_ids.shape):
            encode_batch(next(equal_shapes))  # compiles once, and not in every thread
            map_in_threads(encode_batch, equal_shapes)  # noqa: B031
        if settings.normalizes:
            embeddings *= safe_divide(1, np.linalg.norm(embeddings, axis=1, keepdims=True))
        return embeddings

    def encode(self, texts: Sequence[str], verbose: bool | str = "auto") -> np.ndarray:
        """Returns `[n, embedding_size]` embeddings, from the cache where it has them."""
        keys = [hashlib.sha256(text.encode()).digest() for text in texts]
        with self._lock:
            items = zip(keys, texts, strict=True)
            uncached = {key: text for key, text in items if key not in self._cache}
            completed_counts: list[int] = []
            with track_progress("Encoding text", len(uncached), verbose) as report_total:

                def report(count: int) -> None:
                    completed_counts.append(count)
                    report_total(sum(completed_counts))

                for chunk in itertools.batched(uncached, _CHUNK_TEXTS):  # noqa: B911
                    embeddings = self._compute_embeddings([uncached[key] for key in chunk], report)
                    self._cache.update(zip(chunk, embeddings, strict=True))
            result = np.array([self._cache[key] for key in keys], np.float32)
            while len(self._cache) * 4 * self.settings.embedding_size > _MAX_CACHE_BYTES:
                self._cache.popitem(last=False)
        return result.reshape(len(texts), self.settings.embedding_size)
