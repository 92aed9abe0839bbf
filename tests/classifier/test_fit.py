import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse as sp
from hypothesis import given, strategies as st
from jax.experimental.sparse import BCOO

import granjax
from granjax import Columns, PooledConfig, fit_pooled, predict_pooled
from granjax.nn.steps import train_steps
from granjax.nn.validation_split import select_validation_rows, split_rows

KEY = jax.random.key(0)


def have_equal_leaves(first, second):
    pairs = zip(*map(jax.tree.leaves, (first, second)), strict=True)
    return all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


def test_jitted_fit_matches_host_for_all_column_types(tagged, rng):
    x, y = tagged
    # With 16 features the network has the same input count on the host, which drops empty pools.
    counts = sp.csr_array(rng.poisson(0.1 + y[:, [2] * 6]).astype(np.float32))
    table = Columns(x[:, :8].astype(np.float32), y[:, 3:], counts, n_categories=(2,))
    traced = Columns(table.numbers, table.categories, BCOO.from_scipy_sparse(counts), (2,))
    config = PooledConfig(max_epochs=4)

    @jax.jit
    def fit_and_predict(table, y):
        model, info = fit_pooled(KEY, table, y, config)
        return predict_pooled(model, table), info.feature_pools.hierarchy.groups

    actual, groups = fit_and_predict(traced, y)
    model, info = fit_pooled(KEY, table, y, config)
    assert groups.tolist() == info.feature_pools.hierarchy.groups.tolist()
    assert groups[:8].tolist() == [0] * 4 + [1] * 4
    errors = abs(np.asarray(actual) - predict_pooled(model, table))
    assert errors.max() < 0.01
    assert isinstance(predict_pooled(model, traced), jax.Array)


@pytest.mark.parametrize("container", [jnp.asarray, sp.csr_array])
def test_fit_vmaps_over_keys_and_learning_rates(container, tagged):
    x, y = container(tagged[0].clip(0)), tagged[1]

    def fit_and_predict(key, rate):
        config = PooledConfig(learning_rate=rate, max_epochs=8, direct_path=True, n_members=2)
        model, info = fit_pooled(key, x, y, config)
        return predict_pooled(model, x), info.history.held_out_loss[0]

    actual, losses = jax.vmap(fit_and_predict)(jax.random.split(KEY), jnp.array([0.02, 0.005]))
    assert min(granjax.micro_f1(y, p > 0.5) for p in actual) > 0.75 and losses[0] != losses[1]


def test_unknown_labels_are_masked_and_not_treated_as_negative(tagged, rng):
    x, y = tagged
    partial = np.where(rng.random(y.shape) < 0.6, np.nan, y)
    model, info = fit_pooled(KEY, x, partial)
    np.testing.assert_allclose(info.label_frequency, np.nanmean(partial, axis=0), rtol=1e-5)
    np.testing.assert_allclose(predict_pooled(model, x).mean(axis=0), y.mean(axis=0), atol=0.08)
    assert have_equal_leaves(model, fit_pooled(KEY, x, sp.csr_array(partial))[0])


def test_weights_decide_between_contradictory_rows(tagged):
    x, y = tagged
    flipped = np.arange(300) % 2 == 1
    for weights, y_true in [(1 + 19 * ~flipped, y), (1 + 19 * flipped, 1 - y)]:
        model, _ = fit_pooled(KEY, x, y ^ flipped[:, None], weights=weights)
        assert np.mean((predict_pooled(model, x) > 0.5) == y_true) > 0.85


def test_validation_rows_change_validation_loss_but_not_weights(tagged):
    x, y = tagged
    config = PooledConfig(max_epochs=1, calibrate=False)
    (first, info), (second, other) = (
        fit_pooled(KEY, x[:240], y[:240], config, validation=rows)
        for rows in [(x[240:], y[240:]), (9 * x[240:], 1 - y[240:])]
    )
    np.testing.assert_allclose(predict_pooled(first, x), predict_pooled(second, x), atol=1e-5)
    assert info.history.held_out_loss[0] < other.history.held_out_loss[0]


@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from([30, 200]))
def test_member_training_rows_exclude_its_validation_groups(seed, n_members, group_count):
    rng, seed = np.random.default_rng(seed), np.array([seed], np.uint32)
    groups, weights = rng.integers(0, group_count, 200), rng.integers(0, 4, 200).astype(np.float32)
    validation_indices, training_mask = select_validation_rows(seed, groups, weights, n_members, 10)
    split = split_rows(seed, validation_indices, training_mask, weights)
    assert (
        len(set(validation_indices.ravel())) == validation_indices.size
        and split.validation_weights.all()
    )
    for training, count, member_indices in zip(*split[:3], strict=True):
        expected = np.flatnonzero(~np.isin(groups, groups[member_indices]) & (weights > 0))
        assert sorted(training[:count]) == expected.tolist()


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize("seed", range(6))
def test_dominant_group_only_trains(seed, xp):
    groups, seed = xp.arange(100) // 80, xp.array([seed], np.uint32)
    validation_indices, training_mask = select_validation_rows(seed, groups, xp.ones(100), 3, 10)
    assert validation_indices.min() >= 80 and (training_mask == (groups == 0)).all()


def test_single_group_is_split_into_training_and_validation_rows():
    validation_indices, training_mask = select_validation_rows(
        np.ones(1, np.uint32), np.zeros(50, int), np.ones(50), 2, 5
    )
    for member_indices, mask in zip(validation_indices, training_mask, strict=True):
        assert np.flatnonzero(~mask).tolist() == sorted(member_indices)


def test_fit_uses_custom_association_network_optimizer_and_loss(tagged):
    x, y = tagged

    def associate_adjacent_features(x, y):
        return np.kron(np.eye(x.shape[1] // 2), np.ones((2, 2)))

    config = PooledConfig(
        association=associate_adjacent_features,
        network=nn.Sequential([nn.Dense(8), nn.gelu, nn.Dense(4)]),
        optimizer=optax.lion(0.01),
        loss=lambda logits, y: optax.sigmoid_binary_cross_entropy(logits, 1 - y),
        direct_path=False,
        calibrate=False,
    )
    model, info = fit_pooled(KEY, x, y, config)
    assert info.feature_pools.hierarchy.groups.tolist() == np.repeat(range(6), 2).tolist()
    assert np.mean((predict_pooled(model, x) > 0.5) == 1 - y) > 0.85  # the loss inverts y


def test_probabilities_are_calibrated_and_small_coefficients_are_pruned(rng):
    x = rng.normal(size=(43_000, 30))
    y_true = 1 / (1 + np.exp(-2 * x[:, :4] + x[:, 4:8] ** 2))
    y = rng.random(y_true.shape) < y_true
    model, _ = fit_pooled(KEY, x[:3000], y[:3000])
    p, observed = predict_pooled(model, x[3000:]).ravel(), y[3000:].ravel()
    deciles = np.array_split(np.argsort(p), 10)
    assert max(abs(p[cells].mean() - observed[cells].mean()) for cells in deciles) < 0.03
    assert 0 < np.mean(model.links != 0) < 0.8


@pytest.mark.parametrize("container", [np.asarray, jnp.asarray])
def test_fit_learns_in_x64_mode(container, tagged):
    with jax.enable_x64():
        x, y = map(container, tagged)
        model, _ = fit_pooled(KEY, x, y, PooledConfig(max_epochs=10))
        assert granjax.micro_f1(y, predict_pooled(model, x) > 0.5) > 0.88


def test_similar_shapes_do_not_recompile_train_steps(tagged):
    x, y = tagged
    fit_pooled(KEY, x, y)
    cache_size = train_steps._cache_size()
    fit_pooled(KEY, x[:280, :11], y[:280, :3], PooledConfig(learning_rate=0.01))
    assert train_steps._cache_size() == cache_size


def test_predict_with_other_columns_reports_both_layouts(tagged):
    x, y = tagged
    model, _ = fit_pooled(KEY, x, y, PooledConfig(n_members=0))
    message = r"x has 5 features \(5 numeric\), but the model expects 12 features \(12 numeric\)"
    with pytest.raises(ValueError, match=message):
        predict_pooled(model, x[:, :5])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.ones((5, 2))}, "y must be"),
        ({"config": PooledConfig(association="cosine")}, "association must be"),
        (
            {"config": PooledConfig(n_members=0, direct_path=False)},
            "n_members=0 requires direct_path=True",
        ),
        ({"groups": np.zeros(5)}, r"groups has shape \(5,\), expected \(300,\)"),
        ({"weights": -np.ones(300)}, "not negative"),
        ({"x": Columns(categories=np.zeros((300, 2)))}, "n_categories"),
    ],
)
def test_invalid_argument_error_names_the_parameter(change, message, tagged):
    with pytest.raises(ValueError, match=message):
        fit_pooled(KEY, **{"x": tagged[0], "y": tagged[1]} | change)
