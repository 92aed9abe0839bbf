"""The least-squares fits of the first 0, 1, 2, ... step units on a sample, by one Cholesky."""

from typing import NamedTuple

import numpy as np

from granjax._utils.arrays import Array, get_namespace, matmul

# Added to the Gram matrix's diagonal, so that a dependent unit does not end the factorization.
_RIDGE, _RELATIVE_RIDGE_EPSILONS = 1e-6, 8


class PrefixFits(NamedTuple):
    """The first k columns of `basis`, times the first k `coefficients`, are the fit of k."""

    basis: Array  # [rows, 1 + units], orthonormal on the fitted rows; the intercept's is first
    coefficients: Array  # [1 + units, outputs]

    def compute_squared_errors(self, targets: Array) -> Array:
        """Returns each fit's `[1 + units]` sum of squared errors over `[rows, outputs]`."""
        basis, coefficients = self
        xp = get_namespace(basis)
        products = matmul(basis.T, basis) * matmul(coefficients, coefficients.T)
        added = 2 * xp.tril(products).sum(axis=1) - products.diagonal()
        explained = xp.sum(matmul(basis.T, targets) * coefficients, axis=1)
        total = xp.sum(targets**2, dtype=basis.dtype)
        return xp.maximum(total + xp.cumsum(added - 2 * explained), 0)


def fit_prefixes(hidden: Array, targets: Array, new_hidden: Array | None = None) -> PrefixFits:
    """Fits on `[rows, 1 + units]` in its float type, and applies to `new_hidden` if given."""
    xp, gram = get_namespace(hidden), matmul(hidden.T, hidden)
    ridge = _RIDGE + _RELATIVE_RIDGE_EPSILONS * np.finfo(gram.dtype).eps * gram.diagonal()
    inverse = xp.linalg.inv(xp.linalg.cholesky(gram + xp.diag(ridge)))
    basis = matmul(hidden if new_hidden is None else new_hidden, inverse.T)
    return PrefixFits(basis, matmul(inverse, matmul(hidden.T, targets)))
