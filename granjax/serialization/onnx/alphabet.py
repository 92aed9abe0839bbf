"""Strings → code points in a graph, and the Unicode properties of those, as Python has them.

ONNX cannot convert a character to its number, and a table of all characters would take megabytes.
So only the characters whose identity matters are listed. Patterns classify any other one, and
a surrogate with the same properties replaces it.
"""

import functools
import re
import sys
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from granjax.data.tokens import Tokens
from granjax.serialization.onnx.flat_arrays import find_nonzero, select_items, set_items
from granjax.serialization.onnx.graph import (
    Tensor,
    broadcast_row,
    create_constant,
    hstack,
    look_up,
    match_patterns,
    take,
    where,
)

ROW_START = 0xDFFF  # a surrogate, so no string has it; it counts as whitespace
_FIRST_SURROGATE = 0xD800
_PADDING, _UNLISTED = -2, -1
_UNASSIGNED_CATEGORIES = ("Cn", "Co", "Cs")
_HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)
TRAILING_JAMO = range(0x11A8, 0x11C3)
OPEN_SYLLABLES = _HANGUL_SYLLABLES[:: len(TRAILING_JAMO) + 1]  # those with no trailing jamo


class UnicodeTables(NamedTuple):
    """All keys and values are code points, except for the combining classes."""

    spaces: list[int]
    combining_classes: dict[int, int]
    decompositions: dict[int, list[int]]  # without Hangul syllables, which can stay composed
    compositions: dict[tuple[int, int], int]  # without trailing jamo, which compose by a sum
    lowercase: dict[int, list[int]]
    properties: dict[str, np.ndarray]  # a Boolean for every code point; false for a Hangul syllable


def _get_code_points(characters: Iterable[str]) -> list[int]:
    return list(map(ord, characters))


def create_mask(characters: Iterable[str]) -> np.ndarray:
    mask = np.zeros(sys.maxunicode + 1, bool)
    mask[_get_code_points(characters)] = True
    return mask


def format_character_class(mask: np.ndarray) -> str:
    """Returns explicit ranges, because RE2's own classes follow another version of Unicode."""
    bounds = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return f"[{''.join(rf'\x{{{start:x}}}-\x{{{stop - 1:x}}}' for start, stop in bounds)}]"


@functools.cache
def list_assigned_characters() -> str:
    characters = map(chr, range(sys.maxunicode + 1))
    return "".join(c for c in characters if unicodedata.category(c) not in _UNASSIGNED_CATEGORIES)


def _find_properties(characters: str) -> dict[str, np.ndarray]:
    """Python exposes neither case property, so they are read from its lowercase of a sigma."""
    is_cased = create_mask(c for c in characters if f"{c}Σ".lower()[-1] == "ς")
    is_before_final_sigma = create_mask(c for c in characters if f"a{c}Σ".lower()[-1] == "ς")
    candidates = [c for c in re.findall(r"\W", characters) if not c.isspace()]
    tokens = Tokens([f"_{c}" for c in candidates])  # a word only if the candidate continues one
    word_counts = tokens.texts.expand(tokens.token_words).lengths
    return {
        "non_word": ~create_mask(re.findall(r"\w", characters)),
        "word_mark": create_mask(np.array(candidates, object)[word_counts > 0]),
        "cased": is_cased,
        "case_ignorable": is_before_final_sigma & ~is_cased,
    }


@functools.cache
def compute_unicode_tables() -> UnicodeTables:
    characters, decompositions, compositions = list_assigned_characters(), {}, {}
    for character in characters:
        code_point, decomposed = ord(character), unicodedata.normalize("NFD", character)
        if code_point in OPEN_SYLLABLES:
            compositions[ord(decomposed[0]), ord(decomposed[1])] = code_point
        elif decomposed != character and code_point not in _HANGUL_SYLLABLES:
            decompositions[code_point] = _get_code_points(decomposed)
            if unicodedata.is_normalized("NFC", character):
                first, second = unicodedata.decomposition(character).split()
                compositions[int(first, 16), int(second, 16)] = code_point
    return UnicodeTables(
        _get_code_points(filter(str.isspace, characters)),
        {ord(c): unicodedata.combining(c) for c in filter(unicodedata.combining, characters)},
        decompositions,
        compositions,
        {ord(c): _get_code_points(c.lower()) for c in characters if c.lower() != c},
        _find_properties(characters),
    )


class Alphabet:
    """The characters that keep their code points: `characters`, and all that normalization uses."""

    def __init__(self, characters: Collection[str]) -> None:
        self.tables = tables = compute_unicode_tables()
        listed = {*range(128), *_get_code_points(characters), *TRAILING_JAMO, ord("ς")}
        listed.update(tables.spaces, tables.combining_classes, tables.compositions.values())
        listed.update(*tables.compositions)
        for mapping in (tables.decompositions, tables.lowercase):
            listed.update(mapping, *mapping.values())
        self._code_points = np.array(sorted(listed))

    def map_values(self, codes: Tensor, values: Mapping[int, int], dtype: type) -> Tensor:
        """Returns the value of each of `codes`, or 0."""
        table: np.ndarray = np.zeros(self._code_points[-1] + 1, dtype)
        table[list(values)] = list(values.values())
        return take(create_constant(table, dtype), codes)

    def is_among(self, codes: Tensor, members: Iterable[int]) -> Tensor:
        return self.map_values(codes, dict.fromkeys(members, True), bool)

    def has_property(self, codes: Tensor, name: str) -> Tensor:
        properties = self.tables.properties
        members = self._code_points[properties[name][self._code_points]].tolist()
        bit = 1 << list(properties).index(name)
        members += [_FIRST_SURROGATE + bits for bits in range(2 ** len(properties)) if bits & bit]
        return self.is_among(codes, members + [ROW_START] * (name == "non_word"))

    def encode(self, texts: Tensor) -> Tensor:
        """Flattens `[n, 1]` non-empty strings to int32 codes, with `ROW_START` before each."""
        characters = texts.reshape(-1).apply(
            "com.microsoft.Tokenizer", mark=0, mincharnum=1, pad_value="", separators=[""]
        )
        keys = np.array(["", *map(chr, self._code_points)], object)
        codes = look_up(characters, keys, [_PADDING, *self._code_points], _UNLISTED)
        codes = codes.astype(np.int32)
        flat_codes = codes.reshape(-1)
        unlisted_indices = find_nonzero(flat_codes.equals(_UNLISTED))
        patterns = list(map(format_character_class, self.tables.properties.values()))
        unlisted = take(characters.reshape(-1), unlisted_indices).expand_dims(1)
        bits = match_patterns(unlisted, patterns) * 2 ** np.arange(len(patterns))
        surrogates = bits.sum(axis=1).astype(np.int32) + _FIRST_SURROGATE
        codes = set_items(flat_codes, unlisted_indices, surrogates).reshape_like(codes)
        codes = hstack([broadcast_row(codes.convert_operand([ROW_START]), codes), codes]).reshape(
            -1
        )
        return select_items(codes, ~codes.equals(_PADDING))

    def expand(self, codes: Tensor, mapping: Mapping[int, list[int]]) -> Tensor:
        """Replaces each code that is a key of `mapping` by its list of codes."""
        table = np.full((len(mapping) + 1, max(map(len, mapping.values()))), _PADDING)
        table[0, 0] = _UNLISTED
        for row, replacement in zip(table[1:], mapping.values(), strict=True):
            row[: len(replacement)] = replacement
        row_indices = self.map_values(codes, {c: i for i, c in enumerate(mapping, 1)}, np.int32)
        rows = take(create_constant(table, np.int32), row_indices)
        expanded = where(rows.equals(_UNLISTED), codes.expand_dims(1), rows).reshape(-1)
        return select_items(expanded, ~expanded.equals(_PADDING))
