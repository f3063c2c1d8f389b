"""The portable Ray: a wheel with an old release's RLlib and Tune on a core that has arm64 builds.

It is put together from two published wheels, with no compiler and on any host.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import json
import shutil
import stat
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from rayvive.errors import CheckFailed
from rayvive.outputs import check_writable, signed, staged
from rayvive.real_ray.stacks.catalogue import Plan, PortableRay, PublishedWheel
from rayvive.real_ray.stacks.installers import (
    Progress,
    locked,
    platform_options,
    run,
    silent,
    stacks_home,
    uv,
)
from rayvive.resources import recipe_root

BUILD_RECORD = "rayvive-build.json"

# Paths under `ray/` that come from the old release. The core's go, even where the old release has none.
_LIBRARIES = ("air/", "data/", "ml/", "rllib/", "train/", "tune/", "util/ml_utils/", "util/sgd/")
# These come from the old release if it has them, and otherwise stay.
_HELPERS = (
    "experimental/tf_utils.py",
    "util/iter.py",
    "util/iter_metrics.py",
    "util/named_actors.py",
    "util/timer.py",
)
# So that the original core can read the functions in a params.pkl that this one wrote. Before Ray 0.8.4
# they lack the pickle protocol that the core needs.
_CLOUDPICKLE = ("cloudpickle/__init__.py", "cloudpickle/cloudpickle.py", "cloudpickle/cloudpickle_fast.py")
# Java's workers, and the core's libraries that need its own Tune.
_DROPPED = ("jars/", "serve/", "workflow/")
_COMMANDS = ("ray", "rllib", "tune")

_NOTICE = """\
This is a modified Ray, made by rayvive. Ray is copyright its authors, under the Apache License 2.0.
They neither made nor endorse this wheel.

It is made from:
{sources}
What was changed:
{changes}- The requirements were replaced.
- The package rayvive_legacy was added. It patches Ray as that is imported.
"""
_CHANGES = """\
- These paths under ray/ are those of Ray {release}, or are absent as they were there:
  {grafted}
- These were removed: {dropped}
- ray/__init__.py ends with a line that adapts the core to Ray {release}.
"""


class File(NamedTuple):
    content: bytes
    executable: bool = False


def patch_files() -> dict[str, File]:
    """Return rayvive_legacy and the .pth file that loads it, by their paths in site-packages."""
    sources = sorted((recipe_root() / "legacy" / "rayvive_legacy").glob("*.py"))
    files = {f"rayvive_legacy/{path.name}": File(path.read_bytes()) for path in sources}
    return files | {"rayvive_legacy.pth": File(b"import rayvive_legacy.hooks\n")}


def fingerprint(inputs: object) -> str:
    """Return a name for `inputs` that also changes with our patches, so that no outdated cache is used."""
    code = b"".join(file.content for file in patch_files().values()) + Path(__file__).read_bytes()
    return hashlib.sha256(repr(inputs).encode() + code).hexdigest()[:8]


def portable_wheel(plan: Plan, progress: Progress = silent) -> Path:
    """Return the portable wheel of a plan, which is built unless it is cached.

    Args:
        plan: A plan on the portable core, for any machine.
        progress: Called with a line for each step.

    Raises:
        CheckFailed: If a published wheel does not have its pinned hash.
        MissingDependency: If one cannot be downloaded.
    """
    ray = plan.portable
    assert ray, "the plan is on the original core"
    folder = stacks_home() / "wheels" / f"{plan.release}-{fingerprint(ray)}"
    wheel = folder / ray.filename
    if not wheel.exists():
        with locked(folder, progress):
            if not wheel.exists():
                progress(f"Making {ray.filename}")
                with staged(wheel) as path:
                    write_wheel_archive(
                        path, f"ray-{ray.version}.dist-info", _contents(ray, path.parent, progress)
                    )
    return wheel


def deliver_wheels(plans: Sequence[Plan], folder: Path, progress: Progress = silent) -> list[Path]:
    """Put the plans' portable wheels into a folder once all are built, and return their paths."""
    targets = {folder / plan.portable.filename: plan for plan in plans if plan.portable}
    is_ours = signed(BUILD_RECORD.encode())
    for target in targets:
        check_writable(target, is_ours)
    wheels = {target: portable_wheel(plan, progress) for target, plan in targets.items()}
    with ExitStack() as stack:
        for target, wheel in wheels.items():
            shutil.copyfile(wheel, stack.enter_context(staged(target, is_ours)))
    return list(targets)


def _contents(ray: PortableRay, scratch: Path, progress: Progress) -> dict[str, File]:
    core = _download(ray.core, scratch, progress)
    old = core if ray.libraries == ray.core else _download(ray.libraries, scratch, progress)
    release, changes = ray.libraries.release, ""
    files = {path: file for path, file in core.items() if path.startswith("ray/")}
    if old is not core:
        has_protocol5 = tuple(map(int, release.split("."))) >= (0, 8, 4)
        helpers = [path for path in _HELPERS + _CLOUDPICKLE * has_protocol5 if f"ray/{path}" in old]
        grafted = (*_LIBRARIES, *helpers)
        files = {path: file for path, file in files.items() if not path.startswith(grafted + _DROPPED, 4)}
        files |= {path: old[path] for path in old if path.startswith("ray/") and path.startswith(grafted, 4)}
        # In Ray's own `__init__`, so that no process can have this Ray without it.
        adapt = f'\n__import__("rayvive_legacy.portable").portable.adapt("{release}")  # added by rayvive\n'
        files["ray/__init__.py"] = File(files["ray/__init__.py"].content + adapt.encode())
        changes = _CHANGES.format(release=release, grafted=" ".join(grafted), dropped=" ".join(_DROPPED))

    scripts = old.get(f"ray-{release}.dist-info/entry_points.txt", File(b"")).content.decode().splitlines()
    commands = [line for line in scripts if line.partition("=")[0].strip() in _COMMANDS]
    sources = dict.fromkeys([ray.core, ray.libraries])
    listed = "".join(f"- {wheel.filename}, SHA-256 {wheel.sha256}\n" for wheel in sources)
    details = {
        "METADATA": _metadata(ray),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: rayvive\nRoot-Is-Purelib: false\nTag: {ray.core.tag}\n",
        "entry_points.txt": "\n".join(["[console_scripts]", *commands, ""]),
        "licenses/LICENSE": (recipe_root() / "LICENSE").read_text(),  # Ray's wheels hold none; it is ours too
        "licenses/NOTICE": _NOTICE.format(sources=listed, changes=changes),
        BUILD_RECORD: _build_record(ray),
    }
    folder = f"ray-{ray.version}.dist-info"
    return files | patch_files() | {f"{folder}/{name}": File(text.encode()) for name, text in details.items()}


def _download(wheel: PublishedWheel, scratch: Path, progress: Progress) -> dict[str, File]:
    """Return a published wheel's files. uv fetches it, so that its cache, mirrors and logins apply."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        options = [f"--target={folder}", "--no-deps", "--require-hashes", "--only-binary=:all:"]
        options += platform_options(wheel.machine, wheel.python)
        # Only a list of requirements, and not the command line, can carry a hash.
        requirement = f"ray=={wheel.release} --hash=sha256:{wheel.sha256}"
        run(uv(), "pip", "install", *options, "--requirements=-", text=requirement, progress=progress)

        files = {}
        record = Path(folder, f"ray-{wheel.release}.dist-info/RECORD").read_text("utf-8")
        for name, digest, _ in csv.reader(record.splitlines()):
            if digest and name.startswith(("ray/", "ray-")) and not name.endswith(".pyc"):
                path = Path(folder, name)
                files[name] = File(path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR))
                # uv checks the archive once, and then trusts its unpacked copy.
                if _digest(files[name].content) != digest:
                    raise CheckFailed(
                        f"uv's cached copy of {wheel.filename} has been changed: {name} is not the published "
                        "file. Run `uv cache clean ray`, and try again."
                    )
    return files


def _metadata(ray: PortableRay) -> str:
    lines = [
        "Metadata-Version: 2.4",
        "Name: ray",
        f"Version: {ray.version}",
        f"Summary: RLlib and Tune {ray.libraries.release} on the core of Ray {ray.core.release}, by rayvive",
        "License-Expression: Apache-2.0",
        "License-File: LICENSE",
        "License-File: NOTICE",
        *(f"Requires-Dist: {requirement}" for requirement in ray.requirements),
    ]
    for extra, requirements in ray.extras.items():
        lines.append(f"Provides-Extra: {extra}")
        lines += [f'Requires-Dist: {requirement}; extra == "{extra}"' for requirement in requirements]
    return "\n".join([*lines, ""])


def describe_source(wheel: PublishedWheel) -> dict[str, str]:
    """Return a published wheel as a build record names it."""
    return {"file": wheel.filename, "version": wheel.release, "sha256": wheel.sha256}


def _build_record(ray: PortableRay) -> str:
    sources = {"core": describe_source(ray.core), "libraries": describe_source(ray.libraries)}
    return json.dumps({"format_version": 1, "name": "ray", "portable": sources}, indent=1) + "\n"


def _digest(content: bytes) -> str:
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


def write_wheel_archive(path: Path, details: str, files: dict[str, File]) -> None:
    """Write the same bytes for the same files: in one order, and with no date, owner or umask."""
    names = sorted(files, key=lambda name: (name.startswith(details), name))
    record = io.StringIO()
    rows = [(name, _digest(files[name].content), len(files[name].content)) for name in names]
    csv.writer(record, lineterminator="\n").writerows([*rows, (f"{details}/RECORD", "", "")])
    members = {name: files[name] for name in names} | {f"{details}/RECORD": File(record.getvalue().encode())}
    with zipfile.ZipFile(path, "w") as archive:
        for name, file in members.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | (0o755 if file.executable else 0o644)) << 16
            archive.writestr(entry, file.content, zipfile.ZIP_DEFLATED, compresslevel=1)
