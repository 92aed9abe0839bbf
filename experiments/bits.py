"""Greedy ELM bits: their count, their reconstruction error, and a logistic regression on them."""

import warnings

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import KBinsDiscretizer, MinMaxScaler

import granjax
from experiments import label_bits, suite
from experiments.published import CARNEROS
from experiments.runs import Run, run_binary

_SKLEARN_LOADERS = {"wine": datasets.load_wine, "breast_cancer": datasets.load_breast_cancer}
_PAPER_BITS = CARNEROS.groupby("dataset", sort=False)["bits_random_error"].first()
# A table counts as continuous if most of its columns have more distinct values than this.
_MAX_DISCRETE_VALUES = 4


def _load_features(dataset: str) -> np.ndarray:
    return (
        _SKLEARN_LOADERS[dataset]().data
        if dataset in _SKLEARN_LOADERS
        else granjax.read_dataset(dataset).x
    )


def _measure_bit_count(dataset: str) -> dict[str, float]:
    model, paper_bit_count = (
        granjax.ELMDiscretizer(max_error=0.01).fit(_load_features(dataset)),
        _PAPER_BITS[dataset],
    )
    return {
        "paper_bits": paper_bit_count,
        "bits": model.n_bits_,
        "times_fewer": paper_bit_count / model.n_bits_,
    }


def _reconstruct_with_thermometer(x: np.ndarray, test: np.ndarray, bits: int) -> np.ndarray:
    """Encodes `test` as thermometer codes of k-means bins, and decodes it by least squares."""
    with warnings.catch_warnings(action="ignore"):
        bins = KBinsDiscretizer(bits + 1, encode="ordinal", strategy="kmeans").fit(x)

    def encode_rows(rows: np.ndarray) -> np.ndarray:
        return (bins.transform(rows)[..., None] > np.arange(bits)).reshape(len(rows), -1)

    return LinearRegression().fit(encode_rows(x), x).predict(encode_rows(test))


def _measure_errors(dataset: str, seed: int, bits_per_feature: int) -> dict[str, float]:
    rows = np.random.default_rng(seed).permutation(_load_features(dataset))
    x, test = np.split(rows, [int(0.8 * len(rows))])
    x, test = map(MinMaxScaler().fit(x).transform, (x, test))
    model = granjax.ELMDiscretizer(bits_per_feature * x.shape[1]).fit(x)
    decoded = {
        "constant": x.mean(axis=0),
        "thermometer": _reconstruct_with_thermometer(x, test, bits_per_feature),
        "granjax": model.inverse_transform(model.transform(test)),
    }
    errors = {name: np.mean((values - test) ** 2) ** 0.5 for name, values in decoded.items()}
    distinct_counts = [len(np.unique(column)) for column in x.T]
    return errors | {"continuous": float(np.median(distinct_counts) > _MAX_DISCRETE_VALUES)}


def _write_bit_counts(run: Run) -> None:
    if cases := [{"dataset": name} for name in run.datasets if name in _PAPER_BITS]:
        bit_counts = run.compute_steps(_measure_bit_count, cases).set_index("dataset").astype(float)
        bit_counts.loc["geometric mean"] = np.exp(np.log(bit_counts).mean())
        run.write_table("widths", bit_counts.reset_index())


def _write_test_errors(run: Run, datasets: list[str]) -> None:
    cases = (
        {"dataset": name, "seed": seed, "bits_per_feature": bits}
        for name in datasets
        for seed in run.seeds
        for bits in (1, 2, 4)
    )
    errors = (
        run.compute_steps(_measure_errors, cases)
        .groupby(["dataset", "bits_per_feature"], sort=False)
        .mean()
    )
    errors["ratio"] = errors["granjax"] / errors["thermometer"]
    errors["columns"] = np.where(errors.pop("continuous") > 0.5, "continuous", "mixed")
    run.write_table("errors", errors.drop(columns="seed").reset_index())
    ratios = errors.reset_index().pivot(index=["columns", "dataset"], columns="bits_per_feature")
    ratios = ratios["ratio"].add_suffix("_per_feature")
    means = (
        ratios.groupby("columns").mean().assign(dataset="mean").set_index("dataset", append=True)
    )
    run.write_table("ratios", pd.concat([ratios, means]).reset_index())


def _write_regression_scores(run: Run, datasets: list[str]) -> None:
    cases = ({"dataset": name, "bits": bits} for name in datasets for bits in label_bits.BIT_COUNTS)
    scores = run.compute_steps(label_bits.score_encodings, cases)
    run.write_table("regression_by_set", scores)
    run.write_table(
        "regression", scores.drop(columns="dataset").groupby("bits").mean().reset_index()
    )


def main(run: Run) -> None:
    _write_bit_counts(run)
    # The columns of gene1 are bits already.
    if small_datasets := [name for name in run.datasets if name not in ("gene1", *suite.TABLES)]:
        _write_test_errors(run, small_datasets)
    if tables := [name for name in run.datasets if name in suite.TABLES]:
        _write_regression_scores(run, tables)


if __name__ == "__main__":
    names = [*_PAPER_BITS.index, *_SKLEARN_LOADERS, "emotions", "yeast", *suite.TABLES]
    run_binary("bits", main, names, ["wine"], trials=3)
