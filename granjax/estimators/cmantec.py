"""`CMantecClassifier`: small constructive networks of threshold units."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from granjax._utils.arrays import slice_rows, to_dense
from granjax._utils.limits import MAX_DENSE_CELLS, check_limit
from granjax._utils.progress import track_progress
from granjax.discretization.cmantec import CMantecOptions, compute_cmantec_margin, fit_cmantec
from granjax.estimators.base import RandomState, TableEstimator, draw_key
from granjax.estimators.bits.encoder import ScaledLayout
from granjax.estimators.bits.one_hot import OneHotLayout
from granjax.estimators.bits.scaling import get_block_row_count
from granjax.estimators.labels.base import LabelClassifier
from granjax.estimators.sklearn_private import Interval, validate_parameters


def _validate_cell_count(cell_count: int) -> None:
    check_limit(cell_count, MAX_DENSE_CELLS, "cells for C-Mantec", "pool the features first")


class CMantecClassifier(LabelClassifier, TableEstimator):
    """C-Mantec (Subirats, Franco and Jerez 2012) on scaled columns, with long tails compressed.

    More than two classes go one against the rest, and a 2-D `y` gets one network per label.
    Each network learns from the rows where its label is known.

    Args:
      gfac: a unit whose thermal factor is below this does not learn, so higher grows sooner.
      imax: the updates over which a unit's temperature falls to 0.
      phi: rows with this many deviations more mistakes than the mean are dropped as noise;
        None keeps all rows, as a Boolean function needs.
      max_units: the cap on each network's units.
      column_kinds: column types by name or index, which override the inferred ones.
      random_state: as in scikit-learn.

    Attributes:
      n_units_: the units of all networks together.
      networks_: the fitted `CMantec` of each.

    Examples:
      >>> x, xor = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
      >>> CMantecClassifier().fit(x, xor).predict(x).tolist()
      [0, 1, 1, 0]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "gfac": [Interval(Real, 0, 1, closed="both")],
        "imax": [Interval(Integral, 1, 2**24, closed="both")],
        "phi": [Interval(Real, 0, np.inf, closed="both"), None],
        "max_units": [Interval(Integral, 1, 1024, closed="both")],
        "column_kinds": [Mapping, None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        gfac: float = 0.05,
        imax: int = 4000,
        phi: float | None = 2.0,
        max_units: int = 32,
        column_kinds: Mapping[str | int, str] | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.gfac = gfac
        self.imax = imax
        self.phi = phi
        self.max_units = max_units
        self.column_kinds = column_kinds
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        feature_names: Sequence[str] | None = None,
        label_names: Sequence[str] | None = None,
    ) -> "CMantecClassifier":
        """Fits `[n, columns]` to `[n]` classes, tag lists or `[n, labels]`, and returns itself."""
        validate_parameters(self)
        table = self._read_training_table(X, feature_names)
        row_count, column_count = table.values.shape
        targets = self._fit_labels(y, row_count, label_names)
        _validate_cell_count(row_count * column_count)
        one_hot, table = OneHotLayout.fit_encode(table, self.column_kinds)
        encoder = ScaledLayout.fit(one_hot, table)
        _validate_cell_count(row_count * len(encoder.sources))
        self.encoder_ = encoder.compress_tails(encoder.sample(table))
        x, key = self.encoder_(table), draw_key(self.random_state)
        phi = np.inf if self.phi is None else self.phi
        options = CMantecOptions(float(self.gfac), int(self.imax), float(phi), int(self.max_units))
        columns = targets.with_unknown.tocsc()
        first = int(len(self.classes_) == 2 and not self.multilabel_)
        self.networks_ = []
        with track_progress("C-Mantec, network", len(self.classes_) - first) as report:
            for index in range(first, len(self.classes_)):
                label = to_dense(columns[:, [index]])[:, 0]
                is_known = ~np.isnan(label)
                if not is_known.any():
                    raise ValueError(f"label {targets.names[index]!r} is unknown in every row")
                self.networks_.append(fit_cmantec(key, x[is_known], label[is_known] > 0, options))
                report(len(self.networks_))
        self.n_units_ = sum(int(network.n_units) for network in self.networks_)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Returns classes, tag lists or `[n, labels]`, in the form that `y` had."""
        table = self._encode_input(X)
        row_count, column_count = table.row_count, len(self.encoder_.sources)
        margins = np.empty((row_count, len(self.networks_)), np.float32)
        for rows in slice_rows(row_count, get_block_row_count(column_count)):
            x = self.encoder_(table.select_rows(rows))
            margins[rows] = np.column_stack(
                [compute_cmantec_margin(network, x) for network in self.networks_]
            )
        if self.multilabel_:
            return self._encode_decisions(margins >= 0)
        if len(self.classes_) == 2:
            return self.classes_[(margins[:, 0] >= 0).astype(int)]
        return self.classes_[margins.argmax(axis=1)]
