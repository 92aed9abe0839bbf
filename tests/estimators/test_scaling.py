import numpy as np
import pytest
from hypothesis import given, strategies as st

from granjax.estimators.bits.scaling import (
    STRONG_COMPRESSION,
    WEAK_COMPRESSION,
    Scaling,
    find_ranges,
)


def min_max(x):
    ranges = find_ranges(np.array_split(x, 2))
    return Scaling.min_max(ranges.lowest, ranges.highest - ranges.lowest, ranges.mean)


@given(st.integers(0, 999), st.sampled_from([1, 700, 5000]), st.sampled_from([1, 7, 50]))
def test_min_max_scaling_follows_its_formula(seed, n, d):
    rng = np.random.default_rng(seed)
    x = 1.7e9 + 100 * rng.random((n + 2, d))
    x[2:][rng.random((n, d)) < 0.01 * (seed % 2)] = np.nan
    scaling, low, high = min_max(x), np.nanmin(x, axis=0), np.nanmax(x, axis=0)
    filled = np.where(np.isnan(x), np.nanmean(x, axis=0), x)
    np.testing.assert_allclose(scaling(x), (filled - low) / (high - low), atol=1e-5)
    assert scaling(np.full((1, d), 1e300)).tolist() == [[1e6] * d]


@pytest.mark.parametrize("taming", [STRONG_COMPRESSION, WEAK_COMPRESSION])
def test_only_long_tails_are_tamed_and_they_come_back(rng, taming):
    x = rng.normal(size=(2000, 5))
    x[:, 1], x[:, 2], x[:, 3], x[:, 4] = x[:, 1] > 2, np.exp(2 * x[:, 2]), x[:, 3] ** 5, x[:, 4] > 0
    x[0, 4] = 9999
    scaling = min_max(x).compress_tails(x, taming)
    assert scaling.has_tails.tolist() == [False, False, True, True, True]
    assert scaling(x)[1:, 4].tolist() == x[1:, 4].tolist()
    np.testing.assert_allclose(scaling.invert(scaling(x)), x, rtol=1e-4, atol=1e-5)
