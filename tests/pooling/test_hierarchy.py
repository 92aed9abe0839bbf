import itertools

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, strategies as st
from sklearn.linear_model import Ridge

import granjax
from granjax.pooling.pairing import pair_greedily
from granjax.pooling.relevance import Relevance, compute_label_residuals


def pool_by_definition(association, max_layers, alpha, x):
    neurons = [([column], x[:, column]) for column in range(len(association))]
    for _ in range(max_layers):
        scored = [
            (-association[np.ix_(a[0], b[0])].mean(), i, j)
            for (i, a), (j, b) in itertools.combinations(enumerate(neurons), 2)
        ]
        free, merged = set(range(len(neurons))), []
        for score, i, j in sorted(scored):
            if -score >= alpha and {i, j} <= free:
                free -= {i, j}
                merged.append((neurons[i][0] + neurons[j][0], (neurons[i][1] + neurons[j][1]) / 2))
        if len(merged) + len(free) >= 3:
            neurons = sorted(merged + [neurons[i] for i in free], key=lambda neuron: min(neuron[0]))
    groups = np.empty(len(association), int)
    for pool, (members, _) in enumerate(neurons):
        groups[members] = pool
    return groups, np.column_stack([values for _, values in neurons])


@given(
    st.integers(0, 999),
    st.sampled_from([1, 3, 11, 22, 45]),
    st.sampled_from([0, 0.5, 0.75]),
    st.sampled_from([2, 512]),
)
def test_groups_and_means_follow_the_definition(seed, d, alpha, levels):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.integers(0, levels + 1, (d, d)) / levels, 1)  # few levels make ties
    association, x = upper + upper.T, rng.random((4, d))
    groups, pooled = pool_by_definition(association, 4, alpha, x)
    hierarchy = granjax.build_hierarchy(association, max_layers=4, alpha=alpha)
    np.testing.assert_array_equal(hierarchy.groups, groups)
    np.testing.assert_allclose(granjax.pool_features(hierarchy, x), pooled, atol=1e-6)


def test_a_sweep_over_alpha_traces_once_and_agrees(rng):
    association, x, traces = granjax.gse_matrix(rng.random(13) * 9), rng.random((4, 13)), []

    @jax.jit
    def pooled(alpha):
        traces.append(alpha)
        hierarchy = granjax.build_hierarchy(association, 2, alpha)
        return hierarchy.groups, granjax.pool_features(hierarchy, x)

    alphas = np.array([0, 0.8, 0.95], np.float32)
    for alpha, mapped in zip(alphas, jax.vmap(pooled)(alphas)[0], strict=True):
        groups, means = pool_by_definition(np.asarray(association), 2, alpha, x)
        np.testing.assert_array_equal([pooled(alpha)[0], mapped], [groups, groups])
        np.testing.assert_allclose(pooled(alpha)[1][:, : means.shape[1]], means, atol=1e-6)
    assert len(traces) == 1


def test_labels_pool_by_maximum_under_jit():
    hierarchy = granjax.build_hierarchy(np.kron(np.eye(3), np.ones((2, 2))), 1)
    assert jax.jit(granjax.pool_labels)(hierarchy, np.array([[1, 0, 0, 0, 1, 1]])).tolist() == [
        [1, 0, 1]
    ]


def test_factors_pair_as_their_matrix_does(rng):
    factors = rng.normal(size=(90, 5)).astype(np.float32)
    factored = granjax.build_hierarchy(granjax.FactoredAssociation(factors), 3)
    np.testing.assert_array_equal(
        factored.layers, granjax.build_hierarchy(factors @ factors.T, 3).layers
    )


def test_wide_factors_find_their_pools_block_by_block(rng):
    topics = rng.permutation(np.repeat(np.arange(40), 64))
    factors = np.eye(40)[topics] + 0.01 * rng.random((len(topics), 40))
    groups = granjax.build_hierarchy(granjax.FactoredAssociation(factors), 2).groups
    assert len(set(zip(groups, topics, strict=True))) == groups.max() + 1 == 640


def test_relevance_is_the_lesser_of_correlation_and_the_cosine_of_ridge_coefficients(tagged):
    x, y = tagged
    alpha = (8 + 10 * 12 / 300) * len(x) * x.var(axis=0).mean()
    expected = Ridge(alpha).fit(x, compute_label_residuals(2 * y - 1)).coef_.T
    actual = Relevance.fit(x, 2 * y - 1, np.zeros(12, bool)).coefficients
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    units, r = expected / np.linalg.norm(expected, axis=1, keepdims=True), np.corrcoef(x.T)
    cosines = units @ units.T
    expected = np.maximum(np.minimum(abs(r), cosines * np.sign(r)), abs(cosines) / 2)
    for function in (granjax.relevance_matrix, jax.jit(granjax.relevance_matrix)):
        np.testing.assert_allclose(function(x, y), expected, atol=1e-4)
    np.testing.assert_allclose(granjax.relevance_matrix(sp.csr_array(x), y), expected, atol=1e-4)


@pytest.mark.parametrize("d", [2, 5])
def test_equal_associations_pair_neighbours(d):
    partner = pair_greedily(np.ones((d, d)), np.ones(d, bool), 0.0)
    assert partner.tolist() == [1, 0, 3, 2, 4][:d]


@pytest.mark.parametrize("levels", [1, 3, 10_000])
def test_pairing_is_the_same_on_the_host_and_compiled(levels, rng):
    upper = np.triu(rng.integers(0, levels + 1, (150, 150)) / levels, 1).astype(np.float32)
    arguments = upper + upper.T, rng.random(150) < 0.9, np.float32(0.3)
    np.testing.assert_array_equal(jax.jit(pair_greedily)(*arguments), pair_greedily(*arguments))
