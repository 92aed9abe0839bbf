"""Each column's type, from its content: the same rules for files, data frames and arrays."""

import collections
import re
from collections.abc import Mapping, Sequence

import numpy as np

from granjax.data.column_format import ColumnFormat
from granjax.data.list_syntax import (
    FASTTEXT,
    find_separator,
    find_structured_syntax,
    measure_recombination,
    split_tags,
)
from granjax.data.numbers import MISSING_TOKENS
from granjax.data.statistics import ColumnStatistics
from granjax.data.table import Table
from granjax.data.vectors import are_vectors
from granjax.distributed.collectives import all_gather

COLUMN_TYPES = ("number", "date", "flag", "category", "tags", "count", "text", "vector", "id")
MAX_SINGLETON_COUNT = 8  # of values that occur once and are still kept as categories

# The column names of arrays, of unnamed frames and of files without a header.
GENERATED_NAME = re.compile(r"(?:x|y|column|column_|feature|input|output)?\d+")
_ID_NAME = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|uid|uuid)|id[\W_].*|#|idx|index|key|no\.?|nr|row|rowid|unnamed: \d+)"
    r"|.*[a-z]I[dD]"
)
_MIN_ID_ROWS, _MIN_ID_FRACTION = 20, 0.9

_MIN_COUNT_COLUMNS = 100
MIN_SPARSE_ZERO_FRACTION, _MIN_ZERO_FRACTION, _MAX_MISSING_FRACTION = 0.75, 0.05, 0.05
_SMALL_COUNT = 10
_MIN_SPARSE_COLUMNS = 1000  # so many mostly zero columns are counts, whatever their values

# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED_CHARACTER = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_LETTER, _LETTER_RUN = re.compile(r"[^\W\d_]"), re.compile(r"[^\W\d_]{3,}")
_EMAIL_OR_HASH = re.compile(r"[^\s@/]+@[^\s@/]+\.\w+|[{(]?[\da-fA-F-]+[})]?")
_SAMPLE_SIZE, _MAX_CATEGORY_PHRASES, _MAX_TAG_WORDS = 300, 30, 4
_MIN_PATH_FRACTION = 0.3  # of the values, which share a word with some others but not with all


def resolve_requested_types(
    names: Sequence[str], column_kinds: Mapping[str | int, str] | None
) -> dict[int, str]:
    """Returns `column_kinds`, validated and keyed by column index."""
    indices = {name: index for index, name in enumerate(names)} if column_kinds else {}
    requested_types = {}
    for column, column_type in (column_kinds or {}).items():
        if column_type not in COLUMN_TYPES:
            choices = ", ".join(COLUMN_TYPES)
            raise ValueError(
                f"{column_type!r} is not a valid kind for column {column!r}; use one of {choices}"
            )
        if isinstance(column, str) and column in indices:
            requested_types[indices[column]] = column_type
        elif isinstance(column, int | np.integer) and -len(names) <= column < len(names):
            requested_types[int(column) % len(names)] = column_type
        else:
            raise ValueError(f"a kind is given for {column!r}, which is not a feature column")
    return requested_types


def _count_words(text: str) -> float:
    text = text[:1000]
    spaced_count = sum(1 for token in text.split() if _LETTER.search(token))
    return max(spaced_count, len(_UNSPACED_CHARACTER.findall(text)) / 2)


def _infer_tag_syntax(sample: list[str]) -> str | None:
    """Stricter than for labels, because prose has brackets and separators too."""
    syntax = find_structured_syntax(sample) or find_separator(sample)
    try:
        lists = [split_tags(string, syntax) for string in sample if syntax and syntax != FASTTEXT]
    except ValueError:
        return None
    tags = collections.Counter(tag for tags in lists for tag in tags)
    if not syntax or not tags or np.mean(list(map(_count_words, tags))) > _MAX_TAG_WORDS:
        return None
    if len(syntax.strip()) == 1:
        return syntax if measure_recombination(sample, syntax) > 0.5 else None
    list_count = sum(tags != [string] for tags, string in zip(lists, sample, strict=True))
    is_vector = len(set(map(len, lists))) == 1 and not any(map(_LETTER.search, tags))
    return syntax if 2 * list_count >= len(sample) and not is_vector else None


def _are_paths(sample: list[str], is_only_column: bool) -> bool:
    """Returns whether unique strings share words, as URLs do, and do not just differ in digits.

    The only column of a table needs no shared words, because nothing else could be used.
    """
    words = [set(_LETTER_RUN.findall(s)) for s in sample if not _EMAIL_OR_HASH.fullmatch(s)]
    counts = collections.Counter(word for row in words for word in row)
    min_count = 1 if is_only_column else 2
    shared_words = {
        word for word, count in counts.items() if min_count <= count < 0.95 * len(words)
    }
    return sum(map(bool, map(shared_words.intersection, words))) > _MIN_PATH_FRACTION * len(sample)


def infer_string_type(table: Table, index: int) -> tuple[str, ColumnFormat]:
    """Returns the type of a string column, and its format."""
    format, (strings, codes) = table.formats[index], table.factorize(index)
    if format.value_type in ("category", "text", "date"):
        return format.value_type, format
    counts = np.bincount(codes)[[string not in MISSING_TOKENS for string in strings]]
    present = [string for string in strings if string not in MISSING_TOKENS]
    if not (sample := present[:: 1 + len(present) // _SAMPLE_SIZE]):
        return "category", format
    singleton_count = np.sum(counts == 1)
    singleton_fraction = singleton_count / counts.sum()
    has_many_singletons = singleton_count > MAX_SINGLETON_COUNT
    if are_vectors(sample, bool(singleton_fraction > 0.5 and has_many_singletons)):
        return "vector", format
    if syntax := _infer_tag_syntax(sample):
        return "tags", ColumnFormat("string", list_syntax=syntax)
    word_count = np.mean(list(map(_count_words, sample)))
    # Longer values need less evidence from their uniqueness.
    if (
        word_count >= 5
        or (word_count >= 3 and (singleton_fraction > 0.5 or len(present) > _MAX_CATEGORY_PHRASES))
        or (word_count >= 1.5 and singleton_fraction > 0.5 and has_many_singletons)
    ):
        return "text", format
    if singleton_fraction > 0.5 and has_many_singletons:
        is_named_id = _ID_NAME.fullmatch(table.names[index])
        if not is_named_id and _are_paths(sample, table.column_count == 1):
            return "text", ColumnFormat("path")
        if singleton_fraction >= _MIN_ID_FRACTION:
            return "id", format
    return "category", format


def _find_count_columns(statistics: ColumnStatistics, is_candidate: np.ndarray) -> np.ndarray:
    """Returns a `[d]` mask. Counts are detected jointly: one sparse column alone is a number."""
    row_count, missing_count = statistics.row_count, statistics.missing_count
    zero_fraction = statistics.zero_count / np.maximum(row_count - missing_count, 1)
    is_sparse = is_candidate & (statistics.zero_count >= MIN_SPARSE_ZERO_FRACTION * row_count)
    # A year with 0 for none starts high. So may a word that only a few rows have.
    starts_low = (statistics.min_positive <= _SMALL_COUNT) | (
        statistics.nonzero_count < _SMALL_COUNT
    )
    is_plausible = is_candidate & (statistics.minimum >= 0) & starts_low
    is_plausible &= missing_count <= np.maximum(_MAX_MISSING_FRACTION * row_count, 1)
    is_rare = is_plausible & (zero_fraction >= MIN_SPARSE_ZERO_FRACTION)
    is_count = np.zeros_like(is_candidate)
    if np.sum(is_rare & (statistics.nonzero_count > 0)) >= _MIN_COUNT_COLUMNS:
        is_integer = statistics.fraction_count == 0
        is_count = is_rare | (is_plausible & is_integer & (zero_fraction >= _MIN_ZERO_FRACTION))
    return is_count | (is_sparse & (np.sum(is_sparse & ~is_count) >= _MIN_SPARSE_COLUMNS))


def _find_id_columns(
    table: Table, statistics: ColumnStatistics, is_candidate: np.ndarray
) -> np.ndarray:
    """Returns column indices. An unnamed column is no id: it may be a sorted measurement."""
    is_integer = statistics.missing_count + statistics.fraction_count == 0
    has_wide_range = statistics.maximum - statistics.minimum >= statistics.row_count - 1
    indices = np.flatnonzero(
        is_candidate & is_integer & has_wide_range & (statistics.row_count >= _MIN_ID_ROWS)
    )

    def is_id(index: int) -> bool:
        name = table.names[index]
        if _ID_NAME.fullmatch(name):
            return len(np.unique(table.get_numbers(index))) == table.row_count
        may_be_row_number = statistics.minimum[index] in (0, 1) and table.column_count > 1
        if not may_be_row_number or GENERATED_NAME.fullmatch(name):
            return False
        return bool(np.all(np.diff(table.get_numbers(index).astype(float)) == 1))

    return indices[np.all(all_gather(list(map(is_id, indices.tolist()))), axis=0)]


def infer_numeric_types(
    table: Table, statistics: ColumnStatistics, known_types: Mapping[int, str]
) -> list[str]:
    """Returns each column's type: from `known_types`, or else by `statistics`."""
    is_candidate = np.ones(table.column_count, bool)
    is_candidate[list(known_types)] = False
    minimum, maximum = statistics.minimum, statistics.maximum
    is_binary = (statistics.nonbinary_count == 0) & ((minimum >= 0) | (statistics.zero_count == 0))
    types = np.full(table.column_count, "number", object)
    types[(is_binary & (minimum < maximum)) | statistics.is_presence_only] = "flag"
    types[_find_count_columns(statistics, is_candidate)] = "count"
    types[_find_id_columns(table, statistics, is_candidate)] = "id"
    types[list(known_types)] = list(known_types.values())
    return types.tolist()
