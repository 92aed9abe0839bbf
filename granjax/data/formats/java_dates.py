"""Dates in the patterns of Java's `SimpleDateFormat`, which ARFF headers declare."""

import datetime
import re

from granjax.data.dates import MONTH_NAMES, WEEKDAY_NAMES

_NUMBER_LETTERS = "yMLdDHkKhmsSu"
_TIME_ZONE_PATTERN = r"(?:GMT|UTC)?[+-]\d\d?(?::?\d\d)?|GMT|UTC|Z"
_HOUR_RANGES = {"H": range(24), "k": range(1, 25), "K": range(12), "h": range(1, 13)}
# A two-digit year is in the 100 years that began this many years ago.
_CENTURY_START_YEARS_AGO = 80


def _build_name_pattern(names: tuple[str, ...]) -> str:
    return "|".join([*names, *(name[:3] for name in names)])


def _is_numeric_field(token: str) -> bool:
    return token[0] in _NUMBER_LETTERS and not (token[0] in "ML" and len(token) > 2)


def _build_field_pattern(token: str, next_token: str) -> str:
    if _is_numeric_field(token):
        # The count of letters matters only where it separates two numbers, as in yyyyMMdd.
        return rf"\d{{{len(token)}}}" if _is_numeric_field(next_token) else r"\d+"
    for letters, regex in (
        ("ML", _build_name_pattern(MONTH_NAMES)),
        ("E", _build_name_pattern(WEEKDAY_NAMES)),
        ("a", "AM|PM"),
        ("G", "AD"),
        ("zZX", _TIME_ZONE_PATTERN),
    ):
        if token[0] in letters:
            return regex
    raise ValueError(f"the date field {token!r} is not supported; use ISO 8601 dates")


def _parse_time_zone(text: str) -> datetime.tzinfo:
    offset = re.search(r"([+-])(\d\d?):?(\d\d)?$", text)
    if not offset:
        return datetime.UTC
    delta = datetime.timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
    return datetime.timezone(-delta if offset[1] == "-" else delta)


def _parse_hour(fields: dict[str, str]) -> int:
    for letter, hour_range in _HOUR_RANGES.items():
        if letter in fields:
            if (hour := int(fields[letter])) not in hour_range:
                raise ValueError(f"hour {hour} is out of range for the field {letter!r}")
            if len(hour_range) == 24:
                return hour % 24
            return hour % 12 + 12 * (fields.get("a", "").upper() == "PM")
    return 0


class DatePattern:
    """A compiled date pattern. Fields that it omits default to 1970-01-01 00:00 UTC.

    >>> DatePattern("d MMMM yyyy h:mm a").parse("2 January 1970 1:00 PM").isoformat()
    '1970-01-02T13:00:00+00:00'
    """

    def __init__(self, pattern: str) -> None:
        tokens = [match[0] for match in re.finditer(r"'(?:[^']|'')*'|([A-Za-z])\1*|.", pattern)]
        self._letters, regex_fragments = [], []
        for token, next_token in zip(tokens, [*tokens[1:], " "], strict=True):
            if token.isascii() and token.isalpha():
                self._letters.append(token[0].replace("L", "M"))
                regex_fragments.append(rf"[ \t]*({_build_field_pattern(token, next_token)})")
            else:
                literal = token[1:-1] if token[0] == "'" and len(token) > 2 else token
                regex_fragments.append(re.escape(literal.replace("''", "'")))
        self._regex = re.compile("".join(regex_fragments), re.IGNORECASE)
        self._abbreviates_year = not {"y", "yy"}.isdisjoint(tokens)

    def _parse_year(self, text: str, month: int, day: int) -> int:
        if not (self._abbreviates_year and len(text) == 2):
            return int(text)
        today = datetime.date.today()
        start = today.year - _CENTURY_START_YEARS_AGO
        year = start + (int(text) - start) % 100
        return year + 100 * ((year, month, day) < (start, today.month, today.day))

    def parse(self, text: str) -> datetime.datetime:
        if not (match := self._regex.fullmatch(text)):
            raise ValueError(f"{text!r} does not match the date pattern")
        fields = dict(zip(self._letters, match.groups(), strict=True))
        name, day = fields.get("M", "1").lower(), int(fields.get("d", 1))
        month = int(name) if name.isdigit() else 1 + [m[:3] for m in MONTH_NAMES].index(name[:3])
        year = self._parse_year(fields.get("y", "1970"), month, day)
        if "D" in fields:
            date = datetime.date(year, 1, 1) + datetime.timedelta(int(fields["D"]) - 1)
            if date.year != year:
                raise ValueError(f"day {fields['D']} is out of range for the year {year}")
            month, day = date.month, date.day
        minute, second, millisecond = (int(fields.get(letter, 0)) for letter in "msS")
        zone = _parse_time_zone(next((fields[letter] for letter in "zZX" if letter in fields), ""))
        return datetime.datetime(
            year, month, day, _parse_hour(fields), minute, second, 1000 * millisecond, zone
        )
