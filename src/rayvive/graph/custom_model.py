"""The contract by which `networks/` asks `capture/` for a user's model, without importing it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from rayvive.graph.model import Array, StepGraph
from rayvive.graph.policy_spec import Preprocessing
from rayvive.spaces import Space


@dataclass(frozen=True, eq=False)
class ModelRequest:
    """What the old release would have constructed the user's class with.

    `model_config` has the release's defaults filled in. `weights` are the candidates, in saved order; with
    `weights_are_named` false, the class's own start at the first. `role` says what the graph's `logits` are:

    - `policy`: the model's output, with its value function where it has one.
    - `encoder`: the model's output, for an algorithm's own heads; no value.
    - `lstm_input`: what `use_lstm` or `use_attention` read: a ModelV1's last layer, or the output of a
      ModelV2 built with `num_outputs=None`; no value.
    """

    policy_id: str
    model_name: str
    release: tuple[int, int, int]
    framework: Literal["tf", "torch"]
    observation_space: Space
    action_space: Space
    preprocessing: Preprocessing
    num_outputs: int | None
    model_config: Mapping[str, Any]
    weights: Mapping[str, Array]
    weights_are_named: bool = True
    role: Literal["policy", "encoder", "lstm_input"] = "policy"


@dataclass(frozen=True, eq=False)
class CapturedModel:
    """`claimed` names every saved weight that the class owns, read by the graph or not."""

    graph: StepGraph
    claimed: frozenset[str]
    class_name: str
    is_model_v1: bool = False


class ModelSource(Protocol):
    """A user's model file, or the classes that a script registered."""

    def provides(self, model_name: str) -> bool:
        """Whether it has the class that a config's `custom_model` names."""

    def capture(self, request: ModelRequest) -> CapturedModel: ...
