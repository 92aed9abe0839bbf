import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.model_selection import cross_val_predict

import granjax
from granjax.cli.main import main
from granjax.data.pretrained.encoder import SentenceEncoder

TOPICS = np.array(["refund", "password", "parcel", "repair"])
QUICK = {"max_epochs": 2, "n_members": 1, "verbose": False}


@pytest.fixture
def tickets(rng):
    y = rng.random((120, 4)) < 0.35
    fillers = ["please", "help", "today", "again", "order", "team", "still", "soon", "week"]
    texts = [" ".join(rng.permutation([*rng.choice(fillers, 7), *TOPICS[row]])) for row in y]
    return pd.DataFrame({"body": texts}), pd.DataFrame(y.astype(int), columns=TOPICS)


@pytest.mark.parametrize("label_tree", [False, True])
def test_explanations_add_up_and_show_the_embedding(write_encoder, tickets, label_tree, tmp_path):
    x, y = tickets
    x.loc[0, "body"] = None
    model = granjax.PooledClassifier(text_encoder=write_encoder(), label_tree=label_tree, **QUICK)
    granjax.save(model.fit(x, y), tmp_path / "model.npz")
    loaded = granjax.load(tmp_path / "model.npz")
    explanation = loaded.explain(x, "parcel")
    assert list(explanation) == ["body", "body (embedding)", "base"]
    np.testing.assert_allclose(
        expit(explanation.sum(axis=1)), model.predict_proba(x)[:, 2], atol=1e-4
    )
    part = explanation["body (embedding)"]
    assert part[0] == 0 and part[y["parcel"] == 1].mean() > part[y["parcel"] == 0].mean()
    reasons = dict(loaded.reasons(x[1:2], "parcel", n=100)["reasons"][0])
    assert reasons["(embedding)"] == pytest.approx(part[1], abs=1e-4)
    assert loaded.importances("parcel").query("kind == 'word'")["name"].iloc[0] == "parcel"


def test_folds_encode_each_distinct_text_once(write_encoder, tickets, monkeypatch):
    tokenized, tokenize = [], SentenceEncoder.tokenize
    monkeypatch.setattr(
        SentenceEncoder, "tokenize", lambda self, t: tokenized.extend(t) or tokenize(self, t)
    )
    model = granjax.PooledClassifier(text_encoder=write_encoder(), **QUICK)
    cross_val_predict(model, *tickets, cv=2)
    assert sorted(tokenized) == sorted(set(tickets[0]["body"]))


def test_load_verifies_and_relocates_the_encoder(write_encoder, tickets, tmp_path):
    (x, y), directory, path = tickets, write_encoder(), tmp_path / "model.npz"
    model = granjax.PooledClassifier(text_encoder=str(directory), **QUICK).fit(x, y)
    expected = model.predict_proba(x)
    granjax.save(model, path)
    moved = shutil.move(directory, tmp_path / "moved")
    with pytest.raises(ValueError, match="no longer in .*text_encoder="):
        granjax.load(path)
    np.testing.assert_array_equal(granjax.load(path, text_encoder=moved).predict_proba(x), expected)
    with pytest.raises(ValueError, match="other tokenizer or configuration files"):
        granjax.load(path, text_encoder=write_encoder("other", hidden_act="relu"))
    write_encoder(seed=1)
    with pytest.raises(ValueError, match="other weights"):
        granjax.load(path)


def test_commands_take_text_encoder(write_encoder, tickets, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.concat(tickets, axis=1).to_csv("rows.csv", index=False)
    write_encoder()
    shared = ["--data=rows.csv", "--model=model.npz"]
    settings = ["--labels=-4", "--max_epochs=2", "--n_members=1", "--text_encoder=encoder"]
    assert main(["fit", *shared, *settings]) == 0
    shutil.move("encoder", "moved")
    assert main(["predict", *shared]) == 1 and "--text_encoder" in capsys.readouterr().err
    for command in "predict", "explain", "evaluate":
        assert main([command, *shared, "--text_encoder=moved"]) == 0


def test_onnx_export_refuses_text_encoder(write_encoder, tickets, tmp_path):
    pytest.importorskip("onnx")
    model = granjax.PooledClassifier(text_encoder=write_encoder(), **QUICK).fit(*tickets)
    with pytest.raises(ValueError, match="text_encoder"):
        granjax.to_onnx(model, tmp_path / "model.onnx")


def test_text_encoder_needs_a_text_column(write_encoder, tagged):
    with pytest.raises(ValueError, match="no column is text"):
        granjax.PooledClassifier(text_encoder=write_encoder()).fit(*tagged)
