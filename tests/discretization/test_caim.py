from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn.datasets import load_iris

import granjax


def compute_reference_cuts(column, y):
    column, y = column[~np.isnan(column)], y[~np.isnan(column)]
    values, cuts = np.unique(column), []

    def score(cuts):
        parts = [y[np.searchsorted(sorted(cuts), column) == i] for i in range(len(cuts) + 1)]
        return sum(Fraction(int(np.bincount(p).max()) ** 2, len(p)) for p in parts) / len(parts)

    while candidates := [cut for cut in (values[1:] + values[:-1]) / 2 if cut not in cuts]:
        best = max(candidates, key=lambda cut: score([*cuts, cut]))
        if score([*cuts, best]) <= score(cuts) and len(cuts) + 1 >= len(set(y)):
            break
        cuts.append(best)
    return sorted(cuts)


@given(st.integers(0, 999), st.sampled_from([2, 4]), st.sampled_from([1, 4, 30]))
def test_cuts_follow_the_definition_with_ties_missing_values_and_any_row_order(
    seed, n_classes, levels
):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, levels, (40, 3)).astype(float)
    y = np.where(
        rng.random(40) < 0.2, rng.integers(0, n_classes, 40), x[:, 0] * 3 // levels % n_classes
    ).astype(int)
    x[rng.random(x.shape) < 0.1] = np.nan
    order = rng.permutation(40)
    for column, cuts in zip(x.T, granjax.caim_cuts(x[order], y[order], n_classes), strict=True):
        assert cuts[cuts < np.inf].tolist() == compute_reference_cuts(column, y)


def test_iris_under_jit():
    cuts = jax.jit(granjax.caim_cuts, static_argnums=2)(*load_iris(return_X_y=True), 3)
    np.testing.assert_allclose(
        cuts[:, :2], [[5.55, 6.25], [2.95, 3.05], [2.45, 4.75], [0.8, 1.75]], 1e-6
    )
    assert np.isinf(cuts[:, 2:]).all()


@pytest.mark.parametrize("x64", [False, True])
def test_counts_whose_squares_overflow_int32_still_give_the_best_cut(x64, rng):
    n = 300_000
    y = (rng.random(n) < np.linspace(0.2, 0.7, n)).astype(int)
    size, ones = np.arange(1.0, n), np.cumsum(y)[:-1]
    rest = y.sum() - ones
    score = np.maximum(ones, size - ones) ** 2 / size + np.maximum(rest, n - size - rest) ** 2 / (
        n - size
    )
    with jax.enable_x64(x64):
        cuts = granjax.caim_cuts(np.arange(n, dtype=float)[:, None], y)
    assert cuts.tolist() == [[score.argmax() + 0.5]]
