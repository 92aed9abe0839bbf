"""Results do not depend on column names, label order or label encoding."""

import datetime

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import granjax
from granjax import CMantecClassifier, PooledClassifier
from granjax.estimators.labels import targets


@pytest.fixture
def frames(rng):
    x = pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "b", "c"])
    return x, (x + 0.3 * rng.normal(size=x.shape) > 0).astype(int).add_prefix("big_")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator_name", ["PooledClassifier", "ELMDiscretizer"])
def test_feature_names_validate_later_frames(frames, estimator_name, tmp_path):
    x, y = frames
    fitted = getattr(granjax, estimator_name)().fit(x.to_numpy(), y, feature_names=x.columns)
    granjax.save(fitted, tmp_path / "m.npz")
    model = granjax.load(tmp_path / "m.npz")
    apply = getattr(model, "predict", None) or model.transform
    np.testing.assert_array_equal(apply(x), apply(x.to_numpy()))
    with pytest.raises(ValueError, match="same order"):
        apply(x[["b", "a", "c"]])
    with pytest.raises(ValueError, match="lacks the column 'a'"):
        apply(x.rename(columns={"a": "z"}))


def test_model_without_names_accepts_frame_with_equal_column_count(frames):
    x, y = frames
    model = granjax.CAIMDiscretizer().fit(x.to_numpy(), y)
    np.testing.assert_array_equal(model.transform(x), model.transform(x.to_numpy()))
    with pytest.raises(ValueError, match="X has 2 features"):
        model.transform(x[["a", "b"]])


def test_explicit_names_must_not_reorder_frame_columns(frames):
    x, y = frames
    for names in ({"feature_names": x.columns[::-1]}, {"label_names": y.columns[::-1]}):
        with pytest.raises(ValueError, match="same order"):
            CMantecClassifier().fit(x, y, **names)


def test_assess_and_score_match_labels_by_name(frames):
    x, y = frames
    model = PooledClassifier().fit(x, y.to_numpy(), label_names=y.columns)
    expected, permuted = granjax.assess(model, x, y).scores, y.iloc[:, [1, 2, 0]]
    assert expected["micro_f1"] > 0.8 and granjax.assess(model, x, permuted).scores == expected
    named = granjax.assess(model, x, permuted.to_numpy(), label_names=permuted.columns)
    assert named.scores == expected
    assert model.score(x, permuted) == pytest.approx(expected["subset_accuracy"])
    with pytest.raises(ValueError, match="lacks the label 'big_a'"):
        granjax.assess(model, x, y.rename(columns={"big_a": "other"}))


def test_assess_matches_classes_by_value_and_gives_unseen_class_zero_recall(frames):
    x, y = frames
    model = PooledClassifier().fit(x, y["big_a"])
    expected = metrics.accuracy_score(y["big_a"], model.predict(x))
    assert granjax.assess(model, x, y["big_a"] * 1.0).scores["subset_accuracy"] == expected
    assert granjax.assess(model, x, y["big_a"] * 5).by_label.loc["5", "recall"] == 0


def test_second_host_uses_first_host_label_order(frames, monkeypatch):
    y = frames[1]
    first = True, list(y.columns), np.arange(3)
    monkeypatch.setattr(targets, "all_gather", lambda local: [first, local])
    second = targets.read_targets(y.iloc[:, [1, 2, 0]], len(y))
    assert second.names == list(y.columns) and (second.matrix.toarray() == y).all(axis=None)
    with pytest.raises(ValueError, match="hosts' labels differ"):
        targets.read_targets(y.add_prefix("other_"), len(y))


@pytest.mark.parametrize("estimator_class", [PooledClassifier, CMantecClassifier])
@pytest.mark.parametrize(("negative", "positive"), [(-1, 1), ("no", "yes")])
def test_predictions_use_label_encoding_of_y_and_score_equally(
    frames, estimator_class, negative, positive, tmp_path
):
    x, y = frames
    encoded = pd.DataFrame(np.where(y, positive, negative), columns=y.columns)
    plain = estimator_class().fit(x, y)
    granjax.save(estimator_class().fit(x, encoded), tmp_path / "m.npz")
    model = granjax.load(tmp_path / "m.npz")
    np.testing.assert_array_equal(model.predict(x), np.where(plain.predict(x), positive, negative))
    assert model.score(x, encoded) == model.score(x, y) == plain.score(x, y) > 0.5


@pytest.mark.parametrize("name", ["accuracy", "roc_auc"])
def test_scikit_learn_scorers_accept_signed_labels(frames, name):
    x, y = frames
    score = metrics.get_scorer(name)
    plain, signed = (
        score(PooledClassifier().fit(x, labels), x, labels) for labels in (y, 2 * y - 1)
    )
    assert plain == signed


@pytest.mark.parametrize("name", ["f1_micro", "roc_auc"])
def test_scorer_is_invariant_to_label_encoding(frames, name):
    x, y = frames
    model = make_pipeline(PooledClassifier(max_epochs=5))
    expected = cross_val_score(model, x, y, cv=2, scoring=name, error_score="raise")
    for encoded in (2 * y - 1, np.where(y, "yes", "no")):
        scores = cross_val_score(model, x, encoded, cv=2, scoring=granjax.scorer(name))
        np.testing.assert_array_equal(scores, expected)


@pytest.mark.parametrize("label_count", [1, 2])
def test_roc_auc_accepts_one_or_two_labels(frames, label_count):
    x, y = frames[0], frames[1].iloc[:, :label_count]
    model = PooledClassifier().fit(x, y)
    expected = metrics.roc_auc_score(y, model.predict_proba(x))
    assert metrics.get_scorer("roc_auc")(model, x, y) == expected > 0.9


def test_explicit_threshold_applies_to_two_classes(frames):
    x, y = frames[0], frames[1]["big_a"].map({0: "ham", 1: "spam"})
    model = PooledClassifier(threshold=0.8).fit(x, y, label_names=pd.Index(["mail"]))
    spam = model.predict_proba(x)[:, 1]
    assert ((spam > 0.5) & (spam < 0.8)).any()
    np.testing.assert_array_equal(model.predict_frame(x)["mail"] == "spam", spam >= 0.8)
    assert granjax.assess(model, x, y).scores["subset_accuracy"] == (model.predict(x) == y).mean()


@pytest.mark.filterwarnings("ignore:A column-vector")
@pytest.mark.parametrize("classes", [["F", "N"], ["01", "1"]])
def test_single_column_frame_preserves_classes_and_name(classes):
    y = pd.DataFrame({"kind": classes})
    predicted = CMantecClassifier().fit([[0], [1]], y).predict_frame([[0], [1]])
    assert predicted.to_dict("list") == {"kind": classes}


def test_ids_above_2_to_53_stay_distinct():
    seen, unseen = (pd.DataFrame({"id": pd.Categorical([str(2**53 + k)])}) for k in (0, 1))
    model = granjax.CAIMDiscretizer().fit(seen, [0])
    assert (model.transform(seen).sum(), model.transform(unseen).sum()) == (1, 0)


def test_times_of_day_in_frame_are_categories():
    x = pd.DataFrame({"at": [datetime.time(9), datetime.time(17)]})
    assert granjax.CAIMDiscretizer().fit(x, [0, 1]).transform(x).tolist() == [[0], [1]]


def test_cmantec_and_score_ignore_unknown_labels():
    x = [[0, 0], [0, 1], [1, 0], [1, 1], [1, 1], [0, 0]]
    y = [["no", "no"], ["no", "yes"], ["yes", "no"], ["yes", "yes"], ["?", "yes"], ["?", "?"]]
    model = CMantecClassifier().fit(x, y)
    assert model.predict(x[:4]).tolist() == y[:4]
    assert model.score(x, y) == 1 and model.score(x, [["yes", "?"], *y[1:]]) == 0.8


def test_rows_of_unknown_class_do_not_change_caim_cuts(frames):
    x, y = frames[0], frames[1]["big_a"]
    partially_labelled = granjax.CAIMDiscretizer().fit(x, y.where(y.index >= 50))
    np.testing.assert_array_equal(
        partially_labelled.cuts_, granjax.CAIMDiscretizer().fit(x[50:], y[50:]).cuts_
    )


def test_model_fitted_on_tag_lists_predicts_and_scores_lists(tmp_path):
    x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], pd.Series([[], [10], [2], [10, 2]], name="topics")
    granjax.save(CMantecClassifier().fit(x, y), tmp_path / "m.npz")
    model = granjax.load(tmp_path / "m.npz")
    assert model.predict_frame(x).to_dict("list") == {"topics": [[], [10], [2], [2, 10]]}
    assert model.score(x, y) == 1 and model.score(x, [[5], [10], [2], [2]]) == 0.5
    assert granjax.scorer("recall_micro")(model, x, [[5], [10], [2], "?"]) == pytest.approx(2 / 3)


def test_assess_accepts_pipeline_and_matches_scikit_learn(frames):
    x, y = frames
    pipeline = make_pipeline(StandardScaler(), PooledClassifier()).fit(x, y)
    result, probabilities = granjax.assess(pipeline, x, y), pipeline.predict_proba(x)
    expected = metrics.roc_auc_score(y, probabilities, average=None)
    assert result.by_label["roc_auc"].tolist() == pytest.approx(expected)
    f1 = metrics.f1_score(y, pipeline.predict(x), average="micro")
    assert result.scores["micro_f1"] == pytest.approx(f1)
    assert result.constant["average_precision"] == pytest.approx(y.mean(axis=None))
    assert "precision_at_1" in result.shown and "precision_at_3" not in result.shown


def test_hosts_merge_their_tags(monkeypatch):
    monkeypatch.setattr(targets, "all_gather", lambda local: [["a", "c"], local])
    merged = targets.read_targets([["c", "b"], []], 2)
    assert (merged.names, merged.matrix.toarray().tolist()) == (list("abc"), [[0, 1, 1], [0, 0, 0]])


@pytest.mark.parametrize("null", [None, np.nan, np.float32("nan"), pd.NA, pd.NaT], ids=repr)
def test_null_in_tag_list_is_dropped(null):
    x, y = [[0], [1], [0]] * 40, pd.Series([["a", null], ["b"], ["a"]] * 40)
    model = CMantecClassifier().fit(x, y)
    assert model.label_names_ == ["a", "b"] and model.score(x, y) == 1


def test_null_in_binary_list_is_unknown_and_string_nan_is_a_tag():
    actual = targets.read_targets([[1, pd.NA], [0, 1]], 2).with_unknown.toarray()
    np.testing.assert_array_equal(actual, [[1, np.nan], [0, 1]])
    assert targets.read_targets([["a", "nan"], ["a"]], 2).names == ["a", "nan"]


@pytest.mark.parametrize("cell", [[{"n": "a"}], [["a"]], ["a", {"b"}], np.ones((2, 2))])
def test_nested_tag_list_raises_in_fit_and_score(cell):
    x = [[0], [1]]
    with pytest.raises(ValueError, match=r"(?s)y\[0\] is .* a flat list of tags is expected"):
        PooledClassifier().fit(x, [cell] * 2)
    with pytest.raises(ValueError, match=r"(?s)y\[1\] is .* a flat list of tags is expected"):
        CMantecClassifier().fit(x, [["a"], ["b"]]).score(x, [["a"], cell])
