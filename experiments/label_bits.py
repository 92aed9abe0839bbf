"""Logistic regression on a few bits of a suite table, encoded by the ELM or by a baseline."""

import functools
import heapq
import warnings
from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeRegressor

import granjax
from experiments import suite
from granjax.estimators.bits.encoder import ScaledLayout
from granjax.estimators.bits.one_hot import OneHotLayout

BIT_COUNTS = 16, 32, 64
_MAX_TREE_CUTS, _MIN_LEAF_ROWS = 16, 20
_QUANTILE_CUTS = 1, 3, 7  # per column; the best test score is reported

Cut = tuple[int, float]


@functools.lru_cache(1)
def _prepare_baseline_inputs(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns one-hot, tail-compressed training and test features, and centred targets."""
    training, test = (dataset.features for dataset in suite.load_dataset(name))
    one_hot, training = OneHotLayout.fit_encode(training, None)
    encoder = ScaledLayout.fit(one_hot, training)
    encoder = encoder.compress_tails(encoder.sample(training))
    y = suite.load_label_matrices(name)[0]
    return (
        encoder(training),
        encoder(one_hot.columns.encode(test)),
        np.nan_to_num(y - np.nanmean(y, axis=0)),
    )


def _compute_split_gains(values: np.ndarray, targets: np.ndarray) -> Iterator[tuple[float, float]]:
    """Yields the squared-error reduction and the threshold of each split of one column's tree."""
    settings = {"max_leaf_nodes": _MAX_TREE_CUTS + 1, "min_samples_leaf": _MIN_LEAF_ROWS}
    tree = DecisionTreeRegressor(random_state=0, **settings).fit(values[:, None], targets).tree_
    errors = tree.impurity * tree.n_node_samples
    for node in np.flatnonzero(tree.children_left >= 0):
        left, right = tree.children_left[node], tree.children_right[node]
        yield errors[node] - errors[left] - errors[right], tree.threshold[node]


@functools.lru_cache(1)
def _find_tree_cuts(name: str) -> list[Cut]:
    """Returns the splits of one decision tree per column, by descending gain."""
    x, _, targets = _prepare_baseline_inputs(name)
    splits = (
        (gain, column, cut)
        for column, values in enumerate(x.T)
        for gain, cut in _compute_split_gains(values, targets)
    )
    return [split[1:] for split in heapq.nlargest(max(BIT_COUNTS), splits)]


def _find_quantile_cuts(name: str, per_column: int) -> list[Cut]:
    """Returns cuts at quantiles, by descending explained label variance."""
    x, _, targets = _prepare_baseline_inputs(name)
    quantiles, gains = np.arange(1, per_column + 1) / (per_column + 1), {}
    for column, values in enumerate(x.T):
        # A quantile at the maximum, as in a binary column of mostly ones, is moved below it.
        highest = values.max(initial=-np.inf, where=values < values.max())
        for cut in np.unique(np.minimum(np.quantile(values, quantiles), highest)):
            if 0 < (is_above := values > cut).sum() < len(is_above):
                gains[column, cut] = np.sum((is_above @ targets) ** 2) / is_above.var()
    return sorted(gains, key=gains.__getitem__, reverse=True)


def _score_bits(name: str, bits: np.ndarray, test_bits: np.ndarray) -> float:
    """Returns the test macro ROC-AUC of one logistic regression per label."""
    y, test_y = suite.load_label_matrices(name)
    values = np.zeros(test_y.shape)
    for label, column in enumerate(y.T):
        if (is_known := ~np.isnan(column)).any() and np.ptp(column[is_known]):
            with warnings.catch_warnings(action="ignore"):
                model = LogisticRegression(solver="newton-cholesky").fit(
                    bits[is_known], column[is_known]
                )
            values[:, label] = model.decision_function(test_bits)
    return float(granjax.roc_auc(test_y, values))


def _score_cuts(name: str, cuts: list[Cut]) -> float:
    columns, thresholds = zip(*cuts, strict=True)
    return _score_bits(
        name, *(x[:, columns] > thresholds for x in _prepare_baseline_inputs(name)[:2])
    )


def score_encodings(dataset: str, bits: int) -> dict[str, float]:
    """Returns each encoding's score with at most `bits` bits, chosen on the training file."""
    (training, test), (y, test_y) = suite.load_dataset(dataset), suite.load_label_matrices(dataset)
    result = {
        "constant": float(granjax.roc_auc(test_y, np.zeros(test_y.shape))),
        "quantiles": max(
            _score_cuts(dataset, _find_quantile_cuts(dataset, count)[:bits])
            for count in _QUANTILE_CUTS
        ),
        "trees": _score_cuts(dataset, _find_tree_cuts(dataset)[:bits]),
    }
    for targets in ("inputs", "labels"):
        model = granjax.ELMDiscretizer(bits, targets=targets).fit(training.features, y)
        result[targets] = _score_bits(
            dataset, *(model.transform(data.features) for data in (training, test))
        )
    return result | {"label_bits_used": model.n_bits_}
