"""Finds what a person wrote in a config, and what would otherwise be passed over in silence.

A *stray* is a setting that changes actions, under a name or in a place where RLlib does not look for it. One
that only repeats the value in force does no harm, and neither does one that the trial's own files have too.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from rayvive.checkpoint.config_effects import (
    KEYS_OF_WHOLE_CONFIG,
    MODEL_SECTIONS,
    MODEL_SETTINGS,
    TRAINER_SETTINGS,
    in_force,
    same,
)
from rayvive.checkpoint.config_shapes import (
    ABSENT,
    Config,
    Place,
    as_config,
    at,
    policy_config,
    policy_entries,
    wraps_config,
)
from rayvive.checkpoint.new_stack.agents import AGENT_HINT
from rayvive.checkpoint.pickles.values import SPEC_FIELDS
from rayvive.checkpoint.saved import SavedAgent
from rayvive.errors import RayviveError
from rayvive.releases.history import MODEL_DEFAULTS

# By its letters alone, so that `fcnetActivation` and curly quotes are seen through.
_PLACES: dict[str, Place] = {name.replace("_", ""): ("model", name) for name in MODEL_SETTINGS[:-1]}
_PLACES |= {name.replace("_", ""): (name,) for name in TRAINER_SETTINGS}
# Other programs have settings of these names too.
_COMMON_WORDS = ("dim", "hiddens", "noisy", "grayscale", "framestack")
_OF_SAC = ("hidden_activation", "hidden_layer_sizes")
_MOST_CHECKED, _DEEPEST = 500, 8
_KEYS_OF_REAL_CONFIG = 5


@dataclass(frozen=True)
class _Stray:
    """`meant` is None for an unknown key. `odds` say whether the writer meant that setting."""

    place: Place
    value: Any
    meant: Place | None
    odds: Literal["sure", "likely", "possible"] = "sure"


def check_given(written: Config, root: Place, source: str, saved: SavedAgent) -> list[str]:
    """Refuses a stray that would change the agent, and returns warnings of the doubtful ones.

    `written` is what the caller gave, and `root` where the trainer's config lies in it.
    """
    from rayvive.releases.defaults import top_level_keys

    config, known = as_config(at(written, root)), top_level_keys() | {"replay_mode", "policy_graphs"}
    count = len(config.keys() & known)
    if any(policy.module for policy in saved.policies.values()):  # `unused_settings` checks a module's keys
        config = {
            key: value for key, value in config.items() if key not in ("model", "model_config", AGENT_HINT)
        }
    unknown, notes = [], []
    strays = [*_strays(config, root, known, saved.policies), *_around(written, root)]
    for stray in strays[:_MOST_CHECKED]:
        name, inside = ".".join(map(str, stray.place))[:200], stray.place[len(root) :]
        named = [policy_id for policy_id in saved.policies if policy_id in inside]
        own = saved.config
        if named and "policies" in inside:
            own, inside = policy_config(own, named[0]), inside[inside.index(named[0]) + 1 :]
        if same(at(own, inside), stray.value):
            continue
        configs = [saved.policies[policy_id].config for policy_id in named or saved.policies]
        if stray.meant is None or all(same(in_force(each, stray.meant), stray.value) for each in configs):
            unknown += [f"`{name}`"] if stray.meant is None or stray.odds == "likely" else []
            continue
        message = f"{source}: `{name}` has no effect. {_remedy(stray, named, saved)}"
        # A config that an agent was really trained with may hold anything that RLlib passed over.
        is_mistake = stray.odds == "sure" or (stray.odds == "likely" and count < _KEYS_OF_REAL_CONFIG)
        if is_mistake and (named or at(config, stray.meant) is ABSENT):
            raise RayviveError(message)
        if stray.odds != "possible" or count < KEYS_OF_WHOLE_CONFIG:
            notes.append(message)
    if unknown and count < KEYS_OF_WHOLE_CONFIG and not wraps_config(config):
        notes.append(f"{source}: RLlib has no setting {', '.join(unknown[:10])}, so that has no effect.")
    return notes[:10]


def is_lost(key: Any, dropped: Any, kept: Any) -> bool:
    """Whether a setting that changes actions is lost if `key` has the value `kept`, and not `dropped`."""
    strays = _hidden({key: dropped}, ("model",))
    return any(not same(at(kept, stray.place[2:]), stray.value) for stray in strays)


def _strays(
    config: Config, place: Place, known: Collection[str], policy_ids: Collection[str]
) -> Iterator[_Stray]:
    """Those of a trainer's config, or of a policy's overrides."""
    for key, value in list(config.items())[: 2 * _MOST_CHECKED]:
        here = (*place, key)
        if key in MODEL_SECTIONS and isinstance(value, dict):
            for name in [name for name in value if name not in (*MODEL_DEFAULTS, *_OF_SAC)][:_MOST_CHECKED]:
                for stray in _unknown_key((*here, name), value[name]):
                    # A custom model is handed the whole section, and may read anything there.
                    if not value.get("custom_model") or (stray.meant and stray.odds == "sure"):
                        meant = stray.meant
                        yield replace(stray, meant=(key, meant[1])) if meant and meant[1:] else stray
        elif key == "policies" and isinstance(value, dict):
            yield from _of_policies(value, here, known, policy_ids)
        elif key == "multiagent" and isinstance(value, dict):
            for name, member in list(value.items())[:_MOST_CHECKED]:
                if name in ("policies", "policy_graphs") and isinstance(member, dict):
                    yield from _of_policies(member, (*here, name), known, policy_ids)
                elif isinstance(member, dict) or name in TRAINER_SETTINGS or name not in known:
                    yield from _unknown_key((*here, name), member)
        elif key not in known or (key == "_model_config" and isinstance(value, dict) and value):
            yield from _unknown_key(here, value)
        elif "model" not in key.lower() and key != "exploration_config":  # one indent too many
            yield from (replace(s, odds="possible") for s in _hidden(value, here) if len(s.meant or ()) > 1)


def _of_policies(
    policies: Config, place: Place, known: Collection[str], policy_ids: Collection[str]
) -> Iterator[_Stray]:
    entries = policy_entries({"policies": policies})
    unnamed = [policy_id for policy_id in policy_ids if policy_id not in entries]
    for name, entry in entries.items():
        here, written = (*place, name), policies.get(name)
        if name not in policy_ids:
            # With every saved policy named, the others are only those that were not saved.
            yield from _hidden(entry.config, here) if unnamed else ()
        elif entry.config:
            yield from _strays(entry.config, here, known, policy_ids)
        elif isinstance(written, dict):
            yield from _hidden({key: item for key, item in written.items() if key not in SPEC_FIELDS}, here)
        elif isinstance(written, list | tuple):
            yield from (stray for item in written for stray in _hidden(item, here))


def _around(written: Config, root: Place) -> Iterator[_Stray]:
    """Those beside the trainer's config, in an experiment's file."""
    for depth, key in enumerate(root):
        others = {name: value for name, value in at(written, root[:depth]).items() if name != key}
        yield from _hidden(others, root[:depth])


def _unknown_key(place: Place, value: Any) -> list[_Stray]:
    import difflib

    if found := list(_hidden({place[-1]: value}, place[:-1], is_beside_settings=True)):
        return found
    letters = _letters(place[-1])
    if isinstance(value, dict) and "model" in letters and len(place) < _DEEPEST:
        inner = (stray for key in list(value)[:50] for stray in _unknown_key((*place, key), value[key]))
        if found := [stray for stray in inner if stray.meant]:
            return found
    for match in difflib.get_close_matches(letters, _PLACES, n=1, cutoff=0.9):
        return [_Stray(place, value, _PLACES[match])]
    if re.search("activ|nonlin|^actf", letters) and not isinstance(value, dict | bool):
        layers = "conv" if re.search("conv|cnn", letters) else "fcnet"
        return [_Stray(place, value, ("model", f"{layers}_activation"), "likely")]
    for match in difflib.get_close_matches(letters, _PLACES, n=1, cutoff=0.8):
        return [_Stray(place, value, _PLACES[match], "likely")]
    return [_Stray(place, value, None)]


def _hidden(section: Any, place: Place, is_beside_settings: bool = False) -> Iterator[_Stray]:
    """The settings that change actions, at any depth of a section that RLlib does not read."""
    for key, value in section.items() if isinstance(section, dict) and len(place) < _DEEPEST else ():
        letters = _letters(key)
        is_ours = letters not in _COMMON_WORDS or is_beside_settings or place[-1:] == ("model",)
        if letters in _PLACES and is_ours:
            yield _Stray((*place, key), value, _PLACES[letters])
        else:
            for item in value if isinstance(value, list | tuple) else [value]:
                yield from _hidden(item, (*place, key))


def _letters(key: Any) -> str:
    """Of `config/model/use_lstm`, or of the `use_lstm:true` that YAML takes for one key: `uselstm`."""
    return re.sub("[^a-z0-9]", "", re.split("[./]", re.split("[:=]", str(key)[:200])[0])[-1].lower())


def _remedy(stray: _Stray, named: list[str], saved: SavedAgent) -> str:
    if ":" in str(stray.place[-1]):
        return "Put a space after the colon."
    if re.search("[\u2018-\u201f]", "".join(map(str, stray.place))):
        return "Write its quotes straight, not curly."
    try:
        text = json.dumps(stray.value)
    except (TypeError, ValueError):
        text = "..."
    text = text if len(text) < 200 else "..."
    for key in reversed(stray.meant or ()):
        text = f'{{"{key}": {text}}}'
    if named:
        return f'For that policy alone, write {{"policies": {{"{named[0]}": {{"config": {text}}}}}}}.'
    if "policies" in stray.place:
        return f"The checkpoint's policies are {', '.join(map(repr, list(saved.policies)[:20]))}."
    return f"Write {text} if that was meant, or else take it out."
