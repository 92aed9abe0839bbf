import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import expit

import granjax
from granjax import PooledClassifier
from granjax.estimators import predictions

GOLDEN_DIRECTORY = Path(__file__).parent / "format_1"


@pytest.fixture(scope="module")
def orders():
    rng = np.random.default_rng(0)
    price, town = rng.normal(50, 10, 600).round(), rng.choice(["Oslo", "Rome", "Lima"], 600)
    keywords = rng.choice(["broken", "delayed", "lovely"], 600)
    filler = rng.choice(["the", "parcel", "was", "quite", "today", "again", "box"], (600, 5))
    note = [
        f"{' '.join(words)} {keyword}!" for words, keyword in zip(filler, keywords, strict=True)
    ]
    x = pd.DataFrame({"price": price, "cents": 100 * price, "town": town, "note": note, "fixed": 1})
    y = {
        "cheap": price < 45,
        "refund": keywords == "broken",
        "rare": (town == "Lima") & (price > 60),
    }
    return x.set_axis(range(1000, 1600)), pd.DataFrame(y)


def fit_classifier(orders, **settings):
    return PooledClassifier(n_members=2, **settings).fit(*orders)


@pytest.fixture(scope="module")
def model(orders):
    return fit_classifier(orders)


def test_top_k_matches_sorted_probabilities(model, orders):
    probabilities = model.predict_proba(orders[0])
    labels, top_probabilities = model.predict_top_k(orders[0], 2)
    np.testing.assert_array_equal(labels, np.argsort(-probabilities, axis=1, stable=True)[:, :2])
    np.testing.assert_array_equal(top_probabilities, -np.sort(-probabilities, axis=1)[:, :2])
    for k in (0, 4, 1.5):
        with pytest.raises(ValueError, match="from 1 to the 3 labels"):
            model.predict_top_k(orders[0], k)


def test_top_k_does_not_allocate_all_probabilities(model, orders, monkeypatch):
    row_count, label_count = 30_000, 4000
    monkeypatch.setattr(model, "label_names_", list(range(label_count)))
    monkeypatch.setattr(
        predictions,
        "predict_on_best_device",
        lambda _, x: np.zeros((len(x.numbers), label_count), np.float32),
    )
    x = orders[0].sample(row_count, replace=True, random_state=0)
    tracemalloc.start()
    assert model.predict_top_k(x, 3)[0].shape == (row_count, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < row_count * label_count  # a quarter of the probabilities' bytes


@pytest.mark.parametrize("threshold", [[0.9, 0.0, 1.0], {"refund": 0.0}, "macro"])
def test_per_label_thresholds_apply_after_load(model, orders, threshold, tmp_path):
    granjax.save(fit_classifier(orders, threshold=threshold), tmp_path / "m.npz")
    loaded = granjax.load(tmp_path / "m.npz")
    if threshold == "macro":
        assert loaded.threshold_[2] < loaded.threshold_[1]
    else:
        by_name = [model.threshold_, 0.0, model.threshold_]
        assert loaded.threshold_.tolist() == (by_name if isinstance(threshold, dict) else threshold)
    expected = loaded.predict_proba(orders[0]) >= loaded.threshold_
    np.testing.assert_array_equal(loaded.predict(orders[0]), expected)


@pytest.mark.parametrize(
    ("threshold", "message"),
    [
        ([0.5], "1 values for 3 labels"),
        ({"chep": 0.5}, "'chep', which is not a label"),
        ({"cheap": 2}, "'cheap' must be from 0 to 1"),
        ([0.5, np.nan, 0.5], "'refund' must be from 0 to 1"),
    ],
)
def test_invalid_threshold_raises(orders, threshold, message):
    with pytest.raises(ValueError, match=message):
        fit_classifier(orders, threshold=threshold)


def test_per_label_threshold_raises_for_classes(orders):
    with pytest.raises(ValueError, match="y holds classes"):
        fit_classifier((orders[0], orders[0]["town"]), threshold="macro")


def test_explain_matches_input_shape_and_sums_to_logit(model, orders):
    x = orders[0]
    actual = model.explain(x, "refund")
    assert list(actual) == [*x, "base"] and actual.index.equals(x.index)
    np.testing.assert_allclose(expit(actual.sum(axis=1)), model.predict_proba(x)[:, 1], atol=1e-5)
    assert actual.std().idxmax() == "note" and not actual["fixed"].any()
    pd.testing.assert_frame_equal(model.explain(x, 1), actual)


@pytest.mark.parametrize("label", ["refnud", 3, -1, 0.5])
def test_explain_rejects_unknown_label(model, orders, label):
    with pytest.raises(ValueError, match=f"label must be a name .* got {label!r}"):
        model.explain(orders[0], label)


def test_reasons_name_words_and_values_and_sum_to_contributions(model, orders):
    row = orders[0][:1].assign(
        price=30, cents=3000, town=None, note="The box was BROKEN, brokenish"
    )
    actual = model.reasons(row, n=100).set_index("label")["reasons"]
    assert set(actual.index) == {"cheap", "refund"}
    assert {name for name, _ in actual["cheap"][:2]} == {"price=30", "cents=3000"}
    refund = dict(actual["refund"])
    assert list(refund)[:2] == ["note: broken", "note: brokenish"]
    assert "town=?" in refund and not any("[" in name for name in refund)
    expected = model.explain(row, "refund").drop(columns="base").sum(axis=1).item()
    assert sum(refund.values()) == pytest.approx(expected, abs=1e-4)


def test_reasons_explain_top_label_if_none_is_predicted(model, orders):
    row = orders[0][:1].assign(price=55, cents=5500, town="Oslo", note="")
    (actual,) = model.reasons(row).itertuples()
    assert not actual.predicted and actual.probability == model.predict_proba(row).max()


def test_importances_rank_true_features_first_with_signs(model):
    top = model.importances(n=1).set_index(["label", "kind"])
    assert top.loc[("refund", "column"), "name"] == "note"
    assert top.loc[("refund", "word"), "name"] == "note: broken"
    assert top.loc[("rare", "value"), "name"] == "town=Lima"
    assert set(top.loc[("cheap", "pool"), "name"].split(", ")) == {"price", "cents"}
    signs = np.sign(top["effect"])
    assert signs["refund", "word"] == signs["rare", "value"] == 1
    assert signs["cheap", "column"] == signs["cheap", "pool"] == -1
    assert set(model.importances("rare")["label"]) == {"rare"}


def test_importance_matches_rms_contribution(model, orders):
    actual = model.importances("cheap").set_index("name")["importance"]
    expected = (model.explain(orders[0], "cheap") ** 2).mean() ** 0.5
    assert actual["price"] == pytest.approx(expected["price"], rel=0.25)


def test_feature_pools_list_affected_labels(model):
    labels = model.feature_pools().set_index("name")["labels"]
    assert next(iter(labels["price"])) == "cheap" and labels["price"]["cheap"] < 0
    assert next(iter(labels["note: broken"])) == "refund"


@pytest.mark.parametrize("name", ["counts", "paper_dense"])
def test_format_1_model_explains_but_has_no_importances(name, rng):
    model = granjax.load(GOLDEN_DIRECTORY / f"{name}.npz")
    x = rng.integers(0, 2, (9, model.n_features_in_)) * 1.0
    x = sp.csr_array(x) if name == "counts" else x
    actual = model.explain(x, 0).sum(axis=1)
    np.testing.assert_allclose(expit(actual), model.predict_proba(x)[:, 0], atol=1e-5)
    assert len(model.reasons(x, 0)) == 9
    with pytest.raises(ValueError, match="fit it again"):
        model.importances()
