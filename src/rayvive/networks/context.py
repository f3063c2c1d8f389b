"""What a network is written against, and what it hands back."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rayvive.checkpoint.releases import Behaviour
from rayvive.checkpoint.saved import SavedPolicy
from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.custom_model import ModelSource
from rayvive.graph.model import OBS, PREV_ACTION, PREV_REWARD
from rayvive.graph.policy_spec import ActionRule, PixelPreprocessing, Preprocessing
from rayvive.graph.preprocessing import input_shape
from rayvive.networks.layers import Framework, Layers, Tensor
from rayvive.networks.settings import Settings
from rayvive.networks.weights import WeightStore
from rayvive.spaces import Box, MultiDiscrete, Space, leaves, vector_size

ATARI_SCREEN = (210, 160, 3)
ATARI_RAM = (128,)


@dataclass(frozen=True)
class Model:
    """What RLlib's catalog built. `last_layer` is what a ModelV1 gave its LSTM and value head."""

    output: Tensor
    value: Tensor | None
    description: str
    next_state: tuple[str, ...] = ()
    last_layer: Tensor | None = None


@dataclass(frozen=True)
class Network:
    """A whole policy network, as an algorithm's family hands it back."""

    logits: Tensor
    value: Tensor | None
    action_rule: ActionRule
    description: str
    next_state: tuple[str, ...] = ()


class Context:
    """One attempt to build `saved` as one algorithm on one release."""

    def __init__(
        self,
        saved: SavedPolicy,
        algorithm: str,
        release: Behaviour,
        framework: Framework,
        models: ModelSource | None,
    ) -> None:
        self.saved = saved
        self.algorithm = algorithm
        self.release = release
        self.framework = framework
        self.models = models
        self.where = where(saved)
        self.config = Settings(saved.config, self.where)
        self.builder = GraphBuilder()
        self.weights = WeightStore(saved, self.builder, has_policy_scope=framework == "tf")
        self.layers = Layers(self.builder, self.weights, framework)
        self.notes: list[str] = []
        self.observation_space, self.action_space = required_spaces(saved)

    def model_settings(self, section: str = "model") -> Settings:
        """A model section of the config, over the release's defaults."""
        return self.config.section(section).with_defaults(self.release.model_defaults)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        """Only the rules that touch this observation space, so that releases which agree compare equal."""
        parts = [leaf for _, leaf in leaves(self.observation_space)]
        shapes = {leaf.shape for leaf in parts if isinstance(leaf, Box)}
        rules: dict[str, Any] = {}
        if any(isinstance(leaf, MultiDiscrete) for leaf in parts):
            rules["one_hot_multi_discrete"] = self.release.one_hot_multi_discrete
        if self.uses_preprocessor and ATARI_RAM in shapes:
            rules["ram_scaling"] = self.release.ram_scaling
        if self.uses_preprocessor and ATARI_SCREEN in shapes and self.release.resizes_atari_screens:
            model = self.model_settings()
            rules["pixels"] = PixelPreprocessing(
                model.integer("dim"), model.flag("grayscale"), model.flag("zero_mean")
            )
        return Preprocessing(**rules)

    @property
    def uses_preprocessor(self) -> bool:
        return not self.config.flag("_disable_preprocessor_api")

    @cached_property
    def obs_shape(self) -> tuple[int, ...]:
        """The preprocessed observation's shape, as the old model saw it."""
        return tuple(input_shape(self.observation_space, self.preprocessing))

    @cached_property
    def obs(self) -> Tensor:
        """The network's input, flat."""
        size = math.prod(self.obs_shape)
        return Tensor(self.builder.input(OBS, (size,)), (size,))

    @cached_property
    def prev_action(self) -> Tensor:
        """The previous action's raw vector: a Discrete is its index."""
        size = vector_size(self.action_space)
        return Tensor(self.builder.input(PREV_ACTION, (size,)), (size,))

    @cached_property
    def prev_reward(self) -> Tensor:
        """The previous reward, as a column."""
        return Tensor(self.builder.reshape(self.builder.input(PREV_REWARD, ()), [-1, 1]), (1,))

    def refuse(self, what: str) -> RayviveError:
        """`what` completes "the policy uses ...", for something that we do not reproduce."""
        return RayviveError(
            f"{self.where} uses {what}, which rayvive does not reproduce. Run this agent on the Ray release "
            f"that saved it ({self.saved.release})."
        )


Family = Callable[[Context], Network]


def where(saved: SavedPolicy) -> str:
    return f"{saved.path}: policy {saved.policy_id!r}"


def required_spaces(saved: SavedPolicy) -> tuple[Space, Space]:
    if saved.observation_space is not None and saved.action_space is not None:
        return saved.observation_space, saved.action_space
    examples = {"observation": ("Box(-np.inf, np.inf, (8,))", "Box(8,)"), "action": ("Discrete(4)",) * 2}
    missing = [kind for kind in examples if getattr(saved, f"{kind}_space") is None]
    python = ", ".join(f"{kind}_space=gymnasium.spaces.{examples[kind][0]}" for kind in missing)
    flags = " ".join(f"--{kind}-space '{examples[kind][1]}'" for kind in missing)
    raise MissingInformation(
        f"{where(saved)}: no file gives its {' and '.join(missing)} space. Pass what the environment has, "
        f"in the form {python} (on the command line, {flags}), or the environment itself as env= (--env)."
    )
