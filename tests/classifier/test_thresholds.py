import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import f1_score

from granjax.classifier.thresholds import fit_f1_threshold, fit_macro_thresholds, select_top_k


@pytest.fixture
def validation_cells(rng):
    """Calibrated probabilities of a frequent label, a rare one, and one with no positives."""
    p = jax.nn.sigmoid(1.5 * rng.normal(size=(6000, 3)) + np.array([0, -5, -20]))
    p = np.asarray(p)
    return p, rng.random(p.shape) < p, np.ones(p.shape, np.float32)


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
@pytest.mark.parametrize("k", [1, 3, 7])
def test_top_k_matches_prefix_of_stable_sort(array, k, rng):
    p = rng.integers(0, 4, (50, 7)).astype(np.float32)
    labels, values = select_top_k(array(p), k)
    assert labels.tolist() == [sorted(range(7), key=lambda j: -row[j])[:k] for row in p]
    assert values.tolist() == [sorted(row, reverse=True)[:k] for row in p.tolist()]


def test_macro_thresholds_are_near_optimal_per_label(validation_cells):
    p, y_true, _ = validation_cells
    thresholds = fit_macro_thresholds(*validation_cells, fit_f1_threshold(*validation_cells))
    for j in (0, 1):
        best_f1 = max(f1_score(y_true[:, j], p[:, j] >= t) for t in np.linspace(0.02, 0.6, 30))
        assert f1_score(y_true[:, j], p[:, j] >= thresholds[j]) > best_f1 - 0.03
    assert thresholds[1] < thresholds[0] / 2


def test_label_without_positives_gets_the_global_threshold(validation_cells):
    assert fit_macro_thresholds(*validation_cells, 0.3)[2] == pytest.approx(0.3, abs=0.001)


def test_overestimated_small_probabilities_stay_below_macro_thresholds(rng):
    p = rng.uniform(0.01, 0.03, (1500, 200)).astype(np.float32)
    y_true = rng.random(p.shape) < p / 20
    assert (p >= fit_macro_thresholds(p, y_true, np.ones_like(p), 0.3)).mean() < 0.001


def test_unknown_cells_do_not_change_macro_thresholds(validation_cells):
    p, y_true, weights = validation_cells
    weights[3000:] = 0
    expected = fit_macro_thresholds(p[:3000], y_true[:3000], weights[:3000], 0.3)
    np.testing.assert_allclose(fit_macro_thresholds(p, y_true, weights, 0.3), expected, atol=1e-6)


def test_jitted_macro_thresholds_match_host(validation_cells):
    np.testing.assert_allclose(
        jax.jit(fit_macro_thresholds)(*validation_cells, 0.3),
        fit_macro_thresholds(*validation_cells, 0.3),
        atol=1e-4,
    )
