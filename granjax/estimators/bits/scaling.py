"""Scaling for the ELM and C-Mantec: min-max, or with long tails made logarithmic.

The arithmetic is float64 up to the last step, so that timestamps keep their seconds.
"""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from granjax._utils.arrays import Matrix, safe_divide, slice_rows, to_dense
from granjax.distributed.collectives import all_gather, all_reduce
from granjax.features.min_max import MAX_SCALED_VALUE

CELLS_PER_BLOCK = 2**18
_FOLDED_ROW_LENGTH, _CACHED_CELLS = 2048, 2**15
# A column has tails if its range is this many times that of its bulk.
_TAILED_RANGE = 2.0
# It is skewed if one quartile lies this many times as far from the median as the other, and its
# range without outliers is this many times that of its bulk.
_SKEWED, _SKEWED_RANGE = 2.0, 4.0


class TailCompression(NamedTuple):
    fence: float  # the bulk ends this many interquartile ranges beyond the quartiles, after Tukey
    step: float  # each factor of e in a tail counts as this fraction of the bulk's range


STRONG_COMPRESSION = TailCompression(fence=2.0, step=0.25)
# A min-max error is mostly that of the tails, so `max_error` compresses them less.
WEAK_COMPRESSION = TailCompression(fence=3.0, step=2.0)


def get_block_row_count(column_count: int) -> int:
    return max(1, CELLS_PER_BLOCK // max(column_count, 1))


def _reduce_rows(operation: np.ufunc, block: np.ndarray, dtype: type | None = None) -> np.ndarray:
    """Reduces `[n, d]` to `[d]`. Short rows are concatenated first: NumPy has a cost per row."""
    (n, d), fold_count = block.shape, _FOLDED_ROW_LENGTH // max(block.shape[1], 1)
    if 1 < fold_count < n and block.flags.c_contiguous:
        end = n // fold_count * fold_count
        folded = operation.reduce(block[:end].reshape(-1, fold_count * d), dtype=dtype)
        block = np.vstack([folded.reshape(fold_count, d), block[end:]])
    return operation.reduce(block, dtype=dtype)


class Ranges(NamedTuple):
    """`[d]` each, over all rows; 0 for a column without a value."""

    lowest: np.ndarray
    highest: np.ndarray
    mean: np.ndarray
    missing_count: np.ndarray


def find_ranges(blocks: Iterable[Matrix]) -> Ranges:
    """Returns each column's range and mean, in the memory of one block of rows."""
    low: float | np.ndarray = np.nan
    high: float | np.ndarray = np.nan
    totals: float | np.ndarray = 0.0
    missing_count: float | np.ndarray = 0
    row_count = 0
    for block in map(to_dense, blocks):
        block = block if block.dtype.kind == "f" else block.astype(float)
        low, high = (
            np.fmin(low, _reduce_rows(np.fmin, block)),
            np.fmax(high, _reduce_rows(np.fmax, block)),
        )
        sums = _reduce_rows(np.add, block, float)
        if np.isnan(sums).any():
            sums, missing_count = (
                np.nansum(block, 0, float),
                missing_count + np.isnan(block).sum(axis=0),
            )
        totals, row_count = totals + sums, row_count + len(block)
    lows, highs = zip(*all_gather((low, high)), strict=True)
    low, high = (
        np.nan_to_num(bounds).astype(float)
        for bounds in (np.fmin.reduce(lows), np.fmax.reduce(highs))
    )
    totals, missing_count, row_count = all_reduce(
        (totals, missing_count + np.zeros(len(low), int), row_count)
    )
    return Ranges(
        low,
        high,
        (totals * safe_divide(1, row_count - missing_count)).clip(low, high),
        missing_count,
    )


def _compress(x: np.ndarray, step: float) -> np.ndarray:
    """Linear from 0 to 1, and logarithmic beyond."""
    inner = x.clip(0, 1)
    return inner + np.copysign(step * np.log1p(abs(x - inner) / step), x - inner)


def _decompress(x: np.ndarray, step: float) -> np.ndarray:
    result, is_tail = x.clip(0, 1), (x < 0) | (x > 1)
    beyond = x[is_tail] - result[is_tail]
    result[is_tail] += np.copysign(step * np.expm1(abs(beyond) / step), beyond)
    return result


def _find_tail_end(ascending: np.ndarray, low: float, high: float) -> float:
    """Returns the last value from `high` on before a jump, beyond which lie outliers."""
    tail = ascending[ascending >= high]
    return tail[np.append(tail[1:] - low > _TAILED_RANGE * (tail[:-1] - low), True).argmax()]


def _find_bulk(
    values: np.ndarray, lowest: float, highest: float, compression: TailCompression
) -> tuple[float, float, float] | None:
    """Returns the start and span of a sampled column's bulk, and its gain; None without tails.

    The gain makes the column as large as any other, outliers aside. Its extremes count once,
    however common they are: they may be sentinels, such as -999 or 0.
    """
    inner = np.sort(values[(values > lowest) & (values < highest)])
    if not len(inner):
        return None
    all_values = np.concatenate([[lowest], inner, [highest]])
    first, median, third = inner[np.arange(1, 4) * len(inner) // 4]
    spacings = np.sort(np.diff(np.unique(all_values)))
    margin = compression.fence * max(third - first, spacings[(len(spacings) - 1) // 2])
    low, high = all_values[(all_values >= first - margin) & (all_values <= third + margin)][[0, -1]]
    if not highest - lowest > _TAILED_RANGE * (high - low) > 0:
        return None
    ends = np.array(
        [-_find_tail_end(-all_values[::-1], -high, -low), _find_tail_end(all_values, low, high)]
    )
    # In a column such as an income, the rows crowd at one end of the bulk too.
    if np.ptp(ends) > _SKEWED_RANGE * (high - low):
        if third - median > _SKEWED * (median - first) and median > low:
            high = median
        elif median - first > _SKEWED * (third - median) and median < high:
            low = median
    return low, high - low, 1 / np.ptp(_compress((ends - low) / (high - low), compression.step))


@dataclasses.dataclass(frozen=True)
class Scaling:
    """`low` → 0 and `low + span` → `gain`. Arrays are `[d]`, and a constant column becomes 0."""

    low: np.ndarray
    span: np.ndarray
    gain: np.ndarray
    fill: np.ndarray  # replaces a missing value
    has_tails: np.ndarray  # values beyond the span are compressed by a logarithm
    lowest: np.ndarray
    highest: np.ndarray
    tail_step: float = STRONG_COMPRESSION.step

    @classmethod
    def min_max(cls, low: np.ndarray, span: np.ndarray, fill: np.ndarray) -> "Scaling":
        """Returns the papers' scaling."""
        return cls(low, span, np.ones(len(low)), fill, np.zeros(len(low), bool), low, low + span)

    def compress_tails(self, sample: np.ndarray, compression: TailCompression) -> "Scaling":
        """Scales each column by its bulk in the `[n, d]` sample, if its range is far wider."""
        low, span, gain, has_tails = map(np.copy, (self.low, self.span, self.gain, self.has_tails))
        for column, values in enumerate(sample.T):
            if bulk := _find_bulk(
                values.astype(float), self.lowest[column], self.highest[column], compression
            ):
                low[column], span[column], gain[column], has_tails[column] = *bulk, True
        return dataclasses.replace(
            self, low=low, span=span, gain=gain, has_tails=has_tails, tail_step=compression.step
        )

    @property
    def slope(self) -> np.ndarray:
        return self.gain * safe_divide(1, self.span)

    def select_columns(self, columns: np.ndarray | list[int]) -> "Scaling":
        fields = {name: value[columns] for name, value in vars(self).items() if np.ndim(value)}
        return dataclasses.replace(self, **fields)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """`[n, d]` → float32."""
        scaled, slope = np.empty(x.shape, np.float32), self.slope
        with np.errstate(over="ignore"):
            for rows in slice_rows(len(x), max(_CACHED_CELLS // len(slope), 1)):
                block = x[rows].astype(float)
                block -= self.low
                block *= slope
                scaled[rows] = block
            if self.has_tails.any():
                tailed = self.select_columns(self.has_tails)
                scaled[:, self.has_tails] = tailed.gain * _compress(
                    (x[:, self.has_tails] - tailed.low) / tailed.span, self.tail_step
                )
        if -MAX_SCALED_VALUE <= scaled.min(initial=0) <= scaled.max(initial=0) <= MAX_SCALED_VALUE:
            return scaled
        is_missing = np.isnan(scaled)
        return (
            np.where(is_missing, self(self.fill[None]), scaled) if is_missing.any() else scaled
        ).clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)

    def invert(self, scaled: np.ndarray) -> np.ndarray:
        """`[n, d]` → float64. Tails end at the training range, as they would magnify an error."""
        x = scaled * (self.span / self.gain) + self.low
        if self.has_tails.any():
            tailed = self.select_columns(self.has_tails)
            with np.errstate(over="ignore"):
                tails = (
                    _decompress(scaled[:, self.has_tails] / tailed.gain, self.tail_step)
                    * tailed.span
                    + tailed.low
                )
            x[:, self.has_tails] = tails.clip(tailed.lowest, tailed.highest)
        return x
