"""The blend weights of the network and the linear model, fitted on the validation rows.

The blend is a logistic regression with six coefficients, so it also calibrates the probabilities.
"""

from typing import NamedTuple

import numpy as np

from granjax._utils.arrays import Array, Scalar, get_namespace, matmul, sigmoid

_NEWTON_STEPS, _REWEIGHTING_STEP = 8, 4
# From `_REWEIGHTING_STEP` on, cells below this probability are down-weighted. They are the
# majority, and would make the slopes too steep for the cells that decide ranks and predictions.
_FULL_WEIGHT_PROBABILITY = 0.1
# Of the Gaussian prior around the initial network weight, linear weight and offset.
_PRIOR_PRECISION = np.array([30, 5, 1], np.float32)
_MAX_STEP_SIZE = 2.0
TAIL_LOGIT = float(np.log(_FULL_WEIGHT_PROBABILITY / (1 - _FULL_WEIGHT_PROBABILITY)))
_TAIL_PRIOR_PRECISION, _MAX_TAIL_STEEPNESS = 30.0, 2.0
# With this many positive rows for a typical label, the network starts at half its blend weight.
_HALF_WEIGHT_SUPPORT = 20.0
_LINEAR_WEIGHT_FACTOR = 4.0  # how much the linear model's weight grows as the network's vanishes


class Blend(NamedTuple):
    """Each field is `[q]`."""

    network_weight: Array
    linear_weight: Array
    offset: Array

    def compute_logits(self, network_logits: Array, margins: Array) -> Array:
        return self.network_weight * network_logits + self.linear_weight * margins + self.offset


def compute_initial_blend(network_weight: Scalar, linear_weight: Scalar, positives: Array) -> Array:
    """Returns the `[3]` prior mean, which relies on the linear model if `[q]` `positives` are few.

    A network learns little more than the frequencies of labels that have a handful of rows.
    """
    xp = get_namespace(network_weight, linear_weight, positives)
    support = xp.exp(xp.average(xp.log(positives + 1e-9), weights=positives + 1e-9))
    scarcity = _HALF_WEIGHT_SUPPORT / (support + _HALF_WEIGHT_SUPPORT)
    linear_factor = 1 + (_LINEAR_WEIGHT_FACTOR - 1) * scarcity
    return xp.asarray(
        [network_weight * (1 - scarcity), linear_weight * linear_factor, 0], np.float32
    )


def steepen_tail(logits: Array, steepness: Scalar) -> Array:
    """Lowers logits below `TAIL_LOGIT` in proportion to their distance from it. Keeps the order."""
    return logits + steepness * get_namespace(logits, steepness).minimum(logits - TAIL_LOGIT, 0)


def fit_tail_steepness(logits: Array, y_true: Array, weights: Array) -> Array:
    """Calibrates the small probabilities, which `fit_blend` down-weights, on validation cells."""
    xp = get_namespace(logits, y_true, weights)
    distances, steepness = xp.minimum(logits - TAIL_LOGIT, 0), xp.zeros((), np.float32)
    for _ in range(_NEWTON_STEPS):
        p = sigmoid(logits + steepness * distances)
        gradient = (weights * (p - y_true) * distances).sum() + _TAIL_PRIOR_PRECISION * steepness
        curvature = (weights * p * (1 - p) * distances**2).sum() + _TAIL_PRIOR_PRECISION
        steepness = xp.clip(steepness - gradient / curvature, 0, _MAX_TAIL_STEEPNESS)
    return xp.asarray(steepness, np.float32)


def fit_blend(
    logits: Array, margins: Array, y_true: Array, weights: Array, supports: Array, initial: Array
) -> Blend:
    """Fits `[h, q]` validation cells, from the `[3]` `initial` blend weights and offset.

    All three are linear in the logarithm of a label's support, since the network helps frequent
    labels and harms rare ones. `supports` `[q]` is n·p·(1 − p), so it is small for p near 1 too.
    """
    xp, log_support = (
        get_namespace(logits, margins, initial),
        get_namespace(supports).log1p(supports),
    )
    log_support = (log_support - xp.average(log_support, weights=supports + 1)) / 2
    label_basis = xp.stack([xp.ones_like(log_support), log_support]).astype(np.float32)  # [2, q]
    basis_products = (label_basis[:, None] * label_basis).reshape(4, -1)
    terms = xp.stack([logits, margins, xp.ones_like(logits)]).transpose(2, 0, 1).copy()  # [q, 3, h]
    y_true, weights = y_true.T[:, None].copy(), weights.T[:, None].copy()
    prior_mean = xp.stack([initial, xp.zeros_like(initial)]).astype(np.float32)  # [2, 3]
    coefficients, precision = prior_mean, np.tile(_PRIOR_PRECISION, 2)
    for step in range(_NEWTON_STEPS):
        p = sigmoid(matmul(matmul(label_basis.T, coefficients)[:, None], terms))
        if step == _REWEIGHTING_STEP:
            weights = weights * xp.minimum(p / _FULL_WEIGHT_PROBABILITY, 1)
        gradient = matmul(label_basis, matmul(weights * (p - y_true), terms.mT)[:, 0]).ravel()
        gradient += precision * (coefficients - prior_mean).ravel()
        label_hessians = matmul(terms * (weights * p * (1 - p)), terms.mT)
        hessian = matmul(basis_products, label_hessians.reshape(-1, 9))
        hessian = hessian.reshape(2, 2, 3, 3).transpose(0, 2, 1, 3).reshape(6, 6)
        update = xp.linalg.solve(hessian + np.diag(precision), gradient).reshape(2, 3)
        coefficients = coefficients - update / xp.maximum(abs(update).max() / _MAX_STEP_SIZE, 1)
    return Blend(*matmul(coefficients.T, label_basis))
