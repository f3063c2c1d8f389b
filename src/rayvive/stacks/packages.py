"""Filling a site-packages folder with a stack. The Python that will use it is never run for that."""

from __future__ import annotations

import csv
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from rayvive.resources import recipe_root
from rayvive.stacks.catalogue import Plan, Wheel
from rayvive.stacks.installers import Progress, run, silent, uv

# Paths under `ray/`. The old release's take the place of the core's, which go even where it has none.
_GRAFTED = (
    "rllib",
    "tune",
    "data",
    "ml",
    # A pickled function, as in params.pkl, is read by the cloudpickle that wrote it.
    "cloudpickle/__init__.py",
    "cloudpickle/cloudpickle.py",
    "cloudpickle/cloudpickle_fast.py",
    "experimental/tf_utils.py",
    "util/iter.py",
    "util/iter_metrics.py",
    "util/ml_utils",
    "util/named_actors.py",
    "util/sgd",
    "util/timer.py",
)
# The core's own libraries, which are not the old release's and do not work with its Tune.
_DROPPED = ("air", "serve", "train", "workflow")
# So that no compiler is needed. These releases of gym are pure Python, and were published without a wheel.
_WHEELS_ONLY = ("--only-binary=:all:", "--no-binary=gym")


def platform_options(machine: str, python: str) -> list[str]:
    """The options that make uv choose wheels for another machine and Python than its own."""
    system, architecture = machine.split("-")
    target = f"{architecture}-{'apple-darwin' if system == 'macos' else 'manylinux_2_31'}"
    return [f"--python={sys.executable}", f"--python-version={python}", f"--python-platform={target}"]


def install_packages(plan: Plan, site: Path, target: Sequence[str], progress: Progress = silent) -> None:
    """`target` are the options that make `uv pip install` write to `site`."""
    progress(f"Installing {plan}")
    requirements = [str(plan.ray), *plan.packages]
    options = [*target, *(_WHEELS_ONLY if plan.graft else ())]
    if plan.cpu_torch:
        requirements.append(f"torch=={plan.cpu_torch}")
        options.append("--torch-backend=cpu")
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as overrides:
        print(*plan.overrides, sep="\n", file=overrides, flush=True)
        _install(requirements, [*options, f"--overrides={overrides.name}"], progress)
    if plan.graft:
        progress(f"Putting RLlib and Tune {plan.release} on the core of Ray {plan.ray.release}")
        with tempfile.TemporaryDirectory(dir=site) as scratch:
            _graft(plan.graft, site, Path(scratch), progress)
    if plan.patched:
        _add_patches(site)


def _install(requirements: list[str], options: list[str], progress: Progress) -> None:
    # Only a list of requirements, and not the command line, can carry hashes.
    command = [uv(), "pip", "install", "--verify-hashes", *options, "--requirements=-"]
    run(*command, text="\n".join(requirements), progress=progress)


def _graft(wheel: Wheel, site: Path, scratch: Path, progress: Progress) -> None:
    old, ray = scratch / "old", site / "ray"
    options = [f"--target={old}", "--no-deps", "--require-hashes", *platform_options("linux-x86_64", "3.7")]
    _install([str(wheel)], options, progress)
    for number, part in enumerate((*_GRAFTED, *_DROPPED)):
        if (ray / part).exists():
            (ray / part).rename(scratch / f"replaced-{number}")
        if part in _GRAFTED and (old / "ray" / part).exists():
            (old / "ray" / part).rename(ray / part)
    # In Ray's own `__init__`, so that no process can have this Ray without it.
    adapt = f'\n__import__("rayvive_legacy.portable").portable.adapt("{wheel.release}")\n'
    _replace(ray / "__init__.py", (ray / "__init__.py").read_text("utf-8") + adapt)
    _rename_distribution(site, f"{wheel.release}+portable")


def _rename_distribution(site: Path, version: str) -> None:
    """So that installing a project which requires the old release leaves this Ray in place."""
    details = next(site.glob("ray-*.dist-info")).rename(site / f"ray-{version}.dist-info")
    metadata = (details / "METADATA").read_text("utf-8")
    metadata = re.sub(r"(?m)^Version: .*", f"Version: {version}", metadata, count=1)
    _replace(details / "METADATA", re.sub(r"(?m)^Requires-Dist: .*extra == .*\n", "", metadata))
    (details / "RECORD").unlink()
    with (details / "RECORD").open("w", encoding="utf-8", newline="") as record:
        files = sorted(
            path for folder in (site / "ray", details) for path in folder.rglob("*") if path.is_file()
        )
        csv.writer(record).writerows((path.relative_to(site), "", "") for path in files)


def _add_patches(site: Path) -> None:
    patches = recipe_root() / "legacy" / "rayvive_legacy"
    shutil.copytree(patches, site / patches.name, ignore=shutil.ignore_patterns("__pycache__"))
    (site / "rayvive_legacy.pth").write_text("import rayvive_legacy.hooks\n")


def _replace(path: Path, text: str) -> None:
    """An installed file is a link into uv's cache, and writing to it would change every other stack."""
    path.unlink()
    path.write_text(text, "utf-8")
