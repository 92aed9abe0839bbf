"""`PooledClassifier`: `fit_pooled` and `predict_pooled` for tables with names, text and tags."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from granjax._utils.arrays import Matrix, is_sparse, to_dense
from granjax._utils.limits import MAX_LABELS
from granjax._utils.progress import track_progress
from granjax.classifier.config import Association, PooledConfig
from granjax.classifier.fit import fit_pooled
from granjax.classifier.importance import Effects, FeatureStatistics, compute_label_effects
from granjax.classifier.label_tree.model import LabelTreeModel
from granjax.classifier.model import PooledModel, count_parameters
from granjax.data.features import EMBEDDING_NAME, FeatureLayout
from granjax.data.label_matrix import LabelMatrix
from granjax.data.pretrained.reference import EncoderReference
from granjax.data.table import Table
from granjax.distributed.collectives import all_reduce, distributed_scope
from granjax.estimators.base import RandomState, encode_input
from granjax.estimators.explanations.contributions import compute_contributions, explain_columns
from granjax.estimators.explanations.importances import (
    build_importances_frame,
    find_pool_labels,
    summarize_training_rows,
)
from granjax.estimators.explanations.reasons import build_reasons_frame
from granjax.estimators.label_tree_choice import may_fit_label_tree, should_fit_label_tree
from granjax.estimators.labels.base import LabelClassifier, match_labels
from granjax.estimators.names import find_label_index
from granjax.estimators.pooling_base import (
    FRACTION_CONSTRAINT,
    LAYER_COUNT_CONSTRAINT,
    SHARED_CONSTRAINTS,
    PoolingEstimator,
    build_pools_frame,
)
from granjax.estimators.predictions import (
    ProbabilityBlocks,
    collect_blocks,
    collect_top_k,
    predict_blocks,
    validate_dense_size,
)
from granjax.estimators.sklearn_private import Interval, StrOptions, validate_parameters
from granjax.estimators.thresholds import (
    Threshold,
    build_label_mask,
    decide_labels,
    resolve_threshold,
    select_thresholds,
    validate_threshold,
)
from granjax.estimators.training_rows import TrainingRows, prepare_training_rows
from granjax.features.columns import Columns
from granjax.nn.model import ACTIVATIONS
from granjax.nn.optimizer import MAX_EPOCHS

type _ValidationData = tuple[Columns, sp.csr_array]

_DEFAULT_IMPORTANCE_LABELS = 100  # of a label tree


def _validate_count(n: Any) -> None:
    if not (isinstance(n, Integral) and int(n) > 0):
        raise ValueError(f"n must be a positive integer; got {n!r}")


class PooledClassifier(LabelClassifier, PoolingEstimator):
    """A calibrated blend of a linear model and an ensemble of networks over pooled features.

    It encodes the columns, and then calls `fit_pooled` and `predict_pooled`. Encoding centres
    numbers, rounds them to float32 and adds derived features, such as small integers as
    categories, so `fit_pooled` on the raw array can give another model.

    With thousands of labels it fits label trees instead, whose time grows with the logarithm of the
    label count. They score a beam of labels for each row, and give all others the probability 0.

    Args:
      association: "relevance" (as "auto"), a function as in `PooledConfig`, or the paper's "gse" or
        "pearson", which without a `config` also select its min-max scaling and single network.
      feature_layers: the number of pooling layers; "auto" pools only strongly associated features.
      label_layers: the number of label pooling layers in the network; "auto" is 0.
      feature_alpha, label_alpha: the minimum association of a pooled pair; "auto" is 0.
      xi: the similarity threshold of "gse"; "auto" is 0.85.
      hidden_sizes: the hidden layer sizes; "auto" is (128,), or (128, 128) with many rows per
        feature.
      decoder_sizes: the hidden layer sizes of the paper's decoder. If empty or "auto", the decoder
        is linear and has a skip connection around the label pools.
      activation: "relu", "sigmoid" or "tanh"; "auto" is ReLU.
      max_epochs: the epoch limit; "auto" is 300. Early stopping usually ends training long before.
      threshold: the minimum probability of a predicted label: a scalar, or one for each label, in
        order or by name. "auto" fits a scalar for micro-F1, and "macro" one for each label for
        macro-F1. Both also predict each row's top label if the training rows show a gain.
        With two classes, a number applies to the second of `classes_`; with "auto" or more
        classes, the most probable class is predicted.
      n_members: the ensemble size; "auto" is smaller for larger tables.
      max_parameters: an upper bound on `n_parameters_`; None and "auto" are no limit.
      label_tree: whether to fit label trees. "auto" does from 4,096 labels or classes, if the
        features are mostly text or counts or the flat model would be too large, unless another
        setting needs the flat model.
      column_kinds: column types by name or index, such as `{"zip": "category"}`.
      text_encoder: a pretrained sentence encoder, whose embedding of each text column is added: a
        directory, or a name on Hugging Face such as "sentence-transformers/all-MiniLM-L6-v2".
      config: every setting, as a `PooledConfig`. A parameter above overrides it, unless that is
        "auto". `set_params(config__NAME=...)` sets one field.
      random_state: as in scikit-learn.
      distributed: fit on all devices; on several hosts, each passes its local rows to `fit`.
      verbose: whether to show progress on standard error; "auto" shows it for long fits.

    Attributes:
      model_, config_: the `PooledModel` or `LabelTreeModel`, and the config as resolved for the
        table. `config_.label_tree` says which it is.
      columns_: each column's name and type, and the reason if it is unused.
      feature_groups_, label_groups_: each feature's and each label's pool index.
      classes_: the classes of a 1-D `y`, or else the label indices. With one or two labels it has
        a row `[0, 1]` for each, so that scikit-learn does not take the indices for classes.
      n_parameters_: the number of nonzero weights.
      threshold_: a scalar, or `[labels]` thresholds.
      unreachable_labels_: the labels for which `tune_threshold` could not meet its targets.
      label_names_, history_: the label names, and the validation loss by epoch.
      profile_: the feature statistics of the training rows, for explanations.

    Examples:
      >>> from granjax import read_dataset
      >>> digits = read_dataset("digits")
      >>> model = PooledClassifier().fit(digits.x[:1500], digits.y[:1500])
      >>> model.predict(digits.x[1500:]).shape
      (297, 7)
    """

    model_: PooledModel | LabelTreeModel
    training_row_count_: int | None = None  # of the rows with a known label; None before format 3
    macro_thresholds_: np.ndarray | None = None  # None before format 3
    unreachable_labels_: Sequence[str] = ()
    profile_: FeatureStatistics | None = None  # a model in format 1 has none

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SHARED_CONSTRAINTS,
        "label_layers": LAYER_COUNT_CONSTRAINT,
        "label_alpha": FRACTION_CONSTRAINT,
        "activation": [StrOptions({*ACTIVATIONS, "auto"})],
        "max_epochs": [Interval(Integral, 1, MAX_EPOCHS, closed="both"), StrOptions({"auto"})],
        "threshold": [
            *FRACTION_CONSTRAINT,
            StrOptions({"macro"}),
            Mapping,
            list,
            tuple,
            np.ndarray,
        ],
        "n_members": [Interval(Integral, 1, 64, closed="both"), StrOptions({"auto"})],
        "max_parameters": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"}), None],
        "text_encoder": [str, os.PathLike, None],
        "label_tree": ["boolean", StrOptions({"auto"}), None],
    }

    def __init__(
        self,
        association: Association = "auto",
        *,
        feature_layers: int | str = "auto",
        label_layers: int | str = "auto",
        feature_alpha: float | str = "auto",
        label_alpha: float | str = "auto",
        xi: float | str = "auto",
        hidden_sizes: Sequence[int] | str = "auto",
        decoder_sizes: Sequence[int] | str = "auto",
        activation: str = "auto",
        max_epochs: int | str = "auto",
        threshold: Threshold = "auto",
        n_members: int | str = "auto",
        max_parameters: int | str | None = "auto",
        label_tree: bool | str | None = "auto",
        column_kinds: Mapping[str | int, str] | None = None,
        text_encoder: str | os.PathLike[str] | None = None,
        config: PooledConfig | None = None,
        random_state: RandomState = 0,
        distributed: bool = False,
        verbose: bool | str = "auto",
    ) -> None:
        self.association = association
        self.feature_layers = feature_layers
        self.label_layers = label_layers
        self.feature_alpha = feature_alpha
        self.label_alpha = label_alpha
        self.xi = xi
        self.hidden_sizes = hidden_sizes
        self.decoder_sizes = decoder_sizes
        self.activation = activation
        self.max_epochs = max_epochs
        self.threshold = threshold
        self.n_members = n_members
        self.max_parameters = max_parameters
        self.label_tree = label_tree
        self.column_kinds = column_kinds
        self.text_encoder = text_encoder
        self.config = config
        self.random_state = random_state
        self.distributed = distributed
        self.verbose = verbose

    @classmethod
    def from_paper(cls, **overrides: Any) -> "PooledClassifier":
        """Creates a classifier with the method of Bello et al. (2020).

        The paper gives no layer sizes, so those are granjax's choice.

        Args:
          **overrides: constructor parameters that replace the paper's values.

        Returns:
          An unfitted classifier.

        Examples:
          >>> PooledClassifier.from_paper(max_epochs=5).association
          'gse'
        """
        parameters: dict[str, Any] = {
            "association": "gse",
            "feature_layers": 5,
            "label_layers": 3,
            "hidden_sizes": (128,),
            "decoder_sizes": (64,),
            "activation": "relu",
            "threshold": 0.5,
        }
        return cls(**parameters | overrides)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        groups: ArrayLike | None = None,
        feature_names: Sequence[str] | None = None,
        label_names: Sequence[str] | None = None,
    ) -> "PooledClassifier":
        """Fits the column encoder, the pools, the model and the thresholds.

        Args:
          X: `[n, columns]` array, sparse matrix or data frame, or `[n]` texts.
          y: `[n, labels]` binary labels with NaN for unknown, `[n]` tag lists, or `[n]` classes.
          sample_weight: `[n]` nonnegative weights. Only their ratios matter.
          X_val, y_val: rows for early stopping and calibration, instead of a split of `X`.
          groups: `[n]` group ids. The validation split keeps each group on one side.
          feature_names, label_names: the column names of `X` and `y`; by default a data frame's.

        Returns:
          The fitted classifier.

        References:
          docs/columns.md and docs/labels.md list the accepted inputs.
        """
        validate_parameters(self)
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be passed together; got only one of them")
        if X_val is not None and self.distributed:
            raise ValueError("X_val and y_val are not supported with distributed=True")
        with distributed_scope(self.distributed):
            table = self._read_training_table(X, feature_names)
            labels = self._fit_labels(y, table.row_count, label_names, MAX_LABELS).labels
            validate_threshold(self.threshold, self.label_names_, self.multilabel_)
            self.training_row_count_ = int(all_reduce((~labels.is_unknown_row).sum()))
            rows, x, config = self._fit_encoder(table, labels, sample_weight, groups)
            validation = None if X_val is None else self._encode_validation_data(X_val, y_val)
            self._fit_model(rows, x, config, validation)
        return self

    def _fit_encoder(
        self,
        table: Table,
        labels: LabelMatrix,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
    ) -> tuple[TrainingRows, Columns, PooledConfig]:
        config, label_count = self._build_config(), len(self.label_names_)
        may_fit_tree = may_fit_label_tree(config, label_count, self.distributed)
        # A host keeps its unknown rows, since it may have no others.
        rows = prepare_training_rows(
            table,
            labels.expand() if self.distributed else labels.cells,
            self.column_kinds,
            sample_weight,
            groups,
            merge_duplicates=config.granules,
            is_unknown_row=None if self.distributed else labels.is_unknown_row,
        )
        source = self.text_encoder
        text_encoder = None if source is None else EncoderReference.resolve(source)
        is_default_method = config.granules and config.association == "relevance"
        self.encoder_, x = FeatureLayout.fit_transform(
            rows.inferred,
            rows.y,
            is_default_method,
            limits_coefficients=not may_fit_tree,
            text_encoder=text_encoder,
            verbose=self.verbose,
        )
        is_tree = may_fit_tree and should_fit_label_tree(config, self.encoder_, x, label_count)
        return rows, x, config.replace(label_tree=is_tree)

    def _encode_validation_data(self, x: Any, y: Any) -> _ValidationData:
        table = self._encode_input(x)
        labels, _ = match_labels(self, y, table.row_count)
        cells, is_unknown_row = labels.select_labels(slice(len(self.label_names_)))
        if not len(rows := np.flatnonzero(~is_unknown_row)):
            raise ValueError("y_val has no known label")
        return self.encoder_.transform(table).select_rows(rows), cells[rows]

    def _fit_model(
        self,
        rows: TrainingRows,
        x: Columns,
        config: PooledConfig,
        validation: _ValidationData | None,
    ) -> None:
        stage, total = (
            ("Fitting label trees, step", 100) if config.label_tree else ("Training, epoch", None)
        )
        with track_progress(stage, total, verbose=self.verbose) as report:
            model, info = self._run_fit(
                fit_pooled, rows, x, config, validation=validation, on_epoch=report
            )
        self.model_, self.config_, self.history_ = model, info.config, info.history.trim_padding()
        self.feature_pools_ = info.feature_pools.trim_padding()
        self.label_pools_ = info.label_pools.trim_padding()
        self.label_frequency_ = info.label_frequency
        self.n_parameters_ = model.parameter_count if config.label_tree else count_parameters(model)
        self.macro_thresholds_ = np.asarray(info.label_thresholds)
        self._apply_threshold(self.threshold)
        self.profile_ = summarize_training_rows(model, x, rows.weights)

    def _apply_threshold(self, threshold: Threshold) -> None:
        validate_parameters(PooledClassifier(threshold=threshold))
        validate_threshold(threshold, self.label_names_, self.multilabel_)
        if self.macro_thresholds_ is None and str(self.threshold) == "macro":
            self.macro_thresholds_ = np.asarray(self.threshold_)
        self.threshold_: float | np.ndarray = resolve_threshold(
            threshold, self.label_names_, float(self.model_.threshold), self.macro_thresholds_
        )
        self.threshold, self.unreachable_labels_ = threshold, []
        self.at_least_one_ = bool(isinstance(threshold, str) and self.model_.at_least_one)
        if not isinstance(threshold, Real):
            self.class_threshold_ = None

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "threshold_":  # an assigned number also means exactly `p >= number`
            is_binary = not self.multilabel_ and len(self.classes_) == 2
            self.at_least_one_ = False
            self.class_threshold_ = float(value) if is_binary else None

    def _predict_blocks(self, table: Table, min_count: int = 1) -> ProbabilityBlocks:
        label_count, normalize = len(self.label_names_), not self.multilabel_
        return predict_blocks(
            self.model_, self.encoder_, table, label_count, normalize=normalize, min_count=min_count
        )

    def _compute_contributions(
        self, table: Table, label_index: int
    ) -> tuple[sp.csr_array, float | np.ndarray]:
        baseline = None if self.profile_ is None else self.profile_.baseline
        return compute_contributions(self.model_, self.encoder_, baseline, table, label_index)

    def _compute_effects(self, label_indices: Iterable[int]) -> Iterator[Effects]:
        assert self.profile_ is not None
        return compute_label_effects(self.model_, self.profile_, label_indices)

    def set_params(self, **params: Any) -> Self:
        """Sets parameters, as in scikit-learn. `threshold` also takes effect in a fitted model.

        Args:
          **params: constructor parameters, or `config__NAME` for a field of `PooledConfig`.

        Returns:
          This classifier.

        Examples:
          >>> PooledClassifier().set_params(config__dropout=0.1).config.dropout
          0.1
        """
        if "threshold" in params and hasattr(self, "model_"):
            self._apply_threshold(params["threshold"])
        return super().set_params(**params)

    def _validate_has_threshold(self) -> None:
        check_is_fitted(self, "model_")
        if not self.multilabel_ and len(self.classes_) != 2:
            raise ValueError(
                f"a model of {len(self.classes_):,} classes predicts the most probable one, and "
                "has no threshold; compare predict_proba with one instead"
            )

    def set_threshold(self, threshold: Threshold) -> "PooledClassifier":
        """Changes the threshold of a fitted model, without fitting again.

        Args:
          threshold: as the parameter `threshold`, which it replaces. A number means exactly
            `p >= number`, and with two classes applies to the second.

        Returns:
          This classifier.

        References:
          docs/explaining.md, "Thresholds".
        """
        self._validate_has_threshold()
        self._apply_threshold(threshold)
        return self

    def tune_threshold(
        self,
        X: Any,
        y: Any,
        *,
        min_precision: float | None = None,
        min_recall: float | None = None,
        per_label: bool = False,
        label_names: Sequence[str] | None = None,
    ) -> "PooledClassifier":
        """Sets the threshold from labelled rows that the model was not fitted on.

        It maximizes recall at `min_precision`, precision at `min_recall`, and with both or neither
        F1. A target applies to a lower confidence bound, so that it also holds on new rows.

        Args:
          X: `[n, columns]`, with the columns seen in `fit`.
          y: their labels, as in `score`. Of two classes, the second is the positive one.
          min_precision, min_recall: the targets, above 0 and below 1.
          per_label: whether each label has its own threshold and meets the targets by itself,
            instead of their micro-average. Labels that cannot are named in a warning and in
            `unreachable_labels_`. They get the threshold 1, or without `min_precision` the
            micro-averaged one.
          label_names: the column names of `y`.

        Returns:
          This classifier.

        Raises:
          ValueError: if the micro-average cannot meet the targets. The model is then unchanged.

        References:
          docs/explaining.md, "Tune a threshold".
        """
        self._validate_has_threshold()
        probabilities = sp.csr_array(predict_scored_labels(self, X))
        (y_true, is_unknown_row), _ = match_labels(self, y, probabilities.shape[0], label_names)
        columns = slice(None) if self.multilabel_ else slice(1, 2)
        threshold, unreachable_labels = select_thresholds(
            y_true[~is_unknown_row][:, columns],
            probabilities[~is_unknown_row][:, columns],
            self.label_names_[columns],
            min_precision,
            min_recall,
            per_label and self.multilabel_,
        )
        self._apply_threshold(threshold)
        self.unreachable_labels_ = unreachable_labels
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predicts calibrated probabilities.

        Args:
          X: `[n, columns]`, with the columns seen in `fit`.

        Returns:
          `[n, labels]` in the order of `label_names_`, or after a fit on classes, `[n, classes]`
          whose rows sum to 1. A label tree raises an error for more than 2²⁹ cells;
          `predict_top_k` has no such limit.

        References:
          docs/default.md describes the calibration.
        """
        table = self._encode_input(X)
        if self.config_.label_tree:
            validate_dense_size(table.row_count, len(self.label_names_))
        return to_dense(collect_blocks(self._predict_blocks(table), table.row_count))

    def decide(self, probabilities: Matrix) -> Matrix:
        """Applies the decision rule of `predict` to probabilities.

        Args:
          probabilities: `[n, labels]`, as from `predict_proba`.

        Returns:
          `[n, labels]` Booleans. After a fit on classes, each row has exactly one True.

        References:
          docs/explaining.md, "Thresholds".
        """
        if self.multilabel_:
            return decide_labels(probabilities, self.threshold_, self.at_least_one_)
        decisions = build_label_mask(self._select_classes(probabilities), probabilities.shape[1])
        return decisions if is_sparse(probabilities) else decisions.toarray()

    def predict(self, X: Any) -> Any:
        """Predicts labels, in the form that `y` had in `fit`.

        Args:
          X: `[n, columns]`, with the columns seen in `fit`.

        Returns:
          `[n, labels]` in the label encoding of `y`, `[n]` tag lists, or `[n]` classes. A label
          tree returns a sparse matrix if `y` was one.

        References:
          docs/labels.md lists the forms of `y`.
        """
        table = self._encode_input(X)
        blocks = self._predict_blocks(table)
        if self.multilabel_:
            if self.config_.label_tree and not (self.tags_ or self.has_sparse_labels_):
                validate_dense_size(table.row_count, len(self.label_names_))
            return collect_blocks(
                blocks, table.row_count, lambda block: self._encode_decisions(self.decide(block))
            )
        return self.classes_[collect_blocks(blocks, table.row_count, self._select_classes)]

    def predict_top_k(self, X: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Predicts each row's most probable labels, without allocating `[n, labels]`.

        Args:
          X: `[n, columns]`, with the columns seen in `fit`.
          k: the number of labels for each row.

        Returns:
          `[n, k]` indices into `label_names_`, and `[n, k]` probabilities in descending order.

        References:
          docs/explaining.md, "The best labels".
        """
        table, label_count = self._encode_input(X), len(self.label_names_)
        if not (isinstance(k, Integral) and 1 <= k <= label_count):
            raise ValueError(
                f"k must be an integer from 1 to the {label_count:,} labels; got {k!r}"
            )
        return collect_top_k(self._predict_blocks(table, k), k)

    def explain(self, X: Any, label: str | int) -> pd.DataFrame:
        """Attributes each row's logit of one label to the columns.

        Args:
          X: `[n, columns]`, with the columns seen in `fit`.
          label: a label name or index.

        Returns:
          An `[n, columns + 1]` frame whose rows sum to the logits. The last column, `base`, is the
          logit of a baseline row, with mean numeric and categorical features and with no words.
          With `text_encoder`, a column `NAME (embedding)` for each text column precedes it.
          A label tree's baseline row is empty.

        References:
          docs/explaining.md, "Why a row got a label".
        """
        table, label_index = self._encode_input(X), find_label_index(label, self.label_names_)
        values = explain_columns(self._compute_contributions, self.encoder_, table, label_index)
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        embeddings = [
            f"{self.input_names_[i]} {EMBEDDING_NAME}" for i in self.encoder_.embedded_indices
        ]
        return pd.DataFrame(values, index, [*self.input_names_, *embeddings, "base"], copy=False)

    def reasons(self, X: Any, label: str | int | None = None, *, n: int = 5) -> pd.DataFrame:
        """Lists the words and values that contribute most to each row's labels.

        Args:
          X: `[rows, columns]`, with the columns seen in `fit`.
          label: the name or index of the label to explain for every row. By default, each row's
            predicted labels, or its most probable label if none is predicted.
          n: the maximum number of reasons for each row and label.

        Returns:
          A frame with the columns `row` (from 0), `label`, `probability`, `predicted` and
          `reasons`, a list of pairs of a word or value and its contribution to the logit.

        References:
          docs/explaining.md, "Why a row got a label".
        """
        _validate_count(n)
        table = self._encode_input(X)
        return build_reasons_frame(
            self._compute_contributions,
            self.encoder_,
            table,
            self._predict_blocks(table),
            decide=self.decide,
            label_names=self.label_names_,
            label_index=None if label is None else find_label_index(label, self.label_names_),
            max_count=n,
        )

    def importances(self, label: Any = None, *, n: int | None = 20) -> pd.DataFrame:
        """Ranks columns, values, words and pools by their importance for each label.

        Args:
          label: a label name or index, or a list of them. By default, every label, or the 100
            most frequent ones of a label tree.
          n: the maximum number of rows for each label and `kind`, or None for all.

        Returns:
          A frame with the columns `label`, `kind`, `name`, `importance` and `effect`. `kind` is
          "column", "value" (a category or a missing value), "word" or "pool". `importance` is the
          root mean square of the contribution to the logit. `effect` is signed: what a value, word
          or count adds to a row that has it, or a numeric column's mean contribution for high
          values minus that for low values.

        References:
          docs/explaining.md, "Feature importance".
        """
        check_is_fitted(self)
        if n is not None:
            _validate_count(n)
        if self.profile_ is None:
            raise ValueError("this model is from format 1 and has no profile_; fit it again")
        labels: Any = self.label_names_ if label is None else label
        if label is None and self.config_.label_tree:
            labels = np.argsort(-self.label_frequency_, stable=True)[:_DEFAULT_IMPORTANCE_LABELS]
        labels = labels if np.ndim(labels) else [labels]
        indices = [find_label_index(label, self.label_names_) for label in labels]
        names = [self.label_names_[index] for index in indices]
        effects, pools = self._compute_effects(indices), super().feature_pools()
        return build_importances_frame(effects, names, self.encoder_, self.profile_, pools, n)

    def feature_pools(self) -> pd.DataFrame:
        """Lists the features of each pool, and the labels that the pool affects most.

        Returns:
          The frame of `FeaturePooler.feature_pools`, with a column `labels`: a dictionary of the
          pool's `effect` by label name, as in `importances`, in descending order of importance.

        References:
          docs/explaining.md, "Feature importance".
        """
        pools = super().feature_pools()
        if self.profile_ is None:
            return pools
        effects = self._compute_effects(range(len(self.label_names_)))
        return pools.assign(
            labels=find_pool_labels(effects, self.label_names_, self.encoder_, pools)
        )

    def label_pools(self) -> pd.DataFrame:
        """Lists the labels of each label pool.

        Returns:
          A frame with one row for each label: `pool`, `name`, `weight`, and in `layer_1` and so on,
          its pool index after each intermediate layer. Of label trees it describes the first:
          `pool` is a child of the root, and `layer_1`, if present, the smallest pool.

        References:
          Bello et al. (2020), Fig. 2.
        """
        check_is_fitted(self)
        return build_pools_frame(self.label_pools_, self.label_names_)

    @property
    def label_groups_(self) -> np.ndarray:
        """`[labels]` pool indices."""
        return np.asarray(self.label_pools_.hierarchy.groups)


def predict_scored_labels(model: PooledClassifier, x: Any) -> Matrix:
    """As `predict_proba`, but a label tree gives a sparse matrix of the labels in its beam."""
    table = encode_input(model, x)
    return collect_blocks(model._predict_blocks(table), table.row_count)
