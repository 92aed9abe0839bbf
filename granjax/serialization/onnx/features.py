"""`FeatureTransforms` as a graph: encoded columns → features, and positions among the cuts."""

from typing import NamedTuple

import numpy as np

from granjax._utils.arrays import safe_divide
from granjax.data.centring import MAX_MAGNITUDE
from granjax.features.columns import FeatureTransforms
from granjax.features.counts import TfidfTransform
from granjax.features.min_max import MAX_SCALED_VALUE, MaxAbsTransform, MinMaxTransform
from granjax.features.numeric import MAX_VALUE, NumericTransform, get_missing_sentinels
from granjax.serialization.onnx.columns import ColumnTensors
from granjax.serialization.onnx.flat_arrays import (
    add_to_items,
    compute_cumsum,
    create_zeros,
    slice_items,
)
from granjax.serialization.onnx.graph import (
    Tensor,
    add_at,
    broadcast_row,
    create_constant,
    map_range,
    take,
    where,
)
from granjax.serialization.onnx.ngrams import SparseEntries


class DenseBlock(NamedTuple):
    """Consecutive features as `[n, feature_count]` values. Zero weights are not stored."""

    values: Tensor
    feature_count: int

    def matmul(self, matrix: np.ndarray) -> Tensor:
        used_indices = np.flatnonzero(matrix.any(axis=1))
        return self.values.select_columns(used_indices) @ matrix[used_indices]

    def add_to_pools(self, sums: Tensor, input_indices: np.ndarray, weights: np.ndarray) -> Tensor:
        used_indices = np.flatnonzero(weights)
        terms = self.values.select_columns(used_indices) * weights[used_indices]
        return add_at(
            sums,
            broadcast_row(create_constant(input_indices[used_indices], np.int32), terms),
            terms,
        )


class IndicatorBlock(NamedTuple):
    """One-hot features as `[n, columns]` indices; `feature_count` marks an unseen value."""

    indices: Tensor
    feature_count: int

    def _take_rows(self, table: np.ndarray, dtype: type = np.float32) -> Tensor:
        with_unseen = np.concatenate([table, np.zeros_like(table[:1])])
        return take(create_constant(with_unseen, dtype), self.indices)

    def matmul(self, matrix: np.ndarray) -> Tensor:
        return self._take_rows(matrix).sum(axis=1)

    def add_to_pools(self, sums: Tensor, input_indices: np.ndarray, weights: np.ndarray) -> Tensor:
        return add_at(
            sums, self._take_rows(input_indices.clip(0), np.int32), self._take_rows(weights)
        )


class SparseBlock(NamedTuple):
    """Features of which each row has few, such as n-grams."""

    entries: SparseEntries
    feature_count: int

    def matmul(self, matrix: np.ndarray) -> Tensor:
        """Loops over the rows, because a batch's entries times the labels can take gigabytes."""
        row_indices, column_indices, values, row_count = self.entries
        zeros = create_zeros(row_count + 2, np.int64)
        starts = compute_cumsum(add_to_items(zeros, row_indices + 1, row_indices * 0 + 1))

        def multiply_row(index: Tensor) -> Tensor:
            bounds = take(starts, index), take(starts, index + 1)
            rows = take(create_constant(matrix), slice_items(column_indices, *bounds))
            return (rows * slice_items(values, *bounds).expand_dims(1)).sum(axis=0)

        # One more, empty row gives the result its shape in an empty batch.
        return slice_items(map_range(multiply_row, row_count + 1), 0, -1)

    def add_to_pools(self, sums: Tensor, input_indices: np.ndarray, weights: np.ndarray) -> Tensor:
        row_indices, column_indices, values, _ = self.entries
        pool_indices = take(create_constant(input_indices.clip(0), np.int32), column_indices)
        pool_count = sums.apply("Shape", dtype=np.int64, start=1)
        cells = row_indices * pool_count + pool_indices.astype(np.int64)
        terms = values * take(create_constant(weights), column_indices)
        return add_to_items(sums.reshape(-1), cells, terms).reshape_like(sums)


type FeatureBlock = DenseBlock | IndicatorBlock | SparseBlock


def _compute_robust_values(transform: NumericTransform, x: Tensor) -> Tensor:
    compressed = (
        ((x - transform.median) * safe_divide(1, transform.spread))
        .clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        .apply("Asinh")
    )
    return ((compressed - transform.mean) * safe_divide(1, transform.deviation)).clip(
        -MAX_VALUE, MAX_VALUE
    )


def _compute_positions(cuts: np.ndarray, x: Tensor) -> Tensor:
    """Returns fractional indices into `cuts`. An interval of zero width adds nothing."""
    interval_widths = np.diff(cuts)
    fractions = (x.expand_dims(2) - cuts[:, :-1]) / np.where(
        interval_widths > 0, interval_widths, np.inf
    )
    return fractions.clip(0, 1).sum(axis=2)


def _transform_numbers(
    transform: NumericTransform | MinMaxTransform, x: Tensor
) -> tuple[DenseBlock, Tensor | None]:
    if isinstance(transform, MinMaxTransform):
        scaled = ((x - transform.low) * safe_divide(1, transform.span)).clip(
            -MAX_SCALED_VALUE, MAX_SCALED_VALUE
        )
        return DenseBlock(where(x.isnan(), transform.mean, scaled), len(transform.mean)), None
    is_missing = x.isnan() | x.equals(transform.sentinels[0]) | x.equals(transform.sentinels[1])
    values, cut_count = (
        where(is_missing, 0, _compute_robust_values(transform, x)),
        transform.cuts.shape[1],
    )
    cuts = np.asarray(transform.cuts)
    sentinels = get_missing_sentinels(transform)
    is_missing = x.isnan() | x.equals(sentinels[0]) | x.equals(sentinels[1])
    positions = (
        _compute_positions(cuts, x) if cut_count > 1 else broadcast_row(x.convert_operand([0]), x)
    )
    return DenseBlock(values, len(transform.mean)), where(is_missing, cut_count, positions)


def _build_indicators(category_indices: Tensor, category_counts: list[int]) -> IndicatorBlock:
    starts = np.cumsum(category_counts) - category_counts
    return IndicatorBlock(
        where(category_indices.equals(-1), sum(category_counts), category_indices + starts),
        sum(category_counts),
    )


def _transform_counts(
    transform: TfidfTransform | MaxAbsTransform, x: Tensor, target_norm: float
) -> DenseBlock:
    if isinstance(transform, MaxAbsTransform):
        return DenseBlock(x * safe_divide(1, transform.high), len(transform.high))
    magnitudes = abs(x)
    values = x.apply("Sign") * (
        magnitudes.apply("Min", 1) + magnitudes.apply("Max", 1).apply("Log")
    )
    values *= transform.idf
    norms = (values * values).sum(axis=1, keepdims=True).apply("Sqrt")
    return DenseBlock(
        values / where(norms.equals(0), np.inf, norms / target_norm), len(transform.idf)
    )


def _transform_ngram_counts(
    transform: TfidfTransform | MaxAbsTransform, x: SparseEntries, target_norm: float
) -> SparseBlock:
    if isinstance(transform, MaxAbsTransform):
        scales = take(create_constant(safe_divide(1, transform.high)), x.column_indices)
        return SparseBlock(x._replace(values=x.values * scales), len(transform.high))
    values = (x.values.apply("Log") + 1) * take(create_constant(transform.idf), x.column_indices)
    squares = (values * values).astype(np.float64)  # a long text has many terms to add
    norms = add_to_items(create_zeros(x.row_count, np.float64), x.row_indices, squares)
    norms = norms.apply("Sqrt").astype(np.float32)
    values /= take(where(norms.equals(0), np.inf, norms / target_norm), x.row_indices)
    return SparseBlock(x._replace(values=values), len(transform.idf))


def apply_transforms(
    transforms: FeatureTransforms, x: ColumnTensors
) -> tuple[list[FeatureBlock], Tensor | None]:
    """Returns the feature blocks in the model's order, and the numeric features' positions."""
    features: list[FeatureBlock] = []
    positions = None
    if x.numbers is not None:
        values, positions = _transform_numbers(transforms.numbers, x.numbers)
        features.append(values)
    if x.categories is not None:
        features.append(_build_indicators(x.categories, x.category_counts))
    blocks = [pair for pair in zip(transforms.counts, x.counts, strict=True) if pair[1] is not None]
    for transform, block in blocks:
        if isinstance(block, SparseEntries):
            features.append(_transform_ngram_counts(transform, block, len(blocks) ** -0.5))
        elif block is not None:
            features.append(_transform_counts(transform, block, len(blocks) ** -0.5))
    return features, positions


def compute_interpolation_weights(positions: Tensor, knots: np.ndarray) -> Tensor:
    """Returns weights that fall linearly from 1 at each knot to 0 at its neighbours."""
    return (-abs(positions - knots) + 1).apply("Relu")
