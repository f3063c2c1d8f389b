"""The report of `rayvive inspect`, as data and as text."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from rayvive.checkpoint import acting_settings, shown_location
from rayvive.errors import MissingInformation, printable
from rayvive.graph.policy_spec import Origin
from rayvive.inspection.next_step import ANSWERED_BY_SCRIPT, propose_commands
from rayvive.inspection.repository import ProjectFiles, find_project_files
from rayvive.loading import OpenedAgent, open_agent
from rayvive.networks.build import describe
from rayvive.runtime.policy import Policy

FORMAT_VERSION = 1
_FOUND_LABELS = {"scripts": "script?", "model_files": "model file?", "configs": "config?"}


@dataclass(frozen=True)
class PolicyInspection:
    """One policy of an inspected agent. None means that the files do not say.

    Attributes:
        settings: Each setting that decides its actions, with its `value` and its `source`.
        missing: What must be passed before it can act.
        problem: Why it cannot act, where no hint would help.
    """

    can_act: bool
    release: str | None
    algorithm: str | None
    framework: str | None
    network: str | None
    observation_space: str | None
    action_space: str | None
    recurrent: bool | None
    state_shapes: list[list[int]] | None
    filter: str | None
    action_scaling: str | None
    parameters: int
    settings: dict[str, dict[str, Any]]
    missing: str | None
    problem: str | None

    def __repr__(self) -> str:
        shapes = self.state_shapes
        settings = (
            f"{name} = {json.dumps(setting['value'])[:200]}".ljust(44) + f" ({setting['source']})"
            for name, setting in self.settings.items()
        )
        return _rows(
            ("network", self.network or "unknown"),
            ("framework", self.framework),
            ("parameters", f"{self.parameters:,}"),
            ("observations", self.observation_space or "unknown"),
            ("actions", self.action_space or "unknown"),
            ("state", None if shapes is None else ", ".join(map(str, shapes)) or "none"),
            ("filter", self.filter or "none"),
            ("settings", "\n".join(settings) or None),
            ("missing", self.missing),
            ("problem", self.problem),
            indent="  ",
        )


@dataclass(frozen=True)
class Inspection:
    """What `rayvive.inspect` found. It prints as the command does, in a notebook too.

    Attributes:
        files: The files that were read.
        missing: What must be passed, for each policy that lacks something.
        found: The repository's likely `scripts`, `model_files` and `configs`, the likeliest first.
        command: What to run next. What only the user can know is in angle brackets.
        command_without_script: The same with hints, where `command` runs a script that was found.
    """

    path: str
    converted: bool
    release: str | None
    algorithm: str | None
    iteration: int | None
    files: list[str]
    policies: dict[str, PolicyInspection]
    missing: list[str]
    notes: list[str]
    found: dict[str, list[str]]
    command: str | None
    command_without_script: str | None

    def to_dict(self) -> dict[str, Any]:
        """Return the report as `rayvive inspect --json` prints it."""
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    def __repr__(self) -> str:
        paragraphs = [
            _rows(
                ("converted" if self.converted else "checkpoint", self.path),
                ("also read", "\n".join(file for file in self.files if file != self.path) or None),
                ("release", f"Ray {self.release}" if self.release else "unknown"),
                ("algorithm", self.algorithm or "unknown"),
                ("iteration", self.iteration),
                *(("note", note) for note in self.notes),
                *((_FOUND_LABELS[kind], "\n".join(paths) or None) for kind, paths in self.found.items()),
            )
        ]
        for policy_id, policy in self.policies.items():
            paragraphs.append(
                f"policy {printable(policy_id)}: {'ready' if policy.can_act else 'cannot act'}\n{policy}"
            )
        steps = {
            "Next, run this": self.command,
            "Or run this, which needs no script": self.command_without_script,
        }
        for start, command in steps.items():
            if command:
                blanks = ", with what is in <angle brackets> filled in" if "<" in command else ""
                paragraphs.append(f"{start}{blanks}:\n  {printable(command)}")
        return "\n\n".join(paragraphs)


def inspect(path: str | os.PathLike[str], **hints: Any) -> Inspection:
    """Report what a saved agent is, what is missing to load it, and what to run next.

    No code is run, except a `model_file` or `script` that is passed.

    Args:
        path: A checkpoint or a converted agent, as for `rayvive.load`.
        **hints: Any other arguments of `rayvive.load`.

    Returns:
        The report. A policy that cannot act is described in it, and raises nothing.

    Raises:
        RayviveError: The path holds no agent that can be read, or a hint is malformed.
    """
    return summarize(open_agent(path, **hints), os.fspath(path), hints)


def summarize(opened: OpenedAgent, path: str, hints: Mapping[str, Any]) -> Inspection:
    """Report on an agent that was opened from `path` with `hints`."""
    saved, path = opened.saved, shown_location(path)
    policies = {policy_id: _inspect_policy(opened, policy_id) for policy_id in opened.agent.policies}
    missing = [policy.missing for policy in policies.values() if policy.missing]
    questions = [each for each in opened.agent.policies.values() if isinstance(each, MissingInformation)]
    needs = ANSWERED_BY_SCRIPT.intersection(need for question in questions for need in question.needs)
    found = find_project_files(saved, needs) if saved and needs else ProjectFiles()
    release = next((policy.release for policy in policies.values() if policy.release), None)
    command, command_without_script = propose_commands(opened, path, hints, found)
    return Inspection(
        path=str(saved.path) if saved else path,
        converted=saved is None,
        release=str(saved.release) if saved else release,
        algorithm=next((policy.algorithm for policy in policies.values() if policy.algorithm), None),
        iteration=saved.iteration if saved else None,
        files=[str(file) for file in saved.files] if saved else [],
        policies=policies,
        missing=missing,
        notes=list(opened.notes),
        found={kind: list(candidates.paths) for kind, candidates in vars(found).items()},
        command=command,
        command_without_script=command_without_script,
    )


def _inspect_policy(opened: OpenedAgent, policy_id: str) -> PolicyInspection:
    policy = opened.agent.policies[policy_id]
    saved = opened.saved.policies[policy_id] if opened.saved else None
    spec = policy.spec if isinstance(policy, Policy) else None
    source = spec or saved
    weights = spec.graph.weights if spec else saved.weights if saved else {}
    settings = {}
    if opened.saved and policy_id in opened.consulted:
        settings = acting_settings(opened.saved, policy_id, opened.consulted[policy_id])
    is_question = isinstance(policy, MissingInformation)
    return PolicyInspection(
        can_act=spec is not None,
        **asdict(spec.origin if spec else describe(saved) if saved else Origin()),
        observation_space=str(source.observation_space) if source and source.observation_space else None,
        action_space=str(source.action_space) if source and source.action_space else None,
        recurrent=bool(spec.graph.initial_state) if spec else None,
        state_shapes=[list(state.shape) for state in spec.graph.initial_state] if spec else None,
        filter="MeanStdFilter" if source and source.filter else None,
        action_scaling=spec.action_rule.scaling if spec else None,
        parameters=sum(array.size for array in weights.values()),
        settings={name: {"value": _as_json(value), "source": at} for name, (value, at) in settings.items()},
        missing=str(policy) if is_question else None,
        problem=None if spec or is_question else str(policy),
    )


def _as_json(value: object) -> object:
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    is_number = isinstance(value, int | float) and abs(value) < 2**64
    return value if value is None or is_number else "a huge number" if isinstance(value, int) else str(value)


def _rows(*pairs: tuple[str, object], indent: str = "") -> str:
    """Lay out labels and values as two columns, leaving out the values that are None."""
    return "\n".join(
        f"{indent}{label if index == 0 else '':<14}{printable(line)}"
        for label, value in pairs
        if value is not None
        for index, line in enumerate(str(value).split("\n"))
    )
