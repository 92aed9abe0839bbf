"""Fifteen real data sets in their original formats, their metrics and their baselines.

`$GRANJAX_DATA/suite/` has `NAME-train` and `NAME-test` files, which `download_suite` writes.
"""

import dataclasses
import functools
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.parallel import Parallel, delayed

import granjax
from experiments.suite_sources import SOURCES, get_split_paths
from granjax._utils.arrays import to_dense
from granjax.data.schema import infer_schema
from granjax.estimators.labels.targets import read_targets

WORDS = "delicious", "ohsumed", "tmc2007", "yahoo_arts"
TEXTS = "goemotions", "cooking", "netflix", "disasters"
TABLES = "tox21", "adult", "electricity", "letter", "flu_shot", "myocardial", "cellcycle"
CATEGORIES = {
    name: category
    for category, names in {"words": WORDS, "text": TEXTS, "tables": TABLES}.items()
    for name in names
}


def _require_path(path: Path) -> None:
    if not path.exists():
        raise ValueError(
            f"{path} does not exist; run `python -m experiments.download_suite --output_dir=DIR` "
            "and set GRANJAX_DATA=DIR"
        )


def get_directory() -> Path:
    path = Path(os.environ.get("GRANJAX_DATA", "."), "suite")
    _require_path(path)
    return path


@functools.lru_cache(1)
def load_dataset(name: str) -> tuple[granjax.Dataset, granjax.Dataset]:
    """Returns the training and the test data set."""
    training, test = get_split_paths(get_directory(), name)
    _require_path(training)
    training_data = granjax.read_dataset(training, SOURCES[name].labels)
    return training_data, granjax.read_dataset(test, like=training_data)


def load_label_matrices(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns training and test labels with the same columns, with NaN for unknown.

    Labels that only the test file has come last. Of two classes, the second is the label.
    """
    frames = []
    for dataset in load_dataset(name):
        targets = read_targets(dataset.y, dataset.features.values.shape[0])
        frame = pd.DataFrame(to_dense(targets.with_unknown), columns=targets.names)
        frames.append(
            frame.iloc[:, 1:] if not targets.multilabel and frame.shape[1] == 2 else frame
        )
    label_names = frames[0].columns.union(frames[1].columns, sort=False)
    return frames[0].to_numpy(), frames[1].reindex(columns=label_names, fill_value=0).to_numpy()


def _pad_unseen_labels(values: np.ndarray, test_y: np.ndarray) -> np.ndarray:
    """Appends columns of the minimum value for labels that only the test file has."""
    return np.pad(
        values, ((0, 0), (0, test_y.shape[1] - values.shape[1])), constant_values=values.min()
    )


def score_predictions(
    name: str, values: np.ndarray, decisions: np.ndarray | None = None
) -> dict[str, float]:
    """Scores the test rows. Without `decisions`, micro-F1 uses their best threshold."""
    test_y = load_label_matrices(name)[1]
    values = _pad_unseen_labels(values, test_y)
    if decisions is None:
        is_known = ~np.isnan(test_y)
        order = np.argsort(-values[is_known], kind="stable")
        true_positives, sorted_values = (
            np.cumsum(test_y[is_known][order], dtype=float),
            values[is_known][order],
        )
        f1 = 2 * true_positives / (np.arange(1, len(true_positives) + 1) + true_positives[-1])
        micro_f1 = f1[np.append(sorted_values[1:] < sorted_values[:-1], True)].max()
    else:
        micro_f1 = granjax.micro_f1(test_y, _pad_unseen_labels(decisions, test_y))
    ranking = granjax.roc_auc if CATEGORIES[name] == "tables" else granjax.lrap
    macro_ap = granjax.average_precision(test_y, values)
    return {"ranking": ranking(test_y, values), "micro_f1": micro_f1, "macro_ap": macro_ap}


def compute_calibration_error(test_y: np.ndarray, probabilities: np.ndarray) -> float:
    """Returns the largest difference between a decile's mean probability and its positive rate."""
    test_y = test_y[:, : probabilities.shape[1]]
    is_known = ~np.isnan(test_y)
    errors = (probabilities - test_y)[is_known][np.argsort(probabilities[is_known])]
    return float(max(abs(decile.mean()) for decile in np.array_split(errors, 10)))


def fit_model(model: granjax.PooledClassifier, training: granjax.Dataset, y: np.ndarray) -> Any:
    """Fits on the unmodified training file, or on `y` if that has a single label."""
    return model.set_params(verbose=False).fit(
        training.features, y if y.shape[1] == 1 else training.y
    )


def score_model(model: granjax.PooledClassifier, name: str) -> dict[str, float]:
    """Fits `model`, and scores its `predict_proba` and `predict` on the test file."""
    (training, test), (y, test_y) = load_dataset(name), load_label_matrices(name)
    fit_model(model, training, y)
    probabilities, predicted = model.predict_proba(test.features), model.predict(test.features)
    if model.multilabel_ and not model.tags_:
        decisions = predicted
    else:
        rows = predicted if model.multilabel_ else predicted[:, None]
        decisions = np.array([np.isin(model.label_names_, list(map(str, row))) for row in rows])
    model_statistics = {
        "calibration": compute_calibration_error(test_y, probabilities),
        "parameters": model.n_parameters_,
    }
    return score_predictions(name, probabilities, decisions) | model_statistics


def load_features_without_ids(name: str) -> list[Any]:
    """Drops id columns, which the baselines would use as features; one set's ids leak labels."""
    used_indices = np.flatnonzero(
        np.array(infer_schema(load_dataset(name)[0].features).schema.column_types) != "id"
    ).tolist()
    return [
        dataclasses.replace(dataset, features=dataset.features.select_columns(used_indices)).x
        for dataset in load_dataset(name)
    ]


def make_ngram_vectorizer() -> Any:
    """Returns a TF-IDF vectorizer of words, word bigrams and character n-grams."""
    settings = {"min_df": 2, "sublinear_tf": True}
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **settings)
    return make_union(TfidfVectorizer(ngram_range=(1, 2), **settings), characters)


def _prepare_svm_inputs(category: str, x: Any, test_x: Any, ngrams: bool) -> tuple[Any, Any, float]:
    """Returns training and test features, and the best C for data sets of this `category`."""
    svm_c = 0.25
    if category == "text":
        x, test_x = (pd.DataFrame(dataset).iloc[:, 0].fillna("") for dataset in (x, test_x))
        transformer = TfidfVectorizer(sublinear_tf=True)
        if ngrams:
            transformer, svm_c = make_ngram_vectorizer(), svm_c / 2
    elif sp.issparse(x):
        transformer = TfidfTransformer(sublinear_tf=True)
    else:
        x, test_x, svm_c = pd.DataFrame(x), pd.DataFrame(test_x), 0.01
        numeric_pipeline = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
        transformer = make_column_transformer(
            (numeric_pipeline, make_column_selector(dtype_include="number")),
            remainder=OneHotEncoder(handle_unknown="ignore"),
        )
    return transformer.fit_transform(x), transformer.transform(test_x), svm_c


def fit_predict_baseline(
    baseline: str, category: str, x: Any, y: np.ndarray, test_x: Any, cost: float | None = None
) -> tuple[np.ndarray, int]:
    """Fits one model per label; returns the test scores and the count of nonzero linear weights.

    `baseline` is "svm", "word_svm" (for text) or "lightgbm". `cost` overrides the SVM's C.
    """
    if baseline == "lightgbm":
        from lightgbm import LGBMClassifier

        model = LGBMClassifier(
            n_estimators=200, learning_rate=0.05, colsample_bytree=0.5, n_jobs=-1, verbose=-1
        )
    else:
        x, test_x, svm_c = _prepare_svm_inputs(category, x, test_x, ngrams=baseline == "svm")
        model = LinearSVC(C=cost or svm_c, random_state=0)

    def make_fit_job(column: np.ndarray) -> Any:
        is_known = ~np.isnan(column)
        return delayed(clone(model).fit)(x if is_known.all() else x[is_known], column[is_known])

    labels = np.flatnonzero((y == 1).any(axis=0) & (y == 0).any(axis=0))
    values, weight_count = np.full((test_x.shape[0], y.shape[1]), -1e3), 0
    # LightGBM has threads of its own, and the SVMs get processes, as in `OneVsRestClassifier`.
    parallel = Parallel(n_jobs=1 if baseline == "lightgbm" else -1, return_as="generator")
    with warnings.catch_warnings(action="ignore"):
        for label, fitted in zip(
            labels, parallel(make_fit_job(y[:, k]) for k in labels), strict=True
        ):
            values[:, label] = fitted.decision_function(test_x)
            weight_count += int(np.count_nonzero(getattr(fitted, "coef_", 0)))
    return values, weight_count


def score_baseline(baseline: str, name: str) -> dict[str, float]:
    """Scores "constant", or a baseline of `fit_predict_baseline`, on the test file."""
    y, test_y = load_label_matrices(name)
    if baseline == "constant":
        return score_predictions(name, np.tile(np.nanmean(y, axis=0), (len(test_y), 1)))
    x, test_x = load_features_without_ids(name)
    values, weight_count = fit_predict_baseline(baseline, CATEGORIES[name], x, y, test_x)
    return score_predictions(name, values) | {"parameters": weight_count}
