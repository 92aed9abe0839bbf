import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import granjax
from granjax import FeaturePooler, PooledClassifier


def get_pool_features(model):
    return {frozenset(names) for _, names in model.feature_pools().groupby("pool")["name"]}


@pytest.fixture
def customers(rng):
    """Seven redundant columns, two unrelated ones with signal, and two copies of noise."""
    offline, male, age, noise = *(rng.random((2, 1000)) < 0.4), *rng.normal(size=(2, 1000))
    x = pd.DataFrame({f"service{k}": offline * 1.0 for k in range(7)})
    x = x.assign(male=male, age=age, noise=noise, noise_again=noise)
    return x, (2 * offline + male + age + rng.normal(size=1000) > 1)[:, None]


@pytest.mark.parametrize("estimator_class", [PooledClassifier, FeaturePooler])
def test_only_redundant_columns_are_pooled(estimator_class, customers):
    model = estimator_class().fit(*customers)
    assert get_pool_features(model) == {frozenset(f"service{k}" for k in range(7))}
    assert model.feature_groups_.tolist() == [0] * 7 + [1, 2, 3, 4]


def test_explicit_feature_layers_pair_all_features(customers):
    assert (
        sorted(map(len, get_pool_features(FeaturePooler(feature_layers=1).fit(*customers))))
        == [1] + [2] * 5
    )


def test_correlated_columns_are_not_pooled_if_label_depends_on_difference(rng):
    start = rng.normal(size=2000)
    x = np.column_stack([start, start + 0.4 * rng.normal(size=2000)])
    assert not get_pool_features(FeaturePooler().fit(x, (x[:, 1:] > x[:, :1])))


def test_synonyms_are_pooled_without_cooccurrence(rng):
    topic, synonym = rng.integers(0, 40, 6000), rng.integers(0, 3, 6000)
    x = sp.csr_array((np.ones(6000), 3 * topic + synonym, np.arange(6001)))
    pooler = FeaturePooler().fit(x, np.eye(40)[topic])
    assert pooler.feature_groups_.tolist() == np.repeat(range(40), 3).tolist()
    assert pooler.transform(x).shape == (6000, 40)


def test_relevance_matrix_reproduces_classifier_pools(tagged):
    x, y = tagged
    association = granjax.relevance_matrix((x - x.mean(axis=0)) / x.std(axis=0), y)
    expected = granjax.build_hierarchy(association, 5, 0.85, min_pools=1).groups.tolist()
    for association_parameter in ("relevance", granjax.relevance_matrix):
        assert (
            PooledClassifier(association_parameter).fit(x, y).feature_groups_.tolist() == expected
        )
    assert expected == np.repeat(range(3), 4).tolist()


def test_pearson_pooler_needs_no_labels_and_names_outputs(tagged):
    x = pd.DataFrame(tagged[0], columns=list("abcdefghijkl"))
    pooler = FeaturePooler("pearson", feature_layers=2).fit(x)
    names = [set(name.split("+")) for name in pooler.get_feature_names_out()]
    assert names == [set("abcd"), set("efgh"), set("ijkl")]
    scaled = (x - x.min()) / (x.max() - x.min())
    expected = scaled[list("abcd")].mean(axis=1)
    np.testing.assert_allclose(pooler.transform(x)[:, 0], expected, atol=1e-6)
