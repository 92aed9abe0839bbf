"""Solving Hβ = T in float32 (Carneros et al. 2012, Eqs. 2 and 3).

A plain float32 SVD or QR can turn a zero singular value into a few millionths of the largest, σ₁.
A nearly square H has true ones as small, so no cutoff separates the two. The noise is proportional
to σ₁, so the large singular values are shrunk before factorizing, and restored afterwards.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from granjax._utils.arrays import Array, Scalar, matmul

# pinv's default cutoff grows with the rows, and by a million rows it discards everything.
RTOL = 1e-6
# More would gain little: the triangular solve that shrinks H has rounding errors of its own.
_SHRINKAGE = 32
_POWER_ITERATIONS = 16
_TINY = 1e-30
# Without a ridge of this fraction of its norm, a dependent unit would seem to lower the error.
_PREFIX_RIDGE, _MIN_PREFIX_RIDGE = 3e-5, 1e-12
_RIDGE_CANDIDATES = np.logspace(-8, 1, 28, dtype=np.float32)  # in units of σ₁²
# Closer to 1, float32 cannot resolve a leverage, and the leave-one-out error is noise.
_MAX_LEVERAGE = 1 - 1e-3


class LeastSquaresSystem(NamedTuple):
    """Any number of rows in few: ‖Hβ − T‖² = ‖hidden·β − targets‖² + residual, for every β."""

    hidden: Array  # [rows, units]
    targets: Array  # [rows, outputs]
    residual: Array


def _estimate_largest_eigenvalue(gram: jax.Array) -> jax.Array:
    def iterate(_: jax.Array, vector: jax.Array) -> jax.Array:
        return matmul(gram, vector / jnp.maximum(jnp.linalg.norm(vector), _TINY))

    initial = gram[jnp.argmax(jnp.diagonal(gram))]
    return jnp.linalg.norm(jax.lax.fori_loop(0, _POWER_ITERATIONS, iterate, initial))


def _shrink_spectrum(hidden: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns HL⁻ᵀ and L, where LLᵀ = I + HᵀH/c² and c = σ₁ / `_SHRINKAGE`.

    Each singular value σ becomes σ/√(1 + σ²/c²): about c if large, and unchanged if small.
    """
    gram: jax.Array = matmul(hidden.T, hidden)
    gram = _SHRINKAGE**2 * (gram / jnp.maximum(_estimate_largest_eigenvalue(gram), _TINY))
    factor = jnp.linalg.cholesky(jnp.eye(len(gram), dtype=gram.dtype) + gram)
    return solve_triangular(factor, hidden.T, lower=True).T, factor


def compute_pseudo_inverse(hidden: jax.Array, rtol: Scalar) -> tuple[jax.Array, jax.Array]:
    """Returns H† = L⁻ᵀ(HL⁻ᵀ)† and its rank, without singular values below `rtol` × σ₁."""
    if hidden.shape[0] < hidden.shape[1]:  # so that L is as large as the shorter side
        inverse, rank = compute_pseudo_inverse(hidden.T, rtol)
        return inverse.T, rank
    shrunk, factor = _shrink_spectrum(hidden)
    shrunk_rtol = rtol * jnp.sqrt((1 + _SHRINKAGE**2) / (1 + (_SHRINKAGE * rtol) ** 2))
    inverse = jnp.linalg.pinv(shrunk, rtol=shrunk_rtol)
    rank = jnp.round(jnp.sum(inverse.T * shrunk)).astype(jnp.int32)
    return solve_triangular(factor, inverse, lower=True, trans="T"), rank


def _compute_qr(hidden: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns Q with orthonormal columns and upper triangular R, where H = QR."""
    shrunk, factor = _shrink_spectrum(hidden)
    q, r = jnp.linalg.qr(shrunk)
    return q, matmul(r, factor.T)


@jax.jit
def merge_systems(*systems: LeastSquaresSystem) -> LeastSquaresSystem:
    """Returns the system of all their rows, reduced by QR to at most one row for each unit."""
    hiddens, all_targets, residuals = zip(*systems, strict=True)
    targets, (q, r) = jnp.vstack(all_targets), _compute_qr(jnp.vstack(hiddens))
    projected: jax.Array = matmul(q.T, targets)
    return LeastSquaresSystem(
        r, projected, sum(residuals) + jnp.sum((targets - matmul(q, projected)) ** 2)
    )


@jax.jit
def solve_system(
    system: LeastSquaresSystem, rtol: Scalar = RTOL
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns β = H†T (Eq. 3), the rank above the cutoff, and the sum of squared errors."""
    hidden, targets, residual = system
    with jax.default_matmul_precision("highest"):
        inverse, rank = compute_pseudo_inverse(hidden, rtol)
        beta = inverse @ targets
        beta += inverse @ (targets - hidden @ beta)  # one step of iterative refinement
        return beta, rank, residual + jnp.sum((targets - hidden @ beta) ** 2)


@jax.jit
def compute_prefix_squared_errors(system: LeastSquaresSystem) -> jax.Array:
    """Returns `[units + 1]`: the sum of squared errors with the first 0, 1, 2, ... units."""
    hidden, targets, residual = system
    unit_count = hidden.shape[1]
    ridge = jnp.diag(_PREFIX_RIDGE * jnp.linalg.norm(hidden, axis=0) + _MIN_PREFIX_RIDGE)
    padding = jnp.zeros((unit_count, targets.shape[1]), targets.dtype)
    r = jnp.linalg.qr(jnp.block([[hidden, targets], [ridge, padding]]), mode="r")
    energy = jnp.sum(r[:, unit_count:] ** 2, axis=1)
    return residual + jax.lax.cumsum(energy, reverse=True)[: unit_count + 1]


@jax.jit(static_argnames="intercept")
@jax.default_matmul_precision("highest")
def solve_ridge(
    system: LeastSquaresSystem,
    ridge: Scalar | None,
    sample: tuple[Array, Array] | None,
    intercept: bool,
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """Minimizes ‖Hβ − T‖² + ridge·‖β‖² by one SVD. An intercept, column 0, has no penalty.

    Args:
      system: of all rows.
      ridge: the penalty, or None to take the one with the least leave-one-out error on `sample`.
      sample: the hidden values, with the intercept's, and the targets of some of the rows.
      intercept: whether the system has one.

    Returns:
      As `solve_system`, and the penalty.
    """
    hidden, targets, residual = system
    ones = hidden[:, 0] * intercept
    inverse_count = 1 / (ones @ ones) if intercept else 0.0
    means, target_means = ones @ hidden * inverse_count, ones @ targets * inverse_count
    u, s, vt = jnp.linalg.svd(hidden - jnp.outer(ones, means), full_matrices=False)
    s = jnp.where(s > RTOL * s[0], s, 0)
    cross = s[:, None] * (u.T @ (targets - jnp.outer(ones, target_means)))

    def invert_spectrum(penalty: Scalar) -> jax.Array:
        return jnp.where(s > 0, 1 / (s**2 + penalty), 0)

    if ridge is None:
        assert sample is not None
        scores, centred = (sample[0] - means) @ vt.T, sample[1] - target_means

        def compute_leave_one_out_error(penalty: jax.Array) -> jax.Array:
            scaled = scores * invert_spectrum(penalty)
            leverage = inverse_count + jnp.sum(scaled * scores, axis=1, keepdims=True)
            error = jnp.sum(((centred - scaled @ cross) / (1 - leverage)) ** 2)
            return jnp.where(leverage.max() < _MAX_LEVERAGE, error, jnp.inf)

        penalties = s[0] ** 2 * _RIDGE_CANDIDATES[::-1]  # a tie goes to the largest
        ridge = penalties[jax.lax.map(compute_leave_one_out_error, penalties).argmin()]
    beta = vt.T @ (invert_spectrum(ridge)[:, None] * cross)
    if intercept:
        beta = beta.at[0].set(target_means - means[1:] @ beta[1:])
    squared_error = residual + jnp.sum((targets - hidden @ beta) ** 2)
    return beta, jnp.sum(s > 0, dtype=jnp.int32) + intercept, squared_error, jnp.float32(ridge)
