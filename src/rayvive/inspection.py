"""What `rayvive inspect` reports, as plain data."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.policy_spec import Origin
from rayvive.loading import OpenedAgent
from rayvive.runtime.policy import Policy

if TYPE_CHECKING:
    from rayvive.checkpoint import SavedPolicy

REPORT_VERSION = 1


def report(opened: OpenedAgent, path: str) -> dict[str, Any]:
    saved = opened.saved
    policies = {
        policy_id: _policy_report(policy, saved.policies[policy_id] if saved else None)
        for policy_id, policy in opened.agent.policies.items()
    }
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
    }


def _first_known(policies: dict[str, dict[str, Any]], key: str) -> Any:
    return next((entry[key] for entry in policies.values() if entry[key]), None)


def _policy_report(policy: Policy | RayviveError, saved: SavedPolicy | None) -> dict[str, Any]:
    from rayvive.networks.assemble import describe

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
        "missing": str(policy) if is_missing else None,
        "problem": None if spec or is_missing else str(policy),
    }


def _text(value: object) -> str | None:
    return None if value is None else str(value)
