"""Plots of the pooling hierarchy and of the association matrix."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import FuncFormatter, Locator

from granjax.estimators.explanations.reasons import find_text_columns
from granjax.estimators.pooling_base import PoolingEstimator
from granjax.report.style import (
    BLUE,
    GREY,
    ORANGE,
    format_plot_label,
    get_axes,
    get_pools_and_names,
)

_FONT_SIZE = 8


def find_character_ngrams(model: PoolingEstimator) -> np.ndarray:
    """Returns the `[features]` mask of the text columns' character n-grams."""
    mask = np.zeros(len(model.encoder_.sources), bool)
    for vocabulary, features, _ in find_text_columns(model.encoder_).values():
        mask[features.start + len(vocabulary.words) : features.stop] = True
    return mask


def find_plotted_associations(model: PoolingEstimator, of: str) -> np.ndarray:
    """Returns a mask of `association_indices`. One word's fragments are trivially associated."""
    if of == "labels":
        return np.ones(len(model.label_pools_.association_indices), bool)
    return ~find_character_ngrams(model)[model.feature_pools_.association_indices]


def find_shared_pools(model: PoolingEstimator, of: str) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """Returns the frame of pools of 2 or more columns, and their indices by descending norm."""
    frame = model.label_pools() if of == "labels" else model.feature_pools()
    frame = frame[frame["pool"].duplicated(keep=False)]
    squared_norms = (frame["weight"] ** 2).groupby(frame["pool"]).sum()
    rows_by_pool = frame.groupby("pool").indices
    ranked_pools = squared_norms.sort_values(ascending=False, kind="stable").index
    return frame, [frame.index.to_numpy()[rows_by_pool[pool]] for pool in ranked_pools]


def _build_dendrogram_lines(layers: np.ndarray, step: float) -> list[Any]:
    """Returns line segments left of x = 0, from `[layers, rows]` pool indices."""
    heights, lines = np.arange(layers.shape[1], dtype=float), []
    for depth, groups in enumerate(layers):
        near, far = -depth * step, -(depth + 1) * step
        for group in np.unique(groups):
            joined = np.unique(heights[groups == group])
            lines += [[(near, height), (far, height)] for height in joined]
            lines.append([(far, joined[0]), (far, joined[-1])])
            heights[groups == group] = joined.mean()
    return lines


def _format_label_effects(effects: dict[str, float]) -> str:
    """Returns at most two lines, which is the height of the smallest pool."""
    names = [
        f"{'−' if effect < 0 else '+'}{format_plot_label(name)}" for name, effect in effects.items()
    ]
    return "\n".join(names[:2])


def plot_pools(
    model: PoolingEstimator, of: str = "features", *, max_rows: int = 40, ax: Axes | None = None
) -> Axes:
    """Plots the pools of largest weight as dendrograms, with the labels that each affects most.

    Args:
      model: a fitted `PooledClassifier` or `FeaturePooler`.
      of: "features", or "labels" for a classifier.
      max_rows: the maximum number of features or labels to plot.
      ax: the axes to draw on; by default pyplot's current axes.

    Returns:
      The axes that were drawn on.

    Examples:
      >>> import granjax, numpy as np
      >>> from matplotlib.figure import Figure
      >>> x = np.random.default_rng(0).normal(size=(100, 2)).repeat(2, axis=1)
      >>> model = granjax.FeaturePooler("pearson").fit(x)
      >>> granjax.plot_pools(model, ax=Figure().add_subplot()).get_title()
      '2 of 2 pools of features'
    """
    ax, (pools, _) = get_axes(ax), get_pools_and_names(model, of)
    frame, ranked_pools = find_shared_pools(model, of)
    if not ranked_pools:
        ax.text(0.5, 0.5, f"No two {of} share a pool", ha="center", transform=ax.transAxes)
        ax.set_axis_off()
        return ax
    pool_count = max(
        1, int(np.searchsorted(np.cumsum(list(map(len, ranked_pools))), max_rows, "right"))
    )
    indices = np.concatenate(ranked_pools[:pool_count])[:max_rows]
    plotted, rows = frame.loc[indices], np.arange(len(indices))
    layers = np.asarray(pools.hierarchy.layers)
    weights = plotted["weight"].to_numpy()
    step = 0.12 * (np.abs(weights).max() or 1)
    ax.barh(rows, np.abs(weights), color=np.where(weights < 0, ORANGE, BLUE).tolist(), height=0.7)
    ax.add_collection(
        LineCollection(_build_dendrogram_lines(layers[1:, indices], step), colors=GREY, lw=1)
    )
    ax.set_yticks(rows, list(map(format_plot_label, plotted["name"])), fontsize=_FONT_SIZE)
    if "labels" in plotted:
        by_pool = plotted.assign(row=rows).groupby("pool").agg({"row": "mean", "labels": "first"})
        effect_labels = list(map(_format_label_effects, by_pool["labels"]))
        ax.secondary_yaxis("right").set_yticks(by_pool["row"], effect_labels, fontsize=_FONT_SIZE)
    ax.set_xticks([tick for tick in ax.get_xticks() if tick >= 0])
    ax.set_xlim(-len(layers) * step, 8.8 * step)
    ax.set(ylim=(len(rows) - 0.4, -0.6), xlabel="weight in the pool (orange: negative)")
    ax.set_title(f"{pool_count} of {len(ranked_pools):,} pools of {of}")
    return ax


class _NonOverlappingLocator(Locator):
    """Ticks every k-th name, with the smallest k that fits the axis when it is drawn."""

    def __init__(self, name_count: int) -> None:
        self.name_count = name_count

    def __call__(self) -> list[int]:
        ax = self.axis.axes  # type: ignore[union-attr]
        points = min(ax.bbox.size) * 72 / ax.figure.dpi
        stride = np.ceil(1.1 * _FONT_SIZE * self.name_count / max(points, 1))
        return list(range(0, self.name_count, int(stride)))


def plot_association(
    model: PoolingEstimator, of: str = "features", *, max_names: int = 32, ax: Axes | None = None
) -> Axes:
    """Plots the association matrix as a heat map, ordered by pool, with each pool outlined.

    Args:
      model: a fitted `PooledClassifier` or `FeaturePooler`.
      of: "features", or "labels" for a classifier.
      max_names: the maximum size of the matrix. The feature pools of largest weight, or the most
        frequent labels, are selected. Character n-grams are omitted.
      ax: the axes to draw on; by default pyplot's current axes.

    Returns:
      The axes that were drawn on.

    Examples:
      >>> import granjax, numpy as np
      >>> from matplotlib.figure import Figure
      >>> x = np.random.default_rng(0).normal(size=(100, 2)).repeat(2, axis=1)
      >>> model = granjax.FeaturePooler("pearson").fit(x)
      >>> granjax.plot_association(model, ax=Figure().add_subplot()).get_title()
      'Association of features'
    """
    ax, (pools, names) = get_axes(ax), get_pools_and_names(model, of)
    groups = pools.hierarchy.groups
    importances = model.label_frequency_ if of == "labels" else pools.weights**2
    pool_importances, is_shared = np.bincount(groups, importances), np.bincount(groups) > 1
    pool_indices = groups[pools.association_indices]
    ranked = np.lexsort((pool_indices, -pool_importances[pool_indices], ~is_shared[pool_indices]))
    is_plotted = find_plotted_associations(model, of)
    selected = (ranked[is_plotted[ranked]] if is_plotted.any() else ranked)[:max_names]
    order = selected[np.lexsort(pools.hierarchy.layers[:, pools.association_indices[selected]])]
    matrix = pools.association[order][:, order].astype(np.float32)
    column_indices, limit = pools.association_indices[order], float(np.abs(matrix).max()) or 1.0
    colours = (
        {"cmap": "RdBu", "vmin": -limit} if matrix.min() < 0 else {"cmap": "Blues", "vmin": None}
    )
    image = ax.imshow(matrix, vmax=limit, **colours)  # type: ignore[arg-type]
    ax.figure.colorbar(image, ax=ax, shrink=0.7, label="association")
    edges = np.flatnonzero(np.diff(groups[column_indices], prepend=-1, append=-1)) - 0.5
    for low, high in zip(edges[:-1], edges[1:], strict=True):
        if high - low > 1:
            ax.plot([low, high, high, low, low], [low, low, high, high, low], ORANGE, linewidth=1.2)
    ticks = {
        position: format_plot_label(names[column]) for position, column in enumerate(column_indices)
    }
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(_NonOverlappingLocator(len(column_indices)))
        axis.set_major_formatter(FuncFormatter(lambda position, _: ticks.get(round(position), "")))
    ax.tick_params(labelsize=_FONT_SIZE)
    ax.tick_params("x", labelrotation=90)
    count_prefix = (
        f"{len(column_indices):,} of {len(names):,} " if len(column_indices) < len(names) else ""
    )
    ax.set_title(f"Association of {count_prefix}{of}")
    return ax
