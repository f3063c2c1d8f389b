"""Which settings of a config leave the machine inside a converted agent.

An environment's settings may hold keys, addresses and paths, anywhere in a config and under any name. So only
what is listed here is stored, and of `env_config` only its switches.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

_PLAYING = (
    "horizon soft_horizon no_done_at_end normalize_actions clip_actions clip_rewards preprocessor_pref "
    "is_atari image_library explore env_config.frameskip "
    "evaluation_config.explore evaluation_config.horizon evaluation_config.soft_horizon "
    "model.dim model.framestack model.num_framestacks"
)
_TRAINING = (
    "gamma lr lr_schedule lambda lambda_ use_gae use_critic kl_coeff kl_target use_kl_loss clip_param "
    "vf_clip_param vf_loss_coeff vf_share_layers entropy_coeff entropy_coeff_schedule grad_clip grad_clip_by "
    "train_batch_size train_batch_size_per_learner sgd_minibatch_size minibatch_size num_sgd_iter num_epochs "
    "shuffle_sequences shuffle_batch_per_epoch rollout_fragment_length sample_batch_size batch_mode "
    "num_workers num_env_runners num_envs_per_worker num_envs_per_env_runner num_learners "
    "seed count_steps_by num_rollout_workers _train_batch_size_per_learner enable_rl_module_and_learner "
    "model.max_seq_len model.vf_share_layers learner_config_dict.vf_change_clip"
)
_POLICY_IDS = "policies_to_train multiagent.policies_to_train"
# Stored as true, since only whether they were set matters.
_FLAGS = "model.custom_preprocessor multiagent.observation_fn observation_fn"
_WORD = re.compile(r"[a-z_-]{1,30}")
_ENV_ID = re.compile(r"([\w-]+/)?[\w.-]+")  # and no path or address
_ABSENT = object()
# Keys of our own, which a stored config has only where they apply.
_ALL_POLICY_IDS, _WITHHELD_FOR_EVALUATION = "trained_policy_ids", "withheld_evaluation_settings"


def public_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of `config` that may be stored, as JSON data."""
    env = config.get("env")
    settings = config.get("env_config", None if env is None else {})
    public: dict[str, Any] = {"env": env if isinstance(env, str) and _ENV_ID.fullmatch(env) else None}
    public["env_config"] = None
    if isinstance(settings, Mapping):
        public["env_config"] = {
            key: value
            for key, value in settings.items()
            if isinstance(key, str) and (value is None or isinstance(value, bool))
        }
    readers = (
        (f"{_PLAYING} {_TRAINING}", _as_json),
        (_FLAGS, lambda value: bool(value) or None),
        (_POLICY_IDS, _as_ids),
    )
    for names, read in readers:
        for section, _, key in (name.rpartition(".") for name in names.split()):
            source = config.get(section) if section else config
            if isinstance(source, Mapping) and key in source and (value := read(source[key])) is not _ABSENT:
                (public.setdefault(section, {}) if section else public)[key] = value
    return public


def stored_config(config: Mapping[str, Any], policy_ids: Collection[str]) -> dict[str, Any]:
    """Return `public_config`, with the names of what else playing the agent with these policies needs."""
    stored = public_config(config)
    if not set(trained := trained_policy_ids(config)).issubset(policy_ids):
        stored[_ALL_POLICY_IDS] = trained
    if withheld := evaluation_settings(config):
        stored[_WITHHELD_FOR_EVALUATION] = withheld
    return stored


def trained_policy_ids(config: Mapping[str, Any]) -> list[str]:
    """Return every policy of the training run. A policy's own folder holds only one of them."""
    section = config.get("multiagent")
    named = section.get("policies") if isinstance(section, Mapping) else None
    named = named or config.get("policies") or config.get(_ALL_POLICY_IDS)
    return sorted(map(str, named)) if isinstance(named, dict | list | tuple | set) else []


def evaluation_settings(config: Mapping[str, Any]) -> list[str]:
    """Return the keys of `env_config` that `evaluation_config` sets. Their values are never stored."""
    section = config.get("evaluation_config")
    named = section.get("env_config") if isinstance(section, Mapping) else None
    named = named or config.get(_WITHHELD_FOR_EVALUATION)
    return sorted(map(str, named)) if isinstance(named, dict | list) else []


def withheld_settings(config: Mapping[str, Any]) -> list[str]:
    """Return the keys of `env_config` that `public_config` leaves out."""
    stored = public_config(config)["env_config"]
    return [] if stored is None else [str(key) for key in config.get("env_config", {}) if key not in stored]


def _as_ids(value: Any) -> Any:
    return sorted(map(str, value)) if isinstance(value, list | tuple | set) else _ABSENT


def _as_json(value: Any) -> Any:
    """A number, a switch, one of RLlib's words or a schedule; `_ABSENT` for all else."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        entries = [*map(_as_json, value)]
        return _ABSENT if any(entry is _ABSENT for entry in entries) else entries
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}  # JSON has no infinity
    if isinstance(value, str):
        return value if _WORD.fullmatch(value) else _ABSENT
    return value if value is None or isinstance(value, int | float) else _ABSENT


def from_stored(value: Any) -> Any:
    """Undo the spelling of infinite numbers in what `public_config` returned."""
    if isinstance(value, dict):
        if len(value) == 1 and value.get("float") in ("inf", "-inf", "nan"):
            return float(value["float"])
        return {key: from_stored(member) for key, member in value.items()}
    return [*map(from_stored, value)] if isinstance(value, list) else value
