"""What the files of a checkpoint say, as plain data. Nothing here is a default or a guess."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from rayvive.checkpoint.limits import MAX_ID_LENGTH
from rayvive.errors import RayviveError, printable
from rayvive.graph.policy_spec import PolicySpec
from rayvive.releases.history import Release
from rayvive.spaces import Space

WeightLayout = Literal["named", "listed", "flat"]

FLAT_VECTOR = "flat"
# With `store_buffer_in_checkpoints`, millions of small arrays follow all that a policy needs.
REPLAY_BUFFER = "local_replay_buffer"


def policy_id(key: object) -> str | None:
    """A saved policy id as printable text, or None if it is not usable as one."""
    is_usable = (isinstance(key, str) and 0 < len(key) <= MAX_ID_LENGTH) or (
        type(key) is int and abs(key) < 2**63
    )
    return printable(key) if is_usable else None


def listed_name(index: int) -> str:
    """The name that we give an entry of an unnamed list of weights."""
    return f"weight_{index}"


@dataclass(frozen=True)
class Named:
    """A class, function or other object in a config, known only by its name. It is never imported."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}" if self.module else self.name


@dataclass(frozen=True)
class UnusableSpace:
    """Stands in a config for a space of a kind that we do not support."""

    reason: str


@dataclass(frozen=True, eq=False)
class SavedFilter:
    """A MeanStdFilter: `(x - mean) / (std + epsilon)`. The statistics are flat and in float64.

    Where the preprocessor was off, RLlib kept statistics for each leaf of the space. They are then joined
    in the order of `leaves`, and the one-hot places of a Discrete or MultiDiscrete leaf pass unchanged.
    With `keeps_dtype`, the result was cast back to the dtype of the filter's input.
    """

    mean: NDArray[Any]
    std: NDArray[Any]
    demean: bool
    destd: bool
    clip: float | None
    epsilon: float = 1e-8
    keeps_dtype: bool = False
    count: int | None = None  # of the observations behind the statistics


@dataclass(frozen=True, eq=False)
class SavedConnector:
    """One of the new API stack's connectors that changes observations, under the name of its class.

    A MeanStdFilter has `filters`: by agent id, or None for a single agent, one for each leaf of its input.
    """

    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    filters: dict[Any, tuple[SavedFilter, ...]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class SavedPipeline:
    """What stood between the environment and the modules. The spaces are the environment's, where saved.

    With `is_multi_agent`, they may be Dicts by agent id. `scaling` has `normalize_actions` and
    `clip_actions` where a connector saved them. `maps_by_name` says that each agent played the module of its
    own name.
    """

    observation_space: Space | UnusableSpace | None = None
    action_space: Space | UnusableSpace | None = None
    connectors: tuple[SavedConnector, ...] = ()
    scaling: dict[str, Any] = field(default_factory=dict)
    is_multi_agent: bool = False
    maps_by_name: bool = False


@dataclass(frozen=True, eq=False)
class SavedModule:
    """An RLModule of the new API stack. Its `observation_space` is the one after the connectors.

    `pipeline` is None for a module that was saved alone. With `is_in_policy`, an old Policy held the module,
    behind the old preprocessors, filter and action scaling. Empty `weights` then stand for that Policy's.
    """

    module_class: Named
    catalog_class: Named | None
    observation_space: Space
    action_space: Space
    model_config: dict[str, Any]
    weights: dict[str, NDArray[Any]]
    inference_only: bool = False
    pipeline: SavedPipeline | None = None
    is_in_policy: bool = False

    def without_connectors(self) -> SavedModule:
        return replace(self, pipeline=SavedPipeline(), is_in_policy=False)


@dataclass(frozen=True, eq=False)
class FineTuned:
    """A policy that rayvive's own fine-tuning saved: a whole `spec`, which needs no building.

    `policy_id` and `config` are those of the agent that it started from, where they were saved.
    """

    spec: PolicySpec
    policy_id: str | None
    config: dict[str, Any] | None


@dataclass(eq=False)
class SavedPolicy:
    """One policy, as the files and the caller's hints give it.

    `weights` are in saved order, without optimizer state. The `listed` layout uses `listed_name`, and the
    `flat` one has the single key `FLAT_VECTOR`. They are empty where the checkpoint holds none. The
    arrays are read-only views of the file's bytes, and need not be aligned or contiguous.

    `config` is the trainer's, merged with this policy's overrides and then the caller's. It holds
    plain containers, numbers, text, arrays, spaces and `Named`. `has_config` is false when neither a file
    nor the caller gave one. `user_settings` is a `config.pkl` that is not an RLlib config.

    `algorithm` is set only where the caller or a file states it. `folder_algorithm` is what a Tune folder's
    name suggests. `traces` are the names of what else was saved (`current_kl_coeff`, `num_target_updates`,
    the learner's statistics), which tell algorithms apart.

    `problem` is why this policy cannot be built, where the reader already knows. `module` is set for the
    new API stack, whose settings are then under `model` in `config`. `spec` is set for a policy that rayvive
    fine-tuned. `kl_coeff` is PPO's adaptive coefficient, as training left it.

    `observation_dicts` is what the training environment returned: "plain", "ordered" or an observation.
    """

    policy_id: str
    path: Path
    release: Release
    weights: dict[str, NDArray[Any]]
    weight_layout: WeightLayout = "named"
    config: dict[str, Any] = field(default_factory=dict)
    has_config: bool = False
    user_settings: dict[str, Any] = field(default_factory=dict)
    algorithm: str | None = None
    policy_class: Named | None = None
    observation_space: Space | None = None
    action_space: Space | None = None
    filter: SavedFilter | None = None
    problem: RayviveError | None = None
    folder_algorithm: str | None = None
    traces: frozenset[str] = frozenset()
    module: SavedModule | None = None
    spec: PolicySpec | None = None
    kl_coeff: float | None = None
    observation_dicts: Any = None


@dataclass(eq=False)
class SavedAgent:
    """`path` is the checkpoint that was chosen; `notes` tell the user of such choices."""

    path: Path
    release: Release
    policies: dict[str, SavedPolicy]
    iteration: int | None = None
    timesteps: int | None = None
    files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()
    config: dict[str, Any] = field(default_factory=dict)  # the trainer's own, from the files alone
    merged_config: dict[str, Any] = field(default_factory=dict)  # the same, with the config hint
    layers: tuple[tuple[str, dict[str, Any]], ...] = ()  # each source of settings, least authoritative first
