"""Sublinear TF-IDF with normalized rows."""

from typing import NamedTuple

import numpy as np

from granjax._utils.arrays import Array, get_namespace, safe_divide
from granjax._utils.sparse import Sparse, repeat_per_entry, replace_values, sum_columns, sum_rows

_MAX_FLOAT32 = np.finfo(np.float32).max


class TfidfTransform(NamedTuple):
    """The fitted state for a block of `d` count columns."""

    idf: Array  # [d]; 0 for a column that was always zero in training


def fit_tfidf(x: Sparse, row_mask: Array) -> TfidfTransform:
    """Fits on the rows in the `[n]` `row_mask`."""
    xp = get_namespace(x.data, row_mask)
    document_counts = sum_columns(x, abs(x.data) > 0, row_mask)
    idf = (document_counts > 0) * (1 + xp.log((1 + row_mask.sum()) / (1 + document_counts)))
    return TfidfTransform(idf.astype(np.float32))


def apply_tfidf(transform: TfidfTransform, x: Sparse, row_norm: float = 1.0) -> Sparse:
    """Maps a count c ≥ 1 to 1 + log c and NaN to 0, applies the IDF, and scales to `row_norm`."""
    xp = get_namespace(x.data, transform.idf)
    magnitudes = xp.fmin(xp.fmax(abs(x.data), 0), _MAX_FLOAT32)
    values = xp.log(xp.maximum(magnitudes, 1))
    values += xp.minimum(magnitudes, 1)
    values = xp.copysign(values, x.data)
    values *= xp.take(transform.idf, x.indices)
    norms = sum_rows(x, values**2) ** 0.5
    values *= repeat_per_entry(x, row_norm * safe_divide(1, norms))
    return replace_values(x, values)
