"""ONNX graphs as plain data."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = Mapping[str, Array]

OPSET = 17

OBS = "obs"
PREV_ACTION = "prev_action"
PREV_REWARD = "prev_reward"
LOGITS = "logits"
VALUE = "value"


def state_in(index: int) -> str:
    """Return the name of the input that takes recurrent state number `index`."""
    return f"state_in_{index}"


def state_out(index: int) -> str:
    """Return the name of the output that gives recurrent state number `index`."""
    return f"state_out_{index}"


@dataclass(frozen=True)
class Node:
    """One operator of ONNX's default domain. Attributes are numbers, text, lists of those, or arrays."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def renamed(self, names: Mapping[str, str]) -> Node:
        """Return this node with the values that `names` lists under their new names."""
        inputs, outputs = (tuple(names.get(n, n) for n in each) for each in (self.inputs, self.outputs))
        return Node(self.op, inputs, outputs, self.attributes)


def needed_nodes(nodes: Sequence[Node], wanted: Iterable[str], given: Container[str] = ()) -> list[Node]:
    """Return the nodes that compute `wanted` from `given`, in running order."""
    missing, kept = {name for name in wanted if name not in given}, []
    for node in reversed(nodes):
        if missing.intersection(node.outputs):
            kept.append(node)
            missing.update(name for name in node.inputs if name and name not in given)
    return kept[::-1]


@dataclass(frozen=True)
class Port:
    """An input or output. `shape` leaves out the batch axis, which comes first and is dynamic."""

    shape: tuple[int, ...]
    dtype: str = "float32"


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in running order, with no loops or branches.

    `weights` are trainable, and have the checkpoint's names and shapes. `constants` are all other arrays.
    """

    nodes: tuple[Node, ...]
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    weights: Mapping[str, Array]
    constants: Mapping[str, Array]
    opset: int = OPSET

    def pruned(self, outputs: Iterable[str] | None = None) -> Self:
        """Return the graph with only what `outputs` (by default, all) depend on. Every input stays."""
        kept = {name: self.outputs[name] for name in (self.outputs if outputs is None else outputs)}
        nodes = needed_nodes(self.nodes, kept)
        needed = set(kept).union(*(node.inputs for node in nodes))
        return replace(
            self,
            nodes=tuple(nodes),
            outputs=kept,
            weights={name: array for name, array in self.weights.items() if name in needed},
            constants={name: array for name, array in self.constants.items() if name in needed},
        )


AnyGraph = TypeVar("AnyGraph", bound=Graph)


@dataclass(frozen=True, eq=False)
class StepGraph(Graph):
    """One step of a policy's network. Every port is float32.

    | Port | Shape after the batch axis | Present |
    |---|---|---|
    | `obs` | (n,): preprocessed, filtered, flattened row-major | always |
    | `prev_action` | (a,): the action's raw vector, a Discrete as its index | if the network reads it |
    | `prev_reward` | () | if the network reads it |
    | `state_in_i`, `state_out_i` | that of `initial_state[i]` | in the old model's order |
    | `logits` | (l,) | always |
    | `value` | () | if the policy has a value function |

    `memory_states` are the states that hold a window of past rows, the newest last: the graph shifts
    the window itself, where the old API returned only the new row.
    """

    initial_state: tuple[Array, ...] = ()
    memory_states: tuple[int, ...] = ()
