"""Which kind of unit codes a sample best: column quantizers, principal ones, or the greedy search.

The search shares bits between columns, which pays while bits are few. With more bits it fits chance
spacings between training rows. The candidates are compared in float64 on the host.
"""

import bisect

import numpy as np

from granjax.discretization.elm.fitting import UnitSample
from granjax.discretization.elm.machine import Units
from granjax.discretization.elm.prefixes import PrefixFits, fit_prefixes
from granjax.discretization.elm.quantizers import Quantizers

# The search is a candidate up to this many bits for each column.
_MAX_SEARCH_BITS_FOR_COUNT, _MAX_SEARCH_BITS_FOR_ERROR = 1.5, 2.5
# Cuts of single columns are the easiest to read, so another kind must leave at most this fraction
# of their squared error. The search's error is also optimistic, having selected among more units.
_MARGIN = 0.92
_EXACT_ERROR = 1e-10  # mean squared errors below this are equal
# Search time grows with the capacity, so it starts at this and grows until `max_error` is reached.
_INITIAL_CAPACITY, _GROWTH_FACTOR = 256, 4


def fit_unit_prefixes(units: Units, x: np.ndarray, intercept: bool = True) -> PrefixFits:
    """Returns the float64 decoders of `x` from each prefix of step `units`."""
    bits = x @ units.weights + units.biases >= 0
    return fit_prefixes(np.column_stack([np.full(len(x), float(intercept)), bits]), x)


class _UnitSelector:
    def __init__(self, x: np.ndarray, oblique: np.ndarray, capacity: int) -> None:
        self.x, self.capacity = x, capacity
        self.sample = UnitSample.from_rows(x, x, oblique if oblique.any() else None)
        fits = [self.sample.fit_quantizers(capacity, is_principal=False)]
        if oblique.sum() > 1:
            principal = self.sample.fit_quantizers(capacity, is_principal=True)
            if np.count_nonzero(principal.directions, axis=1).max() > 1:
                fits.append(principal)
        self.quantizers = [fit for fit in fits if int(fit.unit_count)]

    def _compute_errors(self, units: Units) -> tuple[float, float]:
        """Returns the decoder's mean squared error on the rows, and its leave-one-out error."""
        basis, coefficients = fit_unit_prefixes(units, self.x)
        squares = np.mean((self.x - basis @ coefficients) ** 2, axis=1)
        leverage = np.sum(basis**2, axis=1)
        return squares.mean(), np.mean(squares / np.maximum(1 - leverage, _EXACT_ERROR) ** 2)

    def _reaches_error(self, units: Units, max_error: float) -> bool:
        return self._compute_errors(units)[0] <= max_error**2

    def select_most_accurate(self) -> Units:
        candidates = [self.sample.build_quantizer_units(q, self.capacity) for q in self.quantizers]
        if not candidates or self.capacity <= _MAX_SEARCH_BITS_FOR_COUNT * self.x.shape[1]:
            candidates.append(self.sample.search_units(self.capacity))
        if len(candidates) == 1:
            return candidates[0]
        errors = np.array([self._compute_errors(units)[1] for units in candidates]) + _EXACT_ERROR
        errors[0] *= _MARGIN
        return candidates[int(errors.argmin())]

    def _bisect_count(self, fit: Quantizers, max_count: int, max_error: float) -> Units | None:
        def is_enough(count: int) -> bool:
            return self._reaches_error(self.sample.build_quantizer_units(fit, count), max_error)

        if not max_count or not is_enough(max_count):
            return None
        count = 1 + bisect.bisect_left(range(1, max_count + 1), True, key=is_enough)
        return self.sample.build_quantizer_units(fit, count)

    def select_fewest(self, max_error: float) -> Units:
        best = None
        if self.quantizers:  # their count bounds the search, whose time grows with it
            best = self._bisect_count(self.quantizers[0], self.capacity, max_error)
        limit = len(best.biases) if best else self.capacity
        if limit <= _MAX_SEARCH_BITS_FOR_ERROR * self.x.shape[1]:
            units = self.sample.search_units(limit, max_error)
            if len(units.biases) < limit and not self._reaches_error(units, max_error):
                units = self.sample.search_units(
                    limit, max_error, sweep_count=0
                )  # exchanges can lose
            if not best or (len(units.biases) < limit and self._reaches_error(units, max_error)):
                best = units
        if len(self.quantizers) > 1:
            limit = int(_MARGIN * len(best.biases)) if best else self.capacity
            best = self._bisect_count(self.quantizers[1], limit, max_error) or best
        return best or self.select_most_accurate()


def select_coding_units(
    x: np.ndarray, max_count: int, oblique: np.ndarray, max_error: float
) -> Units:
    """Returns at most `max_count` units for `[n, d]`: the fewest that reach any `max_error`."""
    if not max_error:
        return _UnitSelector(x, oblique, max_count).select_most_accurate()
    capacity = min(max_count, _INITIAL_CAPACITY)
    while True:
        units = _UnitSelector(x, oblique, capacity).select_fewest(max_error)
        if len(units.biases) < capacity or capacity == max_count:
            return units
        capacity = min(max_count, _GROWTH_FACTOR * capacity)
