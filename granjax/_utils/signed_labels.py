"""The core's label encoding: `[n, q]` int8, with 1 for positive, -1 for negative, 0 for unknown."""

import numpy as np
import scipy.sparse as sp

from granjax._utils.arrays import Array, get_namespace, matmul, slice_rows
from granjax._utils.sparse import is_any_sparse

_HOST_BLOCK_CELLS = 2**17  # converted to float32 at a time, to fit a core's cache


def to_signed_labels(y: Array) -> Array:
    """Converts dense or sparse labels, with NaN for unknown, to signed labels."""
    if sp.issparse(y):
        y = sp.csr_array(y)
        signed_labels = sp.csr_array(
            (to_signed_labels(y.data) + 1, y.indices, y.indptr), y.shape
        ).toarray()
        signed_labels -= 1
        return signed_labels
    y = y.todense() if is_any_sparse(y) else get_namespace(y).asarray(y)
    return (y > 0).astype(np.int8) - (y <= 0).astype(np.int8)


def count_labels(signed_labels: Array, weights: Array) -> tuple[Array, Array]:
    """Returns each label's total weight of positive rows and of negative rows, `[q]` each."""
    (n, q), is_on_host = signed_labels.shape, get_namespace(signed_labels, weights) is np
    blocks = list(slice_rows(n, max(_HOST_BLOCK_CELLS // q, 16) if is_on_host else n))
    positive_weight, negative_weight = (
        sum(
            matmul(weights[rows], (signed_labels[rows] == sign).astype(np.float32))
            for rows in blocks
        )
        for sign in (1, -1)
    )
    return positive_weight, negative_weight
