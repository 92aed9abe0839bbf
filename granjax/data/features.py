"""An encoded `Table` → the `Columns` that the classifier and the pooler take."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import Matrix, is_sparse
from granjax._utils.limits import (
    MAX_COEFFICIENTS,
    MAX_DENSE_CELLS,
    MAX_NGRAM_ENTRIES,
    MAX_NGRAMS,
    MAX_TEXT_LENGTH,
    check_limit,
)
from granjax.data.categories import Categories, PicklesFieldsOnly
from granjax.data.centring import MAX_MAGNITUDE, Centring
from granjax.data.column_types import MIN_SPARSE_ZERO_FRACTION
from granjax.data.derived_categories import DerivedCategories, fit_derived_categories
from granjax.data.encoder import MIN_UNSEEN_VALUE_COUNT, ColumnEncoder, fit_categories
from granjax.data.list_syntax import STRUCTURED_SYNTAXES, find_structured_syntax, split_tags
from granjax.data.numbers import MISSING_TOKENS, is_number
from granjax.data.pretrained.reference import EncoderReference
from granjax.data.schema import InferredSchema, Schema
from granjax.data.statistics import ColumnStatistics, compute_statistics, split_row_blocks
from granjax.data.table import Table, narrow_indices
from granjax.data.tokens import Tokens
from granjax.data.vectors import VectorColumn, read_vectors
from granjax.data.vocabulary import Vocabulary
from granjax.features.columns import Columns

SECOND_READINGS = ("derived", "total")  # among the roles of features
TOTAL_NAME, EMBEDDING_NAME = "row total", "(embedding)"
_MIN_SUMMANDS = 10
_MIN_NGRAMS = 2**10  # that a text column may have, however wide the rest of the table is


def _tokenize_column(table: Table, index: int, keeps_marks: bool = True) -> Tokens:
    strings, codes = table.factorize(index)
    quantity = f"characters in one text of {table.names[index]!r}"
    check_limit(max(map(len, strings), default=0), MAX_TEXT_LENGTH, quantity, "split or cut it")
    texts = ["" if string in MISSING_TOKENS else string for string in strings]
    return Tokens(np.array(texts, object)[codes].tolist(), keeps_marks)


def _embed_column(
    table: Table, index: int, encoder: EncoderReference, verbose: bool | str
) -> np.ndarray:
    """Returns `[n, size]` embeddings, with NaN for a missing text."""
    check_limit(table.row_count * encoder.embedding_size, MAX_DENSE_CELLS, "cells of embeddings")
    strings, codes = table.factorize(index)
    is_present = np.array([string not in MISSING_TOKENS for string in strings], bool)
    embeddings = np.full((len(strings), encoder.embedding_size), np.nan, np.float32)
    texts = list(itertools.compress(strings, is_present))
    embeddings[is_present] = encoder.load().encode(texts, verbose)
    return embeddings[codes]


def _split_tag_column(table: Table, index: int, syntax: str) -> list[set[str]]:
    """Returns the tags of each distinct cell. A list in brackets fits any column."""
    separator, lists = "|" if syntax in STRUCTURED_SYNTAXES else syntax, []
    for string in table.factorize(index)[0]:
        cell_syntax = (
            syntax if string[:1] in "<(" else find_structured_syntax([string]) or separator
        )
        try:
            lists.append(
                set() if string in MISSING_TOKENS else set(split_tags(string, cell_syntax))
            )
        except ValueError as error:
            raise ValueError(f"{table.locate_string(index, string)}: {error}") from None
    return lists


def _fit_tags(table: Table, index: int, syntax: str) -> Categories:
    counts: collections.Counter[str] = collections.Counter()
    lists = _split_tag_column(table, index, syntax)
    for tags, (_, row_count) in zip(lists, table.count_strings(index), strict=True):
        counts.update(dict.fromkeys(tags, row_count))
    return Categories.fit(counts.items(), (), max_count=MAX_NGRAMS)


def _count_tags(table: Table, index: int, syntax: str, tags: Categories) -> sp.csr_array:
    lists = _split_tag_column(table, index, syntax)
    columns = tags.find_indices([tag for cell in lists for tag in cell])
    rows = np.repeat(np.arange(len(lists)), list(map(len, lists)))[columns >= 0]
    shape = len(lists), len(tags.values)
    cells = sp.csr_array((np.ones(len(rows), bool), (rows, columns[columns >= 0])), shape)
    return narrow_indices(cells[table.factorize(index)[1]].astype(np.float32))


def select_counts(values: Matrix, indices: np.ndarray | list[int]) -> sp.csr_array:
    """Returns the columns `indices` as float32 CSR, with 0 for a missing value."""
    if not is_sparse(values):
        values = sp.vstack([sp.csr_array(values[rows]) for rows in split_row_blocks(values)], "csr")
    block = values if len(indices) == values.shape[1] else values[:, indices]
    with np.errstate(over="ignore"):
        counts = block.data.astype(np.float32).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    counts[np.isnan(counts)] = 0
    block = sp.csr_array((counts, block.indices.copy(), block.indptr.copy()), block.shape)
    block.eliminate_zeros()
    return narrow_indices(block)


def _find_summands(schema: Schema, statistics: ColumnStatistics) -> list[int]:
    """Returns the columns of a row's total: the counts, or else many sparse amounts."""
    if counts := schema.find_columns("count"):
        return counts
    is_amount = (statistics.minimum == 0) & (statistics.maximum > 0)
    is_amount &= statistics.zero_count >= MIN_SPARSE_ZERO_FRACTION * statistics.row_count
    amounts = [index for index in schema.find_columns("number") if is_amount[index]]
    return amounts if len(amounts) >= _MIN_SUMMANDS else []


def _find_unused_columns(
    columns: ColumnEncoder,
    statistics: ColumnStatistics,
    vocabularies: dict[int, Vocabulary],
    tags: dict[int, Categories],
    vectors: dict[int, VectorColumn],
) -> dict[int, str]:
    is_numeric = np.ones(len(columns.schema.names), bool)
    is_numeric[[*columns.nominal_categories, *vocabularies, *tags, *vectors]] = False
    is_constant = (statistics.minimum == statistics.maximum) & (statistics.missing_count == 0)
    is_empty = statistics.minimum > statistics.maximum
    reasons = dict.fromkeys(np.flatnonzero(is_numeric & is_constant).tolist(), "constant")
    reasons |= dict.fromkeys(np.flatnonzero(is_numeric & is_empty).tolist(), "empty")
    for index, categories in (*columns.nominal_categories.items(), *tags.items()):
        if not categories.values:
            reasons[index] = "empty" if categories.is_complete else "no value occurs twice"
        elif categories.index_count == 1 and categories.is_complete and index not in tags:
            reasons[index] = "constant"
    for index, vocabulary in vocabularies.items():
        if not vocabulary.words and not vocabulary.characters:
            reasons[index] = "no word occurs twice"
    reasons |= {index: "empty" for index, column in vectors.items() if not column.size}
    return reasons | dict.fromkeys(columns.schema.find_columns("id"), "an id")


@dataclasses.dataclass(frozen=True)
class FeatureLayout(PicklesFieldsOnly):
    """The features of each column. Dictionaries are keyed by column index.

    Features come in the core's order: numbers, binary categories, those of vectors, and the row
    total; the indicators of other categories, then of derived ones; counts, each text's n-grams,
    and tags. Blocks of `Columns.vectors` come in the order of their columns.
    """

    columns: ColumnEncoder
    unused_reasons: dict[int, str]
    centring: Centring
    vocabularies: dict[int, Vocabulary]
    tags: dict[int, Categories] = dataclasses.field(default_factory=dict)
    derived_categories: list[DerivedCategories] = dataclasses.field(default_factory=list)
    total_indices: list[int] = dataclasses.field(default_factory=list)  # the columns that it sums
    vectors: dict[int, VectorColumn] = dataclasses.field(default_factory=dict)
    text_encoder: EncoderReference | None = None

    @classmethod
    def fit_transform(
        cls,
        inferred: InferredSchema,
        y: sp.csr_array,
        adds_second_readings: bool = False,
        limits_coefficients: bool = True,
        text_encoder: EncoderReference | None = None,
        verbose: bool | str = "auto",
    ) -> tuple["FeatureLayout", Columns]:
        """Returns the layout, which is the same on every host, and this host's rows in it."""
        schema, table, statistics = inferred
        categories = {i: fit_categories(schema, table, i) for i in schema.find_columns("category")}
        columns = ColumnEncoder(schema, categories)
        table = columns.encode(table)
        if ordered := sorted(set(categories) - set(columns.nominal_categories)):
            statistics = compute_statistics(table.values)
        numeric = sorted(schema.find_columns("number", "date", "flag") + ordered)
        tags = {
            index: _fit_tags(table, index, schema.formats[index].list_syntax)
            for index in schema.find_columns("tags")
        }
        vectors = {
            index: VectorColumn.fit(table, index, adds_second_readings)
            for index in schema.find_columns("vector")
        }
        if text_encoder and not schema.find_columns("text"):
            raise ValueError(
                "text_encoder is set, but no column is text; give one the kind text with "
                "column_kinds or --kinds"
            )
        derived = []
        if adds_second_readings:
            encoded = InferredSchema(schema, table, statistics)
            derived = fit_derived_categories(encoded, numeric, y)
        tokens = {index: _tokenize_column(table, index) for index in schema.find_columns("text")}
        categoricals: list[Any] = [*categories.values(), *tags.values(), *derived]
        other_count = len(schema.names) + sum(len(fitted.values) + 1 for fitted in categoricals)
        # A label tree has no dense `[features, labels]` coefficients.
        ngram_capacity = MAX_COEFFICIENTS // max(y.shape[1] * limits_coefficients, 1) - other_count
        vocabularies = {
            index: Vocabulary.fit(
                column_tokens,
                max(ngram_capacity // len(tokens), _MIN_NGRAMS),
                MAX_NGRAM_ENTRIES // len(tokens),
            )
            for index, column_tokens in tokens.items()
        }
        unused_reasons = _find_unused_columns(columns, statistics, vocabularies, tags, vectors)
        if text_encoder:
            unused_reasons = {i: r for i, r in unused_reasons.items() if i not in vocabularies}
        layout = cls(
            columns,
            unused_reasons,
            Centring.fit(table.values, np.array(numeric, int), statistics),
            vocabularies,
            tags,
            derived,
            _find_summands(schema, statistics) if adds_second_readings else [],
            vectors,
            text_encoder,
        )
        if not len(layout.sources):
            raise ValueError(
                f"no column can be used: {schema.format_unused(layout.unused_reasons)}; to use "
                "one, give it another kind, such as text, with column_kinds or --kinds"
            )
        return layout, layout.transform(table, tokens, verbose)

    @property
    def has_total(self) -> bool:
        return bool(self.total_indices)

    @property
    def embedded_indices(self) -> list[int]:
        """The columns that `text_encoder` encodes."""
        return sorted(self.vocabularies) if self.text_encoder else []

    @property
    def block_sizes(self) -> dict[int, int]:
        """The size of each block of `Columns.vectors`, in their order."""
        sizes = {index: column.size for index, column in self.vectors.items() if column.is_block}
        if self.text_encoder:
            sizes |= dict.fromkeys(self.vocabularies, self.text_encoder.embedding_size)
        return dict(sorted(sizes.items()))

    @functools.cached_property
    def count_indices(self) -> np.ndarray:
        return np.array(self.columns.schema.find_columns("count"), int)

    @functools.cached_property
    def binary_indices(self) -> list[int]:
        """The columns of two categories, which are one 0/1 number each."""
        return [
            index
            for index, categories in self.columns.nominal_categories.items()
            if categories.is_binary
        ]

    @functools.cached_property
    def indicator_counts(self) -> dict[int, int]:
        """The number of indicators of each other category column."""
        items = self.columns.nominal_categories.items()
        return {
            index: categories.index_count
            for index, categories in items
            if categories.index_count and not categories.is_binary
        }

    @property
    def category_counts(self) -> list[int]:
        return [
            *self.indicator_counts.values(),
            *(len(derived.values) for derived in self.derived_categories),
        ]

    def validate_texts(self, table: Table) -> None:
        """Rejects a column of only numbers where training had text."""
        for index, vocabulary in self.vocabularies.items():
            strings = list(filter(None, table.factorize(index)[0]))
            has_only_numbers = len(strings) >= MIN_UNSEEN_VALUE_COUNT and all(
                map(is_number, strings)
            )
            if has_only_numbers and any(map(str.isalpha, vocabulary.words)):
                name = table.names[index]
                raise ValueError(f"column {name!r} held text in training, but has {strings[0]!r}")

    def transform(
        self, table: Table, tokens: dict[int, Tokens] | None = None, verbose: bool | str = "auto"
    ) -> Columns:
        """Returns the features of a `table` from `columns.encode`, reusing any given `tokens`."""

        def get_category_indices(index: int) -> np.ndarray | int:
            # New values of an unused column must change nothing.
            return 0 if index in self.unused_reasons else table.get_numbers(index).astype(np.int32)

        counts = (
            [select_counts(table.values, self.count_indices)] if len(self.count_indices) else []
        )
        row_count, centred_count = table.row_count, len(self.centring.column_indices)
        check_limit(row_count * centred_count, MAX_DENSE_CELLS, "cells of numbers")
        position = centred_count + len(self.binary_indices)
        vector_feature_count = sum(column.feature_count for column in self.vectors.values())
        numbers = np.empty(
            (row_count, position + vector_feature_count + self.has_total), np.float32
        )
        blocks = {}
        for index, column in sorted(self.vectors.items()):
            blocks[index] = read_vectors(table, index, column.size)
            features = slice(position, position := position + column.feature_count)
            numbers[:, features] = column.to_numbers(blocks[index])
        self.centring.apply(table.values, numbers[:, :centred_count])
        for position, index in enumerate(self.binary_indices, centred_count):
            numbers[:, position] = np.array([0, 1, np.nan])[get_category_indices(index)]
        if self.has_total:
            summands = counts[0] if counts else select_counts(table.values, self.total_indices)
            numbers[:, -1] = (summands @ np.ones(summands.shape[1])).clip(
                -MAX_MAGNITUDE, MAX_MAGNITUDE
            )

        sizes = tuple(self.category_counts)
        codes = np.empty((row_count, len(sizes)), np.int32)
        for position, index in enumerate(self.indicator_counts):
            codes[:, position] = get_category_indices(index)
        for position, derived in enumerate(self.derived_categories, len(self.indicator_counts)):
            codes[:, position] = derived.find_indices(table)

        for index, vocabulary in sorted(self.vocabularies.items()):
            counts += vocabulary.count_ngrams(
                tokens[index] if tokens else _tokenize_column(table, index, vocabulary.keeps_marks)
            )
        for index, tags in sorted(self.tags.items()):
            counts.append(
                _count_tags(table, index, self.columns.schema.formats[index].list_syntax, tags)
            )
        if self.text_encoder:
            for index in self.embedded_indices:
                blocks[index] = _embed_column(table, index, self.text_encoder, verbose)
        vectors = tuple(blocks[index] for index in self.block_sizes)
        return Columns(numbers, codes, tuple(counts), sizes, vectors)

    @functools.cached_property
    def _feature_table(self) -> tuple[np.ndarray, np.ndarray]:
        """`[features]` each: the column index, and the feature's role."""
        blocks = [(self.centring.column_indices, "number"), (self.binary_indices, "value")]
        blocks += [
            ([index] * column.feature_count, "vector")
            for index, column in sorted(self.vectors.items())
        ]
        blocks.append(([len(self.columns.schema.names)] * self.has_total, "total"))
        blocks += [([index] * count, "value") for index, count in self.indicator_counts.items()]
        blocks += [
            ([derived.column_index] * len(derived.values), "derived")
            for derived in self.derived_categories
        ]
        blocks.append((self.count_indices, "count"))
        for index, vocabulary in sorted(self.vocabularies.items()):
            ngram_count = len(vocabulary.words) + len(vocabulary.characters)
            blocks.append((np.full(ngram_count, index), "ngram"))
        blocks += [
            ([index] * len(tags.values), "value") for index, tags in sorted(self.tags.items())
        ]
        indices, roles = zip(*blocks, strict=True)
        return np.concatenate(indices).astype(int), np.repeat(roles, list(map(len, indices)))

    @property
    def sources(self) -> np.ndarray:
        """`[features]`: each one's column index. The row total has the one after the last."""
        return self._feature_table[0]

    @property
    def roles(self) -> np.ndarray:
        """`[features]`: "number", "value", "vector", "count", "ngram", "total" or "derived"."""
        return self._feature_table[1]

    def get_feature_names(self, column_names: Sequence[str] | None = None) -> list[str]:
        """Returns `[features]` names, from `column_names` if those are given."""
        schema, categories = self.columns.schema, self.columns.categories
        columns = schema.names if column_names is None else column_names
        names = [columns[index] for index in self.centring.column_indices.tolist()]
        names += [
            f"{columns[index]}={categories[index].values[1]}" for index in self.binary_indices
        ]
        for index, column in sorted(self.vectors.items()):
            names += column.format_names(columns[index])
        names += [TOTAL_NAME] * self.has_total
        for index, count in self.indicator_counts.items():
            names += [
                f"{columns[index]}={value}" for value in [*categories[index].values, "?"][:count]
            ]
        for derived in self.derived_categories:
            levels = schema.formats.get(derived.column_index, schema.default_format).levels
            names += derived.format_names(columns[derived.column_index], levels)
        names += [columns[index] for index in self.count_indices.tolist()]
        for index, vocabulary in sorted(self.vocabularies.items()):
            prefix = f"{columns[index]}: " if schema.has_several_features else ""
            names += [prefix + name for name in vocabulary.get_feature_names()]
        for index, tags in sorted(self.tags.items()):
            names += [f"{columns[index]}={tag}" for tag in tags.values]
        return names
