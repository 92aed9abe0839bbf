"""The jitted steps of training, vectorized over ensemble members."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import path_aware_map

from granjax._utils.arrays import Array
from granjax._utils.random_streams import make_hash_key
from granjax._utils.sparse import SparseBatch
from granjax.distributed.collectives import shard_batch, shard_members
from granjax.nn.batches import Batch, Examples
from granjax.nn.loss import Loss, apply_with_losses
from granjax.nn.model import Parameters
from granjax.nn.modules import ModulePytree, collect_layer_roles, get_mode_keywords
from granjax.nn.optimizer import TrainingOptions, build_default_optimizer

_AVERAGING_FRACTION = 0.25  # the parameter average spans about this fraction of the steps so far


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TrainingContext:
    """The arguments that are the same in every step."""

    network: ModulePytree
    options: TrainingOptions
    steps_per_epoch: Array
    custom_optimizer: optax.GradientTransformation | None = dataclasses.field(
        metadata={"static": True}
    )
    loss: Loss | None = dataclasses.field(metadata={"static": True})

    def build_optimizer(self, variables: Parameters, batch: Batch) -> optax.GradientTransformation:
        """Returns the custom or default optimizer. Only the shapes of the arguments are used."""
        if self.custom_optimizer is not None:
            return self.custom_optimizer
        layer_roles = collect_layer_roles(lambda: self.compute_losses(variables, batch, None))
        return build_default_optimizer(self.options, self.steps_per_epoch, layer_roles)

    def convert_inputs(self, x: Array | SparseBatch) -> Array | SparseBatch:
        """Densifies a `SparseBatch` unless the network accepts one."""
        if not isinstance(x, SparseBatch):
            return x
        return x if getattr(self.network.module, "takes_sparse_batches", False) else x.todense()

    def compute_losses(
        self, variables: Parameters, batch: Batch, key: jax.Array | None
    ) -> tuple[jax.Array, jax.Array, Parameters]:
        """Calls `apply_with_losses`, and multiplies each row's loss by its weight."""
        x = self.convert_inputs(batch.x)
        losses, logits, collections = apply_with_losses(
            variables, self.network.module, x, batch.signed_labels, key, self.loss
        )
        return losses * batch.weights, logits, collections


class MemberState(NamedTuple):
    seed: Array  # [1]
    variables: Parameters
    average_parameters: Parameters  # the running average of `variables["params"]`
    optimizer_state: optax.OptState

    @property
    def averaged_variables(self) -> Parameters:
        return self.variables | {"params": self.average_parameters}


@jax.jit
def init_members(
    context: TrainingContext,
    seeds: Array,
    examples: Examples,
    variables: Parameters | None,
    log_odds: Array,
) -> MemberState:
    """Initializes a member per seed: from `variables`, or randomly with `log_odds` as the bias."""
    network, batch = context.network.module, examples.get_batch(jnp.arange(1))

    def set_output_bias(path: tuple[Any, ...], leaf: jax.Array) -> jax.Array:
        return log_odds.astype(leaf.dtype) if path[-2:] == ("labels", "bias") else leaf

    def init_member(seed: jax.Array) -> MemberState:
        initial: Any = variables
        if initial is None:
            x, mode = context.convert_inputs(batch.x), get_mode_keywords(network, train=False)
            initial = path_aware_map(set_output_bias, network.init(make_hash_key(~seed), x, **mode))
        optimizer_state = context.build_optimizer(initial, batch).init(initial["params"])
        return MemberState(seed, initial, initial["params"], optimizer_state)

    return jax.vmap(init_member)(seeds)


def _update_member(
    context: TrainingContext, step: jax.Array, member: MemberState, batch: Batch
) -> MemberState:
    key = jax.random.fold_in(make_hash_key(member.seed), step)

    def compute_batch_loss(parameters: Parameters) -> tuple[jax.Array, Parameters]:
        variables = member.variables | {"params": parameters}
        losses, _, collections = context.compute_losses(variables, batch, key)
        return losses.mean(), collections

    parameters = member.variables["params"]
    gradient, collections = jax.grad(compute_batch_loss, has_aux=True)(parameters)
    optimizer = context.build_optimizer(member.variables, batch)
    updates, optimizer_state = optimizer.update(gradient, member.optimizer_state, parameters)
    parameters = optax.apply_updates(parameters, updates)
    step_size = 1 / (1 + _AVERAGING_FRACTION * step.astype(jnp.float32))
    average = optax.incremental_update(parameters, member.average_parameters, step_size)
    return MemberState(member.seed, collections | {"params": parameters}, average, optimizer_state)


@jax.jit
def train_steps(
    context: TrainingContext,
    members: MemberState,
    examples: Examples,
    row_indices: Array,
    first_step: Array,
    stop_step: Array,
) -> MemberState:
    """Runs steps `first_step` up to `stop_step` on `[members, steps, batch]` `row_indices`."""

    def run_step(step: jax.Array, members: MemberState) -> MemberState:
        batch = jax.vmap(examples.get_batch)(shard_batch(row_indices[:, step - first_step]))
        update_members = jax.vmap(functools.partial(_update_member, context, step))
        return update_members(shard_members(members), batch)

    return jax.lax.fori_loop(first_step, stop_step, run_step, members)


@jax.jit
def score_members(
    context: TrainingContext,
    variables: Parameters,
    examples: Examples,
    row_indices: Array,
    weights: Array,
) -> tuple[jax.Array, jax.Array]:
    """Returns the total weighted loss, and the logits, on `[members, h]` `row_indices`."""
    batch = jax.vmap(examples.get_batch)(shard_batch(row_indices))._replace(weights=weights)
    losses, logits, _ = jax.vmap(context.compute_losses, (0, 0, None))(variables, batch, None)
    return losses.sum().astype(jnp.float32), logits.astype(jnp.float32)
