"""Matches categories in a graph, as `Categories` does in Python.

ONNX can neither trim a string nor fold its case without a locale, but its patterns can do both.
"""

import collections
import decimal
import functools
import re
import unicodedata
from collections.abc import Callable

import numpy as np

from granjax.data.categories import Categories, fold_case, make_match_key
from granjax.data.encoder import ColumnEncoder
from granjax.data.numbers import BOOLEANS, MISSING_TOKENS, format_number
from granjax.serialization.onnx.graph import Tensor, add_tensors, look_up, match_patterns, where

SPACE = r"[\t-\r\x1c-\x1f\x85\pZ]"  # what `str.strip` removes
SPACES = f"{SPACE}*"
_CHUNK_LENGTH = 8192  # characters of one pattern; keeps its DFA within RE2's memory limit
_WIDTH_TAGS = "<wide>", "<narrow>", "<noBreak>"  # of Unicode's compatibility decompositions


def escape_pattern(string: str) -> str:
    return re.sub(r"[\x00-/:-@\[-`{-~]", lambda match: rf"\x{ord(match[0]):02x}", string)


@functools.cache
def _get_width_variants() -> dict[str, list[str]]:
    """Returns each character's full-width, half-width and no-break forms, which NFKC folds."""
    variants = collections.defaultdict(list)
    for variant in map(chr, range(0x10000)):
        if unicodedata.decomposition(variant).startswith(_WIDTH_TAGS):
            variants[unicodedata.normalize("NFKC", variant)].append(variant)
    return dict(variants)


def _escape_any_width(string: str, escape: Callable[[str], str]) -> str:
    """Returns a pattern of `string` in which each character may have any width."""
    patterns = []
    # How a backslash is escaped depends on the character after it.
    for piece in re.findall(r"(?s)\\*.", string):
        variants = _get_width_variants().get(piece, [])
        alternatives = "|".join(map(escape, [piece, *variants]))
        patterns.append(f"(?:{alternatives})" if variants else alternatives)
    return "".join(patterns)


def build_value_pattern(
    categories: Categories, value: str, escape: Callable[[str], str] = escape_pattern
) -> str:
    """Returns a pattern of the spellings of `value`, for matching with case ignored."""
    spellings = [fold_case(value)] if value.isascii() else [value, fold_case(value)]
    forms = {unicodedata.normalize(form, s) for s in spellings for form in ("NFC", "NFD")}
    alternatives = sorted(_escape_any_width(form, escape) for form in forms)
    key = make_match_key(value, categories.is_boolean)
    if isinstance(key, decimal.Decimal) and abs(key.adjusted()) < 30:
        integer, _, fraction = f"{abs(key):f}".partition(".")
        fraction = rf"\.{fraction.rstrip('0')}0*" if fraction.strip("0") else r"(?:\.0*)?"
        integer = f"0*{integer}" if integer != "0" else "0*" if key else "0+"
        alternatives.append(("-" if key < 0 else r"\+?") + integer + fraction)
        alternatives += [
            word for word in BOOLEANS if make_match_key(word, categories.is_boolean) == key
        ]
    return "|".join(alternatives)


def _match_loosely(categories: Categories, x: Tensor) -> Tensor:
    """Returns `[n, 1]` indices, or -1. One pattern finds each binary digit of the index."""
    # As in Python, the last of the values with one match key gets the other spellings.
    indices = {
        make_match_key(value, categories.is_boolean): i for i, value in enumerate(categories.values)
    }
    patterns = [
        (index + 1, build_value_pattern(categories, categories.values[index]))
        for index in indices.values()
    ]
    if categories.missing_index >= 0:
        tokens = [token for token in sorted(MISSING_TOKENS) if make_match_key(token) not in indices]
        patterns.append(
            (categories.missing_index + 1, f"(?-i:{'|'.join(map(escape_pattern, tokens))})")
        )
    chunks, terms, length = collections.defaultdict(list), [], 0
    for number, pattern in patterns:
        length += len(pattern)
        chunks[length // _CHUNK_LENGTH].append((number, pattern))
    for chunk in chunks.values():
        by_digit = {
            digit: "|".join(pattern for number, pattern in chunk if number & digit)
            for digit in 2 ** np.arange(max(number for number, _ in chunk).bit_length())
        }
        by_digit = {
            digit: f"(?i){SPACES}(?:{pattern}){SPACES}"
            for digit, pattern in by_digit.items()
            if pattern
        }
        terms.append(match_patterns(x, list(by_digit.values())) @ np.array(list(by_digit))[:, None])
    return add_tensors(terms).astype(np.float64) - 1


def is_numeric(categories: Categories) -> bool:
    return not any(isinstance(make_match_key(value), str) for value in categories.values)


def _mask_unknown_levels(columns: ColumnEncoder, index: int, indices: Tensor) -> Tensor:
    """An ordered category is a numeric feature, so its index -1 becomes NaN."""
    return (
        indices
        if index in columns.nominal_categories
        else where(indices.equals(-1), np.nan, indices)
    )


def encode_strings(columns: ColumnEncoder, index: int, x: Tensor) -> Tensor:
    """Returns the `[n, 1]` category indices of a string input."""
    categories = columns.categories[index]
    exact_indices = look_up(
        x, np.array(categories.values, object), range(len(categories.values)), -1
    ).astype(np.float64)
    return _mask_unknown_levels(
        columns,
        index,
        where(exact_indices.equals(-1), _match_loosely(categories, x), exact_indices),
    )


def encode_numbers(columns: ColumnEncoder, index: int, x: Tensor) -> Tensor:
    """Returns the `[n, 1]` category indices of a numeric input."""
    categories = columns.categories[index]
    numbers = [*sorted({float(make_match_key(value)) for value in categories.values}), np.nan]
    indices = categories.find_indices(list(map(format_number, numbers)))
    return _mask_unknown_levels(
        columns, index, look_up(x, np.array(numbers), indices, -1).astype(np.float64)
    )
