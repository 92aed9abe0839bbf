"""`granjax predict`."""

from typing import Any

import numpy as np
import pandas as pd
from absl import flags

from granjax._utils.limits import MAX_DENSE_CELLS, check_limit
from granjax.cli.classifier_flags import define_threshold_flag, parse_threshold
from granjax.cli.options import define_shared_flags, define_text_encoder_flag
from granjax.cli.outputs import validate_outputs
from granjax.cli.saved_models import join_file_columns, load_model_with_method, read_columns
from granjax.data.files import prefix_errors_with_path
from granjax.data.list_syntax import join_tags
from granjax.data.table import Table
from granjax.data.writing import is_parquet, write_table
from granjax.estimators.pooled_classifier import PooledClassifier


def define_flags(flag_values: flags.FlagValues) -> None:
    define_shared_flags(flag_values, required="model data", optional="id output")
    define_text_encoder_flag(flag_values)
    define_threshold_flag(flag_values)
    flags.DEFINE_bool(
        "probabilities", False, "write each label's probability", flag_values=flag_values
    )
    flags.DEFINE_integer(
        "top_k",
        None,
        "write this many best labels and their probabilities",
        1,
        flag_values=flag_values,
    )


def _predict_top_k_frame(model: Any, table: Table, k: int) -> pd.DataFrame:
    label_indices, probabilities = model.predict_top_k(table, k)
    names, columns = np.array(model.label_names_, object), {}
    for rank in range(k):
        columns[f"label_{rank + 1}"] = names[label_indices[:, rank]]
        columns[f"probability_{rank + 1}"] = probabilities[:, rank]
    return pd.DataFrame(columns)


def _validate_output_size(model: Any, row_count: int, writes_probabilities: bool) -> None:
    """Refuses a column for each label of a label tree, if that takes too many cells."""
    if not (isinstance(model, PooledClassifier) and model.config_.label_tree):
        return
    if writes_probabilities or (model.multilabel_ and not model.tags_):
        remedy = "write each row's best labels and their probabilities with --top_k=5"
        check_limit(row_count * len(model.label_names_), MAX_DENSE_CELLS, "rows × labels", remedy)


def _set_threshold(model: Any, flag_values: flags.FlagValues) -> None:
    if flag_values.probabilities or flag_values.top_k:
        raise flags.Error("--threshold has no effect on --probabilities or --top_k")
    if not hasattr(model, "set_threshold"):
        raise flags.Error(f"a {type(model).__name__} takes no --threshold")
    try:
        model.set_threshold(parse_threshold(flag_values.threshold))
    except ValueError as error:
        raise flags.Error(f"--threshold: {error}") from None


def main(flag_values: flags.FlagValues) -> None:
    if flag_values.probabilities and flag_values.top_k:
        raise flags.Error("--top_k writes probabilities too; leave out --probabilities")
    validate_outputs(flag_values, "output")
    model = load_model_with_method(flag_values, "predict", "use `granjax transform`")
    writes_probabilities = flag_values.probabilities or flag_values.top_k
    if writes_probabilities and not hasattr(model, "predict_proba"):
        raise flags.Error(f"a {type(model).__name__} gives no --probabilities or --top_k")
    if flag_values.top_k and flag_values.top_k > len(model.label_names_):
        raise flags.Error(
            f"--top_k={flag_values.top_k} exceeds the model's {len(model.label_names_):,} labels"
        )
    if flag_values.threshold:
        _set_threshold(model, flag_values)
    with prefix_errors_with_path(flag_values.data):
        file, table, id_indices = read_columns(flag_values, model, model.input_names_)
        if flag_values.top_k:
            frame = _predict_top_k_frame(model, table, flag_values.top_k)
        else:
            _validate_output_size(model, table.row_count, flag_values.probabilities)
            frame = model.predict_frame(table, flag_values.probabilities)
    if model.tags_ and not writes_probabilities and not is_parquet(flag_values.output or ""):
        frame = frame.map(join_tags, syntax=model.list_syntax_)
    frame = join_file_columns(frame, file, id_indices)
    write_table(frame, flag_values.output, "%.6g" if writes_probabilities else None)
