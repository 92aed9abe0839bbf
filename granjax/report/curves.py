"""Plots of training loss, calibration and reconstruction error."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.stats import binomtest

from granjax.estimators.elm_discretizer import ELMDiscretizer
from granjax.estimators.pooled_classifier import PooledClassifier
from granjax.report.style import BLUE, GREY, ORANGE, get_axes

_BIN_COUNT = 10


def _mark_point(ax: Axes, x: float, y: float, label: str) -> None:
    ax.plot(x, y, "o", color=ORANGE, markersize=10, label=label)
    ax.legend(frameon=False)


def plot_training(model: PooledClassifier, *, ax: Axes | None = None) -> Axes:
    """Plots the validation loss after each epoch, and marks the best epoch.

    Args:
      model: a fitted `PooledClassifier`.
      ax: the axes to draw on; by default pyplot's current axes.

    Returns:
      The axes that were drawn on.

    Examples:
      >>> import granjax, numpy as np
      >>> from matplotlib.figure import Figure
      >>> x = np.random.default_rng(0).normal(size=(100, 2)).repeat(2, axis=1)
      >>> model = granjax.PooledClassifier(n_members=1, max_epochs=2).fit(x, x[:, 0] > 0)
      >>> granjax.plot_training(model, ax=Figure().add_subplot()).get_title()
      'Training'
    """
    ax, (losses, best_epoch) = get_axes(ax), model.history_
    ax.plot(np.arange(1, len(losses) + 1), losses, color=BLUE)
    if len(losses):  # a small budget leaves no network to train
        _mark_point(ax, best_epoch, losses[best_epoch - 1], "best epoch")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="epoch", ylabel="validation cross-entropy per row", title="Training")
    return ax


def plot_calibration(
    y_true: np.ndarray, probabilities: np.ndarray, *, ax: Axes | None = None
) -> Axes:
    """Plots the positive rate against the probability, over the known `[n, labels]` cells."""
    ax, is_known = get_axes(ax), y_true == y_true
    cells = pd.DataFrame({"is_positive": y_true[is_known], "probability": probabilities[is_known]})
    groups = cells.groupby(
        (cells["probability"] * _BIN_COUNT).astype(int).clip(upper=_BIN_COUNT - 1)
    )
    means, counts = groups.mean(), groups["is_positive"].agg(["sum", "size"]).astype(int)
    low, high = np.transpose(
        [binomtest(k, n).proportion_ci(method="wilson") for k, n in counts.to_numpy()]
    )
    ax.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    ax.plot(means["probability"], means["is_positive"], "o-", color=BLUE)
    ax.vlines(means["probability"], low, high, color=BLUE, linewidth=1)
    ax.set(xlabel="probability", ylabel="fraction of positives", title="Calibration")
    return ax


def plot_threshold_sweep(
    sweep: pd.DataFrame, threshold: float | None, *, ax: Axes | None = None
) -> Axes:
    """Plots the frame of `sweep_thresholds`, and marks the model's `threshold` if it has one."""
    ax = get_axes(ax)
    for name, colour in ("precision", BLUE), ("recall", ORANGE), ("F1", GREY):
        ax.plot(sweep.index, sweep[name], color=colour, label=name)
    if threshold is not None:
        label = f"the model's: {threshold:.3g}"
        ax.axvline(threshold, color="black", linestyle="--", linewidth=1, label=label)
    ax.legend(frameon=False)
    ax.set(xlabel="threshold", xlim=(0, 1), ylim=(0, 1.02), title="Scores by threshold")
    return ax


def plot_error_curve(model: ELMDiscretizer, *, ax: Axes | None = None) -> Axes:
    """Plots the reconstruction error against the number of leading bits in use.

    Args:
      model: a fitted `ELMDiscretizer`.
      ax: the axes to draw on; by default pyplot's current axes.

    Returns:
      The axes that were drawn on.

    Examples:
      >>> import granjax, numpy as np
      >>> from matplotlib.figure import Figure
      >>> x = np.random.default_rng(0).normal(size=(100, 2)).repeat(2, axis=1)
      >>> model = granjax.ELMDiscretizer(4).fit(x)
      >>> granjax.plot_error_curve(model, ax=Figure().add_subplot()).get_title()
      'Error against bits'
    """
    ax = get_axes(ax)
    ax.plot(model.error_curve_, color=BLUE)
    _mark_point(ax, model.n_bits_, model.error_, f"{model.n_bits_:,} bits: {model.error_:.3g}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="bits", ylabel="RMSE of min-max scaled columns", title="Error against bits")
    ax.set_ylim(bottom=0)
    return ax
