"""Gathers what a wheel says of itself: the licences of all that went into it, and a record of its build.

`rayvive publish` writes the SBOM and the provenance from the record. It holds no date, path or job count,
so that it does not keep two builds from having one hash.
"""

from __future__ import annotations

import argparse
import json
import re
import shutil
from pathlib import Path
from typing import Any, Iterator

from pins import read_pins

LICENSE_FILE = re.compile(r"(LICEN[CS]E|COPYING|COPYRIGHT|NOTICE).*", re.IGNORECASE)


def copy_licenses(origin: Path, target: Path) -> None:
    for path in origin.iterdir():
        if LICENSE_FILE.fullmatch(path.name) and path.is_file():
            target.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target / path.name)


def _pinned_components(pins: dict[str, Any], arch: str, replaced: list[str]) -> Iterator[dict[str, Any]]:
    overrides = {name: pin for name, pin in pins["overrides"].items() if arch in pin["architectures"]}
    for name, pin in {**pins["distdir"], **overrides}.items():
        if name not in replaced:
            facts = {key: pin[key] for key in ("version", "license", "sha256")}
            yield {"name": name, "kind": "generic", "url": pin["urls"][0], **facts}
    for name, pin in pins["clones"].items():
        facts = {"version": pin["commit"], "license": pin["license"], "url": pin["urls"][0]}
        yield {"name": name, "kind": "generic", **facts}
    for name, pin in pins["python"]["vendored"].items():
        yield {"name": name, "kind": "pypi", **pin}


def components(pins: dict[str, Any], arch: str, replaced: list[str], downloads: Path) -> list[dict[str, Any]]:
    found = [{**component, "confirmed": True} for component in _pinned_components(pins, arch, replaced)]
    for project, revision, license_id, sha256 in pins["linked"]:
        confirmed = (downloads / "content_addressable/sha256" / sha256).is_dir()
        facts = {"version": revision, "license": license_id, "sha256": sha256, "confirmed": confirmed}
        found.append({"name": project, "kind": "github", "url": f"https://github.com/{project}", **facts})
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("pins", "tree", "external", "downloads", "user-rc", "output"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    for name in ("arch", "commit", "origin", "bazel", "compiler"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--replaced", nargs="*", default=[])
    given = parser.parse_args()
    pins = read_pins(given.pins)

    copy_licenses(given.tree, given.output / "licenses")
    for repository in given.external.iterdir():
        if repository.is_dir():
            copy_licenses(repository, given.output / "licenses" / repository.name)

    record = {
        "format_version": 1,
        "name": pins["wheel"]["name"],
        "architecture": given.arch,
        "source": {**pins["source"], "commit": given.commit, "origin": given.origin},
        "tools": {"bazel": given.bazel, "bazelisk": pins["bazelisk"]["version"], "compiler": given.compiler},
        "flags": pins["bazel"]["flags"]["all"] + pins["bazel"]["flags"][given.arch],
        # Names only: a value can be a credential.
        "user_flags": sorted(set(re.findall(r"(?<![\w=-])--\w+", given.user_rc.read_text(encoding="utf-8")))),
        "user_overrides": sorted(given.replaced),
        "dashboard": {"file": pins["published"]["file"], "sha256": pins["published"]["sha256"]["3.7"]},
        "components": components(pins, given.arch, given.replaced, given.downloads),
    }
    given.output.mkdir(parents=True, exist_ok=True)
    (given.output / "rayvive-build.json").write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
