"""`PooledClassifier` with label trees."""

import copy
import dataclasses
import tracemalloc

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import expit

import granjax
from granjax import PooledClassifier, PooledConfig
from granjax.estimators.label_tree_choice import MIN_TREE_LABELS, may_fit_label_tree
from granjax.serialization.validation import validate_model

TAG_COUNT = 300


def spell_word(index):
    return "".join(chr(ord("a") + int(digit)) for digit in f"{index:03}") + "word"


def make_documents(row_count, seed):
    """Each tag has its word, which a tenth of its rows lack; `cheap` follows the price."""
    rng = np.random.default_rng(seed)
    indices, prices = rng.integers(TAG_COUNT, size=(row_count, 2)), rng.random(row_count) * 100
    texts = [
        " ".join(["about the", *(spell_word(index) for index in row if rng.random() < 0.9)])
        for row in indices
    ]
    tags = [
        {*(f"t{index}" for index in row), *["cheap"] * int(price < 20)}
        for row, price in zip(indices, prices, strict=True)
    ]
    frame = pd.DataFrame({"price": prices, "town": rng.choice(["Lima", "Oslo", "Riga"], row_count)})
    return frame.assign(text=texts), tags


def make_counts(row_count, label_count):
    """Row i has the label and the feature i modulo `label_count`."""
    indices = np.arange(row_count) % label_count
    y = sp.csr_array((np.ones(row_count, np.int32), indices, np.arange(row_count + 1)))
    return y.astype(float), y


@pytest.fixture(scope="module")
def model():
    return PooledClassifier(label_tree=True).fit(*make_documents(2000, 0))


@pytest.fixture(scope="module")
def test_rows():
    return make_documents(200, 1)


def test_predictions_agree_with_dense_probabilities(model, test_rows):
    x, _ = test_rows
    probabilities, names = model.predict_proba(x), np.array(model.label_names_)
    decisions = model.decide(probabilities)
    assert model.predict(x).tolist() == [names[row].tolist() for row in decisions]
    indices, values = model.predict_top_k(x, 5)
    np.testing.assert_array_equal(indices, np.argsort(-probabilities, stable=True)[:, :5])
    np.testing.assert_array_equal(values, np.take_along_axis(probabilities, indices, 1))
    all_indices = np.sort(model.predict_top_k(x[:2], len(names))[0])
    assert (all_indices == np.arange(len(names))).all()


def test_assess_equals_the_dense_metrics(model, test_rows):
    x, tags = test_rows
    result = granjax.assess(model, x, ["?", tags[1] | {"?t7"}, *tags[2:]])
    y = np.array([[name in row for name in model.label_names_] for row in tags], float)
    y[0] = y[1, model.label_names_.index("t7")] = np.nan
    p = model.predict_proba(x)
    expected = granjax.multilabel_scores(y, model.decide(p), p) | {
        "ndcg_at_3": granjax.ndcg_at_k(y, p, 3),
        "roc_auc": granjax.roc_auc(y, p),
        "brier_score": granjax.brier_score(y, p),
    }
    assert {key: result.scores[key] for key in expected} == pytest.approx(expected, rel=1e-5)
    assert result.scores["micro_f1"] > 0.7 and result.constant["micro_f1"] < 0.2
    assert model.score(x, tags) == granjax.assess(model, x, tags).scores["subset_accuracy"]


def test_explanations_sum_to_the_logit_and_name_the_cause(model, test_rows):
    x = test_rows[0][:20].assign(text=f"about the {spell_word(7)}")
    probabilities = model.predict_proba(x)[:, model.label_names_.index("t7")]
    np.testing.assert_allclose(expit(model.explain(x, "t7").sum(axis=1)), probabilities, atol=1e-4)
    reasons = model.reasons(x[:1]).set_index("label").loc["t7"]
    assert reasons["predicted"] and spell_word(7) in reasons["reasons"][0][0]
    assert model.reasons(x[:3], "t8")["predicted"].tolist() == [False] * 3
    largest = model.importances(["t7", "cheap"], n=1).set_index(["label", "kind"])
    assert spell_word(7) in largest.loc[("t7", "word"), "name"]
    price = largest.loc[("cheap", "column")]
    assert price["name"] == "price" and price["effect"] < 0


def test_label_pools_are_balanced(model):
    sizes = model.label_pools()["pool"].value_counts()
    assert sizes.sum() == TAG_COUNT + 1 and sizes.max() - sizes.min() <= 1 and len(sizes) > 1
    assert model.feature_pools().empty


def test_saved_model_gives_the_same_outputs(model, test_rows, tmp_path):
    granjax.save(model, tmp_path / "model.npz")
    loaded, (x, tags) = granjax.load(tmp_path / "model.npz"), test_rows
    np.testing.assert_array_equal(loaded.predict_proba(x), model.predict_proba(x))
    assert granjax.assess(loaded, x, tags).scores == granjax.assess(model, x, tags).scores
    assert loaded.importances("t7").equals(model.importances("t7"))


@pytest.mark.parametrize("field", ["children", "features", "child_indices", "key_starts"])
def test_validation_rejects_an_index_out_of_range(model, field):
    damaged, (*upper_levels, level) = copy.copy(model), model.model_.levels
    array = getattr(level, field).copy()
    array.flat[1] = np.iinfo(array.dtype).max
    levels = [*upper_levels, dataclasses.replace(level, **{field: array})]
    damaged.model_ = dataclasses.replace(model.model_, levels=levels)
    with pytest.raises(ValueError, match=field):
        validate_model(damaged)


def test_max_parameters_and_macro_thresholds(model):
    budget = model.n_parameters_ // 4
    small = PooledClassifier(label_tree=True, max_parameters=budget, threshold="macro")
    small.fit(*make_documents(2000, 0))
    assert budget / 2 < small.n_parameters_ <= budget and small.threshold_.shape == (TAG_COUNT + 1,)
    assert granjax.assess(small, *make_documents(200, 1)).scores["micro_f1"] > 0.5


def test_unknown_rows_equal_dropped_rows():
    x, tags = make_documents(400, 0)
    with_unknown = PooledClassifier(label_tree=True).fit(x, [*tags[:300], *"?" * 100])
    without = PooledClassifier(label_tree=True).fit(x[:300], tags[:300])
    np.testing.assert_array_equal(with_unknown.predict_proba(x), without.predict_proba(x))


def test_many_sparse_labels_select_a_tree_and_stay_sparse():
    x, y = make_counts(3 * MIN_TREE_LABELS, MIN_TREE_LABELS)
    model = PooledClassifier(n_members=1).fit(x, y)
    assert model.config_.label_tree and sp.issparse(model.predict(x[:10]))
    tracemalloc.start()
    scores = granjax.assess(model, x[:3000], y[:3000]).scores
    assert tracemalloc.get_traced_memory()[1] < 3000 * MIN_TREE_LABELS * 8  # y and probabilities
    tracemalloc.stop()
    assert scores["precision_at_1"] > 0.9
    with pytest.raises(ValueError, match="predict_top_k"):
        model.predict_proba(sp.csr_array((2**17 + 1, x.shape[1])))


def test_many_classes():
    x, y = make_counts(4500, 1500)
    model = PooledClassifier(label_tree=True, n_members=1).fit(x, y.indices)
    assert model.score(x[:100], y.indices[:100]) > 0.9
    assert granjax.assess(model, x[:100], y.indices[:100]).scores["subset_accuracy"] > 0.9
    np.testing.assert_allclose(model.predict_proba(x[:3]).sum(axis=1), 1)
    with pytest.raises(ValueError, match="ids or measurements"):
        model.fit(x, np.arange(4500))


def test_other_settings_keep_the_flat_model():
    assert not may_fit_label_tree(PooledConfig(), MIN_TREE_LABELS - 1, False)
    assert not may_fit_label_tree(PooledConfig(), MIN_TREE_LABELS, True)
    for config in PooledConfig(label_tree=False), PooledConfig.from_paper():
        assert not may_fit_label_tree(config, MIN_TREE_LABELS, False)
        with pytest.raises(ValueError, match="more need a label tree"):
            may_fit_label_tree(config, 2**17, False)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("distributed", {"distributed": True}),
        ("network", {"config": PooledConfig(network=nn.Dense(3))}),
    ],
)
def test_unsupported_settings_are_refused_by_name(name, parameters):
    with pytest.raises(ValueError, match=f"{name}.*label_tree=False"):
        PooledClassifier(label_tree=True, **parameters).fit(*make_counts(20, 3))


def test_export_is_refused(model, tmp_path):
    with pytest.raises(ValueError, match="label_tree=False"):
        granjax.to_onnx(model, tmp_path / "model.onnx")


def test_file_with_many_tags_and_unknown_rows_is_read_as_tag_lists(tmp_path):
    rows = [f"{index}.5,t{index}|t{index + 1}" for index in range(5000)] + ["0.25,?"] * 20_000
    (tmp_path / "x.csv").write_text("\n".join(["a,tags", *rows]))
    y = granjax.read_dataset(tmp_path / "x.csv", "tags").y
    assert y.shape == (25_000,) and y[0] == ["t0", "t1"] and y[-1] == "?"
    training, test = granjax.stratified_split(y)
    assert (len(training), len(test), (test < 5000).sum()) == (20_000, 5000, 1000)
