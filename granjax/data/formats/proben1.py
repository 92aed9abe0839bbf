"""PROBEN1 files: seven `key=value` lines, then rows of inputs and outputs."""

import re

import numpy as np

from granjax.data.table import Table, TableFile

_HEADER_KEYS = (
    "bool_in",
    "real_in",
    "bool_out",
    "real_out",
    "training_examples",
    "validation_examples",
    "test_examples",
)


def looks_like_proben1(lines: list[str]) -> bool:
    return any(line.strip().startswith(_HEADER_KEYS[0]) and "=" in line for line in lines[:3])


def read_proben1(lines: list[str]) -> TableFile:
    numbered_lines = [
        (line_number, line) for line_number, line in enumerate(lines, 1) if line.strip()
    ]
    header, rows = numbered_lines[: len(_HEADER_KEYS)], numbered_lines[len(_HEADER_KEYS) :]
    settings = (re.fullmatch(r"\s*(\w+)\s*=\s*(\d+)\s*", line) for _, line in header)
    sizes = {setting[1]: int(setting[2]) for setting in settings if setting}
    if missing_keys := [key for key in _HEADER_KEYS if key not in sizes]:
        raise ValueError(f"the header has no line {missing_keys[0]}=<count>")
    input_count, output_count, row_count = (
        sum(sizes[key] for key in keys)
        for keys in (_HEADER_KEYS[:2], _HEADER_KEYS[2:4], _HEADER_KEYS[4:])
    )
    values = []
    for line_number, line in rows:
        try:
            values.append(np.array(line.split(), dtype=float))
        except ValueError as error:
            raise ValueError(f"line {line_number}: {error}") from None
        if len(values[-1]) != input_count + output_count:
            raise ValueError(
                f"line {line_number} has {len(values[-1])} fields, not {input_count + output_count}"
            )
    if len(rows) != row_count or not rows:
        raise ValueError(
            f"the header declares {row_count} rows, but {len(rows)} follow; is it cut off?"
        )
    output_names = [f"output{index}" for index in range(output_count)]
    names = [f"input{index}" for index in range(input_count)] + output_names
    line_numbers = np.array([line_number for line_number, _ in rows])
    return TableFile(Table(np.stack(values), names, line_numbers=line_numbers), output_names)
