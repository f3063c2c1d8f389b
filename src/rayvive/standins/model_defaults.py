"""Moved to `rayvive.releases`."""

from typing import Any

from rayvive.releases import chosen, defaults


def model_defaults() -> dict[str, Any]:
    return {options_key(): {}, **defaults.model_defaults(chosen.current().version)}


def options_key() -> str:
    return chosen.current().options_key


def __getattr__(name: str) -> Any:
    return getattr(chosen, name)
