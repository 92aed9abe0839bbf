"""The bidirectional network of Bello et al. (2020, Fig. 2)."""

from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from granjax._utils.arrays import Array, Scalar
from granjax._utils.sparse import SparseBatch
from granjax.nn.modules import LayerRole, flatten_module, unflatten_module

type Parameters = dict[str, Any]

ACTIVATIONS = {"relu": nn.relu, "sigmoid": nn.sigmoid, "tanh": nn.tanh}
_INNER_KERNEL_INIT = nn.initializers.lecun_uniform()


def _make_uniform_initializer(deviation: float) -> nn.initializers.Initializer:
    def initialize(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -1, 1) * (3**0.5 * deviation)

    return initialize  # type: ignore[return-value]


# Independent of the input count, because input rows are scaled to a fixed norm.
INPUT_KERNEL_INIT = _make_uniform_initializer(0.3)
# These options make `nn.Dense` accept a `SparseBatch`.
_SPARSE_INPUT_OPTIONS: dict[str, Any] = {
    "dot_general": lambda x, kernel, *_, **__: x @ kernel,
    "promote_dtype": lambda *arrays, **_: arrays,
}


class PooledNetwork(nn.Module):
    """Maps pooled features through hidden layers, pooled labels and a decoder to label logits.

    The module is a pytree, so it can be an argument of a jitted function.

    Attributes:
      n_labels: the number of outputs.
      hidden_sizes: the sizes of the layers between pooled features and pooled labels.
      n_label_pools: the number of pooled labels. With 0, the hidden layers feed the labels.
      label_groups: `[n_labels]`, each label's pool index, as in `Hierarchy.groups`.
      decoder_sizes: the sizes of the paper's layers between pooled labels and labels. If empty,
        a label's logit is its pool's logit plus a learned linear correction.
      side_width: the size of a linear layer that bypasses the pooled labels.
      activation: "relu", "sigmoid" or "tanh".
      dropout: the dropout rate after each hidden layer.
      input_dropout: the dropout rate of the inputs.

    Examples:
      >>> network, x = PooledNetwork(n_labels=3), jnp.ones((5, 8))
      >>> network.apply(network.init(jax.random.key(0), x), x).shape
      (5, 3)

    References:
      Bello et al. (2020), Fig. 2.
    """

    n_labels: int
    hidden_sizes: tuple[int, ...] = (128,)
    n_label_pools: int = 0
    label_groups: Array | None = None
    decoder_sizes: tuple[int, ...] = ()
    side_width: int = 0
    activation: str = "relu"
    dropout: float = 0.2
    input_dropout: float = 0.1

    takes_sparse_batches = True

    @property
    def layer_roles(self) -> dict[str, LayerRole]:
        """The role of each layer that the default optimizer must not treat as "outer"."""
        hidden = [f"hidden_{depth}" for depth in range(1, len(self.hidden_sizes))]
        decoder = [f"decoder_{depth}" for depth in range(len(self.decoder_sizes))]
        return dict.fromkeys([*hidden, "pooled_labels", "side", *decoder], "inner")

    @nn.compact
    def __call__(self, x: Array | SparseBatch, train: bool = False) -> jax.Array:
        """Computes the label logits.

        Args:
          x: `[n, d]` pooled features, dense or a `SparseBatch`.
          train: whether to apply dropout, which needs a "dropout" key.

        Returns:
          `[n, n_labels]` logits.
        """
        activation = ACTIVATIONS[self.activation]
        drop_inputs = nn.Dropout(self.input_dropout, deterministic=not train)
        input_options: dict[str, Any] = {"kernel_init": INPUT_KERNEL_INIT}
        hidden: Any
        if isinstance(x, SparseBatch):
            hidden = replace(x, values=drop_inputs(x.values))
            input_options |= _SPARSE_INPUT_OPTIONS
        else:
            hidden = drop_inputs(x)
        inner_options: dict[str, Any] = {"kernel_init": _INNER_KERNEL_INIT}
        for depth, size in enumerate(self.hidden_sizes):
            options = inner_options if depth else input_options
            hidden = activation(nn.Dense(size, name=f"hidden_{depth}", **options)(hidden))
            hidden = nn.Dropout(self.dropout, deterministic=not train)(hidden)

        skip_logits: Scalar = 0.0
        if self.n_label_pools:
            membership_matrix = jax.nn.one_hot(self.label_groups, self.n_label_pools)
            pooled = nn.Dense(self.n_label_pools, name="pooled_labels", **inner_options)(hidden)
            side = hidden[:, :0]
            if self.side_width:
                side = nn.Dense(self.side_width, name="side", **inner_options)(hidden)
            if self.decoder_sizes:
                self.sow("intermediates", "pooled_label_logits", (pooled, membership_matrix))
                pooled = nn.sigmoid(pooled)
            else:
                skip_logits = pooled @ membership_matrix.T
            hidden = jnp.hstack([side, pooled * membership_matrix.max(axis=0)])
        for depth, size in enumerate(self.decoder_sizes):
            hidden = activation(nn.Dense(size, name=f"decoder_{depth}", **inner_options)(hidden))
        output_layer = nn.Dense(self.n_labels, name="labels", kernel_init=nn.initializers.zeros)
        return skip_logits + output_layer(hidden)


jax.tree_util.register_pytree_node(PooledNetwork, flatten_module, unflatten_module)
