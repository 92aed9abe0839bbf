"""The input layer that embeds numeric features with learned piecewise-linear functions."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from granjax._utils.arrays import Scalar, matmul
from granjax.features.numeric import count_knots, find_interpolation_knots
from granjax.nn.model import INPUT_KERNEL_INIT
from granjax.nn.modules import get_mode_keywords


def _initialize_segment_weights(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Zeroes the missing-value weight, which gets no gradient if no training value is missing."""
    return INPUT_KERNEL_INIT(key, shape).at[:, -1].set(0)


def _build_lookup_basis(n_ramps: int) -> np.ndarray:
    """Returns the matrix that maps segment weights to each knot's value and slope to the next."""
    values = np.tri(count_knots(n_ramps), n_ramps + 1, -1, np.float32)
    values[:-1] = (values[:-1] - values[:-1].mean(axis=0)) * n_ramps**-0.5
    values[-1, :-1] = 0
    slopes = np.diff(values, axis=0, append=values[-1:])
    return np.stack([values, slopes], axis=1).reshape(-1, n_ramps + 1).T


class PiecewiseLinearNetwork(nn.Module):
    """Replaces the last inputs with piecewise-linear channels, gates all inputs, and calls `body`.

    The input is `[n, pooled features + column_count]`, and ends with positions among cuts.

    Attributes:
      body: any module that maps rows to logits.
      column_count: the number of columns with a piecewise-linear encoding.
      n_ramps: the maximum number of linear segments per column.
      n_channels: the number of learned piecewise-linear functions per column.
      channel_scale: the scale of a channel relative to a pooled feature.
    """

    body: nn.Module
    column_count: int = 0
    n_ramps: int = 0
    n_channels: int = 4
    channel_scale: Scalar = 1.0

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        if self.column_count:
            x, positions = x[:, : -self.column_count], x[:, -self.column_count :]
            shape = self.column_count, self.n_ramps + 1, self.n_channels
            weights = self.param("ramps", _initialize_segment_weights, shape)
            by_channel = jnp.reshape(weights.mT, (-1, self.n_ramps + 1))
            table: jax.Array = matmul(by_channel, jnp.asarray(_build_lookup_basis(self.n_ramps)))
            table = table.reshape(self.column_count, self.n_channels, -1).mT
            knots, interpolation_weights = find_interpolation_knots(positions, self.n_ramps)
            # A single gather would have to concatenate the two gradients, which is slow on a CPU.
            values, slopes = (
                subtable.at[knots[..., 0]].get(mode="promise_in_bounds")
                for subtable in jnp.unstack(table.reshape(-1, 2, self.n_channels), axis=1)
            )
            channels = values + interpolation_weights[..., 1:] * slopes
            x = jnp.hstack([x, self.channel_scale * channels.reshape(len(x), -1)])
        # Weight decay on both a gate and its weights drives uninformative inputs to zero.
        gates = self.param("gates", nn.initializers.ones, x.shape[1:], jnp.float32)
        return self.body(x * gates, **get_mode_keywords(self.body, train))
