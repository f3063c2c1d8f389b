"""What RLlib used by default: its configs, and the modules and connectors of the new API stack.

The configs are in defaults.json, which tools/release_defaults.py writes. It has a section for what all
algorithms share, and one for what each changes. A setting, such as `model/dim`, maps the first recorded
release that had a value to that value. Loading a built-in network does not read the file.
"""

from __future__ import annotations

import copy
import functools
import json
from pathlib import Path
from typing import Any, Literal

from rayvive.releases.history import (
    CONFIG_KEYS,
    MODEL_DEFAULTS,
    MODEL_KEYS,
    NEWEST,
    OLDEST,
    Release,
    Version,
    as_version,
)

ABSENT = "<absent>"
COMMON = "<common>"  # an algorithm no longer changes this setting


@functools.cache
def _table() -> Any:
    return json.loads(Path(__file__).with_suffix(".json").read_bytes())


def default_config(algorithm: str | None, version: Version) -> dict[str, Any]:
    """Return a copy of an algorithm's default config, or of `COMMON_CONFIG` if `algorithm` is None.

    Each class or function in it is replaced by None.

    A release that was not recorded gets the defaults of the next that was, with its own keys under `model`.
    """
    recorded = _table()["recorded"]
    known = [as_version(text) for text in recorded.get(algorithm, recorded["common"])]
    nearest = next((each for each in known if each >= version), known[-1])
    config: dict[str, Any] = {"model": {}}
    for path, value in (_section("common", nearest) | _section(algorithm, nearest)).items():
        if value != ABSENT:
            section, _, key = path.rpartition("/")
            (config[section] if section else config)[key] = value
    if nearest != version:
        model = {**MODEL_DEFAULTS, **config["model"]}
        config["model"] = {k: model[k] for k, span in MODEL_KEYS.items() if span.holds(max(version, OLDEST))}
    return copy.deepcopy(config)


def model_defaults(version: Version) -> dict[str, Any]:
    """Return a new copy of the release's `MODEL_DEFAULTS`."""
    return dict(default_config(None, version)["model"])


def top_level_keys() -> frozenset[str]:
    """Return the top-level config keys of every algorithm in every recorded release."""
    paths = (path for section in _table()["settings"].values() for path in section)
    return frozenset(path.partition("/")[0] for path in paths).union(CONFIG_KEYS)


@functools.cache
def _section(name: str | None, version: Version) -> dict[str, Any]:
    values = {}
    for path, history in _table()["settings"].get(name, {}).items():
        for since, value in history.items():
            if as_version(since) <= version:
                values[path] = value
    return {path: value for path, value in values.items() if value != COMMON}


# The two layouts, for files that do not state their release.
DESCRIBED_RELEASES = Release((2, 6, 0), (2, 32, 0))
COMPONENT_RELEASES = Release((2, 33, 0), NEWEST)
# Within the second: a module takes an RLModuleConfig, then keywords, and then its weights end in .pkl.
CONFIG_RELEASES = Release((2, 33, 0), (2, 37, 0))
KEYWORD_RELEASES = Release((2, 38, 0), (2, 40, 0))
PICKLE_RELEASES = Release((2, 41, 0), COMPONENT_RELEASES.latest)

# What turns it on in a config, by release.
SWITCHES = ("_enable_rl_module_api", "_enable_new_api_stack", "enable_rl_module_and_learner")

Kind = Literal["actor_critic", "cloning", "q_learning", "soft_actor"]

# By class, without the `Default` that Ray 2.41 put before each: the network, and who uses it.
MODULES: dict[str, tuple[Kind, str]] = {
    "PPOTorchRLModule": ("actor_critic", "PPO or IMPALA or MARWIL"),
    "APPOTorchRLModule": ("actor_critic", "APPO"),
    "MARWILTorchRLModule": ("actor_critic", "MARWIL"),
    "BCTorchRLModule": ("cloning", "BC"),
    "DQNTorchRLModule": ("q_learning", "DQN"),
    "DQNRainbowTorchRLModule": ("q_learning", "DQN"),
    "SACTorchRLModule": ("soft_actor", "SAC"),
}
# RLlib's example, which authors use as it is: PPO's module for Dict(action_mask, observations).
MASKING = "ray.rllib.examples.rl_modules.classes.action_masking_rlm.ActionMaskingTorchRLModule"
CATALOGS = frozenset(f"{name}Catalog" for name in ["PPO", "APPO", "MARWIL", "BC", "DQN", "DQNRainbow", "SAC"])
# What only training reads: targets, SAC's critics, and noise.
TRAINING_WEIGHTS = r"_?(old|target)_.*|[av]f_target\..*|qf.*|.*\.(weight|bias)_(sigma|epsilon)"

# The settings of the newest release that we have read. A later one's others are refused.
MODEL_SETTINGS = (
    r"(fcnet|head_fcnet|fusionnet)_(hiddens|activation|use_layernorm)|conv_(filters|activation)|free_log_std"
    r"|log_std_clip_param|vf_share_layers|use_lstm|max_seq_len|lstm_(cell_size|use_prev_(action|reward))"
    r"|\w+_initializer(_kwargs)?|double_q|dueling|epsilon|num_atoms|std_init|v_m(in|ax)|twin_q"
)

FLATTEN = "FlattenObservations"
FILTER = "MeanStdFilter"
PREVIOUS = "PrevActionsPrevRewards"
FRAMES = "FrameStacking"
SCALING = "NormalizeAndClipActions"
CONNECTOR_SETTINGS = {
    FLATTEN: ("multi_agent", "agent_ids", "as_learner_connector", "keys_to_remove"),
    FILTER: ("multi_agent", "de_mean_to_zero", "de_std_to_one", "clip_by_value", "update_stats"),
    PREVIOUS: ("multi_agent", "n_prev_actions", "n_prev_rewards"),
    FRAMES: ("multi_agent", "num_frames", "as_learner_connector"),
    SCALING: ("normalize_actions", "clip_actions"),
}
# RLlib adds these itself. They move values between episodes, batches and tensors, and change none.
PLUMBING = frozenset(
    [
        "AddObservationsFromEpisodesToBatch",
        "AddStatesFromEpisodesToBatch",
        "AddTimeDimToBatchAndZeroPad",
        "AgentToModuleMapping",
        "BatchIndividualItems",
        "NumpyToTensor",
        "WriteObservationsToEpisodes",
        "GetActions",
        "TensorToNumpy",
        "UnBatchToIndividualItems",
        "ModuleToAgentUnmapping",
        "RemoveSingleTsTimeRankFromBatch",
        "ListifyDataForVectorEnv",
    ]
)
