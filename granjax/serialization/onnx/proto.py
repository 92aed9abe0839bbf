"""A `Graph` → the bytes of an ONNX file. Only this module needs the `onnx` package."""

import json
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, checker, helper, numpy_helper

from granjax import __version__
from granjax._utils.limits import check_limit
from granjax.serialization.onnx.graph import CONSTANT, Graph, LoopBody, Port, Tensor

# The oldest opsets with the operators in use, so the file is independent of the onnx version.
_OPSETS = {"": 16, "ai.onnx.ml": 4, "com.microsoft": 1}
_PATTERN_OPSET = 20


def _sort_topologically(
    tensors: Iterable[Tensor], visited: dict[Tensor, None]
) -> dict[Tensor, None]:
    """Adds `tensors` and their ancestors to `visited`, each after its operands, and returns it."""
    for tensor in tensors:
        if tensor not in visited:
            if body := tensor.attributes.get("body"):
                _sort_topologically([*body.inputs, *body.outputs], visited)
            _sort_topologically(tensor.operands, visited)[tensor] = None
    return visited


def _avoid_names(name: str, input_names: Collection[str]) -> str:
    while name in input_names:
        name += "_"
    return name


def _assign_names(graph: Graph, tensors: Iterable[Tensor]) -> dict[Tensor, str]:
    """Inputs keep their column names; any other tensor with such a name gets a suffix."""
    names = {tensor: f"t{index}" for index, tensor in enumerate(tensors)}
    names |= {port.tensor: port.name for port in graph.outputs}
    inputs = {port.tensor: port.name for port in graph.inputs}
    input_names = set(inputs.values())
    return {tensor: _avoid_names(name, input_names) for tensor, name in names.items()} | inputs


def _convert_attribute(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return helper.np_dtype_to_tensor_dtype(value)
    return numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value


def _declare_tensor(
    tensor: Tensor, names: dict[Tensor, str], shape: list[str | int] | None
) -> ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
    return helper.make_tensor_value_info(names[tensor], element_type, shape)


def _create_body(body: LoopBody, nodes: list[NodeProto], names: dict[Tensor, str]) -> GraphProto:
    inputs = [_declare_tensor(x, names, [] if i < 2 else None) for i, x in enumerate(body.inputs)]
    outputs = [_declare_tensor(x, names, None) for x in body.outputs]
    return helper.make_graph(nodes, "body", inputs, outputs)


def _create_nodes(
    tensors: Collection[Tensor], names: dict[Tensor, str], input_names: Collection[str]
) -> list[NodeProto]:
    """Returns the main graph's nodes. One that depends on a loop's input goes into its body."""
    main_nodes: list[NodeProto] = []
    scopes: dict[Tensor, list[NodeProto]] = {}
    for tensor in tensors:
        if body := tensor.attributes.get("body"):
            scopes |= dict.fromkeys(body.inputs, [])  # noqa: RUF024 (one list for the body)
    for tensor in tensors:
        if not tensor.operands:
            continue
        domain, _, operator = tensor.operator.rpartition(".")
        attributes = {name: _convert_attribute(value) for name, value in tensor.attributes.items()}
        if body := attributes.get("body"):
            attributes["body"] = _create_body(body, scopes[body.inputs[0]], names)
        outputs = [
            _avoid_names(f"{names[tensor]}.{i}", input_names) for i in range(tensor.output_count)
        ]
        outputs[tensor.output_index] = names[tensor]
        operands = [names[operand] for operand in tensor.operands]
        if scoped := [operand for operand in tensor.operands if operand in scopes]:
            scopes[tensor] = scopes[scoped[0]]
        node = helper.make_node(operator, operands, outputs, domain=domain, **attributes)
        scopes.get(tensor, main_nodes).append(node)
    return main_nodes


def serialize_graph(graph: Graph, title: str) -> bytes:
    tensors = _sort_topologically((port.tensor for port in graph.outputs), {})
    names = _assign_names(graph, tensors)
    nodes = _create_nodes(tensors, names, {port.name for port in graph.inputs})
    constants = [
        numpy_helper.from_array(tensor.attributes["value"], names[tensor])
        for tensor in tensors
        if tensor.operator == CONSTANT
    ]
    size = sum(node.ByteSize() for node in nodes) + sum(
        constant.ByteSize() for constant in constants
    )
    check_limit(size, checker.MAXIMUM_PROTOBUF, "bytes in an ONNX file")

    def declare_port(port: Port) -> ValueInfoProto:
        return _declare_tensor(port.tensor, names, ["rows", *port.shape])

    inputs, outputs = (list(map(declare_port, ports)) for ports in (graph.inputs, graph.outputs))
    domains = sorted({tensor.operator.rpartition(".")[0] for tensor in tensors})
    has_patterns = any(node.op_type == "RegexFullMatch" for node in nodes)
    versions = _OPSETS | {"": _PATTERN_OPSET} if has_patterns else _OPSETS
    opsets = [helper.make_opsetid(domain, versions[domain]) for domain in domains]
    model = helper.make_model(
        helper.make_graph(nodes, title, inputs, outputs, constants),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
        producer_name="granjax",
        producer_version=__version__,
    )
    helper.set_model_props(model, {key: json.dumps(value) for key, value in graph.metadata.items()})
    return model.SerializeToString()
