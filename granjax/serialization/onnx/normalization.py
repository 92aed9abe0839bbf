"""Normalizes texts in a graph, as `Table.factorize` and `Tokens` do in Python.

ONNX has no Unicode normalization, and its `StringNormalizer` does not lowercase as Python does.
"""

import functools
import re
import unicodedata

import numpy as np

from granjax.data.numbers import MISSING_TOKENS
from granjax.serialization.onnx.alphabet import (
    OPEN_SYLLABLES,
    TRAILING_JAMO,
    Alphabet,
    create_mask,
    format_character_class,
    list_assigned_characters,
)
from granjax.serialization.onnx.categories import SPACE, SPACES, escape_pattern
from granjax.serialization.onnx.flat_arrays import (
    append_items,
    compute_cumsum,
    compute_sort_order,
    find_nonzero,
    get_length,
    mark_run_starts,
    select_items,
    set_items,
    shift_left,
    shift_right,
)
from granjax.serialization.onnx.graph import (
    Tensor,
    create_constant,
    look_up,
    repeat_while,
    take,
    where,
)

_CODE_POINT_RANGE = 2**21
_COMBINING_CLASS_RANGE = 256


def _is_escaped_formula(texts: Tensor) -> Tensor:
    """Returns whether `unescape_formula` drops an apostrophe from each trimmed NFC text."""
    characters = list_assigned_characters()
    digit = format_character_class(create_mask(re.findall(r"\d", characters)))
    # NFC composes = with U+0338 across these marks, and the result starts no formula.
    mark = format_character_class(
        create_mask(
            c for c in characters if unicodedata.combining(unicodedata.normalize("NFD", c)[0]) > 1
        )
    )
    formula = rf"'+[-=+@].*|'*[-=+@\t\r].*[^{SPACE[1:]}.*"
    exceptions = rf"[+-](?:{digit}|[.,])+(?:[eE][+-]?{digit}+)?{SPACES}|'*={mark}*\x{{338}}.*"
    return texts.match(f"(?s){SPACES}'(?:{formula})") & ~texts.match(
        f"(?s){SPACES}'(?:{exceptions})"
    )


def _clean_cells(texts: Tensor) -> Tensor:
    """Blanks missing-value tokens, and unescapes formulas. Each result ends with a space."""
    texts = texts.apply("StringConcat", " ")
    parts = texts.apply("StringSplit", delimiter="'", maxsplit=1).select_output(0, 2)
    unescaped = parts.apply("Gather", create_constant(-1, np.int64), axis=2)
    texts = where(_is_escaped_formula(texts), unescaped, texts)
    tokens = "|".join(map(escape_pattern, sorted(MISSING_TOKENS)))
    return where(texts.match(f"{SPACES}(?:{tokens}){SPACES}"), " ", texts)


def _get_combining_classes(alphabet: Alphabet, codes: Tensor) -> Tensor:
    return alphabet.map_values(codes, alphabet.tables.combining_classes, np.uint8).astype(np.int64)


def _order_marks(alphabet: Alphabet, codes: Tensor) -> Tensor:
    """Sorts each run of combining marks by class: the canonical ordering of UAX #15."""
    classes = _get_combining_classes(alphabet, codes)
    keys = compute_cumsum(classes.equals(0)) * _COMBINING_CLASS_RANGE + classes
    indices = find_nonzero(classes > 0)
    sorted_indices = take(indices, compute_sort_order(take(keys, indices)))
    return set_items(codes, indices, take(codes, sorted_indices))


def _compose_first_pairs(alphabet: Alphabet, codes: Tensor) -> tuple[Tensor, Tensor]:
    """Composes the first pair of each cluster. Returns whether there was any, and the codes."""
    compositions = alphabet.tables.compositions
    classes = _get_combining_classes(alphabet, codes)
    is_starter, previous_classes = classes.equals(0), shift_right(classes, 0)
    is_second = alphabet.is_among(codes, [*(second for _, second in compositions), *TRAILING_JAMO])
    indices = find_nonzero(is_second & (previous_classes.equals(0) | (classes > previous_classes)))
    starter_indices = take(
        find_nonzero(is_starter), take(compute_cumsum(is_starter), indices - 1) - 1
    )
    first, second = take(codes, starter_indices), take(codes, indices)
    composites = look_up(
        first.astype(np.int64) * _CODE_POINT_RANGE + second.astype(np.int64),
        np.array(list(compositions), np.int64) @ [_CODE_POINT_RANGE, 1],
        list(compositions.values()),
        -1,
    ).astype(np.int32)
    is_hangul = alphabet.is_among(first, OPEN_SYLLABLES) & alphabet.is_among(second, TRAILING_JAMO)
    composites = where(is_hangul, first + second - (TRAILING_JAMO.start - 1), composites)

    # A composite can compose again, so a cluster's later pairs are left to later iterations.
    pairs = find_nonzero(composites >= 0)
    cluster_ids = take(compute_cumsum(is_starter & ~is_second), take(indices, pairs))
    pairs = select_items(pairs, mark_run_starts(cluster_ids))
    codes = set_items(codes, take(starter_indices, pairs), take(composites, pairs))
    codes = set_items(codes, take(indices, pairs), take(composites, pairs) * 0 - 1)
    return get_length(pairs) > 0, select_items(codes, codes >= 0)


def _lowercase_codes(alphabet: Alphabet, codes: Tensor) -> Tensor:
    """A capital sigma takes its final form after a cased letter, unless another one follows."""
    is_context = ~alphabet.has_property(codes, "case_ignorable")
    is_cased = select_items(alphabet.has_property(codes, "cased"), is_context)
    is_word_end = shift_right(is_cased, False) & ~shift_left(is_cased, False)
    is_final = codes.equals(ord("Σ")) & take(is_word_end, compute_cumsum(is_context) - 1)
    return alphabet.expand(where(is_final, ord("ς"), codes), alphabet.tables.lowercase)


def normalize_texts(alphabet: Alphabet, texts: Tensor) -> Tensor:
    """Returns the flat codes of `[n, 1]` strings in lowercase NFC, and of a final blank row."""
    texts = append_items(texts, [[""]])  # the string operators reject an empty batch
    codes = alphabet.expand(alphabet.encode(_clean_cells(texts)), alphabet.tables.decompositions)
    compose_pairs = functools.partial(_compose_first_pairs, alphabet)
    return _lowercase_codes(alphabet, repeat_while(compose_pairs, _order_marks(alphabet, codes)))
