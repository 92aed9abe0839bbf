import jax
import numpy as np
import pytest
from hypothesis import given, strategies as st

import granjax


def compute_reference_entropy(column, xi):
    n = len(column)
    classes = {tuple(np.abs(column - value) <= 1 - xi + 1e-6) for value in column}
    return -sum(sum(members) / n * np.log2(sum(members) / n) for members in classes)


@given(st.integers(0, 999), st.sampled_from([0.0, 0.5, 0.85, 1.0]), st.sampled_from([1, 20, 997]))
def test_covering_entropy_follows_the_definition_in_any_row_order(seed, xi, levels):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, levels + 1, (40, 3)) / levels
    entropies = granjax.covering_entropy(x, xi)
    np.testing.assert_allclose(
        entropies, [compute_reference_entropy(c, xi) for c in x.T], 1e-5, 1e-6
    )
    np.testing.assert_array_equal(entropies, granjax.covering_entropy(rng.permutation(x), xi))


def test_blocks_of_columns_give_each_column_its_own_entropy(rng):
    x = rng.integers(0, 50, (120_000, 5)) % np.array([2, 3, 5, 10, 50]) / 50
    np.testing.assert_allclose(granjax.covering_entropy(x, 1.0), np.log2([2, 3, 5, 10, 50]), 1e-3)


def test_covering_of_the_worked_example():
    assert granjax.similarity_covering(np.array([0, 0.1, 0.2, 1])).sum(1).tolist() == [2, 3, 2, 1]


def test_entropy_maps_over_xi(rng):
    x, xis = rng.random((30, 2)), np.array([0.6, 0.9])
    mapped = jax.vmap(granjax.covering_entropy, (None, 0))(x, xis)
    np.testing.assert_allclose(
        mapped, [[compute_reference_entropy(c, xi) for c in x.T] for xi in xis], 1e-5
    )


def test_partition_entropy_and_gse():
    entropies = granjax.partition_entropy(np.array([[0, 1, 1], [0, 0, 0], [0, 1, 0], [0, 0, 0]]))
    np.testing.assert_allclose(entropies, [0, 1, 0.811278], atol=1e-6)
    assert granjax.gse_matrix(entropies)[1].tolist() == pytest.approx([0.5, 1, 1.811278 / 2])


def test_pearson_is_absolute_and_zero_for_a_constant(rng):
    x = np.column_stack([rng.normal(size=(50, 3)), np.full(50, 0.1)])
    matrix = np.asarray(granjax.pearson_matrix(x))
    np.testing.assert_allclose(matrix[:3, :3], np.abs(np.corrcoef(x[:, :3].T)), atol=1e-5)
    assert not matrix[3].any()


@pytest.mark.parametrize("convert", [np.asarray, jax.numpy.asarray])
@pytest.mark.parametrize(
    ("value", "xi", "message"),
    [(7.0, 0.85, r"x must be in \[0, 1\], got 0 to 7"), (np.nan, 0.85, "got NaN"), (1.0, 85, "xi")],
)
def test_input_outside_the_domain_is_refused(convert, value, xi, message):
    with pytest.raises(ValueError, match=message):
        granjax.covering_entropy(convert([[0.0], [value]]), xi)


def test_partition_entropy_leaves_out_unknown_labels():
    assert granjax.partition_entropy(np.array([[1], [-1], [np.nan]])).tolist() == [1]
