"""Builds the ensemble's network for the data, and trains its members on the pooled inputs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np
from flax.traverse_util import path_aware_map

from granjax._utils.arrays import Array, get_namespace, pad_to, round_up
from granjax.classifier.config import (
    COLUMN_STEP,
    LABEL_STEP,
    MAX_SIDE_SIZE,
    MIN_SIDE_SIZE,
    PooledConfig,
)
from granjax.classifier.inputs import NetworkInputs, round_input_count
from granjax.classifier.rows import TrainingData
from granjax.features.matrix import FeatureMatrix
from granjax.nn.model import Parameters, PooledNetwork
from granjax.nn.modules import ModulePytree
from granjax.nn.piecewise_linear import PiecewiseLinearNetwork
from granjax.nn.pooling import BidirectionalNetwork
from granjax.nn.training_loop import History, train_members
from granjax.pooling.hierarchy import Hierarchy

_LABELS_PER_SIDE_UNIT = 8


class Ensemble(NamedTuple):
    network: ModulePytree | None  # None if there are no members
    variables: Parameters | None
    validation_logits: Array  # [members × h, q], each from the member that validates on the row
    history: History


def _build_pooled_network(
    config: PooledConfig, output_count: int, label_hierarchy: Hierarchy
) -> PooledNetwork:
    has_label_pools = bool(config.label_layers or config.decoder_sizes)
    side_size = min(max(output_count // _LABELS_PER_SIDE_UNIT, MIN_SIDE_SIZE), MAX_SIDE_SIZE)
    label_groups = pad_to(label_hierarchy.groups, output_count, value=-1)
    return PooledNetwork(
        n_labels=output_count,
        hidden_sizes=tuple(config.hidden_sizes or ()),
        n_label_pools=round_up(label_hierarchy.max_pools, COLUMN_STEP) * has_label_pools,
        label_groups=label_groups if has_label_pools else None,
        decoder_sizes=tuple(config.decoder_sizes),
        side_width=side_size if has_label_pools and not config.decoder_sizes else 0,
        activation=config.activation,
        dropout=config.dropout or 0.0,
        input_dropout=config.input_dropout or 0.0,
    )


def _add_input_layer(
    config: PooledConfig, body: nn.Module, ramp_column_count: int, numeric_count: int
) -> nn.Module:
    if not (config.granules and numeric_count):
        return body
    assert config.channel_scale is not None, "channel_scale is None; call resolve_sizes first"
    scale = config.channel_scale * config.row_length / numeric_count**0.5
    sizes = ramp_column_count, config.n_ramps or 0, config.n_channels
    return PiecewiseLinearNetwork(body, *sizes, get_namespace(scale).asarray(scale, np.float32))


def _zero_padding_weights(
    variables: Parameters, used_count: int | Array, input_count: int, label_count: int
) -> Parameters:
    """Zeroes the weights of padding inputs and labels, so that `count_weights` excludes them."""
    xp = get_namespace(used_count)

    def mask_padding(path: tuple[Any, ...], leaf: Array) -> Array:
        if path[-2:] == ("hidden_0", "kernel") or path[-1] == "gates":
            index = xp.arange(leaf.shape[1]).reshape(-1, *[1] * (leaf.ndim - 2))
            return leaf * ((index < used_count) | (index >= input_count))
        return leaf * (xp.arange(leaf.shape[-1]) < label_count) if path[-2] == "labels" else leaf

    return dict(path_aware_map(mask_padding, variables))


def fit_ensemble(
    data: TrainingData,
    features: FeatureMatrix,
    positions: Array,
    inputs: NetworkInputs,
    feature_hierarchy: Hierarchy | None,
    label_hierarchy: Hierarchy,
    config: PooledConfig,
    on_epoch: Callable[[int], None] | None,
) -> Ensemble:
    """Trains the members. With a `feature_hierarchy`, they pool the inputs themselves."""
    xp, (n, q), body = get_namespace(data.signed_labels), data.signed_labels.shape, config.network
    if not config.n_members:
        logits = xp.zeros((data.split.validation_indices.size, q), np.float32)
        return Ensemble(None, None, logits, History(xp.zeros(0, np.float32), 0))
    output_count, input_count, used_count = q, len(inputs.centre), inputs.input_indices.max() + 1
    if feature_hierarchy is not None:  # padded, so that a sweep over alpha shares compiled code
        input_count = round_input_count(feature_hierarchy.max_pools)
        used_count = feature_hierarchy.n_pools
        body = BidirectionalNetwork(
            Hierarchy(feature_hierarchy.layers, input_count),
            Hierarchy(label_hierarchy.layers, round_up(label_hierarchy.max_pools, COLUMN_STEP)),
            tuple(config.hidden_sizes or ()),
            tuple(config.decoder_sizes),
            config.activation,
            config.dropout or 0.0,
            config.input_dropout or 0.0,
        )
    elif body is None:
        output_count = round_up(q, LABEL_STEP)  # so that similar tables share compiled code
        body = _build_pooled_network(config, output_count, label_hierarchy)
    network = _add_input_layer(config, body, len(inputs.ramp_columns), features.dense.shape[1])
    variables, logits, history = train_members(
        data.seed,
        network,
        inputs.transform(features, positions),
        pad_to(data.signed_labels, n, output_count),
        data.weights,
        data.split,
        config.training_options,
        optimizer=config.optimizer,
        loss=config.loss,
        on_epoch=on_epoch,
    )
    if config.network is None:
        variables = _zero_padding_weights(variables, used_count, input_count, q)
    return Ensemble(ModulePytree(network), variables, logits[..., :q].reshape(-1, q), history)
