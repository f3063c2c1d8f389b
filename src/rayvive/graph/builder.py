"""Write graphs node by node. A value is passed by its name; an array or number becomes a constant."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rayvive.graph.model import (
    LOGITS,
    OBS,
    OPSET,
    VALUE,
    Array,
    Graph,
    Node,
    Port,
    StepGraph,
    state_in,
    state_out,
)

Operand = str | Array | float

_TO_THE_END = np.iinfo(np.int64).max


class GraphBuilder:
    """Collects nodes in execution order, and makes a graph of them.

    With a `prefix` of its own, its `nodes` and `constants` can be added to a finished graph.
    """

    def __init__(self, opset: int = OPSET, prefix: str = "") -> None:
        self._opset, self._prefix = opset, prefix
        self.nodes: list[Node] = []
        self._inputs: dict[str, Port] = {}
        self._outputs: dict[str, Port] = {}
        self._weights: dict[str, Array] = {}
        self.constants: dict[str, Array] = {}
        self._initial_state: list[Array] = []
        self._memory_states: list[int] = []
        self._names_made = 0

    def _fresh(self, hint: str) -> str:
        self._names_made += 1
        return f"{self._prefix}{hint}#{self._names_made}"

    def input(self, name: str, shape: Sequence[int], dtype: str = "float32") -> str:
        """Declare an input and return its name. `shape` leaves out the batch axis."""
        self._inputs[name] = Port(tuple(shape), dtype)
        return name

    def output(self, name: str, value: str, shape: Sequence[int], dtype: str = "float32") -> None:
        """Declare `value` as the output `name`. `shape` leaves out the batch axis."""
        self.nodes.append(Node("Identity", (value,), (name,)))
        self._outputs[name] = Port(tuple(shape), dtype)

    def weight(self, name: str, array: Array) -> str:
        """Add a trainable array under the checkpoint's name for it, and return that name."""
        self._weights[name] = np.asarray(array, dtype=np.float32)
        return name

    def constant(self, array: Array | float) -> str:
        """Add a constant and return its name. A Python number becomes float32."""
        name = self._fresh("constant")
        is_numpy = isinstance(array, np.ndarray | np.generic)
        self.constants[name] = np.asarray(array, dtype=None if is_numpy else np.float32)
        return name

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        """Add a node of the ONNX operator `kind`, and return the name of its one output."""
        return self.multi_op(kind, 1, *operands, **attributes)[0]

    def multi_op(self, kind: str, count: int, *operands: Operand, **attributes: Any) -> tuple[str, ...]:
        """Add a node with `count` outputs, and return their names."""
        inputs = tuple(x if isinstance(x, str) else self.constant(x) for x in operands)
        outputs = tuple(self._fresh(kind) for _ in range(count))
        self.nodes.append(Node(kind, inputs, outputs, attributes))
        return outputs

    def reshape(self, value: str, shape: Sequence[int]) -> str:
        """Reshape a value. `shape` includes the batch axis, as -1."""
        return self.op("Reshape", value, int64s(shape))

    def concat(self, values: Sequence[str], axis: int = 1) -> str:
        """Concatenate values along `axis`."""
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def split(self, value: str, sizes: Sequence[int], axis: int = 1) -> tuple[str, ...]:
        """Split a value along `axis` into pieces of the given sizes."""
        if len(sizes) == 1:
            return (value,)
        return self.multi_op("Split", len(sizes), value, int64s(sizes), axis=axis)

    def slice(self, value: str, start: int, stop: int | None = None, axis: int = 1) -> str:
        """Take the entries from `start` up to `stop` along `axis`."""
        stop = _TO_THE_END if stop is None else stop
        return self.op("Slice", value, int64s([start]), int64s([stop]), int64s([axis]))

    def cast(self, value: str, dtype: str) -> str:
        """Cast a value to a NumPy dtype, given by name."""
        return self.op("Cast", value, to=ONNX_TYPES[dtype])

    def inline(self, graph: Graph, inputs: Mapping[str, str]) -> dict[str, str]:
        """Copy `graph` in, fed by `inputs`; returns the value of each output. Weights keep their names."""
        self._opset = max(self._opset, graph.opset)
        names = {"": "", **inputs}
        names.update({name: self.weight(name, array) for name, array in graph.weights.items()})
        names.update({name: self.constant(array) for name, array in graph.constants.items()})
        for node in graph.nodes:
            names.update({name: self._fresh(node.op) for name in node.outputs if name})
            self.nodes.append(node.renamed(names))
        return {name: names[name] for name in graph.outputs}

    def end_with(self, graph: Graph, inputs: Mapping[str, str]) -> None:
        """Copy `graph` in, fed by `inputs`, and declare its outputs as this graph's."""
        for name, value in self.inline(graph, inputs).items():
            self.output(name, value, graph.outputs[name].shape)

    def state(self, initial: Array, is_memory: bool = False) -> str:
        """Declare the next state input. States are numbered in the order of these calls."""
        index = len(self._initial_state)
        self._initial_state.append(np.asarray(initial, dtype=np.float32))
        if is_memory:
            self._memory_states.append(index)
        return self.input(state_in(index), initial.shape)

    def graph(self) -> Graph:
        """Return the finished graph, without the nodes that no output depends on."""
        parts = (self._inputs, self._outputs, self._weights, self.constants)
        return Graph(tuple(self.nodes), *parts, opset=self._opset).pruned()

    def step_graph(
        self, logits: str, logits_size: int, value: str | None = None, next_state: Sequence[str] = ()
    ) -> StepGraph:
        """Finish a step graph. `value` may be [batch] or [batch, 1]. What no output reads is dropped."""
        self.output(LOGITS, logits, (logits_size,))
        if value is not None:
            self.output(VALUE, self.reshape(value, [-1]), ())
        for index, (state, initial) in enumerate(zip(next_state, self._initial_state, strict=True)):
            self.output(state_out(index), state, initial.shape)
        graph = self.graph()
        read = {name for node in graph.nodes for name in node.inputs}
        always = {OBS, *(state_in(index) for index in range(len(next_state)))}
        inputs = {name: port for name, port in graph.inputs.items() if name in read or name in always}
        return StepGraph(
            graph.nodes,
            inputs,
            graph.outputs,
            graph.weights,
            graph.constants,
            graph.opset,
            tuple(self._initial_state),
            tuple(self._memory_states),
        )


def int64s(values: Sequence[int]) -> Array:
    """Return an int64 array, as ONNX takes shapes and indices."""
    return np.array(values, dtype=np.int64)


# ONNX's number for each element type.
ONNX_TYPES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
}
