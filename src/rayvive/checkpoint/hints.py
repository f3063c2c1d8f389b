"""What a caller can add to, or lay over, the files of a checkpoint."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rayvive.releases.versions import Release


@dataclass(frozen=True)
class Hints:
    """A space is a gym or gymnasium space, one of ours, its text form, or a dict of those by policy id.

    `config` is a dict or a JSON, YAML or pickle file. `env` is an environment or the id of one.
    `release` is such as "0.8.5", and `algorithm` such as "PPO".
    """

    config: Mapping[str, Any] | str | os.PathLike[str] | None = None
    observation_space: Any = None
    action_space: Any = None
    env: Any = None
    release: str | Release | None = None
    algorithm: str | None = None
