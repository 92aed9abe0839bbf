"""With `safe_names`, XGBoost and LightGBM accept the bits' names, and save them unchanged."""

import numpy as np
import pandas as pd
import pytest

import granjax
from granjax import CAIMDiscretizer, ELMDiscretizer
from granjax.cli.main import main
from granjax.estimators.bits.names import make_safe_names

_rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "length [cm]": np.where(_rng.random(200) < 0.1, np.nan, _rng.normal(size=200)),
        "time": pd.to_datetime(1.7e9 + _rng.integers(0, 10**6, 200), unit="s"),
        "größe": pd.Categorical.from_codes(_rng.integers(0, 3, 200), ["<5", "5, 9", ">9"], True),
        "kind": pd.Categorical(_rng.choice(["a b", "a:b", "a_b", '{"c"}', "d\ne\\", "é"], 200)),
    }
)
CLASSES = (TABLE["length [cm]"] > 0) ^ (TABLE["kind"] == "a b")


@pytest.fixture(
    scope="module",
    params=[
        ELMDiscretizer(20),
        ELMDiscretizer(8, units="random"),
        CAIMDiscretizer(),
        CAIMDiscretizer("ordinal"),
    ],
    ids=repr,
)
def bits(request):
    model = request.param.set_params(safe_names=True).set_output(transform="pandas")
    return model.fit_transform(TABLE, CLASSES)


def test_xgboost_keeps_the_names_in_its_model_file(bits, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    model = xgboost.XGBClassifier(n_estimators=2, n_jobs=1).fit(bits, CLASSES)
    model.save_model(tmp_path / "model.json")
    assert xgboost.Booster(model_file=tmp_path / "model.json").feature_names == list(bits)


def test_lightgbm_keeps_the_names_in_its_model_file(bits, tmp_path):
    lightgbm = pytest.importorskip("lightgbm")
    model = lightgbm.LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1).fit(bits, CLASSES)
    model.booster_.save_model(tmp_path / "model.txt")
    booster = lightgbm.Booster(model_file=tmp_path / "model.txt")
    assert booster.dump_model()["feature_names"] == list(bits)


def test_operators_become_words():
    names = ["-1<x<=2.5", "x>2.5", "x>=1e-05", "x!=x", "c=?", "2*(c=='a')>=1"]
    expected = ["-1_lt_x_le_2.5", "x_gt_2.5", "x_ge_1e-05", "x_ne_x", "c_eq_?", "2*(c_eq_'a')_ge_1"]
    assert make_safe_names(names) == expected


def test_colliding_names_get_unused_suffixes():
    names = ["a b", "a:b", "a_b_2", "a_b", "a b 2"]
    assert make_safe_names(names) == ["a_b", "a_b_3", "a_b_2", "a_b_4", "a_b_2_2"]


@pytest.mark.parametrize("method", ["elm", "caim"])
def test_flag_names_the_output_and_is_saved_with_the_model(method, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"age": [18, 20, 61, 63], "y": list("aabb")}).to_csv("x.csv", index=False)
    options = f"--data=x.csv --labels=y --method={method} --model=m.npz --output=bits.csv"
    assert main(["discretize", "--safe_names", *options.split()]) == 0
    names = granjax.load("m.npz").get_feature_names_out().tolist()
    assert list(pd.read_csv("bits.csv")) == [*names, "y"]
    assert {"elm": "age_ge_40.5", "caim": "age_le_40.5"}[method] in names
