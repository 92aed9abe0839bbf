import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer

from granjax.data import tokens
from granjax.data.tokens import Tokens
from granjax.data.vocabulary import Vocabulary

TOKEN_STRINGS = [
    "a",
    "I",
    "The",
    "the",
    "cat,",
    "CAT's",
    "e-mail",
    "x_y",
    "42",
    "naïve",
    "Straße",
    "ΟΔΟΣ",
    "今天下雨",
    "下雨了",
    ":-)",
    "...",
    "aaaa",
    "a\0",
    "😀\ud83d",
]
NO_LIMIT = 10**6


def generate_texts(seed, text_count=60):
    rng = np.random.default_rng(seed)
    separators = [" ", "  ", "\n", "\t", ""]
    return [
        "".join(rng.choice(TOKEN_STRINGS) + rng.choice(separators) for _ in range(rng.integers(9)))
        for _ in range(text_count)
    ]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("chunk_size", [50, NO_LIMIT])
def test_terms_and_counts_match_count_vectorizer(seed, chunk_size, monkeypatch):
    monkeypatch.setattr(tokens, "_CHUNK_CHARACTERS", chunk_size)
    texts, test_texts = generate_texts(seed), [*generate_texts(seed + 9), "the zebra the cat"]
    vocabulary = Vocabulary.fit(Tokens(texts), NO_LIMIT, NO_LIMIT)
    oracles = [
        CountVectorizer(ngram_range=(1, 2), min_df=2).fit(texts),
        CountVectorizer(analyzer="char_wb", ngram_range=(2, 5), min_df=2).fit(texts),
    ]
    assert [vocabulary.words, vocabulary.characters] == [
        list(o.get_feature_names_out()) for o in oracles
    ]
    for rows in (texts, test_texts, [""]):
        for counts, oracle in zip(vocabulary.count_ngrams(Tokens(rows)), oracles, strict=True):
            np.testing.assert_array_equal(counts.toarray(), oracle.transform(rows).toarray())
            assert (counts.dtype, counts.indices.dtype) == (np.float32, np.int32)
            assert counts.has_canonical_format


def test_max_features_keeps_the_most_frequent_words():
    vocabulary = Vocabulary.fit(Tokens(["rare common"] * 2 + ["common"] * 5), 3, NO_LIMIT)
    assert vocabulary.words == ["common"] and len(vocabulary.characters) == 2


@pytest.mark.parametrize("max_entries", [0, 100, 300, 1500])
def test_max_entries_bounds_the_nonzero_count(max_entries):
    texts = Tokens(generate_texts(0))
    counts = Vocabulary.fit(texts, NO_LIMIT, max_entries).count_ngrams(texts)
    assert max_entries / 2 <= sum(block.nnz for block in counts) <= 1.02 * max_entries


def test_long_text_is_not_truncated():
    text = "start" + " " * 200_000 + "end"
    assert Vocabulary.fit(Tokens([text, text]), NO_LIMIT, NO_LIMIT).words == [
        "end",
        "start",
        "start end",
    ]
