"""Makes a stack in which a project runs."""

from __future__ import annotations

import ctypes.util
import dataclasses
import functools
import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from packaging.version import Version

from rayvive.errors import MissingDependency, RayviveError
from rayvive.isolation import isolated
from rayvive.outputs import PathLike, check_writable, user_path
from rayvive.real_ray.projects import known
from rayvive.real_ray.projects.lock import missing_packages
from rayvive.real_ray.projects.patches import apply_patches
from rayvive.real_ray.projects.plan import Options, ProjectPlan, plan_project
from rayvive.real_ray.projects.resolver import failed_build
from rayvive.real_ray.projects.wheels import write_editable_wheel
from rayvive.real_ray.stacks import Progress, make_stack, run, silent, uv

_SECONDS_TO_IMPORT = 600


def plan_project_stack(
    path: PathLike,
    options: Options,
    progress: Progress = silent,
    broken: Mapping[str, set[Version]] | None = None,
) -> ProjectPlan:
    """Plan a project for this machine. The arguments are those of `plan_project`."""
    has_opengl = sys.platform != "linux" or ctypes.util.find_library("GL") is not None
    return plan_project(path, options, has_opengl=has_opengl, broken=broken, progress=progress)


def make_project_stack(
    folder: PathLike,
    path: PathLike,
    options: Options,
    *,
    python: str | None = None,
    check: Callable[[Path], object] | None = None,
    progress: Progress = silent,
) -> tuple[Path, ProjectPlan]:
    """Make a stack for a project, whole or not at all.

    Args:
        folder: A new or empty folder.
        path: The project's folder, which is not changed.
        options: The user's choices.
        python, check, progress: As for `make_stack`.

    Returns:
        The stack's interpreter, and the plan that was carried out.

    Raises:
        MissingDependency: The code imports a package that cannot be installed or imported.
    """
    check_writable(folder, is_folder=True)
    if python is not None:
        options = dataclasses.replace(options, python=_version_of(python))
    broken: dict[str, set[Version]] = {}
    while True:
        plan = plan_project_stack(path, options, progress, broken)
        try:
            interpreter = make_stack(
                folder,
                plan.locks[0].stack,
                python=python,
                prepare=functools.partial(_install_project, plan, progress),
                check=functools.partial(_check_imports, plan, progress, check),
                progress=progress,
            )
        except RayviveError as error:
            name, version = failed_build(error) or ("", None)
            if version is None or version in broken.setdefault(name, set()):
                raise
            progress(f"{name} {version} does not build. Planning again without it")
            broken[name].add(version)
        else:
            return interpreter, plan


def _version_of(python: str) -> str:
    program = shutil.which(user_path(python))
    if program is None:
        raise MissingDependency(f"{python}: no such program. Give --python an interpreter, or a version.")
    return run(program, "-I", "-c", "import sysconfig; print(sysconfig.get_python_version())")


def _install_project(plan: ProjectPlan, progress: Progress, interpreter: Path) -> None:
    packages = plan.project.packages
    progress(f"Installing {', '.join(package.name for package in packages)}, editable")
    with tempfile.TemporaryDirectory(prefix="rayvive-") as scratch:
        for package in packages:
            write_editable_wheel(Path(scratch), package, package.folder)
        # By name, since a wheel that is installed by path is recorded as coming from that path.
        options = [
            f"--python={interpreter}",
            "--no-deps",
            "--no-index",
            "--no-cache",
            f"--find-links={scratch}",
        ]
        run(
            uv(),
            "pip",
            "install",
            f"--directory={scratch}",
            *options,
            *(package.name for package in packages),
        )
    ray = next(interpreter.parents[1].glob("lib/python*/site-packages/ray"))
    for file in apply_patches(plan.options.patches, ray):
        progress(f"  Patched {file.relative_to(ray.parent)}")


def _check_imports(
    plan: ProjectPlan, progress: Progress, further_check: Callable[[Path], object] | None, interpreter: Path
) -> None:
    progress("Importing the project's dependencies")
    with tempfile.TemporaryDirectory(prefix="rayvive-") as scratch:
        script, result = Path(__file__).with_name("import_check.py"), Path(scratch, "failures.json")
        command = [str(interpreter), "-I", str(script), str(result), *plan.locks[0].modules]
        run(*(isolated(command) or command), timeout=_SECONDS_TO_IMPORT)
        failures = json.loads(result.read_bytes())
    if failures:
        causes = {
            known.package_of(module) or module: f"importing it gives {why}"
            for module, why in failures.items()
        }
        raise missing_packages(plan.project, causes)
    if further_check:
        further_check(interpreter)
