"""Metrics of sparse matrices against dense ones, and top-k metrics against their definitions."""

import functools

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import ndcg_score

import granjax

KS = [1, 3, 50]
PROPENSITIES = np.linspace(0.1, 1, 12)
RANKING_METRICS = [
    granjax.lrap,
    functools.partial(granjax.roc_auc, average=None),
    functools.partial(granjax.average_precision, average=None),
    functools.partial(granjax.precision_at_k, k=KS),
    functools.partial(granjax.recall_at_k, k=KS),
    functools.partial(granjax.ndcg_at_k, k=KS),
    functools.partial(granjax.propensity_precision_at_k, propensities=PROPENSITIES, k=KS),
]
DECISION_METRICS = [
    granjax.label_scores,
    granjax.macro_f1,
    granjax.hamming_loss,
    granjax.subset_accuracy,
]


def make_cells():
    rng = np.random.default_rng(0)
    y = rng.choice([0, 1, np.nan], (40, 12), p=[0.7, 0.2, 0.1])
    y[0], y[1], y[2] = 0, np.nan, 1
    return y, rng.choice([0, 0, 0, 0.25, 0.5, 1], y.shape)


@pytest.mark.parametrize("metric", [*RANKING_METRICS, granjax.brier_score, *DECISION_METRICS])
def test_sparse_and_broadcast_input_equal_dense(metric):
    y, scores = make_cells()
    scores = scores > 0.3 if metric in DECISION_METRICS else scores
    expected = metric(y, scores)
    np.testing.assert_allclose(metric(sp.csr_array(y), sp.csr_array(scores)), expected)
    constant = np.broadcast_to(scores[3], y.shape)
    np.testing.assert_allclose(metric(sp.csr_array(y), constant), metric(y, constant.copy()))


@pytest.mark.parametrize("metric", RANKING_METRICS[-3:])
def test_top_k_metrics_work_under_jit(metric):
    np.testing.assert_allclose(jax.jit(metric)(*make_cells()), metric(*make_cells()), rtol=1e-5)


def test_ndcg_with_ties_matches_scikit_learn():
    y, scores = make_cells()
    y = np.nan_to_num(y)
    expected = [ndcg_score(y[y.any(axis=1)], scores[y.any(axis=1)], k=k) for k in KS]
    np.testing.assert_allclose(granjax.ndcg_at_k(y, scores, KS), expected)


def test_recall_and_propensity_precision_match_their_definitions():
    y, scores = np.nan_to_num(make_cells()[0]), np.random.default_rng(1).random((40, 12))
    top, gains, has_label = np.argsort(-scores)[:, :3], y / PROPENSITIES, y.any(axis=1)
    recalls = np.take_along_axis(y, top, 1).sum(axis=1)[has_label] / y.sum(axis=1)[has_label]
    assert granjax.recall_at_k(y, scores, 3) == pytest.approx(recalls.mean())
    expected = np.take_along_axis(gains, top, 1).sum() / np.sort(gains)[:, -3:].sum()
    assert granjax.propensity_precision_at_k(y, scores, PROPENSITIES, 3) == pytest.approx(expected)
