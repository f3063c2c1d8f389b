"""Which Ray release the stand-ins behave as."""

from __future__ import annotations

Version = tuple[int, int, int]

_current: Version = (0, 8, 5)


def current() -> Version:
    return _current


def choose(release: Version) -> None:
    global _current
    _current = release
