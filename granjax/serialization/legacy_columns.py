"""Migrates the column records of formats 1 and 2 to a schema and the current layouts.

Those formats saved no decimal mark, so a cell such as 2,125 is ambiguous to their models.
The builders' parameters are those formats' field names, and must not be renamed.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from granjax.data.categories import Categories
from granjax.data.centring import Centring
from granjax.data.column_format import STRING, ColumnFormat
from granjax.data.dates import MIN_TIMESTAMP
from granjax.data.encoder import ColumnEncoder
from granjax.data.features import FeatureLayout
from granjax.data.format_inference import STRING_COLUMN_TYPES
from granjax.data.schema import MIN_SECONDS_OF_DATES, Schema
from granjax.data.vocabulary import Vocabulary
from granjax.estimators.bits.one_hot import OneHotLayout

_NUMBER = ColumnFormat(decimal_mark="")


def _build_format(is_date: bool, order: str, gap_words: list[str]) -> ColumnFormat:
    value_type = "date" if is_date else "number"
    return ColumnFormat(value_type, "", date_order=order, missing_tokens=tuple(gap_words))


def _build_feature_layout(
    names: list[str],
    kinds: list[str],
    reasons: dict[int, str],
    notations: dict[int, ColumnFormat],
    scales: Centring,
    categories: dict[int, Categories],
    vocabularies: dict[int, Vocabulary],
) -> FeatureLayout:
    formats = notations | {i: STRING for i, kind in enumerate(kinds) if kind in STRING_COLUMN_TYPES}
    for index, centre, unit in zip(
        scales.column_indices.tolist(), abs(scales.centres), scales.units, strict=True
    ):
        if kinds[index] == "date":
            has_early_times = bool(centre < 2 * MIN_TIMESTAMP and unit < MIN_TIMESTAMP)
            formats[index] = dataclasses.replace(formats[index], has_early_times=has_early_times)
        elif kinds[index] == "number" and max(centre, unit) >= MIN_SECONDS_OF_DATES:
            formats[index] = dataclasses.replace(formats.get(index, _NUMBER), accepts_dates=True)
    columns = ColumnEncoder(Schema(names, kinds, formats, _NUMBER), categories)
    return FeatureLayout(columns, reasons, scales, vocabularies)


def build_one_hot_layout(
    names: list[str],
    categories: dict[int, Categories],
    notations: dict[int, ColumnFormat],
    date_steps: dict[int, float],
) -> OneHotLayout:
    column_types, formats = np.full(len(names), "number", object), dict(notations)
    column_types[list(date_steps)] = "date"
    for index, column_categories in categories.items():
        column_types[index], formats[index] = (
            "category" if column_categories.values else "id",
            STRING,
        )
    default_format = dataclasses.replace(_NUMBER, accepts_dates=True)
    schema = Schema(names, column_types.tolist(), formats, default_format)
    return OneHotLayout(ColumnEncoder(schema, categories), date_steps)


FORMAT_2_BUILDERS: dict[str, Callable[..., Any]] = {
    "columns": _build_feature_layout,
    "notation": _build_format,
    "scales": lambda places, centres, units, is_tick: Centring(places, centres, units, is_tick),
    "categories": lambda values, has_gaps, is_complete: Categories(values, has_gaps, is_complete),
    "vocabulary": functools.partial(Vocabulary, keeps_marks=False),
    "one_hot": build_one_hot_layout,
}
