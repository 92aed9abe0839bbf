"""An encoded `Table` → float64 numbers and indicators, for the discretizers and C-Mantec."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import scipy.sparse as sp

from granjax._utils.arrays import Matrix, is_sparse
from granjax.data.categories import Categories, PicklesFieldsOnly
from granjax.data.dates import SECONDS_PER_DAY, to_datetime64
from granjax.data.encoder import ColumnEncoder, fit_categories
from granjax.data.schema import infer_schema
from granjax.data.table import Table
from granjax.distributed.collectives import all_gather

MAX_CATEGORIES = 256  # of a column; only the commonest get an indicator
# Numeric types are encoded alike, and this many rows tell which columns may be ids.
_STATISTICS_ROWS = 64
_DATE_STEPS = (SECONDS_PER_DAY, 60.0, 1.0, 1e-3, 1e-6)


def _find_date_step(seconds: np.ndarray) -> float:
    """Returns the coarsest step that all the dates lie on."""
    seconds, finest = seconds[~np.isnan(seconds)], _DATE_STEPS[-1]
    steps = (
        step
        for step in _DATE_STEPS
        if np.all(abs(seconds - np.round(seconds / step) * step) < finest / 2)
    )
    return min(all_gather(next(steps, finest)))


@dataclasses.dataclass(frozen=True)
class OneHotLayout(PicklesFieldsOnly):
    """A number, a date or an ordered category is one feature, and a category one for each index.

    A binary category is one feature. So is an unused column, which is always 0.
    """

    columns: ColumnEncoder
    date_steps: dict[int, float]  # in seconds, by column index

    @classmethod
    def fit_encode(
        cls, table: Table, column_kinds: Mapping[str | int, str] | None
    ) -> tuple["OneHotLayout", Table]:
        """Returns the layout, and `table` through its `columns`."""
        schema, table, _ = infer_schema(table, column_kinds, _STATISTICS_ROWS)
        categories = dict.fromkeys(schema.find_columns("id"), Categories([]))
        for index in schema.find_columns("category", "tags", "text", "vector"):
            is_text = schema.column_types[index] in ("text", "vector")
            limits = {"max_count": MAX_CATEGORIES} | ({"max_singleton_count": 0} if is_text else {})
            fitted = fit_categories(schema, table, index, **limits)
            if not fitted.values:
                fitted = Categories([])
                if is_text:
                    content = "free text" if schema.column_types[index] == "text" else "a vector"
                    warnings.warn(
                        f"column {schema.names[index]!r} is {content}, and is not used",
                        stacklevel=2,
                    )
            # A binary category would give a missing value no indicator.
            is_complete = fitted.is_complete and not (
                is_text or (fitted.is_binary and fitted.has_missing)
            )
            categories[index] = dataclasses.replace(fitted, is_complete=is_complete)
        for index, format in schema.formats.items():
            for token in format.missing_tokens:
                warnings.warn(
                    f"{token!r} in column {schema.names[index]!r} is read as a missing value",
                    stacklevel=2,
                )
        steps = {i: _find_date_step(table.get_numbers(i)) for i in schema.find_columns("date")}
        columns = ColumnEncoder(schema, categories)
        return cls(columns, steps), columns.encode(table)

    @property
    def names(self) -> list[str]:
        return self.columns.schema.names

    @property
    def categories(self) -> Mapping[int, Categories]:
        return self.columns.nominal_categories

    def get_levels(self, index: int) -> Sequence[str]:
        """Returns the values of an ordered category, and nothing for another column."""
        is_ordered = index in self.columns.categories and index not in self.categories
        return self.columns.categories[index].values if is_ordered else ()

    def is_binary(self, index: int) -> bool:
        return len(self.categories[index].values) == self.categories[index].index_count == 2

    def get_indicator_values(self, index: int) -> Sequence[str | None]:
        """Returns the value of each of a column's indicators, with None for a missing value."""
        if not (categories := self.categories.get(index)):
            return []
        if self.is_binary(index):
            return categories.values[1:]
        return [*categories.values, *[None] * categories.has_missing]

    @functools.cached_property
    def sources(self) -> np.ndarray:
        """`[features]`: each one's column index."""
        counts = np.ones(len(self.names), int)
        for index in self.categories:
            counts[index] = max(len(self.get_indicator_values(index)), 1)
        return np.repeat(np.arange(len(counts)), counts)

    @property
    def is_nominal(self) -> np.ndarray:
        """`[features]`: whether each is an indicator."""
        return np.isin(self.sources, list(self.categories))

    @property
    def unused_indices(self) -> list[int]:
        """The columns of ids and of free text."""
        return [
            index for index, categories in self.categories.items() if not categories.index_count
        ]

    def get_feature_names(self, column_names: Sequence[str] | None = None) -> list[str]:
        return [
            feature_name
            for index, name in enumerate(self.names if column_names is None else column_names)
            for feature_name in [
                f"{name}={'?' if v is None else v}" for v in self.get_indicator_values(index)
            ]
            or [name]
        ]

    def expand(self, table: Table) -> Matrix:
        """Returns `[n, features]`, sparse if the table is, with NaN where a number is missing."""
        if not self.categories:
            return table.values
        sparse, blocks, start = is_sparse(table.values), [], 0
        values = sp.csc_array(table.values) if sparse else table.values
        for index, categories in self.categories.items():
            codes = table.get_numbers(index)[:, None]
            if self.is_binary(index):
                block = np.where(codes < 0, np.nan, codes)
            else:
                block = codes == np.arange(max(categories.index_count, 1))
            blocks += [values[:, start:index], sp.csc_array(block) if sparse else block]
            start = index + 1
        blocks.append(values[:, start:])
        return (
            sp.hstack(blocks, format="csr", dtype=float)
            if sparse
            else np.hstack(blocks, dtype=float)
        )

    def collapse(self, features: np.ndarray) -> np.ndarray:
        """Returns `[n, d]`: each category's index by its indicators, and each date on its step."""
        values = features[:, np.searchsorted(self.sources, np.arange(len(self.names)))]
        for index, categories in self.columns.categories.items():
            block, count = features[:, self.sources == index], len(categories.values)
            if index not in self.categories or self.is_binary(index):
                codes = np.floor(block[:, 0] + 0.5).clip(0, count - 1)
            else:
                codes = block.argmax(axis=1)
            values[:, index] = np.where(codes < count, codes, np.nan)
        for index, step in self.date_steps.items():
            values[:, index] = np.round(values[:, index] / step) * step
        return values

    def format_output(self, values: np.ndarray) -> np.ndarray | pd.DataFrame:
        """Returns collapsed `values`, as a data frame if there are categories or dates."""
        if not (self.columns.categories or self.date_steps):
            return values
        frame = pd.DataFrame(values, columns=self.names)
        for index, categories in self.columns.categories.items():
            codes, is_ordered = (
                np.nan_to_num(values[:, index], nan=-1).astype(int),
                index not in self.categories,
            )
            frame.isetitem(index, pd.Categorical.from_codes(codes, categories.values, is_ordered))
        for index in self.date_steps:
            frame.isetitem(index, to_datetime64(values[:, index]))
        return frame
