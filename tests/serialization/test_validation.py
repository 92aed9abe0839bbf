"""The error for a damaged model names the field, its shape and the expected shape."""

import json
import re

import numpy as np
import pytest

import granjax


@pytest.fixture(scope="module")
def saved_arrays(tmp_path_factory):
    x = np.random.default_rng(0).normal(size=(60, 3))
    path, arrays = tmp_path_factory.mktemp("models") / "model.npz", {}
    for model in (
        granjax.PooledClassifier(hidden_sizes=(4,), n_members=1, max_epochs=1),
        granjax.ELMDiscretizer(5),
    ):
        granjax.save(model.fit(x, x[:, :2] > 0), path)
        arrays[type(model).__name__] = dict(np.load(path))
    return arrays


def assert_load_fails(arrays, path, expected_cause):
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match="not a granjax model") as error:
        granjax.load(path)
    assert re.search(expected_cause, str(error.value.__cause__))


@pytest.mark.parametrize(
    ("estimator", "array_name", "expected_cause"),
    [
        ("PooledClassifier", "model/bias", r"model.bias has shape \(1,\), expected \(2,\)"),
        ("PooledClassifier", "centring/units", r"centring.units has shape \(2,\), expected \(3,\)"),
        ("PooledClassifier", "label_pools/weights", r"label_pools.weights .*\(1,\), .* \(2,\)"),
        ("PooledClassifier", "hidden_0/bias", r"\['hidden_0'\]\['bias'\] .*\(3,\), .* \(4,\)"),
        ("ELMDiscretizer", "elm/decoder", r"elm.decoder has shape \(5, 2\), expected \(5, 3\)"),
    ],
)
def test_truncated_array_is_named_with_both_shapes(
    saved_arrays, estimator, array_name, expected_cause, tmp_path
):
    arrays = saved_arrays[estimator]
    (name,) = (name for name in arrays if name.endswith(array_name))
    assert_load_fails(arrays | {name: arrays[name][..., 1:]}, tmp_path / "m.npz", expected_cause)


def test_wrong_column_count_is_named_with_both_shapes(saved_arrays, tmp_path):
    arrays = saved_arrays["ELMDiscretizer"]
    description = json.loads(arrays["granjax"].tobytes())
    description["state"]["dict"].append(["n_features_in_", 7])
    arrays = arrays | {"granjax": np.frombuffer(json.dumps(description).encode(), np.uint8)}
    expected_cause = r"schema.names has shape \(3,\), expected \(7,\) to match n_features_in_"
    assert_load_fails(arrays, tmp_path / "m.npz", expected_cause)
