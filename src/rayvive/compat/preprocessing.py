"""A policy's preprocessor, as the release that saved the policy had it."""

from __future__ import annotations

from typing import Any

from rayvive.releases.versions import Version
from rayvive.standins import releases
from rayvive.standins.preprocessors import Preprocessor


def preprocessor_of(space: Any, release: Version) -> Preprocessor:
    scripts_release = releases.current()
    releases.choose(release)
    try:
        return Preprocessor(space)
    finally:
        releases.choose(scripts_release)
