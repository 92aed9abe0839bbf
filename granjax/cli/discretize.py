"""`granjax discretize`."""

import sys

import pandas as pd
from absl import flags

from granjax.cli.options import (
    define_distributed_flag,
    define_seed_flag,
    define_shared_flags,
    parse_column_types,
    parse_roles,
)
from granjax.cli.outputs import stage_outputs, validate_outputs
from granjax.cli.saved_models import join_file_columns, save_metadata_columns
from granjax.data.dataset import select_named_columns, split_file
from granjax.data.files import prefix_errors_with_path, read_file
from granjax.data.roles import list_selected_names
from granjax.data.writing import write_table
from granjax.estimators.caim import CAIMDiscretizer
from granjax.estimators.elm_discretizer import ELMDiscretizer
from granjax.serialization.files import save


def define_flags(flag_values: flags.FlagValues) -> None:
    define_shared_flags(
        flag_values, required="data", optional="labels id drop kinds output model report"
    )
    flags.DEFINE_enum(
        "method", "elm", ["elm", "caim"], "caim needs labels", flag_values=flag_values
    )
    flags.DEFINE_integer("bits", None, "at most this many ELM bits", 1, flag_values=flag_values)
    flags.DEFINE_float(
        "max_error", None, "the ELM's RMSE on min-max scaled columns", flag_values=flag_values
    )
    flags.DEFINE_enum(
        "units", "greedy", ["greedy", "random"], "the ELM's units", flag_values=flag_values
    )
    targets_help = "what the ELM's units are chosen to predict"
    flags.DEFINE_enum(
        "targets", "inputs", ["inputs", "labels"], targets_help, flag_values=flag_values
    )
    names_help = "name bits as XGBoost and LightGBM require: age_ge_41.5 for age>=41.5"
    flags.DEFINE_bool("safe_names", False, names_help, flag_values=flag_values)
    define_seed_flag(flag_values)
    define_distributed_flag(flag_values)


def _create_discretizer(flag_values: flags.FlagValues) -> CAIMDiscretizer | ELMDiscretizer:
    if flag_values.method == "caim":
        for name in ("bits", "max_error", "units", "targets", "distributed"):
            if flag_values[name].present:
                raise flags.Error(f"--{name} is for --method=elm")
        return CAIMDiscretizer(safe_names=flag_values.safe_names)
    return ELMDiscretizer(
        flag_values.bits,
        max_error=flag_values.max_error,
        targets=flag_values.targets,
        units=flag_values.units,
        safe_names=flag_values.safe_names,
        random_state=flag_values.seed,
        distributed=flag_values.distributed,
    )


def _format_summary(model: CAIMDiscretizer | ELMDiscretizer, bit_count: int) -> str:
    line = f"{model.n_features_in_:,} columns became {bit_count:,} bits"
    one_hot = model.encoder_
    if isinstance(model, ELMDiscretizer):
        one_hot, line = one_hot.one_hot, f"{line}, error {model.error_:.3g}"
    unused = ", ".join(repr(one_hot.names[index]) for index in one_hot.unused_indices)
    return f"{line}; unused: {unused}" if unused else line


def main(flag_values: flags.FlagValues) -> None:
    model, column_types = _create_discretizer(flag_values), parse_column_types(flag_values)
    validate_outputs(flag_values, "output", "model", "report")
    expected_names = list_selected_names(
        flag_values.labels, flag_values.id, flag_values.drop, list(column_types)
    )
    needs_labels = flag_values.method == "caim" or flag_values.targets == "labels"
    options = {"parses_labels": needs_labels, "allows_fractions": flag_values.method == "elm"}
    with prefix_errors_with_path(flag_values.data):
        file = read_file(flag_values.data, flag_values.encoding, expected_names)
        dataset = split_file(
            file, flag_values.labels, parse_roles(flag_values), column_types, **options
        )
        if needs_labels and dataset.y is None:
            raise ValueError("these bits need labels; name their columns with --labels")
        features, y = dataset.features, dataset.y
        if y is not None and "category" in map(column_types.get, dataset.label_columns):
            y = pd.Categorical(y)
        model.set_params(column_kinds=dataset.kinds or None).fit(features, y)
    model.label_columns_ = dataset.label_columns
    save_metadata_columns(model, dataset.metadata_columns)
    names = list(file.table.names)
    id_indices, label_indices = (
        list(map(names.index, selected_names))
        for selected_names in (dataset.metadata_columns.get("id", []), dataset.label_columns)
    )
    # The output has one row per input row, including empty rows.
    rows = select_named_columns(file, dataset.feature_names, names) if file.empty_rows else features
    bits = pd.DataFrame(model.transform(rows), columns=model.get_feature_names_out())
    with stage_outputs(flag_values, "output", "model", "report") as paths:
        if flag_values.report:
            from granjax.report.page import render_discretizer_page, write_page

            write_page(render_discretizer_page(model, features, flag_values.data), paths["report"])
        if flag_values.model:
            save(model, paths["model"])
        write_table(join_file_columns(bits, file, id_indices, label_indices), paths.get("output"))
    print(_format_summary(model, bits.shape[1]), file=sys.stderr)
