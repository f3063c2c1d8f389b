"""The user's answers to what no file of Ray's settles, for scripts that cannot be changed to give them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from rayvive.errors import RayviveError

answers: dict[str, Any] = {}


def read_answers(config: Mapping[str, Any] | str | os.PathLike[str]) -> dict[str, Any]:
    """Read a dict or a file. The reader checks the values when a checkpoint is restored."""
    from rayvive.checkpoint import OWN_SETTINGS, read_given_config  # slow to import, and seldom needed

    given = read_given_config(config)
    if others := [key for key in given.written if key not in OWN_SETTINGS]:
        raise RayviveError(
            f"{given.source}: `{others[0]}` is none of {', '.join(OWN_SETTINGS)}. A script's trainer takes "
            "all other settings from the script's own config, as on Ray."
        )
    return given.written
