"""The network's loss, with unknown labels masked."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict

from granjax._utils.arrays import Array
from granjax._utils.signed_labels import to_signed_labels
from granjax._utils.sparse import SparseBatch
from granjax.nn.model import Parameters
from granjax.nn.modules import get_mode_keywords
from granjax.pooling.aggregation import pool_by_maximum

# Maps logits and 0/1 labels, both `[n, q]`, to a loss for each cell, each row, or the batch.
type Loss = Callable[[jax.Array, jax.Array], jax.Array]

_MASKED_LOGIT = -30  # its loss against a negative label is negligible in float32


def _compute_row_losses(
    loss: Loss, logits: jax.Array, is_positive: jax.Array, is_known: jax.Array
) -> jax.Array:
    # A per-row loss cannot be masked afterwards, so it sees an unknown label as a true negative.
    losses = loss(jnp.where(is_known, logits, _MASKED_LOGIT), is_positive.astype(logits.dtype))
    if losses.ndim == 2:
        return (losses * is_known).sum(axis=1)
    return jnp.broadcast_to(losses, len(logits))


def apply_with_losses(
    variables: Parameters,
    network: nn.Module,
    x: Array | SparseBatch,
    signed_labels: jax.Array,
    key: jax.Array | None,
    loss: Loss | None = None,
) -> tuple[jax.Array, jax.Array, Parameters]:
    """Returns `[n]` losses, `[n, q]` logits, and the updated collections other than "params"."""
    loss = loss or optax.sigmoid_binary_cross_entropy
    outputs: Any = network.apply(
        variables,
        x,
        rngs={} if key is None else {"dropout": key},
        mutable=["intermediates", *(name for name in variables if name != "params")],
        **get_mode_keywords(network, train=key is not None),
    )
    logits, collections = outputs
    if logits.shape != signed_labels.shape:
        raise ValueError(
            f"network returned logits of shape {logits.shape}, "
            f"expected {signed_labels.shape} to match y"
        )
    losses = _compute_row_losses(loss, logits, signed_labels > 0, signed_labels != 0)
    for path, values in flatten_dict(collections.pop("intermediates", {})).items():
        if path[-1] == "pooled_label_logits":
            pooled_logits, membership_matrix = values[0]
            is_positive = pool_by_maximum(signed_labels > 0, membership_matrix)
            has_unknown = pool_by_maximum(signed_labels == 0, membership_matrix)
            is_known = (is_positive | ~has_unknown) & membership_matrix.any(axis=0)
            losses += _compute_row_losses(loss, pooled_logits, is_positive, is_known)
    return losses, logits, collections


def network_loss(
    parameters: Parameters,
    network: nn.Module,
    x: Array | SparseBatch,
    y: Array | SparseBatch,
    key: jax.Array | None = None,
    row_weights: Array | None = None,
) -> jax.Array:
    """Computes the sigmoid cross-entropy, summed over known labels and averaged over rows.

    A `PooledNetwork` with label pools and `decoder_sizes` adds the cross-entropy of its pooled
    labels, each against the maximum of the labels in that pool.

    Args:
      parameters: the variables of `network`, as returned by `network.init`.
      network: a Linen module that maps `x` to `[n, q]` logits.
      x: `[n, d]` inputs.
      y: `[n, q]` 0/1 labels, with NaN for unknown.
      key: a dropout key, which selects training mode. With None, dropout is disabled.
      row_weights: `[n]` weights of the average. Uniform by default.

    Returns:
      The scalar loss.

    Examples:
      An untrained `PooledNetwork` returns logits of 0, so each known label adds log 2.

      >>> from granjax import PooledNetwork
      >>> network, x = PooledNetwork(n_labels=2), jnp.ones((1, 3))
      >>> parameters = network.init(jax.random.key(0), x)
      >>> round(float(network_loss(parameters, network, x, jnp.array([[1, jnp.nan]]))), 3)
      0.693
    """
    losses = apply_with_losses(parameters, network, x, jnp.asarray(to_signed_labels(y)), key)[0]
    return jnp.average(losses, weights=row_weights)
