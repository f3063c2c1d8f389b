"""Ray's version numbers."""

from __future__ import annotations

from dataclasses import dataclass

Version = tuple[int, int, int]


@dataclass(frozen=True)
class Release:
    """The Ray releases that can have written a file; both ends are included."""

    earliest: Version
    latest: Version

    def __str__(self) -> str:
        earliest, latest = (".".join(map(str, version)) for version in (self.earliest, self.latest))
        return earliest if earliest == latest else f"{earliest} to {latest}"
