"""Running the training script on this stack, up to its first trainer, so that Ray itself reads it.

The stack may lack the script's packages. Then it gets only as far as it can, and rayvive's reading fills in.
"""

import inspect
import linecache
import os
import runpy
import signal
import sys
import traceback
from contextlib import ExitStack
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any, Dict, List, Optional
from unittest import mock

import ray.tune
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.models import ModelCatalog
from ray.tune import registry

from rayvive_recorder import games, spaces, trainer, user_models
from rayvive_recorder.checkpoint import Setup
from rayvive_recorder.failures import Lacking
from rayvive_recorder.settings import is_open

_KINDS = {
    "custom_model": "rllib_model",
    "custom_preprocessor": "rllib_preprocessor",
    "custom_action_dist": "rllib_action_dist",
}


class _Stop(BaseException):
    """No `Exception`, which the script might catch."""


class Script:
    """Runs `job["script"]` as it is made. `setup` is None if that reached no trainer."""

    def __init__(self, job: Dict[str, Any], code: Path) -> None:
        self._job, self._entry, self._code = job, job["script"], code
        self._stand_ins: List[str] = []
        self._is_sure = self._entry["is_only_source"]
        self._main, self._failure = ModuleType("__main__"), ""
        self.setup: Optional[Setup] = None
        standard_ids = games.registered_ids()
        _register_without_pickling()
        with ExitStack() as patches:
            for patch in (
                mock.patch(
                    "builtins.__import__", user_models.tolerant_import(job["import_roots"], self._stand_ins)
                ),
                mock.patch("ray.init"),
                mock.patch("shutil.rmtree"),  # many scripts begin by clearing their results
                mock.patch.object(ray.tune.Trainable, "__init__", lambda *a, **k: self._on_trainer(*a, **k)),
                mock.patch.object(ray.tune.Experiment, "__init__", self._experiment_hook()),
            ):
                patches.enter_context(patch)
            signal.signal(signal.SIGALRM, self._time_out)
            signal.alarm(self._entry["seconds"])
            try:
                self._run()
            except _Stop:
                pass
            except (Exception, SystemExit) as error:
                traceback.print_exc()
                self._failure = f" ({error!r:.200})"
            signal.alarm(0)
        for policy in job["policies"].values():
            if self._stand_ins and policy["env"] not in standard_ids:  # it cannot be played
                policy["env"] = None

    def _run(self) -> None:
        name = self._entry["name"]
        os.environ.update(WANDB_MODE="disabled", MPLBACKEND="agg")
        sys.path[:] = [str(self._job["import_roots"][0]), *sys.path, *map(str, self._job["import_roots"][1:])]
        sys.argv[:] = [name, *self._entry["arguments"]]
        os.chdir(str(self._code / self._entry["folder"]))
        self._own_main, sys.modules["__main__"] = sys.modules["__main__"], self._main
        if self._entry["is_module"]:  # runpy's public functions clear the globals when the module stops
            runpy._run_module_as_main(name)
        else:
            path = self._main.__file__ = sys.argv[0] = str(self._code / name)
            source = self._entry["source"].encode("latin-1")  # of a notebook, its cells
            linecache.cache[path] = len(source), None, decode_source(source).splitlines(True), path
            exec(compile(source, path, "exec"), vars(self._main))

    def _time_out(self, *_: Any) -> None:
        print("The script ran out of time.")
        raise _Stop

    def _on_trainer(self, made: Any, config: Any = None, *args: Any, **kwargs: Any) -> None:
        self._found(type(made), config, getattr(made, "_env_id", None))

    def _experiment_hook(self) -> Any:
        """Every way to start Tune makes an `Experiment` first."""
        signature = inspect.signature(ray.tune.Experiment.__init__)

        def hook(*args: Any, **kwargs: Any) -> None:
            given = signature.bind(*args, **kwargs).arguments
            run, config = given["run"], given.get("config") or {}
            if inspect.isfunction(run):
                self._is_sure &= not is_open(config)
                run(config, *[mock.Mock()] * ("reporter" in inspect.signature(run).parameters))
                raise _Stop
            self._found(run, config, None)

        return hook

    def _found(self, run: Any, config: Any, env: Any) -> None:
        config = config.to_dict() if hasattr(config, "to_dict") else dict(config or {})
        if self._entry["is_first"]:
            # Another class may have defaults of its own, and a stand-in may have changed any value.
            algorithm = self._job["algorithm"]
            is_sure = self._is_sure and not self._stand_ins
            is_sure = is_sure and (run == algorithm or run is trainer.algorithm_class(algorithm))
            kept = {key: value for key, value in config.items() if key not in self._entry["undecided"]}
            self.setup = Setup(kept, is_sure)
            if not is_open(config.get("env_config")):
                self.setup = self._with_environment(env or config.get("env"), config.get("env_config") or {})
        raise _Stop

    def _with_environment(self, env: Any, settings: Dict[str, Any]) -> Setup:
        stand_ins = len(self._stand_ins)
        if isinstance(env, str) and registry._global_registry.contains(registry.ENV_CREATOR, env):
            env = registry._global_registry.get(registry.ENV_CREATOR, env)
        made = spaces.gym.make(env) if isinstance(env, str) else env(EnvContext(settings, worker_index=0))
        # RLlib wraps an Atari game, and several agents may have spaces of their own.
        is_plain = not (isinstance(made, MultiAgentEnv) or hasattr(getattr(made, "unwrapped", 0), "ale"))
        is_sure = self.setup.is_sure and is_plain and len(self._stand_ins) == stand_ins
        found = made.observation_space, made.action_space
        return self.setup._replace(env_spaces=found, env_is_sure=is_sure)

    def import_modules(self) -> None:
        """An algorithm of the new API stack often imports its RLModule only as it is built."""
        for file in self._entry["module_files"]:
            user_models.run(self._path(file), self._job["import_roots"])

    def _path(self, file: str) -> Path:
        return Path(os.path.normpath(str(self._code / file)))

    def register_missing(self, configs: List[Dict[str, Any]]) -> None:
        """Where the script stopped short of a registration, take the class from the file that rayvive saw."""
        for kind, name, file, class_name in self._entry["classes"]:
            wanted = {config.get("model", {}).get(kind) for config in configs} & {name, class_name}
            for each in (
                each for each in wanted if not registry._global_registry.contains(_KINDS[kind], each)
            ):
                path = self._path(file)
                is_main = str(path) == getattr(self._main, "__file__", None)
                module = self._main if is_main else user_models.run(path, self._job["import_roots"])
                if not inspect.isclass(getattr(module, class_name, None)):
                    raise Lacking(
                        f"The script fails there before it defines {class_name}{self._failure}. Install its "
                        "packages in a stack (`rayvive stack DIR --project .`), and name that with --stack."
                    )
                getattr(ModelCatalog, f"register_{kind}")(each, getattr(module, class_name))


def _register_without_pickling() -> None:
    """Ray pickles what is registered, and a stand-in for a missing package cannot be pickled."""
    rays, kept = registry._global_registry, {}
    contains, get = rays.contains, rays.get
    rays.register = lambda category, key, value: kept.update({(category, key): value})
    rays.contains = lambda *place: place in kept or contains(*place)
    rays.get = lambda *place: kept[place] if place in kept else get(*place)
