import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from granjax import CAIMDiscretizer, CMantecClassifier, ELMDiscretizer


@pytest.fixture
def table(rng):
    return pd.DataFrame(
        {
            "age": rng.integers(18, 90, 250),
            "when": 1.7e9 + rng.integers(0, 60, 250),
            "tiny": 1e-9 * rng.random(250),
            "same": 0.1,
        }
    )


@pytest.mark.parametrize("units", ["greedy", "random"])
def test_max_error_is_reached_in_original_units_with_no_bit_to_spare(table, units):
    model = ELMDiscretizer(max_error=0.05, units=units).fit(table)
    decoded = model.inverse_transform(model.transform(table))
    scaled = (decoded - table.to_numpy()) / (table.max() - table.min()).replace(0, 1).to_numpy()
    assert np.mean(scaled**2) ** 0.5 == pytest.approx(model.error_, rel=1e-3)
    assert model.error_ <= 0.05 < model.error_curve_[-2]
    assert (decoded[:, 3] == 0.1).all()


def test_names_are_true_and_packing_loses_nothing(table):
    model = ELMDiscretizer(20).fit(table)
    bits = model.transform(table)
    for name, column in zip(model.get_feature_names_out(), bits.T, strict=True):
        np.testing.assert_array_equal(table.eval(name), column)
    decoded = model.inverse_transform(bits)
    packed = model.set_params(packed=True).transform(table)
    np.testing.assert_array_equal(packed, np.packbits(bits, axis=1))
    np.testing.assert_array_equal(model.inverse_transform(packed), decoded)


def test_an_error_out_of_reach_is_reported(table):
    with pytest.warns(ConvergenceWarning, match="cannot be reached"):
        model = ELMDiscretizer(5, max_error=0.001).fit(table)
    assert not model.reached_ and model.n_bits_ == 5


def test_nominals_come_back(rng):
    x = pd.DataFrame(
        {"colour": rng.choice(["r", "g", "b"], 200), "ok": rng.choice(["no", "yes"], 200)}
    )
    model = ELMDiscretizer().fit(x.assign(n=rng.random(200)))
    decoded = model.inverse_transform(model.transform(x.assign(n=0.5)))
    assert (decoded[["colour", "ok"]].astype(str) == x).all(axis=None)
    assert "ok=yes" in model.get_feature_names_out()


def test_correlated_columns_get_oblique_units(rng):
    x = np.repeat(rng.normal(size=(500, 2)), 8, axis=1) + 0.7 * rng.normal(size=(500, 16))
    model = ELMDiscretizer(2).fit(x)
    assert np.count_nonzero(model.elm_.units.weights, axis=0).min() > 1
    assert len(set(model.get_feature_names_out())) == 2


def test_memory_does_not_grow_with_a_memory_mapped_table(tmp_path, rng):
    np.save(tmp_path / "x.npy", rng.random((1_000_000, 8), np.float32))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    ELMDiscretizer(16, units="random").fit(x[:50_000])
    tracemalloc.start()
    model = ELMDiscretizer(16, units="random").fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2 and 0 < model.error_ < 0.29


@pytest.mark.parametrize("model", [ELMDiscretizer(12), CAIMDiscretizer()])
def test_sparse_rows_and_single_rows_get_the_same_bits(model, rng):
    x, y = rng.integers(0, 9, (200, 5)) * (rng.random((200, 5)) < 0.3), rng.integers(0, 2, 200)
    bits = model.fit_transform(x, y)
    np.testing.assert_array_equal(model.fit_transform(sp.csr_array(x), y), bits)
    np.testing.assert_array_equal(model.transform(x[7:8]), bits[7:8])


def test_caim_intervals_are_closed_on_the_right_and_empty_for_nan():
    x = pd.DataFrame({"t": 1.7e9 + np.array([0, 1, 2, 3, np.nan]), "same": 1.0})
    model = CAIMDiscretizer().fit(x, ["a", "a", "b", "b", "a"])
    assert model.get_feature_names_out().tolist() == [
        "t<=1700000001.5",
        "t>1700000001.5",
        "same=any",
    ]
    new = pd.DataFrame({"t": [1700000001.5, 9e9, np.nan], "same": 5.0})
    assert model.transform(new).tolist() == [[1, 0, 1], [0, 1, 1], [0, 0, 1]]
    assert model.set_params(encode="ordinal").transform(new)[:, 0].tolist() == [0, 1, -1]


def test_one_hot_labels_are_classes_to_caim_and_cmantec_goes_one_against_the_rest():
    x, y = load_iris(return_X_y=True)
    bits = CAIMDiscretizer().fit_transform(x, np.eye(3)[y])
    np.testing.assert_array_equal(bits, CAIMDiscretizer().fit_transform(x, y))
    model = CMantecClassifier().fit(bits, y)
    assert len(model.networks_) == 3 <= model.n_units_ and model.score(bits, y) > 0.93
