"""`fit_pooled`: the default classifier, from feature transforms to calibrated probabilities."""

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from granjax._utils.arrays import Array, get_namespace, is_traced, safe_divide, sigmoid
from granjax._utils.limits import MAX_COLUMNS
from granjax._utils.random_streams import derive_seed
from granjax._utils.signed_labels import count_labels, to_signed_labels
from granjax._utils.sparse import Sparse, to_host_csr
from granjax._utils.threads import run_in_background
from granjax.classifier.budget import select_coefficients
from granjax.classifier.calibration import (
    Blend,
    compute_initial_blend,
    fit_blend,
    fit_tail_steepness,
    steepen_tail,
)
from granjax.classifier.config import PAPER_ASSOCIATIONS, PooledConfig
from granjax.classifier.ensemble import fit_ensemble
from granjax.classifier.inputs import fit_inputs
from granjax.classifier.label_tree.fitting import fit_label_tree
from granjax.classifier.label_tree.model import LabelTreeModel
from granjax.classifier.linear_model import LinearModel, fit_linear_model
from granjax.classifier.model import CONSTANT_LABEL_LOGIT, PooledModel, count_weights
from granjax.classifier.pools import PoolingData, Pools, fit_feature_pools, fit_label_pools
from granjax.classifier.rows import (
    TrainingData,
    prepare_training_data,
    validate_shapes,
    validate_weights,
)
from granjax.classifier.thresholds import fit_f1_threshold, fit_macro_thresholds, should_force_label
from granjax.classifier.vector_blend import BlendedModel, add_vector_heads
from granjax.classifier.vector_head import VectorHead, count_head_features
from granjax.features.columns import (
    Columns,
    FeatureTransforms,
    as_columns,
    put_columns_on_device,
    put_columns_on_host,
)
from granjax.nn.training_loop import History
from granjax.pooling.hierarchy import Hierarchy

_LINEAR_ONLY_BLEND_WEIGHT = 3.0  # approximately converts an SVM's margin into a logit
# Multiplications per product. A longer background fit would gain little, and delay an interrupt.
_MAX_BACKGROUND_WORK = 2 * 10**9
_MAX_UNPOOLED_CELLS = 2**27


class FitInfo(NamedTuple):
    """The diagnostics that `fit_pooled` returns. None of them is needed to predict.

    Attributes:
      config: the config, with its size-dependent defaults resolved.
      feature_pools: the features' hierarchy, weights and association matrix.
      label_pools: the same for the labels.
      label_frequency: `[q]`, each label's weighted fraction of positives among its known cells.
      history: the validation loss of each epoch, and the best epoch.
      blend: the `[q]` blend weights of the ensemble and the linear model, and the offsets;
        None for a label tree.
      label_thresholds: `[q]` thresholds for macro-F1.

    Examples:
      >>> x = np.random.default_rng(0).normal(size=(400, 3))
      >>> _, info = fit_pooled(jax.random.key(0), x, x[:, :2] > 0)
      >>> info.config.n_ramps, info.label_thresholds.shape
      (4, (2,))
    """

    config: PooledConfig
    feature_pools: Pools
    label_pools: Pools
    label_frequency: Array
    history: History
    blend: Blend | None
    label_thresholds: Array


def _fit_budgeted_linear_model(
    data: TrainingData,
    pooling_data: PoolingData,
    positions: Array,
    config: PooledConfig,
    reserved_count: int | Array = 0,
) -> tuple[LinearModel, Array]:
    """Calls `fit_linear_model` within `config.max_parameters - reserved_count` coefficients."""
    xp, inner_weights = get_namespace(data.signed_labels), pooling_data.weights
    fit = functools.partial(
        fit_linear_model,
        pooling_data.features,
        positions,
        sum(data.columns.n_categories),
        data.signed_labels,
        validation_indices=data.split.validation_indices.ravel(),
        config=config,
    )
    mask = None
    if config.max_parameters is not None:
        # Select without the validation rows, then refit to compensate for the dropped coefficients.
        full_model, _ = fit(xp.stack([inner_weights, inner_weights]))
        max_count = config.max_parameters - reserved_count
        mask = select_coefficients(full_model.compute_importances(), max_count)
    return fit(xp.stack([inner_weights, data.weights]), mask=mask)


def _should_fit_in_background(pooling_data: PoolingData, config: PooledConfig) -> bool:
    """On the host, the linear model can use the cores that are idle while the network compiles."""
    (dense, sparse), (n, q) = pooling_data.features, pooling_data.signed_labels.shape
    is_short = (dense.size + len(sparse.data) + n) * q < _MAX_BACKGROUND_WORK
    is_independent = config.direct_path and config.max_parameters is None
    return get_namespace(pooling_data.signed_labels) is np and is_short and is_independent


def _blend_validation_logits(
    data: TrainingData,
    transforms: FeatureTransforms,
    logits: Array,
    margins: Array,
    config: PooledConfig,
) -> tuple[Blend, tuple[VectorHead, ...], Array, tuple[Array, Array, Array]]:
    """Returns the blend, the vectors' heads, the tail steepness, and the validation cells.

    Those cells are the `[h, q]` probabilities, labels and weights.
    """
    xp = get_namespace(logits)
    signed_labels = data.signed_labels[data.split.validation_indices.ravel()]
    y_true = signed_labels > 0
    weights = (signed_labels != 0) * data.split.validation_weights.reshape(-1, 1)
    positives, negatives = data.label_counts
    has_both_classes = (positives > 0) & (negatives > 0)
    initial = [config.network_share, config.direct_share, 0]
    if not (config.n_members and config.direct_path):
        initial = [1, 0, 0] if config.n_members else [0, _LINEAR_ONLY_BLEND_WEIGHT, 0]
    initial_values = xp.asarray(initial, np.float32)
    if config.calibrate and config.n_members and config.direct_path:
        initial_values = compute_initial_blend(
            config.network_share, config.direct_share, xp.minimum(positives, negatives)
        )
    # A validation cell must not count toward its own label's support. A label with no other
    # positive row had nothing to learn from, unlike in the final model.
    inner_positives, inner_negatives = count_labels(
        data.signed_labels, data.weights * data.is_inner
    )
    supports = inner_positives * inner_negatives * safe_divide(1, inner_positives + inner_negatives)
    fit_weights = weights * (supports > 0)

    def fit_pair(first: Array, second: Array, prior_mean: Array) -> Blend:
        if not config.calibrate:
            return Blend(*prior_mean[:, None])
        return fit_blend(first, second, y_true, fit_weights, supports, prior_mean)

    blend = fit_pair(logits, margins, initial_values)
    blended = BlendedModel(blend, (), blend.compute_logits(logits, margins))
    blend, heads, logits = add_vector_heads(blended, data, transforms, config, fit_pair)
    steepness = xp.zeros((), np.float32)
    if config.calibrate:
        steepness = fit_tail_steepness(logits, y_true, fit_weights)
    constant_logits = xp.where(positives > 0, CONSTANT_LABEL_LOGIT, -CONSTANT_LABEL_LOGIT)
    constant_logits = constant_logits.astype(np.float32)
    blend = Blend(
        blend.network_weight * has_both_classes,
        blend.linear_weight * has_both_classes,
        xp.where(has_both_classes, blend.offset, constant_logits),
    )
    logits = steepen_tail(xp.where(has_both_classes, logits, constant_logits), steepness)
    return blend, heads, steepness, (sigmoid(logits), y_true, weights)


def _is_paper_network(config: PooledConfig, feature_count: int, row_count: int) -> bool:
    """Whether the members are `BidirectionalNetwork`s. Otherwise rows are pooled beforehand."""
    is_paper_method = config.association in PAPER_ASSOCIATIONS and not config.granules
    has_all_layers = bool(config.feature_layers and config.decoder_sizes) and config.network is None
    fits = feature_count <= config.input_limit and row_count * feature_count <= _MAX_UNPOOLED_CELLS
    return is_paper_method and has_all_layers and fits and config.max_parameters is None


def _fit_model(
    data: TrainingData, config: PooledConfig, on_epoch: Callable[[int], None] | None = None
) -> tuple[PooledModel, FitInfo]:
    xp, q = get_namespace(data.signed_labels), data.signed_labels.shape[1]
    transforms, pooling_data, positions = data.fit_features(config)
    fit_linear = functools.partial(
        _fit_budgeted_linear_model, data, pooling_data, positions, config
    )
    with contextlib.ExitStack() as stack:
        linear_future = None
        if _should_fit_in_background(pooling_data, config):
            linear_future = stack.enter_context(run_in_background(fit_linear))
        feature_pools, scores = fit_feature_pools(pooling_data, config)
        inputs, pooled_sample = fit_inputs(pooling_data, positions, feature_pools, scores, config)
        label_pools = fit_label_pools(pooling_data, pooled_sample, config)
        feature_hierarchy = None
        if _is_paper_network(config, pooling_data.features.column_count, len(positions)):
            feature_hierarchy, inputs = (
                feature_pools.hierarchy,
                inputs.without_pooling(feature_pools),
            )
        network, variables, logits, history = fit_ensemble(
            data,
            pooling_data.features,
            positions,
            inputs,
            feature_hierarchy,
            label_pools.hierarchy,
            config,
            on_epoch,
        )
    linear, margins = None, xp.zeros_like(logits)
    if config.direct_path:
        reserved_count = q + (q + count_weights(inputs, variables) if config.n_members else 0)
        reserved_count += q * sum(count_head_features(data.columns, q, config.max_parameters))
        linear, margins = linear_future.result() if linear_future else fit_linear(reserved_count)
    blend, heads, steepness, validation_cells = _blend_validation_logits(
        data, transforms, logits, margins, config
    )
    coefficients, bias = None, blend.offset
    if linear is not None:
        coefficients = linear.scale_and_prune(blend.linear_weight, config.min_link)
        bias = bias + blend.linear_weight * linear.bias

    threshold = fit_f1_threshold(*validation_cells)
    labelled_fraction = data.compute_labelled_fraction()
    at_least_one = should_force_label(*validation_cells, threshold, labelled_fraction) & (q > 1)
    model = PooledModel(
        granules=transforms,
        links=coefficients,
        inputs=inputs,
        network=network,
        variables=variables,
        network_share=blend.network_weight,
        bias=bias,
        threshold=threshold,
        at_least_one=xp.asarray(at_least_one),
        tail_steepness=steepness,
        vector_heads=heads,
    )
    positives, negatives = data.label_counts
    frequency = positives * safe_divide(1, positives + negatives)
    label_thresholds = fit_macro_thresholds(*validation_cells, threshold)
    info = FitInfo(config, feature_pools, label_pools, frequency, history, blend, label_thresholds)
    return model, info


def _fit_transforms_and_pools(
    data: TrainingData, config: PooledConfig
) -> tuple[FeatureTransforms, Pools, PooledConfig]:
    transforms, pooling_data, _ = data.fit_features(config)
    return transforms, fit_feature_pools(pooling_data, config)[0], config


@functools.partial(jax.jit, static_argnums=0)
def _fit_on_device(fit: Callable[..., Any], *arguments: Any) -> Any:
    return fit(*prepare_training_data(*arguments))


def _dispatch_fit(
    fit: Callable[..., Any],
    key: Array,
    config: PooledConfig,
    datasets: list[Any],
    weights: Array | None,
    groups: Array | None,
    **host_options: Any,
) -> Any:
    """Runs `fit` on the host for NumPy and SciPy input, and otherwise as one jitted program."""
    if config.association != "gse" and not is_traced(config.xi) and config.xi != PooledConfig.xi:
        name = f'"{config.association}"' if isinstance(config.association, str) else "a function"
        warnings.warn(
            f'xi={config.xi:g} has no effect with association={name}; only "gse" uses it',
            stacklevel=3,
        )
    datasets = [(as_columns(x), to_signed_labels(y)) for x, y in datasets]
    weights, groups = (
        None if array is None else get_namespace(array).asarray(array)
        for array in (weights, groups)
    )
    seed = derive_seed(key)
    if get_namespace(*jax.tree.leaves((seed, config, datasets, weights, groups))) is np:
        return fit(*prepare_training_data(seed, config, datasets, weights, groups), **host_options)
    datasets = [(put_columns_on_device(x), y) for x, y in datasets]
    return _fit_on_device(fit, seed, config, datasets, weights, groups)


def _fit_trees(
    key: Array,
    config: PooledConfig,
    datasets: list[Any],
    weights: Array | None,
    groups: Array | None,
    on_progress: Callable[[int], None] | None,
) -> tuple[LabelTreeModel, FitInfo]:
    if is_traced(key, config, datasets, weights, groups):
        raise ValueError("label_tree=True cannot run under jit or vmap, since its pools are ragged")
    (x, y), *validation = [
        (put_columns_on_host(as_columns(x)), to_host_csr(y)) for x, y in datasets
    ]
    weights, groups = (None if array is None else np.asarray(array) for array in (weights, groups))
    for columns, labels in [(x, y), *validation]:
        validate_shapes(columns, labels)
    validate_shapes(x, y, weights=weights, groups=groups)
    if weights is not None:
        validate_weights(weights)
    model, info = fit_label_tree(
        key, x, y, config, weights, groups, validation[0] if validation else None, on_progress
    )
    indices, empty = np.arange(x.n_features, dtype=np.int32), np.zeros((0, 0), np.float16)
    unpooled = Pools(
        Hierarchy.from_layers(indices[None]), np.ones(len(indices), np.float32), indices[:0], empty
    )
    history = History(np.zeros(0, np.float32), 0)
    return model, FitInfo(
        info.config,
        unpooled,
        info.label_pools,
        info.label_frequency,
        history,
        None,
        info.label_thresholds,
    )


def fit_pools(
    key: Array,
    x: Array | Sparse | Columns,
    y: Array,
    config: PooledConfig,
    *,
    weights: Array | None = None,
    groups: Array | None = None,
) -> tuple[FeatureTransforms, Pools, PooledConfig]:
    """Fits only the transforms and feature pools, on all rows. Also returns the resolved config."""
    config = config.replace(held_out_share=0.0)
    if config.feature_layers is not None:  # without a network, the inputs need no limit
        config = config.replace(max_inputs=MAX_COLUMNS)
    return _dispatch_fit(_fit_transforms_and_pools, key, config, [(x, y)], weights, groups)


def fit_pooled(
    key: Array,
    x: Array | Sparse | Columns,
    y: Array,
    config: PooledConfig | None = None,
    *,
    weights: Array | None = None,
    groups: Array | None = None,
    validation: tuple[Array | Sparse | Columns, Array] | None = None,
    on_epoch: Callable[[int], None] | None = None,
) -> tuple[Any, FitInfo]:
    """Fits feature transforms, pools, an ensemble of networks, a linear model and their blend.

    With JAX arrays, or under `jit` and `vmap`, the fit is one program on the device. With NumPy
    and SciPy input, the same closed-form steps run on the host, without compilation.

    Args:
      key: seeds the validation split, the initial weights and dropout.
      x: `[n, d]` numeric features with NaN for missing values, sparse counts, or `Columns`.
      y: `[n, q]` 0/1 labels with NaN for unknown, dense or sparse.
      config: the hyperparameters; `PooledConfig()` by default.
      weights: `[n]` non-negative row weights. Only their ratios matter.
      groups: `[n]` integers. A member does not train on the groups of its validation rows.
      validation: rows `(x, y)` that replace the validation split. They are used only for early
        stopping, calibration and thresholds.
      on_epoch: is called with the number of completed epochs after each epoch, for NumPy input.
        A label tree calls it with the completed percentage.

    Returns:
      The model for `predict_pooled`, and a `FitInfo` with diagnostics. The model is a
      `PooledModel`, or with `config.label_tree` a `LabelTreeModel`, which lives on the host.

    Examples:
      >>> from granjax import predict_pooled
      >>> x = np.random.default_rng(0).normal(size=(400, 3))
      >>> model, info = fit_pooled(jax.random.key(0), x, abs(x[:, :2]) > 0.7)
      >>> predict_pooled(model, np.array([[2.0, 0.0, 0.0]])).round().tolist()
      [[1.0, 0.0]]
    """
    datasets = [(x, y)] if validation is None else [(x, y), validation]
    config = config or PooledConfig()
    if config.label_tree:
        return _fit_trees(key, config, datasets, weights, groups, on_epoch)
    config = config.replace(label_tree=False)
    return _dispatch_fit(_fit_model, key, config, datasets, weights, groups, on_epoch=on_epoch)
