"""The encoder that all estimators and the ONNX export share: any input → numbers and indices."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np

from granjax.data.categories import Categories, PicklesFieldsOnly
from granjax.data.numbers import MISSING_TOKENS, is_number
from granjax.data.schema import Schema
from granjax.data.table import Table

# This many distinct values, all unseen in training, indicate the wrong column.
MIN_UNSEEN_VALUE_COUNT = 20


def fit_categories(schema: Schema, table: Table, index: int, **limits: int) -> Categories:
    """Fits the categories of a string column. `limits` are those of `Categories.fit`."""
    format, counts = schema.formats[index], table.count_strings(index)
    missing_tokens = ("", "?") if format.value_type == "category" else MISSING_TOKENS
    if format.is_ordered:
        is_complete = Categories.fit(counts, missing_tokens).is_complete
        return Categories(list(format.levels), is_complete=is_complete)
    return Categories.fit(counts, missing_tokens, **limits)


@dataclasses.dataclass(frozen=True)
class ColumnEncoder(PicklesFieldsOnly):
    """A schema, and the categories of its category columns by column index."""

    schema: Schema
    categories: dict[int, Categories]

    @functools.cached_property
    def nominal_categories(self) -> Mapping[int, Categories]:
        """The unordered categories. An ordered category is encoded as a number: its rank."""
        formats = self.schema.formats
        return {
            i: categories
            for i, categories in sorted(self.categories.items())
            if not formats[i].is_ordered
        }

    def encode(self, table: Table) -> Table:
        """Parses `table`, and puts each category's index into `values`.

        An unseen category is -1, or NaN in an ordered column.
        """
        table = self.schema.parse(table)
        columns = {index: self._find_indices(table, index) for index in self.categories}
        return table.replace_values(columns) if columns else table

    def _find_indices(self, table: Table, index: int) -> np.ndarray:
        categories = self.categories[index]
        if not categories.index_count:
            return np.full(table.row_count, -1)
        strings, codes = table.factorize(index)
        indices = categories.find_indices(strings)
        is_all_unseen = not np.any((indices >= 0) & (indices < len(categories.values)))
        if is_all_unseen and categories.is_complete and categories.index_count > 1:
            self._validate_unseen([s for s in strings if s not in MISSING_TOKENS], index)
        is_nominal = index in self.nominal_categories
        return (indices if is_nominal else np.where(indices < 0, np.nan, indices))[codes]

    def _validate_unseen(self, strings: list[str], index: int) -> None:
        categories, name = self.categories[index], self.schema.names[index]
        if strings and not categories.has_numbers and all(map(is_number, strings)):
            raise ValueError(f"column {name!r} held words in training, but has {strings[0]!r}")
        if len(strings) >= MIN_UNSEEN_VALUE_COUNT:
            raise ValueError(
                f"column {name!r} has {len(strings):,} values, such as {strings[0][:40]!r}, and "
                f"training saw none of them, but others such as {categories.values[0][:40]!r}; "
                "check the column, or fit without it"
            )
