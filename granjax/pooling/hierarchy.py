"""Stacked pooling layers (Bello et al. 2020, Section 2.1 and Eqs. 8, 9)."""

import dataclasses
from typing import NamedTuple

import chex
import jax
import numpy as np

from granjax._utils.arrays import Array, Scalar, get_namespace, is_traced, matmul, slice_rows
from granjax._utils.kernels import has_jax_arrays, validate_range
from granjax.pooling.pairing import pair_greedily

MIN_POOLS = 3
# Factored associations are paired among at most this many neurons at a time.
PAIRING_BLOCK_SIZE = 1024


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FactoredAssociation:
    """The association `factors @ factors.T`, for too many columns to hold that matrix.

    Attributes:
      factors: `[d, rank]`.
    """

    factors: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)  # hashable, as a Flax module's field must be
class Hierarchy:
    """Each column's pool after every layer. Pools are numbered by their lowest column index.

    Attributes:
      layers: `[1 + layers, d]` pool indices. Row 0 is the columns themselves.
      max_pools: the static width of pooled arrays. It is `n_pools`, or d if the hierarchy was
        built under `jit`, where a shape cannot depend on the data.
    """

    layers: Array
    max_pools: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_layers(cls, layers: Array) -> "Hierarchy":
        """Returns the hierarchy of `[1 + layers, d]` pool indices."""
        if is_traced(layers):
            return cls(layers, layers.shape[-1])
        return cls(layers, int(layers[-1].max()) + 1)

    @property
    def groups(self) -> Array:
        """`[d]`: each column's final pool."""
        return self.layers[..., -1, :]

    @property
    def n_pools(self) -> int | Array:
        """The number of pools: an `int`, but an array if `layers` is traced or batched."""
        if is_traced(self.layers) or self.layers.ndim > 2:
            return self.groups.max(axis=-1) + 1
        with jax.ensure_compile_time_eval():
            return int(self.groups.max()) + 1

    @property
    def depth(self) -> Array:
        """The number of layers that merged any neurons."""
        return (self.layers[..., 1:, :] != self.layers[..., :-1, :]).any(axis=-1).sum(axis=-1)

    def first(self, n_layers: int) -> "Hierarchy":
        """Returns the hierarchy of the first `n_layers` layers."""
        return Hierarchy.from_layers(self.layers[: n_layers + 1])


class _Layer(NamedTuple):
    groups: Array  # [d], each column's neuron
    sums: Array  # over the neurons' columns: [neurons, neurons] associations, or their factors
    sizes: Array  # [neurons, 1] column counts


def _pair_by_matrix(sums: Array, sizes: Array, is_available: Array, alpha: Scalar) -> Array:
    return pair_greedily((sums + sums.T) / (2 * sizes * sizes.T), is_available, alpha)


def _pair_by_factors(sums: Array, sizes: Array, is_available: Array, alpha: Scalar) -> Array:
    """The mean association of two neurons is the product of their columns' mean factors."""
    xp, means = get_namespace(sums), sums / sizes
    # Neurons with the same largest factor are the likely pairs, so they go into the same block.
    order = xp.argsort(xp.where(is_available, means.argmax(axis=1), means.shape[1]), stable=True)
    pairs = []
    for rows in slice_rows(len(sums), PAIRING_BLOCK_SIZE):
        indices = xp.sort(order[rows])
        products = matmul(sums[indices], sums[indices].T)
        partner = _pair_by_matrix(products, sizes[indices], is_available[indices], alpha)
        pairs.append(xp.stack([indices, indices[partner]]))
    indices, partners = xp.concatenate(pairs, axis=1)
    return partners[xp.argsort(indices)]


def _pool_layer(layer: _Layer, alpha: Scalar, min_pools: int, is_factored: bool) -> _Layer:
    xp = get_namespace(*layer)
    indices, neuron_count = xp.arange(len(layer.sums)), layer.groups.max() + 1
    pair = _pair_by_factors if is_factored else _pair_by_matrix
    partner = pair(layer.sums, layer.sizes, indices < neuron_count, xp.float32(alpha))
    partner = xp.where(neuron_count - xp.sum(partner < indices) >= min_pools, partner, indices)
    is_first = partner >= indices
    groups = (xp.cumsum(is_first) - 1)[xp.minimum(indices, partner)][layer.groups]
    first = xp.argsort(~is_first, stable=True)
    if xp is np:  # a compiled loop must keep its shapes, and carries unused neurons
        first = first[: groups.max() + 1]

    def sum_pairs(rows: Array) -> Array:
        return rows[first] + rows[partner[first]] * (first != partner[first])[:, None]

    sums = sum_pairs(layer.sums) if is_factored else sum_pairs(sum_pairs(layer.sums).T)
    return _Layer(groups.astype(np.int32), sums, sum_pairs(layer.sizes))


def _stack_layers(
    values: Array, alpha: Scalar, max_layers: int, min_pools: int, is_factored: bool
) -> Array:
    xp = get_namespace(values)
    columns = xp.arange(len(values), dtype=np.int32)
    layer = _Layer(columns, values.astype(np.float32), xp.ones((len(values), 1), np.float32))

    def pool(layer: _Layer, _: None = None) -> tuple[_Layer, Array]:
        layer = _pool_layer(layer, alpha, min_pools, is_factored)
        return layer, layer.groups

    if xp is not np:
        return xp.vstack([columns, jax.lax.scan(pool, layer, length=max_layers)[1]])
    layers = [columns]
    for _ in range(max_layers):
        has_converged = len(layers) > 1 and np.array_equal(*layers[-2:])
        layer = layer if has_converged else pool(layer)[0]
        layers.append(layer.groups)
    return np.stack(layers)


_stack_layers_on_device = jax.jit(_stack_layers, static_argnums=(2, 3, 4))


def build_hierarchy(
    association: Array | FactoredAssociation,
    max_layers: int = 5,
    alpha: Scalar = 0.0,
    min_pools: int = MIN_POOLS,
) -> Hierarchy:
    """Pairs neurons layer after layer, by the mean association of their original columns.

    Args:
      association: `[d, d]`, finite and symmetric. A `FactoredAssociation` of more than 1,024
        columns is paired within blocks of similar columns.
      max_layers: the number of layers; static.
      alpha: the minimum association of a pair.
      min_pools: a layer that would leave fewer neurons is not applied; static.

    Returns:
      A `Hierarchy` with `[1 + max_layers, d]` layers.

    Examples:
      >>> build_hierarchy(np.kron(np.eye(3), np.ones((2, 2))), max_layers=1).groups.tolist()
      [0, 0, 1, 1, 2, 2]

    References:
      Bello et al. (2020), Section 2.1 and Eqs. 8 and 9.
    """
    is_factored = isinstance(association, FactoredAssociation)
    values = getattr(association, "factors", association)
    values = get_namespace(values).asarray(values)
    chex.assert_shape(values, (None, None if is_factored else len(values)))
    validate_range("association", values)
    validate_range("alpha", alpha)
    stack = _stack_layers_on_device if has_jax_arrays(values, alpha) else _stack_layers
    return Hierarchy.from_layers(stack(values, alpha, max_layers, min_pools, is_factored))
