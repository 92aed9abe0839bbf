"""Decision thresholds and top-k selection."""

import jax
import jax.numpy as jnp
import numpy as np

from granjax._utils.arrays import Array, get_namespace, safe_divide, segment_sum

_MICRO_BIN_COUNT, _MACRO_BIN_COUNT = 4096, 256  # candidate thresholds
_OCTAVE_COUNT = 16  # of probability, each calibrated separately
_PRIOR_POSITIVE_COUNT = 30  # the probabilities weigh as much as this many positive cells
# Slightly below a half, because the ensemble mean has less variance than a single member.
_THRESHOLD_TO_F1_RATIO = 0.47
_GLOBAL_THRESHOLD_WEIGHT = 1.0  # in positive validation rows of a label
# A label is forced only if nearly every row has one, and if forcing is correct `_MIN_GAIN_RATIO`
# times as often as it labels a row that has none.
_MIN_LABELLED_FRACTION, _MIN_GAIN_RATIO = 0.95, 4.0


def apply_thresholds(
    probabilities: Array, threshold: float | Array, at_least_one: bool = False
) -> Array:
    """Returns `[n, q]` Boolean predictions. `at_least_one` adds each row's most probable label."""
    predictions = probabilities >= threshold
    if at_least_one:
        label_indices = get_namespace(probabilities).arange(probabilities.shape[1])
        predictions |= label_indices == probabilities.argmax(axis=1)[:, None]
    return predictions


def select_top_k(probabilities: Array, k: int) -> tuple[Array, Array]:
    """Returns `[n, k]` label indices and their probabilities, in stable descending order."""
    if get_namespace(probabilities) is jnp:
        values, indices = jax.lax.top_k(probabilities, k)
        return indices, values
    # Partitioning is linear in q, but breaks ties at rank k arbitrarily.
    kth_value = np.partition(probabilities, -k, axis=1)[:, -k, None]
    is_above, is_tied = probabilities > kth_value, probabilities == kth_value
    is_tied &= is_tied.cumsum(axis=1, dtype=np.int32) <= k - is_above.sum(axis=1, keepdims=True)
    top_indices = np.nonzero(is_above | is_tied)[1].reshape(-1, k).astype(np.int32)
    top_values = np.take_along_axis(probabilities, top_indices, axis=1)
    order = np.argsort(-top_values, axis=1, stable=True)
    return np.take_along_axis(top_indices, order, 1), np.take_along_axis(top_values, order, 1)


def _fit_column_thresholds(
    probabilities: Array, y_true: Array, weights: Array, bin_count: int
) -> Array:
    """Returns `[k]` thresholds, one for the F1 of each column of `[n, k]` cells.

    For calibrated probabilities the optimal threshold is half the optimal F1 (Lipton, Elkan and
    Narayanaswamy 2014), and on few rows the maximum of F1 has far less variance than its argmax.
    """
    xp, k = get_namespace(probabilities, y_true, weights), probabilities.shape[1]
    # With few positives, the F1 expected under the probabilities has less variance.
    positive_count = (weights * y_true).sum(axis=0)
    soft_labels = positive_count * y_true + _PRIOR_POSITIVE_COUNT * probabilities
    soft_labels = soft_labels / (positive_count + _PRIOR_POSITIVE_COUNT)
    bins = ((1 - probabilities) * (bin_count - 1)).astype(np.int32) + bin_count * xp.arange(k)
    predicted_positive_count, true_positive_count = (
        segment_sum(terms.ravel(), bins.ravel(), k * bin_count).reshape(k, bin_count).cumsum(axis=1)
        for terms in (weights, weights * soft_labels)
    )
    support = true_positive_count[:, -1:]
    f1 = 2 * true_positive_count * safe_divide(1, predicted_positive_count + support)
    thresholds = xp.where(support[:, 0] > 0, _THRESHOLD_TO_F1_RATIO * f1.max(axis=1), 0.5)
    return thresholds.astype(np.float32)


def fit_f1_threshold(probabilities: Array, y_true: Array, weights: Array) -> Array:
    """Fits the micro-F1 threshold on `[n, q]` validation cells. Unknown cells have weight 0."""
    probabilities, y_true, weights = (a.reshape(-1, 1) for a in (probabilities, y_true, weights))
    return _fit_column_thresholds(probabilities, y_true, weights, _MICRO_BIN_COUNT)[0, ...]


def should_force_label(
    probabilities: Array, y_true: Array, weights: Array, threshold: Array, labelled_fraction: Array
) -> Array:
    """Returns whether a row with no probability at `threshold` should get its most probable label.

    Args:
      probabilities, y_true, weights: `[n, q]` validation cells, as in `fit_f1_threshold`.
      threshold: a scalar.
      labelled_fraction: the fraction of all training rows that have a positive label.
    """
    predictions = apply_thresholds(probabilities, threshold, at_least_one=True)
    is_forced = predictions & (probabilities < threshold)
    forced_weights = (weights * is_forced).sum(axis=1)
    gain = (weights * (is_forced & y_true)).sum()
    loss = (forced_weights * ~y_true.any(axis=1)).sum()
    has_gain = (labelled_fraction >= _MIN_LABELLED_FRACTION) & (gain > _MIN_GAIN_RATIO * loss)
    return has_gain | (labelled_fraction > 1 - 1e-6)


def _fit_reliability_curve(
    probabilities: Array, y_true: Array, weights: Array
) -> tuple[Array, Array]:
    """Returns a monotonic curve of predicted against observed frequency, over all labels."""
    xp = get_namespace(probabilities, y_true, weights)
    octaves = (-xp.log2(probabilities.clip(2.0**-_OCTAVE_COUNT, 1))).astype(np.int32).ravel()
    cell_count, expected_count, positive_count = (
        segment_sum(terms.ravel(), octaves, _OCTAVE_COUNT + 1)[::-1]
        for terms in (weights, weights * probabilities, weights * y_true)
    )
    midpoints = 0.75 * 2.0 ** np.arange(-_OCTAVE_COUNT, 1)
    predicted = (expected_count + midpoints) / (cell_count + 1)
    observed = predicted * (positive_count + _PRIOR_POSITIVE_COUNT)
    observed = xp.maximum.accumulate(observed / (expected_count + _PRIOR_POSITIVE_COUNT))
    predicted, observed = (
        xp.pad(curve.clip(0, 1), 1, constant_values=(0, 1)) for curve in (predicted, observed)
    )
    return predicted, observed


def fit_macro_thresholds(
    probabilities: Array, y_true: Array, weights: Array, global_threshold: Array
) -> Array:
    """Fits `[q]` macro-F1 thresholds, shrunk toward `global_threshold` if positives are few."""
    xp = get_namespace(probabilities, y_true, weights)
    # Rare labels are decided at small probabilities, where the blend may be miscalibrated.
    predicted, observed = _fit_reliability_curve(probabilities, y_true, weights)
    calibrated = xp.interp(probabilities, predicted, observed).astype(np.float32)
    thresholds = _fit_column_thresholds(calibrated, y_true, weights, _MACRO_BIN_COUNT)
    thresholds = xp.interp(thresholds, observed, predicted)
    support = (weights * (y_true + calibrated)).sum(axis=0) / 2
    weighted_sum = support * thresholds + _GLOBAL_THRESHOLD_WEIGHT * global_threshold
    return (weighted_sum / (support + _GLOBAL_THRESHOLD_WEIGHT)).astype(np.float32)
