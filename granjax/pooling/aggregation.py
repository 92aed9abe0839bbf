"""The paper's aggregation operators: by default the mean for features and maximum for labels."""

import functools
import itertools
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import Array, get_namespace, matmul
from granjax._utils.kernels import validate_members
from granjax._utils.sparse import build_csr
from granjax.pooling.entropy import LABEL_VALUES
from granjax.pooling.hierarchy import Hierarchy

type Aggregate = Callable[[jax.Array, jax.Array], jax.Array]


def compute_mean_weights(hierarchy: Hierarchy) -> Array:
    """Returns each column's `[d]` weight in its pool, halved by every layer that merges it."""
    layers = hierarchy.layers
    xp = get_namespace(layers)
    length = {"length": layers.shape[1]} if xp is jnp else {}
    sizes = xp.stack([xp.bincount(groups, **length)[groups] for groups in layers])
    return (0.5 ** xp.sum(sizes[1:] > sizes[:-1], axis=0)).astype(xp.float32)


def build_pooling_matrix(
    input_indices: Array, weights: Array, input_count: int
) -> Array | sp.csr_array:
    """Returns the `[d, input_count]` matrix that pools by a product. Index -1 is in no pool.

    It is sparse on the host, and dense on a device, where float scatter-adds are unordered.
    """
    if get_namespace(input_indices, weights) is jnp:
        return jax.nn.one_hot(input_indices, input_count, dtype=weights.dtype) * weights[:, None]
    is_used = input_indices >= 0
    row_starts = np.append(0, np.cumsum(is_used))
    shape = len(input_indices), input_count
    return build_csr(weights[is_used], input_indices[is_used], row_starts, shape)


def _aggregate_layers(hierarchy: Hierarchy, x: jax.Array, aggregate: Aggregate) -> jax.Array:
    """Applies `aggregate` to each pair of each layer. An unpaired neuron passes through."""
    column_count = x.shape[-1]
    for previous, groups in itertools.pairwise(jnp.asarray(hierarchy.layers)):
        second = jax.ops.segment_max(previous, groups, column_count).clip(0)
        first = jax.ops.segment_min(previous, groups, column_count).clip(max=second)
        x = jnp.where(first == second, x[..., first], aggregate(x[..., first], x[..., second]))
    is_pool = jnp.arange(hierarchy.max_pools) < hierarchy.n_pools
    return jnp.where(is_pool, x[..., : hierarchy.max_pools], 0)


def pool_features(
    hierarchy: Hierarchy,
    x: Array,
    weights: Array | None = None,
    *,
    aggregate: Aggregate | None = None,
) -> jax.Array:
    """Pools features through every layer of a hierarchy.

    Args:
      hierarchy: from `build_hierarchy`.
      x: `[..., d]` finite features.
      weights: `[d]` factors for the columns. Without `aggregate`, a pool is their weighted sum.
      aggregate: the paper's ⊕, an elementwise function of two neurons, the one with the lower
        index first. The default is their mean.

    Returns:
      `[..., hierarchy.max_pools]` in the float type of `x`, with zeros after the last pool.

    Examples:
      >>> hierarchy = Hierarchy.from_layers(np.array([[0, 1, 2], [0, 0, 1]]))
      >>> pool_features(hierarchy, np.array([1.0, 3.0, 5.0])).tolist()
      [2.0, 5.0]
      >>> pool_features(hierarchy, np.array([1.0, 3.0, 5.0]), aggregate=jnp.maximum).tolist()
      [3.0, 5.0]
    """
    chex.assert_shape(x, (..., hierarchy.layers.shape[-1]))
    x = jnp.asarray(x)
    x = x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(jnp.float32)
    if aggregate is not None:
        weighted = x if weights is None else x * weights
        return _aggregate_layers(hierarchy, weighted, aggregate).astype(x.dtype)
    weights = jnp.asarray(compute_mean_weights(hierarchy) if weights is None else weights, x.dtype)
    return matmul(x, build_pooling_matrix(hierarchy.groups, weights, hierarchy.max_pools))


def pool_by_maximum(is_positive: Array, membership_matrix: Array) -> Array:
    """Returns whether each pool has a positive label, from `[..., q]` and `[q, pools]` of 0/1."""
    return is_positive @ membership_matrix > 0


def _aggregate_with_unknown(aggregate: Aggregate, a: jax.Array, b: jax.Array) -> jax.Array:
    """The result is known if it is the same for every value that the unknown labels may have."""
    first, *others = (
        aggregate(jnp.nan_to_num(a, nan=a_value), jnp.nan_to_num(b, nan=b_value))
        for a_value, b_value in itertools.product([0, 1], repeat=2)
    )
    is_known = jnp.all(jnp.stack(others) == first, axis=0)
    return jnp.where(is_known, first.astype(a.dtype), jnp.nan)


def pool_labels(hierarchy: Hierarchy, y: Array, *, aggregate: Aggregate | None = None) -> jax.Array:
    """Pools labels through every layer of a hierarchy.

    Args:
      hierarchy: from `build_hierarchy`.
      y: `[..., q]` of 0/1 or -1/1, with NaN for unknown.
      aggregate: the paper's ⊙, an elementwise function of two neurons. The default is the maximum.

    Returns:
      `[..., hierarchy.max_pools]` of 0/1, in the type of `y`; with `aggregate`, in a float type.
      A pool is NaN if its known labels do not decide it.

    Examples:
      >>> hierarchy = Hierarchy.from_layers(np.array([[0, 1, 2, 3], [0, 0, 1, 1]]))
      >>> pool_labels(hierarchy, np.array([1, np.nan, 0, np.nan])).tolist()
      [1.0, nan]
    """
    chex.assert_shape(y, (..., hierarchy.layers.shape[-1]))
    validate_members("y", y, LABEL_VALUES)
    y = jnp.asarray(y)
    float_type = y.dtype if jnp.issubdtype(y.dtype, jnp.floating) else jnp.float32
    labels = jnp.where(jnp.isnan(y), jnp.nan, y > 0).astype(float_type)
    if aggregate is not None:
        combine = functools.partial(_aggregate_with_unknown, aggregate)
        return _aggregate_layers(hierarchy, labels, combine)
    zeros = jnp.zeros((*y.shape[:-1], hierarchy.max_pools), float_type)
    pooled = zeros.at[..., hierarchy.groups].max(jnp.nan_to_num(labels, nan=0.5))
    return jnp.where(pooled == 0.5, jnp.nan, pooled).astype(y.dtype)
