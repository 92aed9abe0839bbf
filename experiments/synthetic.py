"""Generated multi-label data sets, each of a shape that the public sets lack."""

import string
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp


def generate_factor_table(
    n: int, d: int, q: int, rank: int, positive_fraction: float = 0.2, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `d` mixtures of `rank` latent factors, and `q` labels that are nonlinear in them."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(n, rank))
    loadings = rng.normal(size=(rank, d)) * (rng.random((rank, d)) < 2 / rank)
    x = factors @ loadings + 0.7 * rng.normal(size=(n, d))
    x[:, ::3] = np.exp(x[:, ::3] / 2)
    nonlinear = np.abs(factors @ rng.normal(size=(rank, rank)))
    scores = (
        factors @ rng.normal(size=(rank, q)) + nonlinear @ rng.normal(size=(rank, q)) / rank**0.5
    )
    scores += 0.3 * scores.std(axis=0) * rng.normal(size=(n, q))
    return x, (scores > np.quantile(scores, 1 - positive_fraction, axis=0)).astype(np.int32)


def generate_word_matrix(
    n: int, d: int, q: int, length: int = 40, seed: int = 0
) -> tuple[Any, Any]:
    """Returns sparse binary documents with up to three tags, each with its own frequent words."""
    rng = np.random.default_rng(seed)

    def draw_skewed_indices(size: int, shape: tuple[int, ...]) -> np.ndarray:
        return (size * rng.random(shape) ** 2.5).astype(np.int32)

    def build_indicator_matrix(columns: np.ndarray, column_count: int) -> sp.csr_array:
        indptr = np.arange(n + 1, dtype=np.int32) * columns.shape[1]
        matrix = sp.csr_array(
            (np.ones(columns.size, np.int8), columns.ravel(), indptr), (n, column_count)
        )
        matrix.sum_duplicates()
        return matrix.sign()

    tags, topic_words = draw_skewed_indices(q, (n, 3)), rng.integers(0, d, (q, 30), np.int32)
    tags = np.where(rng.random((n, 3)) < 0.4, tags[:, :1], tags)
    token_tags = np.take_along_axis(tags, rng.integers(0, 3, (n, length)), axis=1)
    topic_tokens = topic_words[token_tags, draw_skewed_indices(30, (n, length))]
    tokens = np.where(
        rng.random((n, length)) < 0.15, topic_tokens, draw_skewed_indices(d, (n, length))
    )
    return build_indicator_matrix(tokens, d).astype(np.float32), build_indicator_matrix(tags, q)


def generate_texts(n: int, q: int, seed: int = 0) -> tuple[pd.DataFrame, sp.csr_array]:
    """Returns documents of about 15 words of random letters, and their tags."""
    rng, (x, y) = (
        np.random.default_rng(seed),
        generate_word_matrix(n, 20_000, q, length=15, seed=seed),
    )
    letters = rng.choice(list(string.ascii_lowercase), (x.shape[1], 8))
    vocabulary = np.array(["".join(word[: 3 + k % 6]) for k, word in enumerate(letters)], object)
    rows = np.split(vocabulary[x.indices], x.indptr[1:-1])
    return pd.DataFrame({"text": list(map(" ".join, rows))}), y


GENERATORS: dict[str, Callable[[], tuple[Any, Any]]] = {
    "dozen_columns": lambda: generate_factor_table(2000, 12, 6, rank=8),
    "200_rows": lambda: generate_factor_table(200, 60, 8, rank=6),
    "binary_words": lambda: generate_word_matrix(4000, 1500, 40),
    "20_labels_a_row": lambda: generate_factor_table(2000, 120, 100, rank=12),
    "rare_labels": lambda: generate_factor_table(5000, 30, 10, rank=5, positive_fraction=0.01),
}
