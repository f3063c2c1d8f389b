"""Audits wheels, makes sure that Ray's carry a local version label, and publishes them with their records."""

from __future__ import annotations

import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rayvive.errors import CheckFailed, RayviveError, RayviveWarning
from rayvive.outputs import Replaces, anything, check_writable, nothing, staged, write_whole
from rayvive.real_ray.wheels.audit import audit, is_ray
from rayvive.real_ray.wheels.index import (
    RemoteIndex,
    check_pages,
    is_sums_file,
    sha256_of,
    write_pages,
    write_sums,
)
from rayvive.real_ray.wheels.records import Release, is_record, licenses, records
from rayvive.real_ray.wheels.wheel_file import Wheel, find_wheels, read_wheel
from rayvive.resources import recipe_root

# For a wheel that build_ray.sh did not make, and that must not be taken for one that it did.
REPACKED_LABEL = "rayvive.0"


@dataclass(frozen=True)
class Outcome:
    """What became of one wheel. `was_there` means that the index had it already."""

    wheel: str
    sha256: str
    was_there: bool


@contextmanager
def prepared(
    paths: Sequence[Path], label: str | None, license_files: Sequence[Path]
) -> Iterator[list[Release]]:
    """The wheels as they will be published. The inputs stay as they are."""
    if label is not None and not re.fullmatch(r"[a-z][a-z0-9]*(\.([a-z][a-z0-9]*|0|[1-9]\d*))*", label):
        raise RayviveError(f"--label {label}: use lower-case words and numbers with dots, such as mylab.2.")
    if len({file.name for file in license_files}) < len(set(license_files)):
        raise RayviveError("Two --license files have one name, and a wheel can hold only one. Rename one.")
    with tempfile.TemporaryDirectory(prefix="rayvive-") as scratch:
        releases: dict[str, Release] = {}
        for number, path in enumerate(find_wheels(paths)):
            release = _prepare(read_wheel(path), label, license_files, Path(scratch, str(number)))
            if releases.setdefault(release.wheel.path.name, release).wheel.sha256 != release.wheel.sha256:
                raise RayviveError(
                    f"Two different wheels would be named {release.wheel.path.name}. Give one."
                )
        if (label or license_files) and not any(is_ray(release.wheel) for release in releases.values()):
            raise RayviveError(
                "--label and --license apply to Ray's wheels, and none is given. Leave them out."
            )
        yield list(releases.values())


def _prepare(wheel: Wheel, label: str | None, license_files: Sequence[Path], folder: Path) -> Release:
    report = audit(wheel)
    if report.errors:
        raise CheckFailed(
            f"{wheel.path} failed the audit, so nothing was published: {report.errors[0].message}."
            f" All {len(report.errors)} errors are listed by: rayvive audit"
        )
    for finding in report.findings:
        warnings.warn(RayviveWarning(f"{wheel.path.name}: {finding.message}"), stacklevel=2)
    label = label or wheel.version.local or REPACKED_LABEL
    if not report.is_ray or (label == wheel.version.local and licenses(wheel) and not license_files):
        return Release(wheel)

    notes = folder / "notes"
    (notes / "licenses").mkdir(parents=True)
    for file in license_files:
        shutil.copyfile(file, notes / "licenses" / file.name)
    if not license_files and not licenses(wheel):
        # Upstream's wheel holds no licence. Ray's is Apache 2.0, as is this project's.
        shutil.copyfile(recipe_root() / "LICENSE", notes / "licenses/LICENSE")
        message = (
            "it holds no licence, so the Apache 2.0 text is added. Give Ray's own notices with --license."
        )
        warnings.warn(RayviveWarning(f"{wheel.path.name}: {message}"), stacklevel=2)
    script = recipe_root() / "recipe/old_stack/repack.py"
    command = [sys.executable, "-B", script, wheel.path.absolute(), label, folder, notes]
    repack = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if repack.returncode != 0:
        cause = repack.stderr.strip().rpartition("\n")[2]
        raise RayviveError(f"{wheel.path}: cannot be given the label {label} ({cause}). Build it again.")
    return Release(read_wheel(next(folder.glob("*.whl"))), relabelled_from=wheel)


def _survey(
    releases: list[Release], hash_there: Callable[[Wheel], str | None], place: object
) -> list[Outcome]:
    """Compare every wheel before any is published."""
    outcomes = []
    for release in releases:
        wheel = release.wheel
        there = hash_there(wheel)
        if there not in (None, wheel.sha256):
            remedy = (
                "Publish it under a new --label, such as rayvive.2."
                if wheel.version.local
                else "Leave it out."
            )
            raise RayviveError(
                f"{place} already has a different {wheel.path.name} (sha256 {there}; yours is"
                f" {wheel.sha256}), so nothing was published. {remedy}"
            )
        outcomes.append(Outcome(wheel.path.name, wheel.sha256, was_there=there is not None))
    return outcomes


def _checked_records(releases: list[Release], folder: Path) -> dict[str, bytes]:
    """What goes beside the wheels, once it is known to replace only the records of an earlier run."""
    check_writable(folder / "SHA256SUMS", is_sums_file)
    files = {}
    for release in releases:
        # Only a name can tell whose a licence file is.
        was_published = any(folder.glob(f"{release.wheel.stem.partition('-')[0]}-*.intoto.json"))
        for path, content in records(release).items():
            licence: Replaces = anything if was_published else nothing
            check_writable(folder / path, licence if "/" in path else is_record)
            files[path] = content
    return files


def _write_records(folder: Path, files: dict[str, bytes], outcomes: list[Outcome]) -> None:
    for path, content in sorted(files.items(), key=lambda item: "/" in item[0]):
        write_whole(folder / path, content, anything)
    hashes = {outcome.wheel: outcome.sha256 for outcome in outcomes}
    hashes |= {
        path: hashlib.sha256(content).hexdigest() for path, content in files.items() if "/" not in path
    }
    write_sums(folder, hashes)


def publish_to_folder(releases: list[Release], folder: Path) -> list[Outcome]:
    """Add wheels and their records to a static index, unless any of them clashes with a file there."""

    def hash_there(wheel: Wheel) -> str | None:
        return sha256_of(folder / wheel.path.name) if (folder / wheel.path.name).exists() else None

    outcomes, files = _survey(releases, hash_there, folder), _checked_records(releases, folder)
    check_pages(folder, [release.wheel.name for release in releases])
    for release, outcome in zip(releases, outcomes, strict=True):
        if not outcome.was_there:
            with staged(folder / outcome.wheel, nothing) as path:
                shutil.copyfile(release.wheel.path, path)
    _write_records(folder, files, outcomes)
    write_pages(folder)  # last, so that no page names a file that is not there
    return outcomes


def publish_to_index(releases: list[Release], index: RemoteIndex, records_folder: Path) -> list[Outcome]:
    """Upload wheels and write their records, unless any of them clashes with a file in the index."""
    outcomes = _survey(releases, index.published_hash, index.simple_url)
    # First, so that no wheel is out without its records.
    _write_records(records_folder, _checked_records(releases, records_folder), outcomes)
    for release, outcome in zip(releases, outcomes, strict=True):
        if outcome.was_there:
            continue
        index.upload(release.wheel, log=records_folder / "upload.log")
        listed = index.published_hash(release.wheel)
        if listed is None:
            message = (
                f"{outcome.wheel} was uploaded, but {index.simple_url} does not list it. Check --simple-url."
            )
            warnings.warn(RayviveWarning(message), stacklevel=2)
        elif listed != outcome.sha256:
            raise CheckFailed(f"{index.simple_url} lists another hash for {outcome.wheel}. Remove it there.")
    return outcomes
