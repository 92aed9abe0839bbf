"""Array types, NumPy/JAX dispatch, padding to a few compiled shapes, and splitting into blocks."""

import functools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, TypeGuard, TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

# True in this project's mypy run, which checks an `Array` against JAX's interface only: on a union,
# mypy tries NumPy's overloads at each level of a formula, and takes minutes for some files.
_QUICK_TYPE_CHECK = False
if not _QUICK_TYPE_CHECK:
    type Array = np.ndarray | jax.Array  # on the host, on a device, or traced
else:
    type Array = Any | jax.Array
type Scalar = float | np.number | Array  # one number, which may be traced
type Matrix = np.ndarray | sp.csr_array  # on the host

SameArray = TypeVar("SameArray", bound=Array)  # NumPy in gives NumPy out, and JAX gives JAX
Tree = TypeVar("Tree")  # any pytree


def get_namespace(*arrays: object) -> ModuleType:
    """Returns `jax.numpy` if any argument is a JAX array, else NumPy, which compiles nothing."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def is_traced(*trees: object) -> bool:
    """Returns whether any leaf is a tracer, as under `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def while_loop(
    condition: Callable[[Tree], bool | Array],
    body: Callable[[Tree], Tree],
    state: Tree,
    traced: bool,
) -> Tree:
    """Runs `jax.lax.while_loop` if `traced`, else a Python loop, which compiles nothing."""
    if traced:
        return jax.lax.while_loop(condition, body, state)
    while condition(state):
        state = body(state)
    return state


def select_tree(condition: bool | Array, if_true: Tree, if_false: Tree) -> Tree:
    """Selects one of two pytrees with equal structure; `condition` may be traced."""
    if is_traced(condition):
        return jax.tree.map(functools.partial(jnp.where, condition), if_true, if_false)
    return if_true if condition else if_false


def set_entries(array: Array, index: Any, values: Scalar) -> Array:
    """Returns `array` with `values` at `index`. A NumPy array is modified in place."""
    if isinstance(array, jax.Array):
        return array.at[index].set(values)
    array[index] = values
    return array


def is_sparse(array: object) -> TypeGuard[sp.csr_array]:
    """Returns whether `array` is a SciPy sparse matrix."""
    return sp.issparse(array)


def to_dense(array: SameArray | sp.csr_array) -> SameArray:
    """Converts a SciPy sparse matrix to NumPy, and returns any other array unchanged."""
    return array.toarray() if is_sparse(array) else array


def matmul(a: SameArray | sp.csr_array, b: SameArray | sp.csr_array) -> SameArray:
    """Returns the dense product at full float32 precision, which is not accelerators' default."""
    xp = get_namespace(a, b)
    product: Any = xp.matmul(a, b, precision="highest") if xp is jnp else a @ b
    return to_dense(product)


def dot_columns(a: Array, b: Array) -> Array:
    """Returns the `[k]` dot products of the corresponding columns of two `[n, k]` arrays."""
    return np.einsum("nk,nk->k", a, b) if get_namespace(a, b) is np else (a * b).sum(axis=0)


def round_up(size: int, multiple: int) -> int:
    """Returns the smallest positive multiple of `multiple` that is at least `size`."""
    return max(1, -(-size // multiple)) * multiple


def round_to_bucket(size: int, min_size: int, per_octave: int = 1) -> int:
    """Rounds `size` up to one of a few values, so that similar inputs share compiled code."""
    if size <= min_size:
        return min_size
    return round_up(size, max(1, (1 << ((size - 1).bit_length() - 1)) // per_octave))


def pad_to(array: SameArray, *sizes: int, value: float = 0) -> SameArray:
    """Pads the leading axes of `array` to `sizes` with `value`."""
    shape = (*sizes, *array.shape[len(sizes) :])
    if shape == array.shape:
        return array
    padding = [(0, new - old) for new, old in zip(shape, array.shape, strict=True)]
    return get_namespace(array).pad(array, padding, constant_values=value)


def split_into_blocks(array: Array, size: int) -> Array:
    """Reshapes `[n, ...]` to `[block_count, size, ...]`, and pads the last block with zeros."""
    padded_size = round_up(len(array), size)
    return pad_to(array, padded_size).reshape(padded_size // size, size, *array.shape[1:])


def slice_rows(row_count: int, size: int) -> Iterator[slice]:
    """Yields consecutive slices of at most `size` rows."""
    return (slice(start, min(start + size, row_count)) for start in range(0, row_count, size))


def to_host(tree: Tree) -> Tree:
    """Converts concrete leaves to NumPy arrays, so that slicing them compiles nothing."""
    return tree if is_traced(tree) else jax.device_get(tree)


@overload
def segment_sum(values: np.ndarray, segment_ids: np.ndarray, segment_count: int) -> np.ndarray: ...
@overload
def segment_sum(values: Array, segment_ids: Array, segment_count: int) -> Array: ...
def segment_sum(values: Array, segment_ids: Array, segment_count: int) -> Array:
    """Sums `[n, ...]` values by `[n]` segment ids into `[segment_count, ...]` float32."""
    if get_namespace(values, segment_ids) is jnp:
        return jax.ops.segment_sum(jnp.asarray(values, np.float32), segment_ids, segment_count)
    if values.ndim == 1:
        return np.bincount(segment_ids, values, segment_count).astype(np.float32)
    ones, indptr = np.ones(len(segment_ids), np.float32), np.arange(len(segment_ids) + 1)
    return sp.csc_array((ones, segment_ids, indptr), (segment_count, len(segment_ids))) @ values


def safe_divide(numerator: Scalar, denominator: Array, otherwise: float = 0) -> Array:
    """Returns the quotient where `denominator` is positive, and `otherwise` elsewhere."""
    # One division, not a product with the reciprocal, so that a perfect score is exactly 1.
    xp, is_defined = get_namespace(numerator, denominator), denominator > 0
    return xp.where(is_defined, numerator / xp.where(is_defined, denominator, 1), otherwise)[()]


def sigmoid(x: Array) -> Array:
    if get_namespace(x) is jnp:
        return jax.nn.sigmoid(x)
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))
