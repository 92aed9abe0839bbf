"""What `ELMClassifier` and `ELMRegressor` share: random tanh units and a ridge decoder."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, ClassVar

import jax
import numpy as np

from granjax._utils.arrays import pad_to, round_to_bucket, slice_rows
from granjax._utils.limits import MAX_BITS, MAX_DENSE_CELLS, MAX_ELM_COLUMNS, check_limit
from granjax.data.table import Table
from granjax.discretization.elm.fitting import draw_random_units, fit_elm
from granjax.discretization.elm.machine import ACTIVATIONS, ELM, Units
from granjax.estimators.base import RandomState, TableEstimator, draw_key
from granjax.estimators.bits.encoder import ScaledLayout
from granjax.estimators.bits.one_hot import OneHotLayout
from granjax.estimators.sklearn_private import Interval, StrOptions

# A unit's input has a standard deviation of 2 / √features, but at least 0.5. Rows cover few
# dimensions densely enough for sharp units; in many, nearly linear units generalize better.
_INPUT_DEVIATION, _MIN_INPUT_DEVIATION = 2.0, 0.5
_BIAS_RANGE = 1.5  # in standard deviations of the input, if that is above 1
_BLOCK_ROWS = 4096


@jax.jit
def _apply_elm(elm: ELM, x: np.ndarray) -> jax.Array:
    return elm.decode(elm.units(x))


def _draw_scaled_units(key: np.ndarray, x: np.ndarray, count: int, activation: str) -> Units:
    """Returns the paper's random units, centred on `x` and scaled to its variance."""
    units, variances = (
        draw_random_units(key, x.shape[1], count, activation),
        x.var(axis=0, dtype=float),
    )
    deviation = max(
        _INPUT_DEVIATION / max(int(np.count_nonzero(variances)), 1) ** 0.5, _MIN_INPUT_DEVIATION
    )
    weights = units.weights * deviation * (3 / (variances.sum() or 1)) ** 0.5
    # A step unit with a wider bias would be constant.
    bias_range = _BIAS_RANGE * (deviation if activation == "step" else max(deviation, 1))
    biases = (2 * units.biases - 1) * bias_range - x.mean(axis=0, dtype=float) @ weights
    return Units(weights.astype(np.float32), biases.astype(np.float32), activation)


class ELMEstimator(TableEstimator):
    """Base of the supervised machines."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_units": [Interval(Integral, 1, MAX_BITS, closed="both")],
        "activation": [StrOptions({*ACTIVATIONS})],
        "ridge": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
        "column_kinds": [Mapping, None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_units: int = 1000,
        *,
        activation: str = "tanh",
        ridge: float | str = "auto",
        column_kinds: Mapping[str | int, str] | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.n_units = n_units
        self.activation = activation
        self.ridge = ridge
        self.column_kinds = column_kinds
        self.random_state = random_state

    def _fit_targets(self, table: Table, targets: np.ndarray, rows: np.ndarray | slice) -> None:
        """Fits the `rows` of `table` to their `[rows, outputs]` targets."""
        one_hot, table = OneHotLayout.fit_encode(table, self.column_kinds)
        feature_count, remedy = len(one_hot.sources), "pool the features first"
        check_limit(feature_count, MAX_ELM_COLUMNS, "columns for an ELM", remedy)
        check_limit(table.row_count * feature_count, MAX_DENSE_CELLS, "cells for an ELM", remedy)
        encoder = ScaledLayout.fit(one_hot, table)
        self.encoder_ = encoder.compress_tails(encoder.sample(table))
        x, key = self.encoder_(table)[rows], draw_key(self.random_state)
        units = _draw_scaled_units(key, x, int(self.n_units), self.activation)
        self.elm_ = fit_elm(key, x, targets, units=units, ridge=self.ridge or None)
        self.ridge_ = float(self.elm_.ridge)

    def _compute_outputs(self, X: Any) -> np.ndarray:
        table = self._encode_input(X)
        outputs, elm = (
            np.empty((table.row_count, len(self.elm_.intercept))),
            jax.device_put(self.elm_),
        )
        for rows in slice_rows(table.row_count, _BLOCK_ROWS):
            x = self.encoder_(table.select_rows(rows))
            outputs[rows] = np.asarray(_apply_elm(elm, pad_to(x, round_to_bucket(len(x), 64))))[
                : len(x)
            ]
        return outputs
