"""Texts → counts of word 1–2-grams, and of character 2–5-grams within words."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from granjax._utils.limits import MAX_NGRAMS
from granjax.data.categories import PicklesFieldsOnly
from granjax.data.tokens import (
    RaggedArray,
    Tokens,
    find_character_ngrams,
    get_lengths,
    hash_ngrams,
    index_terms,
    split_chunks,
)
from granjax.distributed.collectives import all_gather, get_host_count

_MIN_TEXT_COUNT = 2  # the minimum document frequency of an n-gram
# Character n-grams are selected on a sample of texts whose distinct tokens total about this length.
_SAMPLE_CHARACTERS = 2**20


class _CountBlock(NamedTuple):
    """The arrays of a CSR matrix. SciPy's validation takes longer than counting one text."""

    data: np.ndarray
    indices: np.ndarray
    lengths: np.ndarray  # of the rows


def _count_cells(
    rows: np.ndarray, columns: np.ndarray, row_count: int, column_count: int
) -> _CountBlock:
    """Counts the occurrences of each `(row, column)` pair."""
    shift = column_count.bit_length()
    dtype = np.int32 if (row_count + 1) << shift < 2**31 else np.int64  # sorts twice as fast
    cells = rows.astype(dtype) << shift | columns.astype(dtype, copy=False)
    cells.sort()
    is_boundary = np.ones(len(cells) + 1, bool)
    is_boundary[1:-1] = cells[1:] != cells[:-1]
    boundaries = is_boundary.nonzero()[0]
    cells = cells[boundaries[:-1]]
    starts = cells.searchsorted(np.arange(row_count + 1, dtype=dtype) << shift)
    indices = (cells & (1 << shift) - 1).astype(np.int32, copy=False)
    return _CountBlock(
        (boundaries[1:] - boundaries[:-1]).astype(np.float32), indices, starts[1:] - starts[:-1]
    )


def _count_items(lists: RaggedArray, column_count: int) -> _CountBlock:
    return _count_cells(lists.compute_segment_ids(), lists.items, lists.list_count, column_count)


def _stack_blocks(blocks: Iterable[_CountBlock], column_count: int) -> sp.csr_array:
    data, indices, lengths = map(np.concatenate, zip(*blocks, strict=True))
    starts = np.zeros(len(lengths) + 1, np.int32 if len(data) < 2**31 else np.int64)
    starts[1:] = lengths.cumsum()
    return sp.csr_array((data, indices, starts), (len(lengths), column_count))


def _encode_bigrams(words: RaggedArray, word_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the text index and an integer key of each bigram of known words."""
    text_indices, first, second = words.compute_segment_ids(), words.items[:-1], words.items[1:]
    valid = (text_indices[:-1] == text_indices[1:]) & (first >= 0) & (second >= 0)
    return text_indices[1:][valid], first[valid].astype(np.int64) * word_count + second[valid]


def _find_most_frequent(frequencies: np.ndarray, min_frequency: int) -> np.ndarray:
    frequent = np.flatnonzero(frequencies >= min_frequency)
    return frequent[np.argsort(-frequencies[frequent], kind="stable")[: 2 * MAX_NGRAMS]]


def _compute_word_frequencies(tokens: Tokens, min_frequency: int) -> dict[str, float]:
    """Returns the document frequencies of the most frequent words and bigrams."""
    words, word_count = np.array(tokens.words, object), max(len(tokens.words), 1)
    word_frequencies, blocks = np.zeros(word_count, int), []
    for chunk in tokens.iterate_chunks():
        text_words = chunk.expand(tokens.token_words)
        np.add.at(word_frequencies, _count_items(text_words, word_count).indices, 1)
        text_indices, bigrams = _encode_bigrams(text_words, word_count)
        codes, distinct = pd.factorize(bigrams)
        blocks.append(
            distinct[_count_cells(text_indices, codes, chunk.list_count, len(distinct)).indices]
        )
    bigrams = np.concatenate(blocks)
    del blocks
    bigrams.sort()
    if min_frequency > 1:  # most bigrams occur once, and would only take memory
        bigrams = bigrams[1:][bigrams[1:] == bigrams[:-1]]
    bigrams, bigram_frequencies = np.unique(bigrams, return_counts=True)
    bigram_frequencies += min_frequency > 1
    word_indices = _find_most_frequent(word_frequencies, min_frequency)
    bigram_indices = _find_most_frequent(bigram_frequencies, min_frequency)
    first, second = words[np.array(np.divmod(bigrams[bigram_indices], word_count))]
    terms = [*words[word_indices], *map(" ".join, zip(first, second, strict=True))]
    frequencies = np.append(word_frequencies[word_indices], bigram_frequencies[bigram_indices])
    return dict(zip(terms, frequencies.tolist(), strict=True))


def _estimate_character_frequencies(tokens: Tokens, min_frequency: int) -> dict[str, float]:
    """Estimates the document frequencies of the most frequent n-grams. A frequency of 1 is exact.

    The estimate assumes independent tokens, which avoids counting every text's n-grams.
    """
    strings, token_count = tokens.distinct_tokens, len(tokens.distinct_tokens)
    stride = 1 + sum(map(len, strings)) // _SAMPLE_CHARACTERS
    blocks = (_count_items(chunk, token_count) for chunk in tokens.iterate_chunks())
    sample = _stack_blocks(blocks, token_count)[::stride].tocsc()
    text_count, sampled_indices = sample.shape[0], np.flatnonzero(np.diff(sample.indptr))
    token_frequencies = np.diff(sample.indptr)[sampled_indices]
    # The index of the only text that has each token, or -1 if several do.
    only_texts = np.where(
        token_frequencies == 1, sample.indices[sample.indptr[sampled_indices]], -1
    )
    log_absence = np.log1p(-token_frequencies / (text_count + 1))
    result: dict[str, float] = {}
    for ngrams in find_character_ngrams([strings[index] for index in sampled_indices.tolist()]):
        codes, distinct = pd.factorize(ngrams.keys, size_hint=len(ngrams.keys) // 4)
        examples, texts = np.empty(len(distinct), int), only_texts[ngrams.token_indices]
        examples[codes] = np.arange(len(codes))  # one occurrence of each n-gram
        is_repeated = np.zeros(len(distinct), bool)
        is_repeated[codes[(texts < 0) | (texts != texts[examples][codes])]] = True
        probabilities = -np.expm1(np.bincount(codes, log_absence[ngrams.token_indices]))
        estimates = ((text_count + 1) * probabilities).clip(2, text_count)
        frequencies = np.where(is_repeated, estimates, 1)
        indices = _find_most_frequent(frequencies, min_frequency)
        terms = ngrams.get_strings(examples[indices])
        result.update(zip(terms, (stride * frequencies[indices]).tolist(), strict=True))
    return result


def _rank_terms(
    local_frequencies: dict[str, float], max_count: int
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Returns all hosts' terms, the most frequent ones' indices, and their frequency per host."""
    merged: collections.Counter[str] = collections.Counter()
    for host_frequencies in all_gather(local_frequencies):
        merged.update(host_frequencies)
    terms, frequencies = list(merged), np.fromiter(merged.values(), float, len(merged))
    indices = _find_most_frequent(frequencies, _MIN_TEXT_COUNT)[: min(max_count, MAX_NGRAMS)]
    return terms, indices, frequencies[indices] / get_host_count()


def _select_sorted_terms(terms: list[str], term_indices: np.ndarray) -> list[str]:
    return sorted([terms[index] for index in np.sort(term_indices).tolist()])


@dataclasses.dataclass(frozen=True)
class Vocabulary(PicklesFieldsOnly):
    """The n-grams of one text column, each list in sorted order."""

    words: list[str]
    characters: list[str]
    keeps_marks: bool = True  # as in `Tokens`

    @classmethod
    def fit(cls, tokens: Tokens, max_features: int, max_entries: int) -> "Vocabulary":
        """Selects up to `max_features` n-grams that give `tokens` about `max_entries` nonzeros."""
        min_frequency = _MIN_TEXT_COUNT if get_host_count() == 1 else 1
        local_frequencies = _compute_word_frequencies(tokens, min_frequency)
        terms, term_indices, entries = _rank_terms(local_frequencies, max_features // 2)
        words = _select_sorted_terms(terms, term_indices[entries.cumsum() <= max_entries])
        word_entries = entries[: len(words)].sum()
        remaining_entries = max_entries - word_entries
        # Characters take several times the entries of words; a small fraction adds nothing.
        if remaining_entries < word_entries:
            return cls(words, [])
        local_frequencies = _estimate_character_frequencies(tokens, min_frequency)
        terms, term_indices, entries = _rank_terms(local_frequencies, max_features - len(words))
        # The most frequent are dropped first: they cost the most entries and are least informative.
        term_indices = term_indices[::-1][entries[::-1].cumsum() <= remaining_entries]
        return cls(words, _select_sorted_terms(terms, term_indices))

    def tokenize(self, texts: Sequence[str]) -> Tokens:
        return Tokens(texts, self.keeps_marks)

    @functools.cached_property
    def _word_lookup(self) -> tuple[dict[str, int], pd.Index]:
        """Word indices, and term keys: from `_encode_bigrams`, or -1 - a word's index."""
        (items, _), words = index_terms([" ".join(self.words)], str.split)
        is_bigram = np.array([" " in term for term in self.words], bool)
        ends = (1 + is_bigram).cumsum() - 1
        first, last = items[ends - is_bigram].astype(np.int64), items[ends]
        terms = np.where(is_bigram, first * len(words) + last, -1 - first)
        return dict(zip(words, itertools.count())), pd.Index(terms)

    @functools.cached_property
    def _character_lookup(self) -> pd.Index:
        return pd.Index(hash_ngrams(self.characters))

    def _count_words(self, tokens: Tokens) -> Iterator[_CountBlock]:
        word_indices, terms = self._word_lookup
        indices = np.array([word_indices.get(word, -1) for word in tokens.words], np.int32)
        token_terms = tokens.token_words._replace(items=indices[tokens.token_words.items])
        for chunk in tokens.iterate_chunks():
            words = chunk.expand(token_terms)
            text_indices, bigrams = _encode_bigrams(words, len(word_indices))
            is_known = words.items >= 0
            rows = np.concatenate([words.compute_segment_ids()[is_known], text_indices])
            columns = terms.get_indexer(np.concatenate([-1 - words.items[is_known], bigrams]))
            yield _count_cells(
                rows[columns >= 0], columns[columns >= 0], chunk.list_count, len(terms)
            )

    def _find_ngram_indices(self, tokens: list[str]) -> RaggedArray:
        """Returns the indices of each token's known character n-grams."""
        items, lengths = [], [np.zeros(1, int)]
        for chunk in split_chunks(get_lengths(tokens)):
            ngrams = list(find_character_ngrams(tokens[chunk]))
            keys = np.concatenate([occurrences.keys for occurrences in ngrams])
            token_indices = np.concatenate([occurrences.token_indices for occurrences in ngrams])
            ngram_indices = self._character_lookup.get_indexer(keys).astype(np.int32)
            is_known = ngram_indices >= 0
            ngram_indices, token_indices = ngram_indices[is_known], token_indices[is_known]
            items.append(ngram_indices[token_indices.argsort(stable=True)])
            lengths.append(np.bincount(token_indices, minlength=chunk.stop - chunk.start))
        return RaggedArray(np.concatenate(items), np.concatenate(lengths).cumsum())

    def _count_characters(self, tokens: Tokens) -> Iterator[_CountBlock]:
        token_terms = self._find_ngram_indices(
            tokens.distinct_tokens if self.characters else [""] * len(tokens.distinct_tokens)
        )
        for chunk in tokens.iterate_chunks():
            yield _count_items(chunk.expand(token_terms), len(self.characters))

    def count_ngrams(self, tokens: Tokens) -> tuple[sp.csr_array, sp.csr_array]:
        """Returns the counts `[texts, words]` and `[texts, characters]`."""
        return (
            _stack_blocks(self._count_words(tokens), len(self.words)),
            _stack_blocks(self._count_characters(tokens), len(self.characters)),
        )

    def get_feature_names(self) -> list[str]:
        """Returns words, then character n-grams such as `[_gre]`, with _ for a word boundary."""
        return [*self.words, *(f"[{ngram.replace(' ', '_')}]" for ngram in self.characters)]
