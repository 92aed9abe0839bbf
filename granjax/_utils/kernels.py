"""What the papers' kernels share: a form for each platform, domain checks and result placement."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from granjax._utils.arrays import Array, Scalar, Tree, get_namespace, is_traced


def dispatch_by_platform(
    kernel: Callable[..., Tree], *arguments: Any, cpu: Any, accelerator: Any
) -> Tree:
    """Returns `kernel(setting, *arguments)`, with the setting of the platform compiled for."""
    return jax.lax.platform_dependent(
        *arguments,
        cpu=functools.partial(kernel, cpu),
        default=functools.partial(kernel, accelerator),
    )


def has_jax_arrays(*trees: object) -> bool:
    """Whether any leaf is a JAX array, concrete or traced."""
    return get_namespace(*jax.tree.leaves(trees)) is jnp


def place_like(result: Tree, *inputs: object) -> Tree:
    """Returns `result` as it is for JAX `inputs` or under a trace, and else as NumPy arrays."""
    return result if has_jax_arrays(inputs) or is_traced(result) else jax.device_get(result)


def validate_range(
    name: str, values: Scalar, low: float = -np.inf, high: float = np.inf, remedy: str = ""
) -> None:
    """Raises unless concrete `values` are finite and in [low, high]. Reads two scalars."""
    if is_traced(values) or not np.size(values):
        return
    with jax.ensure_compile_time_eval():  # a constant inside `jit` is concrete too
        xp = get_namespace(values)
        minimum, maximum = float(xp.min(values)), float(xp.max(values))
    if not (low <= minimum and maximum <= high and np.isfinite([minimum, maximum]).all()):
        expected = f"in [{round(low, 4) + 0:g}, {high:.4g}]" if np.isfinite(low) else "finite"
        actual = f"{minimum:g}" if minimum == maximum else f"{minimum:g} to {maximum:g}"
        advice = f"; {remedy}" if remedy else ""
        raise ValueError(
            f"{name} must be {expected}, got {'NaN' if np.isnan(minimum) else actual}{advice}"
        )


def validate_members(
    name: str, values: Array, allowed: tuple[float, ...], remedy: str = ""
) -> None:
    """Raises unless concrete `values` are all among `allowed`, which may include NaN."""
    if is_traced(values) or values.dtype == bool:
        return
    with jax.ensure_compile_time_eval():
        is_valid = (values != values) & bool(np.isnan(allowed).any())
        for value in allowed:
            if value >= 0 or values.dtype.kind != "u":
                is_valid |= values == value
        if not is_valid.all():
            expected, advice = (
                ", ".join(f"{value:g}" for value in allowed),
                remedy and f"; {remedy}",
            )
            invalid_value = values.ravel()[is_valid.argmin()]
            raise ValueError(f"{name} must hold only {expected}, got {invalid_value:g}{advice}")


def split_evenly(count: int, max_size: int) -> int:
    """Returns the block size that covers `count` items in the fewest, evenly filled blocks."""
    return -(-count // -(-count // max(max_size, 1)))
