"""An ELM's units as predicates on the columns in their own units, which is what their names say."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from granjax.discretization.elm.machine import Units
from granjax.estimators.bits.comparison import compare_columns
from granjax.estimators.bits.encoder import ScaledLayout
from granjax.estimators.bits.names import format_cut, format_sum, round_to_shortest
from granjax.estimators.bits.scaling import Scaling

# Random units are "random". A greedy one is a "sum" of columns, the "cut" of one, or repeats an
# "indicator" of a category or of missing values.
SUMS = ("sum", "random")
# A unit's float32 numbers are rounded for its name, by this fraction of their scale.
_ROUNDING = {"cut": 3e-7, "sum": 1e-6, "random": 1e-8}


def _compute_raw_cut(units: Units, unit: int, feature: int, encoder: ScaledLayout) -> float:
    scaling = encoder.scaling.select_columns([feature])
    scaled = -float(units.biases[unit]) / float(units.weights[feature, unit])
    low, cut, high = scaling.invert(scaled + _ROUNDING["cut"] * np.array([[-1], [0], [1]])).ravel()
    if step := encoder.one_hot.date_steps.get(int(encoder.sources[feature])):
        return round(math.ceil(cut / step) * step, 6)
    return round_to_shortest(float(cut), float(high - low) / 2)


def _compute_raw_sums(
    units: Units, rounding: float, scaling: Scaling
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each unit's weights, of which the dominant one is ±1, and its threshold."""
    scaled = np.asarray(units.weights)
    slopes = scaled * scaling.slope[:, None]
    magnitudes = abs(scaled) * (slopes != 0)
    sizes = abs(np.take_along_axis(slopes, magnitudes.argmax(axis=0)[None], 0)[0])
    sizes[sizes == 0] = 1
    tolerances = rounding * magnitudes.max(axis=0) / sizes
    scales = _compute_decimal_scales(tolerances * scaling.slope[:, None])
    weights = np.round(slopes / sizes * scales) / scales
    # Between round numbers, where a sum of decimals could tie and its order of adding decide.
    scales = _compute_decimal_scales(tolerances)
    thresholds = np.floor((scaling.low @ weights - units.biases / sizes) * scales)
    return weights, (thresholds + 0.5) / scales


def _compute_decimal_scales(tolerances: np.ndarray) -> np.ndarray:
    """Returns the powers of ten that make each tolerance at least 1."""
    return 10 ** np.ceil(-np.log10(np.where(tolerances > 0, tolerances, 1)))


@dataclasses.dataclass(frozen=True)
class BitPredicates:
    """Bit k is `features @ weights[:, k] >= thresholds[k]`, and 0 if it reads a missing value."""

    kinds: list[str]  # [bits]
    weights: np.ndarray  # [features, bits] float64
    thresholds: np.ndarray  # [bits]
    fills_missing: bool  # with the scaling's values, so that no bit reads one

    @classmethod
    def of(cls, units: Units, encoder: ScaledLayout, is_random: bool) -> "BitPredicates":
        kinds = ["random" if is_random else "sum"] * len(units.biases)
        weights, thresholds = _compute_raw_sums(units, _ROUNDING[kinds[0]], encoder.scaling)
        is_indicator = encoder.is_missing_indicator
        is_indicator[: len(encoder.one_hot.sources)] = encoder.one_hot.is_nominal
        is_single = (np.count_nonzero(units.weights, axis=0) == 1) & (not is_random)
        for unit in np.flatnonzero(is_single).tolist():
            feature = int(units.weights[:, unit].argmax())
            kinds[unit] = "indicator" if is_indicator[feature] else "cut"
            weights[feature, unit] = 1
            thresholds[unit] = (
                0.5 if is_indicator[feature] else _compute_raw_cut(units, unit, feature, encoder)
            )
        return cls(kinds, weights, thresholds, fills_missing=is_random)

    @property
    def is_sum(self) -> np.ndarray:
        return np.isin(self.kinds, SUMS)

    @property
    def features(self) -> np.ndarray:
        """`[bits]`: the feature that each bit tests, unless it is a sum."""
        return self.weights.argmax(axis=0)

    def __call__(self, x: np.ndarray, fill: np.ndarray) -> np.ndarray:
        """`[n, features]` → `[n, bits]` Boolean."""
        x = np.where(np.isnan(x), fill, x) if self.fills_missing else x
        bits = compare_columns(x, self.features, self.thresholds)
        if (is_sum := self.is_sum).any():
            is_missing, weights = np.isnan(x), self.weights[:, is_sum]
            with np.errstate(over="ignore", invalid="ignore"):
                sums = np.where(is_missing, 0, x) @ weights
            if is_missing.any():
                sums[is_missing @ abs(weights) > 0] = np.nan
            bits[:, is_sum] = sums >= self.thresholds[is_sum]
        return bits

    def names(self, encoder: ScaledLayout, columns: Sequence[str]) -> list[str]:
        """Returns each bit's predicate as text, given the names of the table's `columns`."""
        one_hot, sources = encoder.one_hot, encoder.sources
        indicator_names = [
            f"{columns[index]}=?"
            if index in one_hot.date_steps
            else f"{columns[index]}!={columns[index]}"
            for index in sources[encoder.is_missing_indicator]
        ]
        feature_names, names = one_hot.get_feature_names(columns) + indicator_names, []
        terms = _format_terms(encoder, columns, self.fills_missing) if self.is_sum.any() else []
        for unit, (kind, feature) in enumerate(zip(self.kinds, self.features, strict=True)):
            if kind in SUMS:
                weights = self.weights[:, unit]
                order = np.argsort(-abs(weights) * encoder.scaling.span, kind="stable")
                ordered = [(weights[index], terms[index]) for index in order if weights[index]]
                names.append(format_sum(ordered, self.thresholds[unit]))
            elif kind == "cut":
                cut = format_cut(self.thresholds[unit], one_hot, sources[feature])
                names.append(f"{feature_names[feature]}>={cut}")
            else:
                names.append(feature_names[feature])
        return names


def _format_terms(encoder: ScaledLayout, columns: Sequence[str], fills_missing: bool) -> list[str]:
    """Returns each feature as a numeric Python expression."""
    one_hot, terms = encoder.one_hot, []
    for index, name in enumerate(columns):
        number = f"{name}.timestamp()" if index in one_hot.date_steps else name
        if levels := one_hot.get_levels(index):
            number = f"{list(levels)!r}.index({name})"
        terms += [
            f"({name}!={name})" if value is None else f"({name}=={value!r})"
            for value in one_hot.get_indicator_values(index)
        ] or [number]
    for feature in encoder.missing_indices.tolist():
        name, fill = columns[one_hot.sources[feature]], float(encoder.scaling.fill[feature])
        if fills_missing:
            terms[feature] = f"({terms[feature]} if {name}=={name} else {fill!r})"
        terms.append(f"({name}!={name})")
    return terms
