"""Encoding rows as bits with a fitted ELM, and the error of decoding them."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from granjax._utils.arrays import pad_to, safe_divide, slice_rows
from granjax.discretization.elm.machine import ELM, elm_encode
from granjax.estimators.bits.encoder import ScaledLayout
from granjax.estimators.bits.predicates import BitPredicates
from granjax.estimators.bits.selection import fit_unit_prefixes

# One block size, so that a row gets the same bits in any batch.
BLOCK_ROWS = 1024
_CURVE_ROWS = 1024


@dataclasses.dataclass(frozen=True)
class BitCodec:
    """`x` is always `[n, features]` from `ScaledLayout.features`."""

    encoder: ScaledLayout
    elm: ELM
    predicates: BitPredicates

    @property
    def is_random(self) -> bool:
        return "random" in self.predicates.kinds

    def encode(self, x: np.ndarray) -> np.ndarray:
        """Returns `[n, bits]` uint8."""
        if not self.is_random:
            return self.predicates(x, self.encoder.scaling.fill).view(np.uint8)
        # A wide random layer memorizes its rows, so its bits must round as they did in the fit.
        scaled = self.encoder.scaling(x)
        blocks = (pad_to(scaled[rows], BLOCK_ROWS) for rows in slice_rows(len(x), BLOCK_ROWS))
        return np.vstack([elm_encode(self.elm, block) for block in blocks])[: len(x)]

    @property
    def _min_max_slopes(self) -> np.ndarray:
        """`[features]` factors to the min-max scale; 0 for a missing indicator."""
        scaling = self.encoder.scaling
        return ~self.encoder.is_missing_indicator * safe_divide(1, scaling.highest - scaling.lowest)

    def _fill_missing(self, x: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(x), self.encoder.scaling.fill, x)

    def _reconstruct(self, x: np.ndarray) -> np.ndarray:
        return self.encoder.scaling.invert(np.asarray(self.elm.decode(self.encode(x))))

    def compute_squared_error(self, blocks: Iterable[np.ndarray]) -> float:
        """Returns the sum over the min-max scaled columns."""
        slopes = self._min_max_slopes
        residuals = (self._reconstruct(x) - self._fill_missing(x) for x in blocks)
        return sum(float(np.sum((values * slopes) ** 2)) for values in residuals)

    def compute_squared_error_curve(self, x: np.ndarray) -> np.ndarray:
        """Returns the `[bits + 1]` squared errors of the best decoder on each prefix of bits."""
        scaling, slopes = self.encoder.scaling, self._min_max_slopes
        scaled = scaling(x)
        fits = fit_unit_prefixes(self.elm.units, scaled, intercept=not self.is_random)
        linear = slopes * scaling.span / scaling.gain * ~scaling.has_tails
        curve = fits._replace(coefficients=fits.coefficients * linear).compute_squared_errors(
            scaled * linear
        )
        filled = self._fill_missing(x)
        for column in np.flatnonzero(scaling.has_tails).tolist():
            # Errors within the bulk are alike, so a weighted sample of those rows is enough.
            is_tail = abs(2 * scaled[:, column] / scaling.gain[column] - 1) > 1
            stride = 1 + len(x) // _CURVE_ROWS
            rows = np.flatnonzero(is_tail | (np.arange(len(x)) % stride == 0))
            steps = np.cumsum(fits.basis[rows] * fits.coefficients[:, column], axis=1)
            decoded = (
                scaling.select_columns([column]).invert(steps.reshape(-1, 1)).reshape(steps.shape)
            )
            residuals = (decoded - filled[rows, column, None]) * slopes[column]
            curve += np.where(is_tail[rows], 1, stride) @ residuals**2
        return np.asarray(curve)

    def compute_column_errors(self, x: np.ndarray, robust: ScaledLayout) -> np.ndarray:
        """Returns each table column's RMSE over its standard deviation, on `robust`'s scale."""
        decoded = robust.scaling(self._reconstruct(x))
        expected, is_counted = robust.scaling(x), ~np.isnan(x) & ~self.encoder.is_missing_indicator
        mean = np.sum(expected, axis=0, dtype=float, where=is_counted) * safe_divide(
            1, is_counted.sum(axis=0)
        )
        errors, variances = (
            np.bincount(
                self.encoder.sources, np.sum((expected - values) ** 2, axis=0, where=is_counted)
            )
            for values in (decoded, mean)
        )
        result = np.sqrt(errors * safe_divide(1, variances))
        result[self.encoder.one_hot.unused_indices] = np.nan
        return result
