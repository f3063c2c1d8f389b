"""A stack as a virtual environment: its Python, its making, and the cache of stacks made before."""

from __future__ import annotations

import dataclasses
import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rayvive.errors import MissingDependency, RayviveError
from rayvive.outputs import PathLike, nothing, staged, user_path
from rayvive.resources import recipe_root
from rayvive.stacks.catalogue import Plan, plan_stack
from rayvive.stacks.installers import Progress, run, silent, uv
from rayvive.stacks.packages import install_packages

_MODULES = {"tf": "tensorflow", "torch": "torch"}


def stacks_home() -> Path:
    """Holds the cached stacks, and the Pythons from conda-forge that every stack may point to."""
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return user_path(os.environ.get("RAYVIVE_STACKS") or f"{data}/rayvive/stacks").absolute()


def make_stack(
    folder: PathLike,
    plan: Plan,
    *,
    python: str | None = None,
    check: Callable[[Path], object] | None = None,
    progress: Progress = silent,
) -> Path:
    """Make the stack in a new or empty folder, whole or not at all, and return its interpreter.

    `python` is a version or an interpreter. `check` gets the new interpreter, and may raise to discard it.
    """
    with staged(folder, replaces=nothing, is_folder=True) as new:
        plan = _make_environment(new, plan, python or plan.pythons[0], progress)
        interpreter = new / "bin" / "python"
        site = next(new.glob("lib/python*/site-packages"))
        install_packages(plan, site, [f"--python={interpreter}"], progress)
        progress("Checking that it starts")  # which also leaves byte code for what every run imports
        modules = ["ray.rllib", "ray.tune", *(_MODULES[framework] for framework in plan.frameworks)]
        run(interpreter, "-I", "-c", f"import {', '.join(modules)}")
        if check:
            check(interpreter)
    return user_path(folder) / "bin" / "python"


def cached_stack(
    release: str,
    frameworks: str | Iterable[str] = "tf",
    core: str | None = None,
    *,
    progress: Progress = silent,
) -> Path:
    """The interpreter of such a stack, which is made if it is not there yet. Processes may call at once."""
    plan = plan_stack(release, frameworks, core)
    folder = stacks_home() / "-".join([plan.release, *plan.frameworks, plan.core, _fingerprint(plan)])
    interpreter = folder / "bin" / "python"
    if interpreter.exists():  # a link, so false too if the Python behind it has been removed
        return interpreter
    with _locked(folder, progress):
        if not interpreter.exists():
            shutil.rmtree(folder, ignore_errors=True)
            make_stack(folder, plan, progress=progress)
    return interpreter


def _fingerprint(plan: Plan) -> str:
    """Changes with the pins and with our patches, so that no outdated stack is used."""
    patches = sorted(recipe_root().glob("legacy/rayvive_legacy/*.py")) if plan.patched else []
    return hashlib.sha256(repr(plan).encode() + b"".join(map(Path.read_bytes, patches))).hexdigest()[:8]


@contextmanager
def _locked(folder: Path, progress: Progress) -> Iterator[None]:
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = folder.with_name(f".{folder.name}.lock").open("w")
    except OSError as error:
        raise RayviveError(
            f"{folder.parent}: cannot be written ({error.strerror}). Name another folder in RAYVIVE_STACKS."
        ) from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress(f"Waiting for another process, which is making {folder.name}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _make_environment(folder: Path, plan: Plan, python: str, progress: Progress) -> Plan:
    """Make an empty virtual environment, and return what is left to install in it."""
    options = []
    if re.fullmatch(r"\d+\.\d+", python):
        plan.require_python(python)
        progress(f"Getting Python {python}")
        if shutil.which("micromamba"):
            python = str(_conda_python(python, plan.cpu_torch, progress))
            options = ["--system-site-packages"] if plan.cpu_torch else []
            plan = dataclasses.replace(plan, cpu_torch=None)
    elif program := shutil.which(os.path.expanduser(python)):
        python = os.path.abspath(program)
    else:
        raise MissingDependency(f"{python}: no such program. Give --python an interpreter, or a version.")
    # Relocatable, since it is made under another name.
    run(
        uv(),
        "venv",
        "--no-project",
        "--relocatable",
        *options,
        f"--python={python}",
        folder,
        progress=progress,
    )
    plan.require_python(next(folder.glob("lib/*")).name.removeprefix("python"))
    return plan


def _conda_python(version: str, torch: str | None, progress: Progress) -> Path:
    """Shared between stacks. It cannot be made under another name, so a file marks it as whole."""
    folder = stacks_home() / (f"python{version}" + (f"-torch{torch}" if torch else ""))
    packages = [f"python={version}", *([f"pytorch-cpu={torch}"] if torch else [])]
    with _locked(folder, progress):
        if not (folder / "READY").exists():
            shutil.rmtree(folder, ignore_errors=True)
            try:
                channel = ["--override-channels", "--channel=conda-forge"]
                # Not --quiet, which hides its errors too.
                run("micromamba", "create", "--yes", f"--prefix={folder}", *channel, *packages)
                (folder / "READY").touch()
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
    return folder / "bin" / "python"
