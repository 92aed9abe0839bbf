"""Thresholds after fitting."""

import copy
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_curve

import granjax
from granjax import PooledClassifier, PooledConfig
from granjax.evaluation.threshold_tuning import compute_lower_bound, tune_thresholds

LINEAR = PooledConfig(n_members=0)


def make_rows(row_count, seed):
    """Every row has a label, and the last label is noise."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 3))
    y = rng.random((row_count, 3)) < expit(x * [4, 4, 0] - 1)
    y[:, 2] |= ~y.any(axis=1) & (rng.random(row_count) < 0.5)
    y[:, 0] |= ~y.any(axis=1)
    return x, y


@pytest.fixture(scope="module", params=[False, True], ids=["flat", "tree"])
def fitted(request):
    return PooledClassifier(config=LINEAR, label_tree=request.param).fit(*make_rows(1000, 0))


@pytest.fixture
def model(fitted):
    return copy.copy(fitted)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.set_threshold(0.9),
        lambda model: model.set_params(threshold=0.9),
        lambda model: setattr(model, "threshold_", 0.9),
    ],
)
def test_a_number_is_applied_exactly_and_auto_restores(model, change, tmp_path):
    x, _ = make_rows(200, 1)
    original = model.predict(x)
    assert original.any(axis=1).all()
    change(model)
    granjax.save(model, tmp_path / "model.npz")
    loaded = granjax.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.predict(x), model.predict_proba(x) >= 0.9)
    np.testing.assert_array_equal(loaded.set_threshold("auto").predict(x), original)


@pytest.mark.parametrize("threshold", ["macro", {"y1": 0.8}, [0.1, 0.5, 0.9]])
def test_set_threshold_equals_a_refit(model, threshold):
    x, y = make_rows(1000, 0)
    refitted = PooledClassifier(**model.get_params() | {"threshold": threshold}).fit(x, y)
    np.testing.assert_array_equal(model.set_threshold(threshold).predict(x), refitted.predict(x))


@pytest.mark.parametrize("threshold", [1.5, "best", {"other": 0.5}, [0.5]])
def test_invalid_threshold_leaves_the_model_unchanged(model, fitted, threshold):
    with pytest.raises(ValueError, match="threshold"):
        model.set_threshold(threshold)
    assert (model.threshold, model.threshold_) == ("auto", fitted.threshold_)


def test_format_2_model_keeps_its_macro_thresholds():
    model = granjax.load(Path(__file__).parent / "format_2" / "tags.npz")
    expected = model.threshold_
    assert model.set_threshold(0.5).threshold_ == 0.5
    np.testing.assert_array_equal(model.set_threshold("macro").threshold_, expected)


@pytest.mark.parametrize("target", ["precision", "recall"])
def test_tuned_target_holds_on_new_rows(model, target):
    model.tune_threshold(*make_rows(1000, 1), **{f"min_{target}": 0.9})
    x, y = make_rows(10_000, 2)
    predicted = model.predict(x) > 0
    assert 0.9 < (predicted & y).sum() / (predicted if target == "precision" else y).sum() < 0.96


def test_unreachable_labels_are_named_and_never_predicted(model):
    x, y = make_rows(1000, 1)
    with pytest.warns(UserWarning, match="1 of 3 labels.*'y2'"):
        model.tune_threshold(x, y, min_precision=0.85, per_label=True)
    assert model.unreachable_labels_ == ["y2"]
    assert model.predict(x).any(axis=0).tolist() == [True, True, False]
    with pytest.raises(ValueError, match=r"no threshold reaches min_precision=0\.99"):
        model.tune_threshold(x[:50], y[:50], min_precision=0.99)


def test_classes():
    (x, y), (new_x, new_y) = make_rows(1000, 0), make_rows(1000, 1)
    model = PooledClassifier(config=LINEAR).fit(x, np.where(y[:, 1], "yes", "no"))
    model.tune_threshold(new_x, np.where(new_y[:, 1], "yes", "no"), min_precision=0.95)
    assert new_y[model.predict(new_x) == "yes", 1].mean() > 0.95
    assert model.set_threshold("auto").class_threshold_ is None
    with pytest.raises(ValueError, match="3 classes"):
        model.fit(x, x.argmax(axis=1)).set_threshold(0.9)


def test_best_f1_matches_scikit_learn_with_ties_and_unknown_labels():
    rng = np.random.default_rng(0)
    p = rng.integers(1, 20, (200, 4)) / 20
    y = np.where(rng.random(p.shape) < 0.1, np.nan, rng.random(p.shape) < p)
    actual = tune_thresholds(sp.csr_array(y), sp.csr_array(p), None, None, True).thresholds
    for label, is_known in enumerate(~np.isnan(y.T)):
        precision, recall, values = precision_recall_curve(y[is_known, label], p[is_known, label])
        assert actual[label] == values[np.argmax(precision * recall / (precision + recall))]


def test_lower_bound_is_wilsons():
    expected = binomtest(45, 50).proportion_ci(method="wilson").low
    assert compute_lower_bound(np.array(45), np.array(50)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("row_count", [200, 2000])
def test_precision_target_holds_in_nine_of_ten_samples(row_count):
    """With uniform calibrated probabilities, the threshold t has the precision (1 + t) / 2."""
    rng = np.random.default_rng(0)
    p = rng.random((row_count, 400))
    y = sp.csr_array(rng.random(p.shape) < p, dtype=np.float32)
    thresholds = tune_thresholds(y, sp.csr_array(p), 0.8, None, True).thresholds
    assert np.mean((1 + thresholds) / 2 < 0.8) < 0.1 and np.isnan(thresholds).mean() < 0.3
