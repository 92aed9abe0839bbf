"""The steps that the min-max and the robust transform share."""

import numpy as np

from granjax._utils.arrays import Array, get_namespace, safe_divide


def shift_and_scale(x: Array, offset: Array, scale: Array) -> Array:
    """Returns `(x - offset) / scale`, with 0 where `scale` is 0 and `x` is finite."""
    # Unlike `safe_divide(x - offset, scale)`, this keeps NaN and divides only once per column.
    return (x - offset) * safe_divide(1, scale)


def clip_and_impute(values: Array, bound: float, is_present: Array, fill: Array | float) -> Array:
    """Returns float32 `values` clipped to ±`bound`, with `fill` where `is_present` is False."""
    clipped = values.clip(-bound, bound)
    return get_namespace(values).where(is_present, clipped, fill).astype(np.float32)
