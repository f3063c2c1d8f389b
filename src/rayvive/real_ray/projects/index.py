"""What the package index has: each version of a package, its date, and where it has wheels."""

from __future__ import annotations

import functools
import hashlib
import html
import io
import json
import re
import tarfile
import time
import zipfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import requests
from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from rayvive.errors import MissingDependency
from rayvive.outputs import anything, write_whole
from rayvive.real_ray.projects import known
from rayvive.real_ray.projects.declarations import without_credentials
from rayvive.real_ray.stacks import run, stacks_home, uv

_CACHE_SECONDS = 24 * 3600
_JSON_API = "application/vnd.pypi.simple.v1+json"
_SDIST = re.compile(r".+?-(\d[^-]*(?:-\w+)?)\.(?:tar\.gz|tar\.bz2|tgz|zip)")
_NATIVE_SOURCE = (".c", ".cc", ".cpp", ".cu", ".cxx", ".f", ".f90", ".i", ".pyx", ".rs")
_TIMEOUT = 60


@dataclass(frozen=True)
class Candidate:
    """One version of a package. `sdist` is the address of its source archive, if it has one."""

    version: Version
    released: date
    wheel_tags: frozenset[str]
    sdist: str | None
    requires_python: str

    @property
    def has_platform_wheels(self) -> bool:
        """Whether it has a compiled part, going by its wheels."""
        return any(not tag.endswith("-any") for tag in self.wheel_tags)

    def has_wheel_for(self, machine: str, python: str) -> bool:
        """Return whether it has a wheel for a machine such as `linux-aarch64`, and a Python such as `3.8`."""
        return not self.wheel_tags.isdisjoint(_supported_tags(machine, python))

    def runs_on(self, python: str) -> bool:
        """Return whether it allows this Python."""
        return _allows(self.requires_python, python)


@functools.cache
def _allows(requires_python: str, python: str) -> bool:
    with suppress(InvalidSpecifier):
        return SpecifierSet(requires_python).contains(f"{python}.99")
    return True


@functools.cache
def _supported_tags(machine: str, python: str) -> frozenset[str]:
    system, architecture = machine.split("-")
    if system == "macos":
        platforms = list(tags.mac_platforms((13, 0), architecture.replace("aarch64", "arm64")))
    else:
        names = ["manylinux1", "manylinux2010", "manylinux2014", *(f"manylinux_2_{n}" for n in range(5, 32))]
        platforms = [f"{name}_{architecture}" for name in names]
    version = Version(python).release
    interpreter = f"cp{version[0]}{version[1]}"
    abi = interpreter + "m" * (version < (3, 8))
    found = [
        *tags.cpython_tags(version, [abi], platforms),
        *tags.compatible_tags(version, interpreter, platforms),
    ]
    return frozenset(map(str, found))


class Index:
    """The indexes that uv is set to use. What they say is cached for a day.

    Args:
        scratch: An empty folder. uv is run in it, so that it sees our settings and none of the project's.
    """

    def __init__(self, scratch: Path) -> None:
        options = ["--emit-index-url", "--no-header", "--quiet", f"--directory={scratch}"]
        self._default, *self._extra = re.findall(
            r"index-url (\S+)", run(uv(), "pip", "compile", *options, "-")
        )
        self.scratch = scratch
        (scratch / "uv.toml").write_text(_uv_settings(self._default))
        self._session = requests.Session()
        self._candidates: dict[str, dict[Version, Candidate]] = {}

    def load(self, names: Iterable[str]) -> None:
        """Look several packages up at once."""
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.candidates, set(names) - self._candidates.keys()))

    def candidates(self, name: str) -> dict[Version, Candidate]:
        """Return a package's versions, oldest first, from the first index that has it, as uv does."""
        if name not in self._candidates:
            pages = (f"{index.rstrip('/')}/{name}/" for index in (*self._extra, self._default))
            self._candidates[name] = next(filter(None, map(self._read_page, pages)), {})
        return self._candidates[name]

    def download_source(self, candidate: Candidate) -> io.BytesIO:
        """Return a version's source archive."""
        assert candidate.sdist
        return io.BytesIO(self._get(candidate.sdist).content)

    def needs_compiler(self, candidate: Candidate) -> bool:
        """Return whether a version's source archive holds code to compile. None of it is run."""
        assert candidate.sdist
        cache = _cache_file(candidate.sdist)
        if not cache.exists():
            archive = self.download_source(candidate)
            names: Sequence[str] = ()
            with suppress(tarfile.TarError, zipfile.BadZipFile, EOFError):  # uv will report the damage
                if candidate.sdist.partition("#")[0].endswith(".zip"):
                    names = zipfile.ZipFile(archive).namelist()
                else:
                    with tarfile.open(fileobj=archive) as tar:
                        names = tar.getnames()
            write_whole(cache, json.dumps(any(name.endswith(_NATIVE_SOURCE) for name in names)), anything)
        return bool(json.loads(cache.read_bytes()))

    def _read_page(self, url: str) -> dict[Version, Candidate]:
        cache = _cache_file(url)
        if not cache.exists() or time.time() - cache.stat().st_mtime > _CACHE_SECONDS:
            write_whole(cache, json.dumps(_by_version(_files(self._get(url)))), anything)
        found = {}
        for text, (day, wheel_tags, sdist, python) in json.loads(cache.read_bytes()).items():
            with suppress(InvalidVersion):
                version, sdist = Version(text), sdist and urljoin(url, sdist)
                found[version] = Candidate(
                    version, date.fromisoformat(day), frozenset(wheel_tags), sdist, python
                )
        return dict(sorted(found.items()))

    def _get(self, url: str) -> requests.Response:
        try:
            response = self._session.get(url, headers={"Accept": f"{_JSON_API}, */*;q=0.1"}, timeout=_TIMEOUT)
            if response.status_code != 404:
                response.raise_for_status()
        except requests.RequestException as error:
            cause = error.response.reason if error.response is not None else type(error).__name__
            raise MissingDependency(
                f"{without_credentials(url)}: cannot be fetched ({cause}). "
                "Check the network, or name a mirror in UV_DEFAULT_INDEX."
            ) from None
        return response


def _uv_settings(index: str) -> str:
    """Each of uv's many runs would fetch everything again from a mirror that sends no cache headers."""
    age = f"'max-age={_CACHE_SECONDS}'"
    lines = ["[[index]]", f"url = {json.dumps(index)}", "default = true"]
    lines.append(f"cache-control = {{ api = {age}, files = {age} }}")
    for name, versions in known.REPACKAGED.items():
        for version, requires in versions.items():
            lines += ["[[dependency-metadata]]", f"name = '{name}'", f"version = '{version}'"]
            lines.append(f"requires-dist = {json.dumps(requires)}")
    return "\n".join(lines)


def _cache_file(url: str) -> Path:
    return stacks_home() / "index" / hashlib.sha256(url.encode()).hexdigest()[:32]


def _files(page: requests.Response) -> list[dict[str, Any]]:
    """List a page's files as the JSON API gives them. The older HTML API has no dates."""
    if not page.ok:
        return []
    if page.headers.get("Content-Type", "").startswith(_JSON_API):
        return list(page.json()["files"])
    links = re.findall(r'<a\b[^>]*?href="([^"]+)"[^>]*>\s*([^<\s]+)', page.text)
    return [{"url": html.unescape(url), "filename": name} for url, name in links]


def _by_version(files: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Reduce a page, which may list 10,000 files, to the fields of each `Candidate`."""
    versions: dict[str, list[Any]] = {}
    for file in files:
        parts, sdist = file["filename"].removesuffix(".whl").split("-"), _SDIST.fullmatch(file["filename"])
        is_wheel = file["filename"].endswith(".whl") and len(parts) >= 5
        if file.get("yanked") or not (is_wheel or sdist):
            continue
        day = (file.get("upload-time") or date.min.isoformat())[:10]
        python = file.get("requires-python") or ""
        entry = versions.setdefault(sdist[1] if sdist else parts[1], [day, [], None, python])
        entry[0] = min(entry[0], day)
        if sdist:
            entry[2] = file["url"]
        else:
            with suppress(ValueError):
                entry[1] += map(str, tags.parse_tag("-".join(parts[-3:])))
    return versions
