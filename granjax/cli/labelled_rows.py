"""Reads a file of labelled rows in the formats that a saved classifier was trained on."""

import numpy as np
from absl import flags

from granjax.cli.saved_models import find_id_columns, list_other_columns, read_input_file
from granjax.data import long_format
from granjax.data.dataset import Dataset, has_column_names, select_named_columns
from granjax.data.files import prefix_errors_with_path
from granjax.data.labels import Labels, TagColumn, read_labels, read_labels_like
from granjax.data.roles import find_label_columns, read_groups
from granjax.data.table import Table, TableFile
from granjax.data.tags import build_tag_lists
from granjax.estimators.names import are_generated_names
from granjax.estimators.pooled_classifier import PooledClassifier
from granjax.serialization.files import load


def load_classifier(path: str, text_encoder: str | None = None) -> PooledClassifier:
    model = load(path, text_encoder=text_encoder)
    if not isinstance(model, PooledClassifier):
        raise ValueError(f"{path} holds a {type(model).__name__}, expected a PooledClassifier")
    return model


def validate_no_fit_flags(flag_values: flags.FlagValues, command_flags: str) -> None:
    """Allows only the flags of `read_labelled_rows`, and the space-separated `command_flags`."""
    allowed_names = f"model data labels id encoding text_encoder {command_flags}".split()
    for name in flag_values:
        if flag_values[name].present and name not in allowed_names:
            raise flags.Error(f"--{name} does not apply with --model, which has its own settings")


def _select_label_table(
    flag_values: flags.FlagValues, model: PooledClassifier, file: TableFile
) -> Table:
    """Returns the columns of --labels, or else those that held the labels in training."""
    if flag_values.labels:
        return file.table.select_columns(find_label_columns(file, flag_values.labels))
    names = getattr(model, "metadata_columns_", {}).get("labels") or model.label_columns_
    other_names = [*model.input_names_, *list_other_columns(model)]
    if file.omits_zero_columns and isinstance(file.labels, list | tuple):
        # Rows list their labels here, so one that is absent from training is still a label.
        known_names = {*names, *other_names}
        names = [*names, *(name for name in file.labels if name not in known_names)]
    if not has_column_names(file, other_names) or set(names).isdisjoint(file.table.names):
        raise ValueError(
            f"the model's label column {names[0]!r} is missing; name the labels with --labels"
        )
    return select_named_columns(file, names, other_names)


def _parse_labels(model: PooledClassifier, table: Table, has_blanks: bool) -> Labels:
    label_count = len(model.label_names_)
    if not model.multilabel_:
        if table.column_count > 1:
            raise ValueError(f"--labels has {table.column_count} columns; classes take one")
        return read_labels_like(table, has_blanks, Labels(model.classes_, list(table.names)))
    if table.column_count > 1 or (label_count == 1 and not model.tags_):
        return read_labels_like(table, has_blanks, Labels(None, model.label_names_))
    if not model.tags_ and are_generated_names(model.label_names_):  # lists of 0 and 1
        return read_labels(table, has_blanks, "tags")
    column = TagColumn(table.names[0], model.list_syntax_ or "")
    return read_labels_like(table, has_blanks, Labels(None, model.label_names_, column))


def _read_groups(model: PooledClassifier, file: TableFile) -> np.ndarray | None:
    """Reads the column that was --groups in training, if the file has it."""
    names = getattr(model, "metadata_columns_", {}).get("groups", [])
    indices = [index for index, name in enumerate(file.table.names) if name in names]
    return read_groups(file.table, indices[0]) if indices else None


def _merge_long_format(dataset: Dataset) -> Dataset:
    """Merges the rows of one id, if the file has a row for each tag."""
    if not dataset.has_tags or dataset.ids is None or not dataset.ids.duplicated().any():
        return dataset
    if max(map(len, build_tag_lists(dataset.y, dataset.label_names))) > 1:
        return dataset
    if (documents := long_format.find_documents(dataset.features, dataset.ids, False)) is None:
        return dataset
    merged = dataset.rows(np.unique(documents, return_index=True)[1])
    labels = long_format.merge_labels(dataset.labels, documents)
    return Dataset(merged.features, *labels, ids=merged.ids, groups=merged.groups)


def read_labelled_rows(flag_values: flags.FlagValues, model: PooledClassifier) -> Dataset:
    """Reads --data. Its features are parsed by the model's schema, and nothing is inferred."""
    with prefix_errors_with_path(flag_values.data):
        file = read_input_file(flag_values, model, model.input_names_).drop_empty_rows()
        labels = _parse_labels(
            model, _select_label_table(flag_values, model, file), file.has_blanks
        )
        if labels.y is None:
            raise ValueError("the labels are all missing; `granjax predict` takes such a file")
        features = select_named_columns(file, model.input_names_, list_other_columns(model))
        id_indices = find_id_columns(flag_values, model, file, model.input_names_)
        ids = file.table.to_string_frame(id_indices) if id_indices else None
        features, groups = model.encoder_.columns.schema.parse(features), _read_groups(model, file)
        return _merge_long_format(Dataset(features, *labels, ids=ids, groups=groups))
