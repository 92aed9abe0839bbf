"""`granjax explain`."""

import re
from collections.abc import Iterable

import numpy as np
from absl import flags

from granjax.cli.options import define_shared_flags, define_text_encoder_flag
from granjax.cli.outputs import print_sanitized
from granjax.cli.saved_models import load_model_with_method, read_columns
from granjax.data.files import prefix_errors_with_path

_DEFAULT_ROW_COUNT = 10
_RANGE_PATTERN = re.compile(r"\s*(\d+)(?:-(\d+))?\s*")


def define_flags(flag_values: flags.FlagValues) -> None:
    define_shared_flags(flag_values, required="model data", optional="id")
    define_text_encoder_flag(flag_values)
    rows_help = f"rows from 1, as in 3,7-9, or all; by default the first {_DEFAULT_ROW_COUNT}"
    flags.DEFINE_string("rows", None, rows_help, flag_values=flag_values)
    label_help = "explain this label, whether or not a row is given it"
    flags.DEFINE_string("label", None, label_help, flag_values=flag_values)
    flags.DEFINE_integer(
        "reasons", 5, "words and values for each label", 1, flag_values=flag_values
    )


def _parse_row_indices(text: str | None, row_count: int) -> np.ndarray:
    """Converts the 1-based ranges of --rows to 0-based row indices."""
    if not text or text == "all":
        return np.arange(row_count if text else min(row_count, _DEFAULT_ROW_COUNT))
    ranges = []
    for item in text.split(","):
        if not (match := _RANGE_PATTERN.fullmatch(item)):
            raise flags.Error(f"--rows looks like 3,7-9 or all; {item!r} does not")
        first, last = int(match[1]), int(match[2] or match[1])
        if not 1 <= first <= last <= row_count:
            raise flags.Error(f"--rows has {item}, but the file's rows are 1-{row_count}")
        ranges.append(np.arange(first - 1, last))
    return np.concatenate(ranges)


def format_reasons(reasons: Iterable[tuple[str, float]]) -> str:
    return ", ".join(f"{name} {contribution:+.2f}" for name, contribution in reasons)


def main(flag_values: flags.FlagValues) -> None:
    model = load_model_with_method(
        flag_values, "explain", "only a model from `granjax fit` explains"
    )
    if flag_values.label is not None and flag_values.label not in model.label_names_:
        example = model.label_names_[0]
        raise flags.Error(
            f"--label={flag_values.label} is none of the model's, such as {example!r}"
        )
    with prefix_errors_with_path(flag_values.data):
        file, table, id_indices = read_columns(flag_values, model, model.input_names_)
        row_indices = _parse_row_indices(flag_values.rows, table.row_count)
        explanations = model.reasons(
            table.select_rows(row_indices), flag_values.label, n=flag_values.reasons
        )
    row_ids = (
        file.table.to_string_frame(id_indices).to_numpy(str)[row_indices] if id_indices else None
    )
    for position, predictions in explanations.groupby("row"):
        print_sanitized(
            f"row {row_indices[position] + 1}"
            + ("" if row_ids is None else f": {' '.join(row_ids[position])}")
        )
        for prediction in predictions.itertuples():
            reasons = format_reasons(prediction.reasons)
            note = "" if prediction.predicted else ", not predicted"
            print_sanitized(
                f"  {prediction.label} ({prediction.probability:.2f}{note}): {reasons or 'nothing'}"
            )
