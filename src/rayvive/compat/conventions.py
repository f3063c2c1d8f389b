"""How the inference API differed between releases, and which release the script was written for."""

from __future__ import annotations

from rayvive.releases.behaviour import Behaviour
from rayvive.releases.versions import Release, Version

DEFAULT_RELEASE: Version = (0, 8, 5)

# What the user said, which may be a whole series such as 0.8.
stated_release: Release | None = None


Conventions = Behaviour


def script_release() -> Version:
    return DEFAULT_RELEASE if stated_release is None else stated_release.latest


def script_conventions() -> Conventions:
    return Conventions(script_release())


def nearest(release: Release) -> Version:
    """The release, among those that can have saved a checkpoint, that is most like the script's."""
    return min(max(script_release(), release.earliest), release.latest)


def shown(version: Version) -> str:
    return ".".join(map(str, version))
