"""Loading a case's agent, and replaying its recordings."""

from __future__ import annotations

from typing import Any

from rayvive.errors import MissingInformation
from rayvive.loading import load
from rayvive.runtime.agent import Agent
from rayvive.runtime.recording import Case
from rayvive.runtime.replay import TOLERANCE, Comparison, replay


def load_case_agent(case: Case, **hints: Any) -> Agent:
    """Load with as little help from `case.json` as will do, so that the files are tested too.

    The case's `models.py`, if it has one, is run. `hints` are as for `load`, and always apply.
    """
    given = {name: hint for name, hint in hints.items() if hint is not None}
    spaces = {
        name: {policy_id: getattr(recording, name) for policy_id, recording in case.recordings.items()}
        for name in ("observation_space", "action_space")
    }
    settings = {**spaces, "config": case.details.get("config_hint", {})}
    release = case.details.get("ray")
    origin = {"algorithm": case.details.get("algorithm"), "release": None if "x" in str(release) else release}
    *attempts, last_attempt = [{}, spaces, settings, {**settings, **origin}]
    if case.details.get("needs_hints"):  # they overruled files that would load without complaint
        attempts = []

    def attempt(help_from_case: dict[str, Any]) -> Agent:
        model = {"model_file": case.model_file, "model_class": case.details.get("model_class")}
        agent = load(case.agent_path, **{**model, **help_from_case, **given})
        for policy_id in case.recordings:
            agent.policy(policy_id)
        return agent

    for help_from_case in attempts:
        try:
            return attempt(help_from_case)
        except MissingInformation:
            continue
    return attempt(last_attempt)


def replay_case(case: Case, agent: Agent, tolerance: float = TOLERANCE) -> dict[str, Comparison]:
    return {
        policy_id: replay(agent.policy(policy_id), recording, tolerance)
        for policy_id, recording in case.recordings.items()
    }
