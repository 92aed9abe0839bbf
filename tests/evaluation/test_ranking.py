import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn import metrics

import granjax


def make_tied_scores_with_unknown_labels(seed):
    rng = np.random.default_rng(seed)
    y = np.where(rng.random((30, 4)) < 0.8, rng.random((30, 4)) < 0.4, np.nan)
    y[0], y[1], y[2] = 1, 0, np.nan
    return y, rng.integers(0, 5, y.shape) / 4


@pytest.mark.parametrize("name", ["roc_auc", "average_precision"])
@given(seed=st.integers(0, 999))
def test_per_label_scores_match_sklearn_on_known_rows(name, seed):
    y, scores = make_tied_scores_with_unknown_labels(seed)
    reference, metric = getattr(metrics, f"{name}_score"), getattr(granjax, name)
    expected = [reference(t[t == t], s[t == t]) for t, s in zip(y.T, scores.T, strict=True)]
    np.testing.assert_allclose(metric(y, scores, average=None), expected)
    assert [metric(y, scores), jax.jit(metric)(y, scores)] == pytest.approx([np.mean(expected)] * 2)


@given(st.integers(0, 999))
def test_brier_score_matches_sklearn_on_known_cells(seed):
    y, scores = make_tied_scores_with_unknown_labels(seed)
    expected = metrics.brier_score_loss(y[y == y], scores[y == y])
    for score in (granjax.brier_score, jax.jit(granjax.brier_score)):
        assert score(y, scores) == pytest.approx(expected, rel=1e-5)


@given(st.integers(0, 999), st.integers(1, 5))
def test_precision_at_k_averages_over_tie_orderings(seed, k):
    y, scores = make_tied_scores_with_unknown_labels(seed)

    def compute_row_precision(y_true, score):
        orders = map(list, itertools.permutations(np.flatnonzero(y_true == y_true)))
        return np.mean([y_true[o[:k]].mean() for o in orders if (np.diff(score[o]) <= 0).all()])

    expected = np.mean(
        [compute_row_precision(t, s) for t, s in zip(y, scores, strict=True) if (t == t).any()]
    )
    for score in (granjax.precision_at_k, jax.jit(granjax.precision_at_k)):
        assert score(y, scores, k) == pytest.approx(expected, rel=1e-5)


def test_precision_at_k_of_classes_is_top_k_accuracy_over_k(rng):
    classes, scores = rng.integers(0, 6, 200), rng.random((200, 6))
    expected = [metrics.top_k_accuracy_score(classes, scores, k=k) / k for k in (1, 3)]
    assert granjax.precision_at_k(np.eye(6)[classes], scores, [1, 3]) == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
def test_macro_average_excludes_undefined_labels():
    y, scores = [[1, 0, 1], [0, 0, 1]], [[0.9, 0.1, 0.5], [0.2, 0.3, 0.5]]
    np.testing.assert_array_equal(granjax.roc_auc(y, scores, None), [1, np.nan, np.nan])
    np.testing.assert_array_equal(granjax.average_precision(y, scores, None), [1, np.nan, 1])
    assert granjax.roc_auc(y, scores) == granjax.average_precision(y, scores) == 1


@pytest.mark.parametrize("name", ["lrap", "precision_at_k", "roc_auc", "average_precision"])
def test_numpy_input_gives_same_numpy_scalar_for_any_block_size(name, monkeypatch):
    y, scores = make_tied_scores_with_unknown_labels(0)
    expected = getattr(granjax, name)(y, scores)
    monkeypatch.setattr("granjax.evaluation.ties._BLOCK_CELLS", 8)
    assert getattr(granjax, name)(y, scores) == expected and isinstance(expected, np.floating)


def test_brier_score_rejects_logits():
    with pytest.raises(ValueError, match="from 0 to 1"):
        granjax.brier_score([[1, 0]], [[2.0, -1.0]])
