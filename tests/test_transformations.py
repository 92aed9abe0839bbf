"""Holds the table of transformations in docs/research.md, and lowers each function."""

import re
from pathlib import Path

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import granjax
from granjax import Hierarchy
from granjax.discretization.elm.machine import Units

KEY = jax.random.key(0)
HIERARCHY = Hierarchy.from_layers(np.array([[0, 1, 2, 3], [0, 0, 1, 2], [0, 0, 1, 1]]))
NETWORK = granjax.BidirectionalNetwork(HIERARCHY, HIERARCHY, (8,), (8,))
CONFIG = granjax.PooledConfig(n_members=1, max_epochs=2, hidden_sizes=(8,))


def fit_random_elm(x, **options):
    return granjax.fit_elm(KEY, x, x, 6, units="random", activation="tanh", **options)


def compute_network_loss(x, y):
    parameters = jax.tree.map(lambda leaf: leaf + 0.1, NETWORK.init(KEY, x))
    return granjax.network_loss(parameters, NETWORK, x, y)


ELM = granjax.ELM(
    Units(np.eye(4, dtype="f"), np.zeros(4, "f"), "tanh"),
    *(np.eye(4, dtype="f"), np.zeros(4, "f"), 4, 0.0),
)
CMANTEC = granjax.CMantec(np.eye(4, dtype="f"), np.full(4, -0.5, "f"), 3, True)

# Each takes `[n, 4]` values in [0, 1] and `[n, 4]` labels.
CALLS = {
    "similarity_covering": lambda x, y: granjax.similarity_covering(x[:, 0]),
    "covering_entropy": lambda x, y: granjax.covering_entropy(x),
    "partition_entropy": lambda x, y: granjax.partition_entropy(y),
    "gse_matrix": lambda x, y: granjax.gse_matrix(x[0]),
    "pearson_matrix": lambda x, y: granjax.pearson_matrix(x),
    "relevance_matrix": lambda x, y: granjax.relevance_matrix(x, y),
    "build_hierarchy": lambda x, y: granjax.build_hierarchy(x[:4] + x[:4].T, 1, min_pools=1).layers,
    "pool_features": lambda x, y: granjax.pool_features(HIERARCHY, x, aggregate=jnp.hypot),
    "pool_labels": lambda x, y: granjax.pool_labels(HIERARCHY, y),
    "AssociationPooling": lambda x, y: granjax.AssociationPooling(HIERARCHY).apply({}, x),
    "network_loss": compute_network_loss,
    "train_network": lambda x, y: granjax.train_network(
        KEY, NETWORK, x, y, granjax.TrainingOptions(epochs=2)
    )[0],
    "fit_elm": lambda x, y: [
        granjax.fit_elm(KEY, x, x, 6, early_stopping=True),
        granjax.fit_elm(KEY, x, x, 6, units="principal_quantizer"),
        fit_random_elm(x, ridge="auto"),
    ],
    "elm_encode": lambda x, y: granjax.elm_encode(ELM, x),
    "elm_decode": lambda x, y: granjax.elm_decode(ELM, x),
    "elm_error_curve": lambda x, y: granjax.elm_error_curve(ELM, x, y),
    "caim_cuts": lambda x, y: granjax.caim_cuts(x, y[:, 0].astype(int), 2),
    "caim_intervals": lambda x, y: granjax.caim_intervals(np.full((4, 1), 0.5), x),
    "fit_cmantec": lambda x, y: granjax.fit_cmantec(KEY, x, y[:, 0]),
    "cmantec_predict": lambda x, y: granjax.cmantec_predict(CMANTEC, x),
    "generalization_complexity": lambda x, y: granjax.generalization_complexity(y, x[:, 0] > 0.3),
    "truth_table_complexity": lambda x, y: granjax.truth_table_complexity(y[:16, 0]),
    "fit_pooled": lambda x, y: granjax.predict_pooled(granjax.fit_pooled(KEY, x, y, CONFIG)[0], x),
    "multilabel_scores": lambda x, y: granjax.multilabel_scores(y, x > 0.4, x),
    "brier_score": lambda x, y: granjax.brier_score(y, x),
}


def read_documented_table():
    text = (Path(__file__).parents[1] / "docs" / "research.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.+) \| (yes|no) \| (yes|no) \| (yes|no) \|", text, re.MULTILINE)
    return {
        name: [cell == "yes" for cell in cells]
        for names, *cells in rows
        for name in re.findall(r"`(\w+)`", names)
    }


def test_every_documented_function_has_a_call():
    assert read_documented_table().keys() == CALLS.keys()


@pytest.mark.parametrize("name", CALLS)
def test_function_supports_its_documented_transformations(name, rng):
    call, (supports_jit, supports_vmap, supports_grad) = CALLS[name], read_documented_table()[name]
    x = jnp.asarray(rng.random((60, 4), np.float32))
    y = (x > 0.5).astype(np.float32)
    expected = call(x, y)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(expected))
    assert supports_jit and supports_vmap
    chex.assert_trees_all_close(jax.jit(call)(x, y), expected, atol=2e-3)
    mapped = jax.eval_shape(jax.vmap(call), jnp.stack([x, x]), jnp.stack([y, y]))
    chex.assert_trees_all_equal_shapes(mapped, jax.tree.map(lambda a: jnp.stack([a, a]), expected))
    if supports_grad:
        gradient = jax.grad(lambda x: jnp.sum(call(x, y) ** 2))(x)
        assert np.isfinite(gradient).all() and gradient.any()


def lower_for_accelerators(call):
    shape = jax.ShapeDtypeStruct((5000, 4), np.float32)
    return jax.export.export(jax.jit(call), platforms=["cuda", "tpu"])(shape, shape).mlir_module()


def find_inexact_products(module):
    products = [line for line in module.splitlines() if "stablehlo.dot_general" in line]
    return [line for line in products if "HIGHEST" not in line and "dims = [] x []" not in line]


@pytest.mark.parametrize("name", CALLS)
def test_function_lowers_for_accelerators_at_full_precision(name):
    module = lower_for_accelerators(CALLS[name])
    assert "f64" not in module
    # A network's layers may take a device's faster products; the next test covers the rest.
    has_network = name in ("network_loss", "train_network", "fit_pooled")
    assert bool(find_inexact_products(module)) == has_network


@pytest.mark.parametrize(
    "changes",
    [{"n_members": 0}, {"granules": False, "network": nn.Dense(4, precision="highest")}],
    ids=["closed_form_steps", "training"],
)
def test_only_a_networks_layers_take_inexact_products(changes):
    def fit_and_predict(x, y):
        return granjax.predict_pooled(
            granjax.fit_pooled(KEY, x, y, CONFIG.replace(**changes))[0], x
        )

    module = lower_for_accelerators(fit_and_predict)
    assert "HIGHEST" in module and not find_inexact_products(module)
