"""Everything that defines how one policy acts, as plain data that can be pickled and stored."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from rayvive.graph.model import Array, StepGraph
from rayvive.graph.traced import Traced
from rayvive.spaces import Space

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
    """How a release made a network's input of an observation. A Discrete is always one-hot.

    `ram_scaling` is (offset, divisor), for each Box of shape (128,), which was taken for Atari's RAM.
    With `ram_wraps`, the offset was subtracted in the Box's own dtype, so that uint8 wrapped around.
    `traced` is the user's own preprocessor, in place of all that.

    `dict_order` is how a Dict's values met its members. The preprocessor paired them `by_position`, after
    sorting any dict but an OrderedDict. It is `unknown` without a Dict, and in the first stored format.
    """

    one_hot_multi_discrete: bool = False
    ram_scaling: tuple[float, float] | None = None
    pixels: PixelPreprocessing | None = None
    ram_wraps: bool = False
    traced: Traced | None = None
    dict_order: Literal["unknown", "by_position", "by_name"] = "unknown"


@dataclass(frozen=True, eq=False)
class ObservationFilter:
    """A frozen MeanStdFilter: clip((x - mean) / divisor), on the flat preprocessed input, in float64."""

    mean: Array
    divisor: Array
    clip: float | None = None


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
    `squashes_greedy`, its greedy action is the bare mean.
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


@dataclass(frozen=True)
class Origin:
    """Where a policy came from, for people to read. None means that the files do not say."""

    release: str | None = None
    algorithm: str | None = None
    framework: str | None = None
    network: str | None = None


@dataclass(frozen=True, eq=False)
class PolicySpec:
    observation_space: Space
    action_space: Space
    graph: StepGraph
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    filter: ObservationFilter | None = None
    action_rule: ActionRule = field(default_factory=ActionRule)
    origin: Origin = field(default_factory=Origin)
