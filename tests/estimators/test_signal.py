"""Signal that any tree or logistic regression finds. Scores are ROC-AUC on test rows."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.metrics import f1_score, log_loss, roc_auc_score

from granjax import ELMDiscretizer, PooledClassifier

TRAINING_COUNT = 3000


def compute_test_auc(x, y, n=TRAINING_COUNT, **settings):
    """Fits on the first `n` rows, and returns the first label's ROC-AUC on the others."""
    y = np.asarray(y).reshape(x.shape[0], -1)
    model = PooledClassifier(**settings).fit(x[:n], y[:n])
    return roc_auc_score(y[n:, 0], model.predict_proba(x[n:])[:, 0])


def draw_categories(rng, category_count, n):
    return np.char.add("c", rng.integers(0, category_count, n).astype(str))


@pytest.mark.parametrize("rule", ["abs(a) > 0.7", "a * b > 0"])
def test_unrelated_category_does_not_hide_nonlinear_signal(rule, rng):
    x = pd.DataFrame(rng.normal(size=(4000, 4)), columns=list("abcd"))
    assert compute_test_auc(x.assign(shop=draw_categories(rng, 100, 4000)), x.eval(rule)) > 0.99


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rule", [lambda x: abs(x[:, 0]) > 0.7, lambda x: x[:, 0] * x[:, 9] > 0])
def test_learns_nonlinear_label_among_noise_and_linear_labels(rule, seed):
    x = np.random.default_rng(seed).normal(size=(4000, 30))
    assert compute_test_auc(x, np.column_stack([rule(x), x[:, 1:4] > 0]), random_state=seed) > 0.99


@pytest.mark.parametrize("sentinel", [-999, 999_999_999])
def test_missing_value_sentinels_score_like_nan(sentinel, rng):
    x = rng.normal(size=(4000, 30))
    y, is_missing = x[:, :3].sum(axis=1) > 0, rng.random(x.shape) < 0.1
    assert (
        compute_test_auc(np.where(is_missing, sentinel, x), y)
        > compute_test_auc(np.where(is_missing, np.nan, x), y) - 0.003
        > 0.95
    )


def test_learns_mostly_zero_year_among_sparse_columns(rng):
    year = rng.integers(1990, 2025, 4000) * (rng.random(4000) < 0.2)
    x = sp.csr_array(np.column_stack([year, rng.random((4000, 300)) < 0.03]))
    model = PooledClassifier().fit(x[:TRAINING_COUNT], year[:TRAINING_COUNT, None] > 2010)
    dated_rows = TRAINING_COUNT + np.flatnonzero(year[TRAINING_COUNT:])
    assert roc_auc_score(year[dated_rows] > 2010, model.predict_proba(x[dated_rows])[:, 0]) > 0.99


@pytest.mark.parametrize("presence_only", [False, True])
def test_learns_label_from_missingness(presence_only, rng):
    x, y = rng.normal(size=(4000, 30)), rng.random(4000) < 0.4
    x[:, 0] = np.where(y, np.nan, 1 if presence_only else x[:, 0])
    assert compute_test_auc(x, y) > 0.9999


@pytest.mark.parametrize("numeric_count", [0, 3])
def test_learns_label_from_1000_categories(numeric_count, rng):
    category_indices = rng.permutation(np.repeat(np.arange(1000), 18))
    x = pd.DataFrame(rng.normal(size=(18_000, numeric_count))).add_prefix("x")
    x["shop"] = np.char.add("c", category_indices.astype(str))
    assert compute_test_auc(x, (rng.random(1000) < 0.5)[category_indices], n=15_000) > 0.9999


def test_duplicate_rows_do_not_change_log_loss(rng):
    x = rng.normal(size=(3000, 12))
    y = x[:, :4] + rng.normal(size=(3000, 4)) > 0
    rows = rng.permutation(np.repeat(np.arange(300), 10))
    unique_loss, duplicated_loss = (
        log_loss(
            y[300:].ravel(),
            PooledClassifier().fit(x[indices], y[indices]).predict_proba(x[300:]).ravel(),
        )
        for indices in (np.arange(300), rows)
    )
    assert duplicated_loss == pytest.approx(unique_loss, abs=0.015) and duplicated_loss < 0.58


def test_predicts_rare_label_for_every_seed():
    f1_deficits = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(150_000, 4))
        score = x[:, 0] + x[:, 1] + 0.4 * rng.normal(size=150_000)
        y, test_rows = score[:, None] > np.quantile(score, 0.999), slice(50_000, None)
        model = PooledClassifier(random_state=seed).fit(x[:50_000], y[:50_000])
        oracle_predictions = (
            x[test_rows, 0] + x[test_rows, 1] > cut for cut in np.linspace(4, 4.8, 5)
        )
        oracle_f1 = max(f1_score(y[test_rows], predictions) for predictions in oracle_predictions)
        f1_deficits.append(oracle_f1 - f1_score(y[test_rows], model.predict(x[test_rows])))
    assert np.mean(f1_deficits) < 0.1 and max(f1_deficits) < 0.2


def test_high_cardinality_categories_stay_sparse(rng):
    category_indices = rng.integers(0, 256, (250_000, 10))
    x = pd.DataFrame(category_indices).add_prefix("c").astype("category")
    tracemalloc.start()
    model = PooledClassifier(max_epochs=1).fit(x, category_indices[:, :1] < 100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**30 and model.score(x[:2000], category_indices[:2000, :1] < 100) > 0.999


def test_discretizer_rejects_wide_sparse_input_before_allocating():
    x = sp.csr_array(
        (np.ones(10_000), np.arange(10_000) * 10, np.arange(10_001)), (10_000, 100_000)
    )
    tracemalloc.start()
    with pytest.raises(ValueError, match="past the limit"):
        ELMDiscretizer().fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26
