"""Tries every download that the rebuild has pinned, and compiles nothing."""

from __future__ import annotations

import hashlib
import http.client
import importlib.util
import os
import runpy
import shutil
import ssl
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from rayvive.errors import MissingDependency, RayviveError
from rayvive.real_ray.wheels.context import LocalInputs
from rayvive.real_ray.wheels.docker_log import without_credentials
from rayvive.resources import recipe_root

TIMEOUT_SECONDS = 30
NO_ANSWER = "no answer"
_AT_ONCE = 8

# Says what is wrong with one source of a download, or None if it serves what is pinned.
Probe = Callable[[str], str | None]


@dataclass(frozen=True)
class Download:
    """`sources` are tried in order: the user's own copies, then addresses."""

    name: str
    sources: Sequence[str]
    probe: Probe
    remedy: str


@dataclass(frozen=True)
class Outcome:
    """Which source has a download, and why each earlier one does not."""

    download: Download
    served_by: str | None
    faults: dict[str, str]


def check_downloads(arch: str, inputs: LocalInputs) -> Iterator[Outcome]:
    """Try each pinned download of the rebuild, and keep none."""
    if not (shutil.which("git") and importlib.util.find_spec("pip")):
        raise MissingDependency("Checking the downloads needs git and pip. Install them.")
    local = recipe_root() / "recipe/local"
    path = _own(inputs.pins, local / "pins.bzl") or recipe_root() / "recipe/pins.bzl"
    pins = runpy.run_path(str(recipe_root() / "recipe/old_stack/pins.py"))["read_pins"](path)
    try:
        downloads = list(_downloads(pins, arch, inputs, local))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise RayviveError(f"{path}: it lacks a pin ({error}). Compare it with recipe/pins.bzl.") from error
    with ThreadPool(_AT_ONCE) as pool:
        yield from pool.imap(_try, downloads)


def _own(given: Path | None, in_local_folder: Path) -> Path | None:
    return given or (in_local_folder if in_local_folder.exists() else None)


def _try(download: Download) -> Outcome:
    faults: dict[str, str] = {}
    for source in download.sources:
        fault = download.probe(source)
        if fault is None:
            return Outcome(download, without_credentials(source), faults)
        faults[without_credentials(source)] = without_credentials(fault)
    return Outcome(download, None, faults)


def _downloads(pins: dict[str, Any], arch: str, inputs: LocalInputs, local: Path) -> Iterator[Download]:
    """What the user has replaced by something of their own choosing is left out."""
    overrides = {path.name: path for path in local.glob("overrides/*/")} | dict(inputs.overrides)

    def archive(name: str, urls: list[str], sha256: str) -> Download:
        file = urls[0].rpartition("/")[2]
        copies = [folder / file for folder in (*inputs.distdirs, local / "distdir")]
        sources = [*(copy.absolute().as_uri() for copy in copies if copy.is_file()), *urls]
        remedy = f"Put {file}, with the SHA-256 {sha256}, in a folder, and give --distdir FOLDER."
        return Download(name, sources, partial(_fetch, sha256), remedy)

    if not _own(inputs.source, local / "source"):
        source = pins["source"]
        probe = partial(_find_tag, source["tag"], source["commit"])
        remedy = f"Find a clone, check out {source['commit']}, and give --source FOLDER."
        yield Download(source["tag"], [source["url"]], probe, remedy)
    for name, clone in pins["clones"].items():
        urls = [str(overrides[name].absolute())] if name in overrides else clone["urls"]
        remedy = f"Find a clone that has {clone['commit']}, and give --override {name}=FOLDER."
        yield Download(name, urls, partial(_find_commit, clone["commit"]), remedy)

    bazelisk, bazel = pins["bazelisk"], pins["bazel"]
    own = _own(inputs.bazelisk, local / "bazelisk")
    url = own.absolute().as_uri() if own else bazelisk["url"].format(version=bazelisk["version"], arch=arch)
    remedy = f"Give bazelisk-linux-{arch} of release {bazelisk['version']} with --bazelisk FILE."
    yield Download("bazelisk", [url], partial(_fetch, bazelisk["sha256"][arch]), remedy)
    if not _own(inputs.bazel, local / "bazel"):
        file = f"bazel-{bazel['version']}-linux-{arch.replace('amd64', 'x86_64')}"
        url = f"{bazel['base_url']}/{bazel['version']}/{file}"
        yield Download(
            "bazel", [url], partial(_fetch, bazel["sha256"][arch]), f"Give {file} with --bazel FILE."
        )

    for name, pin in (pins["distdir"] | pins["overrides"]).items():
        if name not in overrides and arch in pin.get("architectures", [arch]):
            yield archive(name, pin["urls"], pin["sha256"])
    for project, revision, _, sha256 in pins["linked"]:
        yield archive(project, [pins["linked_url"].format(project=project, revision=revision)], sha256)
    for url, sha256 in pins["loaded"]:
        yield archive("/".join(url.split("/")[3:5]), [url], sha256)

    python = pins["python"]
    sdists = [
        f"{name}=={pin['version']}" for name, pin in (python["vendored"] | python["companions"]).items()
    ]
    for requirement in (pins["published"]["requirement"], *sdists, *python["tools"]):
        name, _, version = requirement.partition("==")
        remedy = "Point pip at an index that has it, with PIP_INDEX_URL."
        yield Download(requirement, ["pip's index"], partial(_find_version, name, version), remedy)


def _fetch(sha256: str, url: str) -> str | None:
    try:
        with urllib.request.urlopen(
            url, timeout=TIMEOUT_SECONDS, context=ssl.create_default_context()
        ) as answer:
            actual = hashlib.file_digest(answer, "sha256").hexdigest()
    except HTTPError as error:
        return f"status {error.code}"
    except (OSError, ValueError, http.client.HTTPException) as error:
        return f"{NO_ANSWER} ({getattr(error, 'reason', error)})"
    return None if actual == sha256 else f"another file, with the SHA-256 {actual}"


def _output(*command: str, folder: str | None = None) -> str:
    """What the command prints, or nothing if it fails."""
    environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    try:
        return subprocess.check_output(
            command,
            cwd=folder,
            env=environment,
            stderr=subprocess.DEVNULL,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.SubprocessError:
        return ""


def _find_tag(tag: str, commit: str, url: str) -> str | None:
    # The last line is the commit, whether or not the tag is an object of its own.
    lines = _output("git", "ls-remote", "--", url, f"refs/tags/{tag}", f"refs/tags/{tag}^{{}}").splitlines()
    if not lines:
        return f"{NO_ANSWER}, or no such tag"
    return None if lines[-1].startswith(commit) else f"the tag is at {lines[-1].split()[0]}"


def _find_commit(commit: str, url: str) -> str | None:
    with tempfile.TemporaryDirectory(prefix="rayvive-") as folder:
        git = partial(_output, "git", "--git-dir=.", folder=folder)
        git("init", "--bare")
        for wanted in ("+refs/heads/*:refs/heads/*", commit):
            git("fetch", "--", url, wanted)
            if git("cat-file", "-t", commit):
                return None
    return f"{NO_ANSWER}, or no such commit"


def _find_version(name: str, version: str, source: str) -> str | None:
    """Only looked up: to download a source archive, pip would run its setup.py."""
    options = ["--python-version=3.7", "--platform=manylinux1_x86_64", "--retries=1", "--no-input"]
    listed = _output(sys.executable, "-m", "pip", "index", "versions", *options, name)
    if not listed:
        return f"{NO_ANSWER}, or no such package"
    return None if version in listed.replace(",", " ").split() else "no such version"
