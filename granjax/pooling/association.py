"""The paper's two association measures between columns."""

import chex
import jax
import jax.numpy as jnp
import numpy as np

from granjax._utils.arrays import Array, get_namespace, matmul
from granjax._utils.kernels import validate_range
from granjax.distributed.collectives import (
    all_gather,
    all_reduce,
    compute_row_product,
    distributed_scope,
)


@jax.jit
def _compute_gse(entropies: Array) -> jax.Array:
    a, b = entropies[:, None], entropies[None, :]
    # A GPU's division is approximate, and equal entropies must tie at exactly 1.
    return jnp.where(a == b, 1, (1 + jnp.minimum(a, b)) / (1 + jnp.maximum(a, b)))


def gse_matrix(entropies: Array) -> jax.Array:
    """Computes the pairwise granulation-entropy similarity, (1 + min H) / (1 + max H).

    Args:
      entropies: `[d]`, not negative, from `covering_entropy` or `partition_entropy`.

    Returns:
      `[d, d]` symmetric associations in (0, 1].

    Examples:
      >>> gse_matrix(np.array([1.0, 3.0])).tolist()
      [[1.0, 0.5], [0.5, 1.0]]

    References:
      Bello et al. (2020), Eqs. 6 and 7.
    """
    chex.assert_rank(entropies, 1)
    validate_range("entropies", entropies, 0)
    return _compute_gse(entropies)


def normalize_rows(vectors: Array) -> Array:
    """Scales each row to unit length. A row of zeros is unchanged."""
    xp = get_namespace(vectors)
    squared_norms = xp.sum(vectors**2, axis=1, keepdims=True)
    return vectors / xp.sqrt(xp.where(squared_norms > 0, squared_norms, 1))


def compute_cosines(vectors: Array) -> Array:
    """Returns the `[d, d]` cosines between the rows of `[d, rank]` vectors."""
    unit_vectors = normalize_rows(vectors)
    return matmul(unit_vectors, unit_vectors.T)


def pearson_matrix(x: Array, *, distributed: bool = False) -> Array:
    """Computes the absolute Pearson correlation of each pair of columns.

    Args:
      x: `[n, d]` finite values. Under `jit` that is assumed.
      distributed: `x` is this host's rows.

    Returns:
      `[d, d]` symmetric associations in [0, 1], and 0 for a constant column.

    Examples:
      >>> pearson_matrix(np.array([[0, 4], [2, 0]])).round(3).tolist()
      [[1.0, 1.0], [1.0, 1.0]]
    """
    chex.assert_rank(x, 2)
    validate_range("x", x, remedy="fill its missing values")
    xp = get_namespace(x)
    x = x if x.dtype.kind == "f" else x.astype(np.float32)
    with distributed_scope(distributed):
        # Subtracting a row makes a constant column exactly zero.
        centred = (x - all_gather(x[0])[0]).astype(np.float32)
        sums, row_count = all_reduce((centred.sum(axis=0), len(x)))
        centred -= sums / row_count
        products = compute_row_product(centred, centred)
    norms = xp.sqrt(xp.where(products.diagonal() > 0, products.diagonal(), 1))
    return xp.minimum(xp.abs(products) / (norms[:, None] * norms), 1)
