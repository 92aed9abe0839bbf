"""The default JAX backend and its memory budget."""

import jax

# The remainder is reserved for XLA's temporary buffers and for fragmentation.
_USABLE_MEMORY_FRACTION = 0.5


def is_on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def get_device_budget() -> int | None:
    """Returns the bytes that one computation may allocate on the device, or None for no limit.

    The CPU backend reports no limit. The budget depends on total rather than free memory,
    so that a fit is reproducible.
    """
    stats = jax.local_devices()[0].memory_stats() or {}
    limit = stats.get("bytes_limit")
    return None if limit is None else int(_USABLE_MEMORY_FRACTION * limit)
