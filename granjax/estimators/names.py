"""Matches columns and labels by name, where both sides have names."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import pandas as pd

from granjax.data.column_types import GENERATED_NAME


def get_column_names(frame: Any) -> list[str] | None:
    if not hasattr(frame, "columns"):
        return None
    names = getattr(frame, "column_names", None) or frame.columns
    return list(map(str, names.tolist() if isinstance(names, pd.Index) else names))


def are_generated_names(names: Sequence[str]) -> bool:
    return all(map(GENERATED_NAME.fullmatch, names))


def validate_same_order(actual: Sequence[str], expected: Sequence[str], subject: str) -> None:
    """Raises `ValueError` if `actual` is a permutation of `expected` other than the identity."""
    if list(actual) != list(expected) and sorted(actual) == sorted(expected):
        index = next(index for index, name in enumerate(actual) if name != expected[index])
        raise ValueError(
            f"{subject} must be in the same order; "
            f"got {actual[index]!r} at index {index}, expected {expected[index]!r}"
        )


def validate_column_names(actual: Sequence[str], expected: Sequence[str]) -> None:
    """Rejects other columns than in `fit`, as scikit-learn does after a fit on a data frame."""
    if list(actual) == list(expected):
        return
    validate_same_order(actual, expected, "the columns of X and those seen in fit")
    if are_generated_names(actual) or are_generated_names(expected):
        return
    if missing := set(expected) - set(actual):
        raise ValueError(f"X lacks the column {min(missing)!r}, which was seen in fit")
    if extra := set(actual) - set(expected):
        raise ValueError(f"X has the column {min(extra)!r}, which was not seen in fit")


def find_label_order(actual: Sequence[str], expected: Sequence[str]) -> list[int]:
    """Returns the indices in `actual` of the `expected` labels, and then of any others."""
    if len(actual) < len(expected):
        raise ValueError(f"y has {len(actual)} labels, expected {len(expected)}")
    index_by_name = {name: index for index, name in enumerate(actual)}
    missing = [name for name in expected if name not in index_by_name]
    if missing and not (are_generated_names(actual) or are_generated_names(expected)):
        raise ValueError(f"y lacks the label {missing[0]!r}")
    if missing or len(index_by_name) < len(actual):
        return list(range(len(actual)))
    indices = [index_by_name[name] for name in expected]
    return indices + sorted(set(range(len(actual))) - set(indices))


def find_label_index(label: str | int, label_names: Sequence[str]) -> int:
    """Returns the index of `label`, which is a name or an index."""
    if isinstance(label, str) and label in label_names:
        return label_names.index(label)
    if isinstance(label, Integral) and 0 <= int(label) < len(label_names):
        return int(label)
    raise ValueError(
        f"label must be a name such as {label_names[0]!r}, or an index below "
        f"{len(label_names):,}; got {label!r}"
    )
