"""Parses date strings to seconds since 1970, and formats them."""

import datetime
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day first", "month first", "year first"
AMBIGUOUS = "ambiguous"
SECONDS_PER_DAY = 86_400.0
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# As seconds, smaller numbers lie within three years of 1970, as 20210601 and Excel serials do.
# Larger ones lie after 2286, as milliseconds do.
MIN_TIMESTAMP, MAX_TIMESTAMP = 1e8, 1e10
_MAX_DATE = 2.6e11  # after 9999-12-31
_MAX_YEARS_AHEAD = 20
_MIN_DAY_RANGE = 27  # from the 1st to the 28th

_MONTH = rf"(?:{'|'.join([*MONTH_NAMES, 'sept', *(name[:3] for name in MONTH_NAMES)])})"
_ORDINAL = r"(?:(?:st|nd|rd|th)(?:[ ]of)?)?"
# In hours: the zones of RFC 2822, and a few others that have one meaning.
_ZONE_OFFSETS: dict[str, float] = {
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
}
_ZONE_OFFSETS |= {"PDT": -7, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_DATE = re.compile(
    rf"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    (?: (\d{{4}}|\d\d?) ([-/.]) (\d\d?) \2 (\d{{4}}|\d\d?)
      | (?P<day>\d\d?) {_ORDINAL} [-/. ]? (?P<month>{_MONTH}) \.?,?[-/ ]? (?P<year>\d{{4}}|\d\d)
      | (?P<month_2>{_MONTH}) \.?[-/ ] (?P<day_2>\d\d?) {_ORDINAL} ,?[-/ ] (?P<year_2>\d{{4}}|\d\d)
      | (?P<year_3>\d{{4}}) [-/. ] (?P<month_3>{_MONTH}) [-/. ] (?P<day_3>\d\d?) )
    (?: (?:,?\ +(?:at\ )?|[T:]) (?P<hour>\d\d?)
        (?:[:.] (?P<minute>\d\d) (?:[:.] (?P<second>\d\d(?:[.,]\d+)?))?)? \ ?(?P<meridiem>[ap]m)? )?
    (?:\ ?(?:Z|UTC|GMT) | (?(minute) \ (?P<zone>(?-i:[A-Z]{{3,5}})) ))?
    (?(hour) \ ?(?:(?P<offset>[+-]\d\d?) :? (?P<offset_minutes>\d\d)? (?:\ UTC)?)?)""",
    re.IGNORECASE | re.VERBOSE,
)
_FIELD_INDICES = {YEAR_FIRST: (0, 1, 2), DAY_FIRST: (2, 1, 0), MONTH_FIRST: (2, 0, 1)}


class DateFields(NamedTuple):
    """A date cell whose three numbers may still need an order and a century."""

    numbers: tuple[int, int, int]
    order: str  # empty unless the cell's own syntax fixes it
    has_short_year: bool
    seconds: float  # after midnight UTC; NaN for an impossible time or an unknown time zone

    def get_year(self, order: str) -> int:
        return self.numbers[_FIELD_INDICES[self.order or order or DAY_FIRST][0]]


def _parse_time(match: re.Match[str]) -> float:
    hour, minute = int(match["hour"] or 0), int(match["minute"] or 0)
    second = float((match["second"] or "0").replace(",", "."))
    if hour > (12 if match["meridiem"] else 24) or minute > 59 or second >= 61:
        return np.nan
    if match["meridiem"]:
        hour = hour % 12 + 12 * (match["meridiem"].lower() == "pm")
    if offset := match["offset"]:
        minute -= 60 * int(offset) + int(offset[0] + (match["offset_minutes"] or "0"))
    zone_offset = _ZONE_OFFSETS.get(match["zone"], np.nan) if match["zone"] else 0
    return 3600 * (hour - zone_offset) + 60 * minute + second


def split_date(string: str) -> DateFields | None:
    """Returns None unless `string` has the syntax of a date."""
    if not (match := _DATE.fullmatch(string)):
        return None
    first, separator, second, third = match.group(1, 2, 3, 4)
    if first is None:
        day, name, year = (
            match[key] or match[f"{key}_2"] or match[f"{key}_3"] for key in ("day", "month", "year")
        )
        month = 1 + [month[:3] for month in MONTH_NAMES].index(name[:3].lower())
        return DateFields(
            (int(year), month, int(day)), YEAR_FIRST, len(year) < 4, _parse_time(match)
        )
    has_short_year = len(first) < 4 and len(third) < 4
    # 1.2.10 is a version and 1-2-10 a score, but 01.02.10 and 1/2/10 are dates.
    is_padded = len(first + second + third) == 6 or (separator == "/" and len(third) == 2)
    if (has_short_year and not is_padded) or len(first + third) == 8:
        return None
    numbers, order = (int(first), int(second), int(third)), YEAR_FIRST if len(first) == 4 else ""
    return DateFields(numbers, order, has_short_year, _parse_time(match))


def is_date(string: str) -> bool:
    return split_date(string) is not None


def _infer_year_position(first: np.ndarray, months: np.ndarray, third: np.ndarray) -> str:
    """Tells dd/mm/yy from yy/mm/dd by distinct dates that fit both. The former is the default."""
    date_count, first_range = len(first), np.ptp(first)
    # Days of the month have a narrow range only by chance, or by a schedule.
    if first_range >= _MIN_DAY_RANGE or ((first_range + 1) / 31) ** date_count > 1e-4:
        return DAY_FIRST
    if np.ptp(third) >= _MIN_DAY_RANGE:
        return YEAR_FIRST
    is_monthly = len(set(zip(months, third, strict=True))) == date_count
    # Years are consecutive, unlike the 1st and the 15th. Days within one month are too.
    if is_monthly or len(set(first)) <= first_range or len(set(months)) == 1:
        return DAY_FIRST
    return YEAR_FIRST if np.ptp(third) == 0 and first.min() > 12 else AMBIGUOUS


def infer_date_order(dates: Sequence[DateFields]) -> str:
    """Returns the order of the `dates` whose syntax fixes none; empty if there are none such."""
    if not (unordered := {date.numbers: date for date in dates if not date.order}):
        return ""
    first, second, third = np.transpose(list(unordered))
    if all(np.isfinite(resolve_date(date, YEAR_FIRST, 2099) or 0) for date in unordered.values()):
        if np.sum((first > 31) | (first == 0)) >= min(2, len(first)):  # one may be a typo
            return YEAR_FIRST
        if first.max() > 12:
            return _infer_year_position(first, second, third)
    day_first_count, month_first_count = np.sum(first > 12), np.sum(second > 12)
    if not day_first_count + month_first_count:
        return AMBIGUOUS
    return DAY_FIRST if day_first_count >= month_first_count else MONTH_FIRST


def infer_max_year(dates: Sequence[DateFields], order: str) -> int | None:
    """Returns the end of the century in which the two-digit years lie closest together."""
    years = np.unique([date.get_year(order) for date in dates if date.has_short_year])
    if not len(years):
        return None
    this_year = datetime.date.today().year
    years = np.sort(this_year - (this_year - years) % 100)
    # The last of the widest intervals is selected, so that a full century ends today.
    intervals = np.diff(years, append=years[0] + 100)
    intervals[:-1][years[:-1] + 100 > this_year + _MAX_YEARS_AHEAD] = 0
    last = len(years) - 1 - intervals[::-1].argmax()
    return int(years[last] + 100 * (last < len(years) - 1) + intervals[last] // 2)


def resolve_date(date: DateFields, order: str, max_year: int) -> float | None:
    """Returns the seconds since 1970; NaN for an impossible date, and None for an ambiguous one."""
    if (order := date.order or order) in ("", AMBIGUOUS):
        first, second, _ = date.numbers
        if (first <= 12 >= second and first != second) or (order and date.has_short_year):
            return None
        order = DAY_FIRST if first > 12 else MONTH_FIRST
    year, month, day = (date.numbers[index] for index in _FIELD_INDICES[order])
    if date.has_short_year:
        year = max_year - (max_year - year) % 100
    try:
        day_count = (datetime.date(year, month, day) - datetime.date(1970, 1, 1)).days
    except ValueError:
        return np.nan
    return day_count * SECONDS_PER_DAY + date.seconds


def are_plausible_seconds(numbers: np.ndarray, has_early_times: bool = False) -> np.ndarray:
    """Returns whether each number can stand for a date as seconds since 1970."""
    magnitudes = np.fmin(abs(numbers), _MAX_DATE)
    is_midnight = (magnitudes % SECONDS_PER_DAY == 0) & (magnitudes < _MAX_DATE)
    return is_midnight | (
        (magnitudes < MAX_TIMESTAMP) & (has_early_times | (magnitudes >= MIN_TIMESTAMP))
    )


def to_datetime64(seconds: Any) -> np.ndarray:
    """Converts seconds since 1970, with NaT for NaN."""
    integer_seconds = np.floor(seconds)
    microseconds = np.asarray(np.round((seconds - integer_seconds) * 1e6)).astype("timedelta64[us]")
    return np.asarray(integer_seconds).astype("datetime64[s]") + microseconds


def format_dates(seconds: np.ndarray) -> list[str]:
    """Returns ISO 8601 strings with as much of the time as each needs; empty for NaN."""
    strings = np.datetime_as_string(to_datetime64(seconds), "auto").tolist()
    return [string.replace("NaT", "") for string in strings]


def extract_calendar_field(seconds: Any, field: str) -> Any:
    """Returns the "hour", the "weekday" (Monday is 0) or the "month" (January is 0), in UTC.

    Only arithmetic operators are used, so `seconds` may be a NumPy array or an ONNX tensor.
    """
    days = seconds // SECONDS_PER_DAY
    if field == "hour":
        return seconds // 3600 % 24
    if field == "weekday":
        return (days + 3) % 7
    # Years start in March here, so that a leap day comes last. 400 years have 146,097 days.
    day_of_era = (days + 719_468) % 146_097
    year = (day_of_era - day_of_era // 1460 + day_of_era // 36_524 - day_of_era // 146_096) // 365
    day_of_year = day_of_era - (year * 365 + year // 4 - year // 100)
    return ((day_of_year * 5 + 2) // 153 + 2) % 12
