"""The ARFF header: the relation name and the attribute declarations."""

import dataclasses
import datetime
import functools
import math
import re
import warnings
from collections.abc import Callable, Iterator

from granjax._utils.limits import MAX_COLUMNS, check_limit
from granjax.data.formats.java_dates import DatePattern
from granjax.data.numbers import is_number

# A quote opens a value only at its start, so that O'Brien may go unquoted.
QUOTED = r"""(?<![^\s,{])(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_COMMENT = re.compile(rf"({QUOTED})|%.*")
_ATTRIBUTE = re.compile(rf"@attribute\s+({QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_NOMINAL_VALUE = re.compile(rf"\s*({QUOTED}|[^,]+)")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_TOKEN = re.compile(rf"{QUOTED}|[^\s,]+")
WEIGHT = re.compile(r",?\s*\{([^{},]*)\}$")  # of a row, or of an attribute


def is_unit_weight(weight: str) -> bool:
    try:
        return float(weight) == 1
    except ValueError:
        return False


def unquote(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


@dataclasses.dataclass(frozen=True)
class Attribute:
    """An attribute declaration, which is numeric if only `name` is set."""

    name: str
    binary_values: tuple[float, ...] = ()  # of a nominal such as {0,1}, which is read as numeric
    category_indices: dict[str, int] | None = None  # of any other nominal, or of a string
    is_string: bool = False
    parse_date: Callable[[str], datetime.datetime] | None = None

    @functools.cached_property
    def is_numeric(self) -> bool:
        return self.category_indices is None and self.parse_date is None

    @property
    def implicit_value(self) -> float:
        """The value of a cell that a sparse row omits."""
        return math.nan if self.is_string else self.binary_values[0] if self.binary_values else 0.0

    def parse_value(self, text: str) -> float:
        """Returns a cell's number, Unix timestamp or category index."""
        if self.category_indices is not None:
            if text not in self.category_indices and not self.is_string:
                raise ValueError(f"{text!r} is not one of the declared values")
            return self.category_indices.setdefault(text, len(self.category_indices))
        try:
            if self.parse_date is None:
                return float(text)
            date = self.parse_date(text)
        except (ValueError, OverflowError):
            expected = "a number" if self.parse_date is None else "a date of the declared format"
            raise ValueError(f"{text!r} is not {expected}; write ? for a missing value") from None
        return date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp()


def _split_nominal_values(text: str) -> list[str]:
    """Splits at commas, or at whitespace if there is no unquoted comma."""
    has_commas = "," in re.sub(QUOTED, "", text)
    tokens = (token.strip() for token in (_NOMINAL_VALUE if has_commas else _TOKEN).findall(text))
    return list(dict.fromkeys(unquote(token) for token in tokens if token))


def _parse_attribute(name: str, type_declaration: str) -> Attribute:
    if (weight := WEIGHT.search(type_declaration)) and weight.start() and is_number(weight[1]):
        if not is_unit_weight(weight[1]):
            warnings.warn(f"the weight of the attribute {name!r} is not used", stacklevel=2)
        type_declaration = type_declaration[: weight.start()]
    if type_declaration.startswith("{") and type_declaration.endswith("}"):
        values = _split_nominal_values(type_declaration[1:-1])
        if 0 < len(values) <= 2 and set(values) <= {"0", "1", "-1", "0.0", "1.0", "-1.0"}:
            return Attribute(name, binary_values=tuple(map(float, values)))
        return Attribute(
            name, category_indices={value: index for index, value in enumerate(values)}
        )
    type_name = re.split(r"[\s\[(]", type_declaration.lower())[0]
    if type_name in ("numeric", "real", "integer"):
        return Attribute(name)
    if type_name == "string":
        return Attribute(name, category_indices={}, is_string=True)
    if type_name == "date":
        pattern = unquote(type_declaration[4:].strip())
        parse_date = DatePattern(pattern).parse if pattern else datetime.datetime.fromisoformat
        return Attribute(name, parse_date=parse_date)
    raise ValueError(
        f"the type {type_declaration!r} is not supported; use numeric, {{a,b}}, string or date"
    )


def read_header(lines: Iterator[tuple[int, str]]) -> tuple[str, list[Attribute]]:
    """Consumes numbered lines up to `@data`, and returns the relation name and the attributes."""
    relation, attributes = "", []
    for line_number, line in lines:
        line = (_COMMENT.sub(r"\1", line) if "%" in line else line).strip()
        if declaration := _ATTRIBUTE.fullmatch(line):
            name = unquote(declaration[1])
            try:
                attributes.append(_parse_attribute(name, declaration[2]))
            except ValueError as error:
                raise ValueError(f"line {line_number}, {name!r}: {error}") from None
            check_limit(len(attributes), MAX_COLUMNS, "attributes")
        elif line.lower().startswith("@relation"):
            relation = unquote(line[len("@relation") :].strip())
        elif line.lower() == "@data" and attributes:
            return relation, attributes
        elif line:
            raise ValueError(
                f"line {line_number}: expected an @attribute or @data, not {line[:40]!r}"
            )
    raise ValueError("there is no @data line; check that the file is not cut off")
