"""Everything that defines how one policy acts, as plain data that can be pickled and stored."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.model import Array, StepGraph
from rayvive.graph.traced import Traced
from rayvive.releases.history import Release, parse_release
from rayvive.spaces import Space, has_dict, needs_dict_order, order_as_read

Distribution = Literal["default", "q_values", "deterministic", "squashed_gaussian", "beta", "traced"]
Scaling = Literal["none", "clip", "unsquash"]


@dataclass(frozen=True)
class PixelPreprocessing:
    """What old releases did to a Box of shape (210, 160, 3): crop, resize to `dim`, scale.

    `area` resizes by averaging instead of bilinearly. The screen is uint8, so resizing rounds.
    """

    dim: int
    grayscale: bool
    zero_mean: bool
    area: bool = False


@dataclass(frozen=True)
class Preprocessing:
    """How a release turned an observation into the network's input. A Discrete is always one-hot.

    `ram_scaling` is (offset, divisor), for each Box of shape (128,), which was taken for Atari's RAM.
    With `ram_wraps`, the offset was subtracted in the Box's own dtype, so that uint8 wrapped around.
    `traced` is the user's own preprocessor, in place of all that.

    `dict_order` is `by_name` where the observation space lists its members as the network reads them. It is
    `by_position` where RLlib's preprocessor paired them and `with_dict_order` has not been told what the
    environment returned. It is `unknown` without a Dict, and in the first stored format.
    """

    one_hot_multi_discrete: bool = False
    ram_scaling: tuple[float, float] | None = None
    pixels: PixelPreprocessing | None = None
    ram_wraps: bool = False
    traced: Traced | None = None
    dict_order: Literal["unknown", "by_position", "by_name"] = "unknown"


class FilterStatistics(Protocol):
    """The statistics and settings of a saved MeanStdFilter, under RLlib's names."""

    @property
    def mean(self) -> Array: ...
    @property
    def std(self) -> Array: ...
    @property
    def demean(self) -> bool: ...
    @property
    def destd(self) -> bool: ...
    @property
    def clip(self) -> float | None: ...
    @property
    def epsilon(self) -> float: ...


@dataclass(frozen=True, eq=False)
class ObservationFilter:
    """A frozen MeanStdFilter: clip((x - mean) / divisor), on the flat preprocessed input, in float64."""

    mean: Array
    divisor: Array
    clip: float | None = None

    @classmethod
    def from_statistics(cls, saved: FilterStatistics) -> ObservationFilter:
        """Freeze a saved filter."""
        mean = saved.mean if saved.demean else np.zeros_like(saved.mean)
        return cls(mean, saved.std + saved.epsilon if saved.destd else np.ones_like(saved.std), saved.clip)

    def apply(self, value: ArrayLike) -> Array:
        """Filter in NumPy. The statistics must have the shape of the last axes of `value`."""
        scaled: Array = (np.asarray(value) - self.mean) / self.divisor
        return np.clip(scaled, -self.clip, self.clip) if self.clip else scaled


@dataclass(frozen=True)
class ActionRule:
    """How logits become an action.

    | `distribution` | Logits | Greedy raw action |
    |---|---|---|
    | `default` | for each leaf in order: scores (Discrete, MultiDiscrete, integer Box), or means and then
      log standard deviations (Box) | argmax, or the mean |
    | `q_values` | one for each action | argmax; exploring is uniform with probability `epsilon` |
    | `deterministic` | the action itself | the logits; exploring adds Gaussian `noise_stddev` |
    | `squashed_gaussian` | means, then log standard deviations | tanh(mean), in [-1, 1] |
    | `beta` | both concentrations, before softplus | the mean, in [0, 1] |
    | `traced` | whatever the user's class read | what the graph of `traced` gives |

    `scaling` then makes the environment's action of each Box: `clip` to its bounds, or `unsquash` from
    [-1, 1] to them. `scaled_by_environment` marks releases whose `compute_action` returned the raw action
    and left the scaling to a wrapper. With `clips_first`, the raw action is clipped to the Box's bounds
    before it is unsquashed. `categorical_integer_box` is false where a release treated an integer Box like
    any other. A squashed Gaussian clips its log standard deviations to `log_std_range`; without
    `squashes_greedy`, its greedy action is the bare mean. `unsupported_exploration` names a way of
    exploring that rayvive does not reproduce; such a policy acts greedily only.
    """

    distribution: Distribution = "default"
    scaling: Scaling = "none"
    scaled_by_environment: bool = False
    categorical_integer_box: bool = False
    epsilon: float = 0.0
    noise_stddev: float = 0.0
    log_std_range: tuple[float, float] = (-20.0, 2.0)
    clips_first: bool = False
    traced: Traced | None = None
    squashes_greedy: bool = True
    unsupported_exploration: str | None = None

    def check_can_sample(self) -> None:
        """Raise `RayviveError` if samples would not follow the old distribution."""
        if self.unsupported_exploration:
            raise RayviveError(
                f"This policy explored with {self.unsupported_exploration}, which rayvive does not "
                "reproduce. Act greedily (explore=False), or run it on the real Ray (`rayvive stack`)."
            )


@dataclass(frozen=True)
class Origin:
    """Where a policy came from, as the text that is stored and shown. None means that no file says."""

    release: str | None = None
    algorithm: str | None = None
    framework: str | None = None
    network: str | None = None

    @property
    def release_range(self) -> Release | None:
        """The releases that `release` names, or None if it is unknown."""
        first, _, last = (self.release or "").partition(" to ")
        earliest, latest = parse_release(first), parse_release(last or first)
        return Release(earliest.earliest, latest.latest) if earliest and latest else None

    @property
    def algorithms(self) -> tuple[str, ...]:
        """The algorithms that fit the files, all of which act alike."""
        return tuple(self.algorithm.split(" or ")) if self.algorithm else ()

    @property
    def is_custom(self) -> bool:
        """Whether the network was traced from the user's own model."""
        return (self.network or "").startswith("custom")


@dataclass(frozen=True, eq=False)
class PolicySpec:
    """One policy: observation -> preprocessing -> filter -> step graph -> action rule."""

    observation_space: Space
    action_space: Space
    graph: StepGraph
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    filter: ObservationFilter | None = None
    action_rule: ActionRule = field(default_factory=ActionRule)
    origin: Origin = field(default_factory=Origin)


def with_dict_order(spec: PolicySpec, returned: Any = None) -> PolicySpec:
    """Return a spec whose observation space lists each Dict's members as the network reads them.

    Args:
        spec: A policy. It is returned as it is if its order is settled already.
        returned: What the training environment returned: "plain", "ordered" or one of its observations.
            None if that is not known.

    Raises:
        MissingInformation: `returned` is None, and the order depends on it.
    """
    space, rule = spec.observation_space, spec.preprocessing
    if rule.dict_order == "by_name" or not has_dict(space):
        return spec
    if returned is None:
        if not needs_dict_order(space):
            return spec
        raise MissingInformation(
            f"The keys of {space} are not sorted, so the network learned one order if the environment "
            "returned plain dicts, and another if it returned OrderedDicts. Pass that environment as env=, "
            'or say which: config={"observation_dicts": "plain"}, or "ordered" for OrderedDicts in the '
            "order of the space (--config).",
            needs=["config.observation_dicts"],
        )
    as_read = order_as_read(space, returned)
    if rule.dict_order == "unknown" and as_read != space:
        raise RayviveError(
            "This agent was stored without saying whether RLlib's preprocessor read its dicts. Convert the "
            "checkpoint again."
        )
    return replace(spec, observation_space=as_read, preprocessing=replace(rule, dict_order="by_name"))
