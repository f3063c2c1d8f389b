"""Ray's version numbers."""

from __future__ import annotations

from dataclasses import dataclass

Version = tuple[int, int, int]


def as_version(text: str) -> Version:
    """For our own tables, where "1.3" is 1.3.0."""
    major, minor, patch = (*map(int, text.split(".")), 0)[:3]
    return major, minor, patch


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


@dataclass(frozen=True)
class Release:
    """The Ray releases that can have written a file; both ends are included."""

    earliest: Version
    latest: Version

    def __str__(self) -> str:
        return " to ".join(dict.fromkeys(map(dotted, (self.earliest, self.latest))))
