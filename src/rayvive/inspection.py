"""What `rayvive inspect` reports, as plain data."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from rayvive.checkpoint import SavedPolicy, acting_settings
from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.custom_model import ModelNotFound
from rayvive.graph.policy_spec import Origin
from rayvive.loading import OpenedAgent
from rayvive.networks.algorithms.identify import candidate_algorithms
from rayvive.networks.build import describe
from rayvive.networks.implied import Implied
from rayvive.networks.weights import WeightMismatch
from rayvive.releases.algorithms import family_of
from rayvive.runtime.policy import Policy
from rayvive.spaces import Box

REPORT_VERSION = 1


def report(opened: OpenedAgent, path: str, hints: Mapping[str, Any]) -> dict[str, Any]:
    """`hints` are those that the agent was opened with, as the command line gave them."""
    saved = opened.saved
    policies = {}
    blanks: dict[str, dict[str, str]] = {}
    for policy_id, policy in opened.agent.policies.items():
        source = saved.policies[policy_id] if saved else None
        entry = policies[policy_id] = _policy_report(policy, source)
        if saved and policy_id in opened.consulted:
            settings = acting_settings(saved, policy_id, opened.consulted[policy_id])
            entry["settings"] = {
                name: {"value": _plain(value), "source": origin} for name, (value, origin) in settings.items()
            }
        if source and isinstance(policy, MissingInformation):
            for name, blank in _blanks(source, policy, opened.implied.get(policy_id, Implied())):
                blanks.setdefault(name, {})[policy_id] = blank
    can_go_on = any(entry["can_act"] or entry["missing"] for entry in policies.values())
    return {
        "format_version": REPORT_VERSION,
        "path": str(saved.path) if saved else path,
        "converted": saved is None,
        "release": str(saved.release) if saved else _first_known(policies, "release"),
        "algorithm": _first_known(policies, "algorithm"),
        "iteration": saved.iteration if saved else None,
        "files": [str(file) for file in saved.files] if saved else [],
        "policies": policies,
        "missing": [entry["missing"] for entry in policies.values() if entry["missing"]],
        "notes": list(opened.notes),
        "command": _command(opened, path, hints, blanks) if can_go_on else None,
    }


def _first_known(policies: dict[str, dict[str, Any]], key: str) -> Any:
    return next((entry[key] for entry in policies.values() if entry[key]), None)


def _policy_report(policy: Policy | RayviveError, saved: SavedPolicy | None) -> dict[str, Any]:
    spec = policy.spec if isinstance(policy, Policy) else None
    source = spec or saved
    origin = spec.origin if spec else describe(saved) if saved else Origin()
    weights = spec.graph.weights if spec else saved.weights if saved else {}
    is_missing = isinstance(policy, MissingInformation)
    return {
        "can_act": spec is not None,
        **asdict(origin),
        "observation_space": _text(source and source.observation_space),
        "action_space": _text(source and source.action_space),
        "recurrent": spec and bool(spec.graph.initial_state),
        "state_shapes": spec and [list(state.shape) for state in spec.graph.initial_state],
        "filter": "MeanStdFilter" if source and source.filter else None,
        "action_scaling": spec and spec.action_rule.scaling,
        "parameters": sum(array.size for array in weights.values()),
        "settings": {},
        "missing": str(policy) if is_missing else None,
        "problem": None if spec or is_missing else str(policy),
    }


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _plain(value: Any) -> Any:
    """`value` as JSON has it."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_number = isinstance(value, int | float) and abs(value) < 2**64
    return value if value is None or is_number else "a huge number" if isinstance(value, int) else str(value)


def _blanks(saved: SavedPolicy, error: RayviveError, sizes: Implied) -> Iterator[tuple[str, str]]:
    """The hints that this policy needs. What only the user can know is in angle brackets."""
    if "has no config" in str(error) or isinstance(error, WeightMismatch):
        yield "config", "<FILE>" if saved.has_config else "<FILE, or {} for the defaults>"
    if isinstance(error, ModelNotFound) or "whose code is not in the checkpoint" in str(error):
        yield "model_file", "<FILE.py>"
    if saved.observation_space is None:
        image = f"Box(<HEIGHT>,<WIDTH>,{sizes.channels})" if sizes.channels else "<SPACE>"
        yield "observation_space", f"Box({sizes.inputs})" if sizes.inputs else image
    lacks_bounds = saved.action_space and "depend on the bounds" in str(error)
    if saved.action_space is None or lacks_bounds:
        choices = [saved.action_space] if lacks_bounds else list(sizes.actions)
        forms = [f"Box(<LOW>,<HIGH>,{a.shape})" if isinstance(a, Box) else str(a) for a in choices]
        # The outputs of a Discrete could as well be those of a MultiDiscrete, but for a Q network.
        is_q = {family_of(algorithm) for algorithm in candidate_algorithms(saved)} == {"dqn"}
        is_settled = len(choices) == 1 and (is_q or isinstance(choices[0], Box))
        yield (
            "action_space",
            forms[0] if is_settled else f"<{re.sub('[<>]', '', ' or '.join(forms)) or 'SPACE'}>",
        )
    for name in {"algorithm", "release"} & {*error.needs, *sizes.needs}:
        yield name, "<NAME>" if name == "algorithm" else "<VERSION>"


def _command(
    opened: OpenedAgent, path: str, hints: Mapping[str, Any], blanks: Mapping[str, Mapping[str, str]]
) -> str:
    path = f"./{path}" if path.startswith("-") else path
    if opened.saved is None:
        has_env = opened.agent.env_config is not None
        return shlex.join(["rayvive", "evaluate", path, *([] if has_env else ["--env", "<ENV>"])])
    acting = [policy_id for policy_id, policy in opened.saved.policies.items() if policy.weights]
    words = ["rayvive", "convert", path, "-o", "converted"]
    for name in dict.fromkeys([*hints, *blanks]):
        given, needed = hints.get(name), blanks.get(name, {})
        if name.endswith("_space"):
            by_policy = {
                **(given if isinstance(given, dict) else dict.fromkeys(acting if given else (), given)),
                **needed,
            }
            is_shared = by_policy.keys() >= set(acting) and len(set(by_policy.values())) == 1
            values = (
                [*by_policy.values()][:1]
                if is_shared
                else [f"{key}={text}" for key, text in by_policy.items()]
            )
        elif needed:
            values = list(needed.values())[:1]
        else:
            values = [] if given is None else [given if isinstance(given, str) else json.dumps(given)]
        words += [word for value in values for word in (f"--{name.replace('_', '-')}", value)]
    return shlex.join(words)
