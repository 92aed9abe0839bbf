"""A list of tags as the string of one cell, and back.

A column's list syntax is its separator, such as "|" or ", ", or one of `STRUCTURED_SYNTAXES`.
"""

import ast
import contextlib
import json
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from granjax.data.numbers import BOOLEANS

LABEL_PREFIX = "__label__"
JSON, PYTHON, BRACKETS, ANGLES = '["a", "b"]', "['a', 'b']", "[a, b]", "<a> <b>"
FASTTEXT = f"{LABEL_PREFIX}a {LABEL_PREFIX}b"
STRUCTURED_SYNTAXES = (JSON, PYTHON, BRACKETS, ANGLES, FASTTEXT)
# In order of precedence: a tag between bars may hold a comma, and seldom the other way round.
SEPARATORS = "|;,#"

_CALL = r"(?:np\.|numpy\.)?(?:array|set|frozenset|list|c)\("
_OPENING = re.compile(rf"[\[{{(]|{_CALL}")
_QUOTED = r"""[bu]?'(?:[^'\\]|\\.)*'|[bu]?"(?:[^"\\]|\\.)*\""""
_QUOTED_ITEM = re.compile(r"""[\[{(,:]\s*(?:[bu]?['"]|np\.)""")
# Parentheses need more evidence than brackets do, because (0, 10) is an interval.
_UNQUOTED_LIST = re.compile(
    rf"\[[^\[\]]*\]|\{{[^{{}}]*\}}|\((?:[\d\s.-]*,?|(?:[\w\s.-]+,){{2,}}[\w\s.-]*)\)|{_CALL}.*\)"
)
_NUMPY_ITEM = rf"(?:{_QUOTED}|[-+.\de]+|True|False|nan)"
_NUMPY_LIST = re.compile(rf"\[\s*{_NUMPY_ITEM}(?:\s+{_NUMPY_ITEM})*\s*\]")
_ANGLE_LIST = re.compile(r"(?:<[^<>]+>\s*)+")
_NULLS = ("null", "None", "nan", "NaN", "NULL")


def _evaluate_literal(node: ast.expr, source: str) -> Any:
    """As `ast.literal_eval`, but numbers keep their spelling, and NumPy's wrappers are removed."""
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return [_evaluate_literal(item, source) for item in items]
        case ast.Dict(keys, values) if all(keys):
            pairs = zip(filter(None, keys), values, strict=True)
            return {
                str(_evaluate_literal(key, source)): _evaluate_literal(value, source)
                for key, value in pairs
            }
        case ast.Call(_, arguments):
            values = [_evaluate_literal(argument, source) for argument in arguments]
            return values[0] if len(values) == 1 else values
        case ast.Constant(str() | bytes() as value):
            return value.decode() if isinstance(value, bytes) else value
        case ast.Constant() | ast.Name() | ast.UnaryOp() | ast.Attribute():
            spelling = ast.get_source_segment(source, node) or ""
            spelling = re.sub(r"^np\.(\w+?)_?$", r"\1", spelling)
            return None if spelling in _NULLS else spelling
    raise ValueError("not a literal")


def _load_structure(cell: str) -> Any:
    try:
        return json.loads(cell, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    except ValueError:
        pass
    if _NUMPY_LIST.fullmatch(cell):
        cell = f"[{', '.join(re.findall(_NUMPY_ITEM, cell))}]"
    is_plain = not _QUOTED_ITEM.search(cell) and not (cell[0] == "{" and ":" in cell)
    if is_plain and cell[0] in "[{(" and _UNQUOTED_LIST.fullmatch(cell):
        items = [item.strip() for item in cell[1:-1].split(",")]
        return [None if item in _NULLS else item for item in items]
    with warnings.catch_warnings(action="ignore"):  # of invalid escape sequences
        return _evaluate_literal(ast.parse(cell, mode="eval").body, cell)


def _parse_indicator(key: str, value: Any) -> bool:
    """Returns whether a mapping has the tag `key`. Its `value` is a Boolean, an integer or null."""
    string = str(value or 0).lower()
    with contextlib.suppress(ValueError):
        if (number := float(BOOLEANS.get(string, string))).is_integer():
            return number != 0
    raise ValueError(
        f"the key {key!r} has the value {str(value)[:60]!r}, not a Boolean or an integer; write "
        f"tags as {JSON}, or for classes pass --kinds=NAME:category or a pd.Categorical of strings"
    )


def _parse_structure(cell: str) -> list[str | None]:
    """Parses a list, a set or a mapping whole, or raises `ValueError`."""
    try:
        items = _load_structure(cell)
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        items = [[]]
    if isinstance(items, dict):
        if len(items) == 1 and isinstance(inner := next(iter(items.values())), list):
            items = inner
        else:
            items = [key for key, value in items.items() if _parse_indicator(key, value)]
    items = items if isinstance(items, list) else [items]
    if any(isinstance(item, list | dict) or item == "..." for item in items):
        raise ValueError(
            f"{cell[:60]!r} is not a complete, flat list of tags; write it as {JSON} or as a|b"
        )
    return [None if item is None else str(item) for item in items]


def split_items(cell: str, syntax: str) -> list[str | None]:
    """Returns a cell's items in order, with None for a null."""
    if syntax == FASTTEXT:
        return [word.removeprefix(LABEL_PREFIX) for word in cell.split()]
    if syntax not in STRUCTURED_SYNTAXES:
        return list(cell.split(syntax.strip() or None))
    if syntax == ANGLES and _ANGLE_LIST.fullmatch(cell):
        return re.findall(r"<([^<>]+)>", cell)
    return _parse_structure(cell) if _OPENING.match(cell) else [cell]


def split_tags(cell: str, syntax: str) -> list[str]:
    return [tag for item in split_items(cell, syntax) if item and (tag := item.strip())]


def join_tags(tags: Sequence[object], syntax: str) -> str:
    strings = list(map(str, tags))
    if syntax in (FASTTEXT, ANGLES):
        return " ".join(f"<{tag}>" if syntax == ANGLES else LABEL_PREFIX + tag for tag in strings)
    if syntax == JSON:
        return json.dumps(list(tags), ensure_ascii=False)
    if syntax == PYTHON:
        return repr(strings)
    return f"[{', '.join(strings)}]" if syntax == BRACKETS else syntax.join(strings)


def find_structured_syntax(cells: Collection[str], min_fraction: float = 1.0) -> str | None:
    """Returns the syntax that `min_fraction` of the cells have, or that one has beyond doubt."""
    min_count = max(min_fraction * len(cells), 1)
    if sum(cell.startswith(LABEL_PREFIX) for cell in cells) >= min_count:
        return FASTTEXT
    angle_lists = list(filter(_ANGLE_LIST.fullmatch, cells))
    if len(angle_lists) >= min_count and any(cell.count("<") > 1 for cell in angle_lists):
        return ANGLES
    bracketed = list(filter(_OPENING.match, cells))
    for cell in bracketed:
        if quoted := _QUOTED_ITEM.search(cell, 0, len("frozenset({'")):
            return JSON if quoted[0][-1] == '"' else PYTHON
    return (
        BRACKETS if sum(map(bool, map(_UNQUOTED_LIST.fullmatch, bracketed))) >= min_count else None
    )


def find_separator(cells: Iterable[str], marks: str = SEPARATORS) -> str | None:
    """Returns the first of `marks` that any cell has, with the spaces that always surround it."""
    text = "\n".join(cells)
    for mark in marks:
        if count := text.count(mark):
            variants = (f" {mark} ", f"{mark} ", mark)
            return next(separator for separator in variants if text.count(separator) == count)
    return None


def measure_recombination(cells: Iterable[str], separator: str) -> float:
    """Returns the fraction of the lists' items that also occur alone or at another position.

    Tags do. The parts of the classes `Paris, France` and `Lyon, France` do not.
    """
    lists = [split_tags(cell, separator) for cell in cells]
    positions: dict[str, set[int]] = {}
    for tags in lists:
        for position, tag in enumerate(tags, len(tags) > 1):
            positions.setdefault(tag, set()).add(position)
    recombined = [len(positions[tag]) > 1 for tags in lists if len(tags) > 1 for tag in tags]
    return sum(recombined) / max(len(recombined), 1)
