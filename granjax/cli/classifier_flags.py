"""The flags of `evaluate`, `fit` and `audit` that set up the classifier."""

from typing import Any

import pandas as pd
from absl import flags

from granjax.cli.options import define_distributed_flag, define_seed_flag, define_text_encoder_flag
from granjax.cli.saved_models import save_metadata_columns
from granjax.data.dataset import Dataset
from granjax.data.roles import ROW_NAMES
from granjax.data.tags import UNKNOWN, build_tag_lists
from granjax.estimators.pooled_classifier import PooledClassifier

_MAX_LISTED_NAMES = 10
_SETTING_HELP = {
    "association": "relevance (the default), gse or pearson",
    "feature_layers": "pooling layers for features, or auto (the default)",
    "label_layers": "pooling layers for labels, or auto (the default)",
    "feature_alpha": "the association that two features need to be paired",
    "label_alpha": "the association that two labels need to be paired",
    "xi": "the similarity threshold of gse",
    "activation": "relu, sigmoid, tanh, or auto (the default)",
    "n_members": "how many models are averaged",
    "max_epochs": "the maximum number of epochs",
    "max_parameters": "the maximum number of nonzero weights",
}
_THRESHOLD_HELP = (
    "the probability from which a label is on: a number, one for each label (0.2,0.5), some by "
    "name (spam:0.9,news:0.3), macro to choose each for macro-F1, or auto for micro-F1"
)


def define_threshold_flag(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_list("threshold", None, _THRESHOLD_HELP, flag_values=flag_values)


def define_setting_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `create_classifier`."""
    flags.DEFINE_bool("paper", False, "start from Bello et al.'s set-up", flag_values=flag_values)
    for name, help_text in _SETTING_HELP.items():
        flags.DEFINE_string(name, None, help_text, flag_values=flag_values)
    tree_help = "true or false forces a label tree on or off; by default the label count decides"
    flags.DEFINE_bool("label_tree", None, tree_help, flag_values=flag_values)
    flags.DEFINE_list(
        "hidden_sizes", None, "hidden layer sizes, such as 256,64, or auto", flag_values=flag_values
    )
    define_text_encoder_flag(flag_values)
    define_seed_flag(flag_values)


def define_classifier_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `fit_classifier`."""
    define_setting_flags(flag_values)
    define_threshold_flag(flag_values)
    define_distributed_flag(flag_values)


def _parse_scalar(text: str) -> Any:
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text


def parse_threshold(items: list[str]) -> Any:
    names, colons, numbers = zip(*(item.rpartition(":") for item in items), strict=True)
    if all(colons):
        return dict(zip(names, map(_parse_scalar, numbers), strict=True))
    return list(map(_parse_scalar, items)) if len(items) > 1 else _parse_scalar(items[0])


def convert_labels(dataset: Dataset) -> Any:
    """Returns the labels in a container whose type tells tags from classes."""
    y: Any = dataset.y
    if dataset.has_tags:
        return [
            row if row == UNKNOWN else set(row) for row in build_tag_lists(y, dataset.label_names)
        ]
    return pd.Categorical(y) if y.dtype == object else y


def create_classifier(flag_values: flags.FlagValues, dataset: Dataset) -> PooledClassifier:
    settings = {
        name: _parse_scalar(getattr(flag_values, name))
        for name in _SETTING_HELP
        if flag_values[name].value
    }
    if flag_values.hidden_sizes not in (None, [], ["auto"]):
        settings["hidden_sizes"] = tuple(map(_parse_scalar, flag_values.hidden_sizes))
    if flag_values.label_tree is not None:
        settings["label_tree"] = flag_values.label_tree
    if flag_values.text_encoder:
        settings["text_encoder"] = flag_values.text_encoder
    if dataset.kinds:
        settings["column_kinds"] = dataset.kinds
    constructor = PooledClassifier.from_paper if flag_values.paper else PooledClassifier
    return constructor(random_state=flag_values.seed, **settings)


def fit_classifier(flag_values: flags.FlagValues, dataset: Dataset) -> PooledClassifier:
    model = create_classifier(flag_values, dataset).set_params(distributed=flag_values.distributed)
    if flag_values.threshold:
        model.set_params(threshold=parse_threshold(flag_values.threshold))
    model.fit(
        dataset.features,
        convert_labels(dataset),
        dataset.weights,
        groups=dataset.groups,
        label_names=dataset.label_columns if dataset.has_tags else dataset.label_names,
    )
    metadata_columns = dict(dataset.metadata_columns)
    if dataset.tag_column and dataset.has_tags:
        model.list_syntax_ = dataset.tag_column.syntax
    elif dataset.tag_column:
        metadata_columns["labels"] = dataset.label_columns
    save_metadata_columns(model, metadata_columns)
    return model


def describe_columns(model: PooledClassifier, dataset: Dataset) -> str:
    """Returns one line that accounts for every column except the labels."""
    descriptions = [model.describe_columns()]
    for role, names in dataset.metadata_columns.items():
        listed = ", ".join(map(repr, names[:_MAX_LISTED_NAMES]))
        overflow = (
            f" and {len(names) - _MAX_LISTED_NAMES:,} more"
            if len(names) > _MAX_LISTED_NAMES
            else ""
        )
        descriptions.append(f"{role if role == ROW_NAMES else f'--{role}'}: {listed}{overflow}")
    return "; ".join(descriptions)
