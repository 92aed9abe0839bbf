"""Feature importances for each label, from per-column statistics that contain no training row.

Synthetic rows are sampled from the statistics, each column independently, and then explained.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import safe_divide, segment_sum, to_host
from granjax.classifier.attribution import Baseline, explain_labels
from granjax.classifier.label_tree.attribution import estimate_vector_importance, explain_linearized
from granjax.classifier.label_tree.model import LabelTreeModel
from granjax.classifier.model import PooledModel
from granjax.features.columns import Columns, apply_transforms
from granjax.features.numeric import count_knots, find_interpolation_knots

_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS = 8192, 2**19
QUANTILE_COUNT = 256
# Counts and categories need only the network's mean slopes, which few rows estimate well.
_ROWS_WITHOUT_NUMERIC_FEATURES = 16
_INTEGRATION_STEPS = 4


class FeatureStatistics(NamedTuple):
    """The marginal distribution of each column of the training rows."""

    baseline: Baseline
    quantiles: np.ndarray  # [quantiles, numeric features]; missing values sort last
    nonzero_fraction: np.ndarray  # [sparse features]
    nonzero_mean: np.ndarray  # [sparse features]: the mean of the non-zero values
    n_categories: tuple[int, ...]
    block_sizes: tuple[int, ...]  # the column count of each block of counts


class Effects(NamedTuple):
    """The features' effects on one label, in logits."""

    # [features]. For a numeric feature, the mean contribution above its mean minus that below.
    # For a category or a count, the contribution to a row where it is non-zero.
    effect: np.ndarray
    importance: np.ndarray  # [features]: the root mean square of the contribution over all rows
    # [numeric features] each: the same for being missing, which the two fields above exclude.
    missing_effect: np.ndarray
    missing_importance: np.ndarray
    vector_importance: np.ndarray  # [blocks]


def sample_statistics_rows(x: Columns, weights: np.ndarray) -> np.ndarray:
    """Returns the row indices of a bounded sample, drawn in proportion to `weights`."""
    cells_per_row = max(x.numbers.shape[1] + x.entry_count // len(weights), 1)
    max_rows = min(_MAX_SAMPLE_ROWS, max(_MAX_SAMPLE_CELLS // cells_per_row, 4 * QUANTILE_COUNT))
    size, cumulative_weights = min(len(weights), max_rows), np.cumsum(weights, dtype=float)
    # Stratified sampling, with a random offset in each stratum in case the rows are periodic.
    offsets = np.arange(size) + np.random.default_rng(0).random(size)
    row_indices = np.searchsorted(cumulative_weights, offsets * (cumulative_weights[-1] / size))
    return row_indices.clip(max=len(weights) - 1)


def fit_feature_statistics(model: PooledModel | LabelTreeModel, x: Columns) -> FeatureStatistics:
    """Computes the statistics of host rows `x`, without compilation."""
    model = to_host(model)
    (values, sparse), positions = apply_transforms(model.granules, x)
    (n, d), sparse_count = values.shape, sparse.shape[1]
    entries, column_indices = np.asarray(sparse.data), np.asarray(sparse.indices)
    nonzero_fraction = segment_sum(entries != 0, column_indices, sparse_count) / n
    means = segment_sum(entries, column_indices, sparse_count) / n
    n_ramps = 0 if model.granules is None else model.granules.n_ramps
    baseline_features = np.zeros(d + sparse_count, np.float32)
    knot_means = np.zeros((d, count_knots(n_ramps) if n_ramps else 0), np.float32)
    indicator_count = sum(x.n_categories)
    baseline_features[:d] = values.mean(axis=0)
    baseline_features[d : d + indicator_count] = means[:indicator_count]
    if knot_means.size:
        knots, knot_weights = find_interpolation_knots(positions, n_ramps)
        knot_sums = segment_sum(knot_weights.ravel(), knots.ravel(), knot_means.size)
        knot_means = np.asarray(knot_sums).reshape(d, -1) / n
    ranks = (2 * np.arange(QUANTILE_COUNT) + 1) * n // (2 * QUANTILE_COUNT)
    return FeatureStatistics(
        Baseline(baseline_features, knot_means),
        np.sort(x.numbers.T, axis=1).T[ranks].astype(np.float32),
        nonzero_fraction,
        _compute_nonzero_mean(means, nonzero_fraction),
        x.n_categories,
        tuple(block.shape[1] for block in x.counts),
    )


def _compute_nonzero_mean(means: np.ndarray, nonzero_fraction: np.ndarray) -> np.ndarray:
    return (means * safe_divide(1, nonzero_fraction)).astype(np.float32)


def merge_feature_statistics(
    local: FeatureStatistics, gather: Callable[[np.ndarray], list[np.ndarray]]
) -> FeatureStatistics:
    """Averages the hosts' statistics with equal weights. `gather` returns every host's array."""
    local_means = local.nonzero_fraction * local.nonzero_mean
    arrays = *map(np.asarray, local.baseline), local.nonzero_fraction, local_means
    baseline_features, knot_means, nonzero_fraction, means = (
        np.stack(gather(array)).mean(axis=0) for array in arrays
    )
    host_quantiles = gather(local.quantiles)
    host_count = len(host_quantiles)
    return local._replace(
        baseline=Baseline(baseline_features, knot_means),
        quantiles=np.sort(np.vstack(host_quantiles), axis=0)[host_count // 2 :: host_count],
        nonzero_fraction=nonzero_fraction,
        nonzero_mean=_compute_nonzero_mean(means, nonzero_fraction),
    )


def _sample_synthetic_rows(statistics: FeatureStatistics, vector_sizes: list[int]) -> Columns:
    """Vectors are missing: their importance is computed separately."""
    rng, sizes = np.random.default_rng(0), statistics.n_categories
    numeric = rng.permuted(statistics.quantiles, axis=0)
    numeric = numeric if numeric.size else numeric[:_ROWS_WITHOUT_NUMERIC_FEATURES]
    n, boundaries = len(numeric), np.cumsum([0, *sizes, *statistics.block_sizes])
    probabilities = np.split(statistics.nonzero_fraction, boundaries)[1:-1]
    categories = [np.searchsorted(p.cumsum(), rng.random(n)) for p in probabilities[: len(sizes)]]
    counts = tuple(
        sp.vstack([sp.csr_array([rng.random(len(p)) < p], dtype=np.float32) for _ in range(n)])
        for p in probabilities[len(sizes) :]
    )
    vectors = tuple(np.full((n, size), np.nan, np.float32) for size in vector_sizes)
    return Columns(numeric, np.array(categories, np.int32).reshape(-1, n).T, counts, sizes, vectors)


def _build_contrast(first_mask: np.ndarray, second_mask: np.ndarray) -> np.ndarray:
    """Returns `[n, d]` weights for the difference of two masked means; 0 if a mask is empty."""
    first, second = (mask * safe_divide(1, mask.sum(axis=0)) for mask in (first_mask, second_mask))
    return (first - second) * (first_mask.any(axis=0) & second_mask.any(axis=0))


def compute_label_effects(
    model: PooledModel | LabelTreeModel, statistics: FeatureStatistics, labels: Iterable[int]
) -> Iterator[Effects]:
    """Yields the features' effects on each label index in `labels`."""
    x = _sample_synthetic_rows(statistics, model.granules.vector_sizes if model.granules else [])
    labels, sizes = list(labels), statistics.n_categories
    values, fractions = np.asarray(x.numbers), statistics.nonzero_fraction
    is_missing = np.isnan(values)
    mean = np.nansum(values, axis=0, dtype=float) * safe_divide(1, (~is_missing).sum(axis=0))
    value_contrast = _build_contrast(values > mean, values <= mean)
    missing_contrast = _build_contrast(is_missing, ~is_missing)
    missing_indicator = is_missing - is_missing.mean(axis=0)
    column_indices = np.repeat(np.arange(len(sizes)), sizes).astype(np.int32)
    d, indicators = values.shape[1], slice(len(column_indices))
    if isinstance(model, LabelTreeModel):
        explanations = explain_linearized(model, x, labels)
    else:
        explanations = explain_labels(model, x, labels, statistics.baseline, _INTEGRATION_STEPS)
    for label, explanation in zip(labels, explanations, strict=True):
        if isinstance(model, LabelTreeModel):
            vector_importance = estimate_vector_importance(model, label)
        else:
            vector_importance = np.array([head.importance[label] for head in model.vector_heads])
        numeric = explanation.contributions.dense
        missing_effect = (missing_contrast * numeric).sum(axis=0)
        mean_squares = ((numeric - missing_effect * missing_indicator) ** 2).mean(axis=0)
        sparse_effect = explanation.slopes[d:] * statistics.nonzero_mean
        weighted_effect = sparse_effect[indicators] * fractions[indicators]
        column_means = segment_sum(weighted_effect, column_indices, len(sizes))
        sparse_effect[indicators] -= column_means[column_indices]
        yield Effects(
            np.concatenate([(value_contrast * numeric).sum(axis=0), sparse_effect]),
            np.concatenate([mean_squares, sparse_effect**2 * fractions]) ** 0.5,
            missing_effect,
            abs(missing_effect) * missing_indicator.std(axis=0),
            vector_importance,
        )
