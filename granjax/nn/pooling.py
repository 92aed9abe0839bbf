"""The pooling layer of Bello et al. (2020) as a Flax module, and their whole network."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from granjax._utils.arrays import Array
from granjax.nn.model import PooledNetwork
from granjax.nn.modules import flatten_module, unflatten_module
from granjax.pooling.aggregation import Aggregate, compute_mean_weights, pool_features
from granjax.pooling.hierarchy import Hierarchy


class AssociationPooling(nn.Module):
    """Pools `[..., d]` features to `[..., hierarchy.max_pools]`, as `pool_features` does.

    Attributes:
      hierarchy: from `build_hierarchy`.
      aggregate: the paper's ⊕, an elementwise function of two neurons. The default is their mean.
      learn_weights: adds `[d]` trainable "weights" for the features. Their initial values leave
        the output unchanged.

    Examples:
      >>> layer = AssociationPooling(Hierarchy.from_layers(jnp.array([[0, 1, 2], [0, 0, 1]])))
      >>> layer.apply({}, jnp.array([1.0, 3.0, 5.0])).tolist()
      [2.0, 5.0]
    """

    hierarchy: Hierarchy
    aggregate: Aggregate | None = None
    learn_weights: bool = False

    @nn.compact
    def __call__(self, x: Array) -> jax.Array:
        def initialize_weights(_: jax.Array) -> jax.Array:
            weights = jnp.asarray(compute_mean_weights(self.hierarchy))
            return weights if self.aggregate is None else jnp.ones_like(weights)

        weights = self.param("weights", initialize_weights) if self.learn_weights else None
        return pool_features(self.hierarchy, x, weights, aggregate=self.aggregate)


class BidirectionalNetwork(nn.Module):
    """Maps `[n, d]` scaled features to `[n, q]` label logits, through pooled features and labels.

    `network_loss` and `train_network` also train the pooled labels, each on its labels' maximum.

    Attributes:
      feature_hierarchy: of the d features.
      label_hierarchy: of the q labels.
      hidden_sizes: the layers between pooled features and pooled labels.
      decoder_sizes: the layers between pooled labels and labels.
      activation, dropout, input_dropout: as in `PooledNetwork`.
      aggregate, learn_weights: as in `AssociationPooling`.

    Examples:
      >>> hierarchy = Hierarchy.from_layers(jnp.array([[0, 1, 2], [0, 0, 1]]))
      >>> network, x = BidirectionalNetwork(hierarchy, hierarchy), jnp.ones((5, 3))
      >>> network.apply(network.init(jax.random.key(0), x), x).shape
      (5, 3)

    References:
      Bello et al. (2020), Fig. 2. They give no layer sizes.
    """

    feature_hierarchy: Hierarchy
    label_hierarchy: Hierarchy
    hidden_sizes: tuple[int, ...] = (128,)
    decoder_sizes: tuple[int, ...] = (64,)
    activation: str = "relu"
    dropout: float = 0.2
    input_dropout: float = 0.1
    aggregate: Aggregate | None = None
    learn_weights: bool = False

    @nn.nowrap
    def build_body(self) -> PooledNetwork:
        """Returns the submodule "body", which follows the feature pooling."""
        return PooledNetwork(
            n_labels=self.label_hierarchy.layers.shape[-1],
            hidden_sizes=self.hidden_sizes,
            n_label_pools=self.label_hierarchy.max_pools,
            label_groups=self.label_hierarchy.groups,
            decoder_sizes=self.decoder_sizes,
            activation=self.activation,
            dropout=self.dropout,
            input_dropout=self.input_dropout,
            name="body",
        )

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> jax.Array:
        options = self.aggregate, self.learn_weights
        pooled = AssociationPooling(self.feature_hierarchy, *options, name="pooling")(x)
        return self.build_body()(pooled, train)


jax.tree_util.register_pytree_node(AssociationPooling, flatten_module, unflatten_module)
jax.tree_util.register_pytree_node(BidirectionalNetwork, flatten_module, unflatten_module)
