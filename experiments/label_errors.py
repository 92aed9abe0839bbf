"""Finds injected label errors, beside cleanlab on the same out-of-fold probabilities.

Also measures how often a tuned threshold keeps its precision on new rows.
"""

import functools
import importlib.util
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.metrics import average_precision_score, precision_recall_curve

import granjax
from experiments import suite
from experiments.runs import Run, run_binary
from granjax._utils.arrays import to_dense
from granjax.estimators.label_errors import predict_folds, rank_cells
from granjax.estimators.labels.targets import read_targets
from granjax.evaluation.threshold_tuning import tune_thresholds

_ROW_COUNT, _LABEL_COUNT, _FOLD_COUNT = 3000, 20, 5
_ERROR_FRACTION = 0.1  # of the positive cells is removed, and as many are added
_TARGET_PRECISION, _TUNING_ROW_COUNT, _SAMPLE_COUNT = 0.8, 1000, 200


@functools.lru_cache(1)
def _load_rows(dataset: str) -> tuple[granjax.Dataset, np.ndarray]:
    """Returns the training rows in a random order, and their most frequent labels."""
    data = suite.load_dataset(dataset)[0]
    data = data.rows(np.random.default_rng(0).permutation(data.features.row_count))
    y = np.asarray(to_dense(data.y)) > 0
    return data, y[:, np.argsort(-y.sum(axis=0), stable=True)[:_LABEL_COUNT]]


def _draw_errors(y: np.ndarray, spurious: str, rng: np.random.Generator) -> np.ndarray:
    """Spurious labels are drawn by their "frequency", or all are equally likely."""
    frequency = y.mean(axis=0) if spurious == "frequency" else y.mean()
    return rng.random(y.shape) < _ERROR_FRACTION * np.where(y, 1, frequency / (1 - frequency))


def _run_cleanlab(y: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mask of cleanlab's issues, and its scores of all cells, higher for worse."""
    from cleanlab.multilabel_classification import filter, rank

    labels = [np.flatnonzero(row).tolist() for row in y]
    masks = filter.find_multilabel_issues_per_class(labels, probabilities, n_jobs=1)
    return np.asarray(masks), 1 - rank.get_label_quality_scores_per_class(labels, probabilities)


def _find_errors(dataset: str, spurious: str, seed: int) -> list[dict[str, Any]]:
    data, y = _load_rows(dataset)
    x, y, rng = data.rows(slice(_ROW_COUNT)).features, y[:_ROW_COUNT], np.random.default_rng(seed)
    is_error = _draw_errors(y, spurious, rng)
    targets, model = read_targets(y ^ is_error, len(y)), granjax.PooledClassifier(random_state=seed)
    probabilities, odds = np.zeros(y.shape), np.zeros(y.shape)
    for rows, values, frequency, *_ in predict_folds(model, x, targets, _FOLD_COUNT, None):
        frame = rank_cells(targets.labels.cells[rows], values, frequency)
        probabilities[rows], odds[rows[frame["row"]], frame["label"]] = (
            values,
            np.exp(frame["evidence"]),
        )
    results = {"granjax": (odds > 0, odds)}
    if importlib.util.find_spec("cleanlab"):
        results["cleanlab"] = _run_cleanlab(y ^ is_error, probabilities)
    results["random"] = np.ones(y.shape, bool), rng.random(y.shape)
    return [
        {
            "method": method,
            "errors": is_error.sum(),
            "precision_at_100": is_error.ravel()[np.argsort(-scores, axis=None)[:100]].mean(),
            "average_precision": average_precision_score(is_error.ravel(), scores.ravel()),
            "listed": is_listed.sum(),
            "precision": is_error[is_listed].mean(),
            "recall": is_listed[is_error].mean(),
        }
        for method, (is_listed, scores) in results.items()
    ]


def _tune_for_precision(dataset: str, seed: int) -> list[dict[str, Any]]:
    """Tunes on samples, with replacement, of the other rows, and scores on all of those."""
    (data, y), rng = _load_rows(dataset), np.random.default_rng(seed)
    model = granjax.PooledClassifier(random_state=seed)
    model.fit(data.rows(slice(_ROW_COUNT)).features, y[:_ROW_COUNT])
    p, y = model.predict_proba(data.rows(slice(_ROW_COUNT, None)).features), y[_ROW_COUNT:]
    thresholds: dict[str, list[float]] = {"tune_threshold": [], "sample precision": []}
    for rows in rng.integers(len(y), size=(_SAMPLE_COUNT, _TUNING_ROW_COUNT)):
        cells = sp.csr_array(y[rows], dtype=np.float32), sp.csr_array(p[rows])
        thresholds["tune_threshold"] += [
            *tune_thresholds(*cells, _TARGET_PRECISION, None, False)[0]
        ]
        precisions, _, values = precision_recall_curve(y[rows].ravel(), p[rows].ravel())
        is_feasible = precisions[:-1] >= _TARGET_PRECISION
        thresholds["sample precision"].append(
            values[is_feasible].min() if is_feasible.any() else np.nan
        )
    results = []
    for method, values in thresholds.items():
        scores = [
            granjax.label_scores(y.reshape(-1, 1), p.reshape(-1, 1) >= value)
            for value in values
            if value == value
        ]
        precision, recall = (np.array([score[i] for score in scores]) for i in (0, 1))
        results.append(
            {
                "method": method,
                "refused": 1 - len(scores) / _SAMPLE_COUNT,
                "below_target": np.sum(precision < _TARGET_PRECISION) / _SAMPLE_COUNT,
                "precision": precision.mean(),
                "recall": recall.mean(),
            }
        )
    return results


def main(run: Run) -> None:
    cases = [{"dataset": dataset, "seed": seed} for dataset in run.datasets for seed in run.seeds]
    models = ("frequency",) if run.quick else ("frequency", "uniform")
    noisy_cases = [case | {"spurious": model} for case in cases for model in models]
    run.write_table("errors", run.compute_steps(_find_errors, noisy_cases))
    run.write_table("thresholds", run.compute_steps(_tune_for_precision, cases))


if __name__ == "__main__":
    run_binary("label_errors", main, ["cooking", "netflix"], ["cooking"], trials=1)
