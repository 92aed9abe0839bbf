"""Categories derived from a numeric column: its integers, or its calendar fields."""

import dataclasses

import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import to_dense
from granjax.data.dates import (
    MONTH_NAMES,
    WEEKDAY_NAMES,
    are_plausible_seconds,
    extract_calendar_field,
)
from granjax.data.numbers import format_number
from granjax.data.schema import InferredSchema
from granjax.data.table import Table
from granjax.distributed.collectives import all_gather, all_reduce

_CALENDAR_NAMES = {"hour": (), "weekday": WEEKDAY_NAMES, "month": MONTH_NAMES}
# An integer is a category if this many rows have it. The categories must cover most rows.
_MIN_ROWS_PER_VALUE, _MIN_COVERED_FRACTION = 4, 0.9
_MIN_ORDINAL_VALUES, _MAX_ORDINAL_RATIO, _MAX_TESTED_LABELS = 6, 0.7, 64


@dataclasses.dataclass(frozen=True)
class DerivedCategories:
    """The ascending `values` of a column's calendar `field`, or of the column if that is empty."""

    column_index: int
    field: str
    values: np.ndarray

    def find_indices(self, table: Table) -> np.ndarray:
        """Returns `[n]` indices into `values`, with -1 for any other value."""
        numbers = _extract_field(table.get_numbers(self.column_index), self.field)
        indices = np.minimum(self.values.searchsorted(numbers), len(self.values) - 1)
        return np.where(self.values[indices] == numbers, indices, -1)

    def format_names(self, column_name: str, levels: tuple[str, ...]) -> list[str]:
        names = _CALENDAR_NAMES.get(self.field, levels)
        prefix = f"{column_name}.{self.field}" if self.field else column_name
        return [f"{prefix}={names[int(v)] if names else format_number(v)}" for v in self.values]


def _extract_field(numbers: np.ndarray, field: str) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return extract_calendar_field(numbers.astype(float), field) if field else numbers


def _fit_values(table: Table, index: int, field: str) -> DerivedCategories | None:
    """Returns the common values of a column's `field`, if those cover most rows."""
    numbers = _extract_field(table.get_numbers(index), field)
    hosts = all_gather(np.unique(numbers[~np.isnan(numbers)], return_counts=True))
    host_values, host_counts = map(np.concatenate, zip(*hosts, strict=True))
    values, codes = np.unique(host_values, return_inverse=True)
    counts = np.bincount(codes, host_counts)
    is_common = counts >= _MIN_ROWS_PER_VALUE
    is_covered = counts[is_common].sum() >= _MIN_COVERED_FRACTION * counts.sum()
    # Two integers carry no more information as categories.
    if not is_covered or is_common.sum() < (2 if field else 3):
        return None
    return DerivedCategories(index, field, values[is_common].astype(float))


def _is_ordinal(derived: DerivedCategories, table: Table, y: sp.csr_array) -> bool:
    """Returns whether the labels change smoothly from each integer to the next.

    This is von Neumann's ratio of the label rates by value, less its expectation from noise:
    about 1 for arbitrary codes, and near 0 for a measurement, which indicators would only overfit.
    """
    value_count, codes = len(derived.values), derived.find_indices(table)
    if value_count < _MIN_ORDINAL_VALUES:
        return False
    rows = np.flatnonzero(codes >= 0)
    membership = sp.csr_array((np.ones(len(rows)), (codes[rows], rows)), (value_count, len(codes)))
    sums, counts = all_reduce((to_dense(membership @ y), membership.sum(axis=1)))
    rates, mean_rates = sums / counts[:, None], sums.sum(axis=0) / counts.sum()
    variances = mean_rates * (1 - mean_rates)
    noise = (value_count - 1) * variances.sum()
    between = counts @ ((rates - mean_rates) ** 2).sum(axis=1) - noise
    pair_weights = 1 / (1 / counts[1:] + 1 / counts[:-1])
    successive = pair_weights @ (np.diff(rates, axis=0) ** 2).sum(axis=1) - noise
    expected = between * 2 * pair_weights.sum() / counts.sum()
    is_significant = between > 3 * np.sqrt(2 * (value_count - 1) * (variances**2).sum())
    return is_significant and successive < _MAX_ORDINAL_RATIO * expected


def fit_derived_categories(
    inferred: InferredSchema, indices: list[int], y: sp.csr_array
) -> list[DerivedCategories]:
    """Returns the derived categories of the numeric columns with these `indices`."""
    (schema, table, statistics), derived = inferred, []
    is_positive = sp.csr_array(y > 0, dtype=np.float32)
    supports = all_reduce(is_positive.sum(axis=0))
    is_positive = is_positive[:, np.argsort(-supports, stable=True)[:_MAX_TESTED_LABELS]]
    for index in indices:
        format = schema.formats.get(index, schema.default_format)
        is_date = may_be_date = format.value_type == "date"
        if format.accepts_dates:  # an array holds dates as seconds, but these may also be codes
            numbers = np.nan_to_num(table.get_numbers(index))
            local = are_plausible_seconds(numbers).all(), not np.any(numbers % 60)
            may_be_date, has_whole_minutes = np.all(all_gather(local), axis=0)
            is_date = may_be_date and has_whole_minutes
        if may_be_date:
            derived += [_fit_values(table, index, field) for field in _CALENDAR_NAMES]
        if not (is_date or statistics.fraction_count[index]) and statistics.nonbinary_count[index]:
            integers = _fit_values(table, index, "")
            if integers and not _is_ordinal(integers, table, is_positive):
                derived.append(integers)
    return [categories for categories in derived if categories]
