"""Taking the shape arithmetic out of a traced graph.

The graph is run at two batch sizes. A value that no input's contents reach, and that comes out the same both
times, is a constant. A node that leaves its data in order is a reshape, or nothing at all.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rayvive.capture.probing import run_each
from rayvive.capture.trace import Arrays
from rayvive.graph.builder import int64s
from rayvive.graph.model import OPSET, Array, Graph, Node

_KEEP_ORDER = {
    "Cast",
    "Concat",
    "Expand",
    "Flatten",
    "Identity",
    "Reshape",
    "Split",
    "Squeeze",
    "Tile",
    "Unsqueeze",
}


def simplified(graph: Graph, probes: Sequence[Arrays]) -> Graph:
    graph = graph.pruned()
    names = [name for node in graph.nodes for name in node.outputs if name]
    results = zip(probes, run_each(graph, probes, names), strict=True)
    runs = [{**graph.weights, **graph.constants, **inputs, **values} for inputs, values in results]
    rewriter = _Rewriter(graph, runs)
    for node in graph.nodes:
        rewriter.add(node)
    ends = [
        Node("Identity", (rewriter.same_as[name],), (name,))
        for name in graph.outputs
        if name in rewriter.same_as
    ]
    lean = replace(graph, nodes=(*rewriter.nodes, *ends), constants=rewriter.constants).pruned()
    return lean if lean.opset == OPSET else _from_opset_18(lean)


class _Rewriter:
    def __init__(self, graph: Graph, runs: Sequence[Arrays]) -> None:
        self.nodes: list[Node] = []
        self.constants = dict(graph.constants)
        self.same_as: dict[str, str] = {}
        self._runs = runs
        self._data_free = {"", *graph.constants}  # these depend on the batch size at most
        self._reshaped_from: dict[str, str] = {}
        self._splits: dict[str, Node] = {}

    def add(self, node: Node) -> None:
        node = replace(node, inputs=tuple(self.same_as.get(name, name) for name in node.inputs))
        outputs = [name for name in node.outputs if name]
        if node.op == "SplitToSequence":
            self._splits[outputs[0]] = node
            self.nodes.append(node)
            return
        if node.op == "SequenceAt" and node.inputs[0] in self._splits and node.inputs[1] in self.constants:
            node = self._as_slice(node)
        if node.op in ("Shape", "Size") or self._data_free.issuperset(node.inputs):
            self._data_free.update(outputs)
            if all(np.array_equal(first, second) for first, second in map(self._values, outputs)):
                self.constants.update((name, self._values(name)[0]) for name in outputs)
                return
        source = self._passed_on(node)
        if source is None or not self._add_view(self._reshaped_from.get(source, source), outputs[0]):
            self.nodes.append(self._with_fixed_shape(node))

    def _values(self, name: str) -> list[Array]:
        return [values[name] for values in self._runs]

    def _as_slice(self, node: Node) -> Node:
        """torch writes `chunk`, `split` and `unbind` as a list of tensors, and picks from it."""
        split, name = self._splits[node.inputs[0]], node.outputs[0]
        whole, axis = split.inputs[0], split.attributes.get("axis", 0)
        pieces, index = self._values(node.inputs[0])[0], self.constants[node.inputs[1]].item()
        if pieces[0].ndim < self._values(whole)[0].ndim:
            return Node("Gather", (whole, node.inputs[1]), node.outputs, {"axis": axis})
        start = sum(piece.shape[axis] for piece in pieces[:index])
        bounds = {
            f"{name}/start": start,
            f"{name}/end": start + pieces[index].shape[axis],
            f"{name}/axis": axis,
        }
        self.constants.update((key, int64s([bound])) for key, bound in bounds.items())
        self._data_free.update(bounds)
        return Node("Slice", (whole, *bounds), node.outputs)

    def _passed_on(self, node: Node) -> str | None:
        """The input whose numbers the node's only output holds, in the same order."""
        source, *settings = node.inputs or ("",)
        if node.op == "Where" and source in self._data_free:
            choices = np.concatenate([mask.ravel() for mask in self._values(source)])
            source, settings = node.inputs[1 if choices.all() else 2], []
            keeps_order = choices.all() or not choices.any()
        elif node.op == "Transpose":
            shape = self._values(source)[0].shape
            moved = [axis for axis in node.attributes.get("perm", range(len(shape))[::-1]) if shape[axis] > 1]
            keeps_order = moved == sorted(moved)
        elif node.op == "Gather":
            keeps_order = self._values(source)[0].shape[node.attributes.get("axis", 0)] == 1
        elif node.op == "Slice":
            keeps_order = all(
                name in self.constants and (self.constants[name] > 0).all() for name in settings[3:] if name
            )
        else:
            keeps_order = node.op in _KEEP_ORDER
        if not keeps_order or len(node.outputs) != 1 or not self._data_free.issuperset(settings):
            return None
        pairs = zip(self._values(source), self._values(node.outputs[0]), strict=True)
        return source if all((a.size, a.dtype) == (b.size, b.dtype) for a, b in pairs) else None

    def _add_view(self, source: str, name: str) -> bool:
        if [a.shape for a in self._values(source)] == [a.shape for a in self._values(name)]:
            self.same_as[name] = source
        elif shape := self._shape_constant(name):
            self.nodes.append(Node("Reshape", (source, shape), (name,)))
            self._reshaped_from[name] = source
        return name in self.same_as or name in self._reshaped_from

    def _shape_constant(self, name: str) -> str | None:
        """The value's shape with -1 for the axis that grows with the batch; None if several do."""
        first, second = (array.shape for array in self._values(name))
        shape = [m if m == n else -1 for m, n in zip(first, second, strict=True)]
        if shape.count(-1) > 1 or 0 in shape:
            return None
        self.constants[f"{name}/shape"] = int64s(shape)
        return f"{name}/shape"

    def _with_fixed_shape(self, node: Node) -> Node:
        """An expansion that leaves the batch axis alone need not know its size."""
        if node.op == "Expand" and node.inputs[1] in self._data_free - self.constants.keys():
            before, after = (
                [array.shape for array in self._values(name)] for name in (node.inputs[0], *node.outputs)
            )
            shape = int64s([m if m == n else 1 for m, n in zip(*after, strict=True)])
            if [np.broadcast_shapes(old, tuple(shape)) for old in before] == after:
                self.constants[f"{node.outputs[0]}/shape"] = shape
                return replace(node, inputs=(node.inputs[0], f"{node.outputs[0]}/shape"))
        return node


def _from_opset_18(graph: Graph) -> Graph:
    """torch exports nothing older, and a step graph is joined with others of opset 17."""
    nodes = []
    for node in graph.nodes:
        inputs, attributes = node.inputs, dict(node.attributes)
        if node.op.startswith("Reduce") and node.op != "ReduceSum":
            attributes.pop("noop_with_empty_axes", None)
            if len(inputs) > 1 and inputs[1]:
                attributes["axes"] = graph.constants[inputs[1]].ravel().tolist()
            inputs = inputs[:1]
        for newer in {"Split": ["num_outputs"], "Resize": ["antialias", "keep_aspect_ratio_policy"]}.get(
            node.op, ()
        ):
            attributes.pop(newer, None)
        nodes.append(Node(node.op, inputs, node.outputs, attributes))
    return replace(graph, nodes=tuple(nodes), opset=OPSET).pruned()
