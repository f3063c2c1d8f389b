"""What the old Ray is told about an agent, as plain data. It reads for itself all that it can."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rayvive import spaces
from rayvive.checkpoint import Named, SavedAgent, SavedPolicy
from rayvive.checkpoint.saved import SavedModule
from rayvive.errors import MissingDependency, MissingInformation, RayviveError, RayviveWarning
from rayvive.graph.custom_model import TENSORFLOW_VERSION, ModelSource
from rayvive.networks import overcooked
from rayvive.networks.algorithms.identify import candidate_algorithms
from rayvive.networks.build import build_policy, describe
from rayvive.releases.dating import narrow_by_model
from rayvive.releases.history import RELEASES, Release, Version, dotted

# Under `ray.rllib.connectors.env_to_module`, in the releases that saved no list of connectors.
_CONNECTOR_CLASSES = {
    "FlattenObservations": "flatten_observations.FlattenObservations",
    "FrameStacking": "frame_stacking.FrameStackingEnvToModule",
    "MeanStdFilter": "mean_std_filter.MeanStdFilter",
    "PrevActionsPrevRewards": "prev_actions_prev_rewards.PrevActionsPrevRewards",
}


class _NotPlain(Exception):
    pass


def describe_job(saved: SavedAgent, models: ModelSource | None) -> dict[str, Any]:
    """`models` is used only to learn spaces that neither the files nor the caller give.

    `legacy/rayvive_recorder/recording.py` lists a job's entries.
    """
    policies = []
    for policy_id, policy in saved.policies.items():
        if policy.weights:
            policies.append(overcooked.with_config(policy))
        elif policy.problem and not any(other.weights for other in saved.policies.values()):
            raise policy.problem
        else:
            reason = policy.problem or "the checkpoint has no weights for it."
            warnings.warn(RayviveWarning(f"Policy {policy_id!r} is not recorded: {reason}"), stacklevel=2)
    if not policies:
        raise RayviveError(f"{saved.path}: it holds the weights of no policy. Give another checkpoint.")
    return {
        "policies": {policy.policy_id: _describe_policy(policy, models) for policy in policies},
        "algorithm": _algorithm(policies),
        "framework": describe(policies[0]).framework,
        "new_stack": policies[0].module is not None and not policies[0].module.is_in_policy,
        "earliest_release": saved.release.earliest,
        "latest_release": saved.release.latest,
        TENSORFLOW_VERSION: next(filter(None, map(_tensorflow_version, policies)), None),
    }


def _tensorflow_version(policy: SavedPolicy) -> int | None:
    model = policy.config.get("model")
    in_model = model.get(TENSORFLOW_VERSION) if isinstance(model, dict) else None
    version = policy.config.get(TENSORFLOW_VERSION, in_model)
    return version if isinstance(version, int) else None


def likely_releases(saved: SavedAgent) -> list[str]:
    """Those that can have saved the agent: from the last whose network fits the weights, backwards."""
    earliest, latest = saved.release.earliest, saved.release.latest
    versions = sorted({latest, *(v for v in RELEASES if earliest <= v <= latest)}, reverse=True)
    policy = next(policy for policy in saved.policies.values() if policy.weights)
    last_fit = next((version for version in versions if _fits(policy, version)), latest)
    return [dotted(version) for version in sorted(versions, key=lambda version: version > last_fit)]


def _fits(policy: SavedPolicy, version: Version) -> bool:
    with contextlib.suppress(RayviveError), warnings.catch_warnings(action="ignore"):
        build_policy(replace(policy, release=Release(version, version)), None)
        return version <= narrow_by_model(policy.release, policy.config).latest
    return False


def _algorithm(policies: list[SavedPolicy]) -> str:
    """The likeliest that fits every policy. A wrong one cannot restore the weights, or shows in `verify`."""
    first, *others = map(_possible_algorithms, policies)
    names = [name for name in first if all(name in other for other in others)]
    names.sort(key=lambda name: name == "APPO")  # its trainer wants a target network, which few others saved
    path = policies[0].path
    if not names:
        raise MissingInformation(f"{path}: no one algorithm fits its policies. Name it, as --algorithm PPO.")
    if len(names) > 1:
        message = (
            f"The files do not name the algorithm. It is taken as {names[0]}; --algorithm names another."
        )
        warnings.warn(RayviveWarning(message), stacklevel=3)
    return names[0]


def _possible_algorithms(policy: SavedPolicy) -> Sequence[str]:
    if policy.algorithm:
        return [policy.algorithm]
    return describe(policy).algorithms or candidate_algorithms(policy)


def _describe_policy(policy: SavedPolicy, models: ModelSource | None) -> dict[str, Any]:
    place = f"{policy.path}: policy {policy.policy_id!r}"
    if policy.problem:
        raise policy.problem
    if policy.spec:
        raise RayviveError(f"{place} was fine-tuned by rayvive, so no old Ray has it. Give the original.")
    if not policy.policy_id.isprintable() or "/" in policy.policy_id:
        raise RayviveError(f"{place}: its id cannot be the name of a file, so it cannot be recorded.")
    if not policy.has_config:
        raise MissingInformation(
            f"{place}: the old stack needs the trainer's config, and none was found. Pass --config; "
            "'{}' accepts the release's defaults."
        )
    config = plain_settings(policy.config)
    if "model" in policy.config and "model" not in config:
        raise MissingInformation(
            f"{place}: its model settings hold a function or object, which cannot be handed to the old "
            "stack. Replace that setting with --config."
        )
    model = config.get("model") or {}
    if model.get("custom_model") and models is None:
        raise MissingInformation(
            f"{place}: the old stack needs the class of its custom model {model['custom_model']!r}. "
            "Pass the training script with --script, or the file that defines it with --model-file."
        )
    model.pop(TENSORFLOW_VERSION, None)
    if policy.module:
        config["connectors"] = _connectors(policy.module)
    observation_space, action_space = _spaces(place, policy, models)
    env = policy.config.get("env")
    return {
        "config": config,
        "observation_space": spaces.to_json(observation_space),
        "action_space": spaces.to_json(action_space),
        "env": env if isinstance(env, str) else None,
        "observation_dicts": _kind_of_dicts(place, observation_space, policy.observation_dicts),
    }


def _kind_of_dicts(place: str, space: spaces.Space, returned: Any) -> str | None:
    """What the recorder's environment is to return, where that matters. By default, OrderedDicts."""
    as_read = spaces.order_as_read(space, "ordered" if returned is None else returned)
    if as_read == space:
        return "ordered" if spaces.needs_dict_order(space) else None
    if as_read != spaces.order_as_read(space, "plain"):
        raise RayviveError(f"{place}: its environment mixes kinds or orders of dicts, which is not recorded.")
    return "plain"


def _connectors(module: SavedModule) -> list[tuple[str, dict[str, Any]]]:
    """The connectors as rayvive read them. The old side takes them only where Ray saved no list."""
    listed = []
    for connector in module.pipeline.connectors if module.pipeline else ():
        settings = dict(connector.settings)
        if connector.name == "FrameStacking" and not settings.get("num_frames"):
            settings["num_frames"] = getattr(module.observation_space, "shape", (1,))[-1]
        listed.append((_CONNECTOR_CLASSES[connector.name], plain_settings(settings)))
    return listed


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


def plain_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that built-in types can hold. A model's class is given by its name."""
    if isinstance(config.get("model"), Mapping):
        model = dict(config["model"])
        if isinstance(model.get("custom_model"), Named):
            model["custom_model"] = model["custom_model"].name.rpartition(".")[2]
        # The old side reads these for itself where they hold objects, such as spaces.
        for key in ("custom_model_config", "custom_options"):
            if isinstance(model.get(key), Mapping):
                model[key] = plain_settings(model[key])
        config = {**config, "model": model}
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
