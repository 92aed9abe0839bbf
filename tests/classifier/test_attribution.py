import dataclasses

import jax
import numpy as np
import pytest
import scipy.sparse as sp

from granjax import Columns, PooledConfig, fit_pooled
from granjax.classifier.attribution import Baseline, explain_pooled
from granjax.classifier.importance import (
    compute_label_effects,
    fit_feature_statistics,
    merge_feature_statistics,
    sample_statistics_rows,
)
from granjax.classifier.model import compute_logits, compute_mean_logits
from granjax.features.columns import apply_transforms, as_columns, put_columns_on_device
from granjax.features.matrix import FeatureMatrix

CATEGORY, WORDS = slice(4, 7), slice(7, None)


@pytest.fixture(scope="module")
def fitted():
    """Label 0 has quadratic, linear, category and count terms; label 1 is an XOR of two signs."""
    rng = np.random.default_rng(0)
    numbers, categories = rng.normal(size=(1000, 4)), rng.integers(0, 3, (1000, 1))
    words = rng.random((1000, 6)) < 0.2
    score = numbers[:, 0] ** 2 - numbers[:, 1] + 2 * (categories[:, 0] == 2) - 2 * words[:, 0]
    y = np.column_stack([score > 1, numbers[:, 2] * numbers[:, 3] > 0])
    numbers[::9, 0] = np.nan
    x = as_columns(Columns(numbers, categories, sp.csr_array(words * 1.0), (3,)))
    model = fit_pooled(jax.random.key(0), x, y, PooledConfig(n_members=2))[0]
    return model, x, fit_feature_statistics(model, x)


def to_dense_contributions(explanation):
    dense, sparse = explanation.contributions
    return np.hstack([dense, sparse.todense()])


@pytest.mark.parametrize("with_baseline", [False, True])
@pytest.mark.parametrize("label", [0, 1])
def test_contributions_sum_to_logit_with_unseen_category(fitted, label, with_baseline):
    model, x, statistics = fitted
    x = x.select_rows(np.arange(300))
    x.categories[:5] = -1
    actual = explain_pooled(model, x, label, statistics.baseline if with_baseline else None)
    expected = compute_logits(model, x)[:, label]
    np.testing.assert_allclose(
        to_dense_contributions(actual).sum(axis=1) + actual.base, expected, atol=1e-4
    )


def test_linear_contribution_is_logit_minus_mean_over_column_values(fitted):
    model, x, statistics = fitted
    model = dataclasses.replace(model, network=None, variables=None)
    linear = dataclasses.replace(fitted[0], network_share=np.zeros(2, np.float32))
    actual, row = (
        to_dense_contributions(explain_pooled(model, x.select_rows([1]), 0, statistics.baseline))[
            0
        ],
        [1] * 1000,
    )
    row_logit = compute_logits(linear, x.select_rows([1]))[0, 0]
    for column in range(4):
        perturbed = x.select_rows(row)
        perturbed.numbers[:, column] = x.numbers[:, column]
        assert actual[column] == pytest.approx(
            row_logit - compute_logits(linear, perturbed)[:, 0].mean(), abs=1e-4
        )
    perturbed = dataclasses.replace(x.select_rows(row), categories=x.categories)
    expected = row_logit - compute_logits(linear, perturbed)[:, 0].mean()
    assert actual[CATEGORY].sum() == pytest.approx(expected, abs=1e-4)


def test_network_contributions_match_finite_difference_integrated_gradients(fitted):
    model, x, _ = fitted
    model = dataclasses.replace(model, links=None)
    # If only its counts differ from the baseline, a row's path is linear in the features.
    counts = sp.csr_array([[0.6, 0, 0, 0.8, 0, 0]], dtype=np.float32)
    row = dataclasses.replace(x.select_rows([1]), counts=(counts,))
    features, positions = apply_transforms(model.granules, row)
    values = np.hstack([features.dense, features.sparse.toarray()])[0]
    baseline = Baseline(
        values * (np.arange(13) < 7), fit_feature_statistics(model, row).baseline.knots
    )

    def compute_network_logits(points):
        point_features = FeatureMatrix(points, sp.csr_array((len(points), 0), dtype=np.float32))
        rows = model.inputs.transform(point_features, np.repeat(positions, len(points), axis=0))
        return (
            model.network_share[0] * compute_mean_logits(model.network, model.variables, rows)[:, 0]
        )

    change = values - baseline.features
    path = baseline.features + np.linspace(0, 1, 200, dtype=np.float32)[:, None] * change
    steps = 0.01 * np.diag(change)
    expected = [
        (compute_network_logits(path + step) - compute_network_logits(path - step)).mean() / 0.02
        for step in steps
    ]
    actual = to_dense_contributions(explain_pooled(model, row, 0, baseline))[0]
    assert abs(actual[7]) > 0.1
    np.testing.assert_allclose(actual, expected, atol=0.02)


def test_default_step_count_approximates_256_steps(fitted):
    model, x, statistics = fitted
    few, many = (
        to_dense_contributions(
            explain_pooled(model, x.select_rows(slice(200)), 1, statistics.baseline, **steps)
        )
        for steps in ({}, {"n_steps": 256})
    )
    assert abs(few - many).mean() < 0.03 * abs(many).mean()


def test_zero_counts_have_zero_contributions(fitted):
    model, x, _ = fitted
    words = to_dense_contributions(explain_pooled(model, x, 0))[:, WORDS]
    assert not words[x.counts[0].toarray() == 0].any()


def test_jitted_explanation_matches_host(fitted):
    model, x, statistics = fitted
    x = x.select_rows(slice(10))
    actual = jax.jit(explain_pooled)(model, put_columns_on_device(x), 1, statistics.baseline)
    expected = explain_pooled(model, x, 1, statistics.baseline)
    np.testing.assert_allclose(
        to_dense_contributions(actual), to_dense_contributions(expected), atol=1e-3
    )


def test_effects_have_true_signs_and_detect_nonlinearity_and_interaction(fitted):
    model, _, statistics = fitted
    first, second = compute_label_effects(model, statistics, [0, 1])
    assert first.effect[1] < -1 and first.effect[6] > 1 and first.effect[7] < -1
    assert first.importance[:2].min() > 3 * first.importance[2:4].max()
    assert second.importance[2:4].min() > 3 * np.delete(second.importance, [2, 3]).max()


def test_merged_host_statistics_match_statistics_of_all_rows(fitted):
    model, x, expected = fitted
    order = np.argsort(x.numbers[:, 1])
    halves = [fit_feature_statistics(model, x.select_rows(rows)) for rows in np.split(order, 2)]
    messages = []
    merge_feature_statistics(halves[1], lambda array: messages.append(array) or [array])
    merged = merge_feature_statistics(halves[0], lambda array: [array, messages.pop(0)])
    np.testing.assert_allclose(merged.baseline.knots, expected.baseline.knots, atol=1e-5)
    np.testing.assert_allclose(merged.nonzero_mean, expected.nonzero_mean, atol=1e-5)
    np.testing.assert_allclose(merged.quantiles[9:-9, 1], expected.quantiles[9:-9, 1], atol=0.1)


def test_statistics_rows_are_sampled_in_proportion_to_weights(fitted):
    rows = sample_statistics_rows(fitted[1], np.repeat([3.0, 1.0], 500))
    assert (rows < 500).mean() == pytest.approx(0.75, abs=0.01)
