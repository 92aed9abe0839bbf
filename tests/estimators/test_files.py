import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest

import granjax
from granjax.serialization.codec import ModelDecoder, ModelEncoder
from granjax.serialization.records import RECORDS

ESTIMATOR_NAMES = [
    "PooledClassifier",
    "FeaturePooler",
    "ELMDiscretizer",
    "CAIMDiscretizer",
    "CMantecClassifier",
]
GOLDEN_DIRECTORY = Path(__file__).parent / "format_1"


def build_example():
    rows = np.arange(60)
    x = pd.DataFrame({f"wave{k}": np.sin(rows * k / 7) for k in range(1, 7)})
    x = x.assign(shade=np.array(["dark", "mid", "light"])[rows % 3]).mask(
        rows[:, None] % 13 == np.arange(7)
    )
    return x, pd.DataFrame({f"tag{k}": np.sin(rows * k / 7) > 0 for k in range(1, 7)})


def compute_output(model, x):
    return next(
        getattr(model, name)
        for name in ("predict_proba", "predict", "transform")
        if hasattr(model, name)
    )(x)


@pytest.fixture
def saved_path(tmp_path):
    granjax.save(granjax.CAIMDiscretizer().fit([[0], [1]], [0, 1]), tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("estimator_name", ESTIMATOR_NAMES)
def test_save_and_load_preserve_output(estimator_name, tmp_path):
    x, y = build_example()
    model = getattr(granjax, estimator_name)().fit(
        x, y if estimator_name != "CAIMDiscretizer" else y["tag1"]
    )
    granjax.save(model, tmp_path / "model.npz")
    loaded = granjax.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(compute_output(loaded, x), compute_output(model, x))
    assert vars(loaded).keys() == vars(model).keys() and loaded.get_params() == model.get_params()


@pytest.mark.parametrize("estimator_name", ESTIMATOR_NAMES)
def test_format_1_models_load_and_save_again(estimator_name, tmp_path):
    expected = json.loads((GOLDEN_DIRECTORY / "outputs.json").read_text())[estimator_name]
    granjax.save(granjax.load(GOLDEN_DIRECTORY / f"{estimator_name}.npz"), tmp_path / "again.npz")
    for path in (GOLDEN_DIRECTORY / f"{estimator_name}.npz", tmp_path / "again.npz"):
        np.testing.assert_allclose(
            compute_output(granjax.load(path), build_example()[0][:5]), expected, atol=1e-4
        )


def test_loaded_model_predicts_equally_in_new_process(tagged, tmp_path):
    model = granjax.PooledClassifier(max_epochs=3).fit(*tagged)
    granjax.save(model, tmp_path / "m.npz")
    script = (
        "import granjax, sys; print(granjax.load(sys.argv[1]).predict_proba([range(12)]).tolist())"
    )
    stdout = subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.npz"])
    assert json.loads(stdout) == model.predict_proba([range(12)]).tolist()


def test_arrays_are_named_by_path_and_coefficients_are_sparse(tagged, tmp_path):
    config = granjax.PooledConfig(min_link=0.3, n_ramps=128)
    model = granjax.PooledClassifier(config=config, max_epochs=3).fit(*tagged)
    granjax.save(model, tmp_path / "m.npz")
    arrays = np.load(tmp_path / "m.npz")
    assert {"feature_pools/hierarchy/layers", "model/granules/numbers/cuts"} <= set(arrays)
    assert len(arrays["model/links/values"]) == np.count_nonzero(model.model_.links)
    np.testing.assert_array_equal(granjax.load(tmp_path / "m.npz").model_.links, model.model_.links)


def test_custom_association_function_is_not_saved(tagged, tmp_path):
    x, y = tagged
    model = granjax.PooledClassifier(lambda x, y: granjax.pearson_matrix(x)).fit(x, y)
    granjax.save(model, tmp_path / "m.npz")
    loaded = granjax.load(tmp_path / "m.npz")
    np.testing.assert_array_equal(loaded.predict_proba(x), model.predict_proba(x))
    with pytest.raises(ValueError, match="association was not saved"):
        loaded.fit(x, y)


def test_custom_network_is_saved_and_must_be_passed_to_load(tagged, tmp_path):
    def build_network(activation):
        return nn.Sequential([nn.Dense(8), activation, nn.Dense(4)])

    (x, y), path = tagged, tmp_path / "m.npz"
    config = granjax.PooledConfig(network=build_network(nn.gelu), max_epochs=5)
    model = granjax.PooledClassifier(config=config).fit(x, y)
    granjax.save(model, path)
    loaded = granjax.load(path, network=build_network(nn.gelu))
    np.testing.assert_array_equal(loaded.predict_proba(x), model.predict_proba(x))
    with pytest.raises(ValueError, match=r"a Sequential; .*network=module"):
        granjax.load(path)
    for other in (nn.Dense(4), build_network(nn.sigmoid)):
        with pytest.raises(ValueError, match="not the module that the model was fitted with"):
            granjax.load(path, network=other)


def test_mostly_ascending_indices_are_stored_in_fewer_bytes(rng):
    runs = [np.sort(rng.integers(0, 100_000, 3000)) for _ in range(3)]
    expected = np.concatenate([*runs, [2**31 - 1, -(2**31), 0]]).astype(np.int32)
    encoder = ModelEncoder()
    actual = ModelDecoder(encoder.arrays, {}).decode(encoder.encode(expected, "features"))
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert sum(array.nbytes for array in encoder.arrays.values()) < expected.nbytes / 3


@pytest.mark.parametrize("name", RECORDS)
def test_field_table_covers_every_attribute(name):
    cls, attributes = RECORDS[name]
    fields = getattr(cls, "_fields", None) or [field.name for field in dataclasses.fields(cls)]
    # Flax adds the first two. A module that has an `aggregate` is saved as a custom network.
    unsaved = ("parent", "name", "aggregate") if issubclass(cls, nn.Module) else ()
    assert list(attributes.values()) == [field for field in fields if field not in unsaved]


def test_output_container_survives_loading(tmp_path):
    x, _ = build_example()
    granjax.save(granjax.ELMDiscretizer(4).set_output(transform="pandas").fit(x), tmp_path / "m")
    assert isinstance(granjax.load(tmp_path / "m").transform(x), pd.DataFrame)


def test_load_rejects_inconsistent_columns(tmp_path):
    model = granjax.FeaturePooler().fit(*build_example())
    layout = model.encoder_
    schema = dataclasses.replace(layout.columns.schema, names=["a"])
    for corruption in (
        {"columns": dataclasses.replace(layout.columns, schema=schema)},
        {"columns": dataclasses.replace(layout.columns, categories={})},
        {"centring": dataclasses.replace(layout.centring, units=np.ones(1))},
    ):
        model.encoder_ = dataclasses.replace(layout, **corruption)
        granjax.save(model, tmp_path / "model")
        with pytest.raises(ValueError, match="not a granjax model"):
            granjax.load(tmp_path / "model")


def replace_in_header(path, old, new):
    arrays = dict(np.load(path))
    assert old in arrays["granjax"].tobytes()
    arrays["granjax"] = np.frombuffer(arrays["granjax"].tobytes().replace(old, new), np.uint8)
    with open(path, "wb") as file:
        np.savez(file, **arrays)


def test_load_rejects_newer_format(saved_path):
    replace_in_header(saved_path, b'"format": 3', b'"format": 4')
    with pytest.raises(ValueError, match="newer format 4"):
        granjax.load(saved_path)


def test_load_rejects_truncated_foreign_and_oversized_files(saved_path, tmp_path):
    (tmp_path / "truncated").write_bytes(saved_path.read_bytes()[:-40])
    np.savez(tmp_path / "foreign.npz", weights=np.ones(3))
    np.savez_compressed(tmp_path / "oversized.npz", **np.load(saved_path), extra=np.zeros(10**6))
    (tmp_path / "wide").write_bytes((GOLDEN_DIRECTORY / "PooledClassifier.npz").read_bytes())
    replace_in_header(tmp_path / "wide", b'"n_labels": 6', b'"n_labels": 6000000000')
    for name in ("truncated", "foreign.npz", "oversized.npz", "wide"):
        with pytest.raises(ValueError, match="not a granjax model"):
            granjax.load(tmp_path / name)


def test_load_rejects_profile_with_mismatched_shapes(tmp_path):
    model = granjax.PooledClassifier(config=granjax.PooledConfig(n_members=0)).fit(*build_example())
    profile = model.profile_
    for change in (
        {"n_categories": (10**10,)},
        {"block_sizes": (10**10, -(10**10))},
        {"nonzero_fraction": profile.nonzero_fraction[1:]},
        {"quantiles": profile.quantiles[:, 1:]},
        {"baseline": profile.baseline._replace(knots=profile.baseline.knots[1:])},
    ):
        model.profile_ = profile._replace(**change)
        granjax.save(model, tmp_path / "model")
        with pytest.raises(ValueError, match="not a granjax model"):
            granjax.load(tmp_path / "model")


def test_failed_save_preserves_existing_file(saved_path, monkeypatch):
    def fail_write(file, **_):
        file.write(b"half")
        raise OSError("disk full")

    before, model = saved_path.read_bytes(), granjax.load(saved_path)
    monkeypatch.setattr(np, "savez", fail_write)
    with pytest.raises(OSError, match="disk full"):
        granjax.save(model, saved_path)
    assert saved_path.read_bytes() == before and list(saved_path.parent.iterdir()) == [saved_path]
