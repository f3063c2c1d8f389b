"""A stack as a virtual environment: making it, checking it, and caching it."""

from __future__ import annotations

import dataclasses
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from rayvive.errors import MissingDependency
from rayvive.isolation import isolated
from rayvive.outputs import PathLike, nothing, staged, user_path
from rayvive.real_ray.stacks.bytecode import cache_bytecode, restore_bytecode
from rayvive.real_ray.stacks.catalogue import Plan, plan_stack
from rayvive.real_ray.stacks.installers import (
    InstallFailed,
    Progress,
    conda_python,
    locked,
    run,
    silent,
    stacks_home,
    uv,
)
from rayvive.real_ray.stacks.packages import install_packages
from rayvive.real_ray.stacks.portable import fingerprint

SECONDS_TO_START = 240


def make_stack(
    folder: PathLike,
    plan: Plan,
    *,
    python: str | None = None,
    prepare: Callable[[Path], object] | None = None,
    check: Callable[[Path], object] | None = None,
    progress: Progress = silent,
) -> Path:
    """Make a stack, whole or not at all, and return its interpreter.

    Args:
        folder: A new or empty folder.
        plan: What to install.
        python: An interpreter, or one of `plan.pythons`, in place of `plan.python`.
        prepare: Called with the new interpreter once the packages are installed.
        check: Called with it once Ray has been seen to start. It may raise to discard the stack.
        progress: Called with a line for each step.

    Raises:
        RayviveError: If the folder is in use, or a step fails.
    """
    final = user_path(folder)
    with staged(folder, replaces=nothing, is_folder=True) as new:
        plan = _make_environment(new, plan, python or plan.python, progress)
        interpreter = new / "bin" / "python"
        site = next(new.glob("lib/python*/site-packages"))
        install_packages(plan, site, [f"--python={interpreter}"], progress)
        _bind_pip(new, plan, new)
        if prepare:
            prepare(interpreter)
        progress("Checking that Ray starts")
        restore_bytecode(site)
        _check_start(interpreter, plan)
        cache_bytecode(site)
        if check:
            check(interpreter)
        _bind_pip(new, plan, final)
    return final / "bin" / "python"


def cached_stack(
    release: str,
    frameworks: str | Iterable[str] = "tf",
    core: str | None = None,
    *,
    versions: Mapping[str, str] | None = None,
    progress: Progress = silent,
) -> Path:
    """Return the interpreter of a stack in `stacks_home`, which is made if it is not there yet.

    The arguments are those of `plan_stack`. Several processes may call at once.
    """
    plan = plan_stack(release, frameworks, core, versions=versions)
    folder = stacks_home() / "-".join([plan.release, *plan.frameworks, plan.core, fingerprint(plan)])
    interpreter = folder / "bin" / "python"
    if interpreter.exists():  # a link, so false too if the Python behind it has been removed
        return interpreter
    with locked(folder, progress):
        if not interpreter.exists():
            shutil.rmtree(folder, ignore_errors=True)
            make_stack(folder, plan, progress=progress)
    return interpreter


def find_python(version: str, progress: Progress = silent) -> Path:
    """Return an interpreter of a version such as "3.8", which micromamba or uv downloads if need be."""
    if found := conda_python(version, None, progress):
        return found
    finding = [uv(), "python", "find", "--no-project", "--system", version]
    try:
        return Path(run(*finding).splitlines()[-1])
    except InstallFailed:
        progress(f"Getting Python {version}")
        run(uv(), "python", "install", "--no-bin", version)
        return Path(run(*finding).splitlines()[-1])


def _make_environment(folder: Path, plan: Plan, python: str, progress: Progress) -> Plan:
    """Make an empty virtual environment, and return what is left to install in it."""
    options = ["--no-project", "--relocatable"]  # it is made under another name
    if re.fullmatch(r"\d+\.\d+", python):
        plan = _for_python(plan, python)
        if plan.cpu_torch and (with_torch := conda_python(python, plan.cpu_torch, progress)):
            # uv does not see that torch, and would put a CUDA build over it for any package that needs one.
            overrides = (*plan.overrides, "torch; sys_platform == 'none'")
            interpreter, plan = with_torch, dataclasses.replace(plan, cpu_torch=None, overrides=overrides)
            options.append("--system-site-packages")
        else:
            interpreter = find_python(python, progress)
    elif program := shutil.which(os.path.expanduser(python)):
        interpreter = Path(program).absolute()
    else:
        raise MissingDependency(f"{python}: no such program. Give --python an interpreter, or a version.")
    run(uv(), "venv", *options, f"--python={interpreter}", "--", folder)
    return _for_python(plan, next(folder.glob("lib/*")).name.removeprefix("python"))


def _for_python(plan: Plan, version: str) -> Plan:
    if version == plan.python:
        return plan
    if version not in plan.pythons:
        raise MissingDependency(f"{plan} needs Python {' or '.join(sorted(plan.pythons))}, not {version}.")
    other = plan_stack(plan.release, plan.frameworks, plan.core, versions=plan.versions, python=version)
    return dataclasses.replace(plan, python=version, portable=other.portable)


def _bind_pip(folder: Path, plan: Plan, place: Path) -> None:
    """Keep the stack's pip within the plan's bounds. `place` is where `folder` is when pip runs."""
    bounds = [each for each in plan.requirements if re.fullmatch(r"[\w.-]+[<>=!].*", each)]
    bounds += [f"ray=={plan.release}", *plan.constraints]
    heading = "# Beyond these bounds the stack breaks. pip.conf makes its pip keep to them."
    (folder / "constraints.txt").write_text("\n".join([heading, *dict.fromkeys(bounds), ""]))
    # As a URL, since pip splits this setting at spaces.
    address = (place.resolve() / "constraints.txt").as_uri()
    (folder / "pip.conf").write_text(f"[install]\nconstraint = {address}\n")


def _check_start(interpreter: Path, plan: Plan) -> None:
    """This also leaves byte code for what every run imports."""
    command = [str(interpreter), "-I", "-m", "rayvive_legacy.check", *plan.frameworks]
    try:
        run(*(isolated(command) or command), timeout=SECONDS_TO_START)
    except InstallFailed as error:
        raise MissingDependency(f"{plan} was installed, but does not start here. {error}") from error
