"""A table's columns grouped by type, and their transformation into features."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import Array, get_namespace
from granjax._utils.sparse import (
    Sparse,
    as_csr,
    build_csr_from_rows,
    hstack,
    is_any_sparse,
    put_csr_on_device,
    to_host_csr,
    vstack,
)
from granjax.features.counts import TfidfTransform, apply_tfidf, fit_tfidf
from granjax.features.matrix import FeatureMatrix
from granjax.features.min_max import (
    MaxAbsTransform,
    MinMaxTransform,
    apply_max_abs,
    apply_min_max,
    fit_max_abs,
    fit_min_max,
)
from granjax.features.numeric import (
    NumericTransform,
    apply_numeric_transform,
    count_knots,
    fit_numeric_transform,
)
from granjax.features.vectors import VectorTransform, fit_vector_transform

_OMITTED: Any = None  # `as_columns` replaces it with an array of zero columns


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Columns:
    """The rows of a table, with its columns grouped by type. Any type may be omitted.

    Attributes:
      numbers: `[n, d]` numeric features with NaN for missing values, including binary and date
        columns.
      categories: `[n, c]` category indices from 0. An index out of range is an unseen category.
      counts: a sparse `[n, words]` matrix, or a tuple of blocks that are normalized separately.
      n_categories: the number of categories of each of the `c` columns.
      vectors: `[n, size]` embeddings with NaN for missing values, or a tuple of such blocks. They
        are not features: each block gets a `VectorHead`.

    Examples:
      >>> x = Columns(np.array([[0.5], [np.nan]]), np.array([[2], [0]]), n_categories=(3,))
      >>> x.n_features
      4
    """

    numbers: Array = _OMITTED
    categories: Array = _OMITTED
    counts: tuple[Sparse, ...] | sp.sparray = ()
    n_categories: tuple[int, ...] = dataclasses.field(default=(), metadata={"static": True})
    vectors: tuple[Array, ...] = ()

    @property
    def count_column_count(self) -> int:
        """The number of columns in all blocks of `counts`."""
        return sum(block.shape[1] for block in self.counts)

    @property
    def n_features(self) -> int:
        """The number of numeric columns, categories and count columns together."""
        return self.numbers.shape[1] + sum(self.n_categories) + self.count_column_count

    @property
    def entry_count(self) -> int:
        """The number of stored entries in `counts`."""
        return sum(len(block.data) for block in self.counts)

    def count_coefficients(self, n_ramps: int, label_count: int) -> int:
        """Returns the size of the linear model: a coefficient per feature or knot, and label."""
        return (self.n_features + self.numbers.shape[1] * count_knots(n_ramps)) * label_count

    def select_rows(self, selection: slice | np.ndarray) -> "Columns":
        """Returns the rows `selection` of a table on the host."""
        return jax.tree.map(lambda array: array[selection], self)


def as_columns(x: Array | Sparse | Columns) -> Columns:
    """Validates `x` and fills in omitted types. A dense array is numbers, a sparse one counts."""
    if not isinstance(x, Columns):
        x = Columns(counts=x) if is_any_sparse(x) else Columns(numbers=x)
    xp = get_namespace(*jax.tree.leaves(x))
    counts = tuple(map(as_csr, x.counts if isinstance(x.counts, tuple | list) else [x.counts]))
    dense = [None if array is None else xp.asarray(array) for array in (x.numbers, x.categories)]
    blocks = x.vectors if isinstance(x.vectors, tuple | list) else [x.vectors]
    vectors = tuple(xp.asarray(block, np.float32) for block in blocks)
    shapes = [array.shape for array in (*dense, *counts, *vectors) if array is not None]
    if {len(shape) for shape in shapes} != {2} or len({shape[0] for shape in shapes}) != 1:
        raise ValueError(f"x must be [rows, columns] arrays with equal row counts, got {shapes}")
    numbers, categories = (xp.zeros((shapes[0][0], 0)) if a is None else a for a in dense)
    if categories.shape[1] != len(x.n_categories):
        raise ValueError(
            f"n_categories has {len(x.n_categories)} entries, expected {categories.shape[1]} "
            "to match the columns of categories"
        )
    numbers = numbers if numbers.dtype.kind == "f" else numbers.astype(float)
    return Columns(numbers, categories.astype(np.int32), counts, tuple(x.n_categories), vectors)


def put_columns_on_device(x: Columns) -> Columns:
    numbers, counts = jnp.asarray(x.numbers, np.float32), tuple(map(put_csr_on_device, x.counts))
    vectors = tuple(map(jnp.asarray, x.vectors))
    return Columns(numbers, jnp.asarray(x.categories), counts, x.n_categories, vectors)


def put_columns_on_host(x: Columns) -> Columns:
    counts, vectors = tuple(map(to_host_csr, x.counts)), tuple(map(np.asarray, x.vectors))
    return Columns(np.asarray(x.numbers), np.asarray(x.categories), counts, x.n_categories, vectors)


def stack_columns(upper: Columns, lower: Columns) -> Columns:
    """Concatenates the rows of two tables with the same columns."""
    xp = get_namespace(upper.numbers, lower.numbers)
    return Columns(
        xp.vstack([upper.numbers, lower.numbers]),
        xp.vstack([upper.categories, lower.categories]),
        tuple(vstack(*pair) for pair in zip(upper.counts, lower.counts, strict=True)),
        upper.n_categories,
        tuple(xp.vstack(pair) for pair in zip(upper.vectors, lower.vectors, strict=True)),
    )


class FeatureTransforms(NamedTuple):
    """The fitted transforms of all columns."""

    numbers: NumericTransform | MinMaxTransform
    counts: tuple[TfidfTransform | MaxAbsTransform, ...]
    vectors: tuple[VectorTransform, ...] = ()

    @property
    def vector_sizes(self) -> list[int]:
        return [len(transform.mean) for transform in self.vectors]

    @property
    def n_ramps(self) -> int:
        return self.numbers.cuts.shape[1] - 1 if isinstance(self.numbers, NumericTransform) else 0


def validate_vector_sizes(transforms: FeatureTransforms | None, x: Columns) -> None:
    actual = [block.shape[1] for block in x.vectors]
    expected = transforms.vector_sizes if transforms else []
    if actual != expected:
        raise ValueError(f"x has vectors of sizes {actual}, but the model expects {expected}")


def _add_unsampled_extremes(sample: Array, values: Array) -> Array:
    """Adds the extremes of columns that are constant in `sample`, such as rare binary ones."""
    xp = get_namespace(sample, values)

    def find_extremes(rows: Array) -> Array:
        return xp.stack(
            [xp.nanmin(rows, axis=0, initial=np.inf), xp.nanmax(rows, axis=0, initial=-np.inf)]
        )

    (low, high), extremes = find_extremes(sample), find_extremes(values)
    is_needed = (low >= high) & xp.isfinite(extremes)
    return xp.vstack([xp.where(is_needed, extremes, sample[:2]), sample[2:]])


def fit_transforms(
    x: Columns, row_mask: Array, sample_indices: Array, n_ramps: int
) -> FeatureTransforms:
    """Fits on the rows in `row_mask`; numeric columns only on those among `sample_indices`."""
    xp, sample_mask = get_namespace(x.numbers), row_mask[sample_indices, None]
    sample = xp.where(sample_mask, x.numbers[sample_indices], np.nan)
    has_missing = (xp.isnan(sample) & sample_mask).any(axis=0)
    if 2 < len(sample_indices) < len(row_mask):
        sample = _add_unsampled_extremes(sample, xp.where(row_mask[:, None], x.numbers, np.nan))
    counts = tuple(fit_tfidf(block, row_mask) for block in x.counts)
    vectors = tuple(fit_vector_transform(block, row_mask) for block in x.vectors)
    return FeatureTransforms(fit_numeric_transform(sample, n_ramps, has_missing), counts, vectors)


def fit_min_max_transforms(x: Columns, row_mask: Array) -> FeatureTransforms:
    """Fits the paper's min-max scaling on the rows in the `[n]` `row_mask`."""
    counts = tuple(fit_max_abs(block, row_mask) for block in x.counts)
    vectors = tuple(fit_vector_transform(block, row_mask) for block in x.vectors)
    return FeatureTransforms(fit_min_max(x.numbers, row_mask), counts, vectors)


def build_indicators(categories: Array, n_categories: tuple[int, ...]) -> Sparse:
    """One-hot encodes `[n, c]` category indices. An unseen category is stored as a 0."""
    sizes = np.array(n_categories, np.int32)
    is_seen = (categories >= 0) & (categories < sizes)
    column_indices = is_seen * (np.cumsum(sizes) - sizes + categories)
    return build_csr_from_rows(column_indices, is_seen.astype(np.float32), sum(n_categories))


def apply_transforms(
    transforms: FeatureTransforms | None, x: Columns
) -> tuple[FeatureMatrix, Array]:
    """Returns the features (numeric, indicators, counts), and the numeric positions among cuts.

    If `transforms` is None, numeric values and counts pass through unchanged.
    """
    values, positions, counts = x.numbers, x.numbers[:, :0], list(x.counts)
    count_transforms: Any = transforms and transforms.counts
    if transforms is None:
        values = values.astype(np.float32)
    elif isinstance(transforms.numbers, MinMaxTransform):
        values = apply_min_max(transforms.numbers, values)
        counts = list(map(apply_max_abs, count_transforms, counts))
    else:
        values, positions = apply_numeric_transform(transforms.numbers, values)
        # All blocks together have unit norm, so that one penalty suits any number of blocks.
        norm = max(sum(block.shape[1] > 0 for block in counts), 1) ** -0.5
        counts = [apply_tfidf(*pair, norm) for pair in zip(count_transforms, counts, strict=True)]
    indicators = build_indicators(x.categories, x.n_categories)
    return FeatureMatrix(values, hstack([indicators, *counts])), positions
