import itertools

import numpy as np
import pytest
from hypothesis import given, strategies as st

import granjax
from granjax.estimators.bits.selection import select_coding_units


def fit_thresholds(x, count):
    return -granjax.fit_elm(np.zeros(2, np.uint32), x, x, count, units="quantizer").units.biases


def compute_squared_error(values, cuts):
    intervals = np.searchsorted(np.sort(cuts), values)
    return sum(np.var(values[intervals == k]) * np.sum(intervals == k) for k in set(intervals))


@given(st.lists(st.integers(0, 12), min_size=4, max_size=20, unique=True), st.integers(1, 3))
def test_cuts_match_exhaustive_search(values, count):
    values = np.array(values) / 12
    cuts = fit_thresholds(values[:, None], count)
    choices = itertools.combinations(np.sort(values)[:-1] + 0.01, count)
    best = min(compute_squared_error(values, choice) for choice in choices)
    assert compute_squared_error(values, cuts) == pytest.approx(best, abs=1e-9)


def test_binary_column_gets_one_bit_and_constant_column_none(rng):
    x = np.column_stack([rng.random(200), rng.random(200) < 0.02, np.zeros(200)])
    units = select_coding_units(x.astype(np.float32), 30, np.ones(3, bool), 0.0)
    assert np.count_nonzero(units.weights, axis=1).tolist() == [29, 1, 0]


def test_rows_marked_by_an_indicator_get_no_cut():
    x = np.array([[0, 1]] * 10 + [[0.8, 0], [0.9, 0]] * 10)
    assert sorted(fit_thresholds(x, 5)) == pytest.approx([0.5, 0.85])
