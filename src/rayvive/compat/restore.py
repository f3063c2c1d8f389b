"""Building a saved policy as a script configures it.

Old Ray built the network from the script's config and never read the saved one, so neither do we, with
two exceptions. Where that network cannot hold the weights, or the script's release cannot have saved
them, old Ray failed or left layers random. The saved config then fills in what the script left alone.

Weights in the forms that `get_weights` gave and `set_weights` took.
"""

from __future__ import annotations

import re
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rayvive.checkpoint import (
    FLAT_VECTOR,
    OPTIMIZER_KEY,
    SavedAgent,
    SavedPolicy,
    Unreadable,
    WeightLayout,
    laid_over,
    listed_name,
    refuse_non_finite,
)
from rayvive.compat.config import (
    Config,
    as_saved_config,
    default_config,
    execution_settings,
    is_same,
    merge_dicts,
    with_imported_models,
)
from rayvive.errors import MissingDependency, RayviveError, RayviveWarning
from rayvive.graph.model import Array
from rayvive.loading import build_agent
from rayvive.networks.implied import declared_weights
from rayvive.releases.algorithms import family_of
from rayvive.releases.behaviour import Behaviour
from rayvive.releases.history import Release, parse_release
from rayvive.runtime.policy import Policy
from rayvive.stubs import active_release
from rayvive.tracing.sources import RegisteredModels

# Settings that change what a policy does, and may leave the shapes of its weights alone.
_ACTING_KEYS = {
    *("model", "policy_model", "policy_model_config", "actor_hidden_activation", "v_min", "v_max"),
    *("observation_filter", "clip_actions", "normalize_actions"),
}
_ACTING_MODEL_KEYS = {
    *("fcnet_activation", "conv_activation", "post_fcnet_activation", "hidden_activation", "conv_filters"),
    *("no_final_linear", "zero_mean", "attention_memory_inference", "custom_options", "custom_model_config"),
}


@dataclass(frozen=True)
class Restored:
    """`config` has the settings that are in effect. `saved` is None for a converted agent."""

    policy: Policy
    saved: SavedPolicy | None
    config: Config
    conventions: Behaviour


def note(message: str) -> None:
    warnings.warn(RayviveWarning(message), stacklevel=1)


def is_scripts_release(release: Release) -> bool:
    stated = active_release.stated or Release(active_release.DEFAULT, active_release.DEFAULT)
    return stated.earliest <= release.latest and release.earliest <= stated.latest


def restore_policy(found: SavedPolicy, settings: Config, is_declared: bool = True) -> Restored:
    """`found.config` is from the files, and `settings` are the script's, which may not list this policy."""
    if found.module:  # the new API stack saved what built a module, and a script had no say
        return build(found, found.config)
    own = as_saved_config(settings)
    if found.weight_layout == "flat":  # only the config can tell such a vector's framework
        own = {**own, **execution_settings(settings), **execution_settings(found.config)}
    filled_in = laid_over(with_imported_models(found.config), own)
    if not (is_declared and is_scripts_release(found.release)):
        return build(found, filled_in)
    as_scripted = {**execution_settings(found.config), **own}
    scripted = _with_defaults(found, as_scripted)
    try:
        restored = build(
            _unfiltered(found) if scripted["observation_filter"] == "NoFilter" else found, as_scripted
        )
    except MissingDependency:
        raise
    except RayviveError:
        if not found.config:
            raise
        restored = build(found, filled_in)
        note(
            f"{found.path}: the weights of policy {found.policy_id!r} do not fit the script's config alone. "
            "The saved config was used for the settings that the script leaves at their defaults."
        )
        return restored
    differences = list(_differences(found.config, scripted, _ACTING_KEYS))
    if found.filter and restored.policy.spec.filter is None and "observation_filter" not in found.config:
        differences.append("observation_filter is 'NoFilter', but was 'MeanStdFilter'")
    if differences:
        note(
            f"{found.path}: policy {found.policy_id!r} follows the script's config, as it did on old Ray, "
            f"and so does not act as it was trained to: {'; '.join(differences)}."
        )
    return restored


def restore_converted(policy: Policy) -> Restored:
    """Its config was applied when it was converted."""
    origin, scaling = policy.spec.origin, policy.spec.action_rule.scaling
    release = parse_release((origin.release or "").partition(" ")[0])
    config = {"normalize_actions": scaling == "unsquash", "clip_actions": scaling != "none"}
    return Restored(
        policy, None, config, Behaviour(release.earliest if release else active_release.script().version)
    )


def build(found: SavedPolicy, config: Config) -> Restored:
    # What connectors did to the previous action and reward is left to those who call the network.
    saved = replace(found, config={**config, "enable_connectors": False}, has_config=True)
    if config.get("observation_filter") == "NoFilter":
        saved = _unfiltered(saved)
    policy = policy_of(saved)
    saved = replace(saved, config=config, algorithm=saved.algorithm or policy.spec.origin.algorithm)
    in_effect = _with_defaults(saved, config)
    in_effect["normalize_actions"] = policy.spec.action_rule.scaling == "unsquash"
    if family_of(saved.algorithm) == "evolution":  # no rollout workers, whatever the config said
        in_effect.update(clip_actions=False, enable_connectors=False)
    return Restored(policy, saved, in_effect, active_release.nearest(saved.release))


def policy_of(saved: SavedPolicy) -> Policy:
    agent = build_agent(SavedAgent(saved.path, saved.release, {saved.policy_id: saved}), RegisteredModels())
    return agent.policy(saved.policy_id)


def _unfiltered(saved: SavedPolicy) -> SavedPolicy:
    return replace(saved, filter=None)


def _with_defaults(saved: SavedPolicy, config: Config) -> Config:
    release = active_release.nearest(saved.release).version
    defaults = default_config(saved.algorithm, release)
    defaults["enable_connectors"] = Behaviour(release).connectors_by_default
    return merge_dicts(defaults, config)


def _differences(
    trained: Mapping[str, Any], scripted: Mapping[str, Any], keys: Any, path: str = ""
) -> Iterator[str]:
    for key, was in trained.items():
        now = scripted.get(key)
        if key not in scripted or (keys is not None and key not in keys):
            continue
        if isinstance(was, dict) and isinstance(now, dict):
            yield from _differences(was, now, None if path else _ACTING_MODEL_KEYS, f"{path}{key}.")
        elif _is_plain(was) and not is_same(was, now):
            yield f"{path}{key} is {now!r:.60}, but was {was!r:.60}"


def _is_plain(value: Any) -> bool:
    """Only these come back from a file as they were."""
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)


_restored_here: weakref.WeakSet[SavedPolicy] = weakref.WeakSet()


def in_old_form(weights: Mapping[str, Array], layout: WeightLayout) -> Any:
    copies = OrderedDict((name, np.array(array)) for name, array in weights.items())
    return copies if layout == "named" else copies[FLAT_VECTOR] if layout == "flat" else list(copies.values())


def with_weights(saved: SavedPolicy, given: Any) -> SavedPolicy:
    """Named weights that `saved` already has replace just those. Any others replace all."""
    layout: WeightLayout
    if isinstance(given, Mapping):
        layout, named = "named", {name: value for name, value in given.items() if name != OPTIMIZER_KEY}
    elif isinstance(given, list | tuple):
        layout, named = "listed", {listed_name(index): value for index, value in enumerate(given)}
    else:
        layout, named = "flat", {FLAT_VECTOR: given}
    arrays = {name: _as_array(name, value) for name, value in named.items()}
    try:
        refuse_non_finite(arrays)
    except Unreadable as error:
        raise RayviveError(f"set_weights: {error}. {error.advice}") from error
    if layout == "named" and arrays.keys() <= saved.weights.keys():
        arrays = {**saved.weights, **arrays}
    # TensorFlow's names begin with the id of the policy that they came from.
    scopes = {name.partition("/")[0] for name in arrays if "/" in name}
    policy_id = scopes.pop() if len(scopes) == 1 else saved.policy_id
    return replace(saved, policy_id=policy_id, weights=arrays, weight_layout=layout, problem=None)


def remember(restored: Restored) -> None:
    if restored.saved:
        _restored_here.add(restored.saved)


def blank_weights(described: SavedPolicy, settings: Config, config: Config) -> SavedPolicy:
    """`described` with random weights, under the names and in the order that old Ray had before a restore.

    A network that this process has restored, and that fits `settings`, shows both for certain.
    """
    spaces = described.observation_space, described.action_space
    for twin in [each for each in _restored_here if (each.observation_space, each.action_space) == spaces]:
        shapes = {_rescoped(name, twin, described): array.shape for name, array in twin.weights.items()}
        blank = _random(replace(twin, policy_id=described.policy_id, config={}, filter=None), shapes)
        with suppress(RayviveError):
            if twin.algorithm == described.algorithm and _is_torch(config) == ("/" not in next(iter(shapes))):
                restore_policy(blank, settings)
                return blank
    algorithm, is_torch = described.algorithm or "", _is_torch(config)
    if family_of(algorithm) == "policy_gradient" and not config["model"].get("custom_model"):
        with suppress(RayviveError):
            described = replace(described, config=as_saved_config(settings), has_config=True)
            declared = declared_weights(described, algorithm, "torch" if is_torch else "tf")
            scope = "" if is_torch else f"{described.policy_id}/"
            return _random(described, {scope + name: shape for name, shape in declared.items()})
    raise RayviveError(
        f"Policy {described.policy_id!r} has no weights yet, and only they would show their names. Call "
        "restore() first. set_weights() takes those of another policy as they are."
    )


def _is_torch(config: Config) -> bool:
    return config.get("framework") == "torch" or config.get("use_pytorch") is True


def _rescoped(name: str, source: SavedPolicy, target: SavedPolicy) -> str:
    return re.sub(f"^{re.escape(str(source.policy_id))}/", lambda _: f"{target.policy_id}/", name)


def _random(saved: SavedPolicy, shapes: Mapping[str, tuple[int, ...]]) -> SavedPolicy:
    generator = np.random.default_rng(0)
    weights = {name: generator.uniform(0, 0.01, shape).astype(np.float32) for name, shape in shapes.items()}
    return replace(saved, weights=weights)


def _as_array(name: Any, value: Any) -> Array:
    array = np.array(value.detach().cpu().numpy() if hasattr(value, "detach") else value)
    if not isinstance(name, str) or array.dtype.kind not in "biuf":
        raise RayviveError(
            f"set_weights: {name!r} is not an array of numbers. Pass what get_weights returned."
        )
    return array
