import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.svm import LinearSVC

import granjax
from granjax.classifier.label_tree import levels, splitting
from granjax.classifier.label_tree.attribution import get_path_weights
from granjax.classifier.label_tree.model import encode_rows, search_beam
from granjax.classifier.linear_model import solve_squared_hinge
from granjax.features.columns import as_columns

KEY, LABEL_COUNT = np.zeros(2, np.uint32), 300


@pytest.fixture(scope="module")
def words():
    """Each row has two labels of one topic, its topic's word, and most of its labels' words."""
    rng = np.random.default_rng(0)
    topics = rng.integers(0, 10, (2500, 1))
    labels = 10 * rng.integers(0, 30, (2500, 2)) + topics
    y = np.eye(LABEL_COUNT, dtype=np.float32)[labels].max(axis=1)
    parts = y * (rng.random(y.shape) < 0.8), np.eye(10)[topics[:, 0]], rng.random((2500, 50)) < 0.05
    return sp.csr_array(np.hstack(parts)), sp.csr_array(y)


def fit_trees(x, y, **changes):
    return granjax.fit_pooled(KEY, x, y, granjax.PooledConfig(label_tree=True, **changes))


@pytest.fixture(scope="module")
def model(words):
    return fit_trees(words[0][:2000], words[1][:2000])[0]


def test_solver_matches_liblinear(rng):
    x, signs = rng.normal(size=(60, 5)).astype(np.float32), rng.choice([-1, 1], (60, 1))
    expected = LinearSVC(C=0.5, fit_intercept=False, tol=1e-8).fit(x, signs[:, 0]).coef_.T
    for matrix in (x, sp.csr_array(x)):
        actual = solve_squared_hinge(matrix, signs, np.ones(60, np.float32), 0.0, 30)
        np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_gram_and_merged_forms_give_the_plain_solution(rng, monkeypatch):
    features = sp.random_array((40, 300), density=0.03, rng=rng, dtype=np.float32)
    x = sp.hstack([features, np.ones((40, 1), np.float32)], format="csr")
    signs, costs = rng.choice([-1, 0, 1], (40, 3)), np.ones(40, np.float32)
    expected = solve_squared_hinge(x, signs, costs, -0.9, 60)
    monkeypatch.setattr(levels, "_MIN_STEPS", 60)
    for max_gram_rows in (0, 100):
        monkeypatch.setattr(levels, "_MAX_GRAM_ROWS", max_gram_rows)
        pool = levels.fit_pool_model(x, signs, costs, min_weight=1e-6)
        actual = np.zeros((300, 3))
        actual[np.repeat(pool.features, pool.weight_counts), pool.child_indices] = pool.weights
        np.testing.assert_allclose(actual, expected[:-1], atol=5e-3)
        np.testing.assert_allclose(pool.biases, expected[-1] - 0.9, atol=5e-3)


@pytest.mark.parametrize("label_count", [1, 64, 65, 5000])
def test_pools_are_balanced_even_without_features(label_count, rng):
    hierarchy = splitting.split_labels(sp.csr_array((label_count, 3), dtype=np.float32), rng)
    sizes = np.bincount(hierarchy.layers[min(1, len(hierarchy.layers) - 1)])
    assert np.ptp(sizes) <= 1 and sizes.max() <= splitting.MAX_CHILDREN >= hierarchy.n_pools


def test_pools_follow_topics(rng):
    topics = rng.permutation(np.repeat(np.arange(4), 64))
    vectors = sp.csr_array(
        np.array([[3, 1, 0, 0], [3, 0, 1, 0], [0, 0, 0, 3], [0, 1, 1, 3]], "f")[topics]
    )
    assert len(set(zip(splitting.split_labels(vectors, rng).groups, topics, strict=True))) == 4


def test_probabilities_rank_well_and_are_calibrated(words, model):
    y, probabilities = words[1][2000:].toarray(), granjax.predict_pooled(model, words[0][2000:])
    assert granjax.precision_at_k(y, probabilities) > 0.9
    assert probabilities.sum() == pytest.approx(y.sum(), rel=0.15)


@pytest.mark.parametrize("max_rows", [0, 10], ids=["table", "binary_search"])
def test_beam_margins_match_dense_products(words, model, monkeypatch, max_rows):
    monkeypatch.setattr(levels, "_MAX_SEARCHED_ROWS", max_rows)
    x = encode_rows(model.granules, model.feature_scales, as_columns(words[0][2000:2010]))
    roots = np.tile(np.arange(model.tree_count), (10, 1))
    labels, _, margins = search_beam(model.levels, x, roots, 3)
    for (row, tree, rank), label in np.ndenumerate(labels):
        weights, biases = get_path_weights(model, label)
        expected = (x[[row]].toarray()[0] @ weights + biases)[-model.tree_count :]
        assert margins[row, tree, rank] == pytest.approx(expected[tree], abs=1e-4)


def test_unknown_labels_are_not_negatives(words):
    x, y = words[0][:2000], words[1][:2000].toarray()
    probabilities = []
    for value in (0, np.nan):
        y[:1400, 0] = value
        model = fit_trees(x, sp.csr_array(y), n_members=1)[0]
        probabilities.append(granjax.predict_pooled(model, x[x[:, 0].toarray() > 0])[:, 0].mean())
    assert probabilities[1] > probabilities[0] + 0.15


def test_parameter_budget_is_kept_or_refused(words):
    assert 1500 < fit_trees(*words, max_parameters=2000)[0].parameter_count <= 2000
    with pytest.raises(ValueError, match="max_parameters must be at least 313"):
        fit_trees(*words, max_parameters=100)
