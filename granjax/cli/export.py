"""`granjax export`."""

import functools

from absl import flags

from granjax.cli.outputs import validate_outputs
from granjax.data.files import prefix_errors_with_path
from granjax.data.text import STANDARD_STREAM
from granjax.data.writing import validate_output_format
from granjax.serialization.files import load
from granjax.serialization.onnx.export import to_onnx


def define_flags(flag_values: flags.FlagValues) -> None:
    for name, help_text in ("model", "the model file (.npz)"), ("output", "the ONNX file to write"):
        flags.DEFINE_string(name, None, help_text, flag_values=flag_values)
        flags.register_validator(name, bool, f"--{name} is required", flag_values=flag_values)


def main(flag_values: flags.FlagValues) -> None:
    if flag_values.output == STANDARD_STREAM:
        raise flags.Error("an ONNX file is not text; name a file, as in --output=model.onnx")
    validate_outputs(
        flag_values, "output", output=functools.partial(validate_output_format, binary=[".onnx"])
    )
    model = load(flag_values.model)
    with prefix_errors_with_path(flag_values.model):
        to_onnx(model, flag_values.output)
