"""Matches the tags of a list cell in a graph, as `split_tags` and `Categories` do in Python.

ONNX has no parser, so RE2 patterns do the work in two steps. The graph first detects each cell's
syntax, and adds a one-letter marker for it to both ends of the cell. Then one pattern per tag
matches a whole item, with the delimiters of the marked syntax.
"""

import collections
import functools
import itertools
import json
import re
from typing import NamedTuple

from granjax.data.categories import Categories, fold_case, make_match_key
from granjax.data.list_syntax import ANGLES, FASTTEXT, LABEL_PREFIX, STRUCTURED_SYNTAXES
from granjax.data.numbers import BOOLEANS, MISSING_TOKENS
from granjax.serialization.onnx.categories import SPACE, SPACES, build_value_pattern, escape_pattern
from granjax.serialization.onnx.graph import Tensor, match_patterns, where

_MISSING = "M"
_SEPARATED = "S"  # a|b
_FASTTEXT = "F"  # __label__a __label__b
_ANGLES = "A"  # <a> <b>
_SINGLE = "O"  # the cell is one tag
_UNQUOTED = "U"  # [a, b]
_LITERAL = "L"  # ["a", "b"], array(['a' 'b']), [1 2] or {"tags": ["a"]}
_MAPPING = "D"  # {"a": 1, "b": 0}

# The patterns of `data/list_syntax.py`, in RE2's dialect.
_CALL = r"(?:np\.|numpy\.)?(?:array|set|frozenset|list|c)\("
_STRING = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_WORDS = r"[\pL\pN_\s.-]"
_UNQUOTED_LIST = (
    rf"\[[^\[\]]*\]|\{{[^{{}}]*\}}|\((?:[\d\s.-]*,?|(?:{_WORDS}+,){{2,}}{_WORDS}*)\)|{_CALL}.*\)"
)
_NUMPY_ITEM = rf"(?:[bu]?{_STRING}|[-+.\de]+|True|False|nan)"
_QUOTE_STARTS = {1: "['\"]", 2: "[bu]['\"]", 3: r"np\."}  # by length
_QUOTE_SEARCH_LENGTH = len("frozenset({'")
_NULLS = ("null", "None", "nan", "NaN", "NULL")

_OUTSIDE_STRINGS = rf"""(?:[^'"]|{_STRING})*"""
_ESCAPED_SPACES = (
    rf"(?:{SPACE}|\\(?:[tnrf]|(?:x|u00)(?:0[9a-d]|1[c-f]|[2a]0|85)|u200[0-9a]|u3000))*"
)


class _ItemContext(NamedTuple):
    """The patterns of all that precedes and follows an item, without the markers."""

    before: str
    after: str
    delimiters: str = ""  # a Python pattern of what an unquoted item cannot contain


def _build_true_value_pattern() -> str:
    """Returns a pattern of the start of a true Boolean or a nonzero integer, quoted or not."""
    words = "|".join(_escape_quoted(word, '"') for word, value in BOOLEANS.items() if value)
    return rf"""(?:np\.(?:\w+\()?)?(?:u?['"])?(?:(?:{words})[^\pL]|\s*[+-]?[0.]*[1-9])"""


def _get_separator(syntax: str) -> str:
    """Returns the separator of cells without brackets; empty for whitespace."""
    return "|" if syntax in STRUCTURED_SYNTAXES else syntax.strip()


def _build_contexts(syntax: str) -> dict[str, _ItemContext]:
    """Returns the context of an item for each marker that a column of `syntax` can have."""
    separator = escape_pattern(_get_separator(syntax))
    boundary, literal_delimiters = separator or SPACE, r"""[\s'",:()\[\]{}]"""
    contexts = {
        _SEPARATED: _ItemContext(f"(?:.*{boundary})?", f"(?:{boundary}.*)?", separator or r"\s"),
        _FASTTEXT: _ItemContext(
            f"(?:.*{SPACE})?(?-i:{LABEL_PREFIX})?", f"(?:{SPACE}.*)?", rf"\s|^{LABEL_PREFIX}"
        ),
        _UNQUOTED: _ItemContext(rf"{SPACES}[\[{{(](?:.*,)?", rf"(?:,.*)?[\]}})]{SPACES}", ","),
        _LITERAL: _ItemContext(
            rf"{_OUTSIDE_STRINGS}[\[{{(,\s]", r"(?:[\]}),]|\s+[^\s:]).*", literal_delimiters
        ),
        _MAPPING: _ItemContext(
            rf"{_OUTSIDE_STRINGS}[{{(,\s]",
            rf"\)?\s*:\s*{_build_true_value_pattern()}.*",
            literal_delimiters,
        ),
    }
    if syntax in STRUCTURED_SYNTAXES:
        contexts[_SINGLE] = _ItemContext("", "")
    if syntax == ANGLES:
        contexts[_ANGLES] = _ItemContext(".*<", ">.*", "[<>]")
    return contexts


def _mark_syntax(x: Tensor, syntax: str) -> Tensor:
    """Returns the `[n, 1]` cells with the marker of their own syntax at both ends."""

    def match_cell(pattern: str) -> Tensor:
        return x.match(f"(?s){SPACES}(?:{pattern}){SPACES}")

    early_quote = "|".join(
        rf".{{0,{_QUOTE_SEARCH_LENGTH - 1 - space_count - length}}}"
        rf"[\[{{(,:]\s{{{space_count}}}{quote}.*"
        for length, quote in _QUOTE_STARTS.items()
        for space_count in range(_QUOTE_SEARCH_LENGTH - length)
    )
    is_unquoted_list = match_cell(_UNQUOTED_LIST)
    is_structure = match_cell(rf"(?:[\[{{]|{_CALL}).*") & (
        match_cell(early_quote) | is_unquoted_list
    )
    rules = [(match_cell("|".join(map(escape_pattern, sorted(MISSING_TOKENS)))), _MISSING)]
    rules.append((match_cell(f"{LABEL_PREFIX}.*"), _FASTTEXT))
    if syntax == ANGLES:
        rules.append((match_cell(f"(?:<[^<>]+>{SPACES})+"), _ANGLES))
    if syntax == FASTTEXT:
        rules.append((match_cell(r"[<(].*"), _FASTTEXT))
    elif syntax in STRUCTURED_SYNTAXES:
        rules.append((match_cell("<.*"), _SINGLE))
        is_structure |= match_cell(r"\(.*")
    first_key = rf"""\{{(?:[^'",:]|{_STRING})+:\s*"""
    quoted_item = rf".*[\[{{(,:]\s*(?:{'|'.join(_QUOTE_STARTS.values())}).*"
    numpy_list = rf"\[\s*{_NUMPY_ITEM}(?:\s+{_NUMPY_ITEM})*\s*\]"
    rules += [
        (is_structure & match_cell(rf"{first_key}(?:[\[{{(]|{_CALL}).*"), _LITERAL),
        (is_structure & match_cell(f"{first_key}.*"), _MAPPING),
        (is_structure & match_cell(f"{quoted_item}|{numpy_list}|{_CALL}.*"), _LITERAL),
        (is_structure & is_unquoted_list, _UNQUOTED),
        (is_structure, _LITERAL),
    ]
    markers = x.convert_operand([_SEPARATED])
    for condition, marker in reversed(rules):  # the first rule that applies decides
        markers = where(condition, [marker], markers)
    return markers.apply("StringConcat", x).apply("StringConcat", markers)


def _list_escapes(character: str) -> set[str]:
    """Returns the backslash escapes of `character` in JSON, Python strings and Python bytes."""
    escapes = {json.dumps(character)[1:-1], ascii(character)[1:-1], repr(character.encode())[2:-1]}
    if character.isascii() and character != " ":
        escapes.add(rf"\u{ord(character):04x}")
    if character in "'/":
        escapes.add(f"\\{character}")
    return escapes - {character}


def _escape_quoted(string: str, quote: str) -> str:
    """Returns a pattern of `string` inside `quote`s, with each character escaped or not."""
    patterns = []
    for index, character in enumerate(string):
        if character.isascii() and character.isalnum():
            patterns.append(character)
            continue
        # RE2 folds the case of a character, but not of an escaped code point.
        cases = character, character.lower(), character.upper(), "ς" * (character in "Σσ")
        spellings = set().union(*(_list_escapes(case) for case in cases if len(case) == 1))
        # Python keeps a backslash that starts no escape sequence.
        starts_escape = re.match(r"""\\(?:$|[\n\\'"abfnrtvxuUN0-7])""", string[index : index + 2])
        if character != quote and not starts_escape:
            spellings.add(character)
        patterns.append(f"(?:{'|'.join(sorted(map(escape_pattern, spellings)))})")
    return "".join(patterns)


def _build_item_pattern(tags: Categories, tag: str, marker: str, is_bare_valid: bool) -> str:
    """Returns the pattern of `tag` as one item of the syntax `marker`; empty if it cannot be."""
    bare = build_value_pattern(tags, tag)
    if marker in (_UNQUOTED, _LITERAL, _MAPPING) and fold_case(tag) in map(str.lower, _NULLS):
        cases = map("".join, itertools.product(*((c, c.upper()) for c in fold_case(tag))))
        bare = f"(?-i:{'|'.join(case for case in cases if case not in _NULLS)})"
    if marker not in (_LITERAL, _MAPPING):
        return f"{SPACES}(?:{bare}){SPACES}" if is_bare_valid else ""
    alternatives = [bare, rf"np\.(?:{bare})_?"] if is_bare_valid else []
    for quote in "'\"":
        content = build_value_pattern(tags, tag, functools.partial(_escape_quoted, quote=quote))
        alternatives.append(f"[bu]?{quote}{_ESCAPED_SPACES}(?:{content}){_ESCAPED_SPACES}{quote}")
    return f"(?:{'|'.join(alternatives)})"


def _build_tag_pattern(tags: Categories, tag: str, contexts: dict[str, _ItemContext]) -> str:
    """Returns a pattern of the marked cells that have `tag`."""
    # Syntaxes with equal item patterns share them: the two markers pair `before` with `after`.
    markers_by_item = collections.defaultdict(list)
    for marker, context in contexts.items():
        is_bare_valid = not (context.delimiters and re.search(context.delimiters, tag))
        if item := _build_item_pattern(tags, tag, marker, is_bare_valid):
            markers_by_item[item].append(marker)
    alternatives = []
    for item, markers in markers_by_item.items():
        before = "|".join(marker + contexts[marker].before for marker in markers)
        after = "|".join(contexts[marker].after + marker for marker in markers)
        alternatives.append(f"(?:{before}){item}(?:{after})")
    return f"(?is){'|'.join(alternatives)}"


def _validate_tags(tags: Categories, column_name: str) -> None:
    """Raises if a pattern cannot match some tag exactly as Python does."""
    prefix = f"column {column_name!r} cannot be exported"
    tags_by_key: dict[object, str] = {}
    for tag in tags.values:
        if re.search("[\ud800-\udfff]", tag):
            raise ValueError(f"{prefix}: tag {tag!r} is not valid Unicode; correct it, and refit")
        if (other := tags_by_key.setdefault(make_match_key(tag, tags.is_boolean), tag)) != tag:
            raise ValueError(
                f"{prefix}: tags {other!r} and {tag!r} are two spellings of one value; "
                "rename one, and refit"
            )


def match_tags(tags: Categories, syntax: str, x: Tensor, column_name: str) -> Tensor:
    """Returns `[n, tags]` floats: 1 where the list in the `[n, 1]` strings `x` has the tag."""
    _validate_tags(tags, column_name)
    contexts = _build_contexts(syntax)
    patterns = [_build_tag_pattern(tags, tag, contexts) for tag in tags.values]
    return match_patterns(_mark_syntax(x, syntax), patterns)
