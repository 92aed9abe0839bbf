"""`PooledClassifier` as a graph: its probabilities and decisions."""

from collections.abc import Iterator

import jax
import numpy as np

from granjax.classifier.calibration import TAIL_LOGIT
from granjax.classifier.inputs import NetworkInputs
from granjax.classifier.model import PooledModel
from granjax.data.features import FeatureLayout
from granjax.estimators.pooled_classifier import PooledClassifier
from granjax.features.columns import FeatureTransforms
from granjax.features.numeric import count_knots
from granjax.serialization.onnx.columns import build_column_inputs, encode_columns
from granjax.serialization.onnx.features import (
    FeatureBlock,
    apply_transforms,
    compute_interpolation_weights,
)
from granjax.serialization.onnx.graph import (
    Graph,
    Port,
    Tensor,
    add_tensors,
    broadcast_row,
    create_constant,
)
from granjax.serialization.onnx.network import compute_mean_logits
from granjax.serialization.onnx.table import TableInputs

Features = list[FeatureBlock]


def _select_weighted_blocks(
    features: Features, weights: np.ndarray
) -> Iterator[tuple[FeatureBlock, slice]]:
    """Yields each block that has a nonzero weight, with its slice of `weights`."""
    start = 0
    for block in features:
        feature_slice, start = (
            slice(start, start + block.feature_count),
            start + block.feature_count,
        )
        if weights[feature_slice].any():
            yield block, feature_slice


def _pool_features(inputs: NetworkInputs, features: Features, rows: Tensor) -> Tensor:
    sums = broadcast_row(create_constant(-inputs.centre), rows)
    input_indices = np.asarray(inputs.input_indices)
    weights = np.asarray(inputs.weights) * (input_indices >= 0)
    for block, feature_slice in _select_weighted_blocks(features, weights):
        sums = block.add_to_pools(sums, input_indices[feature_slice], weights[feature_slice])
    return sums


def _build_linear_terms(
    coefficients: np.ndarray, features: Features, positions: Tensor | None, n_ramps: int
) -> list[Tensor]:
    terms = [
        block.matmul(coefficients[feature_slice])
        for block, feature_slice in _select_weighted_blocks(features, coefficients)
    ]
    knot_coefficients = coefficients[sum(block.feature_count for block in features) :]
    used_indices = np.flatnonzero(knot_coefficients.any(axis=1))
    if positions is not None and len(used_indices):
        columns, knots = np.divmod(used_indices, count_knots(n_ramps))
        terms.append(
            compute_interpolation_weights(positions.select_columns(columns), knots)
            @ knot_coefficients[used_indices]
        )
    return terms


def _compute_logits(
    model: PooledModel, transforms: FeatureTransforms, layout: FeatureLayout, table: TableInputs
) -> Tensor:
    rows = table.values
    features, positions = apply_transforms(transforms, encode_columns(layout, table))
    terms = [broadcast_row(create_constant(model.bias), rows)]
    if model.network is not None and model.variables is not None:
        pooled, columns = _pool_features(model.inputs, features, rows), model.inputs.ramp_columns
        selected_positions = (
            positions.select_columns(columns) if positions is not None and len(columns) else None
        )
        logits = compute_mean_logits(
            model.network.module, model.variables, pooled, selected_positions, len(model.bias)
        )
        terms.append(logits * model.network_share)
    if model.links is not None:
        terms += _build_linear_terms(
            np.asarray(model.links), features, positions, transforms.n_ramps
        )
    return add_tensors(terms)


def _build_label_outputs(classifier: PooledClassifier, probabilities: Tensor) -> list[Port]:
    label_count, decisions = len(classifier.label_names_), probabilities >= classifier.threshold_
    if classifier.at_least_one_:
        decisions |= probabilities.argmax(axis=1, keepdims=True).equals(np.arange(label_count))
    return [
        Port("probabilities", probabilities, (label_count,)),
        Port("decisions", decisions.astype(np.uint8), (label_count,)),
    ]


def _build_class_outputs(classifier: PooledClassifier, probabilities: Tensor) -> list[Port]:
    probabilities += 1e-30
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    if classifier.class_threshold_ is None:
        class_indices = probabilities.argmax(axis=1)
    else:
        is_second = probabilities.select_columns([1]) >= classifier.class_threshold_
        class_indices = is_second.astype(np.int64).reshape(-1)
    return [
        Port("probabilities", probabilities, (len(classifier.label_names_),)),
        Port("decisions", class_indices, ()),
    ]


def build_classifier_graph(classifier: PooledClassifier) -> Graph:
    model, encoder = jax.device_get(classifier.model_), classifier.encoder_
    if model.granules is None:
        raise ValueError(
            "a classifier from a file in format 1 cannot be exported; fit it again, and export that"
        )
    table = build_column_inputs(encoder, model.granules)
    logits = _compute_logits(model, model.granules, encoder, table)
    if model.tail_steepness:
        logits = logits - (-logits + TAIL_LOGIT).apply("Relu") * float(model.tail_steepness)
    # Runtimes round Sigmoid to 0 early, and the classes' probabilities are ratios of small ones.
    probabilities = ((-logits).apply("Exp") + 1).apply("Reciprocal")
    build_outputs = _build_label_outputs if classifier.multilabel_ else _build_class_outputs
    metadata = {"labels": list(classifier.label_names_), **table.metadata}
    return Graph(table.ports, build_outputs(classifier, probabilities), metadata)
