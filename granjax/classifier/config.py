"""The classifier's hyperparameters, and the defaults that depend on the size of the data."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

from granjax._utils.arrays import Array, Scalar
from granjax._utils.limits import MAX_MATRIX_COLUMNS
from granjax.distributed.collectives import round_up_to_devices
from granjax.nn.loss import Loss
from granjax.nn.optimizer import TrainingOptions

type Association = str | Callable[[Array, Array], Array]

PAPER_ASSOCIATIONS = "gse", "pearson"
ASSOCIATIONS = "relevance", *PAPER_ASSOCIATIONS
# Sizes are rounded up to multiples of these, so that similar tables share compiled code.
LABEL_STEP, COLUMN_STEP = 16, 8
MIN_SIDE_SIZE, MAX_SIDE_SIZE = 16, 64  # of the linear layer that bypasses the pooled labels
_BASE_INPUTS = 512  # plus up to as many numeric features; rarer words suit the linear model
_WIDE_FEATURE_COUNT = 10_000  # typical of n-grams, which gain from more inputs and solver steps
_MAX_INPUT_CELLS, _MIN_INPUTS = 2**26, 128  # the network's inputs are one dense matrix
# Over these ranges a default moves from its value for small tables to that for large ones.
_ROWS_PER_FEATURE_RANGE, _ROW_COUNT_RANGE, _WORK_RANGE = (16, 128), (2_000, 16_000), (2e5, 4e6)
_MIN_NUMERIC_FRACTION = 0.02  # of the features; with less, the linear model is set up for words


def _static_field(default: Any) -> Any:
    return dataclasses.field(default=default, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PooledConfig:
    """The hyperparameters of `fit_pooled`.

    A config is a pytree. Its leaves, the fields typed `Scalar`, can be mapped over with `vmap`.
    A default of None is resolved from the size of the data, unless stated otherwise.
    docs/default.md has the resolved values and their reasons.

    Attributes:
      granules: whether to use robust scaling, piecewise-linear encoding and TF-IDF. If False,
        numeric features and counts are min-max scaled, as in the paper.
      n_ramps: the number of segments in a piecewise-linear encoding.
      direct_path: whether to fit the linear model.
      direct_cost: the linear SVM's C, for rows of counts with unit norm.
      direct_steps: solver steps without the validation rows; half as many follow with them.
      category_scale: the linear model's scale of a category indicator, where all numeric
        features together have unit norm.
      gap_scale: its scale of a missing-value indicator.
      ramp_scale: its scale of all piecewise-linear encodings together.
      min_link: a coefficient with a smaller effect on its logit is set to 0.
      association: "relevance", "gse", "pearson", or a function from `[n, d]` features and
        `[n, q]` labels to a `[d, d]` matrix.
      feature_layers: the feature pooling layers. None pairs only from `min_association` up.
      label_layers: the label pooling layers. They save few weights and gain no accuracy.
      feature_alpha: the minimum association of a pair of features.
      label_alpha: the minimum association of a pair of labels.
      min_association: a further minimum for features, if `feature_layers` is None. Looser pools
        lose accuracy.
      xi: the similarity threshold of "gse".
      max_inputs: the maximum number of pools and unpaired features that the network receives.
      relevance_power: inputs are scaled by this power of their relevance scores.
      network: a Linen module that replaces `PooledNetwork`, and with it the next five fields.
      hidden_sizes: the sizes of the hidden layers.
      decoder_sizes: the sizes of the layers after the pooled labels.
      activation: "relu", "sigmoid" or "tanh".
      dropout: the dropout rate after each hidden layer.
      input_dropout: the dropout rate of the inputs.
      max_ramp_columns: the maximum number of piecewise-linear encodings in the network.
      n_channels: the learned piecewise-linear functions of each such feature. Each adds to the
        first layer's work.
      channel_scale: the scale of a channel relative to its feature's value.
      row_length: the typical norm of an input row, which the learning rate is tuned for.
      n_members: the ensemble size; from 6 to 2 as the data grow. With 0 there is no network.
      held_out_share: each member's fraction of validation rows; at most 0.3 for all together.
        A member has at most 4,096 validation rows, and fewer with more than 128 labels.
      max_epochs: the maximum number of epochs. Early stopping usually ends training long before.
      learning_rate: AdamW's learning rate. `TrainingOptions` details it and the next four fields.
      weight_decay: the fraction by which weights shrink in an epoch.
      min_improvement: the relative decrease in validation loss that counts as an improvement.
      patience: the epochs without improvement after which training stops.
      batch_size: the number of rows in a step.
      optimizer: an optax optimizer that replaces AdamW. `learning_rate` and `weight_decay` then
        have no effect.
      loss: a function that replaces the network's cross-entropy, as in `train_network`.
      calibrate: whether to fit the blend weights on the validation rows.
      network_share: the initial blend weight of the ensemble.
      direct_share: the initial blend weight of the linear model. With few validation rows, both
        weights stay near their initial values.
      max_parameters: the maximum number of non-zero weights, which excludes cuts and
        vocabularies. None is no limit.
      label_tree: whether to fit label trees, `n_members` of them, instead of the flat model. With
        None, `PooledClassifier` decides by the number of labels, and `fit_pooled` stays flat.

    Examples:
      >>> PooledConfig(n_members=2).replace(dropout=0.1).dropout
      0.1
    """

    # Feature transforms.
    granules: bool = _static_field(True)
    n_ramps: int | None = _static_field(None)

    # Linear model.
    direct_path: bool = _static_field(True)
    direct_cost: Scalar | None = None
    direct_steps: int | None = _static_field(None)
    category_scale: Scalar = 0.5
    gap_scale: Scalar = 0.15
    ramp_scale: Scalar | None = None
    min_link: Scalar = 0.004

    # Pooling.
    association: Association = _static_field("relevance")
    feature_layers: int | None = _static_field(None)
    label_layers: int = _static_field(0)
    feature_alpha: Scalar = 0.0
    label_alpha: Scalar = 0.0
    min_association: Scalar = 0.85
    xi: Scalar = 0.85
    max_inputs: int | None = _static_field(None)
    relevance_power: Scalar = 0.5

    # Network.
    network: nn.Module | None = _static_field(None)
    hidden_sizes: tuple[int, ...] | None = _static_field(None)
    decoder_sizes: tuple[int, ...] = _static_field(())
    activation: str = _static_field("relu")
    dropout: float | None = _static_field(None)
    input_dropout: float | None = _static_field(None)
    max_ramp_columns: int = _static_field(32)
    n_channels: int = _static_field(4)
    channel_scale: Scalar | None = None
    row_length: Scalar = 2.5

    # Training.
    n_members: int | None = _static_field(None)
    held_out_share: float = _static_field(0.1)
    max_epochs: Scalar = 300
    learning_rate: Scalar | None = None
    weight_decay: Scalar | None = None
    min_improvement: Scalar | None = None
    patience: Scalar | None = None
    batch_size: int | None = _static_field(None)
    optimizer: optax.GradientTransformation | None = _static_field(None)
    loss: Loss | None = _static_field(None)

    # Blend and calibration.
    calibrate: bool = _static_field(True)
    network_share: Scalar = 0.7
    direct_share: Scalar = 1.0

    max_parameters: int | None = _static_field(None)
    label_tree: bool | None = _static_field(None)

    @classmethod
    def from_paper(cls, **changes: Any) -> "PooledConfig":
        """Creates the set-up of Bello et al.: min-max scaling, and one `BidirectionalNetwork`.

        They give no layer sizes, so those are granjax's choice.

        Args:
          **changes: fields to override.

        Returns:
          A new config.

        Examples:
          >>> PooledConfig.from_paper(feature_layers=2).association
          'gse'
        """
        paper = cls(granules=False, direct_path=False, calibrate=False, association="gse")
        sizes = {"n_members": 1, "max_inputs": MAX_MATRIX_COLUMNS, "hidden_sizes": (128,)}
        layers = {"feature_layers": 5, "label_layers": 3, "decoder_sizes": (64,)}
        training = {"dropout": 0.2, "input_dropout": 0.1, "patience": 5, "min_improvement": 0.002}
        return paper.replace(**sizes, **layers, **training, weight_decay=0.04).replace(**changes)

    def replace(self, **changes: Any) -> "PooledConfig":
        """Copies the config with some fields changed.

        Args:
          **changes: the fields' new values.

        Returns:
          A new config.

        Examples:
          >>> PooledConfig().replace(max_epochs=10).max_epochs
          10
        """
        return dataclasses.replace(self, **changes)

    @property
    def input_limit(self) -> int:
        """`max_inputs` of a resolved config."""
        assert self.max_inputs is not None, "max_inputs is None; call resolve_sizes first"
        return self.max_inputs

    @property
    def training_options(self) -> TrainingOptions:
        """The training fields of a resolved config."""
        assert self.batch_size is not None, "batch_size is None; call resolve_sizes first"
        options = self.learning_rate, self.weight_decay, self.min_improvement, self.patience
        return TrainingOptions(self.max_epochs, *options, self.batch_size)

    def resolve_sizes(
        self, row_count: int, numeric_count: int, feature_count: int, label_count: int
    ) -> "PooledConfig":
        """Returns a copy in which every size-dependent default has a value."""
        if not (callable(self.association) or self.association in ASSOCIATIONS):
            raise ValueError(
                f"association must be a function or one of {ASSOCIATIONS}, got {self.association!r}"
            )
        if self.n_members == 0 and not self.direct_path:
            raise ValueError("n_members=0 requires direct_path=True, got direct_path=False")
        is_wide = feature_count > _WIDE_FEATURE_COUNT
        max_inputs = _BASE_INPUTS + (_BASE_INPUTS if is_wide else min(numeric_count, _BASE_INPUTS))
        if self.feature_layers is None:
            max_inputs = min(max_inputs, max(_MAX_INPUT_CELLS // row_count, _MIN_INPUTS))
        input_count = max(min(feature_count, self.max_inputs or max_inputs), 1)
        # 0 with few rows per feature, where the network needs strong regularization; 1 with many,
        # where more layers and more epochs improve it.
        rows_per_feature_factor = _interpolate_log(
            row_count / max(feature_count, 1), *_ROWS_PER_FEATURE_RANGE
        )
        row_count_factor = _interpolate_log(row_count, *_ROW_COUNT_RANGE)
        is_tall = rows_per_feature_factor > 0.5
        is_tabular = numeric_count / max(feature_count, 1) > 0.5 or is_tall
        work_factor = _interpolate_log(row_count * (input_count + label_count + 128), *_WORK_RANGE)
        # A very rare label converges slowly, and solver steps are cheap with few labels.
        numeric_solver_steps = max(36 // label_count, 12)
        has_numbers = numeric_count > _MIN_NUMERIC_FRACTION * feature_count
        count_solver_steps = 8 if is_wide or row_count_factor < 0.5 else 6
        dropout_tenths = 4 - 3 * max(rows_per_feature_factor, 0.67 * row_count_factor)
        dropout_tenths -= rows_per_feature_factor * row_count_factor
        input_dropout_tenths = 2 - 2 * max(rows_per_feature_factor, 0.5 * row_count_factor)
        learning_rate = 0.02 - 0.005 * rows_per_feature_factor
        learning_rate += 0.025 * rows_per_feature_factor * row_count_factor
        defaults = {
            "n_ramps": _round_to_power_of_two(row_count / 256, 4, 128) * (numeric_count > 0),
            # Words are nearly orthogonal, so with few rows a small C would underfit them.
            "direct_cost": 0.25 if is_tall or has_numbers else 1 - 0.6 * row_count_factor,
            "direct_steps": numeric_solver_steps if numeric_count else count_solver_steps,
            "max_inputs": max_inputs,
            "ramp_scale": 2 + 6 * row_count_factor,
            "hidden_sizes": (128, 128) if is_tall else (128,),
            "dropout": round(dropout_tenths) / 10,
            "input_dropout": round(input_dropout_tenths) / 10,
            "n_members": round_up_to_devices(2 * round(3 - 2 * work_factor)),
            "learning_rate": learning_rate,
            "channel_scale": 1.5 + 1.5 * rows_per_feature_factor * row_count_factor,
            "weight_decay": 0.1 - 0.06 * rows_per_feature_factor,
            "min_improvement": 0.003 if is_tabular else 0.005,
            "patience": 4 if is_tabular else 1,
            "batch_size": _round_to_power_of_two(3 * row_count**0.5, 128, 4096),
        }
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return self.replace(**unset)


def _round_to_power_of_two(size: float, minimum: int, maximum: int) -> int:
    """Rounds and clips `size`, so that similar tables share compiled code."""
    return int(np.clip(2.0 ** round(np.log2(size)), minimum, maximum))


def _interpolate_log(size: float, low: float, high: float) -> float:
    """Returns 0 up to `low`, 1 from `high`, and is linear in `log(size)` in between."""
    return float(np.interp(np.log(size), np.log([low, high]), [0, 1]))
