"""Numbers, dates and sums as the names of bits show them."""

import collections
import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from granjax.data.dates import format_dates
from granjax.data.numbers import format_number
from granjax.estimators.bits.one_hot import OneHotLayout

_MAX_DIGITS = 20
_OPERATOR_WORDS = {"<=": "le", ">=": "ge", "!=": "ne", "==": "eq", "<": "lt", ">": "gt", "=": "eq"}
_OPERATOR = re.compile("|".join(_OPERATOR_WORDS))
# XGBoost rejects brackets, LightGBM JSON's syntax, and whitespace or escapes corrupt their files.
_UNSAFE_CHARACTER = re.compile(r'[][{}",:\\\s\x00-\x1f]')


def round_to_shortest(value: float, tolerance: float) -> float:
    """Returns the number with the fewest decimals within `tolerance` of `value`."""
    if not tolerance > 0:
        return value
    finest = math.ceil(-math.log10(tolerance))
    coarsest = max(finest - _MAX_DIGITS, -math.ceil(math.log10(abs(value) + tolerance)))
    rounded = (round(value, decimals) for decimals in range(coarsest, finest + 1))
    return (
        next((candidate for candidate in rounded if abs(candidate - value) <= tolerance), value)
        + 0.0
    )


def format_cut(cut: float, layout: OneHotLayout, index: int, is_lower_bound: bool = True) -> str:
    """Formats a cut of column `index`. Between two levels, a lower bound is the upper level."""
    if levels := layout.get_levels(index):
        return levels[
            min(max(math.ceil(cut) if is_lower_bound else math.floor(cut), 0), len(levels) - 1)
        ]
    return format_dates(np.array([cut]))[0] if index in layout.date_steps else format_number(cut)


def format_sum(terms: Sequence[tuple[float, str]], threshold: float) -> str:
    """Formats weighted terms and a threshold, such as `lat-0.96*lon>=111.9`."""
    expression = "".join(
        ("-" if weight < 0 else "+")
        + (term if abs(weight) == 1 and term[0] != "(" else f"{format_number(abs(weight))}*{term}")
        for weight, term in terms
    )
    return f"{expression.removeprefix('+') or 0}>={format_number(threshold)}"


def make_safe_names(names: Iterable[str]) -> list[str]:
    """Returns distinct names that XGBoost and LightGBM accept, such as `age_ge_41.5`."""
    spelled = (_OPERATOR.sub(lambda match: f"_{_OPERATOR_WORDS[match[0]]}_", n) for n in names)
    safe_names = [_UNSAFE_CHARACTER.sub("_", name) or "_" for name in spelled]
    reserved_names, suffixes = set(safe_names), collections.Counter[str]()
    for index, name in enumerate(safe_names):
        suffixes[name] += 1
        if suffixes[name] > 1:
            while f"{name}_{suffixes[name]}" in reserved_names:
                suffixes[name] += 1
            safe_names[index] = f"{name}_{suffixes[name]}"
    return safe_names
