import jax
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize

from granjax._utils.sparse import put_csr_on_device
from granjax.classifier import linear_model
from granjax.classifier.config import PooledConfig
from granjax.features.columns import Columns, apply_transforms, as_columns, fit_transforms


def compute_reference_margins(design, signed_labels, weights, cost):
    """Returns one label's margins, from SciPy's optimizer on the explicit objective."""

    def compute_objective(w):
        slack = np.maximum(1 - signed_labels * (design @ w[1:] + w[0]), 0) * (signed_labels != 0)
        return w[1:] @ w[1:] / 2 + cost * weights @ slack**2

    w = minimize(compute_objective, np.zeros(1 + design.shape[1])).x
    return design @ w[1:] + w[0]


@pytest.mark.parametrize("backend", ["device", "host"])
@pytest.mark.parametrize("dense_cost", [0, np.inf], ids=["dense", "sparse"])
def test_linear_model_minimizes_squared_hinge_loss(backend, dense_cost, rng, monkeypatch):
    monkeypatch.setattr("granjax.features.matrix._DENSE_COSTS", (dense_cost, 0))
    for name in ("_MAX_BLOCK_CELLS", "_MIN_BLOCK_LABELS"):  # for blocks of two labels
        monkeypatch.setattr(linear_model, name, 2)
    n, values = 200, rng.integers(0, 5, (200, 1)).astype(float)
    x = as_columns(Columns(values, counts=sp.csr_array(rng.poisson(0.4, (n, 10)))))
    features, positions = apply_transforms(fit_transforms(x, np.ones(n, bool), np.arange(n), 4), x)
    counts = features.sparse.toarray()
    y = np.column_stack([values == 2, counts[:, :2] > 0.3])
    signed_labels = np.where(y, 1, -1).astype(np.int8)
    signed_labels[rng.random(signed_labels.shape) < 0.2] = 0
    weights = np.stack([np.arange(n) >= 40, np.ones(n)]) * rng.uniform(0.5, 2, n)
    config = PooledConfig(direct_cost=0.25, n_ramps=4, direct_steps=40, ramp_scale=3.0)

    def fit_model(features, positions, signed_labels, weights):
        return linear_model.fit_linear_model(
            features, positions, 0, signed_labels, weights, np.arange(40), config
        )

    if backend == "host":
        model, validation_margins = fit_model(features, positions, signed_labels, weights)
    else:
        device_features = features._replace(sparse=put_csr_on_device(features.sparse))
        model, validation_margins = jax.device_get(
            jax.jit(fit_model)(device_features, positions, signed_labels, weights)
        )

    margins = (
        linear_model.append_knot_features(features, positions, 4).matmul(model.weights) + model.bias
    )
    segments = (values - np.arange(4)).clip(0, 1) * 3.0 / 4**0.5
    design = np.hstack([features.dense, counts, segments])
    for label in range(3):
        first_stage, second_stage = (
            compute_reference_margins(design, signed_labels[:, label], w, config.direct_cost)
            for w in weights
        )
        is_known = signed_labels[:40, label] != 0
        np.testing.assert_allclose(
            validation_margins[:, label], first_stage[:40] * is_known, atol=5e-3
        )
        np.testing.assert_allclose(margins[:, label], second_stage, atol=5e-3)
