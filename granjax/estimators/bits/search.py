"""`fit_elm` on a table that is read in chunks, with its error on the min-max scale."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from granjax._utils.arrays import Array, slice_rows
from granjax._utils.progress import track_progress
from granjax._utils.random_streams import derive_seed
from granjax.data.table import Table
from granjax.discretization.elm.fitting import SAMPLE_ROWS, fit_elm, sample_rows
from granjax.discretization.elm.machine import Units
from granjax.distributed.collectives import all_gather_rows, all_reduce, is_distributed
from granjax.estimators.bits.codec import BLOCK_ROWS, BitCodec
from granjax.estimators.bits.encoder import ScaledLayout
from granjax.estimators.bits.label_targets import UnitTargets, sample_targets
from granjax.estimators.bits.predicates import BitPredicates
from granjax.estimators.bits.selection import select_coding_units

# Above this, the error from the Gram matrix is as accurate as one measured on the rows.
_MIN_RELIABLE_ERROR = 0.02
# The curve is rounded, so the first bit counts that it predicts may just miss the goal.
_MAX_PREFIX_TRIALS = 4
# After a miss, the next target is lower by this factor too.
_UNDERSHOOT = 0.98
# Random layers double from this bit count, while that lowers the error by this factor.
_INITIAL_BIT_COUNT, _MAX_ERROR_RATIO = 64, 0.97
# Missing-value bits come before all others, unless they would exceed this fraction of the bits.
_MAX_MISSING_BIT_FRACTION = 0.5


def balance_categories(encoder: ScaledLayout, sample: np.ndarray) -> ScaledLayout:
    """Scales each category column to the numeric columns' mean variance, over its indicators.

    In [0, 1] an indicator has several times a number's variance, and would take the bits first.
    """
    one_hot, scaling = encoder.one_hot, encoder.scaling
    variances = np.bincount(
        one_hot.sources, scaling(sample).var(axis=0)[~encoder.is_missing_indicator]
    )
    is_nominal = np.isin(np.arange(len(variances)), list(one_hot.categories))
    if not len(numeric_variances := variances[~is_nominal & (variances > 0)]):
        return encoder
    factors = np.sqrt(numeric_variances.mean() / np.maximum(variances, numeric_variances.mean()))
    gain = scaling.gain * np.where(is_nominal, factors, 1)[encoder.sources]
    return encoder.replace_scaling(dataclasses.replace(scaling, gain=gain))


def prioritize_missing_indicators(
    encoder: ScaledLayout, sample: np.ndarray, n_bits: int
) -> ScaledLayout:
    """Puts missing values below every cut, and weights their indicators so that each gets a bit."""
    scaling, is_marker = encoder.scaling, encoder.is_missing_marker
    gain = scaling.gain
    if is_marker.sum() <= _MAX_MISSING_BIT_FRACTION * n_bits:
        fractions = np.where(is_marker, sample, 0).mean(axis=0, dtype=float)
        gain = np.where(
            is_marker, np.maximum(fractions * (1 - fractions), 1 / SAMPLE_ROWS) ** -0.5, gain
        )
    return encoder.replace_scaling(dataclasses.replace(scaling, gain=gain, fill=scaling.lowest))


class SearchResult(NamedTuple):
    codec: BitCodec
    curve: np.ndarray  # [bits + 1] min-max RMSE; the last is that of all rows

    @property
    def error(self) -> float:
        return float(self.curve[-1])


@dataclasses.dataclass(frozen=True)
class _ScaledRows:
    """A lazy `encoder(table)`, which computes only the rows that are indexed."""

    table: Table
    encoder: ScaledLayout
    report: Callable[[float], None]

    @property
    def shape(self) -> tuple[int, int]:
        return self.table.row_count, len(self.encoder.sources)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        if isinstance(rows, slice) and rows.start:
            self.report(rows.start)
        return self.encoder(self.table.select_rows(rows))


class ELMSearch:
    """Fits ELMs of at most `limit` bits on one table."""

    def __init__(self, table: Table, encoder: ScaledLayout, key: Array, limit: int) -> None:
        self.table, self.encoder, self.key = table, encoder, key
        self.limit = limit
        self.local_row_count = table.row_count
        self.rows = np.asarray(sample_rows(derive_seed(key), self.local_row_count, limit))
        if len(self.rows) < self.local_row_count and encoder.is_missing_marker.any():
            self.rows = np.union1d(self.rows, self._find_first_missing_rows())

    def _iterate_blocks(self) -> Iterator[np.ndarray]:
        slices = slice_rows(self.local_row_count, BLOCK_ROWS)
        return (self.encoder.features(self.table.select_rows(rows)) for rows in slices)

    def _find_first_missing_rows(self) -> np.ndarray:
        """Returns each column's first row with a missing value, which a sample may lack."""
        is_marker = self.encoder.is_missing_marker
        first = np.full(is_marker.sum(), -1)
        for index, block in enumerate(self._iterate_blocks()):
            new = block[:, is_marker].any(axis=0) & (first < 0)
            first[new] = index * BLOCK_ROWS + block[:, is_marker].argmax(axis=0)[new]
            if first.min() >= 0:
                break
        return first[first >= 0]

    def fit(
        self, unit_count: int, units: str | Units = "greedy", max_error: float = 0.0
    ) -> SearchResult:
        """`max_error` is on the encoder's scale."""
        encoder, scaling, is_random = self.encoder, self.encoder.scaling, units == "random"
        if units == "greedy":
            # A sum of compressed or filled values would be no predicate on the raw row.
            oblique = ~scaling.has_tails
            oblique[encoder.missing_indices] = False
            oblique[[bool(encoder.one_hot.get_levels(i)) for i in encoder.sources.tolist()]] = False
            sample = all_gather_rows(encoder(self.table.select_rows(self.rows)))
            units = select_coding_units(sample, unit_count, oblique, max_error)
        with track_progress("Reading row", self.local_row_count) as report:
            x = _ScaledRows(self.table, encoder, report)
            elm, curve = fit_elm(
                self.key,
                x,
                x,
                unit_count,
                units=units,
                return_curve=True,
                distributed=is_distributed(),
            )
        codec = BitCodec(encoder, elm, BitPredicates.of(elm.units, encoder, is_random))
        is_min_max = not (scaling.has_tails | encoder.is_missing_marker | (scaling.gain != 1)).any()
        feature_count, error = np.sum(~encoder.is_missing_indicator), float(elm.error)
        if not is_min_max or error < _MIN_RELIABLE_ERROR:
            squares, row_count = all_reduce(
                (codec.compute_squared_error(self._iterate_blocks()), self.local_row_count)
            )
            error = (squares / (row_count * feature_count)) ** 0.5
        if not is_min_max:
            sample = all_gather_rows(encoder.features(self.table.select_rows(self.rows)))
            squared = codec.compute_squared_error_curve(sample) / (len(sample) * feature_count)
            curve = np.sqrt(np.maximum(squared - squared[-1] + error**2, 0))
        return SearchResult(codec, np.array([*np.maximum(curve[:-1], error, dtype=float), error]))

    def _fit_shortest_prefix(self, fit: SearchResult, goal: float) -> SearchResult:
        """Returns the shortest prefix of the units that reaches `goal`, or all of them."""
        for bit_count in (
            np.flatnonzero(fit.curve[1:-1] <= goal)[:_MAX_PREFIX_TRIALS] + 1
        ).tolist():
            units = "random" if fit.codec.is_random else fit.codec.elm.units.first(bit_count)
            if (shorter := self.fit(bit_count, units)).error <= goal:
                return shorter
        return fit

    def fit_greedy_to_error(self, goal: float) -> SearchResult:
        """Lowers the target while the sample's error, on the encoder's scale, is too optimistic."""
        target_error, bit_count = goal, 0
        while True:
            fit = self.fit(self.limit, max_error=target_error)
            has_stalled, bit_count = len(fit.curve) - 1 <= bit_count, len(fit.curve) - 1
            if fit.error <= goal or has_stalled or bit_count >= self.limit:
                return self._fit_shortest_prefix(fit, goal)
            target_error = (
                min(target_error, float(fit.codec.elm.error) or target_error)
                * _UNDERSHOOT
                * goal
                / fit.error
            )

    def fit_random_to_error(self, goal: float) -> SearchResult:
        bit_count, previous_error = min(self.limit, _INITIAL_BIT_COUNT), np.inf
        while True:
            fit = self.fit(bit_count, "random")
            if (
                fit.error <= goal
                or bit_count == self.limit
                or fit.error > _MAX_ERROR_RATIO * previous_error
            ):
                return self._fit_shortest_prefix(fit, goal)
            bit_count, previous_error = min(self.limit, 2 * bit_count), fit.error

    def fit_for_labels(self, labels: UnitTargets) -> SearchResult:
        """Selects cuts of single columns that predict the labels, and fits the columns' decoder."""
        rows, targets = sample_targets(derive_seed(self.key), labels, self.limit)
        x = all_gather_rows(self.encoder(self.table.select_rows(rows)))
        units = fit_elm(self.key, x, targets, self.limit, early_stopping=True, oblique=False).units
        return self.fit(self.limit, units)
