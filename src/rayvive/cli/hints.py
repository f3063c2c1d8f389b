"""The flags for the hints of `load`, shared by every command that opens an agent."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import click

from rayvive.errors import RayviveError

_SPACE_HELP = "such as 'Box(5,4,26)', 'Box(-1,1,(3,))' or 'Discrete(6)'. For one policy: ID=SPACE, repeated."
_FLAGS: dict[str, dict[str, Any]] = {
    "model_file": {"metavar": "FILE.py", "help": "The file with the agent's custom model. It is run."},
    "model_class": {"metavar": "NAME", "help": "The class in that file, if the file does not register it."},
    "script": {
        "metavar": "'FILE.py ARGS'",
        "help": "The training script. It is run up to where training begins, for its config, models and env.",
    },
    "config": {
        "metavar": "FILE|JSON",
        "help": "Settings to merge into the saved ones: a JSON, YAML or pickle file, or JSON itself. "
        "'{}' accepts the release's defaults.",
    },
    "observation_space": {"metavar": "SPACE", "help": f"A space, {_SPACE_HELP}"},
    "action_space": {"metavar": "SPACE", "help": "A space, in the same form."},
    "env": {"metavar": "ID", "help": "A Gym id to take the spaces from, such as CartPole-v0."},
    "release": {"metavar": "VERSION", "help": "The Ray that saved the agent, such as 0.8.5."},
    "algorithm": {"metavar": "NAME", "help": "The algorithm that trained it, such as PPO."},
}
# An "=" inside a space comes after its first bracket.
_FOR_ONE_POLICY = re.compile(r"([^(]+)=(.*)", re.DOTALL)

Command = Callable[..., Any]


def load_options(command: Command) -> Command:
    """Add the flags. The command receives them as `hints`, for `rayvive.load(path, **hints)`."""
    return load_options_except()(command)


def load_options_except(*own_flags: str) -> Callable[[Command], Command]:
    """`load_options` for a command that defines some of the flags itself."""
    flags = {name: settings for name, settings in _FLAGS.items() if name not in own_flags}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_hints(*args: Any, **options: Any) -> Any:
            return command(*args, hints={name: _hint(name, options.pop(name)) for name in flags}, **options)

        decorated: Command = with_hints
        for name, settings in reversed(flags.items()):
            decorated = click.option(f"--{name.replace('_', '-')}", multiple=True, **settings)(decorated)
        return decorated

    return decorate


def _hint(name: str, texts: tuple[str, ...]) -> Any:
    flag, texts = f"--{name.replace('_', '-')}", tuple(dict.fromkeys(texts))
    if not texts:
        return None
    if name.endswith("_space"):
        return _spaces(flag, texts)
    if len(texts) > 1:
        raise RayviveError(
            f"{flag} is given more than once, and only one could have an effect. Give it once."
        )
    if name == "config" and texts[0].lstrip().startswith("{"):
        from rayvive.checkpoint import config_from_json

        return config_from_json(texts[0], flag)
    return texts[0]


def _spaces(flag: str, texts: tuple[str, ...]) -> str | dict[str, str]:
    """They stay text, and are parsed here only so that a mistake is named before any work."""
    from rayvive.spaces.formats import parse_space

    matches = [_FOR_ONE_POLICY.fullmatch(text) for text in texts]
    by_policy = {match[1].strip(): match[2] for match in matches if match}
    if matches != [None] and len(by_policy) != len(texts):
        raise RayviveError(f"{flag}: give one space for all policies, or ID=SPACE once for each policy.")
    for text in by_policy.values() or texts:
        parse_space(text, dicts="ordered")
    return by_policy or texts[0]
