"""Plots a discretizer's cuts on each column."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from granjax._utils.arrays import safe_divide, to_dense
from granjax.estimators.base import encode_input
from granjax.estimators.bits.names import format_cut
from granjax.estimators.bits.one_hot import OneHotLayout
from granjax.estimators.bits.scaling import STRONG_COMPRESSION, Scaling
from granjax.estimators.caim import CAIMDiscretizer
from granjax.estimators.elm_discretizer import ELMDiscretizer
from granjax.report.style import BLUE, ORANGE, format_plot_label, get_axes

MAX_PLOTTED_COLUMNS = 30
_MAX_SAMPLE_ROWS, _BIN_COUNT = 5000, 40


class ColumnCuts(NamedTuple):
    name: str
    cuts: list[float]
    layout: OneHotLayout
    column_index: int

    def format_cuts(self) -> str:
        return ", ".join(format_cut(cut, self.layout, self.column_index) for cut in self.cuts)


def _get_one_hot_layout(model: ELMDiscretizer | CAIMDiscretizer) -> OneHotLayout:
    return model.encoder_ if hasattr(model, "cuts_") else model.encoder_.one_hot


def find_column_cuts(model: ELMDiscretizer | CAIMDiscretizer) -> list[ColumnCuts]:
    """Returns each encoded column's cuts. An ELM's oblique bits belong to no column."""
    one_hot = _get_one_hot_layout(model)
    if hasattr(model, "cuts_"):
        cuts = model.cuts_
    else:
        predicates = model.predicates_
        features = np.where(predicates.is_sum, -1, predicates.features)
        cuts = [predicates.thresholds[features == index] for index in range(len(one_hot.sources))]
    return [
        ColumnCuts(name, sorted(column_cuts.tolist()), one_hot, column_index)
        for name, column_cuts, column_index in zip(
            one_hot.get_feature_names(), cuts, one_hot.sources, strict=True
        )
    ]


def _plot_column(ax: Axes, row: int, values: np.ndarray, column: ColumnCuts) -> str:
    """Draws one histogram with compressed tails, and returns its range as a string."""
    values = values[~np.isnan(values)]
    points = np.concatenate([column.cuts, values] if len(values) else [column.cuts, [0]])[:, None]
    low, high = points.min(axis=0), points.max(axis=0)
    scaling = Scaling.min_max(low, high - low, low).compress_tails(points, STRONG_COMPRESSION)
    positions = scaling(points)[:, 0]
    cuts, positions = np.split(
        (positions - positions.min()) * safe_divide(1, np.ptp(positions)), [len(column.cuts)]
    )
    counts, edges = np.histogram(positions[: len(values)].clip(0, 1), _BIN_COUNT, (0, 1))
    tops = row + 0.4 - 0.8 * np.sqrt(counts / max(int(counts.max()), 1))
    ax.stairs(tops, edges, baseline=row + 0.4, fill=True, color=BLUE, alpha=0.35)
    ax.vlines(cuts, row - 0.42, row + 0.42, color=ORANGE)
    bounds = low.item(), high.item()
    layout, index = column.layout, column.column_index
    is_number = index not in layout.date_steps and not layout.get_levels(index)
    return " to ".join(
        f"{bound:.4g}" if is_number else format_cut(bound, layout, index) for bound in bounds
    )


def plot_cuts(
    model: ELMDiscretizer | CAIMDiscretizer,
    X: Any,
    *,
    max_columns: int = MAX_PLOTTED_COLUMNS,
    ax: Axes | None = None,
) -> Axes:
    """Plots a histogram of each column over its own range, with the discretizer's cuts.

    Args:
      model: a fitted `ELMDiscretizer` or `CAIMDiscretizer`.
      X: `[n, d]` rows for the histograms, in any container that `model.transform` takes.
      max_columns: how many columns to plot; those with the most cuts are selected.
      ax: the axes to draw on; by default pyplot's current axes.

    Returns:
      The axes that were drawn on.

    Examples:
      >>> import granjax, numpy as np
      >>> from matplotlib.figure import Figure
      >>> x = np.random.default_rng(0).normal(size=(100, 2)).repeat(2, axis=1)
      >>> model = granjax.CAIMDiscretizer().fit(x, x[:, 0] > 0)
      >>> granjax.plot_cuts(model, x, ax=Figure().add_subplot()).get_title()
      'Cuts of 4 of 4 columns'
    """
    ax, table = get_axes(ax), encode_input(model, X)
    sample = table.select_rows(slice(None, None, 1 + table.row_count // _MAX_SAMPLE_ROWS))
    x, columns = _get_one_hot_layout(model).expand(sample), find_column_cuts(model)
    plotted_indices = sorted(
        sorted(range(len(columns)), key=lambda i: -len(columns[i].cuts))[:max_columns]
    )
    ranges = [
        _plot_column(ax, row, to_dense(x[:, [index]])[:, 0].astype(float), columns[index])
        for row, index in enumerate(plotted_indices)
    ]
    ax.set_yticks(
        range(len(plotted_indices)),
        [format_plot_label(columns[index].name) for index in plotted_indices],
        fontsize=8,
    )
    right_axis = ax.secondary_yaxis("right")
    right_axis.set_yticks(range(len(plotted_indices)), ranges, fontsize=8)
    ax.set(ylim=(len(plotted_indices) - 0.5, -0.5), xlim=(0, 1), xticks=[])
    ax.set_title(f"Cuts of {len(plotted_indices)} of {len(columns):,} columns")
    return ax
