import collections
import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import precision_recall_fscore_support

from granjax.report.decisions import SparseOutcomes, find_confusions, sweep_thresholds


def build_outcomes(y_true, probabilities):
    matrices = map(sp.csr_array, (y_true, probabilities, probabilities >= 0.5))
    return SparseOutcomes(*matrices, list("abcdefgh"[: y_true.shape[1]]))


@pytest.fixture
def cells(rng):
    """Returns partly unknown labels, and probabilities with ties and zeros."""
    probabilities = rng.random((300, 4)).round(1).astype(np.float32)
    y_true = rng.random((300, 4)) < 0.1 + 0.7 * probabilities
    return np.where(rng.random((300, 4)) < 0.2, np.nan, y_true), probabilities


def test_sweep_thresholds_matches_scikit_learn_on_known_cells(cells):
    y_true, probabilities = cells
    is_known = ~np.isnan(y_true)
    for threshold, row in sweep_thresholds(build_outcomes(*cells), [0.1, 0.7]).iterrows():
        predicted = probabilities[is_known] >= threshold
        expected = precision_recall_fscore_support(y_true[is_known], predicted, average="binary")
        assert row.tolist() == pytest.approx([*expected[:3], predicted.sum() / 300])


def test_find_confusions_counts_rows_and_ignores_unknown_labels(cells):
    expected = collections.Counter(
        ("abcd"[missed], "abcd"[wrong])
        for y_true, probabilities in zip(*cells, strict=True)
        for missed, wrong in itertools.permutations(range(4), 2)
        if (y_true[missed], y_true[wrong]) == (1, 0)
        and probabilities[missed] < 0.5 <= probabilities[wrong]
    )
    pairs = find_confusions(build_outcomes(*cells))
    actual = {(pair["missed"], pair["predicted"]): pair["row_count"] for pair in pairs}
    assert actual == {pair: count for pair, count in expected.items() if count > 1}
    assert list(actual.values()) == sorted(actual.values(), reverse=True)


def test_one_frequent_label_does_not_fill_the_confusions():
    y_true = np.eye(8)[np.arange(70) % 7 + 1]
    pairs = find_confusions(build_outcomes(y_true, np.eye(8)[np.zeros(70, int)]))
    assert [(pair["predicted"], pair["fraction"]) for pair in pairs] == [("a", 1)] * 3
