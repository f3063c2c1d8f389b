"""`load`: from a path to an agent."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rayvive.errors import MissingDependency, MissingInformation, RayviveError, RayviveWarning
from rayvive.outputs import user_path
from rayvive.runtime.agent import Agent
from rayvive.runtime.manifest import converted_folder
from rayvive.runtime.policy import Policy

if TYPE_CHECKING:
    from rayvive.checkpoint import SavedAgent, SavedPolicy
    from rayvive.graph.custom_model import ModelSource
    from rayvive.networks.implied import Implied

PathLike = str | os.PathLike[str]
_MOST_EXPLAINED = 4
Consulted = dict[str, dict[str, tuple[Any, bool]]]
"""By policy id, the settings that its network looked up: the value, and whether a config stated it."""


def load(
    path: PathLike,
    model_file: PathLike | None = None,
    model_class: str | None = None,
    config: Mapping[str, Any] | PathLike | None = None,
    observation_space: Any = None,
    action_space: Any = None,
    env: Any = None,
    *,
    release: str | None = None,
    algorithm: str | None = None,
) -> Agent:
    """Open a checkpoint or a converted agent. The other arguments say what the files may not.

    Args:
        path: A checkpoint file, any folder above it, an archive of one, or a converted agent.
        model_file: The Python file with the agent's custom model. It is run; nothing else is.
        model_class: The class in that file, where the file does not register it.
        config: A dict or a file, laid over the config that was found. `{}` accepts the release's defaults.
        observation_space: A gymnasium space or its text form, or a dict of them by policy id.
        action_space: The same, for actions.
        env: An environment or a Gym id, to take the spaces from.
        release: The Ray version that saved the agent, such as "0.8.5".
        algorithm: The algorithm that trained it, such as "PPO".

    Raises:
        MissingInformation: The files cannot settle something. The message says what to pass.
        RayviveError: No policy can be built. If only some cannot, `Agent.policy` raises for those.
    """
    hints = {"config": config, "env": env, "release": release, "algorithm": algorithm}
    hints.update(observation_space=observation_space, action_space=action_space)
    opened = open_agent(path, model_file, model_class, **hints)
    for note in opened.notes:
        warnings.warn(RayviveWarning(note), stacklevel=2)
    require_acting_policy(opened.agent)
    return opened.agent


@dataclass(frozen=True)
class OpenedAgent:
    """An agent none of whose policies need act. `saved` is None for a converted one."""

    agent: Agent
    saved: SavedAgent | None
    notes: tuple[str, ...]
    consulted: Consulted = field(default_factory=dict)
    implied: dict[str, Implied] = field(default_factory=dict)


def read_saved(path: PathLike, **hints: Any) -> SavedAgent | None:
    """What a checkpoint says, with no network built, or None for a converted agent. Takes `load`'s hints."""
    from rayvive.checkpoint import Hints, opened, read_checkpoint

    hints = {name: hint for name, hint in hints.items() if name not in ("model_file", "model_class")}
    with opened(path) as unpacked:
        return None if converted_folder(unpacked) else read_checkpoint(unpacked, Hints(**hints))


def open_agent(
    path: PathLike, model_file: PathLike | None = None, model_class: str | None = None, **hints: Any
) -> OpenedAgent:
    """The one way in for every command and call, so that each hint is used, refused or warned of."""
    path = user_path(path)
    if folder := converted_folder(path):
        return _open_converted(folder, model_file=model_file, model_class=model_class, **hints)

    from rayvive.checkpoint import Hints, opened, read_checkpoint, unused_settings

    with opened(path) as unpacked:
        if unpacked != path and (folder := converted_folder(unpacked)):
            return _open_converted(folder, model_file=model_file, model_class=model_class, **hints)
        saved = read_checkpoint(unpacked, Hints(**hints))
    consulted: Consulted = {}
    with _model_file(model_file, model_class) as models:
        agent = build_agent(saved, models, consulted)
    notes = [*saved.notes, *unused_settings(saved, consulted)]
    is_built = len(consulted) == sum(bool(policy.weights) for policy in saved.policies.values())
    if model_file and is_built and not any("model.*" in settings for settings in consulted.values()):
        notes.append(
            f"{model_file} has no effect: the config names no model that needs it. If the agent had one, "
            'pass config={"model": {"custom_model": NAME}}.'
        )
    return OpenedAgent(agent, saved, tuple(notes), consulted, _explain_questions(agent, saved))


def _explain_questions(agent: Agent, saved: SavedAgent) -> dict[str, Implied]:
    """Adds to a question what the weights imply, and what would be asked next."""
    asking = [
        (policy, error)
        for policy in saved.policies.values()
        if isinstance(error := agent.policies[policy.policy_id], MissingInformation)
        and not (policy.has_config and policy.observation_space and policy.action_space)
    ]
    found = {}
    for policy, error in asking[:_MOST_EXPLAINED]:
        from rayvive.networks.implied import implied

        sizes = found[policy.policy_id] = implied(policy)
        lines = [str(error), f"Its weights imply {sizes}."] if str(sizes) else [str(error)]
        for actions, question in list(sizes.questions.items())[:1]:
            is_sure = len(sizes.questions) >= len(sizes.actions)
            lines.append(
                question if is_sure else f"If its actions are a {type(actions).__name__}: {question}"
            )
        error.args = ("\n".join(lines),)
    return found


def _open_converted(folder: Path, env: Any = None, **hints: Any) -> OpenedAgent:
    """An environment is often named for another purpose, such as to be played, so it gets no warning."""
    from rayvive.runtime.converted import read_converted

    unused = ", ".join(name for name, hint in hints.items() if hint not in (None, {}))
    note = f"{folder} is already converted, so these have no effect: {unused}. Give them with its checkpoint."
    return OpenedAgent(Agent(*read_converted(folder)), None, (note,) if unused else ())


def _model_file(path: PathLike | None, model_class: str | None) -> AbstractContextManager[ModelSource | None]:
    if path is None:
        if model_class is not None:
            raise RayviveError(
                "model_class names a class in a model file. Pass model_file (--model-file) too."
            )
        return nullcontext()
    from rayvive.tracing.sources import ModelFile

    try:
        return ModelFile(user_path(path), model_class)
    except OSError as error:
        raise RayviveError(
            f"{path}: cannot be read ({error.strerror}). Check the model file's path."
        ) from None


def build_agent(saved: SavedAgent, models: ModelSource | None, consulted: Consulted | None = None) -> Agent:
    """A policy that cannot be built keeps its reason, and does not block the others."""
    policies = {}
    for policy_id, policy in saved.policies.items():
        settings: dict[str, tuple[Any, bool]] = {}
        policies[policy_id] = _build(policy, models, settings)
        if consulted is not None and isinstance(policies[policy_id], Policy):
            consulted[policy_id] = settings
    return Agent(policies, next(iter(saved.policies.values())).config)


def _build(
    saved: SavedPolicy, models: ModelSource | None, consulted: dict[str, tuple[Any, bool]]
) -> Policy | RayviveError:
    from rayvive.networks.build import build_policy

    try:
        spec = build_policy(saved, models, consulted)
    except RayviveError as error:
        return error
    try:
        return Policy(spec)
    except RayviveError as error:
        return type(error)(f"{saved.path}: policy {saved.policy_id!r}: {error}")


def require_acting_policy(agent: Agent) -> None:
    """Where no policy can act, raise their reasons as the kind that the user can best do something about."""
    reasons = [reason for reason in agent.policies.values() if isinstance(reason, RayviveError)]
    if len(reasons) < len(agent.policies):
        return
    if len(reasons) == 1:
        raise reasons[0]
    kinds = (MissingDependency, MissingInformation)
    kind = next((kind for kind in kinds if any(isinstance(r, kind) for r in reasons)), RayviveError)
    raise kind("\n".join(["No policy of this agent can be built.", *(f"- {reason}" for reason in reasons)]))
