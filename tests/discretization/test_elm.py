import jax
import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

import granjax
from granjax.discretization.elm.prefixes import fit_prefixes

KEY = jax.random.key(0)


def compute_float64_error(hidden, targets):
    hidden = np.asarray(hidden, float)
    return np.mean((hidden @ np.linalg.lstsq(hidden, targets)[0] - targets) ** 2) ** 0.5


@pytest.mark.parametrize(
    ("rows", "columns", "n_units", "activation"),
    [
        (150, 6, 200, "step"),
        (1_000_000, 2, 24, "step"),
        (40_000, 2, 200, "step"),
        (9000, 6, 20, "tanh"),
    ],
)
def test_the_error_is_that_of_a_float64_solve(rng, rows, columns, n_units, activation):
    x = rng.random((rows, columns))
    targets = x if activation == "step" else np.sin(3 * x[:, :2])
    elm = granjax.fit_elm(KEY, x, targets, n_units, units="random", activation=activation)
    hidden = granjax.elm_encode(elm, x)
    measured = np.mean((granjax.elm_decode(elm, hidden) - targets) ** 2) ** 0.5
    assert [measured, elm.error] == pytest.approx(
        [compute_float64_error(hidden, targets)] * 2, 0.02, 1e-4
    )


def test_random_units_and_decoder_are_the_papers(rng):
    x = rng.random((150, 6))
    elm = granjax.fit_elm(KEY, x, x, 200, units="random")
    weights, biases = elm.units.weights, elm.units.biases
    assert [weights.min(), weights.max(), biases.min(), biases.max()] == pytest.approx(
        [-1, 1, 0, 1], abs=0.03
    )
    hidden = (x @ weights + biases >= 0).astype(float)
    np.testing.assert_array_equal(granjax.elm_encode(elm, x), hidden)
    np.testing.assert_allclose(elm.decoder, np.linalg.pinv(hidden, rtol=1e-9) @ x, atol=2e-3)
    assert elm.rank == np.linalg.matrix_rank(hidden) and not elm.intercept.any()


@pytest.mark.parametrize("rows", [150, 6000])
def test_the_curve_is_the_error_of_every_prefix(rng, rows):
    x = rng.random((rows, 3))
    elm = granjax.fit_elm(KEY, x, x, 60, units="random")
    hidden, curve = granjax.elm_encode(elm, x), granjax.elm_error_curve(elm, x, x, intercept=False)
    expected = [compute_float64_error(np.asarray(hidden)[:, :width], x) for width in range(1, 61)]
    np.testing.assert_allclose(curve[1:], expected, rtol=0.01)


def test_greedy_cuts_move_to_the_best_quantizer_also_under_jit():
    x = np.linspace(0, 1, 200, dtype=np.float32)[:, None]

    def fit(x):
        return granjax.fit_elm(KEY, x, x, 2)

    for elm in (fit(x), jax.jit(fit)(x)):
        assert sorted(-np.asarray(elm.units.biases)) == pytest.approx([1 / 3, 2 / 3], abs=0.03)


def test_greedy_units_predict_the_targets(rng):
    x = rng.integers(0, 8, (200, 3)).astype(float)
    elm = granjax.fit_elm(KEY, x, (x[:, 1:2] > 4) * 3.0, 10)
    assert elm.units.weights.T.tolist() == [[0, 1, 0]] and elm.error < 1e-5


def test_many_rows_are_counted_alike_in_jaxs_64_bit_mode(rng):
    x = rng.random((5000, 3), np.float32)

    def error():
        return granjax.fit_elm(np.zeros(2, np.uint32), x, x, 12, units="random").error

    with jax.enable_x64():
        wide = error()
    assert wide == pytest.approx(error(), rel=1e-3)


def test_prefix_errors_on_new_rows_are_those_of_separate_solves(rng):
    (x, new), (targets, new_targets) = rng.random((2, 80, 3)), rng.random((2, 80, 2))
    units = granjax.fit_elm(KEY, x, targets, 6).units
    hidden, new_hidden = (np.column_stack([np.ones(80), units(rows)]) for rows in (x, new))
    expected = [
        np.sum((new_hidden[:, :k] @ np.linalg.lstsq(hidden[:, :k], targets)[0] - new_targets) ** 2)
        for k in range(1, 8)
    ]
    errors = fit_prefixes(hidden, targets, new_hidden).compute_squared_errors(new_targets)
    np.testing.assert_allclose(errors, expected, rtol=1e-4)


def test_early_stopping_fits_no_units_to_noise(rng):
    x = rng.integers(0, 8, (200, 3)).astype(float)
    targets = (x[:, :1] > 4) + 0.3 * rng.normal(size=(200, 1))
    fits = (granjax.fit_elm(KEY, x, targets, 10, early_stopping=stop) for stop in (False, True))
    unstopped, stopped = (len(elm.decoder) for elm in fits)
    assert unstopped == 10 and stopped <= 2


@pytest.mark.parametrize("units", ["greedy", "quantizer", "principal_quantizer", "random"])
def test_numpy_input_and_jit_give_the_same_bits(rng, units):
    x = (rng.random((200, 2)) @ rng.random((2, 3))).astype(np.float32)

    def fit(x):
        return granjax.fit_elm(KEY, x, x, 12, units=units, max_error=0.06)

    host_elm, device_elm = fit(x), jax.jit(fit)(x)
    bits, count = granjax.elm_encode(device_elm, x), len(host_elm.decoder)
    assert isinstance(host_elm.decoder, np.ndarray) and device_elm.units.count == count
    np.testing.assert_array_equal(bits[:, :count], granjax.elm_encode(host_elm, x))
    assert not bits[:, count:].any() and (count < 12 or units == "random")


def test_blockwise_qr_under_jit_matches_the_host(rng):
    x = rng.random((3 * 4096 - 7, 3), np.float32)

    def fit(x):
        return granjax.fit_elm(KEY, x, x**2, 5, activation="tanh")

    assert jax.jit(fit)(x).error == pytest.approx(fit(x).error, rel=1e-3)


def test_auto_ridge_matches_scikit_learns_leave_one_out(rng):
    x = rng.normal(size=(80, 5))
    targets = x[:, :2] + rng.normal(size=(80, 2))
    units = granjax.fit_elm(KEY, x, targets, 30, activation="tanh").units
    elm = granjax.fit_elm(KEY, x, targets, units=units, ridge="auto")
    alphas = float(elm.ridge) * 10 ** (np.arange(-6, 7) / 3)
    expected = RidgeCV(alphas).fit(np.asarray(units(x), float), targets)
    assert expected.alpha_ == pytest.approx(elm.ridge)
    np.testing.assert_allclose(elm.decoder, expected.coef_.T, atol=1e-4)
    np.testing.assert_allclose(elm.intercept, expected.intercept_, atol=1e-4)


@pytest.mark.parametrize("is_own_target", [False, True])
def test_missing_values_are_refused(rng, is_own_target):
    x = np.where(np.eye(50, 3), np.nan, rng.random((50, 3)))
    with pytest.raises(ValueError, match="got NaN; fill"):
        granjax.fit_elm(KEY, x, x if is_own_target else x[:, :0].sum(1, keepdims=True), 4)
