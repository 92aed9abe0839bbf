"""Bello et al. (2020): Tables 1 and 2, and Figures 3 and 4."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.preprocessing import minmax_scale

import granjax
from experiments.multilabel import load_dataset, score_on_split, split_dataset
from experiments.published import BELLO
from experiments.runs import Run, run_binary
from granjax._utils.arrays import to_dense

ALPHAS = (0.0, 0.2, 0.4, 0.6, 0.8)
_PLOTTED_METRICS = ("accuracy", "micro_f1", "pooled_features", "pooled_labels")


def compute_paired_correlation(columns: np.ndarray) -> float:
    """Returns Table 1's "average maximal correlation": the mean |r| of the first layer's pairs."""
    # Three padding columns, which never pair, satisfy the minimum size of a layer.
    r = np.pad(granjax.pearson_matrix(columns), (0, 3), constant_values=-1)
    groups = granjax.build_hierarchy(r, max_layers=1).groups
    return float(r[np.triu(groups[:, None] == groups, 1)].mean())


def compute_correlations(dataset: str, seed: int) -> dict[str, float]:
    x, y, _, _ = split_dataset(dataset, seed)
    return {
        "features": compute_paired_correlation(to_dense(x)),
        "labels": compute_paired_correlation(y),
    }


def _run_trial(dataset: str, seed: int, model: str, **settings: Any) -> dict[str, float]:
    make_model = (
        granjax.PooledClassifier if model == "default" else granjax.PooledClassifier.from_paper
    )
    if model == "unpooled":
        settings |= {"feature_layers": 0, "label_layers": 0}
    result = score_on_split(make_model(random_state=seed, **settings), dataset, seed)
    accuracies = {
        f"{prefix}accuracy": 1 - result[f"{prefix}hamming_loss"] for prefix in ("", "constant_")
    }
    return result | accuracies


def _find_lowest_alphas(dataset: str, seed: int, association: str) -> dict[str, list[float]]:
    """Maps each α to the lowest that builds the same hierarchy, which is then trained once."""
    x, y, _, _ = split_dataset(dataset, seed)
    x, y = minmax_scale(to_dense(x)), to_dense(y)
    if association == "gse":
        matrices = map(
            granjax.gse_matrix, (granjax.covering_entropy(x), granjax.partition_entropy(y))
        )
    else:
        matrices = map(granjax.pearson_matrix, (x, y))
    lowest = {}
    for side, max_layers, matrix in zip(("features", "labels"), (5, 3), matrices, strict=True):
        hierarchies = [
            granjax.build_hierarchy(matrix, max_layers, a).layers.tolist() for a in ALPHAS
        ]
        lowest[side] = [ALPHAS[hierarchies.index(layers)] for layers in hierarchies]
    return lowest


def _list_cases(run: Run, seeds: range, **choices: Any) -> list[dict[str, Any]]:
    axes = {"dataset": run.datasets, "seed": seeds, **choices}
    return [dict(zip(axes, case, strict=True)) for case in itertools.product(*axes.values())]


def _build_table_1(run: Run) -> pd.DataFrame:
    by_dataset = run.compute_steps(compute_correlations, _list_cases(run, run.seeds)).groupby(
        "dataset", sort=False
    )
    sizes = {
        name: (*load_dataset(name)[0].shape, load_dataset(name)[1].shape[1])
        for name in run.datasets
    }
    table = pd.DataFrame(sizes, index=["rows", "features", "labels"]).T.rename_axis("dataset")
    for side in ("features", "labels"):
        table[f"paper_r_{side}"] = BELLO[f"correlation_{side}"]
        table[f"r_{side}"], table[f"r_{side}_sd"] = by_dataset[side].mean(), by_dataset[side].std()
    return table.reset_index()


def _build_table_2(run: Run) -> pd.DataFrame:
    trials = run.compute_steps(
        _run_trial, _list_cases(run, run.seeds, model=["paper", "unpooled", "default"])
    )
    by_model = trials.set_index(["model", "dataset", "seed"])
    paper = by_model.loc["paper"].copy()
    paper["loss"] = paper["accuracy"] - by_model.loc["unpooled"]["accuracy"]
    metrics = ["accuracy", "micro_f1", "lrap"]
    for model in ("unpooled", "default"):
        paper = paper.join(by_model.loc[model][metrics].add_prefix(f"{model}_"))
    columns = [
        prefix + name for name in metrics for prefix in ("constant_", "", "unpooled_", "default_")
    ]
    by_dataset = paper[["pooled_features", "pooled_labels", "loss", *columns]].groupby(
        level=0, sort=False
    )
    published = BELLO[["pooled_features", "pooled_labels", "accuracy", "loss"]].add_prefix("paper_")
    deviations = by_dataset.std()[["loss", *metrics]].add_suffix("_sd")
    return by_dataset.mean().join(deviations).join(published).reset_index()


def _run_threshold_grid(run: Run) -> pd.DataFrame:
    """Scores GSE and Pearson at every pair of thresholds, averaged by group of data sets."""
    indices = range(0, len(ALPHAS), 4 if run.quick else 1)
    cases, grid_points = [], []
    for case in _list_cases(
        run, run.seeds[: max(1, run.trials // 10)], association=["gse", "pearson"]
    ):
        lowest = run.compute_step(_find_lowest_alphas, **case)
        for i, j in itertools.product(indices, indices):
            alphas = {"feature_alpha": lowest["features"][i], "label_alpha": lowest["labels"][j]}
            cases.append(case | alphas | {"model": "paper"})
            grid_points.append({"alpha_1": ALPHAS[i], "alpha_2": ALPHAS[j]})
    grid = run.compute_steps(_run_trial, cases).join(pd.DataFrame(grid_points))
    grid["group"] = np.where(grid["dataset"].str.startswith("stackex"), "G2", "G1")
    columns = ["constant_accuracy", "constant_micro_f1", "constant_lrap", *_PLOTTED_METRICS, "lrap"]
    return grid.groupby(["group", "association", "alpha_1", "alpha_2"])[columns].mean()


def _plot_differences(group: pd.DataFrame, title: str) -> Figure:
    figure = Figure(figsize=(8.5, 7), layout="constrained")
    figure.suptitle(f"GSE minus Pearson, mean over {title}")
    for ax, name in zip(figure.subplots(2, 2).flat, _PLOTTED_METRICS, strict=True):
        cells = (group.loc["gse"] - group.loc["pearson"])[name].unstack()
        limit = 1.5 * np.abs(cells.to_numpy()).max() or 1
        ax.imshow(cells, cmap="RdBu", vmin=-limit, vmax=limit, origin="lower", aspect="auto")
        for (row, column), value in np.ndenumerate(cells):
            text = f"{value:+.1f}" if name.startswith("pooled") else f"{value:+.3f}"
            ax.text(column, row, text, ha="center", va="center", fontsize=9)
        ax.set_xticks(range(len(cells)), cells.columns)
        ax.set_yticks(range(len(cells)), cells.index)
        ax.set(title=name.replace("_", " "), xlabel="α₂, labels", ylabel="α₁, features")
    return figure


def main(run: Run) -> None:
    run.write_table("table_1", _build_table_1(run))
    run.write_table("table_2", _build_table_2(run))
    grid = _run_threshold_grid(run)
    run.write_table("thresholds", grid.reset_index())
    for name, group, title in (("figure_3", "G1", "dense sets"), ("figure_4", "G2", "text sets")):
        if group in grid.index:
            run.write_figure(name, _plot_differences(grid.loc[group], f"{group}, the {title}"))


if __name__ == "__main__":
    run_binary("bello2020", main, list(BELLO.index), ["emotions"], trials=10)
