import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit

import granjax
from granjax.classifier.calibration import fit_blend, fit_tail_steepness
from granjax.classifier.thresholds import apply_thresholds, fit_f1_threshold


def test_blend_recovers_support_dependent_weights_and_ignores_zero_weight_cells(rng):
    logits, margins = rng.normal(size=(2, 30_000, 3)).astype(np.float32)
    network_weights = np.array([0.2, 0.6, 1.0])
    weights = (rng.random(logits.shape) < 0.7).astype(np.float32)
    y_true = rng.random(logits.shape) < expit(network_weights * logits + 3 * margins - 1)
    supports, initial = np.array([9.0, 99, 999]), np.array([0.7, 1, 0])
    blend = fit_blend(logits, margins, y_true | (weights == 0), weights, supports, initial)
    np.testing.assert_allclose(blend, [network_weights, [3] * 3, [-1] * 3], atol=0.1)


def test_f1_threshold_is_near_optimal_for_calibrated_probabilities(rng):
    p = rng.beta(0.2, 3, (4000, 10))
    y = rng.random(p.shape) < p
    best_f1 = max(granjax.micro_f1(y, p >= t) for t in np.linspace(0.01, 0.6, 60))
    threshold = fit_f1_threshold(p, y, np.ones(p.shape))
    assert granjax.micro_f1(y, apply_thresholds(p, threshold)) == pytest.approx(best_f1, abs=0.01)
    assert apply_thresholds(p, 2.0, at_least_one=True).sum(axis=1).tolist() == [1] * 4000


def test_tail_steepness_is_recovered(rng):
    logits = rng.uniform(-6, 1, (4000, 50)).astype(np.float32)
    true_logits = logits + 0.8 * np.minimum(logits - np.log(1 / 9), 0)
    y_true = rng.random(logits.shape) < 1 / (1 + np.exp(-true_logits))
    assert abs(fit_tail_steepness(logits, y_true, np.ones_like(logits)) - 0.8) < 0.1


def test_few_rows_with_many_tags_rank_nearly_as_the_linear_model_does(rng):
    frequencies = 1 / np.arange(1, 151)
    y = (rng.random((700, 150)) < 0.3 * frequencies).astype(np.float32)
    x = sp.csr_array(np.hstack([y * (rng.random(y.shape) < 0.7), rng.random((700, 400)) < 0.02]))

    def compute_lrap(**changes):
        config = granjax.PooledConfig(**changes)
        model, _ = granjax.fit_pooled(np.zeros(2, np.uint32), x[:200], y[:200], config)
        return granjax.lrap(y[200:], granjax.predict_pooled(model, x[200:]))

    assert compute_lrap() > compute_lrap(n_members=0) - 0.01
