"""Rewriting convolutions in whichever of three equal forms needs the least work.

A tower is a run of convolutions and activations on an image of known size.
onnxruntime's fast kernels want long rows and a channel count that is a multiple of 4. A game's grid,
such as 5 x 4 x 26, has neither.

- `padded`: channels are padded with zeros.
- `by_rows`: each row of the image becomes one pixel, and the convolution runs down the rows.
- `dense`: each layer becomes one matrix. That is large, so it pays only over a batch.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from rayvive.graph.builder import GraphBuilder, int64s
from rayvive.graph.model import Array, Graph, Node

# Each acts on one number at a time and is finite at 0, so it does not mind layout or padding.
ACTIVATIONS = {"Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh"}
_LARGEST_IMAGE = 2**18


@dataclass
class Convolution:
    """`kernel` is [filters, channels, rows, columns]; `sides` are the input's rows and columns."""

    kernel: Array
    bias: Array
    sides: tuple[int, ...]
    strides: tuple[int, ...]
    pads: tuple[int, ...]
    activations: list[Node] = field(default_factory=list)

    @property
    def result_sides(self) -> tuple[int, ...]:
        padded = (side + self.pads[axis] + self.pads[axis + 2] for axis, side in enumerate(self.sides))
        steps = zip(padded, self.kernel.shape[2:], self.strides, strict=True)
        return tuple((side - extent) // stride + 1 for side, extent, stride in steps)


@dataclass
class Tower:
    """`source` holds channels-last images in some shape.

    `result_order` has the shape of one row of the result, and says where each of its numbers lies in the
    last convolution's flat channels-last output.
    """

    source: str
    layers: list[Convolution]
    nodes: list[Node]
    result_order: Array


def find_towers(graph: Graph) -> Iterator[Tower]:
    readers: dict[str, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for name in node.inputs:
            readers[name].append(node)
    taken: set[str] = set()
    for node in graph.nodes:
        shape = row_shape(node, graph) if node.op == "Reshape" else None
        if shape is None or math.prod(shape) > _LARGEST_IMAGE or node.outputs[0] in taken:
            continue
        positions = np.arange(math.prod(shape)).reshape(shape)
        # Several towers may read one image, such as the policy's and the value function's.
        for tower in _grow(Tower(node.inputs[0], [], [node], positions), graph, readers):
            taken.update(member.outputs[0] for member in tower.nodes)
            yield tower


def _grow(tower: Tower, graph: Graph, readers: dict[str, list[Node]]) -> Iterator[Tower]:
    value = tower.nodes[-1].outputs[0]
    if not tower.layers:
        for reader in readers[value]:
            branch = Tower(tower.source, [], list(tower.nodes), tower.result_order)
            if _absorb(branch, reader, graph):
                yield from _grow(branch, graph, readers)
        return
    while (
        value not in graph.outputs and len(readers[value]) == 1 and _absorb(tower, readers[value][0], graph)
    ):
        value = tower.nodes[-1].outputs[0]
    yield tower


def _absorb(tower: Tower, node: Node, graph: Graph) -> bool:
    if node.inputs[0] != tower.nodes[-1].outputs[0]:
        return False
    if node.op in ACTIVATIONS and tower.layers:
        tower.layers[-1].activations.append(node)
    elif node.op == "Conv" and (layer := _convolution(node, tower, graph)):
        tower.layers.append(layer)
        tower.result_order = _channels_first_positions(len(layer.kernel), *layer.result_sides)
    elif (moved := _rearranged(node, tower.result_order, graph)) is not None:
        tower.result_order = moved
    else:
        return False
    tower.nodes.append(node)
    return True


def _channels_first_positions(channels: int, rows: int, columns: int) -> Array:
    return np.arange(rows * columns * channels).reshape(rows, columns, channels).transpose(2, 0, 1)


def _convolution(node: Node, tower: Tower, graph: Graph) -> Convolution | None:
    order, attributes = tower.result_order, node.attributes
    arrays = [graph.constants[name] for name in node.inputs[1:] if name in graph.constants]
    is_plain = (
        len(arrays) == len(node.inputs) - 1
        and arrays[0].dtype == np.float32
        and attributes.get("group", 1) == 1
        and attributes.get("auto_pad", "NOTSET") in ("NOTSET", "VALID")
        and set(attributes.get("dilations", [1])) == {1}
    )
    if not is_plain or order.ndim != 3 or not np.array_equal(order, _channels_first_positions(*order.shape)):
        return None
    if tower.layers and order.shape != (len(tower.layers[-1].kernel), *tower.layers[-1].result_sides):
        return None
    bias = arrays[1] if len(arrays) > 1 else np.zeros(len(arrays[0]), np.float32)
    strides, pads = attributes.get("strides", (1, 1)), attributes.get("pads", (0, 0, 0, 0))
    layer = Convolution(arrays[0], bias, order.shape[1:], tuple(strides), tuple(pads))
    return layer if len(layer.kernel) * math.prod(layer.result_sides) <= _LARGEST_IMAGE else None


def _rearranged(node: Node, order: Array, graph: Graph) -> Array | None:
    """`order` after a node that moves numbers within each row; None for any other node."""
    if node.op == "Transpose" and node.attributes.get("perm", [None])[0] == 0:
        return order.transpose([axis - 1 for axis in node.attributes["perm"][1:]])
    if node.op == "Flatten" and node.attributes.get("axis", 1) == 1:
        return order.ravel()
    shape = row_shape(node, graph) if node.op == "Reshape" else None
    return order.reshape(shape) if shape is not None and math.prod(shape) == order.size else None


def row_shape(reshape: Node, graph: Graph) -> tuple[int, ...] | None:
    target = graph.constants.get(reshape.inputs[1])
    if target is None or target.size < 2 or target[0] != -1 or (target[1:] < 1).any():
        return None
    return tuple(target[1:].tolist())


_CHANNEL_MULTIPLE = 4
_VECTOR_WIDTH = 8
_DENSE_ADVANTAGE = 1.5  # Gemm does this many multiplications in the time of one of Conv's
_LARGEST_KERNELS = 2**25  # in multiplications, of which the new kernels have no more numbers


def lower_convolutions(graph: Graph, is_batched: bool) -> Graph:
    """Return a graph with the same function, in which each tower has its cheapest form."""
    constants = dict(graph.constants)
    replacements: dict[str, list[Node]] = {}
    for tower in find_towers(graph):
        builder, result = GraphBuilder(), tower.nodes[-1].outputs[0]
        lowered = _lower(builder, builder.input("source", ()), tower, is_batched)
        if lowered is None:
            continue
        builder.output("result", lowered, ())
        part = builder.graph()
        # The builder's own names are unique only within this part.
        inner = (*part.constants, *(node.outputs[0] for node in part.nodes))
        names = {name: f"{result}/{name}" for name in inner} | {"source": tower.source, "result": result}
        constants.update({names[name]: array for name, array in part.constants.items()})
        replacements[result] = [node.renamed(names) for node in part.nodes]
    nodes = (new for node in graph.nodes for new in replacements.get(node.outputs[0], [node]))
    return replace(graph, nodes=tuple(nodes), constants=constants).pruned()


def _lower(builder: GraphBuilder, source: str, tower: Tower, is_batched: bool) -> str | None:
    """None where the tower is best left as it is."""
    layers = tower.layers
    as_given = sum(_work(layer, fold_columns=False) for layer in layers)
    by_rows = sum(_work(layer, fold_columns=True) for layer in layers)
    dense = sum(math.prod(_dense_shape(layer)) for layer in layers) / _DENSE_ADVANTAGE
    if is_batched and dense < min(as_given, by_rows, _LARGEST_KERNELS):
        return _dense(builder, source, tower)
    if by_rows < min(as_given, _LARGEST_KERNELS):
        return _padded(builder, source, [_by_rows(layer) for layer in layers], tower.result_order)
    channel_counts = [layer.kernel.shape[1] for layer in layers]
    if any(count > _VECTOR_WIDTH and count % _CHANNEL_MULTIPLE for count in channel_counts):
        return _padded(builder, source, layers, tower.result_order)
    return None


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def _work(layer: Convolution, fold_columns: bool) -> int:
    """Multiplications for one image, with the channels that vector registers pad."""
    filters, channels, kernel_rows, kernel_columns = layer.kernel.shape
    rows, columns = layer.result_sides
    if fold_columns:
        filters, channels, kernel_columns, columns = filters * columns, channels * layer.sides[1], 1, 1
    pairs = _round_up(filters, _VECTOR_WIDTH) * _round_up(channels, _VECTOR_WIDTH)
    return int(pairs * kernel_rows * kernel_columns * rows * columns)


def _dense_shape(layer: Convolution) -> tuple[int, int]:
    filters, channels = layer.kernel.shape[:2]
    return channels * math.prod(layer.sides), filters * math.prod(layer.result_sides)


def _by_rows(layer: Convolution) -> Convolution:
    """The same layer on an image of one row, whose pixels are the original's rows."""
    filters, channels, kernel_rows, kernel_columns = layer.kernel.shape
    (rows, columns), result_columns = layer.sides, layer.result_sides[1]
    kernel = np.zeros((result_columns, filters, columns, channels, kernel_rows), np.float32)
    for result_column, offset in np.ndindex(result_columns, kernel_columns):
        if 0 <= (column := result_column * layer.strides[1] - layer.pads[1] + offset) < columns:
            kernel[result_column, :, column] = layer.kernel[..., offset]
    return Convolution(
        kernel.reshape(result_columns * filters, columns * channels, 1, kernel_rows),
        np.tile(layer.bias, result_columns),
        (1, rows),
        (1, layer.strides[0]),
        (0, layer.pads[0], 0, layer.pads[2]),
        layer.activations,
    )


def _activated(builder: GraphBuilder, value: str, layer: Convolution) -> str:
    for node in layer.activations:
        value = builder.op(node.op, value, **node.attributes)
    return value


def _dense(builder: GraphBuilder, source: str, tower: Tower) -> str:
    value = builder.reshape(source, [-1, _dense_shape(tower.layers[0])[0]])
    for layer in tower.layers:
        whole = _by_rows(_by_rows(layer))  # the image is now a single pixel
        matrix, bias = whole.kernel[:, :, 0, 0], whole.bias
        if layer is tower.layers[-1]:
            matrix, bias = matrix[tower.result_order.ravel()], bias[tower.result_order.ravel()]
        value = _activated(builder, builder.op("Gemm", value, matrix, bias, transB=1), layer)
    return builder.reshape(value, [-1, *tower.result_order.shape])


def _padded(builder: GraphBuilder, source: str, layers: list[Convolution], result_order: Array) -> str:
    channels = layers[0].kernel.shape[1]
    value = builder.reshape(source, [-1, *layers[0].sides, channels])
    if channels > _VECTOR_WIDTH and (extra := -channels % _CHANNEL_MULTIPLE):
        value, channels = builder.op("Pad", value, int64s([0] * 7 + [extra])), channels + extra
    value = builder.op("Transpose", value, perm=[0, 3, 1, 2])
    for layer in layers:
        filters, given_channels = layer.kernel.shape[:2]
        extra = 0 if layer is layers[-1] else -filters % _CHANNEL_MULTIPLE
        kernel = np.pad(layer.kernel, [(0, extra), (0, channels - given_channels), (0, 0), (0, 0)])
        geometry = {"strides": list(layer.strides), "pads": list(layer.pads)}
        value = builder.op("Conv", value, kernel, np.pad(layer.bias, (0, extra)), **geometry)
        value, channels = _activated(builder, value, layer), filters + extra
    return _in_order(builder, value, channels, result_order)


def _in_order(builder: GraphBuilder, channels_first: str, channels: int, order: Array) -> str:
    size = order.size
    if np.array_equal(order.ravel(), np.arange(size)):
        return builder.reshape(builder.op("Transpose", channels_first, perm=[0, 2, 3, 1]), [-1, *order.shape])
    pixel, channel = np.divmod(order, channels)
    positions = channel * (size // channels) + pixel
    if np.array_equal(positions.ravel(), np.arange(size)):
        return builder.reshape(channels_first, [-1, *order.shape])
    return builder.op(
        "Gather", builder.reshape(channels_first, [-1, size]), positions.astype(np.int64), axis=1
    )
