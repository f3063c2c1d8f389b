"""Write the command that `rayvive inspect` proposes. What only the user can know is in angle brackets."""

from __future__ import annotations

import json
import os
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from rayvive.checkpoint import SavedAgent, SavedPolicy
from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.preprocessing import ATARI_RAM
from rayvive.inspection.repository import Candidates, ProjectFiles
from rayvive.loading import OpenedAgent
from rayvive.networks.algorithms.identify import unreproduced_algorithm
from rayvive.networks.implied import InferredSpaces
from rayvive.releases.history import dotted
from rayvive.runtime.policy import Policy
from rayvive.spaces import Box, Space, from_gym

_BLANKS = {"algorithm": "<NAME>", "release": "<VERSION>", "model_class": "<NAME>"}
_SETTING_BLANKS = {
    "tensorflow_version": "<1 or 2>",
    "image_library": '"<opencv or scikit-image>"',
    "observation_dicts": '"<plain or ordered>"',
}
ANSWERED_BY_SCRIPT = {
    "config",
    "model_file",
    "model_class",
    "observation_space",
    "action_space",
    "algorithm",
}

Blanks = dict[str, dict[str, str]]
"""For each hint that is needed: by policy id, the text to put after its flag."""


def propose_commands(
    opened: OpenedAgent, path: str, hints: Mapping[str, object], found: ProjectFiles
) -> tuple[str | None, str | None]:
    """Return the command to run next and, if that one runs a script that was found, another that does not."""
    path = f"./{path}" if path.startswith("-") else path
    policies, saved = opened.agent.policies, opened.saved
    if saved is None:
        has_env = opened.agent.env_id is not None
        return shlex.join(["rayvive", "evaluate", path, *([] if has_env else ["--env", "<ENV>"])]), None
    if not any(isinstance(policy, Policy | MissingInformation) for policy in policies.values()):
        needs_real_ray = any(map(unreproduced_algorithm, saved.policies.values()))
        stack = f"rayvive stack old-ray --release {dotted(saved.release.latest)}"
        return stack if needs_real_ray else None, None

    blanks: Blanks = defaultdict(dict)
    for policy_id, question in policies.items():
        if isinstance(question, MissingInformation):
            implied = opened.implied.get(policy_id, InferredSpaces())
            for name, text in _blanks(saved.policies[policy_id], question, implied, found):
                blanks[name][policy_id] = text
    given = {name: hint for name, hint in hints.items() if hint is not None and name != "filesystem"}
    with_hints = _convert_command(saved, path, given, blanks)
    if "script" in given or not (found.scripts.paths and blanks.keys() & ANSWERED_BY_SCRIPT):
        return with_hints, None
    script = _choice(found.scripts, "")
    script = (
        shlex.quote(script) + " <ARGS>" * found.scripts.takes_arguments if found.scripts.is_clear else script
    )
    rest = {name: texts for name, texts in blanks.items() if name not in ANSWERED_BY_SCRIPT}
    return _convert_command(saved, path, {"script": script, **given}, rest), with_hints


def _blanks(
    saved: SavedPolicy, question: MissingInformation, implied: InferredSpaces, found: ProjectFiles
) -> Iterator[tuple[str, str]]:
    # A config that is still to come will have the model's settings.
    later = [need for need in implied.needs if saved.has_config or not need.startswith("config.model.")]
    for need in dict.fromkeys([*question.needs, *later]):
        if need == "config":
            yield (
                need,
                _choice(found.configs, "<FILE>" if saved.has_config else "<FILE, or {} for the defaults>"),
            )
        elif need == "model_file":
            yield need, _choice(found.model_files, "<FILE.py>")
        elif need == "observation_space":
            yield need, _observation_blank(implied)
        elif need == "action_space":
            yield need, _action_blank(saved.action_space, implied)
        else:
            yield need, _BLANKS.get(need) or _SETTING_BLANKS.get(need.removeprefix("config."), '"<VALUE>"')


def _choice(candidates: Candidates, blank: str) -> str:
    if not candidates.paths:
        return blank
    return candidates.paths[0] if candidates.is_clear else f"<{' or '.join(candidates.paths)}>"


def _observation_blank(implied: InferredSpaces) -> str:
    if (implied.inputs,) == ATARI_RAM:  # RLlib scaled bytes otherwise than floats
        return "<Box(128) or Box(0,255,(128,),uint8)>"
    if implied.inputs:
        return f"Box({implied.inputs})"
    return f"Box(<HEIGHT>,<WIDTH>,{implied.channels})" if implied.channels else "<SPACE>"


def _action_blank(without_bounds: Space | None, implied: InferredSpaces) -> str:
    choices = [without_bounds] if without_bounds else implied.actions
    if len(choices) == 1 and not implied.may_be_composite:
        (space,) = choices
        if isinstance(space, Box) or not without_bounds:
            return f"Box(<LOW>,<HIGH>,{space.shape})" if isinstance(space, Box) else str(space)
    forms = [f"Box(LOW,HIGH,{each.shape})" if isinstance(each, Box) else str(each) for each in choices]
    forms += ["a MultiDiscrete, Tuple or Dict"] * implied.may_be_composite
    return f"<{' or '.join(forms) or 'SPACE'}>"


def _convert_command(saved: SavedAgent, path: str, given: Mapping[str, object], blanks: Blanks) -> str:
    words = ["rayvive", "convert", path, "-o", "converted"]
    settings = {
        name: next(iter(texts.values())) for name, texts in blanks.items() if name.startswith("config.")
    }
    names = ("config" if name in settings else name for name in [*given, *blanks])
    for name in dict.fromkeys(names):
        hint, needed = given.get(name), blanks.get(name, {})
        if name.endswith("_space"):
            values = _space_values(
                [key for key, policy in saved.policies.items() if policy.weights], hint, needed
            )
        elif name == "config" and settings:
            values = [_config_with(next(iter(needed.values()), hint), settings)]
        else:
            values = [next(iter(needed.values()), None) or _as_text(hint)]
        words += [word for value in values for word in (f"--{name.replace('_', '-')}", value)]
    return shlex.join(words)


def _space_values(policy_ids: list[str], given: object, needed: Mapping[str, str]) -> list[str]:
    """Return the values of a space option: one space for all policies, or ID=SPACE for each."""
    by_policy = (
        given if isinstance(given, dict) else dict.fromkeys([] if given is None else policy_ids, given)
    )
    texts = {policy_id: _as_text(space) for policy_id, space in {**by_policy, **needed}.items()}
    if texts.keys() >= set(policy_ids) and len(set(texts.values())) == 1:
        return list(texts.values())[:1]
    return [f"{policy_id}={text}" for policy_id, text in texts.items()]


def _config_with(config: object, settings: Mapping[str, str]) -> str:
    """Return JSON with a blank for each of `settings`, or a note to add them to the config file."""
    is_inline = config is None or isinstance(config, Mapping)
    merged: dict[str, Any] = json.loads(_as_text(config)) if is_inline and config else {}
    for name in settings:
        *sections, key = name.split(".")[1:]
        (merged.setdefault(sections[0], {}) if sections else merged)[key] = name
    text = json.dumps(merged)
    for name, blank in settings.items():
        text = text.replace(json.dumps(name), blank)
    return text if is_inline else f"<{_as_text(config).strip('<>')} with {text} added>"


def _as_text(hint: object) -> str:
    """Write a hint, which may be any Python object, as the command line takes it."""
    if isinstance(hint, str | os.PathLike | Space):
        return str(hint)
    if isinstance(hint, dict):
        return json.dumps(hint, default=str, skipkeys=True)
    with suppress(RayviveError):
        return str(from_gym(hint))
    return f"<{type(hint).__name__}>"
