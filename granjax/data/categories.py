"""The categories of one column, and which spellings are the same category."""

import collections
import contextlib
import dataclasses
import datetime
import decimal
import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from granjax.data.column_types import MAX_SINGLETON_COUNT
from granjax.data.numbers import BOOLEAN_FAMILIES, BOOLEAN_LITERALS, BOOLEANS, MISSING_TOKENS
from granjax.distributed.collectives import all_gather

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:$|[ t])")


class PicklesFieldsOnly:
    """Keeps a dataclass's cached lookup tables out of pickles."""

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]


def fold_case(string: str) -> str:
    """Returns the same string for Paris and PARIS."""
    return unicodedata.normalize("NFKC", string.strip()).casefold()


def make_match_key(string: str, is_boolean: bool = False) -> str | decimal.Decimal:
    """As `fold_case`, and equal too for spellings of one Boolean, number or ISO 8601 date."""
    folded = fold_case(string)
    if folded in (BOOLEANS if is_boolean else BOOLEAN_LITERALS):
        return decimal.Decimal(BOOLEANS[folded])
    if _ISO_DATE.match(folded):
        with contextlib.suppress(ValueError, OverflowError):
            date = datetime.datetime.fromisoformat(folded.upper())
            return str(date.replace(tzinfo=date.tzinfo or datetime.UTC).astimezone(datetime.UTC))
    with contextlib.suppress(decimal.InvalidOperation):
        if (number := decimal.Decimal(folded)).is_finite():  # a float would merge long ids
            return number
    return folded


@dataclasses.dataclass(frozen=True)
class Categories(PicklesFieldsOnly):
    """The values that have an index.

    Attributes:
      values: sorted, or in their declared order.
      has_missing: whether a missing value has the index after theirs.
      is_complete: whether `values` has every value of the training column.
    """

    values: list[str]
    has_missing: bool = False
    is_complete: bool = False

    @classmethod
    def fit(
        cls,
        counts: Iterable[tuple[str, int]],
        missing_tokens: Iterable[str] = MISSING_TOKENS,
        *,
        max_count: int | None = None,
        max_singleton_count: int = MAX_SINGLETON_COUNT,
    ) -> "Categories":
        """Keeps up to `max_count` of the most frequent values, from each spelling's row count.

        Values that occur once may identify a person, so they are kept only where they are few.
        """
        spellings: dict[str, str] = {}
        totals: collections.Counter[str] = collections.Counter()
        missing_tokens, has_missing = set(missing_tokens), False
        for host_counts in all_gather(list(counts)):
            for string, count in host_counts:
                if string in missing_tokens:
                    has_missing = True
                    continue
                key = fold_case(string)
                spellings[key] = min(string, spellings.get(key, string))
                totals[key] += count
        min_count = 1 + (list(totals.values()).count(1) > max_singleton_count)
        ranked = sorted(totals, key=lambda key: (-totals[key], key))[:max_count]
        keys = sorted(key for key in ranked if totals[key] >= min_count)
        return cls([spellings[key] for key in keys], has_missing, len(keys) == len(totals))

    @property
    def is_binary(self) -> bool:
        return len(self.values) == 2 and self.is_complete

    @property
    def index_count(self) -> int:
        return len(self.values) + self.has_missing

    @property
    def missing_index(self) -> int:
        return len(self.values) if self.has_missing and not self.is_binary else -1

    @functools.cached_property
    def is_boolean(self) -> bool:
        """Whether one value means no and one yes, so that their other spellings match too."""
        words = [word for word in map(fold_case, self.values) if word in BOOLEANS]
        is_one_family = any(family.issuperset(words) for family in BOOLEAN_FAMILIES)
        has_both = sorted(BOOLEANS[word] for word in words) == [0, 1]
        return has_both and (len(self.values) == 2 or is_one_family)

    @functools.cached_property
    def _indices(self) -> dict[str | decimal.Decimal, int]:
        """By exact spelling, and by match key."""
        keys = {make_match_key(value, self.is_boolean): i for i, value in enumerate(self.values)}
        return keys | {value: index for index, value in enumerate(self.values)}

    @functools.cached_property
    def has_numbers(self) -> bool:
        return not all(isinstance(key, str) for key in self._indices)

    def find_indices(self, strings: Sequence[str]) -> np.ndarray:
        """Returns each string's index: `missing_index` if it is missing, and -1 if it is unseen."""
        lookup, indices = self._indices, []
        for string in strings:
            index = (
                lookup[string]
                if string in lookup
                else lookup.get(make_match_key(string, self.is_boolean), -1)
            )
            indices.append(self.missing_index if index < 0 and string in MISSING_TOKENS else index)
        return np.array(indices, np.int32)
