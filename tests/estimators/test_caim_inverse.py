"""`CAIMDiscretizer.inverse_transform` gives each interval's median, in the column's own type."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_iris

import granjax
from granjax import CAIMDiscretizer
from granjax.cli.main import main

TABLE = pd.DataFrame(
    {
        "age": [18, 20, 23, 61, 65, 9999, np.nan],
        "day": pd.to_datetime([f"2025-03-{day:02}" for day in (1, 2, 4, 20, 21, 25, 26)]),
        "size": pd.Categorical(list("SSSMLLL"), list("SML"), ordered=True),
        "town": ["Oslo", "Rome", "Lima", "Oslo", "Rome", None, "Lima"],
        "sex": list("fmfmfmf"),
        "same": 3.0,
        "empty": np.nan,
    }
)
CLASSES = list("aaabbbb")


@pytest.mark.parametrize("encode", ["onehot", "ordinal"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, pd.DataFrame])
def test_numbers_decode_to_lower_medians_of_their_intervals(encode, container):
    x, y = load_iris(return_X_y=True)
    model = CAIMDiscretizer(encode).fit(x, y)
    decoded = model.inverse_transform(container(model.transform(x)))
    for values, cuts, actual in zip(x.T, model.cuts_, decoded.T, strict=True):
        groups = pd.Series(values).groupby(np.digitize(values, cuts, right=True))
        np.testing.assert_array_equal(actual, groups.transform("quantile", 0.5, "lower"))


@pytest.mark.parametrize("encode", ["onehot", "ordinal"])
def test_saved_model_decodes_every_column_type(encode, tmp_path):
    granjax.save(CAIMDiscretizer(encode).fit(TABLE, CLASSES), tmp_path / "m.npz")
    model = granjax.load(tmp_path / "m.npz")
    decoded = model.inverse_transform(codes := model.transform(TABLE))
    np.testing.assert_array_equal(decoded["age"], [20, 20, 20, 65, 65, 65, np.nan])
    assert decoded["day"].dt.day.tolist() == [2, 2, 2, 21, 21, 21, 21]
    assert decoded["size"].tolist() == list("SSSLLLL")
    for name in ("town", "sex", "same", "empty"):
        pd.testing.assert_series_equal(decoded[name].astype(TABLE[name].dtype), TABLE[name])
    np.testing.assert_array_equal(model.transform(decoded), codes)
    assert model.inverse_transform(model.transform(TABLE.assign(town="Bern")))["town"].isna().all()


@pytest.mark.parametrize(
    ("encode", "codes", "message"),
    [
        ("onehot", [[1, 0]], "X has 2 columns, but the code has 5"),
        ("onehot", [[2, 0, 0, 0, 1]], "other than 0 and 1"),
        ("onehot", [[1, 1, 0, 0, 1]], "several bits of column 'age'"),
        ("onehot", [[1, 0, 1, 0, 1]], "several bits of column 'town'"),
        *[("ordinal", [[code, 0, 0, 1]], "index of an interval") for code in (2, -2, 0.5)],
    ],
)
def test_invalid_codes_are_rejected(encode, codes, message):
    model = CAIMDiscretizer(encode).fit(TABLE[["age", "town"]].fillna({"town": "Oslo"}), CLASSES)
    with pytest.raises(ValueError, match=message):
        model.inverse_transform(codes)


def test_format_2_model_is_rejected_with_a_remedy():
    with pytest.raises(ValueError, match="medians_.*fit it again"):
        granjax.load(Path(__file__).parent / "format_2" / "caim.npz").inverse_transform([[0]])


def test_transform_command_inverts_caim_bits(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE[["age", "day", "town"]].assign(y=CLASSES).to_csv("x.csv", index=False)
    options = "--data=x.csv --labels=y --method=caim --model=m.npz --output=bits.csv"
    assert main(["discretize", *options.split()]) == 0
    assert main(["transform", "--model=m.npz", "--data=bits.csv", "--inverse"]) == 0
    assert capsys.readouterr().out.splitlines()[:2] == ["age,day,town,y", "20.0,2025-03-02,Oslo,a"]
