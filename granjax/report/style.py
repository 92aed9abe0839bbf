"""Colours and helpers that all figures share."""

from matplotlib.axes import Axes

from granjax.classifier.pools import Pools
from granjax.estimators.pooling_base import PoolingEstimator

BLUE, ORANGE, GREY = "#2563a8", "#d9730d", "#8a8f98"
_MAX_NAME_LENGTH = 32


def get_axes(ax: Axes | None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.gca()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def format_plot_label(name: str) -> str:
    """Shortens `name`, and escapes it so that matplotlib does not parse it as mathtext."""
    half = _MAX_NAME_LENGTH // 2
    shortened = name if len(name) <= _MAX_NAME_LENGTH else f"{name[: half - 1]}…{name[-half:]}"
    return shortened.replace("$", r"\$")


def get_pools_and_names(model: PoolingEstimator, of: str) -> tuple[Pools, list[str]]:
    if of not in ("features", "labels"):
        raise ValueError(f'`of` must be "features" or "labels", not {of!r}')
    if of == "labels":
        return model.label_pools_, model.label_names_
    return model.feature_pools_, model.encoder_.get_feature_names()
