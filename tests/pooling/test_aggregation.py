import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import granjax

# Pools {0, 2, 3} and {1}; column 3 passes through the first layer.
HIERARCHY = granjax.Hierarchy.from_layers(np.array([[0, 1, 2, 3], [0, 1, 0, 2], [0, 1, 0, 0]]))


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float32])
def test_aggregate_applies_to_each_pair_over_batch_dimensions(rng, dtype):
    x = jnp.asarray(rng.integers(0, 9, (2, 3, 4)), dtype)
    a, b, c, d = np.moveaxis(np.asarray(x, float), -1, 0)
    for aggregate, pool in [
        (None, (a + c) / 4 + d / 2),
        (lambda u, v: 2 * u - v, 4 * a - 2 * c - d),
    ]:
        pooled = granjax.pool_features(HIERARCHY, x, aggregate=aggregate)
        assert pooled.dtype == dtype
        np.testing.assert_array_equal(np.asarray(pooled, float), np.stack([pool, b], axis=-1))


@pytest.mark.parametrize("aggregate", [None, jnp.minimum, jnp.logical_xor])
def test_pooled_label_is_unknown_unless_known_labels_decide_it(aggregate):
    y, combine = np.array(list(itertools.product([0, 1, np.nan], repeat=4))), aggregate or max
    for row, pooled in zip(y, granjax.pool_labels(HIERARCHY, y, aggregate=aggregate), strict=True):
        completions = itertools.product(*([0, 1] if np.isnan(v) else [v] for v in row))
        outcomes = {float(combine(combine(a, c), d)) for a, _, c, d in completions}
        np.testing.assert_array_equal(
            pooled, [np.nan if len(outcomes) > 1 else min(outcomes), row[1]]
        )


def test_pool_count_is_the_same_under_jit():
    association = np.kron(np.eye(6), np.ones((2, 2)))

    def get_sizes(association):
        hierarchy = granjax.build_hierarchy(association, 1)
        return hierarchy.n_pools, hierarchy.max_pools

    assert get_sizes(association) == get_sizes(jnp.asarray(association)) == (6, 6)
    assert jax.jit(get_sizes)(association) == (6, 12)


@pytest.mark.parametrize("aggregate", [None, jnp.maximum])
def test_learnable_weights_start_at_the_plain_pooling(rng, aggregate):
    x, layer = rng.random((5, 4)), granjax.AssociationPooling(HIERARCHY, aggregate, True)
    variables = layer.init(jax.random.key(0), x)
    expected = granjax.pool_features(HIERARCHY, x, aggregate=aggregate)
    np.testing.assert_allclose(jax.jit(layer.apply)(variables, x), expected, atol=1e-6)
    gradient = jax.grad(lambda variables: layer.apply(variables, x).sum())(variables)
    assert gradient["params"]["weights"].shape == (4,) and gradient["params"]["weights"].any()


def test_paper_config_and_estimator_fit_the_same_bidirectional_network(tagged):
    estimator = granjax.PooledClassifier.from_paper(max_epochs=3).fit(*tagged)
    config = granjax.PooledConfig.from_paper(max_epochs=3)
    model, info = granjax.fit_pooled(jax.random.key(0), *tagged, config)
    assert info.config == estimator.config_
    for fitted in (model, estimator.model_):
        assert isinstance(fitted.network.module, granjax.BidirectionalNetwork)


def test_xi_warns_unless_the_association_is_gse(tagged):
    with pytest.warns(UserWarning, match='xi=0.5 has no effect with association="relevance"'):
        granjax.FeaturePooler(xi=0.5).fit(*tagged)
