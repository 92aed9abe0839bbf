"""`CAIMDiscretizer`: intervals that follow the classes."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from granjax._utils.arrays import is_sparse, slice_rows, to_dense
from granjax._utils.limits import MAX_CLASSES, MAX_DENSE_CELLS, check_limit
from granjax.data.containers import normalize_container
from granjax.data.table import Table
from granjax.discretization.caim import caim_cuts, caim_intervals
from granjax.estimators.base import TableEstimator
from granjax.estimators.bits.names import format_cut, make_safe_names, round_to_shortest
from granjax.estimators.bits.one_hot import OneHotLayout
from granjax.estimators.bits.scaling import get_block_row_count
from granjax.estimators.labels.targets import read_targets
from granjax.estimators.sklearn_private import (
    StrOptions,
    validate_input_features,
    validate_parameters,
)

_CELLS_PER_BLOCK = 2**22


def _round_cuts(cuts: np.ndarray) -> list[float]:
    """Returns the finite cuts, with 2.45 for 2.4499999999999997."""
    return [round_to_shortest(cut, np.spacing(abs(cut))) for cut in cuts[cuts < np.inf].tolist()]


def _compute_medians(values: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Returns each interval's lower median, which unlike a mean is a valid integer or level."""
    values = np.sort(values[~np.isnan(values)])
    if not len(values):
        return np.full(len(cuts) + 1, np.nan)
    bounds = np.concatenate([[0], values.searchsorted(cuts, "right"), [len(values)]])
    return values[(bounds[:-1] + bounds[1:] - 1) // 2]


def _format_intervals(name: str, cuts: np.ndarray, layout: OneHotLayout, index: int) -> list[str]:
    bounds = [format_cut(cut, layout, index, is_lower_bound=False) for cut in cuts]
    if not bounds:
        return [f"{name}=any"]
    inner = [f"{low}<{name}<={high}" for low, high in itertools.pairwise(bounds)]
    return [f"{name}<={bounds[0]}", *inner, f"{name}>{bounds[-1]}"]


class CAIMDiscretizer(TransformerMixin, TableEstimator):
    """CAIM (Kurgan and Cios 2004), the supervised discretizer that the ELM is compared with.

    A nominal column keeps one bit per category. With a 2-D `y`, each distinct set of labels is a
    class. Rows with an unknown label are left out.

    Args:
      encode: "onehot" gives one bit per interval, all off for a missing value. "ordinal" gives
        the interval's index, or -1.
      column_kinds: column types by name or index, which override the inferred ones.
      safe_names: name bits as XGBoost and LightGBM require: `petal_le_2.45` for `petal<=2.45`.

    Attributes:
      cuts_: one ascending array for each encoded column.
      medians_: the median training value of each of those columns' intervals.

    Examples:
      >>> from sklearn.datasets import load_iris
      >>> CAIMDiscretizer().fit(*load_iris(return_X_y=True)).cuts_[2].tolist()
      [2.45, 4.75]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "encode": [StrOptions({"onehot", "ordinal"})],
        "column_kinds": [Mapping, None],
        "safe_names": ["boolean"],
    }

    medians_: list[np.ndarray] | None = None  # model formats 1 and 2 have none

    def __init__(
        self,
        encode: str = "onehot",
        *,
        column_kinds: Mapping[str | int, str] | None = None,
        safe_names: bool = False,
    ) -> None:
        self.encode = encode
        self.column_kinds = column_kinds
        self.safe_names = safe_names

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def fit(
        self, X: Any, y: Any, *, feature_names: Sequence[str] | None = None
    ) -> "CAIMDiscretizer":
        """Finds the cuts of `[n, columns]` for `[n]` classes or labels, and returns itself."""
        validate_parameters(self)
        table = self._read_training_table(X, feature_names)
        targets = read_targets(y, table.row_count)
        classes = targets.compute_class_indices()
        row_count = len(classes)
        check_limit(int(classes.max()) + 1, MAX_CLASSES, "classes")
        check_limit(row_count * (int(classes.max()) + 1), MAX_DENSE_CELLS // 4, "rows × classes")
        self.encoder_, table = OneHotLayout.fit_encode(table, self.column_kinds)
        x = self.encoder_.expand(table)[targets.find_complete_rows()]
        x = x.tocsc() if is_sparse(x) else x
        blocks = slice_rows(x.shape[1], max(1, _CELLS_PER_BLOCK // row_count))
        self.cuts_: list[np.ndarray] = []
        self.medians_, is_nominal = [], self.encoder_.is_nominal
        for columns in blocks:
            block = to_dense(x[:, columns]).astype(float)
            for values, padded_cuts, is_indicator in zip(
                block.T, np.asarray(caim_cuts(block, classes)), is_nominal[columns], strict=True
            ):
                cuts = np.array([0.5] if is_indicator else _round_cuts(padded_cuts))
                self.cuts_.append(cuts)
                self.medians_.append(
                    np.arange(2.0) if is_indicator else _compute_medians(values, cuts)
                )
        return self

    def _iterate_intervals(self, table: Table) -> Iterator[tuple[slice, np.ndarray]]:
        cuts = np.full((len(self.cuts_), max(map(len, self.cuts_))), np.inf)
        for row, column_cuts in zip(cuts, self.cuts_, strict=True):
            row[: len(column_cuts)] = column_cuts
        for rows in slice_rows(table.row_count, get_block_row_count(cuts.size + len(cuts))):
            x = to_dense(self.encoder_.expand(table.select_rows(rows)))
            yield rows, np.asarray(caim_intervals(cuts, x))

    def _get_bit_intervals(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns each bit's feature and interval. An indicator has a bit only for interval 1."""
        is_nominal = self.encoder_.is_nominal
        bit_counts = np.where(is_nominal, 1, [len(cuts) + 1 for cuts in self.cuts_]).astype(int)
        columns = np.repeat(np.arange(len(bit_counts)), bit_counts)
        offsets = np.cumsum(bit_counts) - bit_counts - is_nominal
        return columns, np.arange(len(columns)) - offsets[columns]

    def transform(self, X: Any) -> np.ndarray:
        """Returns `[n, intervals]` uint8 bits, or `[n, features]` int32 if "ordinal"."""
        table = self._encode_input(X)
        (columns, bit_intervals), is_ordinal = self._get_bit_intervals(), self.encode == "ordinal"
        result = np.empty(
            (table.row_count, len(self.cuts_ if is_ordinal else columns)),
            np.int32 if is_ordinal else np.uint8,
        )
        for rows, intervals in self._iterate_intervals(table):
            result[rows] = intervals if is_ordinal else intervals[:, columns] == bit_intervals
        return result

    def _decode_intervals(self, codes: np.ndarray) -> np.ndarray:
        """Returns the `[n, features]` interval indices of `transform`'s output; -1 if missing."""
        if self.encode == "ordinal":
            max_indices = list(map(len, self.cuts_))
            if np.any((codes % 1 != 0) | (codes < -1) | (codes > max_indices)):
                raise ValueError("X has a value that is neither -1 nor the index of an interval")
            return codes.astype(int)
        if np.any((codes != 0) & (codes != 1)):
            raise ValueError("inverse_transform takes bits, and X has values other than 0 and 1")
        columns, bit_intervals = self._get_bit_intervals()
        intervals = np.tile(np.where(self.encoder_.is_nominal, 0, -1), (len(codes), 1))
        rows, bit_indices = codes.nonzero()
        sources = self.encoder_.sources[columns[bit_indices]]
        if len(repeated := sources[1:][(np.diff(rows) == 0) & (np.diff(sources) == 0)]):
            name = self.encoder_.names[repeated[0]]
            raise ValueError(f"a row of X has several bits of column {name!r} set, expected one")
        intervals[rows, columns[bit_indices]] = bit_intervals[bit_indices]
        return intervals

    def inverse_transform(self, X: Any) -> np.ndarray | pd.DataFrame:
        """Replaces each interval by the median of its training values.

        Args:
          X: `[n, outputs]`, from `transform`.

        Returns:
          `[n, columns]` in their own units: a data frame if there are categories or dates. A
          column with no bit set, or with the index -1, is missing.

        Examples:
          >>> model = CAIMDiscretizer().fit([[1], [2], [3], [10], [20], [900]], list("aaabbb"))
          >>> model.inverse_transform([[1, 0], [0, 1], [0, 0]]).tolist()
          [[2.0], [20.0], [nan]]
        """
        check_is_fitted(self)
        if self.medians_ is None:
            raise ValueError(
                "inverse_transform needs medians_, which a model from granjax 0.2.0 or earlier "
                "does not have; fit it again"
            )
        codes = check_array(normalize_container(X), accept_sparse="csr", estimator=self)
        one_hot, output_count = self.encoder_, len(self.get_feature_names_out())
        if codes.shape[1] != output_count:
            raise ValueError(f"X has {codes.shape[1]} columns, but the code has {output_count}")
        medians = np.concatenate(self.medians_)
        starts = np.cumsum([0, *map(len, self.medians_[:-1])])
        values = np.empty((codes.shape[0], len(one_hot.names)))
        for rows in slice_rows(len(values), get_block_row_count(output_count)):
            intervals = self._decode_intervals(to_dense(codes[rows]))
            values[rows] = one_hot.collapse(
                np.where(intervals < 0, np.nan, medians[starts + intervals])
            )
            for index in itertools.filterfalse(one_hot.is_binary, one_hot.categories):
                is_unseen = (intervals[:, one_hot.sources == index] < 1).all(axis=1)
                values[rows][is_unseen, index] = np.nan
        return one_hot.format_output(values)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Returns each bit's interval, such as `2.45<petal<=4.75`."""
        check_is_fitted(self)
        input_names = validate_input_features(self, input_features)
        names = self.encoder_.get_feature_names(input_names)
        if self.encode == "onehot":
            one_hot = self.encoder_
            names = [
                bit
                for name, cuts, index in zip(names, self.cuts_, one_hot.sources, strict=True)
                for bit in (
                    [name]
                    if index in one_hot.categories
                    else _format_intervals(name, cuts, one_hot, index)
                )
            ]
        return np.array(make_safe_names(names) if self.safe_names else names, dtype=object)
