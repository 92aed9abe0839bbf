"""Parses number and duration cells, and lists the missing-value and Boolean tokens."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from granjax.data.column_format import ColumnFormat

MISSING_TOKENS = frozenset(["", "?", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null"])
# These are missing values among numbers and dates, but categories among other strings.
_NUMERIC_MISSING_TOKENS = {*map(str.lower, MISSING_TOKENS), "none", "<na>", "nat", *"-–—.", "--"}
PLACEHOLDERS = {"unknown", "unk", "missing", "undefined", "not available", "not known", "no data"}

_BOOLEAN_PAIRS = (("0", "1"), ("false", "true"), ("no", "yes"))
BOOLEAN_WORDS = {word: value for pair in _BOOLEAN_PAIRS for value, word in enumerate(pair)}
BOOLEANS = BOOLEAN_WORDS | {word[0]: value for word, value in BOOLEAN_WORDS.items()}
# These need no context. The other words are Boolean only in a column that has both values.
BOOLEAN_LITERALS = {word for pair in _BOOLEAN_PAIRS[:2] for word in pair}
# An initial is Boolean only within its family: F and N, or T and N, are names.
BOOLEAN_FAMILIES = [{no, yes, no[0], yes[0]} for no, yes in _BOOLEAN_PAIRS[1:]]

_CURRENCY_SIGNS = "$€£¥₹₩₽₺₪₫฿₱₦₴"
# Other letters before a number make it an id, as in INV 1023.
_CURRENCY_CODES = "USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY|BRL|MXN"
_CURRENCY_CODES += "|ZAR|KRW|SGD|HKD|TWD|THB|IDR|MYR|PHP|VND|AED|SAR|ILS|EGP|NGN|PKR|ARS|CLP|COP|Rs"
_IS_CURRENCY = re.compile(rf"[A-Z]{{0,2}}[{_CURRENCY_SIGNS}]").fullmatch
_QUANTITY = re.compile(
    rf"""(?P<sign>[+-]?) \s* (?P<prefix>[A-Z]{{0,2}}[{_CURRENCY_SIGNS}]|{_CURRENCY_CODES})? \s*
    (?P<bracket>\()? (?P<inner_sign>[+-]?)
    (?P<digits>[.,]?\d (?:[\d.,]|[\s'’](?=\d{{3}}))*) (?P<exponent>[eE][+-]?\d+)?
    (?(bracket)\)) \s*
    (?P<suffix>(?<![.,]) (?:[^\W\d_]|[°%‰{_CURRENCY_SIGNS}]) [\w°/$.]{{0,9}})?""",
    re.VERBOSE,
)
_DIGITS = {
    mark: re.compile(
        rf"(?:[1-9]\d{{0,2}}(?:[{group}\s'’]\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
        rf"{lookahead}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+"
    )
    # 12,34,567 has Indian digit groups, but 12.34.567 is a version unless a fraction follows.
    for mark, group, lookahead in ((".", ",", ""), (",", ".", "(?=,)"))
}
_TRAILING_MINUS = re.compile(r"\d[\d.,]*[.,]\d+-")  # as in accounting; 5- may be a grade
_DURATION = re.compile(
    r"(?:(?P<days>[+-]?\d+) days?(?:,? |$))?(?:(?P<sign>[+-]?)(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?\s?(?P<meridiem>[AaPp][Mm])?|(?<=[ys]))"
)
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


class Quantity(NamedTuple):
    """One cell's number under each decimal mark that can read it."""

    readings: dict[str, float]
    unit: str = ""
    separators: frozenset[str] = frozenset()  # the points and commas among its digits

    @property
    def is_ambiguous(self) -> bool:
        """True for cells such as 2,125 and 2.125."""
        return len(self.readings) == 2 and bool(self.separators)


def is_missing_number(string: str) -> bool:
    return string.lower() in _NUMERIC_MISSING_TOKENS or string.strip(" $€£¥") == "-"


def parse_quantity(string: str) -> Quantity | None:
    """Parses cells such as `1,234.5`, `12%`, `$(5)` and `3 kg`. Returns None for any other."""
    string = string.replace("−", "-")
    if string.startswith("(") and string.endswith(")"):
        string = f"-{string[1:-1]}"
    elif _TRAILING_MINUS.fullmatch(string):
        string = f"-{string[:-1]}"
    if not (match := _QUANTITY.fullmatch(string)):
        is_infinite = string.lower().lstrip("+-") in ("inf", "infinity")
        return Quantity(dict.fromkeys(".,", math.inf)) if is_infinite else None
    digits, suffix, exponent = match["digits"], match["suffix"] or "", match["exponent"] or ""
    sign = -1 if match["bracket"] or "-" in (match["sign"], match["inner_sign"]) else 1
    divisor = 100 if suffix == "%" else 1
    readings = {
        mark: sign
        * float(re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + exponent)
        / divisor
        for mark in ".,"
        if _DIGITS[mark].fullmatch(digits)
    }
    unit = (match["prefix"] or "") + suffix.removesuffix("%")
    return Quantity(readings, unit, frozenset(digits).intersection(".,")) if readings else None


def is_currency(unit: str) -> bool:
    return bool(_IS_CURRENCY(unit))


def fold_plural(unit: str) -> str:
    """Returns the same string for `year` and `years`, but not for `m` and `ms`."""
    return unit.removesuffix("s") if len(unit) > 2 else unit


def is_number(string: str) -> bool:
    """Accepts either decimal mark, and no unit but a currency sign."""
    quantity = parse_quantity(string)
    return quantity is not None and (not quantity.unit or is_currency(quantity.unit))


def count_decimal_marks(quantities: Iterable[Quantity]) -> dict[str, int]:
    """Counts the cells that only a decimal point can read, and those that only a comma can."""
    marks = [min(quantity.readings) for quantity in quantities if len(quantity.readings) == 1]
    return {mark: marks.count(mark) for mark in ".,"}


def get_default_mark(delimiter: str) -> str:
    return "," if delimiter == ";" else "."


def resolve_quantity(quantity: Quantity, format: ColumnFormat, delimiter: str) -> float | None:
    """Returns the cell's value under a saved `format`, or None if that leaves it ambiguous."""
    if not quantity.is_ambiguous:
        return next(iter(quantity.readings.values()))
    (separator,), mark = quantity.separators, format.decimal_mark
    default_mark = get_default_mark(delimiter)
    if separator == mark or (mark and separator == format.thousands_mark) or mark == default_mark:
        return quantity.readings[mark]
    # Training never had this separator, so only the file's own convention can explain it.
    if separator == default_mark and mark != ",":
        return quantity.readings[default_mark]
    return None


def parse_duration(string: str) -> float | None:
    """Returns the seconds of `2 days`, `0 days 01:56:41` or `9:30 PM`; None for other cells."""
    if not (match := _DURATION.fullmatch(string)):
        return None
    hours = int(match["hours"] or 0)
    if match["meridiem"]:
        hours = hours % 12 + 12 * (match["meridiem"].lower() == "pm")
    seconds = 3600 * hours + 60 * int(match["minutes"] or 0) + float(match["seconds"] or 0)
    return 86_400 * int(match["days"] or 0) + (-seconds if match["sign"] == "-" else seconds)


def format_number(value: float) -> str:
    """Returns the shortest string that reads back as `value`; empty for NaN."""
    return repr(float(value)).removesuffix(".0") if value == value else ""


def escape_formula(string: str) -> str:
    """Prefixes an apostrophe, so that a spreadsheet shows the cell and does not run it."""
    is_formula = string.lstrip("'").startswith(_FORMULA_PREFIXES) and len(string) > 1
    is_plain_number = is_formula and re.fullmatch(r"[+-][\d.,]+(?:[eE][+-]?\d+)?", string)
    return f"'{string}" if is_formula and not is_plain_number else string


def unescape_formula(string: str) -> str:
    return string[1:] if string[:1] == "'" and escape_formula(string[1:]) == string else string
