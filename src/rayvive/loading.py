"""Opens an agent. Every command and method comes through `read_agent`, so all check their hints alike."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rayvive.errors import MissingDependency, MissingInformation, RayviveError, RayviveWarning
from rayvive.graph.policy_spec import PolicySpec, with_dict_order
from rayvive.outputs import PathLike, user_path
from rayvive.runtime.agent import Agent
from rayvive.runtime.manifest import converted_folder, to_entry
from rayvive.runtime.policy import Policy
from rayvive.spaces import Space, has_dict

# A converted agent needs neither the reader nor the networks, and starts sooner without importing them.
if TYPE_CHECKING:
    from rayvive.checkpoint import Hints, SavedAgent, SavedPolicy
    from rayvive.graph.custom_model import ModelSource
    from rayvive.networks.implied import InferredSpaces
    from rayvive.releases.history import Release
    from rayvive.training_script import Command, ScriptFindings, TrainingSetup

_MAX_EXPLAINED_POLICIES = 4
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
    script: Command | None = None,
    filesystem: Any = None,
) -> Agent:
    """Open a checkpoint or a converted agent. The other arguments are hints, for what the files do not say.

    Args:
        path: A checkpoint file, any folder above it, an archive of one, or a converted agent. It may be a
            URI, such as "s3://bucket/trial".
        model_file: The Python file with the agent's custom model. It is run.
        model_class: The class in that file, where the file does not register it.
        config: A dict or a file, merged into the saved config. `{}` accepts the release's defaults.
        observation_space: A gymnasium space or its text form, or a dict of them by policy id.
        action_space: The same, for actions.
        env: An environment or a Gym id, to take the spaces from.
        release: The Ray version that saved the agent, such as "0.8.5".
        algorithm: The algorithm that trained it, such as "PPO".
        script: The training script with its arguments, such as "train.py --lstm". It is run up to where
            training would begin, and gives the config, the models, the spaces and the algorithm.
        filesystem: The pyarrow or fsspec filesystem that `path` is in.

    Returns:
        The agent. If only some of its policies can be built, `Agent.policy` raises for the others.

    Raises:
        MissingInformation: The files cannot settle something. The message says what to pass.
        RayviveError: The files are damaged, a hint does not fit them, or no policy can be built.
    """
    hints = {"config": config, "env": env, "release": release, "algorithm": algorithm}
    hints.update(observation_space=observation_space, action_space=action_space)
    return read_agent(path, model_file, model_class, script=script, filesystem=filesystem, **hints).load()


@dataclass(frozen=True)
class OpenedAgent:
    """A loaded agent whose policies may have failed to build. `saved` is None for a converted one."""

    agent: Agent
    saved: SavedAgent | None
    notes: tuple[str, ...]
    consulted: Consulted = field(default_factory=dict)
    implied: dict[str, InferredSpaces] = field(default_factory=dict)


@dataclass(frozen=True)
class AgentSource:
    """An agent's files, read and checked against the hints. Either `saved` or `converted` is set."""

    saved: SavedAgent | None = None
    converted: Agent | None = None
    notes: tuple[str, ...] = ()
    model_file: PathLike | None = None
    model_class: str | None = None
    findings: ScriptFindings | None = None

    @property
    def script(self) -> TrainingSetup | None:
        """What the training script set up, if one was given."""
        return self.findings.setup if self.findings else None

    @property
    def config(self) -> Mapping[str, Any]:
        """The trainer's config, with the config hint."""
        return self.converted.config if self.converted else self.saved.merged_config if self.saved else {}

    @property
    def release(self) -> Release | None:
        """The Ray releases that can have trained the agent, before any fine-tuning."""
        sources = self.saved or self.converted
        policies = sources.policies.values() if sources else ()
        specs = (policy.spec for policy in policies if not isinstance(policy, RayviveError))
        releases = (spec.origin.release_range for spec in specs if spec)
        return next(releases, self.saved.release if self.saved else None)

    def build(
        self,
        observation_space: Mapping[str, Space] | None = None,
        action_space: Mapping[str, Space] | None = None,
        observation_dicts: Mapping[str, Any] | None = None,
    ) -> OpenedAgent:
        """Build the policies. The arguments are an environment's, and only fill in what is still unknown.

        Args:
            observation_space: The spaces by policy id.
            action_space: The same, for actions.
            observation_dicts: A first observation by policy id, which shows the order of a Dict.
        """
        dicts = observation_dicts or {}
        if self.converted:
            return OpenedAgent(_with_dict_orders(self.converted, dicts), None, self.notes)
        from rayvive.checkpoint import unused_settings
        from rayvive.checkpoint.space_sources import with_environment

        assert self.saved is not None
        observations, actions = observation_space or {}, action_space or {}
        policies = {
            name: with_environment(policy, observations.get(name), actions.get(name), dicts.get(name))
            for name, policy in self.saved.policies.items()
        }
        saved = replace(self.saved, policies=policies)
        consulted: Consulted = {}
        with (
            self.findings.models if self.findings else nullcontext() as of_script,
            _open_model_file(self.model_file, self.model_class) as of_file,
        ):
            agent = build_agent(saved, of_file or of_script, consulted)
        agent.script = self.script
        notes = [*self.notes, *unused_settings(saved, consulted)]
        is_built = len(consulted) == sum(bool(policy.weights) for policy in policies.values())
        if self.model_file and is_built and not any("model.*" in settings for settings in consulted.values()):
            notes.append(
                f"{self.model_file} has no effect: the config names no model that needs it. If the agent had "
                'one, pass config={"model": {"custom_model": NAME}}.'
            )
        return OpenedAgent(agent, saved, tuple(notes), consulted, _explain_questions(agent, saved))

    def load(self, **from_env: Any) -> Agent:
        """Like `build`, but warn of the notes, and raise if no policy can act."""
        opened = self.build(**from_env)
        for note in opened.notes:
            warnings.warn(RayviveWarning(note), stacklevel=3)
        require_acting_policy(opened.agent)
        return opened.agent


def read_agent(
    path: PathLike,
    model_file: PathLike | None = None,
    model_class: str | None = None,
    *,
    script: Command | None = None,
    filesystem: Any = None,
    **hints: Any,
) -> AgentSource:
    """Read an agent's files once, and check the hints against them. The arguments are those of `load`."""
    if model_class is not None and model_file is None:
        raise RayviveError("model_class names a class in a model file. Pass model_file (--model-file) too.")
    is_local = filesystem is None and "://" not in str(path)
    if is_local and (folder := converted_folder(user_path(path))):
        return _read_converted(folder, folder, model_file=model_file, script=script, **hints)

    from rayvive.checkpoint import Hints, ScriptHints, display_path, local_copy, read_checkpoint

    with local_copy(path, filesystem) as local:
        if (not is_local or local != user_path(path)) and (folder := converted_folder(local)):
            return _read_converted(
                folder, display_path(folder), model_file=model_file, script=script, **hints
            )
        saved = read_checkpoint(
            local, Hints(**hints, training_script=None if script is None else ScriptHints())
        )
        source = AgentSource(saved, None, saved.notes, model_file, model_class)
        return source if script is None else _with_script(source, script, local, Hints(**hints))


def _with_script(source: AgentSource, script: Command, path: Path, hints: Hints) -> AgentSource:
    """Run the training script for the checkpoint in `source`, and read that again with what it set up."""
    from rayvive.checkpoint import ScriptHints, read_checkpoint, read_given_config
    from rayvive.training_script import run_script

    saved = source.saved
    assert saved is not None
    given = read_given_config(hints.config).config
    as_trained = replace(saved, release=source.release or saved.release)
    found = run_script(script, as_trained, given)
    setup = found.setup
    spaces = {"observation_space": setup.observation_spaces, "action_space": setup.action_spaces}
    of_script = ScriptHints(setup.location, setup.config, setup.algorithm, spaces, setup.observations)
    try:
        if not any(policy.spec for policy in saved.policies.values()):  # a fine-tuned policy lacks nothing
            saved = read_checkpoint(path, replace(hints, training_script=of_script))
    except BaseException:
        found.models.close()
        raise
    return replace(source, saved=saved, notes=(*saved.notes, *found.notes), findings=found)


def open_agent(path: PathLike, **hints: Any) -> OpenedAgent:
    """Read an agent and build its policies, with no warning or error for those that cannot act."""
    return read_agent(path, **hints).build()


def _read_converted(
    folder: Path, name: PathLike, env: Any = None, from_script: bool = False, **hints: Any
) -> AgentSource:
    """Only the order of a Dict can still be open. `env` gets no warning: it is often there to be played."""
    from rayvive.runtime.converted import read_converted

    agent = Agent(*read_converted(folder))
    specs = {policy_id: agent.policy(policy_id).spec for policy_id in agent.acting_policy_ids}
    unsettled = {
        policy_id: spec.observation_space
        for policy_id, spec in specs.items()
        if has_dict(spec.observation_space) and spec.preprocessing.dict_order != "by_name"
    }
    if unsettled:
        from rayvive.checkpoint import read_given_config
        from rayvive.checkpoint.space_sources import DictObserver, merge_dict_orders

        hints["config"] = config = read_given_config(hints.get("config")).config or {}
        stated, observer = config.pop("observation_dicts", None), DictObserver(env)
        returned = {
            policy_id: merge_dict_orders(space, stated, observer.observe(policy_id, space))
            for policy_id, space in unsettled.items()
        }
        agent = _with_dict_orders(agent, returned)
    unused = ", ".join(key for key, hint in hints.items() if hint not in (None, {}) and not from_script)
    note = f"{name} is already converted, so these have no effect: {unused}. Give them with its checkpoint."
    return AgentSource(converted=agent, notes=(note,) if unused else ())


def _with_dict_orders(agent: Agent, returned: Mapping[str, Any]) -> Agent:
    agent = copy.copy(agent)
    for name in agent.acting_policy_ids:
        if returned.get(name) is not None:
            agent.policies[name] = agent.policy(name).with_dict_order(returned[name])
    return agent


def _open_model_file(path: PathLike | None, name: str | None) -> AbstractContextManager[ModelSource | None]:
    if path is None:
        return nullcontext()
    from rayvive.tracing.sources import ModelFile

    try:
        return ModelFile(user_path(path), name)
    except OSError as error:
        raise RayviveError(
            f"{path}: cannot be read ({error.strerror}). Check the model file's path."
        ) from None


def build_agent(saved: SavedAgent, models: ModelSource | None, consulted: Consulted | None = None) -> Agent:
    """Build each policy. One that cannot be built keeps its reason, and does not block the others."""
    policies = {}
    for policy_id, policy in saved.policies.items():
        settings: dict[str, tuple[Any, bool]] = {}
        policies[policy_id] = _build_policy(policy, models, settings)
        if consulted is not None and isinstance(policies[policy_id], Policy):
            consulted[policy_id] = settings
    kl_coeffs = {name: each.kl_coeff for name, each in saved.policies.items() if each.kl_coeff is not None}
    return Agent(policies, saved.merged_config, timesteps_total=saved.timesteps, kl_coeffs=kl_coeffs)


def _build_policy(
    saved: SavedPolicy, models: ModelSource | None, consulted: dict[str, tuple[Any, bool]]
) -> Policy | RayviveError:
    from rayvive.networks.build import build_policy

    if saved.spec and saved.problem:
        return saved.problem
    try:
        spec = saved.spec or build_policy(saved, models, consulted)
    except RayviveError as error:
        return error
    try:
        return _checked_fine_tuned(spec) if saved.spec else Policy(spec)
    except RayviveError as error:
        error.args = (f"{saved.path}: policy {saved.policy_id!r}: {error}",)
        return error


def _checked_fine_tuned(spec: PolicySpec) -> Policy:
    """Its graph comes from a file, so it gets the checks of a converted agent."""
    from rayvive.runtime.converted import checked_policy

    try:
        # A module whose Dict order was left open read its members in the order of the space.
        return checked_policy(to_entry(with_dict_order(spec, "ordered")), spec.graph)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise RayviveError("it is damaged. Copy the whole checkpoint again.") from error


def _explain_questions(agent: Agent, saved: SavedAgent) -> dict[str, InferredSpaces]:
    """Add to each question what the weights imply, and what would be asked next."""
    asking = [
        (policy, error)
        for policy in saved.policies.values()
        if isinstance(error := agent.policies[policy.policy_id], MissingInformation)
        and not (policy.has_config and policy.observation_space and policy.action_space)
    ]
    found = {}
    for policy, error in asking[:_MAX_EXPLAINED_POLICIES]:
        from rayvive.networks.implied import implied

        sizes = found[policy.policy_id] = implied(policy)
        lines = [str(error), f"Its weights imply {sizes}."] if str(sizes) else [str(error)]
        for actions, question in list(sizes.questions.items())[:1]:
            is_sure = len(sizes.questions) >= len(sizes.actions)
            lines.append(
                str(question) if is_sure else f"If its actions are a {type(actions).__name__}: {question}"
            )
        error.args = ("\n".join(lines),)
    return found


def require_acting_policy(agent: Agent) -> None:
    """Raise the policies' reasons if none can act, as the kind of error that the user can best act on."""
    reasons = [reason for reason in agent.policies.values() if isinstance(reason, RayviveError)]
    if len(reasons) < len(agent.policies):
        return
    if len(reasons) == 1:
        raise reasons[0]
    message = "\n".join(["No policy of this agent can be built.", *(f"- {reason}" for reason in reasons)])
    if any(isinstance(reason, MissingDependency) for reason in reasons):
        raise MissingDependency(message)
    if questions := [reason for reason in reasons if isinstance(reason, MissingInformation)]:
        raise MissingInformation(message, needs=dict.fromkeys(n for each in questions for n in each.needs))
    raise RayviveError(message)
