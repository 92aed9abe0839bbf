"""Each row's largest contributions, named by word or by `column=value`."""

import collections
import string
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from granjax._utils.arrays import Matrix, safe_divide, to_dense
from granjax.data.dates import format_dates
from granjax.data.features import EMBEDDING_NAME, FeatureLayout
from granjax.data.numbers import MISSING_TOKENS, format_number
from granjax.data.table import Table
from granjax.data.vocabulary import Vocabulary
from granjax.estimators.explanations.contributions import ContributionFunction
from granjax.estimators.predictions import ProbabilityBlocks, select_top_labels
from granjax.estimators.thresholds import build_label_mask


class TextColumn(NamedTuple):
    """A text column's vocabulary and feature range."""

    vocabulary: Vocabulary
    features: slice  # its words, then its character n-grams
    prefix: str  # the column's name, unless it is the table's only one

    def build_word_matrix(self) -> sp.csr_array:
        """Returns `[words, features]`, which adds each single word's character n-grams to it."""
        words = self.vocabulary.words
        tokens = self.vocabulary.tokenize(["" if " " in word else word for word in words])
        has_ngram = self.vocabulary.count_ngrams(tokens)[1] > 0
        return sp.hstack([sp.eye_array(len(words)), has_ngram], format="csr", dtype=np.float32)

    def sum_by_word(self, text: str, contributions: np.ndarray) -> dict[str, float]:
        """Splits each n-gram's contribution among the words of `text` that contain it."""
        vocabulary = self.vocabulary
        tokens = vocabulary.tokenize([text]).distinct_tokens
        counts = sp.hstack(
            vocabulary.count_ngrams(vocabulary.tokenize(tokens or [""])), format="csr"
        )
        occurrence_counts = counts.sum(axis=0)
        token_contributions = counts @ (contributions * safe_divide(1, occurrence_counts))
        totals = collections.defaultdict[str, float](float)
        for token, contribution in zip(tokens, token_contributions, strict=False):
            totals[token.strip(string.punctuation) or token] += contribution
        for bigram_index in np.flatnonzero((occurrence_counts == 0) & (contributions != 0)):
            totals[vocabulary.words[bigram_index]] += contributions[bigram_index]
        return {self.prefix + word: total for word, total in totals.items()}


def find_text_columns(layout: FeatureLayout) -> dict[int, TextColumn]:
    """Returns the text columns that have features, by column index."""
    texts, schema = {}, layout.columns.schema
    for index, vocabulary in layout.vocabularies.items():
        if len(features := np.flatnonzero(layout.sources == index)):
            prefix = f"{schema.names[index]}: " if schema.has_several_features else ""
            texts[index] = TextColumn(vocabulary, slice(features[0], features[-1] + 1), prefix)
    return texts


def format_table_cell(table: Table, row: int, column_index: int, column_type: str) -> str:
    """Formats a cell for display. A missing value is the empty string."""
    if column_index in table.strings:
        strings, string_indices = table.factorize(column_index)
        return strings[string_indices[row]]
    value = to_dense(table.values[[row]][:, [column_index]])[0, 0]
    if np.isnan(value):
        return ""
    if column_type == "date":
        return format_dates(np.floor([value]))[0]
    return format_number(value if value == int(value) else float(f"{value:.6g}"))


def _find_row_reasons(
    layout: FeatureLayout, table: Table, contributions: sp.csr_array, max_count: int
) -> Iterator[list[tuple[str, float]]]:
    """Yields each row's largest of the contributions, by word or value."""
    texts, schema = find_text_columns(layout), layout.columns.schema
    column_count = len(schema.column_types)
    sources = np.append(layout.sources, list(layout.block_sizes)).astype(int)
    embeddings = {
        f"{schema.names[index]}: " * schema.has_several_features + EMBEDDING_NAME: position
        for position, index in enumerate(layout.block_sizes, len(layout.sources))
        if index in layout.embedded_indices
    }

    def format_value(row: int, index: int) -> str:
        cell = format_table_cell(table, row, index, schema.column_types[index])
        if index in layout.vectors and cell not in MISSING_TOKENS:
            return schema.names[index]
        # A value that the model does not store may identify a person, and is not the reason.
        is_unseen = index in layout.columns.categories and not table.values[row, index] >= 0
        value = "(unseen)" if is_unseen and cell not in MISSING_TOKENS else cell or "?"
        return f"{schema.names[index]}={value}"

    for row in range(contributions.shape[0]):
        by_feature = to_dense(contributions[[row]])[0]
        by_column = np.bincount(sources, by_feature, column_count)[:column_count]
        by_column[list(layout.vocabularies)] = 0
        reasons = [
            (format_value(row, index), contribution)
            for index in np.argsort(-abs(by_column), stable=True)[:max_count]
            if (contribution := by_column[index])
        ]
        for index, column in texts.items():
            text = format_table_cell(table, row, index, "text")
            reasons += column.sum_by_word(text, by_feature[column.features]).items()
        reasons += [(name, by_feature[position]) for name, position in embeddings.items()]
        reasons.sort(key=lambda reason: -abs(reason[1]))
        yield [(name, float(value)) for name, value in reasons[:max_count] if value]


def _select_labels(
    probabilities: Matrix, predicted: Matrix, label_index: int | None
) -> sp.csr_array:
    """Returns the `[n, labels]` mask of `label_index`, else the predicted, else the top label."""
    row_count, label_count = predicted.shape
    if label_index is not None:
        return build_label_mask(np.full(row_count, label_index), label_count)
    is_top = build_label_mask(select_top_labels(probabilities, 1)[0][:, 0], label_count)
    return sp.csr_array(predicted) + is_top.multiply((predicted.sum(axis=1) == 0)[:, None])


def build_reasons_frame(
    attribute: ContributionFunction,
    layout: FeatureLayout,
    table: Table,
    blocks: ProbabilityBlocks,
    *,
    decide: Callable[[Matrix], Matrix],
    label_names: list[str],
    label_index: int | None,
    max_count: int,
) -> pd.DataFrame:
    """Returns the frame of `PooledClassifier.reasons`. `blocks` are the predictions for `table`."""
    records: list[tuple[Any, ...]] = []
    for block, probabilities in blocks:
        predicted = decide(probabilities)
        mask = _select_labels(probabilities, predicted, label_index).tocsc()
        for index in np.flatnonzero(np.diff(mask.indptr)).tolist():
            rows = mask.indices[mask.indptr[index] : mask.indptr[index + 1]].astype(int)
            cells = rows, np.full(len(rows), index)
            selected = table.select_rows(block.start + rows)
            contributions, _ = attribute(selected, index)
            records += zip(
                block.start + rows,
                [label_names[index]] * len(rows),
                probabilities[cells],
                predicted[cells],
                _find_row_reasons(layout, selected, contributions, max_count),
                strict=True,
            )
    frame = pd.DataFrame(records, columns=["row", "label", "probability", "predicted", "reasons"])
    return frame.sort_values(["row", "probability"], ascending=[True, False], ignore_index=True)
