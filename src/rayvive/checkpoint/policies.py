"""Reads one policy: its config, algorithm, spaces, connectors, weights and filter."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rayvive.checkpoint.config.merge import (
    Config,
    PolicyEntry,
    as_policy_entry,
    merge_configs,
    policy_entries,
)
from rayvive.checkpoint.files import NO_MODULE, display_path
from rayvive.checkpoint.layouts import StoredPolicy
from rayvive.checkpoint.limits import USE_REAL_RAY, ReadBudget, Unreadable
from rayvive.checkpoint.new_stack.pipelines import AGENT_HINT, single_agent_pipeline
from rayvive.checkpoint.pickles.parser import attributes, entries
from rayvive.checkpoint.pickles.values import ValueReader
from rayvive.checkpoint.saved import Named, SavedPolicy
from rayvive.checkpoint.space_sources import ROLES, SpaceHints, spaces_in_config
from rayvive.checkpoint.weights import (
    check_finite_weights,
    filter_fields,
    has_weights_key,
    read_filter,
    read_weights,
)
from rayvive.errors import MissingInformation, RayviveError
from rayvive.releases import algorithms
from rayvive.releases.algorithms import canonical
from rayvive.releases.defaults import SWITCHES


def algorithm_of_trainer(algorithm_class: Any, config: dict[str, Any]) -> str | None:
    for named in (algorithm_class, config.get("algo_class"), config.get("class")):
        if isinstance(named, Named) and _may_be_rllibs(named):
            return canonical(named.name)
    environment = config.get("env_config")
    # The Flow project keeps the name beside its own parameters, for its replay tool.
    if (
        isinstance(environment, dict)
        and "flow_params" in environment
        and isinstance(environment.get("run"), str)
    ):
        return canonical(environment["run"])
    return None


def _algorithm_of_policy(policy_class: Named | None, trainer: str | None) -> str | None:
    if policy_class is None or not _may_be_rllibs(policy_class):
        return trainer
    return algorithms.algorithm_for_policy(policy_class.name, trainer)


def algorithm_of_folder(checkpoint: Path) -> str | None:
    """Tune begins a trial folder's name with the algorithm: PPO_CartPole-v0_0_2020-05-01_12-00-00abc."""
    for folder in checkpoint.absolute().parents[:3]:
        match = re.match(r"(APEX_DDPG|[A-Za-z0-9]+)_.*\d{4}-\d\d-\d\d_\d\d-\d\d", folder.name)
        if match:
            return canonical(match[1])
    return None


def _may_be_rllibs(named: Named) -> bool:
    """RLlib built many classes at run time, and those were stored by value, without a module."""
    return not named.module or named.module.startswith(("ray.", "rllib_"))


Connectors = dict[str, dict[Any, Any]]
"""Each one's saved parameters, by its name, in running order."""

_FILTERS = ("MeanStdObservationFilterAgentConnector", "ConcurrentMeanStdObservationFilterAgentConnector")
# In the only order that RLlib itself gave them.
_KNOWN_CONNECTORS = (
    "ClipRewardAgentConnector",
    "ObsPreprocessorConnector",
    *_FILTERS,
    "StateBufferConnector",  # hands on the state and the previous action, as an episode does here
    "ViewRequirementAgentConnector",  # keeps the windows of earlier steps, as the step graph does
    "ConvertToNumpyConnector",
    "NormalizeActionsConnector",
    "ClipActionsConnector",
    "ImmutableActionsConnector",
)


def _read_connectors(state: Any, budget: ReadBudget) -> Connectors:
    found: Connectors = {}
    for side in ("agent", "action"):
        members = _pair(entries(state, "connector_configs").get(side))[1]
        members = members if isinstance(members, list | tuple) else ()
        budget.spend_values(1 + len(members))
        for name, fields in map(_pair, members):
            name = name[:100] if isinstance(name, str) else ""
            found[f"{name}, twice" if name in found else name] = entries(fields)
    return found


def _pair(node: Any) -> Any:
    return node if isinstance(node, list | tuple) and len(node) == 2 else ("", None)


def _refuse_unknown_connectors(connectors: Connectors) -> None:
    for name in connectors:
        if name not in _KNOWN_CONNECTORS:
            raise Unreadable(f"it uses the connector {name!r}, whose code we do not have", USE_REAL_RAY)
    if list(connectors) != sorted(connectors, key=_KNOWN_CONNECTORS.index):
        raise Unreadable(
            f"its connectors run in an order of their own: {', '.join(connectors)}", USE_REAL_RAY
        )


def _connector_settings(connectors: Connectors) -> dict[str, Any]:
    """A restored policy ran its saved connectors, whatever its config said; these settings say the same."""
    if not connectors:
        return {}
    clipping = connectors.get("ClipRewardAgentConnector", {})
    limit = clipping.get("limit")
    limit = float(min(abs(limit), 1e38)) if isinstance(limit, int | float) else 0.0
    settings = {
        "enable_connectors": True,
        "clip_rewards": clipping.get("sign") is True or limit or False,
        "normalize_actions": "NormalizeActionsConnector" in connectors,
        "clip_actions": "ClipActionsConnector" in connectors,
    }
    return (
        settings
        if "ObsPreprocessorConnector" in connectors
        else {**settings, "_disable_preprocessor_api": True}
    )


def _connector_filter(connectors: Connectors) -> dict[Any, Any] | None:
    return next((connectors[name] for name in _FILTERS if name in connectors), None)


# Without connectors, the sampler took these from the trainer's config, whatever a policy's own said.
_SAMPLER_KEYS = ("clip_actions", "normalize_actions")


@dataclass
class PolicyReader:
    """`found` is the trainer's config from all files, and `given` the caller's. Fills `marks` and `notes`."""

    values: ValueReader
    found: Config
    given: Config
    spaces: SpaceHints
    trainer_algorithm: str | None
    notes: list[str]
    from_script: bool
    marks: set[str] = field(default_factory=set)
    own_config: Config = field(default_factory=dict)  # a whole one that a policy saved

    def __post_init__(self) -> None:
        self._found_entries, self._given_entries = policy_entries(self.found), policy_entries(self.given)

    def fill(self, policy: SavedPolicy, stored: StoredPolicy) -> None:
        """Whatever is wrong becomes the policy's `problem`, and so does not stop the others."""
        policy.problem = stored.problem
        if policy.policy_id == "default_policy":
            self.marks.add("policy called default_policy")
        parts = [self._fill_config, self._fill_weights, self._fill_filter]
        if stored.fine_tuned:
            parts = [self._fill_fine_tuned]
        elif stored.module:
            parts = [*parts[: 3 if stored.module.is_in_policy else 1], self._fill_module]
        for part in parts:
            try:
                part(policy, stored)
            except Unreadable as error:
                message = f"{display_path(stored.file)}: policy {policy.policy_id!r}: {error}. {error.advice}"
                policy.problem = policy.problem or RayviveError(message)
            except MissingInformation as error:
                message = f"{policy.path}: policy {policy.policy_id!r}: {error}"
                policy.problem = policy.problem or MissingInformation(message, needs=error.needs)

    def _fill_config(self, policy: SavedPolicy, stored: StoredPolicy) -> None:
        spec = as_policy_entry(self.values.read(stored.spec))
        in_found = self._found_entries.get(policy.policy_id, PolicyEntry())
        in_given = self._given_entries.get(policy.policy_id, PolicyEntry())
        config, is_whole = self.found, "framework" in spec.config and "gamma" in spec.config
        own = merge_configs(in_found.config, spec.config, self.values.budget)
        own = {k: v for k, v in own.items() if k not in _SAMPLER_KEYS or (is_whole and k not in self.found)}
        in_connectors = _connector_settings(_read_connectors(stored.state, self.values.budget))
        for layer in (own, in_connectors, self.given, in_given.config):
            config = merge_configs(config, layer, self.values.budget) if layer else config
        policy.config = merge_configs(config, {}, self.values.budget)
        policy.has_config |= is_whole
        if is_whole:
            self.own_config = spec.config
        policy.policy_class = spec.policy_class or in_given.policy_class or in_found.policy_class
        stated = _algorithm_of_policy(policy.policy_class, self.trainer_algorithm)
        if policy.algorithm and stated and policy.algorithm not in (stated, self.trainer_algorithm):
            self.notes.append(
                f"The files say that {stated} trained this agent. Took {policy.algorithm}, as asked."
            )
        policy.algorithm = policy.algorithm or stated
        dicts = policy.config.get("observation_dicts")
        if dicts is not None and not (isinstance(dicts, str) and dicts in ("plain", "ordered")):
            raise RayviveError(f'observation_dicts must be "plain" or "ordered", not {dicts!r:.60}.')
        if stored.module and not stored.module.is_in_policy:
            return
        is_new = any(spec.config.get(key, self.found.get(key)) is True for key in SWITCHES)
        if is_new and not stored.module:
            raise Unreadable(*NO_MODULE)
        model = config.get("model")
        if isinstance(model, dict) and model.get("custom_preprocessor"):
            spec = replace(spec, observation_space=None)  # what that made, not what it read
        for role in ROLES:
            hinted = spaces_in_config([getattr(in_given, role), self.given.get(role)], self.values.budget)
            in_files = [getattr(spec, role), getattr(in_found, role), self.found.get(role)]
            saved = spaces_in_config(in_files, self.values.budget)
            setattr(policy, role, self.spaces.resolve(role, policy, hinted, saved, config.get("env")))
        policy.observation_dicts = self.spaces.observation_dicts(
            policy.policy_id, policy.observation_space, dicts
        )

    def _fill_module(self, policy: SavedPolicy, stored: StoredPolicy) -> None:
        """`policy.config` is the algorithm's, with the hints over it. Its `model` is the old stack's."""
        assert stored.module is not None
        own_entry = self._given_entries.get(policy.policy_id, PolicyEntry())
        given = merge_configs(self.given, own_entry.config)
        model = stored.module.model_config
        # A whole config, such as the trial's params.json, has a `model` that the module never followed.
        for key in ("model", "model_config") if given.keys().isdisjoint(SWITCHES) else ():
            model = merge_configs(model, given[key]) if isinstance(given.get(key), dict) else model
        policy.weights = stored.module.weights or policy.weights
        policy.module = module = replace(stored.module, weights=policy.weights)
        policy.config = {**policy.config, "model": model}
        if module.is_in_policy or policy.problem:
            return
        pipeline = single_agent_pipeline(module, policy.policy_id, given.get(AGENT_HINT))
        policy.module = replace(module, pipeline=pipeline)
        for role in ROLES:
            saved = getattr(pipeline or module, role) or (
                module.action_space if role == "action_space" else None
            )
            in_config = [getattr(own_entry, role), self.given.get(role)]
            hinted = [] if saved else spaces_in_config(in_config, self.values.budget)
            setattr(policy, role, self.spaces.resolve(role, policy, hinted, [saved] if saved else []))
        if pipeline:
            policy.config.update({key: value for key, value in pipeline.scaling.items() if key not in given})

    def _fill_fine_tuned(self, policy: SavedPolicy, stored: StoredPolicy) -> None:
        assert stored.fine_tuned is not None
        policy.spec = spec = stored.fine_tuned.spec
        policy.weights, policy.config = dict(spec.graph.weights), merge_configs(self.found, self.given)
        policy.observation_space, policy.action_space = spec.observation_space, spec.action_space
        policy.has_config = True
        for role in ROLES:
            if self.spaces.resolve(role, policy, [], [getattr(spec, role)]) != getattr(spec, role):
                self.notes.append(f"Policy {policy.policy_id!r} was fine-tuned, so it keeps its {role}.")

    def _fill_weights(self, policy: SavedPolicy, stored: StoredPolicy) -> None:
        weights = read_weights(stored.state, self.values.budget)
        policy.weights, policy.weight_layout = weights.arrays, weights.layout
        self.marks |= weights.marks
        if has_weights_key(stored.state):
            names = {key for key in entries(stored.state) if isinstance(key, str)}
            self.values.budget.spend_values(len(names))
            policy.traces |= names
            self.marks |= names & {"policy_spec"}
            if "policy_spec" in names:
                self.marks.add("num_grad_updates" if "num_grad_updates" in names else "no num_grad_updates")
            policy.kl_coeff = self.as_number(entries(stored.state).get("current_kl_coeff"))
        check_finite_weights(weights.arrays)

    def as_number(self, node: Any) -> float | None:
        value = self.values.read(node)
        return float(value) if type(value) in (int, float) and 0 <= value < 1e300 else None

    def _fill_filter(self, policy: SavedPolicy, stored: StoredPolicy) -> None:
        saved_connectors = _read_connectors(stored.state, self.values.budget)
        _refuse_unknown_connectors(saved_connectors)
        in_connector = _connector_filter(saved_connectors)
        own_entry = self._given_entries.get(policy.policy_id, PolicyEntry())
        asked = merge_configs(self.given, own_entry.config).get("observation_filter")
        if isinstance(asked, str) and asked == "NoFilter":
            if in_connector or "destd" in attributes(stored.filter):
                self.notes.append(f"The saved filter of policy {policy.policy_id!r} was left out, as asked.")
            return
        if saved_connectors and not in_connector:
            return  # Ray 2.0's connectors passed over the worker's filter
        fields = in_connector or filter_fields(stored.filter)
        if fields is None:
            wanted = policy.config.get("observation_filter")
            if stored.filter is None and policy.weights and isinstance(wanted, str) and wanted != "NoFilter":
                raise Unreadable(
                    f"it was trained with a {wanted[:50]}, whose statistics are not in these files",
                    "Give the whole checkpoint's folder.",
                )
            return
        self.marks.add(f"filter with{'' if 'no_preprocessor' in fields else 'out'} no_preprocessor")
        self.marks.add("filter with rs" if "rs" in fields else "filter with running_stats")
        policy.filter = read_filter(fields, policy.observation_space, self.values.budget)
        if in_connector and policy.filter and not self.from_script:
            self.notes.append(
                f"Policy {policy.policy_id!r} filters its observations, as in training and evaluation. "
                "From Ray 2.2, compute_single_action skipped that step; to skip it too, pass "
                'config={"observation_filter": "NoFilter"}.'
            )
