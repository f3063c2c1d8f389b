"""Convert graphs to and from the bytes of an ONNX file."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import math
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np

from rayvive._version import __version__
from rayvive.errors import RayviveError
from rayvive.graph.builder import ONNX_TYPES
from rayvive.graph.model import Array, Graph, Node, Port

_GENERATED_MODULE = "onnx_ml_pb2"


@functools.cache
def schema() -> ModuleType:
    """Return the module that defines `ModelProto`, avoiding the slow import of all of `onnx`."""
    package = None if "onnx" in sys.modules else importlib.util.find_spec("onnx")
    if package is not None and package.origin is not None:
        # The generated module needs only protobuf, which gives the same classes to a later `import onnx`.
        path = Path(package.origin).with_name(f"{_GENERATED_MODULE}.py")
        spec = importlib.util.spec_from_file_location(f"onnx.{_GENERATED_MODULE}", path)
        if path.is_file() and spec is not None and spec.loader is not None:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    return importlib.import_module("onnx")


PRODUCER = "rayvive"
MAX_FILE_BYTES = 2**31 - 2**20  # protobuf's limit, less room for the header

# The first opset that needs each IR version. Narrow runtimes refuse a newer one than they know.
_IR_VERSIONS = {25: 13, 24: 12, 23: 11, 21: 10, 19: 9, 15: 8, 0: 7}
_LENGTH_DELIMITED = 2
_DTYPES = {number: np.dtype(name) for name, number in ONNX_TYPES.items()}
_TYPED_FIELDS = {
    "float32": "float_data",
    "float64": "double_data",
    "int64": "int64_data",
    "uint32": "uint64_data",
    "uint64": "uint64_data",
}


def to_onnx(graph: Graph, *, batch: int | None = None, left_out: Collection[str] = ()) -> bytes:
    """Serialize a graph as an ONNX file.

    `batch` fixes the batch size. Arrays named in `left_out` are only declared, for the caller to supply.
    """
    data: bytes = to_model(graph, batch, left_out).SerializeToString()
    return data


def to_model(graph: Graph, batch: int | None = None, left_out: Collection[str] = ()) -> Any:
    """Convert a graph to a `ModelProto`. The arguments are those of `to_onnx`."""
    ir_version = next(version for opset, version in _IR_VERSIONS.items() if graph.opset >= opset)
    model = schema().ModelProto(ir_version=ir_version, producer_name=PRODUCER, producer_version=__version__)
    model.opset_import.add(domain="", version=graph.opset)
    model.graph.name = "step"
    for protos, ports in ((model.graph.input, graph.inputs), (model.graph.output, graph.outputs)):
        for name, port in ports.items():
            _write_port(protos.add(name=name).type.tensor_type, port, batch)
    for name, array in (*graph.weights.items(), *graph.constants.items()):
        _write_tensor(model.graph.initializer.add(name=name), array, name in left_out)
    for node in graph.nodes:
        proto = model.graph.node.add(op_type=node.op, input=node.inputs, output=node.outputs)
        for name, value in node.attributes.items():
            _write_attribute(proto.attribute.add(name=name), value)
    return model


def write_onnx(
    graph: Graph, file: BinaryIO, metadata: Mapping[str, str] | None = None, node_names: Iterable[str] = ()
) -> None:
    """Write a graph to an open file as ONNX.

    The arrays are written straight from their own memory, since protobuf would make two more copies.
    """
    model = to_model(replace(graph, weights={}, constants={}))
    for node, name in zip(model.graph.node, node_names, strict=False):
        node.name = name
    structure = model.graph.SerializeToString()
    model.ClearField("graph")
    arrays = {**graph.weights, **graph.constants}
    openings = []
    for name, array in arrays.items():
        tensor = schema().TensorProto(name=name, data_type=ONNX_TYPES[array.dtype.name], dims=array.shape)
        opening = tensor.SerializeToString() + _field(tensor, "raw_data", array.nbytes)
        openings.append(_field(model.graph, "initializer", len(opening) + array.nbytes) + opening)
    size = len(structure) + sum(map(len, openings)) + sum(array.nbytes for array in arrays.values())
    if size > MAX_FILE_BYTES:
        raise RayviveError(f"This network takes {size:,} bytes, and an ONNX file holds {MAX_FILE_BYTES:,}.")
    file.write(model.SerializeToString() + _field(model, "graph", size) + structure)
    for opening, array in zip(openings, arrays.values(), strict=True):
        file.write(opening)
        file.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).ravel().data)
    entries = [{"key": key, "value": text} for key, text in (metadata or {}).items()]
    file.write(schema().ModelProto(metadata_props=entries).SerializeToString())


def _field(message: Any, name: str, size: int) -> bytes:
    """Encode the header of a protobuf field of `size` bytes: its tag, and the size as a varint."""
    groups = [size >> shift & 0x7F for shift in range(0, max(size.bit_length(), 1), 7)]
    tag = message.DESCRIPTOR.fields_by_name[name].number << 3 | _LENGTH_DELIMITED
    return bytes([tag, *(group | 0x80 for group in groups[:-1]), groups[-1]])


def _write_port(proto: Any, port: Port, batch: int | None) -> None:
    proto.elem_type = ONNX_TYPES[port.dtype]
    proto.shape.dim.add(**({"dim_param": "batch"} if batch is None else {"dim_value": batch}))
    for size in port.shape:
        proto.shape.dim.add(**({"dim_value": size} if size >= 0 else {}))


def _write_tensor(proto: Any, array: Array, left_out: bool = False) -> None:
    proto.data_type = ONNX_TYPES[array.dtype.name]
    proto.dims.extend(array.shape)
    if left_out:
        proto.data_location = proto.EXTERNAL
        proto.external_data.add(key="location", value="supplied")
    else:
        proto.raw_data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def _write_attribute(proto: Any, value: Any) -> None:
    if isinstance(value, np.ndarray):
        proto.type = proto.TENSOR
        _write_tensor(proto.t, value)
    elif isinstance(value, str):
        proto.type, proto.s = proto.STRING, value.encode()
    elif isinstance(value, float | np.floating):
        proto.type, proto.f = proto.FLOAT, value
    elif isinstance(value, int | np.integer):
        proto.type, proto.i = proto.INT, int(value)
    elif any(isinstance(entry, str) for entry in value):
        proto.type = proto.STRINGS
        proto.strings.extend(entry.encode() for entry in value)
    elif any(isinstance(entry, float | np.floating) for entry in value):
        proto.type = proto.FLOATS
        proto.floats.extend(value)
    else:
        proto.type = proto.INTS
        proto.ints.extend(int(entry) for entry in value)


def from_onnx(data: bytes, weight_names: Collection[str] = ()) -> Graph:
    """Read a self-contained graph of standard operators. A port's unknown size becomes -1.

    Data in other files, subgraphs and other domains are refused, so the result can reach nothing else.
    """
    from google.protobuf.message import DecodeError

    try:
        return _read_model(schema().ModelProto.FromString(data), weight_names)
    except (DecodeError, ValueError) as error:
        raise RayviveError(f"not a usable ONNX graph: {error}") from error


def _read_model(model: Any, weight_names: Collection[str]) -> Graph:
    opsets = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if not opsets or model.graph.sparse_initializer:
        raise ValueError("it has sparse arrays, or no operator set")
    arrays = {proto.name: _read_tensor(proto) for proto in model.graph.initializer}
    nodes = []
    for proto in model.graph.node:
        if proto.domain not in ("", "ai.onnx"):
            raise ValueError(f"{proto.domain}.{proto.op_type} is not a standard operator")
        attributes = {entry.name: _read_attribute(entry, proto.op_type) for entry in proto.attribute}
        if proto.op_type == "Constant":
            (name,), (value,) = proto.output, attributes.values()
            is_float = not attributes.keys().isdisjoint(("value_float", "value_floats"))
            arrays[name] = np.asarray(value, dtype=np.float32 if is_float else None)
        else:
            nodes.append(Node(proto.op_type, tuple(proto.input), tuple(proto.output), attributes))
    if absent := [name for name in weight_names if name not in arrays]:
        raise ValueError(f"it lacks the weight {absent[0]!r}")
    inputs = {proto.name: _read_port(proto) for proto in model.graph.input if proto.name not in arrays}
    outputs = {proto.name: _read_port(proto) for proto in model.graph.output}
    weights = {name: arrays.pop(name) for name in dict.fromkeys(weight_names)}
    return Graph(tuple(nodes), inputs, outputs, weights, arrays, opsets[0])


def _read_dtype(number: int) -> np.dtype[Any]:
    if number not in _DTYPES:
        raise ValueError(f"element type {number} is not supported")
    return _DTYPES[number]


def _read_port(proto: Any) -> Port:
    tensor = proto.type.tensor_type
    sizes = tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim)
    return Port(sizes[1:], _read_dtype(tensor.elem_type).name)


def _read_tensor(proto: Any) -> Array:
    if proto.data_location == proto.EXTERNAL or proto.external_data:
        raise ValueError(f"the array {proto.name!r} is kept in another file")
    dtype = _read_dtype(proto.data_type)
    flat: Array
    if proto.HasField("raw_data"):
        flat = np.frombuffer(proto.raw_data, dtype.newbyteorder("<")).astype(dtype, copy=False)
    elif dtype == np.float16:
        flat = np.array(proto.int32_data).astype(np.uint16).view(dtype)
    else:
        flat = np.array(getattr(proto, _TYPED_FIELDS.get(dtype.name, "int32_data"))).astype(dtype)
    if flat.size != math.prod(proto.dims):
        raise ValueError(f"the array {proto.name!r} does not have the size that it declares")
    return flat.reshape(tuple(proto.dims))


def _read_attribute(proto: Any, op: str) -> Any:
    match proto.type:
        case proto.FLOAT:
            return proto.f
        case proto.INT:
            return proto.i
        case proto.STRING:
            return proto.s.decode()
        case proto.TENSOR:
            return _read_tensor(proto.t)
        case proto.FLOATS:
            return list(proto.floats)
        case proto.INTS:
            return list(proto.ints)
        case proto.STRINGS:
            return [entry.decode() for entry in proto.strings]
    raise ValueError(f"the operator {op} holds control flow, or an attribute of an unsupported type")
