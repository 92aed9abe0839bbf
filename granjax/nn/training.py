"""`train_network`: trains a single network with early stopping."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np
import optax

from granjax._utils.arrays import Array, get_namespace, is_traced
from granjax._utils.kernels import has_jax_arrays
from granjax._utils.random_streams import derive_seed
from granjax._utils.signed_labels import to_signed_labels
from granjax._utils.sparse import Sparse, as_csr, is_any_sparse, put_csr_on_device
from granjax.distributed.collectives import all_reduce, distributed_scope, run_on_all_devices
from granjax.nn.loss import Loss
from granjax.nn.model import Parameters
from granjax.nn.modules import ModulePytree
from granjax.nn.optimizer import TrainingOptions
from granjax.nn.training_loop import History, train_members
from granjax.nn.validation_split import normalize_weights, select_validation_rows, split_rows

_ROWS_PER_VALIDATION_ROW = 10
_MAX_VALIDATION_ROWS = 4096  # more rows barely improve the choice of the stopping epoch


class _Settings(NamedTuple):
    validation_count: int
    is_random_split: bool  # otherwise the last rows validate
    optimizer: optax.GradientTransformation | None
    loss: Loss | None


def _train(
    settings: _Settings,
    key: Array,
    network: ModulePytree,
    options: TrainingOptions,
    parameters: Parameters | None,
    rows: tuple[Array, Array, Array],
    on_epoch: Callable[[int], None] | None = None,
) -> tuple[Parameters, History]:
    (x, signed_labels, weights), seed = rows, derive_seed(key)
    row_indices, weights = (
        get_namespace(seed, weights).arange(len(weights)),
        normalize_weights(weights),
    )
    if settings.is_random_split:
        validation_indices, training_mask = select_validation_rows(
            seed, row_indices, weights, 1, settings.validation_count
        )
    else:
        training_count = len(weights) - settings.validation_count
        validation_indices = row_indices[None, training_count:]
        training_mask = row_indices[None] < training_count
    stacked_variables, _, history = train_members(
        seed,
        network.module,
        as_csr(x) if is_any_sparse(x) else x,
        signed_labels,
        weights,
        split_rows(seed, validation_indices, training_mask, weights),
        options,
        optimizer=settings.optimizer,
        loss=settings.loss,
        variables=parameters,
        on_epoch=on_epoch,
    )
    return jax.tree.map(lambda leaf: leaf[0], stacked_variables), history


_train_on_device = jax.jit(_train, static_argnums=0)


def train_network(
    key: Array,
    network: nn.Module,
    x: Array | Sparse,
    y: Array,
    options: TrainingOptions | None = None,
    *,
    optimizer: optax.GradientTransformation | None = None,
    loss: Loss | None = None,
    weights: Array | None = None,
    n_held_out: int | None = None,
    parameters: Parameters | None = None,
    on_epoch: Callable[[int], None] | None = None,
    distributed: bool = False,
) -> tuple[Parameters, History]:
    """Trains a Linen module that maps rows to logits. Works under `jit` and `vmap`.

    JAX input gives one program on the device, and JAX arrays. With NumPy input or `on_epoch`, the
    loop over epochs is Python's, which compiles faster.

    Args:
      key: seeds the validation split, the initial weights and dropout.
      network: is called with `train`, `training` or `deterministic` if it accepts that keyword.
        It and its submodules may have `layer_roles`, a dictionary from layer names to "inner"
        or "outer". The default optimizer trains inner layers at a tenth of the learning rate.
      x: `[n, d]` inputs, dense or sparse.
      y: `[n, q]` 0/1 labels with NaN for unknown, dense or sparse.
      options: the stopping criteria, the batch size and the default optimizer's settings.
      optimizer: replaces AdamW.
      loss: replaces cross-entropy. Maps logits and labels to a loss for each cell or row.
      weights: `[n]` row weights.
      n_held_out: the last `n_held_out` rows are validation rows for early stopping. The default
        is a random tenth of the rows, at most 4,096. With 0, all `options.epochs` are run.
      parameters: an earlier result to continue from.
      on_epoch: is called with the number of completed epochs after each epoch, unless traced.
      distributed: whether `x` and `y` are this host's shard. Validation rows are then always
        random, and each batch is split among all devices.

    Returns:
      The variables, shaped as by `network.init`, with the parameters' running average at the
      best epoch; and a `History` with the `[epochs]` validation losses.

    Examples:
      >>> from granjax import PooledNetwork
      >>> x = np.random.default_rng(0).normal(size=(300, 2))
      >>> network = PooledNetwork(n_labels=2)
      >>> parameters, history = train_network(jax.random.key(0), network, x, x > 0)
      >>> (network.apply(parameters, np.array([[2.0, -2.0]])) > 0).tolist()
      [[True, False]]
    """
    x = as_csr(x) if is_any_sparse(x) else get_namespace(x).asarray(x, np.float32)
    signed_labels = to_signed_labels(y)
    if x.ndim != 2 or signed_labels.ndim != 2 or x.shape[0] != len(signed_labels):
        raise ValueError(
            f"x has shape {x.shape} and y has shape {signed_labels.shape}, "
            "expected [n, d] and [n, q]"
        )
    if weights is None:
        weights = np.ones(len(signed_labels))
    weights = get_namespace(weights).asarray(weights)
    with distributed_scope(distributed):
        row_count = all_reduce(len(signed_labels))
    count = min(row_count // _ROWS_PER_VALIDATION_ROW, _MAX_VALIDATION_ROWS)
    is_random = n_held_out is None or distributed
    settings = _Settings(count if n_held_out is None else n_held_out, is_random, optimizer, loss)
    arguments = settings, key, ModulePytree(network), options or TrainingOptions(), parameters
    rows = x, signed_labels, weights
    if distributed:
        variables, history = run_on_all_devices(functools.partial(_train, *arguments), rows)
    elif not has_jax_arrays(rows):
        return _train(*arguments, rows, on_epoch)
    elif on_epoch and not is_traced(arguments[1:], rows):
        return jax.device_put(_train(*arguments, rows, on_epoch))
    else:
        rows = put_csr_on_device(x) if is_any_sparse(x) else x, signed_labels, weights
        variables, history = _train_on_device(*arguments, rows)
    return variables, history if is_traced(history) else history.trim_padding()
