"""`granjax audit`."""

import numpy as np
import pandas as pd
from absl import flags

from granjax.cli.classifier_flags import convert_labels, create_classifier, define_setting_flags
from granjax.cli.explain import format_reasons
from granjax.cli.labelled_rows import load_classifier, read_labelled_rows, validate_no_fit_flags
from granjax.cli.options import define_shared_flags, read_labelled_dataset
from granjax.cli.outputs import validate_outputs
from granjax.data.dataset import Dataset
from granjax.data.files import prefix_errors_with_path
from granjax.data.writing import write_table
from granjax.estimators.label_errors import find_label_errors


def define_flags(flag_values: flags.FlagValues) -> None:
    define_shared_flags(flag_values, required="data", optional="labels id drop kinds groups output")
    model_help = "take the columns and the settings from this saved model"
    flags.DEFINE_string("model", None, model_help, flag_values=flag_values)
    for name, default, minimum, help_text in [
        ("folds", 5, 2, "the number of folds, and so of fits"),
        ("max_errors", 100, 1, "list at most this many labels"),
        ("reasons", 3, 0, "words and values for each listed label"),
    ]:
        flags.DEFINE_integer(name, default, help_text, minimum, flag_values=flag_values)
    define_setting_flags(flag_values)


def _build_output(errors: pd.DataFrame, dataset: Dataset) -> pd.DataFrame:
    """Puts the ids first, and counts rows from 1."""
    row_indices = errors["row"].to_numpy()
    frame = errors.assign(row=row_indices + 1)
    if (line_numbers := dataset.features.line_numbers) is not None:
        frame.insert(1, "line", line_numbers[row_indices])
    problems = np.where(errors["given"], "wrong", "missing")
    frame.insert(frame.columns.get_loc("given"), "problem", problems)
    if "reasons" in frame:
        frame["reasons"] = list(map(format_reasons, frame["reasons"]))
    if dataset.ids is None:
        return frame
    return pd.concat([dataset.ids.iloc[row_indices].reset_index(drop=True), frame], axis=1)


def main(flag_values: flags.FlagValues) -> None:
    validate_outputs(flag_values, "output")
    if flag_values.model:
        validate_no_fit_flags(flag_values, "output folds max_errors reasons")
        model = load_classifier(flag_values.model, flag_values.text_encoder)
        dataset = read_labelled_rows(flag_values, model)
    else:
        dataset = read_labelled_dataset(flag_values.data, flag_values)
        model = create_classifier(flag_values, dataset)
    with prefix_errors_with_path(flag_values.data):
        errors = find_label_errors(
            model,
            dataset.features,
            convert_labels(dataset),
            n_folds=flag_values.folds,
            groups=dataset.groups,
            label_names=dataset.label_columns if dataset.has_tags else dataset.label_names,
            max_errors=flag_values.max_errors,
            n_reasons=flag_values.reasons,
        )
    write_table(_build_output(errors, dataset), flag_values.output, "%.4g")
