import jax
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

import granjax
from granjax.classifier.model import count_parameters
from granjax.classifier.vector_head import fit_vector_heads
from granjax.features.columns import Columns
from granjax.features.vectors import apply_vector_transform, fit_vector_transform

SEED = np.zeros(1, np.uint32)
LINEAR = granjax.PooledConfig(n_members=0)


def fit_head(x, y, weights, feature_count):
    transform = fit_vector_transform(x, weights > 0)
    [(head, means)] = fit_vector_heads(SEED, transform, x, 2 * y - 1, [weights], feature_count)
    return transform, head, means


@pytest.mark.parametrize("feature_count", [40, 200])
def test_primal_and_dual_heads_match_scikit_learn(rng, feature_count):
    x, weights = rng.normal(size=(100, 8)).astype(np.float32), rng.random(100, np.float32)
    y = (x[:, :2] > 0.5).astype(np.int8)
    transform, head, means = fit_head(x, y, weights, feature_count)
    features = head.compute_features(transform, x)
    expected = Ridge(alpha=2).fit(features, y, weights).predict(features)
    np.testing.assert_allclose(features @ head.coefficients + means, expected, atol=1e-4)


def test_random_features_approximate_gaussian_kernel(rng):
    x = rng.normal(size=(30, 8)).astype(np.float32)
    transform, head, _ = fit_head(x, x[:, :1] > 0, np.ones(30, np.float32), 8 + 2048)
    features = (head.compute_features(transform, x) + head.feature_mean)[:, 8:]
    expected = rbf_kernel(apply_vector_transform(transform, x), gamma=0.5)
    np.testing.assert_allclose(features @ features.T, expected, atol=0.08)


@pytest.mark.parametrize("unit", [1e-25, 1.0, 1e25])
def test_transform_has_unit_variance_at_any_scale(rng, unit):
    x = (unit * (5 + rng.normal(size=(200, 9)) * [0, 1, 1, 1, 1, 1, 1, 1, 999])).astype(np.float32)
    variances = apply_vector_transform(fit_vector_transform(x, np.ones(200, bool)), x).var(axis=0)
    assert variances.sum() == pytest.approx(1, abs=1e-3)
    assert variances[0] == 0 and variances.max() < 0.5


def test_blend_learns_nonlinear_block_and_ignores_noise_block(rng):
    signal, noise, numbers = (rng.normal(size=(900, size)) for size in (3, 50, 1))
    y = np.column_stack([np.linalg.norm(signal, axis=1) > 1.5, numbers > 0])
    x = Columns(numbers, vectors=(signal, noise))
    model, _ = granjax.fit_pooled(jax.random.key(0), x.select_rows(slice(600)), y[:600], LINEAR)
    probabilities = granjax.predict_pooled(model, x)[600:]
    assert granjax.roc_auc(y[600:], probabilities) > 0.95
    useful, useless = (head.importance[0] for head in model.vector_heads)
    assert useless < useful / 3
    with pytest.raises(ValueError, match=r"vectors of sizes \[3\], but the model expects"):
        granjax.predict_pooled(model, Columns(numbers, vectors=signal))


def test_jitted_fit_matches_host_fit_within_budget(tagged):
    x, y = Columns(tagged[0][:, :1], vectors=tagged[0]), tagged[1]
    config, key = LINEAR.replace(max_parameters=400), jax.random.key(0)

    def fit_predict(x, y):
        model, _ = granjax.fit_pooled(key, x, y, config)
        return model, granjax.predict_pooled(model, x)

    model, expected = fit_predict(x, y)
    assert 200 < count_parameters(model) <= 400
    np.testing.assert_allclose(jax.jit(fit_predict)(x, y)[1], expected, atol=5e-3)
