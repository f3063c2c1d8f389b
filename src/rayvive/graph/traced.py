"""A user's preprocessor or action distribution, as a small graph of its own."""

from __future__ import annotations

import base64
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from rayvive.errors import RayviveError
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.model import LOGITS, OBS, Graph
from rayvive.graph.onnx_io import from_onnx

PREPROCESSED = "preprocessed"
NOISE = "noise"
GREEDY = "greedy"
SAMPLED = "sampled"


@dataclass(frozen=True)
class Traced:
    """The traced class `name`. It is held as ONNX bytes, so that it compares and hashes by value.

    | Class | Inputs | Outputs | `shape` is that of |
    |---|---|---|---|
    | preprocessor | `obs`: the raw vector | `preprocessed`, flat | what the model was given |
    | distribution | `logits`; `noise`, uniform in (0, 1) | `greedy`, `sampled`: raw vectors | the logits |

    A preprocessor's ports are float64, or float32 if it was stored in format 2; a distribution's are float32.
    A distribution whose sampling could not be traced has neither `noise` nor `sampled`.
    """

    name: str
    shape: tuple[int, ...]
    onnx: bytes = field(repr=False)

    @cached_property
    def graph(self) -> Graph:
        """The graph that `onnx` holds."""
        return from_onnx(self.onnx)

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON values, with the ONNX bytes in base64."""
        return {"name": self.name, "shape": self.shape, "onnx": base64.b64encode(self.onnx).decode()}

    @classmethod
    def from_json(cls, name: str, shape: list[int], onnx: str) -> Self:
        """Rebuild an instance from the fields that `to_json` gave."""
        return cls(str(name), tuple(map(int, shape)), base64.b64decode(onnx))

    def add_preprocessing(self, builder: GraphBuilder, raw_vector: str, dtype: str) -> str:
        """Add a traced preprocessor's nodes, and return the flat network input in `dtype`."""
        outputs = builder.inline(self.graph, {OBS: builder.cast(raw_vector, self.graph.inputs[OBS].dtype)})
        return builder.cast(outputs[PREPROCESSED], dtype)

    def noise_size(self) -> int:
        """Return how many uniform numbers one sample needs. Raises `RayviveError` if it cannot sample."""
        if SAMPLED not in self.graph.outputs:
            raise RayviveError(
                f"The action distribution {self.name} draws its samples in a way that could not be traced, "
                "so this policy acts greedily only. Leave out explore=, seed= and --sample."
            )
        return self.graph.inputs[NOISE].shape[0]

    def action_graph(self, samples: bool) -> Graph:
        """Return a graph from `logits`, and `noise` if it `samples`, to the action's raw vector."""
        builder = GraphBuilder()
        noise = builder.input(NOISE, (self.noise_size(),)) if samples else None
        action = self.add_action(builder, builder.input(LOGITS, self.shape), noise)
        builder.output("action", action, self.graph.outputs[GREEDY].shape)
        return builder.graph()

    def add_action(self, builder: GraphBuilder, logits: str, noise: str | None) -> str:
        """Add a traced distribution's nodes, and return the raw action: the greedy one without `noise`."""
        wanted = GREEDY if noise is None else SAMPLED
        return builder.inline(self.graph.pruned([wanted]), {LOGITS: logits, NOISE: noise or ""})[wanted]
