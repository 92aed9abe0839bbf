"""The training loop of an ensemble: `_run_epoch` updates a `_LoopState` until early stopping."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from granjax._utils.arrays import (
    Array,
    Scalar,
    get_namespace,
    is_traced,
    pad_to,
    round_to_bucket,
    select_tree,
    set_entries,
    slice_rows,
    while_loop,
)
from granjax._utils.devices import is_on_accelerator
from granjax._utils.random_streams import hash_integers
from granjax._utils.signed_labels import count_labels
from granjax._utils.sparse import Sparse
from granjax._utils.threads import get_core_count, map_in_threads
from granjax.distributed.collectives import replicate
from granjax.nn.batches import Examples, get_batch_indices, put_examples_on_device
from granjax.nn.loss import Loss
from granjax.nn.model import Parameters
from granjax.nn.modules import ModulePytree
from granjax.nn.optimizer import MAX_EPOCHS, TrainingOptions
from granjax.nn.steps import MemberState, TrainingContext, init_members, score_members, train_steps
from granjax.nn.validation_split import ValidationSplit

_MAX_CHUNK_STEPS = 256  # per call of `train_steps`
_PATIENCE_STEP_BOUNDS = 40, 1000  # `options.patience` is clipped to this range of steps
# Improvements are relative to at least this fraction of the first loss: near 0 they matter little.
_MIN_REFERENCE_LOSS_FRACTION = 0.5


class History(NamedTuple):
    """The record of a training run.

    Attributes:
      held_out_loss: `[epochs]` validation losses, NaN if there are no validation rows. Under
        `jit` it is padded with NaN to 1,000 epochs.
      best_epoch: the epoch of the returned parameters, counted from 1.
    """

    held_out_loss: Array
    best_epoch: int | Array

    def trim_padding(self) -> "History":
        """Removes the trailing NaN padding."""
        losses, best_epoch = self
        epoch_count = max(int((losses == losses).sum()), int(best_epoch))
        is_on_device = isinstance(best_epoch, jax.Array)
        return History(losses[:epoch_count], best_epoch if is_on_device else int(best_epoch))


class _EarlyStopping(NamedTuple):
    history: History
    epoch: Array  # the number of completed epochs
    last_improvement_epoch: Array
    target_loss: Array  # a loss below this counts as an improvement


def _init_early_stopping(traced: bool) -> _EarlyStopping:
    zero, losses = np.int32(0), (jnp if traced else np).full(MAX_EPOCHS, np.nan, np.float32)
    return _EarlyStopping(History(losses, zero), zero, zero, np.float32(np.inf))


def _update_early_stopping(
    state: _EarlyStopping, loss: Array, min_improvement: Scalar
) -> _EarlyStopping:
    """Records an epoch. Without validation rows `loss` is NaN, and counts as an improvement."""
    xp, (losses, best_epoch), epoch = get_namespace(loss), state.history, state.epoch + 1
    is_best = (epoch == 1) | (loss < losses[best_epoch - 1]) | xp.isnan(losses[0])
    losses = set_entries(losses, state.epoch, loss)
    min_decrease = min_improvement * xp.maximum(loss, _MIN_REFERENCE_LOSS_FRACTION * losses[0])
    has_improved = (loss < state.target_loss) | (is_best & xp.isnan(loss))
    return _EarlyStopping(
        History(losses, xp.where(is_best, epoch, best_epoch)),
        epoch,
        xp.where(has_improved, epoch, state.last_improvement_epoch),
        xp.where(has_improved, loss - min_decrease, state.target_loss),
    )


class _MemberGroup(NamedTuple):
    """The members that train under one `vmap`, and their rows."""

    members: MemberState
    split: ValidationSplit
    validation_data: tuple[Examples, Array, Array]  # examples, row indices and weights


class _Checkpoint(NamedTuple):
    """A group's result at the end of an epoch."""

    variables: Parameters  # with averaged parameters
    validation_logits: Array  # [members, padded h, q]


class _LoopState(NamedTuple):
    groups: list[_MemberGroup]
    best_checkpoints: list[_Checkpoint]  # one per group
    early_stopping: _EarlyStopping


def _get_members_per_vmap(member_count: int, traced: bool) -> int:
    """Gives each CPU core a group, because XLA parallelizes such small products poorly."""
    if traced or is_on_accelerator():
        return member_count
    return member_count // max(k for k in range(1, get_core_count() + 1) if member_count % k == 0)


def _init_group(
    context: TrainingContext,
    examples: Examples,
    split: ValidationSplit,
    seeds: Array,
    variables: Parameters | None,
    log_odds: Array,
) -> tuple[_MemberGroup, _Checkpoint]:
    shape = len(seeds), round_to_bucket(split.validation_indices.shape[1], 64, 4)
    chunk = examples.select_chunk(pad_to(split.validation_indices, *shape))
    validation_data = jax.device_put((*chunk, pad_to(split.validation_weights, *shape)))
    members = init_members(context, seeds, validation_data[0], variables, log_odds)
    logits = get_namespace(log_odds).zeros((*shape, len(log_odds)), np.float32)
    checkpoint = _Checkpoint(members.averaged_variables, logits)
    return _MemberGroup(members, split, validation_data), checkpoint


def _train_group(
    context: TrainingContext, examples: Examples, epoch: Array, group: _MemberGroup
) -> tuple[_MemberGroup, _Checkpoint, Array]:
    """Trains `group` for one epoch. Also returns its checkpoint and total validation loss."""
    xp, members, batch_size = get_namespace(epoch), group.members, context.options.batch_size
    member_count, row_count = group.split.training_indices.shape
    epoch_start, epoch_stop = epoch * context.steps_per_epoch, (epoch + 1) * context.steps_per_epoch
    chunk_starts: Iterable[Array]
    if is_traced(epoch):  # the step count is traced too, so one chunk covers its upper bound
        chunk_steps, chunk_starts = -(-row_count // batch_size), [epoch_start]
    else:
        chunk_steps = min(_MAX_CHUNK_STEPS, examples.get_max_batch_count(member_count * batch_size))
        chunk_starts = np.arange(int(epoch_start), int(epoch_stop), chunk_steps, dtype=np.int32)
    for start in chunk_starts:
        chunk = examples.select_chunk(
            get_batch_indices(group.split, start, chunk_steps, batch_size)
        )
        jax.block_until_ready(members)  # bounds the number of chunks queued on the device
        stop = xp.minimum(start + chunk_steps, epoch_stop)
        members = train_steps(context, members, *chunk, start, stop)
    loss, logits = score_members(context, members.averaged_variables, *group.validation_data)
    checkpoint = _Checkpoint(members.averaged_variables, logits)
    return group._replace(members=members), checkpoint, xp.asarray(loss)


def _run_epoch(
    context: TrainingContext,
    examples: Examples,
    validation_weight: Array,
    on_epoch: Callable[[int], None] | None,
    state: _LoopState,
) -> _LoopState:
    train_group = partial(_train_group, context, examples, state.early_stopping.epoch)
    groups, checkpoints, losses = zip(*map_in_threads(train_group, state.groups), strict=True)
    early_stopping = _update_early_stopping(
        state.early_stopping, sum(losses) / validation_weight, context.options.min_improvement
    )
    if on_epoch:
        on_epoch(int(early_stopping.epoch))
    is_best = early_stopping.history.best_epoch == early_stopping.epoch
    best_checkpoints = select_tree(is_best, list(checkpoints), state.best_checkpoints)
    return _LoopState(list(groups), best_checkpoints, early_stopping)


def _should_continue_training(context: TrainingContext, state: _LoopState) -> Array:
    epoch, options = state.early_stopping.epoch, context.options
    xp, stalled_epochs = get_namespace(epoch), epoch - state.early_stopping.last_improvement_epoch
    bounds = (xp.maximum(steps // context.steps_per_epoch, 1) for steps in _PATIENCE_STEP_BOUNDS)
    is_improving = stalled_epochs < xp.clip(options.patience, *bounds)
    has_epochs_left = epoch < xp.minimum(options.epochs, MAX_EPOCHS)
    return (epoch == 0) | is_improving & has_epochs_left


def train_members(
    seed: Array,
    network: nn.Module,
    x: Array | Sparse,
    signed_labels: Array,
    weights: Array,
    split: ValidationSplit,
    options: TrainingOptions,
    *,
    optimizer: optax.GradientTransformation | None = None,
    loss: Loss | None = None,
    variables: Parameters | None = None,
    on_epoch: Callable[[int], None] | None = None,
) -> tuple[Parameters, Array, History]:
    """Returns the stacked variables, `[members, h, q]` validation logits, and the history."""
    module = ModulePytree(network)
    traced = is_traced(seed, module, x, signed_labels, weights, split, options, variables)
    xp, (member_count, validation_count) = jnp if traced else np, split.validation_indices.shape
    positive_counts, negative_counts = map(xp.asarray, count_labels(signed_labels, weights))
    log_odds = xp.log((positive_counts + 0.5) / (negative_counts + 0.5))
    split = replicate(jax.tree.map(xp.asarray, split))
    options = jax.tree.map(lambda leaf: xp.asarray(leaf, np.float32), options)
    steps_per_epoch = -(-split.training_count.max().clip(1) // options.batch_size)
    context = TrainingContext(module, options, steps_per_epoch, optimizer, loss)
    examples = replicate(put_examples_on_device(x, signed_labels, weights))
    validation_weight = xp.where(
        split.validation_weights.any(), split.validation_weights.sum(), np.nan
    )

    state = _LoopState([], [], _init_early_stopping(traced))
    for members in slice_rows(member_count, _get_members_per_vmap(member_count, traced)):
        seeds = hash_integers(seed, np.arange(member_count)[members, None])
        group_split = ValidationSplit(*(array[members] for array in split))
        group, checkpoint = _init_group(context, examples, group_split, seeds, variables, log_odds)
        state.groups.append(group)
        state.best_checkpoints.append(checkpoint)

    callback = None if traced else on_epoch
    run_epoch = partial(_run_epoch, context, examples, validation_weight, callback)
    state = while_loop(partial(_should_continue_training, context), run_epoch, state, traced)

    best = jax.tree.map(lambda *leaves: xp.concatenate(leaves), *state.best_checkpoints)
    history, logits = state.early_stopping.history, best.validation_logits[:, :validation_count]
    return best.variables, logits, history if traced else history.trim_padding()
