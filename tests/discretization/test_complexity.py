import numpy as np
import pytest

import granjax


@pytest.mark.parametrize(("n", "bit_count"), [(1, 3), (60, 4), (700, 33), (40, 600)])
def test_complexity_follows_the_definition(rng, n, bit_count):
    bits, y, fractions = rng.random((n, bit_count)) < 0.3, rng.integers(0, 3, n), []
    for row, label in zip(bits, y, strict=True):
        distances = (bits != row).sum(axis=1)
        nearest = distances == distances[distances > 0].min(initial=bit_count + 1)
        fractions.append(np.mean(y[nearest] != label) if nearest.any() else 0)
    assert granjax.generalization_complexity(bits, y) == pytest.approx(np.mean(fractions), abs=1e-6)


def test_truth_tables(rng):
    inputs, outputs = np.arange(16), rng.integers(0, 2, 16)
    distances, differ = np.bitwise_count(inputs[:, None] ^ inputs), outputs[:, None] != outputs
    expected = differ[distances == 1].mean() + differ[distances == 2].mean()
    assert granjax.truth_table_complexity(outputs) == pytest.approx(expected)
    assert granjax.truth_table_complexity(np.bitwise_count(inputs) % 2) == 1


def test_other_values_than_bits_are_refused():
    with pytest.raises(ValueError, match="bits must hold only 0, 1, got 0.5; discretize"):
        granjax.generalization_complexity(np.array([[0.5], [1]]), np.array([0, 1]))
