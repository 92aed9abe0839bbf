import jax
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, strategies as st
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import minmax_scale

from granjax.features.columns import (
    Columns,
    apply_transforms,
    as_columns,
    fit_min_max_transforms,
    fit_transforms,
    put_columns_on_device,
)
from granjax.features.numeric import (
    apply_numeric_transform,
    find_interpolation_knots,
    fit_numeric_transform,
)


def make_edge_case_columns(rng, n):
    """Returns normal, discrete, mostly zero, constant and empty columns, with missing values."""
    normal = rng.normal(size=n)
    x = np.column_stack(
        [normal, rng.integers(0, 4, n), (normal > 1) * normal, [7] * n, [np.nan] * n]
    )
    return np.where(rng.random(x.shape) < 0.1, np.nan, x)


@given(st.integers(0, 999), st.sampled_from([1, 5, 300]), st.sampled_from([4, 16]))
def test_interpolation_matches_weighted_sum_of_segments(seed, n, n_ramps):
    rng = np.random.default_rng(seed)
    transform, x = (
        fit_numeric_transform(make_edge_case_columns(rng, n), n_ramps),
        2 * make_edge_case_columns(rng, 50),
    )
    knots, knot_weights = find_interpolation_knots(
        apply_numeric_transform(transform, x)[1], n_ramps
    )
    weights = rng.normal(size=(5, n_ramps + 1))  # the last is for a missing value
    tables = np.hstack([np.zeros((5, 1)), weights[:, :-1].cumsum(axis=1), weights[:, -1:]])
    for column, cuts in enumerate(map(np.unique, transform.cuts)):
        segments = ((x[:, column, None] - cuts[:-1]) / np.diff(cuts)).clip(0, 1)
        sums = segments @ weights[column, : len(cuts) - 1]
        expected = np.where(np.isnan(x[:, column]), weights[column, -1], sums)
        actual = (tables.ravel()[knots] * knot_weights).sum(axis=2)[:, column]
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_cuts_cover_discrete_values_and_tail_of_mostly_zero_column(rng):
    cuts = fit_numeric_transform(make_edge_case_columns(rng, 3000), 16).cuts
    assert np.unique(cuts[1]).tolist() == [0, 1, 2, 3]
    assert len(np.unique(cuts[0])) == 17 and np.sum(cuts[2] > 0) >= 8


@pytest.mark.parametrize("sentinel", [-999, 0, 999_999_999])
def test_distant_sentinel_is_treated_as_missing(sentinel, rng):
    x = np.where(rng.random((500, 1)) < 0.3, np.nan, rng.integers(1990, 2020, (500, 1)))
    with_sentinels = np.nan_to_num(x, nan=sentinel)
    actual, expected = (
        apply_numeric_transform(fit_numeric_transform(values, 8), values)
        for values in (with_sentinels, x)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_single_outlier_is_not_a_sentinel(rng):
    x = np.append(rng.uniform(0, 100, 500), 500)[:, None]
    transform = fit_numeric_transform(x, 8)
    assert np.isnan(transform.sentinels).all()


def test_tfidf_matches_scikit_learn_sublinear_tfidf(rng):
    counts = rng.poisson(0.3, (80, 30))
    x = as_columns(sp.csr_array(counts))
    actual = apply_transforms(fit_transforms(x, np.ones(80, bool), np.arange(80), 4), x)[0].sparse
    expected = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
    np.testing.assert_allclose(actual.toarray(), expected.toarray(), atol=1e-6)


def test_min_max_matches_scikit_learn_and_imputes_the_mean(rng):
    numbers, counts = make_edge_case_columns(rng, 60)[:, :4], rng.poisson(0.5, (60, 5))
    x = as_columns(Columns(numbers, counts=sp.csr_array(counts)))
    features = apply_transforms(fit_min_max_transforms(x, np.ones(60, bool)), x)[0]
    scaled = minmax_scale(numbers)
    expected = np.where(np.isnan(scaled), np.nanmean(scaled, axis=0), scaled)
    np.testing.assert_allclose(features.dense, expected, atol=1e-6)
    np.testing.assert_allclose(features.sparse.toarray(), minmax_scale(counts), atol=1e-6)


def test_device_features_match_host(rng):
    counts = sp.csr_array(rng.poisson(0.3, (90, 12))), sp.csr_array(rng.poisson(0.3, (90, 4)))
    numbers, categories = (
        make_edge_case_columns(rng, 90).astype(np.float32),
        rng.integers(-1, 5, (90, 2)),
    )
    x, input_indices = (
        as_columns(Columns(numbers, categories, counts, (3, 5))),
        rng.integers(-1, 6, 29),
    )
    weights, matrix = rng.random(29, np.float32), rng.random((29, 2), np.float32)

    def compute_outputs(x):
        features, positions = apply_transforms(
            fit_transforms(x, np.ones(90, bool), np.arange(90), 8), x
        )
        product = features.matmul(matrix)
        pooled = features.pool_columns(input_indices, weights, 6, np.array([5, 9, 70]))
        return positions, product, features.transposed_matmul(product), pooled

    for actual, expected in zip(
        jax.jit(compute_outputs)(put_columns_on_device(x)), compute_outputs(x), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)
