"""`granjax transform`."""

from typing import Any

import numpy as np
import pandas as pd
from absl import flags

from granjax._utils.arrays import Array, to_dense
from granjax.cli.options import define_shared_flags
from granjax.cli.outputs import validate_outputs
from granjax.cli.saved_models import (
    get_label_columns,
    join_file_columns,
    load_model_with_method,
    read_columns,
)
from granjax.data.dates import SECONDS_PER_DAY
from granjax.data.files import prefix_errors_with_path
from granjax.data.parsing import parse_table
from granjax.data.roles import find_label_columns
from granjax.data.writing import write_table


def define_flags(flag_values: flags.FlagValues) -> None:
    define_shared_flags(flag_values, required="model data", optional="labels id output")
    flags.DEFINE_bool(
        "inverse", False, "turn a discretizer's bits back into columns", flag_values=flag_values
    )


def _decode_bits(model: Any, bits: Array) -> pd.DataFrame:
    """Inverts a discretizer's `bits`. A row whose bits are all missing stays empty."""
    row_indices = np.flatnonzero(~np.isnan(to_dense(bits)).all(axis=1))
    frame = pd.DataFrame(model.inverse_transform(bits[row_indices]), columns=model.input_names_)
    one_hot = getattr(model.encoder_, "one_hot", model.encoder_)
    for index, step in one_hot.date_steps.items():
        if step == SECONDS_PER_DAY:
            frame.isetitem(index, frame.iloc[:, index].dt.date)
    return frame.set_axis(row_indices).reindex(range(bits.shape[0]))


def main(flag_values: flags.FlagValues) -> None:
    validate_outputs(flag_values, "output")
    if flag_values.inverse:
        model = load_model_with_method(
            flag_values, "inverse_transform", "only a discretizer's bits can be turned back"
        )
    else:
        model = load_model_with_method(flag_values, "transform", "use `granjax predict`")
    input_names, output_names = model.input_names_, list(model.get_feature_names_out())
    with prefix_errors_with_path(flag_values.data):
        if flag_values.inverse:
            file, table, id_indices = read_columns(flag_values, model, output_names)
            frame = _decode_bits(model, parse_table(table, {}).values)
        else:
            file, table, id_indices = read_columns(flag_values, model, input_names)
            frame = pd.DataFrame(to_dense(model.transform(table)), columns=output_names)
        if flag_values.labels:
            label_indices = find_label_columns(file, flag_values.labels)
        else:
            label_names = (
                set(get_label_columns(model)) if len(file.table.names) > len(table.names) else ()
            )
            label_indices = [
                index for index, name in enumerate(file.table.names) if name in label_names
            ]
    write_table(join_file_columns(frame, file, id_indices, label_indices), flag_values.output)
