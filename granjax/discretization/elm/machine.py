"""The Extreme Learning Machine (Carneros et al. 2012, Eqs. 1-3): its state, encoder and decoder."""

import dataclasses

import chex
import jax
import jax.numpy as jnp

from granjax._utils.arrays import Array, Scalar, matmul

ACTIVATIONS = {"step": lambda h: h >= 0, "sigmoid": jax.nn.sigmoid, "tanh": jnp.tanh}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Units:
    """A hidden layer: `activation(x @ weights + biases)`."""

    weights: Array  # [features, units]
    biases: Array  # [units]
    activation: str = dataclasses.field(default="step", metadata={"static": True})

    @classmethod
    def from_cuts(cls, weights: Array, thresholds: Array, is_active: Array) -> "Units":
        """Returns step units for `x @ weights >= thresholds`. An inactive one is never on."""
        return cls(jnp.where(is_active, weights, 0), jnp.where(is_active, -thresholds, -1))

    def __call__(self, x: Array) -> jax.Array:
        return ACTIVATIONS[self.activation](matmul(jnp.asarray(x), self.weights) + self.biases)

    @property
    def count(self) -> Array:
        """The number of units in use, which may be traced. Padding has zero weights."""
        return (self.weights != 0).any(axis=-2).sum(axis=-1)

    def first(self, n_units: int) -> "Units":
        """Returns the first `n_units` units."""
        return Units(self.weights[:, :n_units], self.biases[:n_units], self.activation)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ELM:
    """A fitted machine: `targets ≈ units(x) @ decoder + intercept`.

    Attributes:
      units: the hidden layer, with `[features, units]` `weights` and `[units]` `biases`.
        `units.count` is the number in use, without padding.
      decoder: `[units, outputs]`.
      intercept: `[outputs]`; zero in the paper's form.
      rank: the number of singular values above the cutoff.
      error: the RMSE on the training rows; from many rows, accurate to about 3e-4.
      ridge: the decoder's penalty.
    """

    units: Units
    decoder: Array
    intercept: Array
    rank: Array
    error: Array
    ridge: Scalar = 0.0

    def decode(self, hidden: Array) -> Array:
        """Returns the `[n, outputs]` of `[n, units]` hidden values."""
        return matmul(hidden.astype("float32"), self.decoder) + self.intercept


@jax.jit
def elm_encode(elm: ELM, x: Array) -> jax.Array:
    """Computes the hidden layer.

    Args:
      elm: from `fit_elm`.
      x: `[n, features]`, finite.

    Returns:
      `[n, units]`: uint8 bits from step units, and floats from smooth ones.

    References:
      Carneros et al. (2012), Eq. 1.
    """
    chex.assert_shape(x, (None, len(elm.units.weights)))
    hidden = elm.units(x)
    return hidden.astype(jnp.uint8) if elm.units.activation == "step" else hidden


@jax.jit
def elm_decode(elm: ELM, hidden: Array) -> jax.Array:
    """Applies the linear output layer.

    Args:
      elm: from `fit_elm`.
      hidden: `[n, units]`, from `elm_encode`.

    Returns:
      `[n, outputs]`.

    References:
      Carneros et al. (2012), Eq. 2.
    """
    chex.assert_shape(hidden, (None, len(elm.decoder)))
    return elm.decode(hidden)
