"""The state of one attempt to build a policy, and the types that network builders return."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rayvive.checkpoint.saved import SavedPolicy
from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.custom_model import TENSORFLOW_VERSION, ModelSource
from rayvive.graph.model import OBS, PREV_ACTION, PREV_REWARD, StepGraph
from rayvive.graph.pixels import CROPPED_SIDE
from rayvive.graph.policy_spec import ActionRule, ObservationFilter, PixelPreprocessing, Preprocessing
from rayvive.graph.preprocessing import ATARI_RAM, ATARI_SCREEN, input_shape
from rayvive.graph.traced import Traced
from rayvive.networks.layers import Framework, Layers, Tensor
from rayvive.networks.settings import Settings, ask_for_setting
from rayvive.networks.weights import WeightStore
from rayvive.releases.algorithms import ALGORITHMS
from rayvive.releases.behaviour import RAM_SCALING, Behaviour
from rayvive.releases.history import MODEL_DEFAULTS, dotted, stack_advice
from rayvive.spaces import (
    Box,
    Leaf,
    MultiBinary,
    MultiDiscrete,
    Space,
    has_dict,
    innermost,
    sort_keys,
    vector_size,
)

IMAGE_LIBRARY = "image_library"  # our own setting, since Ray did not save it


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
    """A whole policy network. `finish` edits its graph once that holds the saved weights."""

    logits: Tensor
    value: Tensor | None
    action_rule: ActionRule
    description: str
    next_state: tuple[str, ...] = ()
    finish: Callable[[StepGraph], StepGraph] = lambda graph: graph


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
        self.config = Settings(saved.config, self.where).with_defaults(ALGORITHMS[algorithm].defaults)
        self.builder = GraphBuilder()
        self.weights = WeightStore(saved, self.builder, has_policy_scope=framework == "tf")
        self.layers = Layers(self.builder, self.weights, framework)
        self.notes: list[str] = []
        self.questions: list[MissingInformation] = []
        self.observation_space, self.action_space = required_spaces(saved)
        if (in_order := sort_keys(self.action_space)) != self.action_space:
            if not release.sorts_dict_members:
                raise self.refuse("a Dict action space whose keys are not in sorted order")
            self.action_space = in_order
        self.custom_preprocessor: Traced | None = None

    def model_settings(self, section: str = "model") -> Settings:
        """Return a model section of the config, with the defaults filled in."""
        return self.config.section(section).with_defaults(MODEL_DEFAULTS)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        """The preprocessing.

        It has only the rules that affect this space, so that releases compare equal.
        """
        if self.custom_preprocessor:
            return Preprocessing(traced=self.custom_preprocessor, dict_order="by_name")
        parts = list(innermost(self.observation_space))
        rules: dict[str, Any] = {}
        if has_dict(self.observation_space):
            rules["dict_order"] = "by_position" if self.uses_preprocessor else "by_name"
        if any(isinstance(leaf, MultiDiscrete) for leaf in parts):
            rules["one_hot_multi_discrete"] = self.release.one_hot_multi_discrete
        ram, screens = ([leaf for leaf in parts if leaf.shape == s] for s in (ATARI_RAM, ATARI_SCREEN))
        if ram and self.uses_preprocessor:
            rules["ram_scaling"] = RAM_SCALING
            rules["ram_wraps"] = any(leaf.dtype.name == "uint8" for leaf in ram) and self.release.ram_wraps
        if screens and self.uses_preprocessor:
            rules["pixels"] = self._pixel_rule(screens)
        return Preprocessing(**rules)

    def _pixel_rule(self, screens: Sequence[Leaf]) -> PixelPreprocessing:
        model = self.model_settings()
        if is_wrapped_atari(self.config):
            shape = (model.integer("dim"), model.integer("dim"), 4 if model.flag("framestack") else 1)
            raise MissingInformation(
                f"{self.where} saw its Atari game through RLlib's DeepMind wrappers, not as screens of shape "
                f"{ATARI_SCREEN}. Wrap the environment likewise (docs/releases.md), and pass "
                f"--observation-space 'Box(0, 255, {shape}, uint8)'.",
                needs=["observation_space"],
            )
        if any(screen.dtype.name != "uint8" for screen in screens):
            raise MissingInformation(
                f"{self.where}: RLlib resized observations of shape {ATARI_SCREEN}, which we reproduce for "
                "uint8 only. If they were that, pass observation_space=gymnasium.spaces.Box(0, 255, "
                f"{ATARI_SCREEN}, 'uint8') (--observation-space 'Box(0, 255, {ATARI_SCREEN}, uint8)').",
                needs=["observation_space"],
            )
        if model.flag("channel_major"):
            raise self.refuse(model.show("channel_major"))
        if model.integer("dim") > CROPPED_SIDE:
            raise self.refuse(f"{model.show('dim')} to enlarge its screen")
        if self.release.may_resize_with_skimage:
            self._require_opencv()
        flags = model.flag("grayscale"), model.flag("zero_mean")
        return PixelPreprocessing(model.integer("dim"), *flags, area=self.release.area_resize)

    def _require_opencv(self) -> None:
        if self.config.get(IMAGE_LIBRARY) is None:
            self.ask(
                IMAGE_LIBRARY,
                "had its screens resized by OpenCV if that was installed, and otherwise by scikit-image, "
                "which gave other numbers. No file says which",
                "opencv",
                "scikit-image",
            )
        elif self.config.is_text(IMAGE_LIBRARY, "scikit-image"):
            raise self.refuse("screens resized by scikit-image")
        elif not self.config.is_text(IMAGE_LIBRARY, "opencv"):
            raise self.config.invalid(IMAGE_LIBRARY, '"opencv" or "scikit-image"')

    @cached_property
    def filter(self) -> ObservationFilter | None:
        """The filter between the preprocessor and the network."""
        saved, space = self.saved.filter, self.observation_space
        if saved is None:
            return None
        is_integer = isinstance(space, Box | MultiBinary) and space.dtype.kind != "f"
        if saved.keeps_dtype and is_integer and self.preprocessing == Preprocessing():
            raise self.refuse(f"a MeanStdFilter whose result was cut back to the integers of {space}")
        return ObservationFilter.from_statistics(saved)

    @cached_property
    def tensorflow_version(self) -> int | None:
        """1 or 2 where the config says it, at its top level or under `model`."""
        stated: set[int] = set()
        for settings in (self.config, self.config.section("model")):
            if TENSORFLOW_VERSION in settings and (version := settings.get(TENSORFLOW_VERSION)) is not None:
                major = str(version).partition(".")[0] if isinstance(version, str | float) else version
                if major not in (1, 2, "1", "2") or (stated and int(major) not in stated):
                    raise settings.invalid(TENSORFLOW_VERSION, "1 or 2, and the same wherever it is given")
                stated.add(int(major))
        if str(self.saved.config.get("framework")) == "tf2":
            if 1 in stated:
                raise self.config.invalid(TENSORFLOW_VERSION, '2, since its framework is "tf2"')
            return 2
        return min(stated, default=None)

    @property
    def model_space(self) -> Space:
        """The space by which the catalog chose a network."""
        return Box(shape=self.obs_shape) if self.custom_preprocessor else self.observation_space

    @property
    def uses_connectors(self) -> bool:
        """Whether connectors stood between the environment and the policy."""
        return (
            self.config.get("enable_connectors") is True and ALGORITHMS[self.algorithm].family != "evolution"
        )

    @property
    def uses_preprocessor(self) -> bool:
        """Whether RLlib flattened observations before the model saw them."""
        if self.config.get("preprocessor_pref", "") is None and self.release.no_preference_skips_preprocessor:
            return False
        by_default = self.algorithm == "PG" and self.release.pg_skips_preprocessor
        return not self.config.flag("_disable_preprocessor_api", by_default)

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

    def ask(self, key: str, problem: str, *choices: object) -> None:
        """Ask for the setting `key` if this attempt fits the weights. Until then any value will do."""
        self.questions.append(ask_for_setting(key, f"{self.where} {problem}", choices))

    def refuse(self, what: str) -> RayviveError:
        """Return the error for something that we do not reproduce. `what` completes "the policy uses"."""
        return not_reproduced(self.saved, what)


def is_wrapped_atari(config: Settings) -> bool:
    """Return whether RLlib put its DeepMind wrappers around the config's environment."""
    env = config.values.get("env")
    is_named = isinstance(env, str) and re.search(r"^ALE/|(NoFrameskip|Deterministic)-v\d$", env[:200])
    is_atari = config.values.get("_is_atari", config.values.get("is_atari")) is True or bool(is_named)
    return (
        is_atari and "-ram" not in str(env) and str(config.get("preprocessor_pref", "deepmind")) == "deepmind"
    )


def where(saved: SavedPolicy) -> str:
    """Name the checkpoint and the policy, for the start of a message."""
    return f"{saved.path}: policy {saved.policy_id!r}"


def not_reproduced(saved: SavedPolicy, what: str) -> RayviveError:
    """Return the error that refuses `what` and points to the real Ray."""
    return RayviveError(
        f"{where(saved)} uses {what}, which rayvive does not reproduce. "
        + stack_advice(dotted(saved.release.latest))
    )


def required_spaces(saved: SavedPolicy) -> tuple[Space, Space]:
    """Return the observation and action space, or ask for those that are unknown."""
    if saved.observation_space is not None and saved.action_space is not None:
        return saved.observation_space, saved.action_space
    missing = [kind for kind in ("observation", "action") if getattr(saved, f"{kind}_space") is None]
    hints = " and ".join(f"{kind}_space= (--{kind}-space SPACE)" for kind in missing)
    raise MissingInformation(
        f"{where(saved)}: no file gives its {' and '.join(missing)} space. Pass {hints}, "
        "or the environment as env= (--env).",
        needs=[f"{kind}_space" for kind in missing],
    )
