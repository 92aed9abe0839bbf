import jax
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit

import granjax

LABEL_POOLS = {"n_label_pools": 3, "label_groups": np.array([0, 1, 1, 2])}
NETWORKS = {
    "plain": granjax.PooledNetwork(4, (6, 5)),
    "side": granjax.PooledNetwork(4, (6,), **LABEL_POOLS, side_width=2, activation="tanh"),
    "paper": granjax.PooledNetwork(
        4, (6,), **LABEL_POOLS, decoder_sizes=(5,), activation="sigmoid"
    ),
}


def compute_reference_logits(name, layers, x):
    def apply_layer(layer, values):
        return values @ layers[layer]["kernel"] + layers[layer]["bias"]

    if name == "plain":
        return apply_layer(
            "labels", apply_layer("hidden_1", apply_layer("hidden_0", x).clip(0)).clip(0)
        )
    hidden = (np.tanh if name == "side" else expit)(apply_layer("hidden_0", x))
    pooled = apply_layer("pooled_labels", hidden)
    if name == "paper":
        return apply_layer("labels", expit(apply_layer("decoder_0", expit(pooled))))
    correction = apply_layer("labels", np.hstack([apply_layer("side", hidden), pooled]))
    return pooled[:, LABEL_POOLS["label_groups"]] + correction


@pytest.fixture(params=NETWORKS)
def network_case(request, tagged, rng):
    network, x = NETWORKS[request.param], tagged[0].astype(np.float32)
    shapes = jax.eval_shape(network.init, jax.random.key(0), x)
    parameters = jax.tree.map(lambda leaf: rng.standard_normal(leaf.shape, np.float32), shapes)
    with jax.default_matmul_precision("highest"):
        yield (
            network,
            parameters,
            x,
            compute_reference_logits(request.param, parameters["params"], x),
        )


def test_dense_and_sparse_logits_match_reference(network_case):
    network, parameters, x, expected = network_case
    entries = sp.coo_array(x)
    for rows in (x, granjax.SparseBatch(entries.row, entries.col, entries.data, x.shape)):
        np.testing.assert_allclose(jax.jit(network.apply)(parameters, rows), expected, atol=1e-4)


def test_network_is_a_valid_jit_argument(network_case, tagged):
    network, parameters, x, expected = network_case
    loss = jax.jit(granjax.network_loss)(parameters, network, x, tagged[1])
    assert loss == pytest.approx(
        float(granjax.network_loss(parameters, network, x, tagged[1])), rel=1e-4
    )


def test_unknown_labels_add_no_loss(network_case, tagged):
    network, parameters, x, logits = network_case
    y = np.where(np.arange(4) == 0, tagged[1], np.nan)
    expected = np.mean(np.logaddexp(0, logits[:, 0]) - logits[:, 0] * y[:, 0])
    actual = granjax.network_loss(parameters, network, x, y)
    assert (
        actual > expected if network.decoder_sizes else actual == pytest.approx(expected, rel=1e-4)
    )
    assert granjax.network_loss(parameters, network, x, y * np.nan) == 0
