"""Finding towers: runs of convolutions and activations on an image of known size."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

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
