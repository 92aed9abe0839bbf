"""The ensemble's networks as a graph, in inference mode."""

import flax.linen as nn
import jax
import numpy as np

from granjax.features.numeric import count_knots
from granjax.nn.model import Parameters, PooledNetwork
from granjax.nn.piecewise_linear import PiecewiseLinearNetwork
from granjax.nn.pooling import BidirectionalNetwork
from granjax.pooling.aggregation import pool_features
from granjax.serialization.onnx.features import compute_interpolation_weights
from granjax.serialization.onnx.graph import Tensor, add_tensors, hstack

_ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh"}


class _Identity(nn.Module):
    def __call__(self, x: jax.Array) -> jax.Array:
        return x


def _extract_input_layer(
    network: PiecewiseLinearNetwork, parameters: Parameters
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the pooled features' gates, and `[columns, knots, channels]` gated lookup tables.

    They are the layer's outputs for one row per knot, with every pooled feature set to 1.
    """
    knot_count, column_count = count_knots(network.n_ramps), network.column_count
    pooled_count = len(parameters["gates"]) - column_count * network.n_channels
    rows = np.ones((knot_count, pooled_count + column_count), np.float32)
    rows[:, pooled_count:] = np.arange(knot_count)[:, None]
    layer_variables = {
        "params": {name: leaf for name, leaf in parameters.items() if name != "body"}
    }
    gated = np.asarray(network.clone(body=_Identity()).apply(layer_variables, rows))
    tables = gated[:, pooled_count:].reshape(knot_count, column_count, network.n_channels)
    return gated[0, :pooled_count], tables.transpose(1, 0, 2)


def _apply_network(
    network: PooledNetwork, parameters: Parameters, x: Tensor, label_count: int
) -> Tensor:
    def apply_dense(name: str, x: Tensor, output_size: int | None = None) -> Tensor:
        return (
            x @ parameters[name]["kernel"][:, :output_size] + parameters[name]["bias"][:output_size]
        )

    activation, skip_terms = _ACTIVATIONS[network.activation], []
    for depth in range(len(network.hidden_sizes)):
        x = apply_dense(f"hidden_{depth}", x).apply(activation)
    if network.n_label_pools:
        membership_matrix = np.asarray(network.label_groups)[:, None] == np.arange(
            network.n_label_pools
        )
        pooled = apply_dense("pooled_labels", x)
        side = [apply_dense("side", x)] if network.side_width else []
        if network.decoder_sizes:
            pooled = pooled.apply("Sigmoid")
        else:
            skip_terms = [pooled @ membership_matrix[:label_count].T]
        x = hstack([*side, pooled * membership_matrix.max(axis=0)])
    for depth in range(len(network.decoder_sizes)):
        x = apply_dense(f"decoder_{depth}", x).apply(activation)
    return add_tensors([*skip_terms, apply_dense("labels", x, label_count)])


def compute_mean_logits(
    network: nn.Module,
    variables: Parameters,
    pooled: Tensor,
    positions: Tensor | None,
    label_count: int,
) -> Tensor:
    """Returns `[n, label_count]` logits from pooled features and piecewise-linear `positions`."""
    body = network.body if isinstance(network, PiecewiseLinearNetwork) else network
    if (
        body is network
        and type(body) is BidirectionalNetwork
        and not (body.aggregate or body.learn_weights)
    ):
        identity = np.eye(body.feature_hierarchy.layers.shape[1], dtype=np.float32)
        pooled = pooled @ np.asarray(pool_features(body.feature_hierarchy, identity))
        body_variables = {"params": variables["params"]["body"]}
        return compute_mean_logits(body.build_body(), body_variables, pooled, None, label_count)
    if type(body) is not PooledNetwork:
        raise ValueError(
            f"the network {type(body).__name__} cannot be exported, only PooledNetwork; "
            "fit without `network` in the config"
        )
    knot_weights = None
    if isinstance(network, PiecewiseLinearNetwork) and positions is not None:
        knots = np.arange(count_knots(network.n_ramps))
        knot_weights = compute_interpolation_weights(
            positions.transpose(1, 0).expand_dims(2), knots
        )

    def compute_member_logits(parameters: Parameters) -> Tensor:
        if not isinstance(network, PiecewiseLinearNetwork):
            return _apply_network(body, parameters, pooled, label_count)
        gates, tables = _extract_input_layer(network, parameters)
        channels = (
            []
            if knot_weights is None
            else [(knot_weights @ tables).transpose(1, 0, 2).apply("Flatten")]
        )
        return _apply_network(
            body, parameters["body"], hstack([pooled * gates, *channels]), label_count
        )

    stacked, tree_structure = jax.tree.flatten(variables["params"])
    member_logits = [
        compute_member_logits(jax.tree.unflatten(tree_structure, leaves))
        for leaves in zip(*stacked, strict=True)
    ]
    return add_tensors(member_logits) / len(member_logits)
