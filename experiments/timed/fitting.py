"""Benchmarks of fitting the classifier and predicting: on real and generated data, and by size."""

import functools
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
from threadpoolctl import threadpool_limits

from experiments import suite
from experiments.multilabel import fit_predict_baseline, split_dataset
from experiments.synthetic import generate_factor_table, generate_word_matrix
from experiments.timed.registry import (
    Workload,
    make_command_workload,
    make_tenfold_sizes,
    register_case,
    to_function_input,
    write_table,
)
from granjax import (
    PooledClassifier,
    PooledNetwork,
    TrainingOptions,
    fit_pooled,
    predict_pooled,
    train_network,
)
from granjax.data.sources import MULTILABEL

# For real data, `n` counts the sets.
SUITE_CASES = {"texts": suite.TEXTS, "words": suite.WORDS} | {k: (k,) for k in suite.TABLES}
# What `n` counts, its values, and the task.
SCALING: dict[str, tuple[tuple[int, ...], Callable[[int], tuple[Any, Any]]]] = {
    "more_rows": ((5000, 50_000), lambda n: generate_factor_table(n, 50, 10, rank=10)),
    "more_columns": ((100, 1000), lambda d: generate_factor_table(3000, d, 10, rank=10)),
    "more_labels": ((100, 1000, 10_000), lambda q: generate_word_matrix(5000, 2000, q)),
}
_EPOCHS = 10


def _prepare_suite_estimator(names: tuple[str, ...], n: int) -> Workload:
    tasks = [(*suite.load_dataset(name), suite.load_label_matrices(name)[0]) for name in names]
    return lambda: [
        suite.fit_model(PooledClassifier(), training, y).predict_proba(test.features)
        for training, test, y in tasks
    ]


def _prepare_suite_baseline(baseline: str, names: tuple[str, ...], n: int) -> Workload:
    tasks = [
        (*suite.load_features_without_ids(name), suite.load_label_matrices(name)[0])
        for name in names
    ]
    category = suite.CATEGORIES[names[0]]
    return lambda: [
        suite.fit_predict_baseline(baseline, category, x, y, test_x) for x, test_x, y in tasks
    ]


for _name, _names in SUITE_CASES.items():
    _register = register_case(_name, usual=len(_names))
    _baseline = "lightgbm" if _name in suite.TABLES else "svm"
    _register("estimator")(functools.partial(_prepare_suite_estimator, _names))
    _register(_baseline)(functools.partial(_prepare_suite_baseline, _baseline, _names))

ten_sets = register_case("ten_sets", usual=10)
fit = register_case("fit", **make_tenfold_sizes(5000), quick=10_000, accelerator=1_000_000)
network = register_case(
    "network", **make_tenfold_sizes(20_000), quick=20_000, accelerator=1_000_000
)


def _prepare_fit_predict(implementation: str, tasks: list[Any]) -> Workload:
    if implementation == "estimator":
        model = PooledClassifier(verbose=False)
        return lambda: [model.fit(x, y).predict_proba(test) for x, y, test in tasks]
    if (
        implementation == "logistic"
    ):  # at its fastest on a few cores, where more BLAS threads slow it down
        threadpool_limits(1)
    return lambda: [fit_predict_baseline(implementation, *task) for task in tasks]


def _prepare_ten_sets(implementation: str, n: int) -> Workload:
    return _prepare_fit_predict(
        implementation, [split_dataset(name, seed=0)[:3] for name in MULTILABEL]
    )


def _prepare_generated_task(
    implementation: str, task: Callable[[int], tuple[Any, Any]], n: int
) -> Workload:
    x, y = task(n)
    return _prepare_fit_predict(implementation, [(x, y, x[:1000])])


def _generate_table(n: int) -> tuple[Any, Any]:
    return generate_factor_table(n, 100, 20, rank=10)


for _implementation in ("estimator", "logistic"):
    ten_sets(_implementation)(functools.partial(_prepare_ten_sets, _implementation))
for _implementation in ("estimator", "xgboost"):
    fit(_implementation)(
        functools.partial(_prepare_generated_task, _implementation, _generate_table)
    )
for _name, (_sizes, _task) in SCALING.items():
    register_case(_name, usual=_sizes)("estimator")(
        functools.partial(_prepare_generated_task, "estimator", _task)
    )
register_case("fit_50000_columns", large=(20_000, 200_000))("estimator")(
    functools.partial(
        _prepare_generated_task, "estimator", lambda n: generate_word_matrix(n, 50_000, 1000)
    )
)


@fit("function")
def _prepare_fit_function(n: int) -> Workload:
    x, y = _generate_table(n)

    def fit_predict() -> Any:
        model, _ = fit_pooled(jax.random.key(0), to_function_input(x), to_function_input(y))
        return predict_pooled(model, to_function_input(x[:1000]))

    return fit_predict


@fit("command")
def _prepare_fit_command(n: int) -> Workload:
    return make_command_workload(
        "fit", write_table(*_generate_table(n)), "--labels=y*", "--model=m"
    )


def _generate_scaled_table(n: int) -> tuple[Any, Any]:
    x, y = _generate_table(n)
    return ((x - x.mean(axis=0)) / (4 * x.std(axis=0))).astype("float32"), y


@network("function")
def _prepare_network_function(n: int) -> Workload:
    arguments = PooledNetwork(20), *_generate_scaled_table(n), TrainingOptions(epochs=_EPOCHS)
    return functools.partial(train_network, jax.random.key(0), *arguments, n_held_out=0)


# The core's hash-based random generator against JAX's default.
generator = register_case("generator", usual=20_000)
generator("function")(_prepare_network_function)


@generator("threefry")
def _prepare_network_threefry(n: int) -> Workload:
    mock.patch("granjax.nn.steps.make_hash_key", lambda seed: jax.random.key(seed[0])).start()
    return _prepare_network_function(n)


@network("torch")
def _prepare_network_torch(n: int) -> Workload:
    from experiments.timed import pytorch

    return functools.partial(pytorch.train_network, *_generate_scaled_table(n), _EPOCHS)
