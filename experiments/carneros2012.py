"""Carneros et al. (2012): Tables 1 to 3, the correlations and the timing, with greedy units too."""

import functools
import itertools
import timeit
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import granjax
from experiments.published import CARNEROS
from experiments.runs import Run, run_binary
from granjax._utils.limits import MAX_BITS
from granjax.discretization.elm.fitting import build_system, compute_error_curve, draw_random_units

MAX_ERROR = 0.01
# The suffix is the bit count as a multiple of CAIM's; "error" is the count that reaches MAX_ERROR.
ENCODINGS = ("caim", "random_1", "random_2", "random_5", "random_error", "greedy_1", "greedy_error")
# Bits for the labels get a quarter of CAIM's bit count, but at least this many.
_MIN_LABEL_BITS = 4
_SCORED_ENCODINGS = ("constant", "raw", *ENCODINGS, "labels")

_read_dataset = functools.cache(granjax.read_dataset)


def load_task(task: str) -> tuple[np.ndarray, np.ndarray]:
    dataset = _read_dataset(CARNEROS.loc[task, "dataset"])
    assert dataset.y is not None
    return dataset.x, dataset.y[:, CARNEROS.loc[task, "output"]]


def _find_random_bit_count(dataset: str, seed: int) -> int:
    """Returns the smallest count of the paper's units with a training error below `MAX_ERROR`."""
    x, bit_count = _read_dataset(dataset).x.astype(np.float32), 1024
    while True:
        units = draw_random_units(jax.random.key(seed), x.shape[1], bit_count)
        errors = compute_error_curve(units, build_system(units, x, None, False), len(x), x)
        is_below_max_error = errors < MAX_ERROR
        if is_below_max_error.any() or bit_count >= MAX_BITS:
            return int(is_below_max_error.argmax()) or bit_count
        bit_count = min(4 * bit_count, MAX_BITS)


@functools.cache
def _fit_greedy(dataset: str, rows: tuple[int, ...], **settings: Any) -> granjax.ELMDiscretizer:
    """Cached, because the fit is unsupervised and several tasks share a file."""
    return granjax.ELMDiscretizer(**settings).fit(_read_dataset(dataset).x[list(rows)])


def _encode_task(
    task: str, encoding: str, rows: np.ndarray, seed: int, random_bit_count: int
) -> np.ndarray:
    """Encodes all rows of `task` with an encoder that is fitted only on `rows`."""
    x, y = load_task(task)
    if encoding == "raw":
        return x
    caim = granjax.CAIMDiscretizer().fit(x[rows], y[rows]).transform(x)
    if encoding == "caim":
        return caim
    if encoding == "labels":
        bit_count = max(caim.shape[1] // 4, _MIN_LABEL_BITS)
        return (
            granjax.ELMDiscretizer(bit_count, targets="labels").fit(x[rows], y[rows]).transform(x)
        )
    units, size = encoding.split("_")
    bit_count = random_bit_count if size == "error" else int(size) * caim.shape[1]
    if units == "random":  # these bits do not depend on the decoder, so none is solved
        return np.asarray(draw_random_units(jax.random.key(seed), x.shape[1], bit_count)(x))
    settings = {"max_error": MAX_ERROR} if size == "error" else {"n_bits": bit_count}
    return _fit_greedy(CARNEROS.loc[task, "dataset"], tuple(rows.tolist()), **settings).transform(x)


def _measure_accuracy(
    task: str, encoding: str, fold: int, n_folds: int, seed: int, bit_count: int
) -> dict[str, float]:
    y, classes = load_task(task)[1], _read_dataset(CARNEROS.loc[task, "dataset"]).y
    training, test = granjax.stratified_folds(classes, n_folds, seed)[fold]
    if encoding == "constant":
        return {"accuracy": 100 * np.mean(y[test] == (y[training].mean() > 0.5))}
    x = _encode_task(task, encoding, training, seed, bit_count)
    model = granjax.fit_cmantec(jax.random.key(seed + fold), x[training], y[training])
    is_correct = granjax.cmantec_predict(model, x[test]) == y[test]
    return {"accuracy": 100 * np.mean(is_correct), "bits": x.shape[1]}


def _measure_complexity(task: str, encoding: str, seed: int, bit_count: int) -> dict[str, float]:
    y = load_task(task)[1]
    bits = _encode_task(task, encoding, np.arange(len(y)), seed, bit_count)
    return {"complexity": float(granjax.generalization_complexity(bits, y)), "bits": bits.shape[1]}


def _pivot_by_task(results: pd.DataFrame, values: str, statistic: str = "mean") -> pd.DataFrame:
    return results.pivot_table(values, "task", "encoding", statistic, sort=False)


def _time_fits(task: str) -> dict[str, float]:
    """Returns the seconds of warm fits, which for the ELM include the decoder."""
    (x, y), key = load_task(task), jax.random.key(0)
    bit_count = granjax.CAIMDiscretizer().fit_transform(x, y).shape[1]
    fits: dict[str, Callable[[], Any]] = {"caim": lambda: granjax.caim_cuts(x, y)}
    for encoding in ("random_1", "random_2", "random_5", "greedy_1"):
        units, size = encoding.split("_")
        fits[encoding] = functools.partial(
            granjax.fit_elm, key, x, x, int(size) * bit_count, units=units
        )
    return {name: min(timeit.repeat(fit, number=1, repeat=2)) for name, fit in fits.items()}


def _join_published(results: pd.DataFrame, prefix: str) -> pd.DataFrame:
    paper = CARNEROS.filter(like=prefix).rename(columns=lambda name: name.replace(prefix, "paper_"))
    table = results.join(paper)
    return pd.concat([table, table.mean().to_frame("mean").T]).rename_axis("task").reset_index()


def _plot_complexity(accuracy: pd.Series, complexity: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    ax = figure.add_subplot(xlabel="generalization complexity", ylabel="accuracy on raw inputs, %")
    for encoding, marker in (("caim", "o"), ("random_2", "s"), ("greedy_1", "^")):
        ax.scatter(complexity[encoding], accuracy, marker=marker, label=encoding, alpha=0.8)
    ax.legend(frameon=False)
    return figure


def main(run: Run) -> None:
    if unknown := set(run.datasets) - set(CARNEROS["dataset"]):
        raise ValueError(f"{min(unknown)} is not one of {', '.join(CARNEROS['dataset'].unique())}")
    tasks = CARNEROS["dataset"][CARNEROS["dataset"].isin(run.datasets)]
    seeds = run.seeds[:3]

    def generate_cases(
        encodings: Sequence[str], seed: int, **extra_arguments: int
    ) -> Iterator[dict[str, Any]]:
        for task, encoding in itertools.product(tasks.index, encodings):
            bit_count = run.compute_step(_find_random_bit_count, dataset=tasks[task], seed=seed)
            yield {
                "task": task,
                "encoding": encoding,
                "seed": seed,
                "bit_count": bit_count,
                **extra_arguments,
            }

    complexity_results = run.compute_steps(
        _measure_complexity, (case for seed in seeds for case in generate_cases(ENCODINGS, seed))
    )
    bit_counts = _pivot_by_task(complexity_results, "bits")[
        ["caim", "random_error", "greedy_error"]
    ].add_prefix("bits_")
    bit_counts["bits_random_error_sd"] = _pivot_by_task(complexity_results, "bits", "std").get(
        "random_error"
    )
    paper = CARNEROS.filter(like="bits_").add_prefix("paper_")
    run.write_table("table_1", tasks.to_frame().join(bit_counts).join(paper).reset_index())

    folds = (
        generate_cases(_SCORED_ENCODINGS, run.seed, fold=fold, n_folds=run.trials)
        for fold in range(run.trials)
    )
    accuracy_results = run.compute_steps(_measure_accuracy, itertools.chain(*folds))
    means, deviations = (
        _pivot_by_task(accuracy_results, "accuracy"),
        _pivot_by_task(accuracy_results, "accuracy", "std"),
    )
    table = means.join(deviations.add_suffix("_sd")).assign(
        bits_labels=_pivot_by_task(accuracy_results, "bits")["labels"]
    )
    run.write_table("table_2", _join_published(table, "accuracy_"))
    complexity = _pivot_by_task(complexity_results, "complexity")
    run.write_table("table_3", _join_published(complexity, "complexity_"))

    published_complexity = CARNEROS.filter(like="complexity_").rename(
        columns=lambda name: name.split("_", 1)[1]
    )
    correlations = {
        "papers_tables": published_complexity.corrwith(CARNEROS["accuracy_raw"]).abs(),
        "ours": complexity.corrwith(means["raw"]).abs(),
    }
    run.write_table(
        "correlations", pd.DataFrame(correlations).reindex(ENCODINGS).reset_index(names="coding")
    )
    run.write_figure("complexity", _plot_complexity(means["raw"], complexity))
    seconds = (
        run.compute_steps(_time_fits, ({"task": task} for task in tasks.index))
        .set_index("task")
        .mean()
    )
    published = pd.Series({"caim": 24.03, "random_1": 0.05, "random_2": 0.30, "random_5": 1.91})
    timing = seconds.to_frame("seconds").assign(paper_seconds=published)
    run.write_table("timing", timing.reset_index(names="coding"))


if __name__ == "__main__":
    run_binary(
        "carneros2012", main, list(CARNEROS["dataset"].unique()), ["cancer1", "diabetes1"], 10
    )
