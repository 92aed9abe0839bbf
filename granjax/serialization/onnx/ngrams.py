"""Counts a text column's n-grams in a graph, as `Vocabulary.count_ngrams` does in Python."""

from typing import NamedTuple

import numpy as np

from granjax.data.vocabulary import Vocabulary
from granjax.serialization.onnx.alphabet import ROW_START, Alphabet
from granjax.serialization.onnx.flat_arrays import (
    append_items,
    compute_cumsum,
    compute_sort_order,
    create_range,
    fill_forward,
    find_nonzero,
    get_length,
    mark_run_starts,
    select_items,
    shift_left,
    shift_right,
    slice_items,
)
from granjax.serialization.onnx.graph import Tensor, create_constant, look_up, take, where
from granjax.serialization.onnx.normalization import normalize_texts

_UNKNOWN_CHARACTER = "X"  # in no n-gram, because those are lowercase


class SparseEntries(NamedTuple):
    """The nonzero entries of a matrix, sorted by row."""

    row_indices: Tensor
    column_indices: Tensor
    values: Tensor
    row_count: Tensor  # [1]


class _Terms(NamedTuple):
    strings: Tensor
    row_indices: Tensor


def _count_terms(candidates: list[_Terms], terms: list[str], row_count: Tensor) -> SparseEntries:
    strings, row_indices = (
        tensors[0].apply("Concat", *tensors[1:], axis=0)
        for tensors in zip(*candidates, strict=True)
    )
    column_indices = look_up(strings, np.array(terms, object), range(len(terms)), -1)
    cells = select_items(row_indices * len(terms) + column_indices, column_indices >= 0)
    cells = take(cells, compute_sort_order(cells))
    starts = find_nonzero(mark_run_starts(cells))
    counts = slice_items(append_items(starts, get_length(cells)), 1) - starts
    cells = take(cells, starts)
    return SparseEntries(
        cells / len(terms), cells.apply("Mod", len(terms)), counts.astype(np.float32), row_count
    )


def _list_character_ngrams(characters: _Terms, max_size: int) -> list[_Terms]:
    """Returns all windows. One across tokens has an inner space, so no vocabulary lists it."""
    ngrams, strings = [], characters.strings
    for _ in range(1, max_size):
        strings = characters.strings.apply("StringConcat", shift_left(strings, _UNKNOWN_CHARACTER))
        ngrams.append(_Terms(strings, characters.row_indices))
    return ngrams


def _join_words(strings: Tensor, offsets: Tensor, max_length: int) -> Tensor:
    """Joins characters, given their offsets in their words, by halving their number repeatedly.

    A word is truncated only where the rest of it is still longer than `max_length`.
    """
    for _ in range(max_length.bit_length()):
        indices = find_nonzero(offsets.apply("Mod", 2).equals(0))
        next_indices = where(take(shift_left(offsets, 0), indices).equals(0), -1, indices + 1)
        suffixes = take(append_items(strings, [""]), next_indices)
        strings = take(strings, indices).apply("StringConcat", suffixes)
        offsets = take(offsets, indices) / 2
    return select_items(strings, offsets.equals(0))


def _list_word_ngrams(characters: _Terms, is_in_word: Tensor, max_length: int) -> list[_Terms]:
    is_continuation = shift_right(is_in_word, False)
    is_in_word &= is_continuation | shift_left(is_in_word, False)  # one character is no word
    is_first = select_items(~is_continuation, is_in_word)
    positions = create_range(get_length(is_first))
    offsets = positions - fill_forward(positions, is_first)
    words = _join_words(select_items(characters.strings, is_in_word), offsets, max_length)
    row_indices = select_items(characters.row_indices, is_in_word & ~is_continuation)
    bigrams = words.apply("StringConcat", " ").apply("StringConcat", shift_left(words, ""))
    has_next = row_indices.equals(shift_left(row_indices, -1))
    return [
        _Terms(words, row_indices),
        _Terms(select_items(bigrams, has_next), select_items(row_indices, has_next)),
    ]


def count_ngrams(vocabulary: Vocabulary, texts: Tensor) -> list[SparseEntries | None]:
    """Returns the counts of words and of characters in `[n, 1]` strings; None for an empty list."""
    known = sorted({" ", *"".join(vocabulary.words), *"".join(vocabulary.characters)})
    alphabet = Alphabet(known)
    codes, row_count = normalize_texts(alphabet, texts), get_length(texts)
    indices = {ord(character): index for index, character in enumerate(known, 1)}
    indices |= dict.fromkeys([*alphabet.tables.spaces, ROW_START], indices[ord(" ")])
    strings = create_constant([_UNKNOWN_CHARACTER, *known], object)
    characters = _Terms(
        take(strings, alphabet.map_values(codes, indices, np.int32)),
        compute_cumsum(codes.equals(ROW_START)) - 1,
    )
    counts: list[SparseEntries | None] = [None, None]
    if vocabulary.words:
        is_in_word = ~alphabet.has_property(codes, "non_word")
        if vocabulary.keeps_marks:
            is_in_word = fill_forward(is_in_word, ~alphabet.has_property(codes, "word_mark"))
        ngrams = _list_word_ngrams(characters, is_in_word, max(map(len, vocabulary.words)))
        counts[0] = _count_terms(ngrams, vocabulary.words, row_count)
    if vocabulary.characters:
        ngrams = _list_character_ngrams(characters, max(map(len, vocabulary.characters)))
        counts[1] = _count_terms(ngrams, vocabulary.characters, row_count)
    return counts
