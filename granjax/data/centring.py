"""Centres and scales numbers in float64, so that float32 keeps their differences."""

import dataclasses

import numpy as np

from granjax._utils.arrays import Matrix, is_sparse, slice_rows, to_dense
from granjax.data.statistics import ColumnStatistics
from granjax.distributed.collectives import all_gather_rows

MAX_MAGNITUDE = 1e30  # leaves float32 capacity for sums
_SAMPLE_ROWS, _COLUMNS_PER_BLOCK, _BLOCK_CELLS = 1024, 512, 2**16


def _compute_lower_median(rows: np.ndarray) -> np.ndarray:
    """Returns each row's lower median, ignoring NaN; 0 if there is no value."""
    middle = np.maximum((rows == rows).sum(axis=1) - 1, 0) // 2
    return np.nan_to_num(np.sort(rows, axis=1)[np.arange(len(rows)), middle])


def _fit_centres_and_units(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Uses each column's distinct values, where a sentinel counts once, however common."""
    distinct = sample.T.copy()
    distinct[np.isinf(distinct)] = np.nan
    distinct.sort(axis=1)
    distinct[:, 1:][distinct[:, 1:] == distinct[:, :-1]] = np.nan
    centres = _compute_lower_median(distinct)
    distances = abs(distinct - centres[:, None])
    spreads = _compute_lower_median(np.where(distances > 0, distances, np.nan))
    # A power of two rounds nothing, and near 0 centring would only cost small values digits.
    units = 2 ** np.floor(np.log2(np.where(spreads > 0, spreads, 1)))
    return np.where(abs(centres) > 4 * spreads, centres, 0), units


@dataclasses.dataclass(frozen=True)
class Centring:
    """Each field has one element for each numeric column."""

    column_indices: np.ndarray
    centres: np.ndarray
    units: np.ndarray
    is_presence_only: np.ndarray  # had only the centre and missing values; becomes 1 and 0

    @classmethod
    def fit(cls, values: Matrix, indices: np.ndarray, statistics: ColumnStatistics) -> "Centring":
        extremes = np.array([statistics.minimum[indices], statistics.maximum[indices]])
        sample = values[:: 1 + values.shape[0] // _SAMPLE_ROWS]
        sample = sample.tocsc() if is_sparse(sample) else sample
        centres, units = np.empty((2, len(indices)))
        for block in slice_rows(len(indices), _COLUMNS_PER_BLOCK):
            rows = all_gather_rows(to_dense(sample[:, indices[block]]).astype(float))
            centres[block], units[block] = _fit_centres_and_units(
                np.vstack([rows, extremes[:, block]])
            )
        return cls(indices, centres, units, statistics.is_presence_only[indices])

    def apply(self, values: Matrix, out: np.ndarray) -> None:
        """Writes the scaled columns of `[n, d]` values to `out`."""
        if not len(indices := self.column_indices):
            return
        has_all_columns = len(indices) == values.shape[1]
        presence_indices = self.is_presence_only.nonzero()[0]
        with np.errstate(over="ignore"):
            for rows in slice_rows(len(out), 1 + _BLOCK_CELLS // len(indices)):
                scaled = (
                    to_dense(values[rows] if has_all_columns else values[rows][:, indices])
                    - self.centres
                )
                scaled /= self.units
                if len(presence_indices):
                    scaled[:, presence_indices] = scaled[:, presence_indices] == 0
                np.maximum(
                    np.minimum(scaled, MAX_MAGNITUDE, out=scaled), -MAX_MAGNITUDE, out=out[rows]
                )
