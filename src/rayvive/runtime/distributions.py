"""Moved to `runtime.actions` and `graph.actions`."""

from types import SimpleNamespace
from typing import Any

from rayvive.graph.actions import BETA_INPUT_LIMIT as BETA_INPUT_LIMIT
from rayvive.runtime.actions import action_chooser


def ActionChooser(*arguments: Any) -> Any:
    return SimpleNamespace(choose=action_chooser(*arguments))
