"""The `script` hint: what an old training script says about the agent that it trained.

The script runs in a child process, `rayvive.compat.probe`, which stops it where training would begin.
The child then stays to trace the models that the script registered.
"""

from __future__ import annotations

import os
import shlex
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from rayvive.checkpoint import (
    ABSENT,
    MODEL_SECTIONS,
    OWN_SETTINGS,
    TRAINER_SETTINGS,
    SavedAgent,
    SavedPolicy,
    differing_settings,
    is_rllib_config,
    merge_configs,
    policy_config,
    setting_at,
)
from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.custom_model import ModelSource
from rayvive.networks.build import build_policy
from rayvive.networks.weights import WeightMismatch
from rayvive.releases.history import MODEL_DEFAULTS, Release
from rayvive.spaces import Space
from rayvive.tracing.sources import ModelFile
from rayvive.tracing.worker_process import WorkerProcess

Config = dict[str, Any]
Command = str | os.PathLike[str] | Sequence[str]

TIME_LIMIT_VARIABLE, DEFAULT_TIME_LIMIT = "RAYVIVE_SCRIPT_SECONDS", 120
# The top-level settings under which two trials can act differently, or play another game.
ACTING_KEYS = frozenset(
    {*MODEL_SECTIONS, *TRAINER_SETTINGS, "multiagent", "policies", "env", "env_config", "horizon"}
    | {"clip_rewards", "preprocessor_pref", "_disable_preprocessor_api", "_disable_action_flattening"}
)


@dataclass(frozen=True)
class ScriptRequest:
    """What the child needs: the command, and what the checkpoint and the user have said already.

    `is_saved` says whether the files hold the trainer's config.
    """

    name: str
    arguments: tuple[str, ...]
    is_module: bool
    release: Release
    known_config: Config
    is_saved: bool
    checkpoint_files: tuple[Path, ...]
    time_limit: int


@dataclass(frozen=True)
class TrainingSetup:
    """One trainer or Tune trial that a script set up. It can be pickled.

    Attributes:
        location: The script's file and line.
        algorithm: Such as "PPO".
        config: The script's own settings as plain data, without those in `undecided`.
        observation_spaces: By policy id, where the config or the environment gave one.
        action_spaces: The same, for actions.
        policy_of_agent: What the policy mapping says of the agents that start an episode.
        observations: A first one for each policy that reads a Dict, which shows the order of its members.
        undecided: The training settings that the script searches over, and that no file settles.
        doubt: Why the agent may be that of a run which was not seen, such as a later one.
        environment_failure: Why the environment could not be made.
        classes: What the script registered, by kind, such as "custom_model", and by name: the class's file
            and its own name.
        objects: Pickles for `compat.script_object`, or the reason why there is none.
        import_path: The folders that those pickles import from.
    """

    location: str
    algorithm: str | None
    config: Config
    observation_spaces: Mapping[str, Space] = field(default_factory=dict)
    action_spaces: Mapping[str, Space] = field(default_factory=dict)
    policy_of_agent: Mapping[str, str] = field(default_factory=dict)
    observations: Mapping[str, Any] = field(default_factory=dict, repr=False)
    undecided: tuple[str, ...] = ()
    doubt: str | None = None
    environment_failure: str | None = None
    classes: Mapping[str, Mapping[str, tuple[str, str]]] = field(default_factory=dict, repr=False)
    objects: Mapping[str, bytes | RayviveError] = field(default_factory=dict, repr=False)
    import_path: tuple[str, ...] = ()


@dataclass(frozen=True)
class ScriptFindings:
    """`models` holds the script's process, and should be closed. `notes` are for the user.

    `is_first` says whether `setup` acts like the first that the script made.
    """

    setup: TrainingSetup
    models: ModelFile
    notes: tuple[str, ...]
    request: ScriptRequest
    is_first: bool


def run_script(command: Command, saved: SavedAgent, given_config: Config | None = None) -> ScriptFindings:
    """Run a training script up to its trainer, and find the setup that `saved` came from.

    Args:
        command: "train.py ARGS" or "-m package.train ARGS", "rllib train ARGS", a path, or a list of words.
        saved: The checkpoint, read without the script.
        given_config: The user's `config` hint, which settles what the script leaves open.

    Raises:
        MissingInformation: Several of the script's trials fit the checkpoint, and they differ.
        RayviveError: The script fails, hangs or ends before it sets up a trainer.
    """
    name, *arguments = _split(command)
    if is_module := name == "-m":
        name, *arguments = arguments
    known, is_saved = merge_configs(saved.merged_config, given_config or {}), is_rllib_config(saved.config)
    request = ScriptRequest(
        name, tuple(arguments), is_module, saved.release, known, is_saved, saved.files, _time_limit()
    )
    process = _ScriptProcess(request)
    with ExitStack() as on_failure:
        on_failure.enter_context(process)
        setups = [_with_saved_id(each, saved) for each in process.setups]
        setup = _choose(setups, saved, known, process)
        _require_registered(setup, setups[-1])
        # Such a hint as `tensorflow_version` answers another question.
        is_answered = given_config is not None and (not given_config or given_config.keys() - {*OWN_SETTINGS})
        if setup.doubt and not (is_saved or is_answered or is_rllib_config(known)):
            raise MissingInformation(
                f"{setup.location}: the settings depend on {setup.doubt}, and no file holds the agent's. "
                "Pass those that may differ as config= (--config), or {} to take this trainer's.",
                needs=["config"],
            )
        on_failure.pop_all()
    notes = tuple(filter(None, [setup.environment_failure]))
    return ScriptFindings(setup, process, notes, request, not _acting_differences([setups[0], setup]))


def _require_registered(setup: TrainingSetup, last: TrainingSetup) -> None:
    """The script's process can trace only the class that a name was given last."""
    for kind, classes in setup.classes.items():
        for name in (name for name, cls in classes.items() if last.classes[kind].get(name) != cls):
            raise RayviveError(
                f"{last.location}: the script has registered a second class as {name!r}. In place of the "
                "script, name the agent's with model_file= and model_class= (--model-file, --model-class)."
            )


def _split(command: Command) -> tuple[str, ...]:
    """As a shell splits it, with no expansion but `~`. A leading `python` is dropped."""
    if isinstance(command, os.PathLike) or (isinstance(command, str) and os.path.isfile(command)):
        return (os.fspath(command),)
    try:
        words = shlex.split(command) if isinstance(command, str) else list(map(os.fspath, command))
    except (ValueError, TypeError) as error:
        raise RayviveError(
            f"script {command!r} cannot be read ({error}). Write it as 'train.py ARGS'."
        ) from None
    if words and os.path.basename(words[0]).rstrip("0123456789.") == "python":
        words = words[1:]
    if words[:2] == ["rllib", "train"]:
        words[:2] = ["-m", "ray.rllib.train"]
    if words in ([], ["-m"]):
        raise RayviveError("script names no file. Write it as 'train.py ARGS' or '-m package.train ARGS'.")
    return (os.path.expanduser(words[0]), *words[1:])


def _time_limit() -> int:
    text = os.environ.get(TIME_LIMIT_VARIABLE) or str(DEFAULT_TIME_LIMIT)
    if not text.isdecimal() or not 0 < int(text) < 10**6:
        raise RayviveError(f"{TIME_LIMIT_VARIABLE} is {text!r}. Set it to a whole number of seconds.")
    return int(text)


class _ScriptProcess(ModelFile):
    """The child, as a source of models."""

    def __init__(self, request: ScriptRequest) -> None:
        self.path, self._request = Path(request.name), request
        self.setups: list[TrainingSetup] = []
        self._worker = self._start_worker()

    def provides(self, model_name: str) -> bool:
        return any(model_name in setup.classes["custom_model"] for setup in self.setups)

    def _start_worker(self) -> WorkerProcess:
        worker = WorkerProcess(self.path, module="rayvive.compat.probe")
        outcome, _ = worker.ask(self._request)
        if isinstance(outcome, RayviveError):
            worker.close()
            raise outcome
        self.setups = cast("list[TrainingSetup]", outcome)
        return worker


def _with_saved_id(setup: TrainingSetup, saved: SavedAgent) -> TrainingSetup:
    """Ray 0.6 called the only policy "default"."""
    if list(saved.policies) != ["default"] or "multiagent" in setup.config:
        return setup
    fields = ("observation_spaces", "action_spaces", "observations")
    renamed: Config = {
        name: dict(zip(saved.policies, getattr(setup, name).values(), strict=False)) for name in fields
    }
    return replace(setup, **renamed)


def _choose(
    setups: Sequence[TrainingSetup], saved: SavedAgent, known: Config, models: ModelSource
) -> TrainingSetup:
    """Each test narrows the choice. If nothing passes one, loading will say what does not fit."""
    if saved.merged_config:  # Tune saved only the settings that it was given
        known = merge_configs({"model": dict(MODEL_DEFAULTS)}, known)
    tests = (
        lambda setup: all(each.algorithm in (None, setup.algorithm) for each in saved.policies.values()),
        lambda setup: _agrees(setup.config, known),
        lambda setup: _agrees({key: setup.config[key] for key in ACTING_KEYS & setup.config.keys()}, known),
        lambda setup: all(_policy_agrees(setup.config, known, name) for name in saved.policies),
        lambda setup: all(_fits(setup, each, models) for each in saved.policies.values() if each.weights),
    )
    for test in tests:
        if _acting_differences(setups):
            setups = list(filter(test, setups)) or setups
    if differences := _acting_differences(setups):
        places = " and ".join(dict.fromkeys(setup.location for setup in setups))
        raise MissingInformation(
            f"{places}: the script sets up {len(setups)} trainers, which differ in {', '.join(differences)}, "
            "and the files do not say which saved the checkpoint. Pass that one's settings as config= "
            "(--config), or its algorithm as algorithm= (--algorithm).",
            needs=["config"],
        )
    first = setups[0]
    open_keys = sorted(
        {place[0] for other in setups for place in differing_settings(first.config, other.config)}
    )
    config = {key: value for key, value in first.config.items() if key not in open_keys}
    return replace(first, config=config, undecided=(*first.undecided, *open_keys))


def _agrees(config: Config, known: Config) -> bool:
    """Whether `known` states none of the script's settings differently."""
    places = differing_settings(config, known)
    return all(setting_at(config, place) is ABSENT or setting_at(known, place) is ABSENT for place in places)


def _policy_agrees(config: Config, known: Config, policy_id: str) -> bool:
    """The same for the settings by which one policy acts, with its own overrides applied."""
    own = policy_config(config, policy_id)
    keys = (ACTING_KEYS - {"multiagent", "policies"}) & own.keys()
    return _agrees({key: own[key] for key in keys}, policy_config(known, policy_id))


def _fits(setup: TrainingSetup, policy: SavedPolicy, models: ModelSource) -> bool:
    """Whether the weights can be those of this setup's network."""
    name = policy.policy_id
    candidate = replace(
        policy,
        config=merge_configs(policy_config(setup.config, name), policy.config),
        has_config=True,
        algorithm=policy.algorithm or setup.algorithm,
        observation_space=policy.observation_space or setup.observation_spaces.get(name),
        action_space=policy.action_space or setup.action_spaces.get(name),
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            build_policy(candidate, models)
    except RayviveError as error:
        return not isinstance(error, WeightMismatch)  # a network that we cannot build may be the right one
    return True


def _acting_differences(setups: Sequence[TrainingSetup]) -> list[str]:
    first, names = setups[0], set()
    for other in setups[1:]:
        places = differing_settings(first.config, other.config)
        names |= {".".join(map(str, place)) for place in places if place[0] in ACTING_KEYS}
        fields = ("algorithm", "observation_spaces", "action_spaces")
        names |= {name for name in fields if getattr(first, name) != getattr(other, name)}
    return sorted(names)
