"""The interface through which `networks` asks `tracing` for a user's model, without importing it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from rayvive.errors import MissingInformation
from rayvive.graph.model import Array, StepGraph
from rayvive.graph.policy_spec import Preprocessing
from rayvive.graph.traced import Traced
from rayvive.releases.history import Version
from rayvive.spaces import Space

TENSORFLOW_VERSION = "tensorflow_version"  # our own setting, since Ray did not save it

Role = Literal["policy", "encoder", "lstm_input"]
Part = Literal["custom_preprocessor", "custom_action_dist"]


class ModelNotFound(MissingInformation):
    """The source has no class for this policy, or several. The message says what it has."""

    def __init__(self, message: str, *, needs: Iterable[str] = ("model_file",)) -> None:
        super().__init__(message, needs=needs)


@dataclass(frozen=True, eq=False)
class ModelRequest:
    """The arguments with which the old release constructed a user's model class.

    `model_name` is the config's `custom_model` as text, or empty where no config names one. Where the files
    leave the release open, it lies between `release` and `latest_release`. `model_config` has the defaults
    filled in. `weights` are the candidates, in saved order; with `weights_are_named` false, the class's own
    start at the first. `tensorflow_version` and `observation_dicts` are the user's answers, if any.
    `role` says what the graph's `logits` are:

    - `policy`: the model's output, with its value function where it has one.
    - `encoder`: the model's output, for an algorithm's own heads; no value.
    - `lstm_input`: what `use_lstm` or `use_attention` read: the output of a ModelV2, with no value, or a
      ModelV1's last layer, with the value of its separate value network if it has one. `num_outputs` is
      still the policy's number of logits.
    """

    policy_id: str
    model_name: str
    release: Version
    framework: Literal["tf", "torch"]
    observation_space: Space
    action_space: Space
    preprocessing: Preprocessing
    num_outputs: int | None
    model_config: Mapping[str, Any]
    weights: Mapping[str, Array]
    weights_are_named: bool = True
    role: Role = "policy"
    latest_release: Version | None = None
    tensorflow_version: int | None = None
    observation_dicts: Any = None


@dataclass(frozen=True, eq=False)
class ModuleRequest:
    """The arguments with which the new API stack constructed a user's `TorchRLModule` or catalog.

    The classes are dotted names, and either may be RLlib's own. `observation_space` is the one after the
    connectors. The graph's `obs` is its raw vector, and the states are the leaves of `get_initial_state()`,
    dicts by sorted key. `weights` is the module's state dict.
    """

    policy_id: str
    release: Version
    module_class: str
    catalog_class: str | None
    observation_space: Space
    action_space: Space
    model_config: Mapping[str, Any]
    weights: Mapping[str, Array]
    inference_only: bool = False
    latest_release: Version | None = None


@dataclass(frozen=True, eq=False)
class CapturedModel:
    """A user's model, traced into a step graph.

    `claimed` names every saved weight that the class owns, read by the graph or not.

    `role` is `policy` in answer to `lstm_input` where that release did not wrap such a class.
    `distribution` is set where a module of the new API stack has an action distribution of its own.
    With `has_own_exploration`, its `_forward_exploration` gives other logits than the graph.
    """

    graph: StepGraph
    claimed: frozenset[str]
    class_name: str
    is_model_v1: bool = False
    role: Role = "policy"
    distribution: Traced | None = None
    has_own_exploration: bool = False


class ModelSource(Protocol):
    """A user's model file, or the classes that a script registered."""

    def provides(self, model_name: str) -> bool:
        """Return False if the class is surely absent. True does not promise that `capture` finds it."""

    def capture(self, request: ModelRequest) -> CapturedModel:
        """Trace the requested model, or raise `ModelNotFound`."""

    def capture_module(self, request: ModuleRequest) -> CapturedModel:
        """Trace the requested RLModule, or raise `ModelNotFound`."""

    def capture_part(self, request: ModelRequest, key: Part) -> Traced:
        """Trace the preprocessor or action distribution that `request.model_config[key]` names."""
