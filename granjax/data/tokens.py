"""Texts as index arrays: whitespace-separated tokens, their words, and their character n-grams.

The n-grams are those of scikit-learn's `CountVectorizer`, except that words keep their combining
marks. Only word bigrams cross whitespace, so each distinct token is analysed once.
"""

import array
import collections
import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

_CHUNK_CHARACTERS = 2**15  # so that a chunk's n-grams fit in the CPU cache
_MAX_NGRAM_SIZE = 5
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that hashing loses no bit
_find_plain_words = re.compile(r"\w\w+").findall
_MAX_MARK_CODE_POINT = 0x1F000  # later combining marks are only variation selectors


class RaggedArray(NamedTuple):
    """Concatenated lists of integers."""

    items: np.ndarray
    starts: np.ndarray  # [lists + 1]

    @property
    def list_count(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.starts[1:] - self.starts[:-1]

    def slice_lists(self, lists: slice) -> "RaggedArray":
        starts = self.starts[lists.start : lists.stop + 1]
        return RaggedArray(self.items[starts[0] : starts[-1]], starts - starts[0])

    def compute_segment_ids(self) -> np.ndarray:
        """Returns the list index of each item."""
        return np.arange(self.list_count, dtype=np.int32).repeat(self.lengths)

    def expand(self, inner: "RaggedArray") -> "RaggedArray":
        """Replaces each item `i` by the items of list `i` of `inner`."""
        inner_starts = inner.starts[self.items]
        lengths = inner.starts[self.items + 1] - inner_starts
        starts = np.concatenate([[0], lengths.cumsum()])
        item_indices = np.arange(starts[-1]) + (inner_starts - starts[:-1]).repeat(lengths)
        return RaggedArray(inner.items[item_indices], starts[self.starts])


def index_terms(
    texts: Iterable[str], split: Callable[[str], list[str]]
) -> tuple[RaggedArray, list[str]]:
    """Returns each text's term indices, and the distinct terms."""
    term_indices: dict[str, int] = collections.defaultdict(itertools.count().__next__)
    items, starts, get_index = array.array("i"), array.array("q", [0]), term_indices.__getitem__
    for text in texts:
        items.fromlist([*map(get_index, split(text))])
        starts.append(len(items))
    return RaggedArray(np.asarray(items), np.asarray(starts)), list(term_indices)


def get_lengths(texts: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(len, texts), int, len(texts))


def split_chunks(lengths: np.ndarray) -> Iterator[slice]:
    """Yields slices of the texts that hold about `_CHUNK_CHARACTERS` characters each."""
    chunk_ids = lengths.cumsum() // _CHUNK_CHARACTERS
    boundaries = [0, *((chunk_ids[1:] > chunk_ids[:-1]).nonzero()[0] + 1), len(chunk_ids)]
    return itertools.starmap(slice, itertools.pairwise(boundaries))


def _split_tokens(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text).lower().split()


@functools.cache
def _compile_word_pattern() -> re.Pattern[str]:
    """Python's `\\w` leaves out combining marks and joiners, which many scripts have in words."""
    marks = (
        c for c in map(chr, range(0x300, _MAX_MARK_CODE_POINT)) if unicodedata.category(c)[0] == "M"
    )
    return re.compile(rf"\w[\w\u200c\u200d{''.join(marks)}]+")


def _find_words(token: str) -> list[str]:
    return _find_plain_words(token) if token.isascii() else _compile_word_pattern().findall(token)


class Tokens:
    """Texts split at whitespace into tokens, and each distinct token split into words.

    Without `keeps_marks`, a word ends at a combining mark, as in models of format 2.
    """

    def __init__(self, texts: Sequence[str], keeps_marks: bool = True) -> None:
        self.texts, self.distinct_tokens = index_terms(texts, _split_tokens)
        find_words = _find_words if keeps_marks else _find_plain_words
        self.token_words, self.words = index_terms(self.distinct_tokens, find_words)
        self.lengths = get_lengths(texts)

    def iterate_chunks(self) -> Iterator[RaggedArray]:
        return map(self.texts.slice_lists, split_chunks(self.lengths))


def _compute_rolling_hashes(text: str) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each n-gram size from 2, with the uint64 hash of the n-gram at each character."""
    padded = (text + " " * _MAX_NGRAM_SIZE).encode("utf-32-le", "surrogatepass")
    code_points = np.frombuffer(padded, np.uint32) + np.uint64(1)
    hashes = code_points[: len(text)]
    for size in range(2, _MAX_NGRAM_SIZE + 1):
        hashes = hashes * _HASH_MULTIPLIER + code_points[size - 1 : size - 1 + len(text)]
        yield size, hashes


def hash_ngrams(ngrams: Sequence[str]) -> np.ndarray:
    """Returns the hashes of `ngrams`, as in `NgramOccurrences.keys`."""
    sizes, keys = get_lengths(ngrams), np.zeros(len(ngrams), np.uint64)
    starts = sizes.cumsum() - sizes
    for size, hashes in _compute_rolling_hashes("".join(ngrams)):
        keys[sizes == size] = hashes[starts[sizes == size]]
    return keys


class NgramOccurrences(NamedTuple):
    """All occurrences of character n-grams of one size, without a string for each."""

    keys: np.ndarray  # 64-bit hashes
    token_indices: np.ndarray
    starts: np.ndarray  # in `text`
    size: int
    text: str

    def get_strings(self, occurrences: np.ndarray) -> list[str]:
        text, size = self.text, self.size
        return [text[start : start + size] for start in self.starts[occurrences].tolist()]


def find_character_ngrams(tokens: Sequence[str]) -> Iterator[NgramOccurrences]:
    """Yields the n-grams of each size within `tokens`, each padded with a space on both sides."""
    text, lengths = f" {'  '.join(tokens)} ", get_lengths(tokens) + 2
    token_indices = np.arange(len(tokens), dtype=np.int32).repeat(lengths)
    for size, hashes in _compute_rolling_hashes(text):
        starts = (token_indices[size - 1 :] == token_indices[: 1 - size]).nonzero()[0]
        yield NgramOccurrences(hashes[starts], token_indices[starts], starts, size, text)
