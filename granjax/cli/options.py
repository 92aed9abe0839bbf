"""Defines and parses the flags that several subcommands share."""

import re

from absl import flags

from granjax.data.dataset import Dataset, read_dataset
from granjax.data.roles import Roles

_HELP = {
    "data": "a file (CSV, JSON Lines, Parquet, ARFF, LIBSVM, ...), a data set's name, or -",
    "labels": "label columns: names, a pattern such as tag_*, or a count (6 first, -6 last)",
    "id": "columns that are no features, and lead the output as they are written",
    "drop": "columns to leave out",
    "kinds": "what columns hold, as in zip:category,note:text,topics:tags",
    "weights": "the column of each row's weight in fitting",
    "groups": "a column whose equal values stay on one side of every split",
    "encoding": "the text encoding of the input",
    "model": "the model file (.npz)",
    "output": "write this CSV, TSV or Parquet file rather than standard output",
    "report": "also write this self-contained HTML page",
}


COLUMN_FLAGS = "labels id drop kinds weights groups"
_COLUMN_TYPE_PATTERN = re.compile(r"\s*(.+?)\s*:\s*(\w+)\s*(?:,|$)")


def define_shared_flags(
    flag_values: flags.FlagValues, required: str = "", optional: str = ""
) -> None:
    """`required` and `optional` are space-separated flag names. --encoding is always defined."""
    for name in [*required.split(), *optional.split(), "encoding"]:
        default = "utf-8" if name == "encoding" else None
        flags.DEFINE_string(name, default, _HELP[name], flag_values=flag_values)
    for name in required.split():
        flags.register_validator(name, bool, f"--{name} is required", flag_values=flag_values)


def define_seed_flag(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_integer(
        "seed", 0, "seeds every random choice", 0, 2**32 - 1, flag_values=flag_values
    )


def define_distributed_flag(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_bool("distributed", False, "fit on all devices", flag_values=flag_values)


def define_text_encoder_flag(flag_values: flags.FlagValues) -> None:
    help_text = (
        "a pretrained sentence encoder for text columns: a directory or a Hugging Face name; "
        "for a saved model, the new location of its encoder"
    )
    flags.DEFINE_string("text_encoder", None, help_text, flag_values=flag_values)


def parse_column_types(flag_values: flags.FlagValues) -> dict[str, str]:
    text = getattr(flag_values, "kinds", None) or ""
    if unparsed := _COLUMN_TYPE_PATTERN.sub("", text):
        raise flags.Error(f"--kinds looks like zip:category,note:text; {unparsed!r} does not")
    return dict(_COLUMN_TYPE_PATTERN.findall(text))


def parse_roles(flag_values: flags.FlagValues) -> Roles:
    return Roles(**{role: getattr(flag_values, role, None) for role in vars(Roles())})


def read_labelled_dataset(
    source: str, flag_values: flags.FlagValues, like: Dataset | None = None
) -> Dataset:
    columns = {"kinds": parse_column_types(flag_values), **vars(parse_roles(flag_values))}
    dataset = read_dataset(
        source, flag_values.labels, encoding=flag_values.encoding, like=like, **columns
    )
    if not dataset.label_columns:
        raise ValueError(
            f"{source}: the file does not say which columns are labels; name them with "
            "--labels=a,b,c, --labels='tag_*' or a count such as --labels=-6"
        )
    if dataset.y is None:
        raise ValueError(
            f"{source}: the labels are all missing; `granjax predict` takes such a file"
        )
    return dataset
