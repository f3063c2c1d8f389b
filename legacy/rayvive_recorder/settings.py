"""The settings that the trainer is built with: the checkpoint's own, unless the user gave others."""

import re
from typing import Any, Dict, List, Optional, Tuple

from ray.rllib.utils import merge_dicts

from rayvive_recorder.checkpoint import Checkpoint, Setup
from rayvive_recorder.unpickling import holds_inert

Config = Dict[str, Any]

# These say how the agent was trained or watched, and would start workers or open files.
_LEFT_OUT = (
    "action_space",
    "callbacks",
    "custom_eval",
    "custom_resources",
    "env",
    "evaluation_",
    "input",
    "logger_",
    "monitor",
    "multiagent",
    "observation_space",
    "off_policy_estimation",
    "optimizer",
    "output",
    "policies",
    "policy_mapping_fn",
    "record_env",
    "render_env",
    "replay_",
    "sample_collector",
    "tf_session_args",
    "local_tf_session_args",
)


def choose(
    job: Dict[str, Any], checkpoint: Checkpoint, setup: Optional[Setup]
) -> Tuple[Config, Dict[str, Config], str]:
    """The trainer's config, each policy's overrides, and who read them."""
    as_read = {policy_id: _usable(policy["config"], {}) for policy_id, policy in job["policies"].items()}
    shared = _common(list(as_read.values()))
    own = {policy_id: checkpoint.spec(policy_id).config or {} for policy_id in as_read}
    is_whole = all("model" in config and "gamma" in config for config in own.values())
    if "config" not in job["given"] and (checkpoint.config or is_whole):
        own = {policy_id: _usable(config, as_read[policy_id]) for policy_id, config in own.items()}
        shared = _usable(checkpoint.config, shared) if checkpoint.config else _common(list(own.values()))
        return shared, {key: _beyond(config, shared) for key, config in own.items()}, "ray"
    if "config" not in job["given"] and setup:
        scripted = _usable(setup.config, {})
        own = {policy_id: _usable(setup.spec(policy_id).config or {}, {}) for policy_id in as_read}
        any_seed = {"seed": None}  # it is often taken from the clock
        agrees = all(
            _states({**merge_dicts(scripted, own[key]), **any_seed}, {**as_read[key], **any_seed})
            for key in own
        )
        if (setup.is_sure or agrees) and not is_open([scripted, own]):
            return scripted, own, "ray"
    return shared, {key: _beyond(config, shared) for key, config in as_read.items()}, "rayvive"


def is_open(settings: Any) -> bool:
    """Whether a script's settings hold a search space, or the stand-in for a missing package."""
    return re.search(r"grid_search|tune\.(sample|search)|MagicMock", repr(settings)) is not None


def _states(whole: Any, part: Any) -> bool:
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(key in whole and _states(whole[key], value) for key, value in part.items())
    return repr(whole) == repr(part)


def restore_printed_spaces(config: Config, spaces: List[Any]) -> None:
    """In `params.json`, a space among a custom model's options is only its printed form."""
    printed = {repr(space): space for space in spaces}
    for section in ("custom_model_config", "custom_options"):
        options = config.get("model", {}).get(section)
        if isinstance(options, dict):
            options.update(
                {key: printed.get(text, text) for key, text in options.items() if isinstance(text, str)}
            )


def _usable(config: Config, as_read: Config) -> Config:
    """Where a setting names something of the author's, such as a model's class, rayvive knows the name."""
    kept = {key: value for key, value in config.items() if not str(key).startswith(_LEFT_OUT)}
    kept = {key: as_read.get(key, value) if holds_inert(value) else value for key, value in kept.items()}
    return {key: value for key, value in kept.items() if not holds_inert(value)}


def _common(configs: List[Config]) -> Config:
    """What all policies share. It goes to the trainer, which adjusts some settings by others."""
    shared = {}
    for key, value in configs[0].items():
        values = [config[key] for config in configs if key in config]
        if len(values) < len(configs):
            continue
        if all(isinstance(other, dict) for other in values):
            shared[key] = _common(values)
        elif all(repr(other) == repr(value) for other in values):
            shared[key] = value
    return shared


def _beyond(config: Config, shared: Config) -> Config:
    return {
        key: _beyond(value, shared[key])
        if isinstance(value, dict) and isinstance(shared.get(key), dict)
        else value
        for key, value in config.items()
        if key not in shared or repr(shared[key]) != repr(value)
    }
