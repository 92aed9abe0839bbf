"""Packs tokenized texts into batches of a few shapes, with almost no padding."""

import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from granjax._utils.arrays import round_to_bucket

# Longer rows need less padding, but attention costs more: at `_EQUAL_COST_LENGTH`, as much as all
# other layers do.
_MIN_ROW_LENGTHS, _EQUAL_COST_LENGTH = (32, 64, 128, 256), 1536


class Batch(NamedTuple):
    token_ids: np.ndarray  # [rows, length]
    positions: np.ndarray  # [rows, length], from 0 in each text
    segment_ids: np.ndarray  # [rows, length]: the text's index, or -1 for padding
    spans: list[tuple[int, int, slice]]  # each text's index, row and columns


def _pack_rows(lengths: list[int], min_length: int) -> dict[int, list[list[int]]]:
    """Returns rows of text indices by row length. Each row takes the longest texts that fit."""
    indices_by_length: dict[int, list[int]] = {}
    for index, length in enumerate(lengths):
        indices_by_length.setdefault(length, []).append(index)
    remaining_lengths = sorted(indices_by_length)
    rows: dict[int, list[list[int]]] = {}
    while remaining_lengths:
        capacity, row = round_to_bucket(remaining_lengths[-1], min_length), list[int]()
        rows.setdefault(capacity, []).append(row)
        while fitting_count := bisect.bisect_right(remaining_lengths, capacity):
            length = remaining_lengths[fitting_count - 1]
            row.append(indices_by_length[length].pop())
            capacity -= length
            if not indices_by_length[length]:
                del remaining_lengths[fitting_count - 1]
    return rows


def _estimate_cost(rows_by_length: dict[int, list[list[int]]]) -> int:
    items = rows_by_length.items()
    return sum(len(rows) * length * (_EQUAL_COST_LENGTH + length) for length, rows in items)


def _build_batch(
    texts: Sequence[Sequence[int]], rows: list[list[int]], shape: tuple[int, int]
) -> Batch:
    batch = Batch(
        np.zeros(shape, np.int32), np.zeros(shape, np.int32), np.full(shape, -1, np.int32), []
    )
    for row, indices in enumerate(rows):
        start = 0
        for index in indices:
            columns = slice(start, start := start + len(texts[index]))
            batch.token_ids[row, columns] = texts[index]
            batch.positions[row, columns] = np.arange(len(texts[index]))
            batch.segment_ids[row, columns] = index
            batch.spans.append((index, row, columns))
    return batch


def build_batches(texts: Sequence[Sequence[int]], batch_tokens: int) -> Iterator[Batch]:
    """Yields each text's token ids once, in batches of one row or of about `batch_tokens`."""
    packings = (_pack_rows(list(map(len, texts)), length) for length in _MIN_ROW_LENGTHS)
    for length, rows in min(packings, key=_estimate_cost).items():
        row_count = max(batch_tokens // length, 1) if len(rows) > 1 else 1
        for start in range(0, len(rows), row_count):
            yield _build_batch(texts, rows[start : start + row_count], (row_count, length))
