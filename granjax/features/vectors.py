"""Centres a block of vectors, such as embeddings, and scales it to a total variance of 1."""

from typing import NamedTuple

import numpy as np

from granjax._utils.arrays import Array, get_namespace, safe_divide

# A component is scaled down to this multiple of the median deviation, so that none dominates.
_MAX_RELATIVE_DEVIATION = 2.0
_MAX_MAGNITUDE = 4.0  # of a scaled component, where a whole vector typically has a norm of 1


class VectorTransform(NamedTuple):
    """The fitted state for a block of vectors with `size` components."""

    mean: Array  # [size]
    scale: Array  # [size]; 0 for a component that was constant in training


def fit_vector_transform(x: Array, row_mask: Array) -> VectorTransform:
    """Fits on the finite cells of the rows in the `[n]` `row_mask`."""
    xp = get_namespace(x, row_mask)
    is_known = xp.isfinite(x) & row_mask[:, None]
    fractions = safe_divide(1, is_known.sum(axis=0)).astype(np.float32)
    # In units of the largest magnitude, squares neither overflow nor underflow.
    x = xp.where(is_known, x, 0)
    unit = abs(x).max(axis=0)
    x = safe_divide(x, unit)
    mean = x.sum(axis=0) * fractions
    deviation = unit * (((x - mean) ** 2 * is_known).sum(axis=0) * fractions) ** 0.5
    is_varying = deviation > 1e-5 * unit  # anything less is rounding error
    divisor = xp.maximum(deviation, _MAX_RELATIVE_DEVIATION * xp.median(deviation)) * is_varying
    norm = (safe_divide(deviation, divisor) ** 2).sum() ** 0.5
    return VectorTransform(mean * unit, safe_divide(1, divisor * norm).astype(np.float32))


def apply_vector_transform(transform: VectorTransform, x: Array) -> Array:
    """Returns `[n, size]` scaled vectors. A missing component becomes 0, which is the mean."""
    xp = get_namespace(x, transform.mean)
    with np.errstate(over="ignore"):
        scaled = xp.where(xp.isfinite(x), x - transform.mean, 0) * transform.scale
    return scaled.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
