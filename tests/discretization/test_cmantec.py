import jax
import numpy as np
import pytest

import granjax

KEY = jax.random.key(0)


@pytest.mark.parametrize("n", range(2, 7))
def test_parity_takes_at_most_one_unit_more_than_it_has_bits(n):
    x = np.arange(2**n)[:, None] >> np.arange(n) & 1
    y, options = x.sum(axis=1) % 2, granjax.CMantecOptions(0.01, 10_000, np.inf)
    model = granjax.fit_cmantec(KEY, x, y, options)
    np.testing.assert_array_equal(granjax.cmantec_predict(model, x), y)
    assert model.converged and model.n_units <= n + 1


def test_contradictory_rows_end_at_the_cap():
    options = granjax.CMantecOptions(0.0, 50, np.inf)
    model = granjax.fit_cmantec(KEY, np.ones((2, 1)), np.array([0, 1]), options)
    assert model.n_units == 32 and not model.converged


def test_the_filter_drops_noise_and_the_prediction_is_the_majority(rng):
    x = rng.random((250, 40))
    y = x[:, 0] > 0.5
    noisy = y ^ (np.arange(250) < 12)
    model = granjax.fit_cmantec(KEY, x, noisy)
    votes = (x @ model.weights[: model.n_units].T + model.biases[: model.n_units] >= 0).sum(axis=1)
    np.testing.assert_array_equal(granjax.cmantec_predict(model, x), 2 * votes >= model.n_units)
    assert model.converged and np.mean(granjax.cmantec_predict(model, x) == y) > 0.9


def test_folds_map_and_never_see_their_test_rows(rng):
    x = rng.random((90, 2))
    y, folds = x[:, 0] > x[:, 1], np.arange(90) % 3 != np.arange(3)[:, None]
    spoiled = np.where(folds, y, ~y)
    models = jax.vmap(lambda y, rows: granjax.fit_cmantec(KEY, x, y, rows=rows))(spoiled, folds)
    predicted = jax.vmap(granjax.cmantec_predict, (0, None))(models, x)
    assert np.mean((predicted == y)[~folds]) > 0.9
