import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import granjax
from granjax.data.containers import convert_frame
from granjax.data.schema import infer_schema
from granjax.data.vectors import read_vectors

QUICK = {"max_epochs": 2, "n_members": 1, "verbose": False}


def infer_type(cells):
    return infer_schema(convert_frame(pd.DataFrame({"v": cells}))).schema.column_types[0]


@pytest.mark.parametrize(
    "format_cell",
    [
        np.asarray,
        np.ndarray.tolist,
        lambda vector: json.dumps(vector.tolist()),
        lambda vector: str(vector),
        lambda vector: repr(vector.astype(np.float32)),
        lambda vector: str(list(vector)),
        lambda vector: "{" + ",".join(map(str, vector)) + "}",
    ],
)
def test_vector_spellings_are_parsed(rng, format_cell):
    vectors = rng.normal(size=(30, 40)) * 10.0 ** rng.integers(-6, 2, 40)
    cells = [*map(format_cell, vectors), None]
    assert infer_type(cells) == "vector"
    parsed = read_vectors(convert_frame(pd.DataFrame({"v": cells})), 0, 40)
    np.testing.assert_allclose(parsed[:-1], vectors, rtol=1e-6)
    assert np.isnan(parsed[-1]).all()


def test_intervals_and_ragged_ids_are_not_vectors(rng):
    assert infer_type(["[0.5, 1.5]", "[1.5, 2.5]"] * 20) != "vector"
    assert infer_type([rng.integers(9, size=1 + i % 4).tolist() for i in range(40)]) == "tags"


@pytest.mark.parametrize(("size", "label_tree"), [(6, False), (48, False), (48, True)])
def test_vectors_are_learnt_and_explained_from_any_format(rng, tmp_path, size, label_tree):
    factors = rng.normal(size=(300, 3))
    vectors = (factors @ rng.normal(size=(3, size)) + rng.normal(size=(300, size)) / 4).round(3)
    frame = pd.DataFrame({"embedding": [None, *vectors[1:]]})
    y = factors > 0.3
    model = granjax.PooledClassifier(label_tree=label_tree, **QUICK).fit(frame[:200], y[:200])
    assert model.describe_columns() == "Columns: 1 vector"
    expected = model.predict_proba(frame)
    assert granjax.roc_auc(y[200:], expected[200:]) > 0.93
    explanation = model.explain(frame, 0)
    assert list(explanation) == ["embedding", "base"]
    np.testing.assert_allclose(expit(explanation.sum(axis=1)), expected[:, 0], atol=1e-4)
    assert model.reasons(frame[1:2], 0)["reasons"][0][0][0] == "embedding"
    assert model.importances(0).query("kind == 'column'")["importance"].item() > 0.3

    granjax.save(model, tmp_path / "model.npz")
    loaded = granjax.load(tmp_path / "model.npz")
    frame = frame.assign(a=y[:, 0])
    frame.to_parquet(tmp_path / "rows.parquet")
    frame.to_csv(tmp_path / "rows.csv", index=False)
    frame.to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    for suffix in "parquet", "csv", "jsonl":
        features = granjax.read_dataset(tmp_path / f"rows.{suffix}", "a").features
        np.testing.assert_allclose(loaded.predict_proba(features), expected, atol=1e-5)
    with pytest.raises(ValueError, match="row 1, 'embedding'.* has 2 numbers, but"):
        model.predict(pd.DataFrame({"embedding": [[0.5, 1.0]]}))
    with pytest.raises(ValueError, match="cannot be exported"):
        granjax.to_onnx(model, tmp_path / "model.onnx")


def test_pooler_takes_components_and_discretizer_warns(tagged):
    x, y = tagged
    frame = pd.DataFrame({"v": list(x[:, :3]), "a": x[:, 4]})
    pooler = granjax.FeaturePooler(feature_layers=0).fit(frame, y)
    assert sorted(pooler.feature_pools()["name"]) == ["a", "v[0]", "v[1]", "v[2]"]
    with pytest.warns(UserWarning, match="'v' is a vector, and is not used"):
        granjax.CAIMDiscretizer().fit(frame, y[:, 0])
