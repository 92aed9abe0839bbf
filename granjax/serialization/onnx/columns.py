"""`FeatureLayout` as a graph: the file's inputs → numbers, category indices and counts."""

from typing import NamedTuple

import numpy as np

from granjax.data.centring import MAX_MAGNITUDE, Centring
from granjax.data.dates import extract_calendar_field
from granjax.data.derived_categories import DerivedCategories
from granjax.data.features import FeatureLayout
from granjax.features.columns import FeatureTransforms
from granjax.serialization.onnx.graph import Tensor, hstack, look_up, where
from granjax.serialization.onnx.ngrams import SparseEntries, count_ngrams
from granjax.serialization.onnx.table import TableInputs, build_table_inputs
from granjax.serialization.onnx.tags import match_tags


class ColumnTensors(NamedTuple):
    """The encoded columns. An absent column type or an empty block of counts is None."""

    numbers: Tensor | None
    categories: Tensor | None  # indices; -1 for an unseen value
    counts: list[Tensor | SparseEntries | None]
    category_counts: list[int]


def _find_unused_values(layout: FeatureLayout, transforms: FeatureTransforms) -> dict[int, float]:
    """Returns what each unused column held in training: one number, one index, or NaN."""
    centres = dict(
        zip(layout.centring.column_indices.tolist(), layout.centring.centres, strict=True)
    )
    values = {
        index: np.nan if reason == "empty" and index in centres else centres.get(index, 0)
        for index, reason in layout.unused_reasons.items()
    }
    # Even a constant count changes its row's norm and total.
    if len(indices := layout.count_indices):
        for index in indices[(np.asarray(transforms.counts[0][0]) > 0) | layout.has_total].tolist():
            values.pop(index, None)
    return values


def build_column_inputs(layout: FeatureLayout, transforms: FeatureTransforms) -> TableInputs:
    return build_table_inputs(layout.columns, _find_unused_values(layout, transforms))


def _centre_columns(centring: Centring, values: Tensor) -> Tensor:
    scaled = (values.select_columns(centring.column_indices) - centring.centres) / centring.units
    scaled = where(centring.is_presence_only, scaled.equals(0).astype(np.float64), scaled)
    return where(scaled.isnan(), np.nan, scaled.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE))


def _select_counts(values: Tensor, indices: np.ndarray | list[int]) -> Tensor:
    block = values.select_columns(indices)
    return where(block.isnan(), 0, block.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE))


def _find_derived_indices(derived: DerivedCategories, values: Tensor) -> Tensor:
    numbers = values.select_columns([derived.column_index]) + 0  # -0 becomes 0
    numbers = extract_calendar_field(numbers, derived.field) if derived.field else numbers
    return look_up(numbers, derived.values, range(len(derived.values)), -1)


def encode_columns(layout: FeatureLayout, inputs: TableInputs) -> ColumnTensors:
    values, schema = inputs.values, layout.columns.schema
    numbers = (
        [_centre_columns(layout.centring, values)] if len(layout.centring.column_indices) else []
    )
    if layout.binary_indices:
        indices = values.select_columns(layout.binary_indices)
        numbers.append(where(indices.equals(-1), np.nan, indices))
    counts: list[Tensor | SparseEntries | None] = []
    if len(layout.count_indices):
        counts.append(_select_counts(values, layout.count_indices).astype(np.float32))
    if layout.has_total:
        total = _select_counts(values, layout.total_indices).sum(axis=1, keepdims=True)
        numbers.append(total.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE))
    for index, vocabulary in sorted(layout.vocabularies.items()):
        is_unused = index in layout.unused_reasons
        counts += [None, None] if is_unused else count_ngrams(vocabulary, inputs.strings[index])
    for index, tags in sorted(layout.tags.items()):
        syntax, name = schema.formats[index].list_syntax, schema.names[index]
        counts.append(
            match_tags(tags, syntax, inputs.strings[index], name) if tags.values else None
        )
    category_indices = (
        [values.select_columns(list(layout.indicator_counts)).astype(np.int64)]
        if layout.indicator_counts
        else []
    )
    category_indices += [
        _find_derived_indices(derived, values) for derived in layout.derived_categories
    ]
    return ColumnTensors(
        hstack(numbers).astype(np.float32) if numbers else None,
        hstack(category_indices) if category_indices else None,
        counts,
        layout.category_counts,
    )
