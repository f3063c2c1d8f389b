"""The inference API of old Ray, on top of rayvive's runtime."""

from __future__ import annotations

import functools
import importlib.metadata
import importlib.util
import json
import os
import pickle
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from rayvive.compat.pickles import old_pickles
from rayvive.compat.random_stream import count_forks
from rayvive.compat.table import GYM_TABLE, SCRIPT_TABLE
from rayvive.errors import RayviveError
from rayvive.releases.history import Release, given_release
from rayvive.stubs import active_release, hook
from rayvive.stubs.active_release import answers
from rayvive.stubs.watching import after_import

if TYPE_CHECKING:
    from rayvive.training_script import TrainingSetup

__all__ = ["install", "install_for_environment"]

_options: dict[str, Any] = {}  # the other arguments of the first call, for child processes


def install(
    release: str | Release | None = None,
    *,
    config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    allow_metal: bool = False,
) -> None:
    """Make `import ray` give the old inference API from here on, in child Pythons too.

    A second call changes nothing, except that it may give further answers.

    Args:
        release: The Ray that the calling code was written for; 0.8.5 by default.
        config: Answers to what no file of Ray's settles, such as `{"tensorflow_version": 1}`, or a JSON or
            YAML file of them. They hold for every checkpoint that is restored.
        allow_metal: Leave Apple's GPU visible to TensorFlow. `rayvive doctor` compares it with the CPU.

    Raises:
        RayviveError: A real Ray is already imported, an earlier call chose another release, or `config`
            has a setting that is the script's to make.
    """
    stated, given = given_release(release), _read_answers(config) if config else {}
    if not _options:
        _shadow_ray(stated, allow_metal)
        _options["release"] = release if isinstance(release, str | None) else str(active_release.script())
    elif stated and not stated.earliest <= active_release.script().version <= stated.latest:
        raise RayviveError(
            f"The old API is already installed as Ray {active_release.script()}, and cannot become {stated}. "
            "Use one process for each release."
        )
    answers.update(given)
    _hand_to_children()


def install_for_environment() -> None:
    """Let an old environment's module be imported. Call it first; a second call changes nothing.

    A real Ray, if there is one, stays in charge of `ray`, and gets only the old names that it lacks.
    """
    _serve_libraries()
    if hook.is_installed():
        return
    if importlib.util.find_spec("ray") is None:
        _shadow_ray(None, allow_metal=False)
    else:
        hook.install_package_aliases(SCRIPT_TABLE)
        hook.add_missing_stubs("ray")
        after_import("ray.rllib.env.multi_agent_env", _unreserve_names)


def script_object(setup: TrainingSetup, key: str) -> Any:
    """Unpickle an object of a training script's, in this process or in one of Ray's workers.

    Args:
        setup: What the `script` hint found.
        key: "env_creator", "env_config", "policy_mapping_fn", "callbacks", "policies" or "policies_to_train".

    Returns:
        The object, or None if the script has none. A standard Gym id has no "env_creator".

    Raises:
        RayviveError: It could not be pickled, or what it imports is missing.
    """
    pickled = setup.objects.get(key)
    if not isinstance(pickled, bytes):
        if pickled is not None:
            raise pickled
        return None
    install_for_environment()
    sys.path += [folder for folder in setup.import_path if folder not in sys.path]
    try:
        return pickle.loads(pickled)
    except (ImportError, AttributeError) as error:
        raise RayviveError(
            f"{setup.location}: the trainer's {key} cannot be imported here ({error})."
        ) from error


def is_in_use() -> bool:
    """Whether old modules may have been imported here, which another process could not import unprepared."""
    return bool(_serve_libraries.cache_info().currsize)


def _shadow_ray(stated: Release | None, allow_metal: bool) -> None:
    hook.install(stated.latest if stated else active_release.DEFAULT, SCRIPT_TABLE, inert_training=True)
    active_release.stated, _options["allow_metal"] = stated, allow_metal
    _serve_libraries()
    old_pickles.keep_old_names()
    count_forks()
    if not allow_metal:
        after_import("tensorflow", _hide_metal)


@functools.cache
def _serve_libraries() -> None:
    hook.install_package_aliases(GYM_TABLE)
    hook.add_missing_stubs("gymnasium")
    from rayvive.envs import old_gymnasium

    old_gymnasium.adjust()
    after_import("dill", old_pickles.adjust_dill)
    after_import("cloudpickle", old_pickles.adjust_cloudpickle)


def _read_answers(config: Mapping[str, Any] | str | os.PathLike[str]) -> dict[str, Any]:
    """Read a dict or a file. The reader checks the values when a checkpoint is restored."""
    from rayvive.checkpoint import OWN_SETTINGS, read_given_config  # slow to import, and seldom needed

    given = read_given_config(config)
    if others := [key for key in given.written if key not in OWN_SETTINGS]:
        raise RayviveError(
            f"{given.source}: `{others[0]}` is none of {', '.join(OWN_SETTINGS)}. A script's trainer takes "
            "all other settings from the script's own config, as on Ray."
        )
    return given.written


def _hand_to_children() -> None:
    os.environ["RAYVIVE_OLD_API"] = json.dumps([sys.prefix, {**_options, "config": answers}], default=str)
    folders = [
        os.path.join(os.path.dirname(__file__), "startup"),
        *os.environ.get("PYTHONPATH", "").split(os.pathsep),
    ]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, folders)))


def _hide_metal(tensorflow: ModuleType) -> None:
    """With the plugin installed, TensorFlow takes the GPU unasked."""
    if any(importlib.metadata.distributions(name="tensorflow-metal")):
        tensorflow.config.set_visible_devices([], "GPU")


def _unreserve_names(module: ModuleType) -> None:
    """Old environments assign `num_agents`, which today's base class has made read-only."""
    for name in ("num_agents", "max_num_agents"):
        if isinstance(reserved := vars(module.MultiAgentEnv).get(name), property):
            setattr(module.MultiAgentEnv, name, _Default(reserved))


class _Default:
    """A property that an attribute of the instance outranks."""

    def __init__(self, computed: property) -> None:
        self._computed = computed

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self._computed.__get__(instance, owner)
