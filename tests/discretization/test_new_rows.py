"""The decoder against a float64 solve, on rows that it was not fitted on.

Inverted rounding noise leaves the training error as it should be, so only such rows show it.
"""

import jax
import numpy as np
import pytest

import granjax
from granjax.discretization.elm.fitting import draw_random_units
from granjax.discretization.elm.least_squares import RTOL, compute_pseudo_inverse
from granjax.discretization.elm.reduction import reduce_rows


def compute_rmse(decoded, x):
    return np.mean((decoded - x) ** 2) ** 0.5


def assert_as_in_float64(x, new, n_units, activation, n_seeds):
    for seed in range(n_seeds):
        key = jax.random.key(seed)
        elm = granjax.fit_elm(key, x, x, n_units, units="random", activation=activation)
        hidden, new_hidden = (np.asarray(granjax.elm_encode(elm, rows), float) for rows in (x, new))
        cutoff = 1e-11 if activation == "step" else RTOL  # smooth units are rounded to float32
        decoder, _, rank, _ = np.linalg.lstsq(hidden, x, cutoff)
        expected = compute_rmse(new_hidden @ decoder, new)
        assert compute_rmse(new_hidden @ elm.decoder, new) == pytest.approx(expected, rel=0.01), (
            seed
        )
        assert elm.rank == rank, seed


@pytest.mark.parametrize(
    ("row_count", "n_distinct", "column_count", "n_units", "activation"),
    [
        pytest.param(4000, 40, 6, 100, "step", id="direct"),
        pytest.param(200, 200, 50, 200, "step", id="square"),
        pytest.param(100, 60, 6, 300, "step", id="wide"),
        pytest.param(4000, 5, 6, 30, "sigmoid", id="direct-smooth"),
        pytest.param(6000, 40, 6, 100, "step", id="gram"),
        pytest.param(9000, 5, 6, 30, "sigmoid", id="qr"),
        pytest.param(9000, 2, 6, 30, "tanh", id="qr-two-rows"),
    ],
)
def test_new_rows_have_the_float64_error(
    rng, row_count, n_distinct, column_count, n_units, activation
):
    x = rng.random((n_distinct, column_count))[np.arange(row_count) % n_distinct]
    assert_as_in_float64(x, rng.random((200, column_count)), n_units, activation, n_seeds=8)


@pytest.mark.parametrize(
    ("name", "row_count", "n_units", "n_seeds"),
    [
        ("diabetes1", 576, 200, 8),
        ("cancer1", 525, 200, 8),
        ("cancer1", 525, 527, 4),
        ("card1", 518, 641, 1),
        ("thyroid1", 5400, 538, 1),
        ("thyroid1", 4400, 1050, 1),
    ],
)
def test_new_proben1_rows_have_the_float64_error(public, name, row_count, n_units, n_seeds):
    x = public(name).x
    assert_as_in_float64(x[:row_count], x[row_count:], n_units, "step", n_seeds)


def test_the_discretizer_decodes_new_rows_as_float64_does(public):
    x, new = np.split(public("diabetes1").x, [576])
    model = granjax.ELMDiscretizer(200, units="random", random_state=1).fit(x)
    low, bits = x.min(axis=0), model.transform(new)
    expected = bits @ np.linalg.lstsq(model.transform(x).astype(float), x - low)[0] + low
    np.testing.assert_allclose(model.inverse_transform(bits), expected, atol=1e-3)


def test_the_noise_of_many_blocks_stays_far_below_the_cutoff(rng):
    x = rng.random((5, 6), np.float32)[rng.integers(5, size=4096)]
    units = draw_random_units(jax.random.key(0), 6, 16, "sigmoid")
    system = reduce_rows(units, [(x, x)] * 300, 300 * len(x), intercept=False)
    values = np.linalg.svdvals(np.asarray(system.hidden, float))
    assert values[5] < 0.3 * RTOL * values[0]


@pytest.mark.parametrize("shape", [(40, 12), (12, 40)])
@pytest.mark.parametrize("rtol", [1e-6, 1e-3, 0.1])
def test_the_cutoff_is_a_fraction_of_the_largest_singular_value(rng, shape, rtol):
    left, _, right = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    values = 7 * np.array([1, 0.5, 1.5 * rtol, 0.7 * rtol, *[0] * 8])
    hidden = (left * values @ right).astype(np.float32)
    inverse, rank = jax.jit(compute_pseudo_inverse)(hidden, rtol)
    expected = np.linalg.pinv(hidden.astype(float), rtol)
    assert rank == 3
    np.testing.assert_allclose(inverse, expected, atol=(1e-4 + 1e-7 / rtol) * abs(expected).max())


def test_units_that_are_never_on_get_no_weight():
    inverse, rank = compute_pseudo_inverse(np.zeros((5, 3), np.float32), RTOL)
    assert rank == 0 and not inverse.any()
