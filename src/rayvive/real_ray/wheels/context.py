"""The Docker build context of a rebuild: the recipe, with the user's own inputs laid in `recipe/local/`."""

from __future__ import annotations

import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import rayvive
from rayvive.errors import RayviveError
from rayvive.outputs import user_path
from rayvive.real_ray.wheels.docker_log import without_credentials
from rayvive.resources import recipe_root

_RECIPE = (
    ".dockerignore",
    "BUILD",
    "Dockerfile",
    "WORKSPACE",
    "build_ray.sh",
    "docker/steps",
    "legacy/requirements.txt",
    "recipe",
)


@dataclass(frozen=True)
class LocalInputs:
    """The user's own files and flags for a rebuild."""

    source: Path | None = None
    distdirs: Sequence[Path] = ()
    overrides: Sequence[tuple[str, Path]] = ()
    bazel_flags: Sequence[str] = ()
    bazelrc: Path | None = None
    bazel: Path | None = None
    bazelisk: Path | None = None
    pins: Path | None = None


def parse_override(text: str) -> tuple[str, Path]:
    """Parse the NAME=FOLDER of `--override`."""
    found = re.fullmatch(r"(\w[\w.-]*)=(.+)", text, re.ASCII)
    if not found or not user_path(found[2]).is_dir():
        raise RayviveError(f"--override {text}: give NAME=FOLDER, with a folder that exists.")
    return found[1], user_path(found[2])


def check_bazel_options(inputs: LocalInputs) -> None:
    """Refuse malformed flags, and credentials that Docker would keep in a layer."""
    if any(flag[:1] != "-" or "\n" in flag for flag in inputs.bazel_flags):
        raise RayviveError("--bazel-flag takes one flag, such as --copt=-O1. Repeat it for more.")
    rc = inputs.bazelrc.read_text(errors="replace") if inputs.bazelrc else ""
    if any(without_credentials(text) != text for text in (rc, *inputs.bazel_flags)):
        raise RayviveError(
            "A Bazel option holds a credential, which Docker would keep in a layer."
            " Leave it out, or run build_ray.sh without Docker and give it in --bazelrc FILE."
        )


def can_build_in_place(inputs: LocalInputs) -> bool:
    """Return whether the checkout itself can be the build context."""
    return not any(vars(inputs).values()) and (recipe_root() / "src/rayvive").is_dir()


def assemble_context(inputs: LocalInputs, context: Path) -> None:
    """Copy it all together: an engine as old as 20.10 takes only one context."""
    local = context / "recipe/local"
    copies = [(recipe_root() / name, context / name) for name in _RECIPE]
    copies.append((Path(rayvive.__file__).parent, context / "src/rayvive"))
    copies += [(folder, local / "overrides" / name) for name, folder in inputs.overrides]
    single = {"source": inputs.source, "bazel": inputs.bazel, "bazelisk": inputs.bazelisk}
    single |= {"bazelrc": inputs.bazelrc, "pins.bzl": inputs.pins}
    copies += [(path, local / name) for name, path in single.items() if path]
    try:
        for folder in inputs.distdirs:
            copies += [(file, local / "distdir" / file.name) for file in folder.iterdir() if file.is_file()]
        for origin, target in copies:
            _copy(origin, target, context)
        if inputs.bazel_flags:
            local.mkdir(exist_ok=True)
            with (local / "bazelrc").open("a") as rc:
                rc.writelines(f"\nbuild {_quoted_for_rc(flag)}\n" for flag in inputs.bazel_flags)
    except OSError as error:
        raise RayviveError(f"Cannot copy the build's inputs to {context} ({error}).") from error


def _quoted_for_rc(flag: str) -> str:
    # Bazel reads quotes as a shell does, except that a backslash escapes inside single ones too.
    return shlex.quote(flag).replace("\\", "\\\\")


def _copy(origin: Path, target: Path, context: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if not origin.is_dir():
        shutil.copyfile(origin, target)
        target.chmod(origin.stat().st_mode | 0o200)
        return
    if context.resolve().is_relative_to(origin.resolve()):
        raise RayviveError(f"{origin} holds the build's own folder, {context}. Name a smaller folder.")
    shutil.rmtree(target, ignore_errors=True)
    # Links stay links: Ray's tree reaches RLlib and streaming through them.
    shutil.copytree(origin, target, symlinks=True, ignore=shutil.ignore_patterns("__pycache__", "_recipe"))
