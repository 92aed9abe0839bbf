"""Training options and the default optimizer."""

import dataclasses
import functools

import jax
import optax

from granjax._utils.arrays import Array, Scalar
from granjax.nn.modules import LayerRoles

MAX_EPOCHS = 1000
_INNER_RATE_FACTOR = 0.1  # inner layers overshoot at the full learning rate
_BIAS_RATE_FACTOR = 0.3  # a bias is shared by all rows, and starts at its label's log-odds
_ADAM_BETAS = 0.8, 0.99  # low, since a fit may have only a hundred steps
_ADAM_EPSILON = 2e-4  # large, so that the small gradients of rare inputs cause small steps


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TrainingOptions:
    """Options of `train_network`. Only a new `batch_size` causes recompilation.

    Attributes:
      epochs: the maximum number of epochs, capped at 1,000.
      learning_rate: the default optimizer's learning rate for outer layers. Biases use 0.3 times
        this rate, and inner layers 0.1 times.
      weight_decay: the fraction by which the default optimizer shrinks weights in an epoch.
      min_improvement: the relative decrease in validation loss that counts as an improvement. It
        is relative to at least half of the first epoch's loss, since gains near 0 change little.
      patience: training stops after this many epochs without improvement. It is clipped to
        the number of epochs that make 40 to 1,000 steps.
      batch_size: the number of rows in a step.

    Examples:
      >>> TrainingOptions(epochs=20, learning_rate=0.01).batch_size
      256
    """

    epochs: Scalar = 300
    learning_rate: Scalar = 0.02
    weight_decay: Scalar = 0.04
    min_improvement: Scalar = 0.002
    patience: Scalar = 5
    batch_size: int = dataclasses.field(default=256, metadata={"static": True})


def _get_parameter_role(layer_roles: LayerRoles, path: jax.tree_util.KeyPath, _: Array) -> str:
    """Returns "bias", or the role of the innermost enclosing layer that has one, or "outer"."""
    names = tuple(jax.tree_util.keystr((key,), simple=True) for key in path)
    if names[-1] == "bias":
        return "bias"
    layer_paths = (names[:depth] for depth in range(len(names), 0, -1))
    return next((layer_roles[layer] for layer in layer_paths if layer in layer_roles), "outer")


def build_default_optimizer(
    options: TrainingOptions, steps_per_epoch: Array, layer_roles: LayerRoles
) -> optax.GradientTransformation:
    """Builds AdamW with lower learning rates for biases and inner layers, and no bias decay."""
    learning_rate = options.learning_rate
    # Not `optax.adamw`, whose decay is proportional to the learning rate.
    decay = optax.add_decayed_weights(-options.weight_decay / steps_per_epoch)
    transforms = {
        "bias": optax.scale(-_BIAS_RATE_FACTOR * learning_rate),
        "inner": optax.chain(optax.scale(-_INNER_RATE_FACTOR * learning_rate), decay),
        "outer": optax.chain(optax.scale(-learning_rate), decay),
    }
    get_role = functools.partial(_get_parameter_role, layer_roles)
    return optax.chain(
        optax.scale_by_adam(*_ADAM_BETAS, _ADAM_EPSILON),
        optax.partition(transforms, functools.partial(jax.tree.map_with_path, get_role)),
    )
