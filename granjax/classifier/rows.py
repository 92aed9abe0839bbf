"""Validates the training data, appends any validation rows, and splits them for the members."""

import dataclasses
import functools

import numpy as np

from granjax._utils.arrays import Array, get_namespace, is_traced, pad_to, safe_divide
from granjax._utils.limits import MAX_DENSE_CELLS, check_limit
from granjax._utils.signed_labels import count_labels
from granjax.classifier.budget import fit_config_to_budget
from granjax.classifier.config import PAPER_ASSOCIATIONS, PooledConfig
from granjax.classifier.pools import PoolingData
from granjax.classifier.vector_head import count_head_features
from granjax.features.columns import (
    Columns,
    FeatureTransforms,
    apply_transforms,
    fit_min_max_transforms,
    fit_transforms,
    stack_columns,
)
from granjax.nn.validation_split import (
    ValidationSplit,
    normalize_weights,
    select_validation_rows,
    shuffle_rows,
    split_rows,
)
from granjax.pooling.relevance import MAX_SAMPLE_ROWS

# Per member. More validation rows would add little information, and be lost to training.
_MAX_VALIDATION_ROWS, _MAX_VALIDATION_CELLS = 4096, 2**19
_MIN_VALIDATION_ROW_LIMIT = 256  # `_MAX_VALIDATION_CELLS` cannot lower the limit below this
_MAX_VALIDATION_FRACTION = 0.3  # of all members together


@dataclasses.dataclass(frozen=True)
class TrainingData:
    seed: Array
    columns: Columns
    signed_labels: Array  # [n, q]: 1 positive, -1 negative, 0 unknown
    weights: Array  # [n], with a mean of 1; 0 for a row of the `validation` argument
    split: ValidationSplit
    is_inner: Array  # [n]: whether every member may train on the row
    training_count: int  # the rows of the `validation` argument follow these
    max_inner_count: int

    def sample_rows(self, mask: Array, size: int) -> Array:
        """Returns up to `size` sorted random row indices, preferring the rows in `mask`."""
        order = shuffle_rows(self.seed + np.uint32(2), mask)
        return get_namespace(order).sort(order[:size])

    def fit_features(self, config: PooledConfig) -> tuple[FeatureTransforms, PoolingData, Array]:
        """Fits and applies the transforms. Returns them, the pooling data and the positions."""
        x, mask = self.columns, self.weights > 0
        if config.granules:
            sample_indices = self.sample_rows(mask, min(self.training_count, MAX_SAMPLE_ROWS))
            transforms = fit_transforms(x, mask, sample_indices, config.n_ramps or 0)
        else:
            transforms = fit_min_max_transforms(x, mask)
        features, positions = apply_transforms(transforms, x)
        if config.association in PAPER_ASSOCIATIONS:  # unsupervised, so no labels can leak
            sample_indices = get_namespace(mask).arange(self.training_count)
        else:
            sample_size = min(self.max_inner_count, MAX_SAMPLE_ROWS)
            sample_indices = self.sample_rows(mask & self.is_inner, sample_size)
        weights = self.weights * self.is_inner
        data = PoolingData(
            features, self.signed_labels, weights, sample_indices, x.count_column_count
        )
        return transforms, data, positions

    def compute_labelled_fraction(self) -> Array:
        """Returns the fraction of rows with a positive label, among those where that is known."""
        has_label = (self.signed_labels > 0).any(axis=1)
        is_known = has_label | (self.signed_labels != 0).all(axis=1)
        return (self.weights @ has_label) * safe_divide(1, self.weights @ is_known)

    @functools.cached_property
    def label_counts(self) -> tuple[Array, Array]:
        """Each label's total weight of positive rows and of negative rows, `[q]` each."""
        return count_labels(self.signed_labels, self.weights)


def validate_shapes(x: Columns, signed_labels: Array, **row_arrays: Array | None) -> None:
    n = len(x.numbers)
    if signed_labels.ndim != 2 or 0 in signed_labels.shape or signed_labels.shape[0] != n:
        raise ValueError(
            f"y must be a non-empty [rows, labels] array with the {n} rows of x, "
            f"got shape {signed_labels.shape}"
        )
    for name, array in row_arrays.items():
        if array is not None and array.shape != (n,):
            raise ValueError(f"{name} has shape {array.shape}, expected ({n},) to match x")


def validate_weights(weights: Array) -> None:
    if not is_traced(weights) and not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise ValueError(
            "weights must be finite, not negative and not all zero, "
            f"got minimum {weights.min()} and sum {weights.sum()}"
        )


def _get_validation_row_count(config: PooledConfig, row_count: int, label_count: int) -> int:
    """Returns the number of validation rows per member."""
    member_count = config.n_members or 1
    fraction = min(config.held_out_share, _MAX_VALIDATION_FRACTION / member_count)
    limit = max(_MAX_VALIDATION_CELLS // label_count, _MIN_VALIDATION_ROW_LIMIT)
    limit = min(limit, _MAX_VALIDATION_ROWS, row_count // (member_count + 1))
    return min(round(fraction * row_count), limit)


def prepare_training_data(
    seed: Array,
    config: PooledConfig,
    datasets: list[tuple[Columns, Array]],
    weights: Array | None,
    groups: Array | None,
) -> tuple[TrainingData, PooledConfig]:
    """Returns the split data and the resolved config.

    `datasets` has the training columns and signed labels, optionally followed by validation ones.
    """
    x, signed_labels = datasets[0]
    validate_shapes(x, signed_labels, weights=weights, groups=groups)
    xp, (n, q) = get_namespace(seed, x.numbers), signed_labels.shape
    sizes = x.numbers.shape[1], x.n_features, q
    head_size = q * sum(count_head_features(x, q, config.max_parameters))
    check_limit(head_size, MAX_DENSE_CELLS, "features of vectors × labels", "set label_tree=True")
    config = fit_config_to_budget(config.resolve_sizes(n, *sizes), *sizes, head_size)
    check_limit(x.count_coefficients(config.n_ramps or 0, q), MAX_DENSE_CELLS, "features × labels")
    if weights is None:
        weights = xp.ones(n, np.float32)
    else:
        validate_weights(weights)
        weights = normalize_weights(weights)
    member_count = config.n_members or 1

    if len(datasets) == 1:
        rows_per_member = _get_validation_row_count(config, n, q)
        groups = xp.arange(n) if groups is None else groups
        validation_indices, training_mask = select_validation_rows(
            seed, groups, weights, member_count, rows_per_member
        )
        split = split_rows(seed, validation_indices, training_mask, weights)
        max_inner_count = n - rows_per_member * member_count
    else:
        validation_x, validation_labels = datasets[1]
        validate_shapes(validation_x, validation_labels)
        x = stack_columns(x, validation_x)
        signed_labels = xp.vstack([signed_labels, validation_labels])
        weights = pad_to(weights, len(signed_labels))
        training_mask = xp.ones((member_count, len(signed_labels)), bool)
        validation_indices = xp.tile(xp.arange(n, len(signed_labels)), (member_count, 1))
        split = split_rows(seed, validation_indices, training_mask, weights)._replace(
            validation_weights=xp.full(validation_indices.shape, 1 / member_count, np.float32)
        )
        max_inner_count = n
    signed_labels, is_inner = xp.asarray(signed_labels), training_mask.all(axis=0)
    return TrainingData(
        seed, x, signed_labels, weights, split, is_inner, n, max_inner_count
    ), config
