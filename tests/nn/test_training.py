import functools

import chex
import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
import scipy.sparse as sp
from flax.traverse_util import flatten_dict

import granjax
from granjax._utils.random_streams import derive_seed, make_hash_key
from granjax._utils.sparse import as_csr, put_csr_on_device, take_rows
from granjax.nn import batches, training_loop
from granjax.nn.steps import train_steps

KEY = jax.random.key(0)


def test_training_stops_early_and_returns_the_best_epoch(tagged):
    x, y = tagged
    network, y = granjax.PooledNetwork(4), y ^ (np.arange(300)[:, None] % 5 == 0)
    parameters, history = granjax.train_network(KEY, network, x, y, n_held_out=60)
    assert (
        history.best_epoch == history.held_out_loss.argmin() + 1 < len(history.held_out_loss) < 300
    )
    loss = granjax.network_loss(parameters, network, x[-60:], y[-60:])
    assert loss == pytest.approx(history.held_out_loss.min(), rel=5e-3)


def test_new_row_count_and_learning_rate_do_not_recompile(tagged):
    x, y = tagged
    granjax.train_network(KEY, granjax.PooledNetwork(4), x, y, granjax.TrainingOptions(epochs=1))
    cache_size = train_steps._cache_size()
    options = granjax.TrainingOptions(epochs=2, learning_rate=0.1)
    granjax.train_network(KEY, granjax.PooledNetwork(4), x[:99], y[:99], options)
    assert train_steps._cache_size() == cache_size


def test_chunked_training_matches_unchunked_within_device_budget(tagged, monkeypatch):
    train = functools.partial(granjax.train_network, KEY, granjax.PooledNetwork(4), *tagged)
    options = granjax.TrainingOptions(epochs=3, batch_size=16)
    expected, chunk_bytes, original = train(options), [], training_loop.train_steps
    monkeypatch.setattr(batches, "get_device_budget", lambda: 8000)
    monkeypatch.setattr(
        training_loop, "train_steps", lambda *a: chunk_bytes.append(a[2].x.nbytes) or original(*a)
    )
    chex.assert_trees_all_close(train(options), expected, atol=1e-5)
    assert max(chunk_bytes) <= 4000 < tagged[0].size * 4


def test_training_resumes_from_parameters(tagged):
    x, y = tagged
    train = functools.partial(granjax.train_network, KEY, granjax.PooledNetwork(4), x, y)
    options = granjax.TrainingOptions(epochs=5)
    parameters, first = train(options)
    assert train(options, parameters=parameters)[1].held_out_loss[0] < first.held_out_loss[0] / 1.5


class BatchNormNetwork(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(4)(nn.BatchNorm(use_running_average=not train, momentum=0.5)(x))


class DoubledNetwork(granjax.PooledNetwork):
    def __call__(self, x, train=False):
        return 2 * super().__call__(x, train)


@pytest.mark.parametrize(
    "network", [BatchNormNetwork(), DoubledNetwork(4, (8,), 3, np.array([0, 1, 1, 2]))]
)
def test_custom_module_trains_with_custom_optimizer_and_loss(network, tagged):
    x, y = tagged
    variables, _ = granjax.train_network(
        KEY, network, x + 1, y, optimizer=optax.sgd(0.1, 0.9), loss=optax.sigmoid_focal_loss
    )
    assert granjax.micro_f1(y, network.apply(variables, x + 1, train=False) > 0) > 0.88


class WrapperNetwork(nn.Module):
    """Has a layer with a name that `PooledNetwork` also uses, and an inline `PooledNetwork`."""

    @property
    def layer_roles(self):
        return {"projection": "inner"}

    @nn.compact
    def __call__(self, x):
        x = nn.Dense(6, name="projection")(nn.Dense(6, name="hidden_1")(x))
        groups = np.array([0, 1, 1, 2])
        return granjax.PooledNetwork(4, (5, 5), 3, groups, (5,), 2, "tanh", name="body")(x)


def test_default_optimizer_uses_declared_layer_roles_and_ignores_layer_names(tagged):
    x, y = tagged
    network = WrapperNetwork()
    initial = jax.tree.map(lambda leaf: leaf + 0.1, jax.jit(network.init)(KEY, x))
    options = granjax.TrainingOptions(epochs=1, learning_rate=0.1, weight_decay=0, batch_size=300)
    trained, _ = granjax.train_network(KEY, network, x, y, options, parameters=initial)
    # Adam's first step has the size of the learning rate.
    step_sizes = jax.tree.map(lambda a, b: float(abs(a - b).max()), trained, initial)
    outer_layers = {"hidden_1", "body/hidden_0", "body/labels"}
    for path, step_size in flatten_dict(step_sizes["params"], sep="/").items():
        layer, _, name = path.rpartition("/")
        expected = 0.03 if name == "bias" else 0.1 if layer in outer_layers else 0.01
        assert step_size == pytest.approx(expected, rel=0.25), path


def test_traced_training_matches_eager_when_an_epoch_spans_several_chunks(tagged, monkeypatch):
    monkeypatch.setattr(training_loop, "_MAX_CHUNK_STEPS", 4)
    network, options = granjax.PooledNetwork(4, (8,)), granjax.TrainingOptions(2, batch_size=16)

    def compute_loss_curve(key):
        return granjax.train_network(key, network, *tagged, options)[1].held_out_loss[:2]

    np.testing.assert_allclose(jax.jit(compute_loss_curve)(KEY), compute_loss_curve(KEY), 5e-3)


def test_vmap_over_keys_matches_single_run(tagged):
    x, y = tagged
    network, options = granjax.PooledNetwork(4), granjax.TrainingOptions(epochs=5)
    keys = jax.random.split(KEY)
    curves = jax.vmap(lambda key: granjax.train_network(key, network, x, y, options)[1][0])(keys)
    single_curve = granjax.train_network(keys[1], network, x, y, options)[1].held_out_loss
    np.testing.assert_allclose(curves[1, :5], single_curve, rtol=5e-3)
    assert curves[0, 4] != curves[1, 4]


def test_decoder_loss_and_gradient_include_pooled_labels(tagged):
    x, y = tagged
    network = granjax.PooledNetwork(4, (8,), 3, np.array([0, 1, 1, 2]), decoder_sizes=(5,))
    parameters = jax.tree.map(lambda leaf: leaf + 0.1, jax.jit(network.init)(KEY, x))
    pooled_y = np.column_stack([y[:, 0], y[:, 1] | y[:, 2], y[:, 3]])

    def compute_reference_loss(parameters):
        logits, collections = network.apply(parameters, x, mutable="intermediates")
        outputs = logits, collections["intermediates"]["pooled_label_logits"][0][0]
        return sum(
            optax.sigmoid_binary_cross_entropy(*pair).sum()
            for pair in zip(outputs, (y, pooled_y), strict=True)
        ) / len(x)

    actual = jax.jit(jax.value_and_grad(granjax.network_loss))(parameters, network, x, y)
    expected = jax.jit(jax.value_and_grad(compute_reference_loss))(parameters)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 2e-3, 1e-4), actual, expected)


def test_patience_is_clipped_to_step_bounds(tagged):
    x, y = (np.tile(array, (10, 1)) for array in tagged)

    def count_epochs(**settings):
        options = granjax.TrainingOptions(min_improvement=0.999, **settings)
        history = granjax.train_network(KEY, granjax.PooledNetwork(4), x, y, options)[1]
        return len(history.held_out_loss)

    # An epoch is 11 steps, and only the first one counts as an improvement.
    assert [count_epochs(patience=patience) for patience in (1, 7, 500)] == [1 + 3, 1 + 7, 1 + 90]


def test_vmap_over_learning_rates_matches_single_runs_on_sparse_input(tagged):
    x = sp.hstack([sp.csr_array(tagged[0]), sp.csr_array((300, 1100))], format="csr")

    def compute_loss_curve(rate):
        options = granjax.TrainingOptions(epochs=2, learning_rate=rate)
        key, network = np.zeros(2, np.uint32), granjax.PooledNetwork(4, (8,))
        return granjax.train_network(key, network, x, tagged[1], options)[1].held_out_loss[:2]

    rates = np.array([0.001, 0.02])
    np.testing.assert_allclose(
        jax.vmap(compute_loss_curve)(rates), [compute_loss_curve(rate) for rate in rates], 5e-3
    )


def test_sparse_batch_matches_dense_rows(rng):
    x = rng.random((21, 2000)) * (rng.random((21, 2000)) < 0.01) * (np.arange(21) != 3)[:, None]
    rows, matrix = np.array([20, 3, 7, 7, 0]), rng.random((2000, 3), np.float32)
    batch = take_rows(put_csr_on_device(as_csr(x)), rows, capacity=256)
    np.testing.assert_allclose(batch.todense(), x[rows], 1e-6)
    np.testing.assert_allclose(batch @ matrix, x[rows] @ matrix, 1e-5)


def test_hash_generator_is_uniform_with_uncorrelated_streams():
    key = make_hash_key(derive_seed(KEY))
    samples = np.array(
        [jax.random.uniform(jax.random.fold_in(key, i), (20_000,)) for i in range(4)]
    )
    assert np.abs(np.histogram(samples, 10)[0] / samples.size - 0.1).max() < 0.005
    assert np.abs(np.corrcoef([*samples, np.roll(samples[0], 1)]) - np.eye(5)).max() < 0.03
