"""The fitted default classifier, and its predictions."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from granjax._utils.arrays import (
    Array,
    Scalar,
    get_namespace,
    matmul,
    pad_to,
    round_to_bucket,
    sigmoid,
    slice_rows,
)
from granjax._utils.limits import MAX_DENSE_CELLS, check_limit
from granjax._utils.sparse import Sparse
from granjax._utils.threads import map_in_threads
from granjax.classifier.calibration import steepen_tail
from granjax.classifier.inputs import NetworkInputs
from granjax.classifier.label_tree.model import LabelTreeModel, predict_label_tree
from granjax.classifier.linear_model import append_knot_features
from granjax.classifier.vector_head import VectorHead
from granjax.features.columns import (
    Columns,
    FeatureTransforms,
    apply_transforms,
    as_columns,
    put_columns_on_device,
    put_columns_on_host,
    validate_vector_sizes,
)
from granjax.nn.model import Parameters
from granjax.nn.modules import ModulePytree, get_mode_keywords

CONSTANT_LABEL_LOGIT = 200.0  # the magnitude of the logit of a label that was constant in training
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 16, 1024
_MAX_BLOCK_CELLS = 2**22  # of the network's inputs; bounds the memory


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PooledModel:
    """The pytree that `fit_pooled` returns and `predict_pooled` applies.

    A label's logit is `bias`, plus the linear model, plus `network_share` times the mean logit
    of the ensemble members, plus the term of each of the `vector_heads`.

    Attributes:
      granules: the fitted feature transforms. With None, features are used as they are.
      links: `[features + numeric features × knots, q]` coefficients of the linear model, or None.
      inputs: the pooling of features into the network's inputs.
      network: the members' module, as `network.module`; None if there are no members.
      variables: the members' variables, stacked along axis 0.
      network_share: `[q]` blend weights of the ensemble.
      bias: `[q]`.
      threshold: the probability from which a label is predicted, fitted for micro-F1.
      at_least_one: whether each row's most probable label should be predicted too.
      tail_steepness: the slope that is added below a probability of 0.1, to calibrate it.
      vector_heads: a ridge regression for each block of `Columns.vectors`.

    Examples:
      >>> from granjax import fit_pooled
      >>> x = np.random.default_rng(0).normal(size=(400, 3))
      >>> model, _ = fit_pooled(jax.random.key(0), x, x[:, :2] > 0)
      >>> (predict_pooled(model, np.array([[2.0, -2.0, 0.0]])) >= model.threshold).tolist()
      [[True, False]]
    """

    granules: FeatureTransforms | None
    links: Array | None
    inputs: NetworkInputs
    network: ModulePytree | None
    variables: Parameters | None
    network_share: Array
    bias: Array
    threshold: Array
    at_least_one: Array
    tail_steepness: Scalar = 0.0
    vector_heads: tuple[VectorHead, ...] = ()


@jax.jit
def compute_mean_logits(network: ModulePytree, variables: Parameters, rows: Array) -> jax.Array:
    """Returns the members' mean logits, including any padding labels."""
    apply: Any = functools.partial(
        network.module.apply, **get_mode_keywords(network.module, train=False)
    )
    return jax.vmap(apply, (0, None))(variables, rows).mean(axis=0)


def _format_layout(feature_count: int, numeric_count: int | None = None, *block_sizes: int) -> str:
    if numeric_count is None:
        return f"{feature_count} features"
    blocks = f", count blocks of sizes {list(block_sizes)}" if block_sizes else ""
    return f"{feature_count} features ({numeric_count} numeric{blocks})"


def _validate_columns(model: PooledModel, x: Columns) -> None:
    validate_vector_sizes(model.granules, x)
    actual, expected = [x.n_features], [len(model.inputs.input_indices)]
    if model.granules is not None:
        numeric_transform, count_transforms, _ = model.granules
        actual += [x.numbers.shape[1], *(block.shape[1] for block in x.counts)]
        expected += [len(numeric_transform.mean), *(len(fitted[0]) for fitted in count_transforms)]
    if actual != expected:
        raise ValueError(
            f"x has {_format_layout(*actual)}, but the model expects {_format_layout(*expected)}"
        )


def _get_block_row_count(model: PooledModel) -> int:
    """Returns how many rows to predict at a time on the host."""
    row_count = _MAX_BLOCK_CELLS // len(model.inputs.centre)
    return int(np.clip(row_count, _MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS))


def compute_head_features(model: PooledModel, x: Columns) -> list[Array]:
    """Returns the `[n, features]` inputs of the coefficients of each of `model.vector_heads`."""
    transforms = model.granules.vectors if model.granules else ()
    return list(map(VectorHead.compute_features, model.vector_heads, transforms, x.vectors))


def _compute_block_logits(model: PooledModel, x: Columns) -> Array:
    features, positions = apply_transforms(model.granules, x)
    xp, n, q = get_namespace(positions), len(positions), len(model.bias)
    logits = xp.tile(model.bias, (n, 1))
    for head, head_features in zip(
        model.vector_heads, compute_head_features(model, x), strict=True
    ):
        logits += matmul(head_features, head.coefficients)
    if model.network is not None:
        # Two block sizes, so that a new row count does not recompile.
        block_rows = _MIN_BLOCK_ROWS if n <= _MIN_BLOCK_ROWS else _get_block_row_count(model)
        padded_count = n if xp is jnp else round_to_bucket(n, block_rows)
        rows = pad_to(model.inputs.transform(features, positions), padded_count)
        mean_logits = xp.asarray(compute_mean_logits(model.network, model.variables, rows))
        logits += model.network_share * mean_logits[:n, :q]
    if model.links is not None and model.granules is not None:
        features = append_knot_features(features, positions, model.granules.n_ramps)
        logits = logits + features.densify_if_faster(q).matmul(model.links)
    return steepen_tail(logits, model.tail_steepness)


_compute_logits_on_device = jax.jit(_compute_block_logits)


def compute_logits(model: PooledModel, x: Array | Sparse | Columns) -> Array:
    """Returns the `[n, q]` logits of `predict_pooled`."""
    x = as_columns(x)
    _validate_columns(model, x)
    if get_namespace(x.numbers, model.bias) is jnp:
        return _compute_logits_on_device(model, put_columns_on_device(x))
    row_count, block_rows = len(x.numbers), _get_block_row_count(model)
    if 0 < row_count <= block_rows:
        return _compute_block_logits(model, x)
    blocks = slice_rows(row_count, block_rows)
    logits = map_in_threads(lambda rows: _compute_block_logits(model, x.select_rows(rows)), blocks)
    return np.concatenate(logits or [model.bias[None][:0]])


def predict_pooled(model: PooledModel | LabelTreeModel, x: Array | Sparse | Columns) -> Array:
    """Computes each label's probability. Works under `jit` and `vmap`.

    Args:
      model: a result of `fit_pooled`.
      x: `n` rows with the columns that `model` was fitted on.

    Returns:
      `[n, q]` probabilities: a JAX array if `model` or `x` holds JAX arrays, else a NumPy array.

    Examples:
      >>> from granjax import fit_pooled
      >>> x = np.random.default_rng(0).normal(size=(400, 3))
      >>> model, _ = fit_pooled(jax.random.key(0), x, x[:, :2] > 0)
      >>> predict_pooled(model, x[:5]).shape
      (5, 2)
    """
    if not isinstance(model, LabelTreeModel):
        return sigmoid(compute_logits(model, x))
    x, remedy = put_columns_on_host(as_columns(x)), "use predict_top_k"
    check_limit(len(x.numbers) * len(model.log_supports), MAX_DENSE_CELLS, "rows × labels", remedy)
    return predict_label_tree(model, x).toarray()


def _count_nonzero(*trees: object) -> int | Array:
    return sum(get_namespace(leaf).count_nonzero(leaf) for leaf in jax.tree.leaves(trees))


def count_weights(inputs: NetworkInputs, variables: Parameters | None) -> int | Array:
    """Counts the non-zero weights of the pools and the members."""
    if not variables:
        return 0
    return _count_nonzero(inputs.weights * (inputs.input_indices >= 0), variables["params"])


def count_parameters(model: PooledModel) -> int:
    """Counts all non-zero weights. Cuts, scales, vocabularies and frequencies are excluded."""
    heads = [head.coefficients for head in model.vector_heads]
    output_weight_count = _count_nonzero(model.links, model.network_share, model.bias, heads)
    return int(output_weight_count + count_weights(model.inputs, model.variables))
