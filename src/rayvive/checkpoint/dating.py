"""Moved to `rayvive.releases`."""

from rayvive.releases.dating import narrow
from rayvive.releases.history import RELEASES, given_release, parse_release

__all__ = ["RELEASES", "given_release", "narrow", "parse_release"]
