"""Builds a saved policy as a script configures it.

Old Ray built the network from the script's config and never read the saved one, so neither do we, with
two exceptions. Where that network cannot hold the weights, or the script's release cannot have saved
them, old Ray failed or left layers random. The saved config then fills in what the script left alone.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from rayvive.checkpoint import (
    ABSENT,
    SavedPolicy,
    differing_settings,
    merge_configs,
    setting_at,
)
from rayvive.compat.config import (
    Config,
    as_saved_config,
    default_config,
    execution_settings,
    merge_dicts,
    with_imported_models,
)
from rayvive.compat.network import Network, note, policy_of
from rayvive.errors import MissingDependency, RayviveError
from rayvive.loading import Consulted, require_acting_policy
from rayvive.releases.algorithms import family_of
from rayvive.releases.behaviour import Behaviour
from rayvive.releases.history import Release
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy
from rayvive.stubs import active_release
from rayvive.stubs.active_release import answers

_FOR_CUSTOM_MODELS = ("model.custom_options.", "model.custom_model_config.", "model.fcnet_", "model.conv_")

Found = SavedPolicy | Policy | RayviveError
"""A policy of a checkpoint, or one of a converted agent, or the reason why there is none."""


def restore(found: Found, settings: Config, is_declared: bool) -> Network | RayviveError:
    """`restore_policy`, for any kind of policy. A failure is returned, so that it blocks no other."""
    if isinstance(found, RayviveError):
        return found
    try:
        return (
            _converted(found) if isinstance(found, Policy) else restore_policy(found, settings, is_declared)
        )
    except RayviveError as error:
        return error


def require_built_network(outcomes: Mapping[str, Network | RayviveError]) -> None:
    """Raise if no network could be built."""
    if outcomes:
        built = {name: each.policy if isinstance(each, Network) else each for name, each in outcomes.items()}
        require_acting_policy(Agent(built))


def restore_policy(found: SavedPolicy, settings: Config, is_declared: bool = True) -> Network:
    """Build one policy.

    Args:
        found: The policy, with the config from its files.
        settings: Those that the script chose.
        is_declared: Whether the script's config lists this policy.
    """
    if found.module:  # the new API stack saved what built a module, and a script had no say
        return build(found, found.config)
    own = {**as_saved_config(settings), **answers}
    if found.weight_layout == "flat":  # only the config can tell such a vector's framework
        own = {**own, **execution_settings(settings), **execution_settings(found.config)}
    filled_in = merge_configs(with_imported_models(found.config), own)
    if not (is_declared and matches_script_release(found.release)):
        return build(found, filled_in)
    as_scripted = {**execution_settings(found.config), **own}
    scripted = _with_defaults(found, as_scripted)
    is_filtered = scripted["observation_filter"] != "NoFilter"
    consulted: Consulted = {}
    try:
        network = build(found if is_filtered else replace(found, filter=None), as_scripted, consulted)
    except MissingDependency:
        raise
    except RayviveError:
        if not found.config:
            raise
        network = build(found, filled_in, consulted)
        scripted = {**filled_in, "observation_filter": own.get("observation_filter", "MeanStdFilter")}
        note(
            f"{found.path}: the weights of policy {found.policy_id!r} do not fit the script's config alone. "
            "The saved config was used for the settings that the script leaves at their defaults."
        )
    trained = {**found.config, "observation_filter": "MeanStdFilter"} if found.filter else found.config
    if network.spec.filter is not None or not found.filter:
        trained = {**trained, "observation_filter": scripted["observation_filter"]}
    if differences := "; ".join(_acting_differences(trained, scripted, consulted[found.policy_id])):
        note(
            f"{found.path}: policy {found.policy_id!r} follows the script's config, as it did on old Ray, "
            f"and so does not act as it was trained to: {differences}."
        )
    return network


def build(found: SavedPolicy, config: Config, consulted: Consulted | None = None) -> Network:
    """Build `found` from `config` alone. `consulted` is filled with the settings that the network read."""
    # What connectors did to the previous action and reward is left to those who call the network.
    saved = replace(found, config={**config, "enable_connectors": False}, has_config=True)
    if config.get("observation_filter") == "NoFilter":
        saved = replace(saved, filter=None)
    policy = policy_of(saved, consulted)
    saved = replace(saved, config=config, algorithm=saved.algorithm or policy.spec.origin.algorithm)
    in_effect = _with_defaults(saved, config)
    in_effect["normalize_actions"] = policy.spec.action_rule.scaling == "unsquash"
    if family_of(saved.algorithm) == "evolution":  # no rollout workers, whatever the config said
        in_effect.update(clip_actions=False, enable_connectors=False)
    return Network(policy, saved, in_effect, _releases_to_follow(saved.release))


def matches_script_release(release: Release) -> bool:
    """Whether the Ray that the script was written for can have saved a checkpoint of `release`."""
    stated = active_release.stated or Release(active_release.DEFAULT, active_release.DEFAULT)
    return stated.earliest <= release.latest and release.earliest <= stated.latest


def _releases_to_follow(release: Release) -> Release:
    """A release that the user has named leaves no doubt."""
    nearest = active_release.nearest(release).version
    return release if active_release.stated is None else Release(nearest, nearest)


def _converted(policy: Policy) -> Network:
    """Its config was applied when it was converted."""
    scaling, version = policy.spec.action_rule.scaling, active_release.script().version
    config = {"normalize_actions": scaling == "unsquash", "clip_actions": scaling != "none"}
    releases = policy.spec.origin.release_range or Release(version, version)
    return Network(policy, None, config, _releases_to_follow(releases))


def _with_defaults(saved: SavedPolicy, config: Config) -> Config:
    release = active_release.nearest(saved.release).version
    defaults = default_config(saved.algorithm, release)
    defaults["enable_connectors"] = Behaviour(release).connectors_by_default
    return merge_dicts(defaults, config)


def _acting_differences(trained: Config, scripted: Config, consulted: Collection[str]) -> Iterator[str]:
    """Of the settings that the network read. A custom model is handed its options whole."""
    for place in differing_settings(trained, scripted):
        name, was, now = ".".join(map(str, place)), setting_at(trained, place), setting_at(scripted, place)
        is_option = "model.*" in consulted and name.startswith(_FOR_CUSTOM_MODELS)
        if (is_option or name in (*consulted, "observation_filter")) and now is not ABSENT and _is_plain(was):
            yield f"{name} is {now!r:.60}, but was {was!r:.60}"


def _is_plain(value: object) -> bool:
    """Only these come back from a file as they were."""
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)
