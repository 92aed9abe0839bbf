"""The default classifier against baselines: on the suite, the paper's ten sets and other data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from absl import flags

import granjax
from experiments import learning_curves, suite
from experiments.multilabel import BASELINES, fit_predict_baseline, score_on_split, split_dataset
from experiments.runs import Run, run_binary
from experiments.synthetic import GENERATORS
from granjax.data.sources import MULTILABEL

OTHER_DATASETS = (*GENERATORS, "digits", "card1", "gene1", "glass1", "horse1", "thyroid1")
_SUITE_METRICS = ["ranking", "micro_f1", "macro_ap"]
_SUITE_BASELINES = "constant", "svm", "lightgbm"


def _score_default(dataset: str, seed: int) -> dict[str, float]:
    return score_on_split(granjax.PooledClassifier(), dataset, seed)


def _score_baseline(dataset: str, seed: int, baseline: str) -> dict[str, float]:
    """Scores a baseline at the better of two thresholds: 0.5, and the training label density."""
    x, y, test_x, test_y = split_dataset(dataset, seed)
    scores = fit_predict_baseline(baseline, x, y, test_x)
    thresholds = 0.5, np.quantile(scores, 1 - y.mean())
    f1 = max(granjax.micro_f1(test_y, scores >= threshold) for threshold in thresholds)
    return {"lrap": float(granjax.lrap(test_y, scores)), "micro_f1": float(f1)}


def _score_default_on_suite(dataset: str, seed: int) -> dict[str, float]:
    return suite.score_model(granjax.PooledClassifier(random_state=seed), dataset)


def _score_baseline_on_suite(dataset: str, baseline: str) -> dict[str, float]:
    return suite.score_baseline(baseline, dataset)


def _append_group_means(frame: pd.DataFrame, groups: dict[str, str]) -> pd.DataFrame:
    """Appends a row of means after each group of data sets."""
    chunks = [
        pd.concat([group, group.mean(skipna=False).to_frame(f"mean, {name}").T])
        for name, group in frame.groupby(frame.index.map(groups), sort=False)
    ]
    return pd.concat(chunks).rename_axis("dataset").reset_index()


def _read_baseline_scores(
    run: Run, table: str, datasets: list[str], baselines: Sequence[str]
) -> pd.DataFrame:
    previous_table = pd.read_csv(run.output_dir / f"{table}.csv", index_col="dataset")
    return previous_table.loc[datasets, list(baselines)]


def _write_suite_tables(run: Run, datasets: list[str], keep_baselines: bool) -> None:
    cases = [{"dataset": name, "seed": seed} for name in datasets for seed in run.seeds]
    granjax_scores = (
        run.compute_steps(_score_default_on_suite, cases).groupby("dataset", sort=False).mean()
    )
    baseline_cases = [
        {"dataset": name, "baseline": baseline}
        for name in datasets
        for baseline in _SUITE_BASELINES[: 2 + (name in suite.TABLES)]
    ]
    tuned_scores = pd.read_csv(suite.get_directory() / "peers.tsv", sep="\t").groupby("set")
    for metric in _SUITE_METRICS:
        if keep_baselines:
            table = _read_baseline_scores(run, f"suite_{metric}", datasets, _SUITE_BASELINES)
        else:
            baseline_scores = run.compute_steps(_score_baseline_on_suite, baseline_cases)
            table = baseline_scores.pivot_table(metric, "dataset", "baseline", sort=False)
        table = table.assign(
            best_tuned_baseline=tuned_scores[metric].max(), granjax=granjax_scores[metric]
        )
        run.write_table(f"suite_{metric}", _append_group_means(table, suite.CATEGORIES))
    run.write_table("suite_models", granjax_scores[["calibration", "parameters"]].reset_index())


def _write_learning_curves(run: Run, datasets: list[str]) -> None:
    """The scores with all rows are those of the suite's tables."""
    cases = [
        {"dataset": name, "row_count": row_count, "seed": run.seed}
        for name in datasets
        for row_count in learning_curves.ROW_COUNTS
    ]
    scores = run.compute_steps(learning_curves.score_sample, cases).set_index("dataset")
    full_scores = pd.concat(
        [
            _read_baseline_scores(run, table, datasets, ["constant", "svm", "granjax"]).add_suffix(
                suffix
            )
            for table, suffix in {"suite_ranking": "_lrap", "suite_macro_ap": "_macro_ap"}.items()
        ],
        axis=1,
    )
    scores = pd.concat([scores.drop(columns="seed"), full_scores.assign(row_count="all")])
    means = scores.groupby("row_count", sort=False).mean().reset_index().assign(dataset="mean")
    run.write_table("learning_curves", pd.concat([scores.reset_index(), means]))


def _write_split_tables(run: Run, datasets: list[str], keep_baselines: bool) -> None:
    cases = [{"dataset": name, "seed": seed} for name in datasets for seed in run.seeds]
    granjax_scores = run.compute_steps(_score_default, cases).groupby("dataset", sort=False).mean()
    groups = {
        name: "the paper's sets" if name in MULTILABEL else "unlike data" for name in datasets
    }
    for metric in ("lrap", "micro_f1"):
        if keep_baselines:
            table = _read_baseline_scores(run, metric, datasets, BASELINES)
        else:
            baseline_scores = run.compute_steps(
                _score_baseline,
                (case | {"baseline": baseline} for case in cases for baseline in BASELINES),
            )
            table = baseline_scores.pivot_table(metric, "dataset", "baseline", sort=False)
        table.insert(0, "constant", granjax_scores[f"constant_{metric}"])
        run.write_table(
            metric, _append_group_means(table.assign(granjax=granjax_scores[metric]), groups)
        )


def main(run: Run, keep_baselines: bool = False) -> None:
    if suite_datasets := [name for name in run.datasets if name in suite.CATEGORIES]:
        _write_suite_tables(run, suite_datasets, keep_baselines)
        if count_datasets := [name for name in suite_datasets if name not in suite.TABLES]:
            _write_learning_curves(run, count_datasets)
    if split_datasets := [name for name in run.datasets if name not in suite.CATEGORIES]:
        _write_split_tables(run, split_datasets, keep_baselines)


if __name__ == "__main__":
    _keep_baselines = flags.DEFINE_bool(
        "keep_baselines", False, "reuse the baselines' scores in output_dir"
    )
    run_binary(
        "accuracy",
        lambda run: main(run, _keep_baselines.value),
        [*suite.CATEGORIES, *MULTILABEL, *OTHER_DATASETS],
        ["digits", "200_rows"],
        trials=3,
    )
