"""The schema: each column's type and format, inferred once in training and saved with a model."""

import collections
import dataclasses
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from granjax.data.categories import Categories
from granjax.data.column_format import PLAIN_NUMBER, STRING, ColumnFormat
from granjax.data.column_types import (
    COLUMN_TYPES,
    infer_numeric_types,
    infer_string_type,
    resolve_requested_types,
)
from granjax.data.dates import AMBIGUOUS, SECONDS_PER_DAY
from granjax.data.format_inference import infer_formats
from granjax.data.numbers import BOOLEAN_WORDS, BOOLEANS
from granjax.data.parsing import parse_column, parse_table, validate_finite
from granjax.data.statistics import ColumnStatistics, compute_statistics
from granjax.data.table import Table
from granjax.data.tags import find_list_syntax
from granjax.distributed.collectives import all_gather, is_distributed

MIN_SECONDS_OF_DATES = 365 * SECONDS_PER_DAY  # an array holds dates as numbers of this size
_MAX_LISTED_ITEMS = 8


def _format_count(count: int, column_type: str) -> str:
    noun = column_type.replace("tags", "tag list")
    return f"{count:,} {noun if count == 1 else noun.replace('category', 'categorie') + 's'}"


def _format_list(items: Sequence[str]) -> str:
    suffix = (
        f" and {len(items) - _MAX_LISTED_ITEMS:,} more" if len(items) > _MAX_LISTED_ITEMS else ""
    )
    return ", ".join(items[:_MAX_LISTED_ITEMS]) + suffix


@dataclasses.dataclass(frozen=True)
class Schema:
    """The columns of a training table.

    Attributes:
      names, column_types: `[d]` each.
      formats: by column index.
      default_format: that of the columns which `formats` omits.
    """

    names: list[str]
    column_types: list[str]
    formats: dict[int, ColumnFormat]
    default_format: ColumnFormat = PLAIN_NUMBER

    def find_columns(self, *column_types: str) -> list[int]:
        return [
            index
            for index, column_type in enumerate(self.column_types)
            if column_type in column_types
        ]

    def parse(self, table: Table) -> Table:
        """Parses new rows, whose columns are in the training order. Nothing is inferred."""
        named = table if table.names else dataclasses.replace(table, names=self.names)
        return parse_table(named, self.formats, self.default_format, self._get_booleans)

    def _get_booleans(self, index: int) -> Collection[str]:
        """Among measurements, an initial such as T or N is a code and not a Boolean."""
        return BOOLEANS if self.column_types[index] == "flag" else BOOLEAN_WORDS

    @property
    def has_several_features(self) -> bool:
        return len(self.names) - self.column_types.count("id") > 1

    def to_frame(self, unused_reasons: Mapping[int, str]) -> pd.DataFrame:
        reasons = [unused_reasons.get(index, "") for index in range(len(self.names))]
        return pd.DataFrame({"name": self.names, "kind": self.column_types, "reason": reasons})

    def format_unused(self, reasons: Mapping[int, str]) -> str:
        # Ids come first: they are few, and the likeliest to be a mistake.
        indices = sorted(reasons, key=lambda index: (self.column_types[index] != "id", index))
        return _format_list([f"{self.names[index]!r} ({reasons[index]})" for index in indices])

    def describe(self, unused_reasons: Mapping[int, str]) -> str:
        """Returns one line with the column types, missing tokens, paths and unused columns."""
        used = {
            i: column_type
            for i, column_type in enumerate(self.column_types)
            if i not in unused_reasons
        }
        counts = collections.Counter(used.values())
        totals = [
            _format_count(counts[column_type], column_type)
            for column_type in COLUMN_TYPES
            if counts[column_type]
        ]
        tokens, paths = [], []
        for index, format in sorted(self.formats.items()):
            tokens += [f"{token!r} in {self.names[index]!r}" for token in format.missing_tokens]
            if format.value_type == "path" and used.get(index) == "text":
                paths.append(repr(self.names[index]))
        sections = {
            "Columns": ", ".join(totals) or "none used",
            "read as missing": _format_list(tokens),
            "unique strings used as text": _format_list(paths),
            "unused": self.format_unused(unused_reasons),
        }
        return "; ".join(f"{title}: {items}" for title, items in sections.items() if items)


class InferredSchema(NamedTuple):
    schema: Schema
    table: Table  # the training table, parsed
    statistics: ColumnStatistics  # of its numbers


def _merge_formats(name: str, formats: list[ColumnFormat]) -> ColumnFormat:
    """Merges one column's formats on several hosts. The first is from the most distinct values."""
    orders = {format.date_order for format in formats} - {"", AMBIGUOUS}
    if len(orders) > 1:
        raise ValueError(f"the hosts' dates in {name!r} differ in the order of day and month")
    if any(format.is_numeric != formats[0].is_numeric for format in formats):
        return STRING
    tokens = sorted(set().union(*(format.missing_tokens for format in formats)))
    order = min(orders, default=max(format.date_order for format in formats))
    return dataclasses.replace(formats[0], date_order=order, missing_tokens=tuple(tokens))


def _synchronize_formats(raw: Table, parsed: Table) -> Table:
    """Returns `raw` parsed by the formats that all hosts' inferred ones merge to."""
    local_formats = {
        index: (
            len(set(raw.factorize(index)[0]) - {""}),
            dataclasses.asdict(
                format if format.is_ordered else dataclasses.replace(format, levels=())
            ),
        )
        for index, format in parsed.formats.items()
    }
    hosts = all_gather((list(raw.names), local_formats))
    if any(names != list(raw.names) for names, _ in hosts):
        raise ValueError("the hosts' tables differ in their columns")
    formats = {}
    for index in set().union(*(host_formats for _, host_formats in hosts)):
        candidates = sorted((f[index] for _, f in hosts if index in f), key=lambda pair: -pair[0])
        formats[index] = _merge_formats(
            raw.names[index], [ColumnFormat(**f) for _, f in candidates]
        )
    return parse_table(raw, formats)


def _drop_rare_levels(table: Table, index: int) -> ColumnFormat:
    """Returns the format to save: only an order needs levels, and `Categories.fit` filters them."""
    format = table.formats[index]
    levels = format.levels if format.is_ordered else ()
    if levels and not (frequent := Categories.fit(table.count_strings(index), ("",))).is_complete:
        levels = tuple(itertools.compress(levels, frequent.find_indices(levels) >= 0))
    return dataclasses.replace(format, levels=levels, is_ordered=bool(levels))


def _infer_string_column(
    table: Table, index: int, requested_type: str | None
) -> tuple[str, dict[str, Any]]:
    """Returns the column type, and fields of its format. The host with most values decides."""
    strings = table.factorize(index)[0]
    if requested_type:
        column_type, value_type = requested_type, table.formats[index].value_type
        list_syntax = find_list_syntax(strings) if requested_type == "tags" else ""
    else:
        column_type, format = infer_string_type(table, index)
        value_type, list_syntax = format.value_type, format.list_syntax
    local = len(strings), column_type, value_type, list_syntax
    _, column_type, value_type, list_syntax = max(all_gather(local))
    return column_type, {"value_type": value_type, "list_syntax": list_syntax}


def infer_schema(
    table: Table,
    column_kinds: Mapping[str | int, str] | None = None,
    max_statistics_rows: int | None = None,
) -> InferredSchema:
    """Infers each training column's format and type.

    Args:
      table: named feature columns, parsed or not.
      column_kinds: the user's column types, by name or index.
      max_statistics_rows: the row count from which numeric column types are inferred.
    """
    types = resolve_requested_types(table.names, column_kinds)
    parsed = infer_formats(table, types)
    parsed = _synchronize_formats(table, parsed) if is_distributed() else parsed
    validate_finite(parsed)
    formats = {index: _drop_rare_levels(parsed, index) for index in sorted(parsed.formats)}
    for index, format in sorted(formats.items()):
        if format.date_order == AMBIGUOUS:
            if index in parsed.strings:  # raises for the first cell that needs an order
                parse_column(parsed, index, format, lambda _: ())
            formats[index] = dataclasses.replace(format, date_order="")
        if format.value_type == "date":
            types.setdefault(index, "date")
        elif not format.is_numeric:
            types[index], fields = _infer_string_column(parsed, index, types.get(index))
            formats[index] = dataclasses.replace(format, **fields)

    statistics = compute_statistics(parsed.values[:max_statistics_rows])
    is_large = np.fmax(abs(statistics.minimum), abs(statistics.maximum)) >= MIN_SECONDS_OF_DATES
    column_types = infer_numeric_types(parsed, statistics, types)
    for index in np.flatnonzero(is_large & np.isfinite(statistics.minimum)).tolist():
        if column_types[index] == "number":
            format = formats.get(index, PLAIN_NUMBER)
            formats[index] = dataclasses.replace(format, accepts_dates=True)
    formats |= {
        i: STRING
        for i, column_type in enumerate(column_types)
        if column_type == "id" and i not in parsed.strings
    }
    schema = Schema(list(table.names), column_types, formats)
    return InferredSchema(schema, schema.parse(parsed), statistics)
