"""What the old stack is told about an agent: plain data, since a saved config can hold code."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rayvive import spaces
from rayvive.checkpoint.saved import Named, SavedAgent, SavedPolicy
from rayvive.errors import MissingDependency, MissingInformation, RayviveError, RayviveWarning
from rayvive.graph.custom_model import ModelSource
from rayvive.networks import overcooked
from rayvive.networks.algorithms import candidate_algorithms
from rayvive.networks.assemble import build_policy, describe

# Before the first, no policy can be told to act greedily. After the second, a checkpoint is a folder.
RECORDABLE = (0, 8, 2), (2, 0, 1)
_NOT_RECORDABLE = ("ARS", "ES")
# These say how the agent was trained or watched, and would start workers or open files.
_LEFT_OUT = (
    "callbacks",
    "custom_eval_function",
    "env",
    "evaluation_",
    "input",
    "logger_config",
    "monitor",
    "multiagent",
    "optimizer",
    "output",
    "record_env",
    "render_env",
    "sample_collector",
)


class _NotPlain(Exception):
    pass


def describe_job(saved: SavedAgent, models: ModelSource | None) -> dict[str, Any]:
    """`models` is used only to learn spaces that neither the files nor the caller give."""
    if saved.release.latest < RECORDABLE[0] or saved.release.earliest > RECORDABLE[1]:
        raise RayviveError(
            f"{saved.path}: it was saved by Ray {saved.release}, and only agents of Ray 0.8.2 to 2.0 can be "
            "recorded. `rayvive.load` opens it all the same."
        )
    policies = {}
    for policy_id, policy in saved.policies.items():
        if policy.weights:
            policies[policy_id] = overcooked.with_config(policy)
        elif policy.problem and len(saved.policies) == 1:
            raise policy.problem
        else:
            message = f"Policy {policy_id!r} is not recorded: the checkpoint has no weights for it."
            warnings.warn(RayviveWarning(message), stacklevel=2)
    if not policies:
        raise RayviveError(f"{saved.path}: it holds the weights of no policy. Give another checkpoint.")
    return {
        "algorithm": _algorithm(list(policies.values())),
        "earliest_release": max(saved.release.earliest, RECORDABLE[0]),
        "latest_release": min(saved.release.latest, RECORDABLE[1]),
        "policies": {policy_id: _describe_policy(policy, models) for policy_id, policy in policies.items()},
    }


def _algorithm(policies: list[SavedPolicy]) -> str:
    """The likeliest that fits every policy. A wrong one cannot restore the weights, or shows in `verify`."""
    first, *others = map(_possible_algorithms, policies)
    names = [name for name in first if all(name in other for other in others)]
    names.sort(key=lambda name: name == "APPO")  # its trainer wants a target network, which few others saved
    path = policies[0].path
    if not names:
        raise MissingInformation(f"{path}: no one algorithm fits its policies. Name it, as --algorithm PPO.")
    if names[0] in _NOT_RECORDABLE:
        raise RayviveError(f"{path}: {names[0]} cannot be recorded, since its trainer shows no logits.")
    if len(names) > 1:
        message = (
            f"The files do not name the algorithm. It is taken as {names[0]}; --algorithm names another."
        )
        warnings.warn(RayviveWarning(message), stacklevel=3)
    return names[0]


def _possible_algorithms(policy: SavedPolicy) -> Sequence[str]:
    fitting = policy.algorithm or describe(policy).algorithm
    return fitting.split(" or ") if fitting else candidate_algorithms(policy)


def _describe_policy(policy: SavedPolicy, models: ModelSource | None) -> dict[str, Any]:
    place = f"{policy.path}: policy {policy.policy_id!r}"
    if policy.problem:
        raise policy.problem
    if not policy.policy_id.isprintable() or "/" in policy.policy_id:
        raise RayviveError(f"{place}: its id cannot be the name of a file, so it cannot be recorded.")
    if not policy.has_config:
        raise MissingInformation(
            f"{place}: the old stack needs the trainer's config, and none was found. Pass --config; "
            "'{}' accepts the release's defaults."
        )
    config = _plain_config(place, policy.config)
    model = config.get("model") or {}
    if model.get("use_attention"):
        raise RayviveError(f"{place}: an attention model cannot be recorded.")
    if config.get("noisy"):
        raise RayviveError(f"{place}: noisy layers draw at every step, so no two recordings would agree.")
    if model.get("custom_model") and models is None:
        raise MissingInformation(
            f"{place}: the old stack needs the class of its custom model {model['custom_model']!r}. "
            "Pass the file that defines it with --model-file."
        )
    observation_space, action_space = _spaces(place, policy, models)
    env = policy.config.get("env")
    return {
        "config": config,
        "observation_space": spaces.to_json(observation_space),
        "action_space": spaces.to_json(action_space),
        "is_filtered": policy.filter is not None,
        "env": env if isinstance(env, str) else None,
    }


def _spaces(place: str, policy: SavedPolicy, models: ModelSource | None) -> tuple[spaces.Space, spaces.Space]:
    if policy.observation_space is not None and policy.action_space is not None:
        return policy.observation_space, policy.action_space
    try:
        spec = build_policy(policy, models)
    except MissingDependency as error:
        raise MissingInformation(
            f"{place}: the files do not give its spaces. "
            "Pass --observation-space and --action-space, or --env."
        ) from error
    return spec.observation_space, spec.action_space


def _plain_config(place: str, config: Mapping[str, Any]) -> dict[str, Any]:
    settings = plain_settings(
        {key: value for key, value in config.items() if not str(key).startswith(_LEFT_OUT)}
    )
    if "model" in config and "model" not in settings:
        raise MissingInformation(
            f"{place}: its model settings hold a function or object, which cannot be handed to the old "
            "stack. Replace that setting with --config."
        )
    return settings


def plain_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that built-in types can hold. A model's class is given by its name."""
    model = config.get("model")
    if isinstance(model, Mapping) and isinstance(model.get("custom_model"), Named):
        config = {**config, "model": {**model, "custom_model": model["custom_model"].name.rpartition(".")[2]}}
    settings = {}
    for key, value in config.items():
        with contextlib.suppress(_NotPlain):
            settings[key] = _plain(value)
    return settings


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {_plain(key): _plain(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_plain(member) for member in value]
    if isinstance(value, tuple):
        return tuple(_plain(member) for member in value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise _NotPlain
