"""Runs the forms that accelerators compile on whatever device there is, against the CPU's."""

import jax
import numpy as np
import pytest
from hypothesis import given, strategies as st

import granjax
from granjax.discretization import caim, complexity
from granjax.discretization.elm import gram
from granjax.discretization.elm.fitting import draw_random_units
from granjax.estimators.bits import comparison

KEY = jax.random.key(0)


@pytest.fixture
def run_both_forms(monkeypatch):
    def run(function):
        results = []
        for form in ("cpu", "default"):
            monkeypatch.setattr(
                jax.lax, "platform_dependent", lambda *args, form=form, **forms: forms[form](*args)
            )
            jax.clear_caches()
            results.append(jax.device_get(function()))
        return results

    yield run
    jax.clear_caches()


def test_entropy_forms_agree(run_both_forms, rng):
    x = rng.integers(0, 41, (500, 70)) / 40
    np.testing.assert_allclose(*run_both_forms(lambda: granjax.covering_entropy(x)), rtol=1e-6)


def test_gram_forms_give_the_exact_counts(run_both_forms, rng, monkeypatch):
    monkeypatch.setattr(gram, "_ACCELERATOR_BLOCK_CELLS", 2048 * 12)
    x, units = rng.random((5000, 3), np.float32), draw_random_units(KEY, 3, 12)
    bits, chunk = np.asarray(units(x), int), (gram.init_counts(12, 3), x, None, len(x))
    for counts in run_both_forms(lambda: gram.add_chunk(units, chunk)):
        np.testing.assert_array_equal(counts.gram, bits.T @ bits)
        np.testing.assert_allclose(counts.cross[:, 1:-1], x.T @ bits, rtol=1e-6)


def test_complexity_forms_agree(run_both_forms, rng, monkeypatch):
    monkeypatch.setattr(complexity, "_ACCELERATOR_BLOCK_CELLS", 300 * 70)
    bits, y = rng.random((300, 45)) < 0.1, rng.integers(0, 3, 300)
    results = run_both_forms(lambda: granjax.generalization_complexity(bits, y))
    np.testing.assert_allclose(*results, rtol=1e-6)


def test_caim_forms_agree(run_both_forms, rng, monkeypatch):
    monkeypatch.setattr(caim, "_ACCELERATOR_BLOCK_CELLS", 3 * 3 * 256)
    x, y = rng.integers(0, 30, (200, 8)).astype(float), rng.integers(0, 3, 200)
    np.testing.assert_array_equal(*run_both_forms(lambda: granjax.caim_cuts(x, y)))


@given(st.lists(st.floats(), min_size=6, max_size=6), st.floats(allow_nan=False))
def test_device_comparison_matches_float64(values, threshold):
    with np.errstate(over="ignore"):
        neighbours = np.nextafter(threshold, [-np.inf, threshold, np.inf])
    x, indices = np.append(values, [*neighbours, -threshold]).reshape(5, 2), np.array([1, 0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(comparison, "is_on_accelerator", lambda: True)
        patch.setattr(comparison, "_MIN_DEVICE_CELLS", 0)
        actual = comparison.compare_columns(x, indices, np.full(2, threshold))
    np.testing.assert_array_equal(actual, x[:, indices] >= threshold)
