"""Which columns are labels, ids, weights, groups or dropped. All others are features."""

import dataclasses
import difflib
import fnmatch
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from granjax.data.format_inference import infer_formats
from granjax.data.table import Table, TableFile

type ColumnSelection = str | int | Sequence[str]

ROW_NAMES = "row names"
_ROW_NUMBER_NAMES = {"#", "id", "idx", "index", "no", "no.", "nr", "row", "rowid", "row_id"}
_COUNT = re.compile(r"\s*[+-]?\d+\s*")


def select_columns(
    names: Sequence[str], selection: ColumnSelection, flag: str = "labels"
) -> list[int]:
    """Returns the indices of the selected columns, in the table's order.

    `selection` holds names or patterns such as `tag_*`, in a list or between commas; or it is
    a count, as in MEKA: 6 for the first six columns and -6 for the last six.
    """
    if isinstance(selection, str) and _COUNT.fullmatch(selection):
        selection = int(selection)
    if isinstance(selection, int | np.integer):
        if not 0 < abs(selection) <= len(names):
            raise ValueError(
                f"{selection} {flag} were requested, but there are {len(names)} columns"
            )
        return list(
            range(len(names))[:selection] if selection > 0 else range(len(names))[selection:]
        )
    indices = {name: index for index, name in enumerate(names)}
    if isinstance(selection, str):
        selection = (
            [selection] if selection in indices else [s.strip() for s in selection.split(",")]
        )
    selected: set[int] = set()
    for item in filter(None, map(str, selection)):
        matches = [item] if item in indices else [n for n in names if fnmatch.fnmatchcase(n, item)]
        matches = matches or [n for n in names if fnmatch.fnmatchcase(n.lower(), item.lower())]
        if not matches:
            similar = difflib.get_close_matches(item, names[:10_000], n=1)
            advice = f"did you mean {similar[0]!r}?" if similar else f"check --{flag}"
            raise ValueError(f"no column is named {item!r}; {advice}")
        selected.update(indices[name] for name in matches)
    return sorted(selected)


def list_selected_names(*selections: ColumnSelection | None) -> list[str]:
    lists = [
        [selection, *selection.split(",")] if isinstance(selection, str) else selection
        for selection in selections
    ]
    return [
        str(name).strip()
        for selection in lists
        if isinstance(selection, Sequence)
        for name in selection
    ]


@dataclasses.dataclass(frozen=True)
class Roles:
    """Each field selects columns as `labels` does, and is named as its flag."""

    id: ColumnSelection | None = None
    weights: str | None = None
    groups: str | None = None
    drop: ColumnSelection | None = None

    def find_columns(self, names: Sequence[str]) -> dict[str, list[int]]:
        """Returns each given role's column indices. One column may have several roles."""
        selections = {
            role: selection
            for role, selection in vars(self).items()
            if selection is not None and selection != ""
        }
        indices = {
            role: select_columns(names, selection, role) for role, selection in selections.items()
        }
        for role in ("weights", "groups"):
            if role in indices and len(indices[role]) != 1:
                raise ValueError(f"--{role} takes one column, not {len(indices[role])}")
        return indices


def has_row_names(file: TableFile) -> bool:
    """Returns whether the first column is an index, and not a feature."""
    table, name = file.table, file.table.names[0]
    is_unnamed = file.has_unnamed_first_column or bool(re.fullmatch(r"Unnamed: \d+", name))
    if (
        not file.has_blanks
        or table.column_count < 2
        or not (is_unnamed or name.lower() in _ROW_NUMBER_NAMES)
    ):
        return False
    strings = table.factorize(0)[0]
    if len(strings) < table.row_count or "" in strings:
        return False
    numbers = pd.to_numeric(np.array(strings, object), errors="coerce").astype(float)
    if is_unnamed:
        return not np.any(numbers % 1 > 0)
    return np.array_equal(np.sort(numbers), numbers.min() + np.arange(len(numbers)))


def find_label_columns(
    file: TableFile, labels: ColumnSelection | None, roles: Mapping[str, list[int]] | None = None
) -> list[int]:
    """Returns the selected columns, or those that the file calls labels. Never guesses."""
    selection, names, roles = (
        file.labels if labels is None else labels,
        file.table.names,
        roles or {},
    )
    if selection is None:
        return []
    if _COUNT.fullmatch(str(selection)):  # a count skips the columns with another role
        skipped = set(roles.get(ROW_NAMES, ())).union(
            *(roles.values() if labels is not None else ())
        )
        candidates = [index for index in range(len(names)) if index not in skipped]
        indices = [candidates[i] for i in select_columns([names[i] for i in candidates], selection)]
    else:
        indices = select_columns(names, selection)
    dropped = set(roles.get("drop", ()))
    for role, role_indices in roles.items():
        if role != ROW_NAMES and (overlap := set(role_indices).intersection(indices) - dropped):
            raise ValueError(f"column {names[min(overlap)]!r} is in both --labels and --{role}")
    return [index for index in indices if index not in dropped]


def read_weights(table: Table, index: int) -> np.ndarray:
    column = infer_formats(table.select_columns([index]), {})
    weights = np.full(table.row_count, np.nan) if column.strings else column.get_numbers(0)
    if (is_invalid := ~(np.isfinite(weights) & (weights >= 0))).any():
        location = table.format_location(int(is_invalid.argmax()), index)
        raise ValueError(f"{location}: a weight must be a non-negative number")
    if not weights.any():
        raise ValueError(f"every weight in {table.names[index]!r} is 0")
    return weights


def read_groups(table: Table, index: int) -> np.ndarray:
    """Returns `[n]` group ids. Each row with a missing value is a separate group."""
    strings, codes = table.factorize(index)
    is_blank = np.array([string in ("", "?") for string in strings])[codes]
    return np.where(is_blank, len(strings) + np.arange(len(codes)), codes)
