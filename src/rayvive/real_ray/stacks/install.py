"""A stack as a virtual environment: its Python, its making, and the cache of stacks made before.

Running uv and micromamba, and saying why they failed.

Filling a site-packages folder with a stack. The Python that will use it is never run for that.
"""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import fcntl
import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rayvive.errors import CheckFailed, MissingDependency, RayviveError, missing_extra
from rayvive.outputs import PathLike, nothing, staged, user_path
from rayvive.real_ray.stacks.catalogue import Plan, Wheel, plan_stack
from rayvive.resources import recipe_root

Progress = Callable[[str], object]

_LAST_LINES = 12
# What a program printed, the kind of error that this is, and what to tell the user. The first match counts.
_CAUSES = (
    (
        r"no space left|disk quota exceeded",
        RayviveError,
        "the disk is full. A stack takes 1 to 3 GB, in its own folder and in uv's cache (UV_CACHE_DIR). "
        "Free some space, and try again",
    ),
    (
        r"hash mismatch",
        CheckFailed,
        "a download does not have the hash that is pinned for it, so it is not the published wheel. "
        "Check the package index or mirror in use",
    ),
    (
        r"error sending request|failed to fetch|network (connectivity|was disabled)|could not resolve host"
        r"|couldn't resolve host|download error",
        MissingDependency,
        "a download failed. Check the network, or name a mirror in UV_DEFAULT_INDEX. "
        "If it is Python that cannot be had, install micromamba or name an interpreter with --python",
    ),
    (
        r"no download found|no interpreter found",
        MissingDependency,
        "uv has no such Python for this machine. Install micromamba, or name an interpreter with --python",
    ),
    (r"no solution found", MissingDependency, "some package has no build for this machine and Python"),
    (r"", MissingDependency, "a step failed"),
)


def silent(message: str) -> None:
    pass


def uv() -> str:
    """The one installed with rayvive, or else the user's own."""
    program = shutil.which("uv", path=sysconfig.get_path("scripts")) or shutil.which("uv")
    if program is None:
        raise missing_extra("uv", "stacks", "Making a stack")
    return program


def run(*command: str | Path, text: str = "", progress: Progress = silent) -> str:
    """What the command printed, given `text`. Nothing that it started outlives this call."""
    # These would reach the old Python that builds a package.
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")
    }
    lines = []
    with subprocess.Popen(
        command,
        env={**environment, "NO_COLOR": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            assert process.stdin and process.stdout
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.write(text)
            for line in process.stdout:
                lines.append(line.rstrip())
                if line.startswith(("Downloading ", "Installed ")):
                    progress(f"  {lines[-1]}")
            process.wait()
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise _failure(Path(command[0]).name, process.returncode, lines)
    return "\n".join(lines)


def _failure(program: str, status: int, lines: list[str]) -> RayviveError:
    words = " ".join(" ".join(lines).split())  # uv wraps its messages
    kind, cause = next((kind, cause) for sign, kind, cause in _CAUSES if re.search(sign, words, re.I))
    said = "\n".join(f"  {line}" for line in lines[-_LAST_LINES:])
    return kind(f"The stack was not made: {cause}.\n{program} ended with status {status}:\n{said}")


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
