"""Score against model size on the suite's text sets: `max_parameters` against linear SVMs."""

import pandas as pd
from matplotlib.figure import Figure

import granjax
from experiments import suite
from experiments.runs import Run, run_binary

# Budgets, as fractions of the weight count of a linear SVM on words. None is unlimited.
BUDGET_FRACTIONS = 0.01, 0.03, 0.1, 1.0, None
_BASELINE_NAMES = {"constant": "constant", "word_svm": "SVM on words", "svm": "SVM on n-grams"}


def _score_baseline(dataset: str, baseline: str) -> dict[str, float]:
    return suite.score_baseline(baseline, dataset)


def _score_with_budget(dataset: str, budget: int | None) -> dict[str, float]:
    return suite.score_model(granjax.PooledClassifier(max_parameters=budget), dataset)


def _score_models(run: Run, dataset: str) -> list[dict[str, float | str]]:
    results = {
        name: run.compute_step(_score_baseline, dataset=dataset, baseline=baseline)
        for baseline, name in _BASELINE_NAMES.items()
    }
    for fraction in BUDGET_FRACTIONS:
        budget = fraction and int(fraction * results["SVM on words"]["parameters"])
        name = f"granjax, {fraction:.0%}" if fraction else "granjax"
        results[name] = run.compute_step(_score_with_budget, dataset=dataset, budget=budget)
    return [{"dataset": dataset, "model": name, **scores} for name, scores in results.items()]


def _plot_sizes(table: pd.DataFrame) -> Figure:
    by_dataset = table.groupby("dataset", sort=False)
    figure = Figure(figsize=(3 * len(by_dataset), 3.4), layout="constrained")
    for ax, (name, rows) in zip(
        figure.subplots(1, len(by_dataset), squeeze=False)[0], by_dataset, strict=True
    ):
        granjax_rows = rows[rows["model"].str.startswith("granjax")]
        ax.plot(granjax_rows["parameters"], granjax_rows["ranking"], "o-", label="granjax")
        for _, row in rows[rows["model"].str.startswith("SVM")].iterrows():
            ax.plot(row["parameters"], row["ranking"], "s", label=row["model"])
        constant = rows.loc[rows["model"] == "constant", "ranking"].item()
        ax.set(
            xscale="log",
            xlabel="weights that are not zero",
            title=f"{name} (constant: {constant:.2f})",
        )
        ax.grid(alpha=0.3)
    figure.axes[0].set_ylabel("LRAP")
    figure.axes[0].legend(frameon=False)
    return figure


def main(run: Run) -> None:
    table = pd.DataFrame([row for name in run.datasets for row in _score_models(run, name)])
    table = table[["dataset", "model", "parameters", "ranking", "micro_f1", "macro_ap"]]
    run.write_table("by_set", table)
    run.write_table(
        "means", table.groupby("model", sort=False).mean(numeric_only=True).reset_index()
    )
    run.write_figure("sizes", _plot_sizes(table))


if __name__ == "__main__":
    run_binary("sizes", main, list(suite.TEXTS), ["disasters"], trials=1)
