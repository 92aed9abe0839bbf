"""Arrays that record the ONNX operators applied to them, so that a graph reads like NumPy."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

type Operand = "Tensor | ArrayLike"

INPUT, CONSTANT = "input", "constant"
# Below this saving, the three operators that unpack a sparse constant cost more than they save.
_MIN_SAVED_BYTES = 256


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """The result of one operator. An array operand becomes a constant of the tensor's dtype."""

    operator: str
    dtype: DTypeLike
    operands: tuple["Tensor", ...] = ()
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    output_index: int = 0
    output_count: int = 1  # of the operator

    __array_ufunc__ = None  # NumPy leaves `array * tensor` to the tensor

    def convert_operand(self, other: Operand) -> "Tensor":
        return other if isinstance(other, Tensor) else create_constant(other, self.dtype)

    def apply(
        self, operator: str, *others: Operand, dtype: DTypeLike | None = None, **attributes: Any
    ) -> "Tensor":
        """Records `operator`. `dtype` is the result's, and defaults to this tensor's."""
        return Tensor(
            operator, dtype or self.dtype, (self, *map(self.convert_operand, others)), attributes
        )

    def select_output(self, index: int, output_count: int) -> "Tensor":
        return dataclasses.replace(self, output_index=index, output_count=output_count)

    def __add__(self, other: Operand) -> "Tensor":
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> "Tensor":
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> "Tensor":
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> "Tensor":
        return self.apply("Div", other)

    def __floordiv__(self, other: Operand) -> "Tensor":
        return (self / other).apply("Floor")

    def __mod__(self, other: Operand) -> "Tensor":
        return self - self // other * other

    def __matmul__(self, other: Operand) -> "Tensor":
        return self.apply("MatMul", other)

    def __neg__(self) -> "Tensor":
        return self.apply("Neg")

    def __abs__(self) -> "Tensor":
        return self.apply("Abs")

    def __gt__(self, other: Operand) -> "Tensor":
        return self.apply("Greater", other, dtype=bool)

    def __ge__(self, other: Operand) -> "Tensor":
        return self.apply("GreaterOrEqual", other, dtype=bool)

    def __le__(self, other: Operand) -> "Tensor":
        return self.apply("LessOrEqual", other, dtype=bool)

    def __and__(self, other: Operand) -> "Tensor":
        return self.apply("And", other)

    def __or__(self, other: Operand) -> "Tensor":
        return self.apply("Or", other)

    def __invert__(self) -> "Tensor":
        return self.apply("Not")

    def equals(self, other: Operand) -> "Tensor":
        return self.apply("Equal", other, dtype=bool)

    def isnan(self) -> "Tensor":
        return self.apply("IsNaN", dtype=bool)

    def match(self, pattern: str) -> "Tensor":
        """Returns whether each whole string matches the RE2 `pattern`."""
        return self.apply("RegexFullMatch", dtype=bool, pattern=pattern)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        return self.apply("Cast", dtype=dtype, to=np.dtype(dtype))

    def clip(self, low: float, high: float) -> "Tensor":
        """ONNX leaves the result for NaN undefined, so call `isnan` before clipping."""
        return self.apply("Clip", low, high)

    def sum(self, axis: int, keepdims: bool = False) -> "Tensor":
        return self.apply("ReduceSum", _create_integers(axis), keepdims=int(keepdims))

    def argmax(self, axis: int, keepdims: bool = False) -> "Tensor":
        return self.apply("ArgMax", dtype=np.int64, axis=axis, keepdims=int(keepdims))

    def expand_dims(self, axis: int) -> "Tensor":
        return self.apply("Unsqueeze", _create_integers(axis))

    def reshape(self, *shape: int) -> "Tensor":
        """A 0 in `shape` keeps that axis's length."""
        return self.apply("Reshape", _create_integers(*shape))

    def reshape_like(self, other: "Tensor") -> "Tensor":
        return self.apply("Reshape", other.apply("Shape", dtype=np.int64), allowzero=1)

    def transpose(self, *axes: int) -> "Tensor":
        return self.apply("Transpose", perm=axes)

    def select_columns(self, indices: ArrayLike) -> "Tensor":
        """Returns `self[:, indices]`. `indices` must not be empty."""
        indices = np.asarray(indices)
        if (np.diff(indices) == 1).all():  # a slice stores no index array
            bounds = _create_integers(indices[0]), _create_integers(indices[-1] + 1)
            return self.apply("Slice", *bounds, _create_integers(1))
        return self.apply("Gather", create_constant(indices, np.int32), axis=1)


class Port(NamedTuple):
    """An input or output of a graph. Its first axis is the rows, and `shape` has the others."""

    name: str
    tensor: Tensor
    shape: tuple[int, ...]


class Graph(NamedTuple):
    inputs: list[Port]
    outputs: list[Port]
    metadata: dict[str, Any]  # each value is written as JSON


class LoopBody(NamedTuple):
    """A subgraph. It may read any tensor of the main graph, but contains no other loop."""

    inputs: list[Tensor]  # the iteration's index, the condition, and any state
    outputs: list[Tensor]  # the condition, and the state or one row of the result


def create_input(name: str, dtype: DTypeLike, column_count: int) -> Port:
    return Port(name, Tensor(INPUT, dtype), (column_count,))


def _create_dense_constant(values: np.ndarray) -> Tensor:
    return Tensor(CONSTANT, values.dtype, attributes={"value": values})


def _create_integers(*values: int) -> Tensor:
    return _create_dense_constant(np.array(values, np.int64))


def create_constant(values: ArrayLike, dtype: DTypeLike = np.float32) -> Tensor:
    """Creates a constant. A sparse one stores only its nonzero entries, which the graph scatters.

    ONNX's sparse initializers are 50% larger, and fail its type inference.
    """
    values = np.asarray(values, dtype)
    indices = np.flatnonzero(values).astype(np.int32)
    if values.nbytes - indices.nbytes - len(indices) * values.itemsize < _MIN_SAVED_BYTES:
        return _create_dense_constant(values)
    flat = _create_dense_constant(np.zeros(1, dtype)).apply("Expand", _create_integers(values.size))
    if len(indices):
        flat = flat.apply(
            "ScatterElements",
            _create_dense_constant(indices),
            _create_dense_constant(values.ravel()[indices]),
        )
    return flat.reshape(*values.shape)


def where(condition: Operand, if_true: Operand, if_false: Tensor) -> Tensor:
    condition = condition if isinstance(condition, Tensor) else create_constant(condition, bool)
    return Tensor("Where", if_false.dtype, (condition, if_false.convert_operand(if_true), if_false))


def hstack(blocks: Sequence[Tensor]) -> Tensor:
    return blocks[0].apply("Concat", *blocks[1:], axis=1) if len(blocks) > 1 else blocks[0]


def add_tensors(terms: Sequence[Tensor]) -> Tensor:
    return terms[0].apply("Sum", *terms[1:]) if len(terms) > 1 else terms[0]


def take(table: Tensor, indices: Tensor) -> Tensor:
    """Returns `table[indices]`."""
    return table.apply("Gather", indices)


def broadcast_row(row: Tensor, rows: Tensor) -> Tensor:
    """Broadcasts the `[k]` tensor `row` to `[len(rows), k]`."""
    row_count = rows.apply("Shape", dtype=np.int64, end=1)
    return row.apply("Expand", row_count.apply("Concat", [1], axis=0))


def add_at(sums: Tensor, columns: Tensor, terms: Tensor) -> Tensor:
    """Returns `sums` with `terms[i, j]` added to `sums[i, columns[i, j]]`."""
    return sums.apply("ScatterElements", columns, terms, axis=1, reduction="add")


def _create_loop(iteration_count: Tensor, body: LoopBody, *state: Tensor) -> Tensor:
    condition = create_constant(True, bool)
    return iteration_count.apply("Loop", condition, *state, dtype=body.outputs[1].dtype, body=body)


def repeat_while(step: Callable[[Tensor], tuple[Tensor, Tensor]], state: Tensor) -> Tensor:
    """Applies `step`, which returns a condition and the next state, until that is false."""
    inputs = [Tensor(INPUT, dtype) for dtype in (np.int64, bool, state.dtype)]
    condition, next_state = step(inputs[2])
    body = LoopBody(inputs, [condition.reshape(), next_state])
    return _create_loop(create_constant(np.iinfo(np.int64).max, np.int64), body, state)


def map_range(function: Callable[[Tensor], Tensor], count: Tensor) -> Tensor:
    """Stacks `function([index])` for each index below `count`, which must be positive."""
    index, condition = Tensor(INPUT, np.int64), Tensor(INPUT, bool)
    body = LoopBody([index, condition], [condition.apply("Identity"), function(index.reshape(1))])
    return _create_loop(count.reshape(), body)


def look_up(x: Tensor, keys: np.ndarray, values: ArrayLike, default: int) -> Tensor:
    """Maps each of `keys` in `x` to its integer in `values`. NaN can be a key."""
    table = {"keys_tensor": keys, "values_tensor": np.asarray(values, np.int64)}
    default_tensor = np.array([default], np.int64)
    return x.apply(
        "ai.onnx.ml.LabelEncoder", dtype=np.int64, default_tensor=default_tensor, **table
    )


def match_patterns(x: Tensor, patterns: Sequence[str]) -> Tensor:
    """Returns `[n, patterns]` floats: 1 where a string of `x` fully matches an RE2 pattern."""
    return hstack(list(map(x.match, patterns))).astype(np.float32)
