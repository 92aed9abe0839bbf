"""Collective operations over all devices of all hosts, where each host holds one shard of rows.

Outside `distributed_scope(True)` every function here is the plain local operation, so callers have
one code path. Inside it they are collective: all hosts must call them in the same order.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, overload

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from granjax._utils.arrays import Array, is_sparse, matmul, pad_to, round_to_bucket, round_up
from granjax._utils.sparse import SparseBatch
from granjax.distributed.messages import exchange_values

_AXIS = "shards"
_MAX_MEMBER_MULTIPLE = 8  # more members would gain little, and slow each prediction


_IS_DISTRIBUTED = contextvars.ContextVar("is_distributed", default=False)


@contextlib.contextmanager
def distributed_scope(enabled: bool) -> Iterator[None]:
    """Sets whether this thread's collectives span all hosts. Each public entry point opens one."""
    token = _IS_DISTRIBUTED.set(bool(enabled))
    try:
        yield
    finally:
        _IS_DISTRIBUTED.reset(token)


def is_distributed() -> bool:
    return _IS_DISTRIBUTED.get()


def get_host_count() -> int:
    return jax.process_count() if is_distributed() else 1


def _create_mesh(devices: Any = None) -> Mesh:
    devices = devices or sorted(jax.devices(), key=lambda device: device.process_index)
    return Mesh(np.array(devices), (_AXIS,))


def _create_sharding(axis: int | None, devices: Any = None) -> NamedSharding:
    spec = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, _AXIS)
    return NamedSharding(_create_mesh(devices), spec)


def _all_gather_bytes(message: bytes) -> list[bytes]:
    lengths = process_allgather(np.int32(len(message)))
    padded = pad_to(np.frombuffer(message, np.uint8), round_to_bucket(int(lengths.max()), 4096))
    return [
        buffer[:length].tobytes()
        for buffer, length in zip(process_allgather(padded), lengths, strict=True)
    ]


def all_gather(value: Any) -> list[Any]:
    """Returns every host's `value`, in host order. For statistics and samples, not tables."""
    # As bytes, because devices hold neither strings nor float64.
    return exchange_values(value, _all_gather_bytes) if get_host_count() > 1 else [value]


def all_reduce(tree: Any) -> Any:
    """Returns the leaf-wise sum of every host's `tree`."""
    first, *others = all_gather(tree)
    return jax.tree.map(lambda leaf, *rest: sum(rest, leaf), first, *others)


@overload
def all_gather_rows(x: np.ndarray) -> np.ndarray: ...
@overload
def all_gather_rows(x: Array) -> Array: ...
def all_gather_rows(x: Array) -> Array:
    """Concatenates every host's dense `x` along axis 0."""
    return np.concatenate(all_gather(x)) if get_host_count() > 1 else x


def _all_reduce_max(size: int) -> int:
    return max(all_gather(size))


def get_local_count(count: int, local_row_count: int) -> int:
    """Returns this host's quota of `count` rows, in proportion to `local_row_count`."""
    return min(local_row_count, -(-count * local_row_count // all_reduce(local_row_count)))


def put_on_devices(tree: Any, axis: int | None = None) -> Any:
    """Puts this host's shard of `tree` on its devices along `axis`; None replicates `tree`."""
    if not is_distributed():
        return jax.device_put(tree)
    put = functools.partial(jax.make_array_from_process_local_data, _create_sharding(axis))
    return jax.tree.map(lambda leaf: put(np.asarray(leaf)), tree)


def put_rows_on_devices(x: Array, value: float = 0) -> jax.Array:
    """Returns all hosts' rows as one global array, padded with `value` to equal shards."""
    size = round_up(_all_reduce_max(len(x)), jax.local_device_count())
    return put_on_devices(pad_to(np.asarray(x, np.float32), size, value=value), axis=0)


@functools.cache
def jit_replicated(function: Callable[..., Any]) -> Any:
    """Jits `function` with a replicated output, which every host can read."""
    return jax.jit(function, out_shardings=_create_sharding(None))


@functools.cache
def map_over_devices(function: Callable[..., Any], local: bool = False) -> Any:
    """As `vmap(function, (None, 0))`, with one element of axis 0 on each (local) device."""

    def apply_to_shard(shared: Any, shards: Any) -> Any:
        result = function(shared, jax.tree.map(lambda leaf: leaf[0], shards))
        return jax.tree.map(lambda leaf: leaf[None], result)

    sharding = _create_sharding(0, jax.local_devices() if local else None)
    specs = {"in_specs": (PartitionSpec(), sharding.spec), "out_specs": sharding.spec}
    return jax.jit(jax.shard_map(apply_to_shard, mesh=sharding.mesh, check_vma=False, **specs))  # type: ignore[call-overload]


def _multiply_transposed(a: Array, b: Array) -> Array:
    return matmul(a.T, b)


def _sum_rows(rows: jax.Array) -> jax.Array:
    return rows.sum(axis=0)


def compute_row_product(a: Array, b: Array) -> Array:
    """Computes the dense `a.T @ b` over the rows of all hosts."""
    if is_distributed() and not (is_sparse(a) or is_sparse(b)):
        return np.array(
            jit_replicated(_multiply_transposed)(put_rows_on_devices(a), put_rows_on_devices(b))
        )
    local_product = _multiply_transposed(a, b)
    if get_host_count() == 1:
        return local_product
    return np.array(jit_replicated(_sum_rows)(put_rows_on_devices(local_product[None])))


def _make_global_array(shard: Array, size: int) -> Any:
    """Pads this host's `shard` with zeros to `size` rows, and returns the global array."""
    if not is_sparse(shard):
        return put_on_devices(pad_to(np.asarray(shard), size), axis=0)
    entries = shard.tocoo()
    entry_capacity = round_up(_all_reduce_max(entries.nnz), jax.local_device_count())
    rows = pad_to(entries.row, entry_capacity, value=size - 1) + size * jax.process_index()
    rows, columns, values = put_on_devices(
        (rows, pad_to(entries.col, entry_capacity), pad_to(entries.data, entry_capacity)), axis=0
    )
    return SparseBatch(rows, columns, values, (size * jax.process_count(), shard.shape[1]))


def run_on_all_devices(function: Callable[[Any], Any], rows: Any) -> Any:
    """Applies `function` to all hosts' rows, as one program that the compiler partitions.

    Each leaf of `rows` has this host's rows along axis 0. They are padded with zeros to equal
    shards, so one of the leaves should be row weights. The result's leaves are NumPy arrays.
    """
    with distributed_scope(True):
        size = round_up(
            _all_reduce_max(jax.tree.leaves(rows)[0].shape[0]), jax.local_device_count()
        )
        rows = jax.tree.map(lambda shard: _make_global_array(shard, size), rows)
    with jax.set_mesh(_create_mesh()):
        result = jax.jit(function, out_shardings=_create_sharding(None))(rows)
    return jax.tree.map(np.asarray, result)


def _get_device_count() -> int:
    """Returns the mesh's device count inside `run_on_all_devices`, and 1 outside it."""
    return jax.sharding.get_abstract_mesh().shape.get(_AXIS, 1)


def round_up_to_devices(member_count: int) -> int:
    """Rounds `member_count` up, so that otherwise idle devices train ensemble members too."""
    return round_up(member_count, min(_get_device_count(), _MAX_MEMBER_MULTIPLE))


def _constrain_sharding(tree: Any, *axes: str | None) -> Any:
    if _get_device_count() == 1:
        return tree
    return jax.lax.with_sharding_constraint(tree, PartitionSpec(*axes))


def replicate(tree: Any) -> Any:
    """Replicates `tree` on every device inside `run_on_all_devices`; a no-op outside it."""
    return _constrain_sharding(tree)


def shard_members(tree: Any) -> Any:
    """Shards `[members, ...]` leaves along axis 0 inside `run_on_all_devices`."""
    return _constrain_sharding(tree, _AXIS) if len(jax.tree.leaves(tree)[0]) > 1 else tree


def shard_batch(row_indices: Array) -> Array:
    """Shards `[members, batch]` row indices by member, or by row if there is one member.

    Members are independent, while a batch sharded by row costs an all-reduce at each step.
    """
    return (
        shard_members(row_indices)
        if len(row_indices) > 1
        else _constrain_sharding(row_indices, None, _AXIS)
    )
