"""Resolving a plan, and filling a site-packages folder with it. The stack's Python is never run for that."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from rayvive.real_ray.stacks.catalogue import Plan
from rayvive.real_ray.stacks.installers import Progress, platform_options, run, silent, uv
from rayvive.real_ray.stacks.portable import patch_files, portable_wheel

# People patch these in place.
_PRIVATE_PACKAGES = ("ray", "gym", "gymnasium")
_CPU_TORCH = ("--torch-backend=cpu",)


def uv_pip(plan: Plan, command: str, *options: str, progress: Progress = silent) -> str:
    """Run `uv pip install` or `uv pip compile` on all of a plan but a portable Ray, and return its output.

    Raises:
        InstallFailed: If uv fails.
    """
    requirements = [*plan.requirements, *plan.packages]
    arguments = list(options)
    if plan.from_source is not None:
        arguments += ["--only-binary=:all:", *(f"--no-binary={name}" for name in plan.from_source)]
    if plan.cpu_torch:
        requirements.append(f"torch=={plan.cpu_torch}")
        if plan.machine.startswith("linux"):
            arguments += _CPU_TORCH
    lists = {"constraints": plan.constraints, "overrides": plan.overrides}
    lists["build-constraints"] = plan.build_constraints
    with tempfile.TemporaryDirectory() as scratch:
        for name, lines in lists.items():
            if lines:
                Path(scratch, name).write_text("\n".join(lines))
                # As a URL, since uv splits these options at spaces.
                arguments.append(f"--{name}={Path(scratch, name).as_uri()}")
        arguments.append("-" if command == "compile" else "--requirements=-")
        return run(uv(), "pip", command, *arguments, text="\n".join(requirements), progress=progress)


def resolve(plan: Plan, *options: str) -> str:
    """Return the plan's exact versions as a requirements file. `options` go to `uv pip compile`."""
    with tempfile.TemporaryDirectory() as scratch:
        lock = Path(scratch, "requirements.txt")
        target = platform_options(plan.machine, plan.python)
        uv_pip(plan, "compile", *target, "--no-header", "--no-annotate", f"--output-file={lock}", *options)
        return lock.read_text()


def install_packages(plan: Plan, site: Path, target: Sequence[str], progress: Progress = silent) -> None:
    """Install a plan in `site`. `target` are the options that make `uv pip install` write there."""
    wheel = portable_wheel(plan, progress) if plan.portable else None
    progress(f"Installing {plan}")
    uv_pip(plan, "install", *target, progress=progress)
    if wheel:
        # By name, so that `pip freeze` shows a version and not a path of this machine.
        source = ["--no-index", f"--find-links={wheel.parent.as_uri()}", "--no-cache"]
        run(uv(), "pip", "install", *target, *source, "--no-deps", f"ray=={wheel.name.split('-')[1]}")
        _drop_extras(next(site.glob("ray-*.dist-info/METADATA")))
    add_patches(plan, site)
    for package in _PRIVATE_PACKAGES:
        _unlink_from_cache(site / package)


def add_patches(plan: Plan, site: Path) -> None:
    """Put into a site-packages folder those of our patches that the plan's wheel of Ray does not carry."""
    if not plan.portable:
        for name, file in patch_files().items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_bytes(file.content)
    if plan.tensorflow1_api:
        (site / "rayvive_tensorflow1.pth").write_text("import rayvive_legacy.tensorflow1\n")


def _drop_extras(metadata: Path) -> None:
    """The extras pin one gym, for plain pip. In a stack, a project may name `ray[rllib]` and another gym."""
    text = re.sub(r"(?m)^Requires-Dist: .*extra == .*\n", "", metadata.read_text("utf-8"))
    metadata.unlink()
    metadata.write_text(text, "utf-8")


def _unlink_from_cache(package: Path) -> None:
    """uv installs links into its cache, through which a change would reach every other environment."""
    for path in list(package.rglob("*")):
        if path.is_file() and (path.is_symlink() or path.stat().st_nlink > 1):
            os.replace(shutil.copy2(path, package / ".copy"), path)
