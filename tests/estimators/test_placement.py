"""The path that estimators take on an accelerator, forced on whatever device there is."""

import gc
import pickle

import jax
import numpy as np
import pandas as pd
import pytest

import granjax
from granjax import PooledClassifier
from granjax.classifier import linear_model
from granjax.estimators import placement
from granjax.features.columns import as_columns, put_columns_on_device

TRAINING_COUNT = 400


def use_accelerator(patch, is_used=True, budget=None):
    for module in (placement, linear_model):
        patch.setattr(module, "is_on_accelerator", lambda: is_used)
        patch.setattr(module, "get_device_budget", lambda: budget)
    patch.setattr(linear_model, "_MIN_ACCELERATOR_WORK", 0)


@pytest.fixture(scope="module")
def table():
    """Numbers with missing values, a category and a text, each of which decides a label."""
    rng, n = np.random.default_rng(0), 800
    factors = rng.normal(size=(n, 4))
    x = pd.DataFrame(np.repeat(factors[:, :2], 2, axis=1) + 0.2 * rng.normal(size=(n, 4)))
    x = x.add_prefix("x").mask(rng.random((n, 4)) < 0.02)
    x["kind"] = np.where(factors[:, 2] > 0, "a", rng.choice(["b", "c"], n))
    words = map(" ".join, rng.choice([f"word{k}" for k in range(30)], (n, 5)))
    x["note"] = np.where(factors[:, 3] > 0, "storm ", "clear ") + pd.Series(list(words))
    return x, (factors > 0).astype(int)


def fit_classifier(table):
    return PooledClassifier(max_epochs=12, n_members=2).fit(
        *(array[:TRAINING_COUNT] for array in table)
    )


@pytest.fixture(scope="module")
def host_fit(table):
    with pytest.MonkeyPatch.context() as patch:
        use_accelerator(patch, False)
        model = fit_classifier(table)
        return model, model.predict_proba(table[0])


@pytest.fixture(scope="module")
def device_fit(table):
    """The model, and the arguments of its `fit_pooled`."""
    calls = []
    with pytest.MonkeyPatch.context() as patch:
        use_accelerator(patch)
        patch.setattr(
            "granjax.estimators.pooled_classifier.fit_pooled",
            lambda *args, **kwargs: (
                calls.append((args, kwargs)) or granjax.fit_pooled(*args, **kwargs)
            ),
        )
        return fit_classifier(table), *calls


def test_device_fit_matches_host_fit(table, host_fit, device_fit):
    (x, y), model = table, device_fit[0]
    assert linear_model._fit_in_blocks_on_device._cache_size() == 1
    assert model.feature_groups_[:4].tolist() == host_fit[0].feature_groups_[:4].tolist()
    assert abs(model.predict_proba(x) - host_fit[1]).mean() < 0.03
    assert granjax.micro_f1(y[TRAINING_COUNT:], model.predict(x[TRAINING_COUNT:])) > 0.93


def test_device_model_holds_numpy_arrays_and_saves_and_explains(
    table, device_fit, monkeypatch, tmp_path
):
    use_accelerator(monkeypatch)
    x, model = table[0][:50], device_fit[0]
    expected = model.predict_proba(x)
    assert not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(vars(model)))
    granjax.save(model, tmp_path / "model.npz")
    for copy in (pickle.loads(pickle.dumps(model)), granjax.load(tmp_path / "model.npz")):
        np.testing.assert_array_equal(copy.predict_proba(x), expected)
    logits = model.explain(x, 0).sum(axis=1)
    np.testing.assert_allclose(jax.nn.sigmoid(logits.to_numpy()), expected[:, 0], atol=5e-3)
    assert model.importances(2).query("kind == 'column'")["name"].iloc[0] == "kind"


@pytest.mark.parametrize("budget", [None, 2**21, 1])
def test_device_predictions_match_host_for_any_budget(budget, table, host_fit, monkeypatch):
    use_accelerator(monkeypatch, budget=budget)
    blocks, predict = [], placement._predict_compiled
    monkeypatch.setattr(
        placement, "_predict_compiled", lambda *args: blocks.append(1) or predict(*args)
    )
    np.testing.assert_allclose(host_fit[0].predict_proba(table[0]), host_fit[1], atol=5e-3)
    assert min(len(blocks), 2) == {None: 1, 2**21: 2, 1: 0}[budget]


def test_predict_copies_model_once_and_compiles_few_shapes(table, host_fit, monkeypatch):
    use_accelerator(monkeypatch)
    model, models, predict = (
        pickle.loads(pickle.dumps(host_fit[0])),
        [],
        placement._predict_compiled,
    )
    monkeypatch.setattr(
        placement,
        "_predict_compiled",
        lambda device_model, x: models.append(device_model) or predict(device_model, x),
    )
    initial_cache_size = predict._cache_size()
    for n in range(1, 33):
        np.testing.assert_allclose(model.predict_proba(table[0][:n]), host_fit[1][:n], atol=5e-3)
    assert predict._cache_size() - initial_cache_size <= 2
    assert all(device_model is models[0] for device_model in models) and isinstance(
        models[0].bias, jax.Array
    )
    key = id(model.model_)
    del model
    gc.collect()
    assert key not in placement._device_models


def test_fit_falls_back_to_host_if_budget_is_exceeded(table, host_fit, monkeypatch):
    use_accelerator(monkeypatch, budget=2**16)
    np.testing.assert_allclose(
        fit_classifier(table).predict_proba(table[0]), host_fit[1], atol=5e-3
    )


def test_device_model_exports_to_onnx(tagged, monkeypatch, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    use_accelerator(monkeypatch)
    x, model = tagged[0], PooledClassifier(max_epochs=4).fit(*tagged)
    granjax.to_onnx(model, tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    (onnx_input,) = session.get_inputs()
    actual = session.run(
        None, {onnx_input.name: x.astype(float if "double" in onnx_input.type else "f4")}
    )[0]
    np.testing.assert_allclose(actual, model.predict_proba(x), atol=5e-3)


def test_other_folds_compile_nothing_and_report_progress(table, monkeypatch, caplog, capsys):
    use_accelerator(monkeypatch)
    (x, y), model = table, PooledClassifier(max_epochs=2, n_members=2, verbose=True)
    model.fit(x[:601], y[:601])
    with jax.log_compiles():
        model.fit(x[200:], y[200:])
    assert "Compiling" not in caplog.text and "Training, epoch" in capsys.readouterr().err


def test_fit_and_predict_lower_for_accelerators(device_fit):
    (key, x, y, config), kwargs = device_fit[1]

    def fit_and_predict(x):
        return placement._predict_compiled(granjax.fit_pooled(key, x, y, config, **kwargs)[0], x)

    leaves, tree = jax.tree.flatten(put_columns_on_device(as_columns(x)))
    program = jax.jit(lambda *leaves: fit_and_predict(tree.unflatten(leaves)))
    module = jax.export.export(program, platforms=["cuda", "tpu"])(*leaves).mlir_module()
    assert "stablehlo.while" in module and "f64" not in module
