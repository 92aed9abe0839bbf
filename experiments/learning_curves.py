"""The default classifier and an SVM on samples of the suite's text and word sets."""

import numpy as np

import granjax
from experiments import suite

ROW_COUNTS = 200, 1000
_TEST_ROWS = 1500
_SVM_C = 1.0  # better on few rows than the C that suits the whole sets


def score_sample(dataset: str, row_count: int, seed: int) -> dict[str, float]:
    """Returns each method's LRAP, and its macro AP over the labels that the sample has."""
    (training, test), (y, test_y) = suite.load_dataset(dataset), suite.load_label_matrices(dataset)
    rng = np.random.default_rng(seed)
    rows, test_rows = rng.permutation(len(y))[:row_count], rng.permutation(len(test_y))[:_TEST_ROWS]
    training, test, seen = training.rows(rows), test.rows(test_rows), np.flatnonzero(y[rows].any(0))
    y, test_y = y[rows][:, seen], test_y[test_rows]
    model = granjax.PooledClassifier(random_state=seed, verbose=False).fit(training.features, y)
    category = suite.CATEGORIES[dataset]
    predictions = {
        "constant": np.tile(y.mean(axis=0), (len(test_y), 1)),
        "svm": suite.fit_predict_baseline("svm", category, training.x, y, test.x, _SVM_C)[0],
        "granjax": model.predict_proba(test.features),
    }
    scores = {}
    for method, values in predictions.items():
        padded = np.full(test_y.shape, values.min() - 1)
        padded[:, seen] = values
        scores[f"{method}_lrap"] = float(granjax.lrap(test_y, padded))
        scores[f"{method}_macro_ap"] = float(granjax.average_precision(test_y[:, seen], values))
    return scores
