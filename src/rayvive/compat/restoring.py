"""Building a saved policy as a script configures it.

Old Ray built the network from the script's config and never read the saved one, so neither do we, with
two exceptions. Where that network cannot hold the weights, or the script's release cannot have saved
them, old Ray failed or left layers random. The saved config then fills in what the script left alone.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rayvive.capture.sources import RegisteredModels
from rayvive.checkpoint import SavedAgent, SavedPolicy, laid_over
from rayvive.compat.defaults import Config, default_config, is_same, merge_dicts
from rayvive.compat.setups import as_saved_config, execution_settings, with_imported_models
from rayvive.errors import MissingDependency, RayviveError, RayviveWarning
from rayvive.loading import build_agent
from rayvive.releases import chosen
from rayvive.releases.algorithms import family_of
from rayvive.releases.behaviour import Behaviour
from rayvive.releases.history import parse_release
from rayvive.releases.versions import Release
from rayvive.runtime.policy import Policy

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
    stated = chosen.stated or Release(chosen.DEFAULT, chosen.DEFAULT)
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
    return Restored(policy, None, config, Behaviour(release.earliest if release else chosen.script().version))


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
    return Restored(policy, saved, in_effect, chosen.nearest(saved.release))


def policy_of(saved: SavedPolicy) -> Policy:
    agent = build_agent(SavedAgent(saved.path, saved.release, {saved.policy_id: saved}), RegisteredModels())
    return agent.policy(saved.policy_id)


def _unfiltered(saved: SavedPolicy) -> SavedPolicy:
    return replace(saved, filter=None)


def _with_defaults(saved: SavedPolicy, config: Config) -> Config:
    release = chosen.nearest(saved.release).version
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
