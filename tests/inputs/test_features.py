"""The default classifier learns a label that follows one column exactly."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import granjax
from granjax.data.dates import extract_calendar_field
from granjax.data.tokens import Tokens

ROW_COUNT = 4000


def measure_auc(x, y, **parameters):
    """Returns the lowest ROC-AUC of any label, on the last quarter of the rows."""
    y, split = np.reshape(y, (len(y), -1)), len(y) * 3 // 4
    model = granjax.PooledClassifier(**parameters).fit(x[:split], y[:split])
    return granjax.roc_auc(y[split:], model.predict_proba(x[split:]), None).min()


def test_calendar_fields_match_pandas(rng):
    timestamps = pd.to_datetime(rng.integers(-(4 * 10**9), 8 * 10**9, 5000), unit="s")
    seconds = (timestamps - pd.Timestamp(0)).total_seconds().to_numpy()
    for field, expected in (
        ("hour", timestamps.hour),
        ("weekday", timestamps.day_of_week),
        ("month", timestamps.month - 1),
    ):
        np.testing.assert_array_equal(extract_calendar_field(seconds, field), expected)


@pytest.mark.parametrize("as_seconds", [False, True])
def test_label_follows_weekday_hour_or_month(rng, as_seconds):
    seconds = 1.5e9 + rng.integers(2 * 10**8, size=ROW_COUNT)
    timestamps = pd.to_datetime(seconds, unit="s")
    y = np.column_stack([timestamps.day_of_week >= 5, timestamps.hour < 7, timestamps.month == 12])
    assert measure_auc(pd.DataFrame({"when": seconds if as_seconds else timestamps}), y) > 0.99


@pytest.mark.parametrize("min_code", [10**4, 10**8])
def test_label_follows_integer_codes(rng, min_code):
    codes, indices = (
        rng.choice(9 * min_code, 200, replace=False) + min_code,
        rng.integers(200, size=ROW_COUNT),
    )
    x = pd.DataFrame({"zip": codes[indices], "noise": rng.normal(size=ROW_COUNT)})
    assert measure_auc(x, (rng.random(200) < 0.4)[indices]) > 0.99


def test_small_integer_codes_score_as_declared_categories(rng):
    x = rng.integers(3, size=(2 * ROW_COUNT, 42))
    is_one = x == 1
    y = (is_one[:, :-1] & is_one[:, 1:]).sum(axis=1) > 4
    assert (
        measure_auc(x, y)
        > measure_auc(x, y, column_kinds=dict.fromkeys(range(42), "category")) - 0.01
    )


@pytest.mark.parametrize("format_cell", ["|".join, ", ".join, list, json.dumps])
def test_label_follows_one_tag_of_a_feature(rng, format_cell):
    names, has_tag = (
        np.array([f"genre{letter}" for letter in "abcdefghijklmnopqrst"]),
        rng.random((1200, 20)) < 0.2,
    )
    x = pd.DataFrame({"genres": [format_cell(names[row].tolist()) for row in has_tag]})
    assert measure_auc(x, has_tag[:, 3]) > 0.999


@pytest.mark.parametrize("column_count", [99, 120])
def test_label_follows_the_sum_of_sparse_amounts(rng, column_count):
    shape = ROW_COUNT, column_count
    x = (rng.random(shape) < 0.1) * rng.lognormal(2, 1, shape) * rng.lognormal(0, 1, (ROW_COUNT, 1))
    assert measure_auc(x, x.sum(axis=1) > np.median(x.sum(axis=1))) > 0.99


def test_contributions_with_derived_features_sum_to_the_logit(rng):
    x = np.column_stack([rng.poisson(0.1, (400, 120)), rng.integers(20, 30, 400)]).astype(float)
    x[0, :120] = 0
    model = granjax.PooledClassifier(n_members=1).fit(x, (x[:, :120].sum(axis=1) > 12)[:, None])
    probabilities = 1 / (1 + np.exp(-model.explain(x[:20], 0).sum(axis=1)))
    np.testing.assert_allclose(probabilities, model.predict_proba(x[:20])[:, 0], atol=1e-3)
    assert model.importances(0).query("kind == 'column'")["name"].iloc[0] == "row total"
    assert len(model.feature_groups_) == 121


def test_each_very_rare_flag_is_learnt(rng):
    x = np.zeros((200_000, 9), np.float32)
    x[:, -1] = rng.normal(size=len(x))
    for column in range(8):
        x[rng.choice(len(x), 20, replace=False), column] = 1
    y = x[:, :8].any(axis=1, keepdims=True)
    probabilities = (
        granjax.PooledClassifier(max_epochs=2)
        .fit(x, y)
        .predict_proba(np.eye(9) * (np.arange(9) < 8))
    )
    assert probabilities[:8].min() > 0.5 > 0.01 > probabilities[8, 0]


@pytest.mark.parametrize("sentinel", [0, -1])
def test_sentinel_is_distinct_from_nan(rng, sentinel):
    draws = rng.random(ROW_COUNT)
    x = np.select([draws < 0.15, draws < 0.3], [sentinel, np.nan], rng.normal(170, 8, ROW_COUNT))
    assert measure_auc(x[:, None], np.column_stack([x == sentinel, np.isnan(x)])) > 0.999


def test_ordered_categorical_is_cut_as_its_codes_are(rng):
    levels, codes = [f"grade{number}" for number in rng.permutation(35)], rng.integers(35, size=700)
    x = pd.DataFrame({"grade": pd.Categorical.from_codes(codes, levels, ordered=True)})
    model = granjax.CAIMDiscretizer().fit(x, codes > 20)
    assert model.get_feature_names_out().tolist() == [f"grade<={levels[20]}", f"grade>{levels[20]}"]
    assert model.transform(x.astype(str))[:, 1].tolist() == (codes > 20).tolist()
    elm = granjax.ELMDiscretizer(40).fit(x)
    pd.testing.assert_frame_equal(elm.inverse_transform(elm.transform(x)), x)
    assert measure_auc(x, codes > 20) > 0.999


@pytest.mark.parametrize("text", ["हिन्दी भाषा", "தமிழ் மொழி", "น้ำ ที่นี่", "مَطَرٌ غَزِيرٌ"])
def test_words_keep_their_combining_marks(text):
    assert Tokens([f"{text}!"]).words == text.split()


def test_rows_that_share_a_long_text_stay_in_one_fold(run_command, rng):
    texts = [" ".join(f"w{word}" for word in rng.integers(500, size=8)) for _ in range(150)]
    frame = pd.DataFrame({"text": texts, "y": rng.integers(2, size=150)})
    pd.concat([frame] * 4).assign(views=rng.normal(size=600)).to_csv("x.csv", index=False)
    printed = run_command("evaluate --data=x.csv --labels=y --folds=3 --n_members=1 --json").out
    assert json.loads(printed)["scores"]["roc_auc"] < 0.7


@pytest.mark.parametrize("dtype", [object, "category", pd.CategoricalDtype(ordered=True)])
def test_values_of_one_row_are_stored_nowhere(run_command, tmp_path, rng, dtype):
    addresses = [f"person{row}@example.org" for row in range(190)] + [
        "none given",
        "withheld",
    ] * 105
    x = pd.DataFrame({"email": pd.Series(addresses, dtype=dtype), "size": rng.normal(size=400)})
    y = (x["size"] > 0) ^ (x.index < 190)
    for model in (
        granjax.PooledClassifier(n_members=1),
        granjax.ELMDiscretizer(),
        granjax.CAIMDiscretizer(),
    ):
        granjax.save(model.fit(x, y), tmp_path / "m.npz")
        granjax.to_onnx(model, tmp_path / "m.onnx")
        contents = [
            pickle.dumps(model),
            *((tmp_path / name).read_bytes() for name in ("m.npz", "m.onnx")),
        ]
        assert all(b"withheld" in content and b"example" not in content for content in contents)
    x.assign(y=y).to_parquet("x.parquet")
    run_command("evaluate --data=x.parquet --labels=y --n_members=1 --report=report.html")
    assert "example.org" not in (tmp_path / "report.html").read_text()


def test_ordered_levels_that_occur_once_are_not_saved(tmp_path):
    addresses = [*(f"person{row}@example.org" for row in range(30)), *["none", "withheld"] * 20]
    x = pd.DataFrame({"email": pd.Categorical(addresses, ordered=True)})
    y = x["email"] == "withheld"
    for model in (granjax.PooledClassifier(n_members=1), granjax.CAIMDiscretizer()):
        granjax.save(model.fit(x, y), tmp_path / "m.npz")
        for content in (pickle.dumps(model), (tmp_path / "m.npz").read_bytes()):
            assert b"withheld" in content and b"example" not in content
    assert model.transform(x[:30]).tolist() == model.transform(x[:1]).tolist() * 30


def test_numbers_and_categories_compete_for_elm_bits(rng):
    x = pd.DataFrame({f"category{index}": rng.choice(list("abcdefgh"), 2000) for index in range(6)})
    x[["age", "hours", "income"]] = rng.normal(size=(2000, 3))
    names = granjax.ELMDiscretizer(32).fit(x).get_feature_names_out()
    assert all(any(column in name for name in names) for column in x)
