"""An encoded `Table` → the columns that the ELM and C-Mantec see, and back."""

import dataclasses

import numpy as np

from granjax._utils.arrays import slice_rows, to_dense
from granjax.data.encoder import ColumnEncoder
from granjax.data.table import Table
from granjax.discretization.elm.fitting import sample_evenly
from granjax.distributed.collectives import all_gather_rows
from granjax.estimators.bits.one_hot import OneHotLayout
from granjax.estimators.bits.scaling import (
    STRONG_COMPRESSION,
    Scaling,
    TailCompression,
    find_ranges,
    get_block_row_count,
)

_SAMPLE_ROWS, _SAMPLE_CELLS = 2048, 2**23


@dataclasses.dataclass(frozen=True)
class ScaledLayout:
    """Features are the columns of `one_hot`, and a missing indicator for each that needs one."""

    one_hot: OneHotLayout
    missing_indices: np.ndarray  # among the columns of `one_hot`
    scaling: Scaling

    @classmethod
    def fit(cls, one_hot: OneHotLayout, table: Table) -> "ScaledLayout":
        """Fits min-max scaling, which fills a missing value with the mean, block by block."""
        slices = slice_rows(table.row_count, get_block_row_count(len(one_hot.sources)))
        ranges = find_ranges(one_hot.expand(table.select_rows(rows)) for rows in slices)
        missing_indices = np.flatnonzero(ranges.missing_count)
        low, span, fill = (
            np.pad(values, (0, len(missing_indices)), constant_values=indicator_value)
            for values, indicator_value in (
                (ranges.lowest, 0),
                (ranges.highest - ranges.lowest, 1),
                (ranges.mean, 0),
            )
        )
        return cls(one_hot, missing_indices, Scaling.min_max(low, span, fill))

    @property
    def columns(self) -> ColumnEncoder:
        return self.one_hot.columns

    @property
    def sources(self) -> np.ndarray:
        """`[features]`: the table column behind each."""
        sources = self.one_hot.sources
        return np.concatenate([sources, sources[self.missing_indices]])

    @property
    def is_missing_indicator(self) -> np.ndarray:
        """`[features]`: whether each is the missing indicator of a numeric column."""
        return np.arange(len(self.sources)) >= len(self.one_hot.sources)

    @property
    def is_missing_marker(self) -> np.ndarray:
        """`[features]`: whether each is the missing indicator of a number or of a category."""
        is_marker, sources = self.is_missing_indicator, self.one_hot.sources
        column_indices = [
            index
            for index in self.one_hot.categories
            if None in self.one_hot.get_indicator_values(index)
        ]
        is_marker[np.searchsorted(sources, column_indices, "right") - 1] = True
        return is_marker

    def features(self, table: Table) -> np.ndarray:
        """Returns `[n, features]` in their own units, with NaN for missing values."""
        x = to_dense(self.one_hot.expand(table))
        return (
            np.hstack([x, np.isnan(x[:, self.missing_indices])]) if len(self.missing_indices) else x
        )

    def sample(self, table: Table) -> np.ndarray:
        """Returns the features of enough rows to show their distributions, alike on every host."""
        size = min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(self.sources))
        rows = sample_evenly(np.zeros(1, np.uint32), table.row_count, size)
        return all_gather_rows(self.features(table.select_rows(np.asarray(rows))))

    def compress_tails(
        self, sample: np.ndarray, compression: TailCompression = STRONG_COMPRESSION
    ) -> "ScaledLayout":
        return self.replace_scaling(self.scaling.compress_tails(sample, compression))

    def replace_scaling(self, scaling: Scaling) -> "ScaledLayout":
        return dataclasses.replace(self, scaling=scaling)

    def __call__(self, table: Table) -> np.ndarray:
        return self.scaling(self.features(table))

    def decode(self, scaled: np.ndarray) -> np.ndarray:
        """Returns the table values nearest to a decoder's `[n, features]` output."""
        x, indicators = np.hsplit(self.scaling.invert(scaled), [len(self.one_hot.sources)])
        x[:, self.missing_indices] = np.where(indicators >= 0.5, np.nan, x[:, self.missing_indices])
        return self.one_hot.collapse(x)
