"""Predicting 100 labels with a fitted model."""

import functools
from typing import Any

import jax
import numpy as np
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

from experiments.multilabel import make_xgboost_classifier
from experiments.suite import make_ngram_vectorizer
from experiments.synthetic import generate_factor_table, generate_texts
from experiments.timed.registry import (
    Workload,
    load_or_fit,
    make_command_workload,
    make_process_workload,
    register_case,
    to_function_input,
    write_table,
)
from granjax import PooledClassifier, fit_pooled, predict_pooled, save
from granjax._utils.arrays import to_dense

_TRAINING_ROWS, _MAX_ROWS, _LABEL_COUNT = 2000, 100_000, 100

predict = register_case("predict", usual=(1, _MAX_ROWS), quick=(1, _MAX_ROWS))
predict_text = register_case("predict_text", usual=(1, _MAX_ROWS))
predict_file = register_case("predict_process", usual=100)


@functools.cache
def _generate_task(is_text: bool) -> tuple[Any, np.ndarray, Any]:
    """Returns the training rows, their labels, and the rows to predict."""
    n = _TRAINING_ROWS + _MAX_ROWS
    x, y = (
        generate_texts(n, _LABEL_COUNT)
        if is_text
        else generate_factor_table(n, 100, _LABEL_COUNT, rank=10)
    )
    y = y[:_TRAINING_ROWS]
    return x[:_TRAINING_ROWS], to_dense(y), x[_TRAINING_ROWS:]


def _fit_table() -> PooledClassifier:
    return PooledClassifier(verbose=False).fit(*_generate_task(is_text=False)[:2])


def _fit_text() -> PooledClassifier:
    return PooledClassifier(verbose=False).fit(*_generate_task(is_text=True)[:2])


def _fit_function() -> Any:
    return jax.device_get(fit_pooled(jax.random.key(0), *_generate_task(is_text=False)[:2])[0])


def _fit_xgboost() -> Any:
    # Fewer bins shorten the fit, which is not timed; the trees are as many and as deep.
    return make_xgboost_classifier(max_bin=32).fit(*_generate_task(is_text=False)[:2]).get_booster()


def _fit_svm() -> tuple[Any, np.ndarray, np.ndarray]:
    (x, y, _), features = _generate_task(is_text=True), make_ngram_vectorizer()
    model = OneVsRestClassifier(LinearSVC(C=0.125)).fit(features.fit_transform(x["text"]), y)
    weights = np.column_stack([estimator.coef_[0] for estimator in model.estimators_])
    return features, weights, np.hstack([estimator.intercept_ for estimator in model.estimators_])


@predict("estimator")
def _prepare_table_estimator(n: int) -> Workload:
    return functools.partial(
        load_or_fit(_fit_table).predict_proba, _generate_task(is_text=False)[2][:n]
    )


@predict("function")
def _prepare_table_function(n: int) -> Workload:
    model, rows = (
        jax.tree.map(to_function_input, load_or_fit(_fit_function)),
        _generate_task(is_text=False)[2][:n],
    )
    return lambda: np.asarray(predict_pooled(model, to_function_input(rows)))


@predict("xgboost")
def _prepare_table_xgboost(n: int) -> Workload:
    return functools.partial(
        load_or_fit(_fit_xgboost).inplace_predict, _generate_task(is_text=False)[2][:n]
    )


@predict_text("estimator")
def _prepare_text_estimator(n: int) -> Workload:
    return functools.partial(
        load_or_fit(_fit_text).predict_proba, _generate_task(is_text=True)[2][:n]
    )


@predict_text("svm")
def _prepare_text_svm(n: int) -> Workload:
    """Uses one matrix product for all labels, which is far faster than one call per label."""
    (features, weights, biases), rows = (
        load_or_fit(_fit_svm),
        _generate_task(is_text=True)[2]["text"][:n],
    )
    return lambda: features.transform(rows) @ weights + biases


@predict_file("command")
def _prepare_predict_command(n: int) -> Workload:
    save(load_or_fit(_fit_table), "model.npz")
    table = write_table(_generate_task(is_text=False)[2][:n])
    return make_command_workload("predict", table, "--model=model.npz", "--output=out.csv")


@predict_file("imports")
def _prepare_imports(n: int) -> Workload:
    return make_process_workload("-c", "import jax, flax, sklearn, pandas")
