"""`ELMDiscretizer`: any table as bits, and back."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from granjax._utils.arrays import slice_rows, to_dense
from granjax._utils.devices import is_on_accelerator
from granjax._utils.limits import MAX_BITS, MAX_ELM_COLUMNS, MAX_GREEDY_COLUMNS, check_limit
from granjax._utils.threads import limit_blas_threads
from granjax.data.containers import normalize_container
from granjax.data.table import Table
from granjax.distributed.collectives import all_reduce, distributed_scope
from granjax.estimators.base import RandomState, TableEstimator, draw_key
from granjax.estimators.bits.codec import BLOCK_ROWS, BitCodec
from granjax.estimators.bits.encoder import ScaledLayout
from granjax.estimators.bits.label_targets import read_unit_targets
from granjax.estimators.bits.names import make_safe_names
from granjax.estimators.bits.one_hot import OneHotLayout
from granjax.estimators.bits.scaling import WEAK_COMPRESSION
from granjax.estimators.bits.search import (
    ELMSearch,
    SearchResult,
    balance_categories,
    prioritize_missing_indicators,
)
from granjax.estimators.sklearn_private import (
    Interval,
    StrOptions,
    validate_input_features,
    validate_parameters,
)

# With no arguments: enough bits to leave this fraction of the variance, within these limits.
_DEFAULT_VARIANCE_LEFT, _DEFAULT_BITS_PER_COLUMN, _DEFAULT_BITS = 0.02, 8, 512
# The search for `max_error` ends at this many bits for each row, but not before this bit count.
_MAX_BITS_PER_ROW, _MIN_BIT_LIMIT = 8, 64
_ACCELERATOR_BLOCK_ROWS = 2**15


def _validate_column_count(column_count: int, is_greedy: bool) -> None:
    check_limit(column_count, MAX_ELM_COLUMNS, "columns for an ELM", "pool the features first")
    if is_greedy:
        check_limit(
            column_count, MAX_GREEDY_COLUMNS, "columns for greedy units", 'use units="random"'
        )


def _compute_default_error(x: np.ndarray) -> float:
    """Two-valued columns are left out: their large variance would leave the others too few bits."""
    is_graded = ((x > x.min(axis=0)) & (x < x.max(axis=0))).any(axis=0)
    variances = x.var(axis=0) * (is_graded if is_graded.any() else 1)
    return float(_DEFAULT_VARIANCE_LEFT * variances.mean()) ** 0.5


class ELMDiscretizer(TransformerMixin, TableEstimator):
    """Bits from one layer of threshold units, which a linear decoder turns back into the table.

    Args:
      n_bits: at most this many bits.
      max_error: stop at this RMSE, measured on the min-max scaled training columns. With
        neither, the bits keep 98% of the variance of the columns that are not two-valued, up to
        8 bits a column and 512 in all.
      targets: what greedy units are chosen to predict: the "inputs", or the "labels" in `y`.
        Units for labels stop at the least error on validation rows.
      units: "greedy" chooses units by the error that they remove; "random" is the paper's.
      column_kinds: column types by name or index, which override the inferred ones.
      packed: `transform` gives, and `inverse_transform` takes, eight bits to a byte.
      safe_names: name bits as XGBoost and LightGBM require: `age_ge_41.5` for `age>=41.5`.
      random_state: as in scikit-learn.
      distributed: fit on all devices; on several hosts, each passes its own rows to `fit`.

    Attributes:
      n_bits_, error_: the number of bits, and their RMSE.
      error_curve_: `[n_bits_ + 1]`, the RMSE with the first 0, 1, 2, ... bits.
      column_errors_: each column's RMSE over its standard deviation, with long tails compressed in
        both: 0 is exact, and 1 no better than a constant. NaN if the column is unused.
      reached_: false, after a `ConvergenceWarning`, if `max_error` could not be reached.

    Examples:
      >>> import pandas as pd
      >>> ages = pd.DataFrame({"age": [18, 20, 22, 61, 63, 65]})
      >>> ELMDiscretizer(n_bits=1).fit(ages).get_feature_names_out().tolist()
      ['age>=41.5']
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_bits": [Interval(Integral, 1, MAX_BITS, closed="both"), None],
        "max_error": [Interval(Real, 0, None, closed="neither"), None],
        "targets": [StrOptions({"inputs", "labels"})],
        "column_kinds": [Mapping, None],
        "units": [StrOptions({"greedy", "random"})],
        "packed": ["boolean"],
        "safe_names": ["boolean"],
        "random_state": ["random_state"],
        "distributed": ["boolean"],
    }

    def __init__(
        self,
        n_bits: int | None = None,
        *,
        max_error: float | None = None,
        targets: str = "inputs",
        units: str = "greedy",
        column_kinds: Mapping[str | int, str] | None = None,
        packed: bool = False,
        safe_names: bool = False,
        random_state: RandomState = 0,
        distributed: bool = False,
    ) -> None:
        self.n_bits = n_bits
        self.max_error = max_error
        self.targets = targets
        self.units = units
        self.column_kinds = column_kinds
        self.packed = packed
        self.safe_names = safe_names
        self.random_state = random_state
        self.distributed = distributed

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.targets == "labels"
        tags.transformer_tags.preserves_dtype = []
        return tags

    def fit(
        self, X: Any, y: Any = None, *, feature_names: Sequence[str] | None = None
    ) -> "ELMDiscretizer":
        """Selects the units, and solves their decoder.

        Args:
          X: `[n, columns]`, which may be memory-mapped and of any length.
          y: labels, classes or a numeric target; read only for `targets="labels"`.
          feature_names: the names of an array's columns.

        Returns:
          This estimator, fitted.
        """
        validate_parameters(self)
        if self.targets == "labels" and (self.units != "greedy" or self.max_error is not None):
            raise ValueError(
                'targets="labels" stops by validation error, and takes no max_error or random units'
            )
        with distributed_scope(self.distributed):
            self._fit_table(self._read_training_table(X, feature_names), y)
        self.reached_ = self.max_error is None or self.error_ <= self.max_error
        if not self.reached_:
            warnings.warn(
                f"an error of {self.max_error:g} cannot be reached: "
                f"{self.n_bits_} bits give {self.error_:.3g}",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _fit_table(self, table: Table, y: Any) -> None:
        is_greedy, row_count = self.units == "greedy", table.row_count
        labels = read_unit_targets(y, row_count) if self.targets == "labels" else None
        _validate_column_count(table.column_count, is_greedy)
        one_hot, table = OneHotLayout.fit_encode(table, self.column_kinds)
        encoder = ScaledLayout.fit(one_hot, table)
        _validate_column_count(len(encoder.sources), is_greedy)
        sample = encoder.sample(table)
        robust = encoder.compress_tails(sample)
        limit = self._get_bit_limit(all_reduce(row_count), len(one_hot.sources))
        if is_greedy:
            encoder = encoder.compress_tails(sample, WEAK_COMPRESSION) if self.max_error else robust
            if self.n_bits is not None and self.max_error is None and labels is None:
                encoder = balance_categories(encoder, sample)
            encoder = prioritize_missing_indicators(encoder, sample, limit)
        search = ELMSearch(table, encoder, draw_key(self.random_state), limit)
        with limit_blas_threads((len(search.rows), len(encoder.sources))):
            fit = (
                self._fit_for_inputs(search, sample)
                if labels is None
                else search.fit_for_labels(labels)
            )
            self.column_errors_ = fit.codec.compute_column_errors(sample, robust)
        self.encoder_, self.elm_, self.predicates_ = encoder, fit.codec.elm, fit.codec.predicates
        self.n_bits_, self.error_, self.error_curve_ = len(self.elm_.decoder), fit.error, fit.curve

    def _get_bit_limit(self, row_count: int, feature_count: int) -> int:
        if self.n_bits is not None:
            return int(self.n_bits)
        if self.max_error is None:
            return min(_DEFAULT_BITS_PER_COLUMN * feature_count, _DEFAULT_BITS)
        return min(MAX_BITS, max(_MAX_BITS_PER_ROW * row_count, _MIN_BIT_LIMIT))

    def _fit_for_inputs(self, search: ELMSearch, sample: np.ndarray) -> SearchResult:
        if self.n_bits is not None and self.max_error is None:
            return search.fit(search.limit, self.units)
        goal = float(self.max_error or _compute_default_error(search.encoder.scaling(sample)))
        if self.units == "random":
            return search.fit_random_to_error(goal)
        return (
            search.fit_greedy_to_error(goal)
            if self.max_error
            else search.fit(search.limit, max_error=goal)
        )

    @property
    def _output_count(self) -> int:
        return -(-self.n_bits_ // 8) if self.packed else self.n_bits_

    def transform(self, X: Any) -> np.ndarray:
        """Returns `[n, n_bits_]` uint8 of 0/1, or `[n, ⌈n_bits_ / 8⌉]` if `packed`."""
        table = self._encode_input(X)
        row_count, codec = table.row_count, BitCodec(self.encoder_, self.elm_, self.predicates_)
        result = np.empty((row_count, self._output_count), np.uint8)
        for rows in slice_rows(
            row_count, _ACCELERATOR_BLOCK_ROWS if is_on_accelerator() else BLOCK_ROWS
        ):
            bits = codec.encode(self.encoder_.features(table.select_rows(rows)))
            result[rows] = np.packbits(bits, axis=1) if self.packed else bits
        return result

    def inverse_transform(self, X: Any) -> np.ndarray | pd.DataFrame:
        """Returns `[n, columns]` in their own units: a data frame with categories or dates."""
        check_is_fitted(self)
        bits = check_array(normalize_container(X), accept_sparse="csr", estimator=self)
        if bits.shape[1] != self._output_count:
            raise ValueError(
                f"X has {bits.shape[1]} columns, but the code has {self._output_count}"
            )
        one_hot = self.encoder_.one_hot
        values = np.empty((bits.shape[0], len(one_hot.names)))
        for rows in slice_rows(len(values), BLOCK_ROWS):
            block = to_dense(bits[rows])
            if self.packed:
                block = np.unpackbits(block.astype(np.uint8), axis=1, count=self.n_bits_)
            elif np.any((block != 0) & (block != 1)):
                raise ValueError(
                    "inverse_transform takes bits, and X has values other than 0 and 1"
                )
            values[rows] = self.encoder_.decode(np.asarray(self.elm_.decode(block)))
        return one_hot.format_output(values)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Returns each bit's predicate on a raw row, such as `age>=41.5`."""
        check_is_fitted(self)
        input_names = validate_input_features(self, input_features)
        if self.packed:
            return np.array([f"byte{index}" for index in range(self._output_count)], dtype=object)
        columns = self.input_names_ if input_names is None else input_names
        names = self.predicates_.names(self.encoder_, columns)
        return np.array(make_safe_names(names) if self.safe_names else names, dtype=object)
