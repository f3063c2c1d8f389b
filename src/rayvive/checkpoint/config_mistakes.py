"""Settings that a person wrote and that would otherwise be passed over in silence."""

from __future__ import annotations

import re
from typing import Any

from rayvive.checkpoint.config_shapes import Config
from rayvive.errors import RayviveError
from rayvive.releases.behaviour import MODEL_KEYS

# No trainer had these at the top of its config.
_ONLY_UNDER_MODEL = re.compile(
    r"(post_)?fcnet_\w+|conv_\w+|lstm_\w+|attention_\w+|use_lstm|use_attention|free_log_std|no_final_linear"
)
_FLATTENED = re.compile(r"(?:config[./])?model[./](\w+)")
_MOST_CHECKED = 200


def refuse_mistakes(config: Config, source: str) -> None:
    """A misplaced or misspelt model setting would leave the default in force."""
    model = config.get("model", {})
    if not isinstance(model, dict):
        raise RayviveError(f"{source}: `model` must be a mapping of settings, such as {{'use_lstm': true}}.")
    for key in config:
        name = match[1] if (match := _FLATTENED.fullmatch(key)) else key
        if name in MODEL_KEYS and name not in model and (match or _ONLY_UNDER_MODEL.fullmatch(name)):
            raise RayviveError(
                f'{source}: `{key}` has no effect there. Nest it: {{"model": {{"{name}": ...}}}}.'
            )
    for key in list(model)[:_MOST_CHECKED]:
        if isinstance(key, str) and key not in MODEL_KEYS:
            import difflib

            for meant in difflib.get_close_matches(key[:100].lower(), MODEL_KEYS, n=1, cutoff=0.9):
                if meant not in model:
                    raise RayviveError(f"{source}: RLlib has no setting `model.{key}`. Write `{meant}`.")


def model_differences(first: Config, second: Config) -> list[str]:
    """The model settings that two files of one trial give differently, as after an edit of one."""
    one, other = first.get("model", {}), second.get("model", {})
    pairs = {key: (_plain(one.get(key)), _plain(other.get(key))) for key in MODEL_KEYS}
    return [f"model.{key}" for key, (a, b) in pairs.items() if type(a) is type(b) and a != b]


def _plain(value: Any) -> Any:
    """`value` where it reads the same from JSON as from a pickle, or else None."""
    if isinstance(value, list | tuple) and all(type(item) is int for item in value):
        return list(value)
    return value if isinstance(value, str | int) else None
