"""Ablations of the default classifier, a comparison of associations, and the pools' stability."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

import granjax
from experiments import suite
from experiments.multilabel import score_on_split
from experiments.runs import Run, run_binary
from granjax._utils.arrays import Array
from granjax.data.sources import MULTILABEL

ABLATIONS: dict[str, dict[str, Any]] = {
    "the default": {},
    "no piecewise-linear encoding": {"n_ramps": 0},
    "no linear model": {"direct_path": False},
    "no network": {"n_members": 0},
    "one member": {"n_members": 1},
    "no pools": {"min_association": 2.0, "relevance_power": 0.0},
    "no pairs": {"min_association": 2.0},
}
_SUITE_DATASETS = (
    "ohsumed",
    "tmc2007",
    "netflix",
    "disasters",
    *sorted({*suite.TABLES} - {"letter"}),
)
_RECURRENCE_DATASETS = "myocardial", "flu_shot", "cooking"


def _draw_random_association(x: Array, y: Array) -> Array:
    return np.random.default_rng(0).random((x.shape[1],) * 2)


def _compute_gse_association(x: Array, y: Array) -> Array:
    span = np.ptp(x, axis=0)
    return granjax.gse_matrix(granjax.covering_entropy((x - x.min(axis=0)) / (span + (span == 0))))


# Given as functions, so that only the pools differ: the features keep their default weights.
ASSOCIATIONS: dict[str, Any] = {
    "relevance": "relevance",
    "pearson": lambda x, y: granjax.pearson_matrix(x),
    "gse": _compute_gse_association,
    "random": _draw_random_association,
}


def _score_config(dataset: str, seed: int, **settings: Any) -> dict[str, float]:
    model = granjax.PooledClassifier(config=granjax.PooledConfig(**settings), random_state=seed)
    if dataset in suite.CATEGORIES:
        scores = suite.score_model(model, dataset)
        return scores | {"constant": suite.score_baseline("constant", dataset)["ranking"]}
    scores = score_on_split(model, dataset, seed)
    return scores | {"ranking": scores["lrap"], "constant": scores["constant_lrap"]}


def _score_ablation(dataset: str, seed: int, variant: str) -> dict[str, float]:
    return _score_config(dataset, seed, **ABLATIONS[variant])


def _score_association(dataset: str, seed: int, variant: str) -> dict[str, float]:
    """Scores the network alone, after two pooling layers that pair every feature."""
    settings = {"association": ASSOCIATIONS[variant], "feature_layers": 2, "direct_path": False}
    return _score_config(dataset, seed, **settings)


def _list_pooled_pairs(dataset: str, seed: int) -> list[str]:
    """Returns the pairs of features that share a pool, on a random 80% of the training rows."""
    data = suite.load_dataset(dataset)[0]
    n = data.features.values.shape[0]
    data = data.rows(np.sort(np.random.default_rng(seed).permutation(n)[: int(0.8 * n)]))
    config = granjax.PooledConfig(n_members=0, direct_steps=1)  # neither affects the pools
    model = granjax.PooledClassifier(config=config, random_state=seed).fit(data.features, data.y)
    pools = model.feature_pools().groupby("pool")["name"]
    return [repr(pair) for _, names in pools for pair in itertools.combinations(sorted(names), 2)]


def _measure_recurrence(run: Run, dataset: str) -> dict[str, Any]:
    samples = [
        set(run.compute_step(_list_pooled_pairs, dataset=dataset, seed=seed)) for seed in range(4)
    ]
    pair_count, recurring_count = np.sum(
        [(len(a), len(a & b)) for a, b in itertools.permutations(samples, 2)], 0
    )
    pairs = np.mean(list(map(len, samples)))
    return {
        "dataset": dataset,
        "pairs": pairs,
        "recur": recurring_count / pair_count if pair_count else np.nan,
    }


def _run_study(
    run: Run, name: str, score_variant: Any, variants: dict[str, Any], datasets: list[str]
) -> None:
    cases = (
        {"dataset": dataset, "seed": seed, "variant": variant}
        for dataset in datasets
        for seed in run.seeds
        for variant in variants
        if variant != "no piecewise-linear encoding" or dataset not in (*suite.WORDS, *suite.TEXTS)
    )
    trials = run.compute_steps(score_variant, cases)
    by_set = trials.pivot_table("ranking", "dataset", "variant", sort=False)
    by_set["a constant"] = trials.groupby("dataset")["constant"].mean()
    means = by_set.groupby(by_set.index.map(suite.CATEGORIES).fillna("split"), sort=False).mean()
    run.write_table(f"{name}_by_set", by_set.reset_index())
    run.write_table(name, means.T.reset_index())


def main(run: Run) -> None:
    _run_study(run, "parts", _score_ablation, ABLATIONS, list(run.datasets))
    if split_datasets := [name for name in run.datasets if name not in suite.CATEGORIES]:
        _run_study(run, "associations", _score_association, ASSOCIATIONS, split_datasets)
    if {*_RECURRENCE_DATASETS} & {*run.datasets}:
        run.write_table(
            "recurrence",
            pd.DataFrame([_measure_recurrence(run, name) for name in _RECURRENCE_DATASETS]),
        )


if __name__ == "__main__":
    run_binary(
        "pooling_worth", main, [*_SUITE_DATASETS, *MULTILABEL], ["20_labels_a_row"], trials=1
    )
