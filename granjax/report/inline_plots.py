"""The small curves of a label's card, as points in the unit square for the page to draw."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.metrics import precision_recall_curve

from granjax.data.table import Table
from granjax.estimators.explanations.reasons import format_table_cell

_RECALL_STEPS, _BIN_COUNT = 50, 16
_MARKED_THRESHOLDS = (0.5, 0.1, 0.9, 0.3, 0.7)  # in order of priority, where their texts overlap
_MIN_TEXT_DISTANCE = 0.24


class InlinePlot(NamedTuple):
    title: str
    points: list[tuple[float, float]]
    x_ticks: list[str]  # at the left, the middle and the right
    y_ticks: tuple[str, str]  # at the bottom and the top
    reference_level: float  # the height of the dashed line
    marker: tuple[float, float] | None = None
    # The x and y of a point on the curve, and its text.
    annotations: Sequence[tuple[float, float, str]] = ()


def _locate_decisions(is_positive: np.ndarray, is_predicted: np.ndarray) -> tuple[float, float]:
    """Returns recall and precision."""
    return float(is_predicted[is_positive].mean()), float(is_positive[is_predicted].mean())


def _annotate_thresholds(
    is_positive: np.ndarray, probabilities: np.ndarray
) -> list[tuple[float, float, str]]:
    annotations: list[tuple[float, float, str]] = []
    for threshold in _MARKED_THRESHOLDS:
        if (is_predicted := probabilities >= threshold).any():
            point = _locate_decisions(is_positive, is_predicted)
            if all(math.dist(point, other[:2]) >= _MIN_TEXT_DISTANCE for other in annotations):
                annotations.append((*point, str(threshold)))
    return annotations


def build_precision_recall_plots(
    y_true: np.ndarray, probabilities: np.ndarray, predicted: np.ndarray
) -> list[InlinePlot]:
    """Returns one label's curve, with its operating point and a few thresholds.

    The list is empty without a known positive row.
    """
    is_known = y_true == y_true
    is_positive, is_predicted = y_true[is_known] > 0, predicted[is_known]
    if not is_positive.any():
        return []
    probabilities = probabilities[is_known]
    precision, recall, _ = precision_recall_curve(is_positive, probabilities)
    annotations = _annotate_thresholds(is_positive, probabilities)
    marker = _locate_decisions(is_positive, is_predicted) if is_predicted.any() else None
    # The curve goes from the highest threshold to the lowest, and through every marked point.
    precision, recall = precision[-2::-1], recall[-2::-1]
    indices = recall.searchsorted(np.linspace(0, 1, _RECALL_STEPS + 1))
    points = {*zip(recall[indices].tolist(), precision[indices].tolist(), strict=True)}
    points |= {annotation[:2] for annotation in annotations}
    return [
        InlinePlot(
            "precision",
            sorted(points, key=lambda point: (point[0], -point[1])),
            ["0", "recall", "1"],
            ("0", "1"),
            is_positive.mean(),
            marker,
            annotations,
        )
    ]


def build_effect_plots(
    table: Table, column_types: dict[int, str], contributions: np.ndarray
) -> list[InlinePlot]:
    """Returns the mean contribution against the value, for each column in `column_types`."""
    plots = []
    for column_index, column_type in column_types.items():
        values = table.get_numbers(column_index)
        rows = np.argsort(values)[: np.count_nonzero(values == values)]
        distinct, value_indices = np.unique(values[rows], return_inverse=True)
        if len(distinct) > 2:
            # Binning distinct values gives a curve even to a column that is mostly 0.
            bins = np.split(
                rows, 1 + np.flatnonzero(np.diff(value_indices * _BIN_COUNT // len(distinct)))
            )
            median_rows = [bin_rows[len(bin_rows) // 2] for bin_rows in bins]
            ticks = [
                format_table_cell(table, median_rows[bin_index], column_index, column_type)
                for bin_index in (0, len(bins) // 2, -1)
            ]
            means = np.array([contributions[bin_rows, column_index].mean() for bin_rows in bins])
            low = min(means.min(), 0)
            span = max(means.max(), 0) - low or 1
            points, y_ticks = (
                _space_points((means - low) / span),
                (f"{low:+.1f}", f"{low + span:+.1f}"),
            )
            plots.append(InlinePlot(table.names[column_index], points, ticks, y_ticks, -low / span))
    return plots


def _space_points(heights: np.ndarray) -> list[tuple[float, float]]:
    """Assigns x coordinates so that the bin of the middle tick is at 0.5."""
    last = len(heights) - 1
    positions = np.interp(range(last + 1), [0, len(heights) // 2, last], [0, 0.5, 1])
    return list(zip(positions, heights, strict=True))
