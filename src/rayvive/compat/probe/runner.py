"""The child process of the `script` hint: runs a training script until it would start to train.

The script is never unwound. At that point this process answers its parent from where it stands, so that
the registered models are traced with the globals and the working folder that training would have had.
"""

from __future__ import annotations
import __future__

import ast
import faulthandler
import importlib
import inspect
import os
import pickle
import sys
import threading
import traceback
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any, BinaryIO, NoReturn

from rayvive.compat import session, tune
from rayvive.compat.algorithms import get_agent_class
from rayvive.compat.probe import tasks
from rayvive.compat.probe.circumstances import Circumstances
from rayvive.compat.probe.describe import SetupReader
from rayvive.compat.probe.guard import protect
from rayvive.compat.probe.imports import ProjectFinder, users_sources, without_unneeded
from rayvive.compat.probe.later_runs import Running, later_run
from rayvive.compat.probe.search_space import trials
from rayvive.compat.script import find_module, read_source
from rayvive.compat.trainer import Trainer
from rayvive.errors import RayviveError, RayviveWarning
from rayvive.graph.custom_model import ModuleRequest, Part
from rayvive.stubs import active_release
from rayvive.stubs.inert import Placeholder
from rayvive.tracing.failures import LostNameError, described
from rayvive.tracing.importing import Scope, import_leniently
from rayvive.tracing.source import is_notebook, line_in, notebook_doubt
from rayvive.tracing.sources import RegisteredModels
from rayvive.tracing.user_code import is_users
from rayvive.tracing.worker import answer_for_range
from rayvive.tracing.worker_process import Answer, Request
from rayvive.training_script import ACTING_KEYS, TIME_LIMIT_VARIABLE, ScriptRequest, TrainingSetup

# The trainer's methods at which a script has set up all that it will.
_STOPS = ("train", "step", "save", "restore", "load_checkpoint", "evaluate", "compute_single_action")
# If one of these fails, only the names that it binds are lost: training imports more than an agent needs.
_LENIENT = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)
_SEARCHERS = ("ray.tune.suggest.", "ray.tune.search.")
_GRACE_SECONDS = 10
_ARGUMENTS = "Name the script that trained the agent, with its arguments: --script 'train.py ARGS'."


class _TrialEnded(BaseException):
    """Leaves a training function that Tune would have called. `except Exception` does not catch it."""


class Probe:
    """Runs one script, and then answers the parent's requests until it closes the pipe."""

    def __init__(self, request: ScriptRequest, requests: BinaryIO, answers: BinaryIO) -> None:
        self._request, self._requests, self._answers = request, requests, answers
        self._path = Path(request.name)
        self._reader = SetupReader(request.known_config, request.is_saved)
        self._trainers: list[TrainingSetup] = []
        self._trial: tuple[str, tuple[str, ...]] | None = None  # its place, and `undecided`
        self._doubt: str | None = None
        self._is_making_env = False  # it may build and restore a trainer of its own, for an opponent
        self._looked_at: set[tuple[tuple[CodeType, int], ...]] = set()
        self._replying = threading.Lock()

    def run(self) -> NoReturn:
        """Run the script as `__main__`, which must be prepared, with the old API installed."""
        limit = self._request.time_limit
        threading.Timer(limit, self._time_out).start()
        faulthandler.dump_traceback_later(limit + _GRACE_SECONDS, exit=True)  # for code that holds the GIL
        Trainer._start = lambda trainer: self._record(trainer)  # type: ignore[method-assign, assignment]
        for name in _STOPS:
            setattr(Trainer, name, lambda *args, **kwargs: self._is_making_env or self._stop())
        resources = Placeholder(
            "ray.tune.Resources", RayviveError("No cluster starts, so nothing is reserved.")
        )
        Trainer.default_resource_request = resources  # type: ignore[attr-defined]
        tune.start = self._start_tune
        Placeholder.__call__ = lambda inert, *args, **kwargs: self._call(inert, args, kwargs)  # type: ignore[method-assign]
        session.remote, session.put = tasks.remote, tasks.copied
        vars(importlib.import_module("ray"))["wait"] = tasks.wait
        os.environ["WANDB_MODE"] = "disabled"  # or each load would add a run to the user's account
        protect(self._request.checkpoint_files)
        import_leniently(without_unneeded)
        try:
            self._execute()
        except BaseException as error:
            self._look_ahead(_failed_frames(error))
            self._finish(self._failure(error))
        self._finish(
            RayviveError(f"{self._path}: it ended without making a trainer or starting Tune. {_ARGUMENTS}")
        )

    def _execute(self) -> None:
        main = sys.modules["__main__"]
        start = Path(self._request.name.replace(".", "/") if self._request.is_module else self._request.name)
        sys.meta_path.append(ProjectFinder(start.resolve()))
        if self._request.is_module:
            code = find_module(self._request.name, main)
            if main.__file__ is None:  # one of Ray's own programs
                exec(code, vars(main))
        path = str(main.__file__)
        self._path, scope = Path(path), Scope(main, path)
        scope.run(ast.Module([], []))
        tree = without_unneeded(ast.parse(read_source(path), path))
        self._doubt = notebook_doubt(path) if is_notebook(path) else None
        main.__doc__ = ast.get_docstring(tree, clean=False)
        for statement in tree.body:
            alone, failures = ast.Module([statement], []), len(scope.failures)
            if isinstance(statement, _LENIENT):
                scope.run(alone)
                if statement is tree.body[-1] and scope.failures[failures:]:  # such as Sacred's `automain`
                    raise scope.failures[-1][1]
            elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
                exec(compile(alone, path, "exec", __future__.annotations.compiler_flag, True), vars(main))

    def _call(self, inert: Placeholder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        """A scheduler, a reporter or a logger that has no stub can be made, since nothing will use it."""
        name = inert._name
        if not name.startswith("ray.") or name.startswith("ray.rllib."):
            raise inert.reason
        if len(args) == 1 and isinstance(args[0], type | FunctionType):  # a decorator
            return args[0]
        if name.startswith(_SEARCHERS) and isinstance(args[0] if args else kwargs.get("space"), dict | list):
            self._doubt = f"the search space of {name.rpartition('.')[2]}"
        for mutated in (kwargs.get("hyperparam_mutations"), kwargs.get("hyperparam_bounds")):
            if keys := ACTING_KEYS.intersection(mutated or ()):
                self._doubt = f"what {name.rpartition('.')[2]} made of {min(keys)}"
        return Placeholder(f"{name}()", inert.reason)

    def _record(self, trainer: Trainer) -> None:
        """The environment is made at once, as the script may register another under its name."""
        if self._is_making_env:
            return
        self._trainers.append(self._reader.describe(trainer, *(self._trial or (self._place(), ()))))
        self._is_making_env = True
        self._trainers[-1] = self._reader.with_environment(trainer, self._trainers[-1])
        self._is_making_env = False

    def _look_ahead(self, stack: Sequence[Running]) -> None:
        """The script will not get past these frames. Note any reason why another run may be the agent's."""
        stack = [each for each in stack if self._is_users(each.frame)]
        place = tuple((each.frame.f_code, each.offset) for each in stack)
        if self._doubt or self._request.is_saved or place in self._looked_at:
            return
        self._looked_at.add(place)
        # Only the innermost call has failed. The others had begun, as when the script is stopped.
        stack[1:] = [each._replace(has_failed=False) for each in stack[1:]]
        try:
            sources = users_sources()
            found = Circumstances(sources, {code.co_filename for code, _ in place})
            self._doubt = found.doubt or later_run(stack, sources, found.branches.__contains__)
        except Exception as error:
            self._doubt = f"code that cannot be read ({error!r:.200})"

    def _stop(self) -> NoReturn:
        if threading.current_thread() is not threading.main_thread():
            self._doubt = "which of the script's threads trained it"
        self._look_ahead(_running_frames(sys._getframe()))
        if self._trial:
            raise _TrialEnded
        self._finish(None)

    def _start_tune(self, what: str, experiments: Sequence[tune.Experiment]) -> NoReturn:
        place = self._place()
        self._look_ahead(_running_frames(sys._getframe()))
        restore_settings = tasks.keep_settings()  # each trial had a process of its own
        try:
            for experiment in experiments:
                run = get_agent_class(experiment.run) if isinstance(experiment.run, str) else experiment.run
                is_trainer = isinstance(run, type) and issubclass(run, Trainer)
                configs, undecided = trials(experiment.config, self._request.known_config, is_trainer)
                for config in configs:
                    self._trial = place, undecided
                    if not is_trainer:
                        restore_settings()
                    _start_trial(run, config, is_trainer)
        except BaseException as error:
            self._trainers.clear()  # some trials are not all of them
            self._finish(self._failure(error, place))
        self._finish(RayviveError(f"{place}: what {what} runs makes no trainer of RLlib's."))

    def _place(
        self, frames: Iterable[tuple[FrameType, int]] | None = None, otherwise: str | None = None
    ) -> str:
        """The innermost line of the user's, by default of those that are running."""
        for frame, line in traceback.walk_stack(sys._getframe()) if frames is None else frames:
            if self._is_users(frame):
                return line_in(frame.f_code.co_filename, line)
        return str(self._path) if otherwise is None else otherwise

    def _is_users(self, frame: FrameType) -> bool:
        return is_users(frame.f_code.co_filename) or frame.f_code.co_filename == str(self._path)

    def _failure(self, error: BaseException, location: str | None = None) -> RayviveError:
        if isinstance(error, SystemExit) and isinstance(error.__context__, Exception):
            error = error.__context__  # what the script, or its framework, was reporting
        location = self._place(reversed(list(traceback.walk_tb(error.__traceback__))), location or "")
        if isinstance(error, RayviveError):
            error.args = (f"{location}: {error}" if location else str(error),)
            return error
        if isinstance(error, LostNameError | SyntaxError):
            return RayviveError(described(error, self._path))
        if isinstance(error, SystemExit):
            cause = f"it exits with {error.code!r} before it makes a trainer.{_last_output()} {_ARGUMENTS}"
        else:
            cause = (
                f"it raises {type(error).__name__}: {str(error)[:300].rstrip('.')}. Check its arguments, its "
                f"packages and the working folder. It ran as on Ray {active_release.script()} (--release)."
            )
        return RayviveError(f"{location or self._path}: {cause}")

    def _time_out(self) -> None:
        frame = sys._current_frames()[threading.main_thread().ident or 0]
        location, stack = self._place(traceback.walk_stack(frame)), _running_frames(frame)
        advice = f"If it only needs longer, set {TIME_LIMIT_VARIABLE}."
        cause = f"{location}: it is still running after {self._request.time_limit} s. {advice}"
        if self._trial:
            self._doubt = "the trials that there was no time for"
        self._look_ahead(stack)
        if self._is_making_env:
            note = f"The script's environment was left out. {cause}"
            self._trainers[-1] = replace(self._trainers[-1], environment_failure=note)
        self._finish(RayviveError(cause))

    def _finish(self, failure: RayviveError | None) -> NoReturn:
        """Answer the parent. Once there is a trainer, a failure only ends the script."""
        self._replying.acquire()  # never released: the script and the timer may both get here
        faulthandler.cancel_dump_traceback_later()
        answer: object = [replace(setup, doubt=self._doubt) for setup in self._trainers] or failure, []
        try:
            while True:
                pickle.dump(answer, self._answers, pickle.HIGHEST_PROTOCOL)
                self._answers.flush()
                request, part = pickle.load(self._requests)
                answer = answer_for_range(self._trace, request, part, self._path)
        except EOFError:
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    def _trace(self, request: Request, part: Part | None) -> Answer:
        active_release.choose(request.release)
        request = replace(request, model_config=self._reader.with_objects(request.model_config))
        models = RegisteredModels()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RayviveWarning)
            try:
                if isinstance(request, ModuleRequest):
                    found: Any = models.capture_module(request)
                else:
                    found = models.capture_part(request, part) if part else models.capture(request)
            except RayviveError as error:
                return error, []
        return found, list(
            dict.fromkeys(str(each.message) for each in caught if each.category is RayviveWarning)
        )


def _running_frames(innermost: FrameType) -> list[Running]:
    return [Running(frame, frame.f_lasti) for frame, _ in traceback.walk_stack(innermost)]


def _failed_frames(error: BaseException) -> list[Running]:
    frames: list[Running] = []
    entry = error.__traceback__
    while entry:
        frames.insert(0, Running(entry.tb_frame, entry.tb_lasti, has_failed=True))
        entry = entry.tb_next
    return frames


def _start_trial(run: Any, config: dict[str, Any], is_trainer: bool) -> None:
    """As Tune does: a class gets the config, and a function a reporter too if it asks for one."""
    try:
        if is_trainer:
            run(config=config)
        elif isinstance(run, type):
            trainable: Any = object.__new__(run)
            trainable.config = config
            (getattr(trainable, "setup", None) or trainable._setup)(config)
        else:
            run(config, *[lambda **result: None] * ("reporter" in inspect.signature(run).parameters))
    except _TrialEnded:
        pass


def _last_output() -> str:
    """What the script last wrote, such as argparse's complaint. The parent gave us a file for it."""
    sys.stdout.flush()
    sys.stderr.flush()
    lines = os.pread(2, 400, max(0, os.fstat(2).st_size - 400)).decode(errors="replace").strip().splitlines()
    return f" Its last output was: {lines[-1].rstrip('.')}." if lines else ""
