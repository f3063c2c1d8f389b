"""Checks a config hint, so that no setting that changes actions is ignored or overruled in silence."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from rayvive.checkpoint.config.merge import (
    ABSENT,
    Config,
    KeyPath,
    as_config,
    merge_configs,
    policy_config,
    policy_entries,
    same_setting,
    setting_at,
    wraps_config,
)
from rayvive.checkpoint.pickles.values import SPEC_FIELDS
from rayvive.checkpoint.saved import SavedAgent, SavedPolicy
from rayvive.errors import RayviveError
from rayvive.releases.history import MODEL_DEFAULTS, UNSET

TRAINER_SETTINGS = (
    *("clip_actions", "normalize_actions", "observation_filter", "_use_beta_distribution"),
    *("hiddens", "dueling", "noisy", "num_atoms", "v_min", "v_max"),
    *("actor_hiddens", "actor_hidden_activation", "use_state_preprocessor"),
)
MODEL_SECTIONS = ("model", "policy_model", "policy_model_config")
_NOT_FOR_ACTING = re.compile(r"_.*|.*(initializer|_init_|_training|_seq_len|_shape|_share_|_clip_).*")
MODEL_SETTINGS = (
    *(key for key in MODEL_DEFAULTS if not _NOT_FOR_ACTING.fullmatch(key)),
    "hidden_activation",
)
# Ours, not RLlib's: they answer what no file of Ray's records.
OWN_SETTINGS = ("tensorflow_version", "image_library", "observation_dicts", "agent_of_module")
# Nobody writes so many by hand.
KEYS_OF_WHOLE_CONFIG = 30

Consulted = Mapping[str, tuple[Any, bool]]
"""The settings that a network looked up, by dotted name: the value, and whether a config stated it."""


def acting_settings(saved: SavedAgent, policy_id: str, used: Consulted) -> dict[str, tuple[Any, str]]:
    """Each setting that decides how this policy acts, with its value and where that came from."""
    policy, settings = saved.policies[policy_id], {}
    used = {**used, "observation_filter": (_filter_name(policy), policy.filter is not None)}
    if "model.*" in used:
        used |= {
            ".".join(place): (value, True) for place, value in _acting_values(policy.config) if len(place) > 1
        }
    layers = [(source, _for_policy(layer, policy)) for source, layer in reversed(saved.layers)]
    of_authors = [source for source, layer in saved.layers if layer and layer is policy.user_settings]
    for name, (value, is_stated) in sorted(used.items()):
        place = tuple(name.split("."))
        is_off = (value is None and "activation" not in name) or (
            same_setting(value, UNSET) and name != "v_min"
        )
        if is_off or (place[-1].startswith("_") and same_setting(value, False)):
            continue
        # The files' own `model` is the old stack's, which a module never read.
        holders = layers[:1] if policy.module and place[0] == "model" else layers
        sources = [source for source, layer in holders if same_setting(setting_at(layer, place), value)]
        if is_stated or sources:
            settings[name] = value, (*sources, *of_authors, str(policy.path))[0]
        else:
            settings[name] = value, f"default of Ray {policy.release}"
    return settings


def unused_settings(saved: SavedAgent, consulted: Mapping[str, Consulted]) -> list[str]:
    """Warnings of the caller's settings that no network took up, or that overruled those of training."""
    given = saved.layers[-1][1] if saved.layers else {}
    unused: dict[str, bool] = {}
    overruled: dict[str, str] = {}
    for policy_id, used in consulted.items() if given else ():
        policy = saved.policies[policy_id]
        used = {**used, "observation_filter": (_filter_name(policy), True)}
        own, asked = policy_config(saved.config, policy_id), _for_policy(given, policy)
        changes = dict(_acting_values(asked))
        if policy.module and len(given) < KEYS_OF_WHOLE_CONFIG:  # each release gave modules other keys
            own = {**own, "model": policy.module.model_config}
            changes |= {("model", str(key)): value for key, value in asked.get("model", {}).items()}
        for place, value in changes.items():
            name = ".".join(place)
            is_used = f"{place[0]}.*" in used or any(key.startswith(f"{name}.") for key in used)
            is_used |= name in used and (
                same_setting(used[name][0], value) or not isinstance(value, str | int)
            )
            # A whole config also has the defaults of all that its algorithm did not use.
            is_default = len(given) >= KEYS_OF_WHOLE_CONFIG and setting_at(own, place) is ABSENT
            is_idle = not (is_used or is_default or same_setting(effective_value(own, place), value))
            unused[name] = unused.get(name, True) and is_idle
            trained = effective_value(own, place) if own and place != ("observation_filter",) else None
            if is_used and _is_plain(trained) and not same_setting(trained, value) and trained != UNSET:
                overruled[name] = (
                    f"The agent was trained with `{name}` = {trained!r:.60}. Took {value!r:.60}, as asked."
                )
    notes = list(overruled.values())
    for name in filter(unused.get, unused):
        kind = re.split("[._]", name)[-1]
        alike = sorted({f"`{key}`" for used in consulted.values() for key in used if key.endswith(kind)})
        instead = f" It reads {', '.join(alike)}." if alike and f"`{name}`" not in alike else ""
        notes.append(f"The config's `{name}` has no effect: this agent does not use it.{instead}")
    return notes


def _for_policy(config: Config, policy: SavedPolicy) -> Config:
    config = policy_config(config, policy.policy_id)
    section = config.get("model_config")
    return (
        merge_configs(config, {"model": section}) if policy.module and isinstance(section, dict) else config
    )


def _filter_name(policy: SavedPolicy) -> str:
    """Only saved statistics make a filter, whatever the config says."""
    named = policy.config.get("observation_filter")
    if policy.filter is None:
        return "NoFilter"
    return named if isinstance(named, str) and named != "NoFilter" else "MeanStdFilter"


def model_differences(first: Config, second: Config) -> list[KeyPath]:
    """The settings that two files of one trial give differently, as after an edit of one."""
    pairs = {place: (value, setting_at(second, place)) for place, value in _acting_values(first)}
    plain = {place: pair for place, pair in pairs.items() if all(map(_is_plain, pair))}
    return [place for place, pair in plain.items() if not same_setting(*pair)]


def script_differences(script: Config, saved: Config, given: Config, policy_id: str) -> dict[str, str]:
    """How a training script differs from a saved config, in the settings that the config hint leaves open."""
    script, saved, given = (policy_config(config, policy_id) for config in (script, saved, given))
    differences = {}
    for place, value in (*_acting_values(script), (("env",), script.get("env"))):
        trained = effective_value(saved, place)
        is_comparable = _is_plain(trained) or (trained is ABSENT and place != ("env",))
        if (
            is_comparable
            and _is_plain(value)
            and setting_at(given, place) is ABSENT
            and not same_setting(value, trained)
        ):
            was = "not set" if trained is ABSENT else f"{trained!r:.60}"
            differences[".".join(place)] = f"{value!r:.60}, but was {was}"
    return differences


def _is_plain(value: Any) -> bool:
    """Whether it reads the same from JSON as from a pickle."""
    if isinstance(value, list | tuple):
        return all(type(item) is int for item in value)
    return isinstance(value, int) or (isinstance(value, str) and not value.startswith("<"))


def effective_value(config: Config, place: KeyPath) -> Any:
    value = setting_at(config, place)
    return setting_at({"model": dict(MODEL_DEFAULTS)}, place) if value is ABSENT else value


def _acting_values(config: Config) -> Iterator[tuple[KeyPath, Any]]:
    """Those of its settings that can change actions."""
    places: list[KeyPath] = [(name,) for name in TRAINER_SETTINGS]
    places += [(section, name) for section in MODEL_SECTIONS for name in MODEL_SETTINGS]
    return ((place, value) for place in places if (value := setting_at(config, place)) is not ABSENT)


# By its letters alone, so that `fcnetActivation` and curly quotes are seen through.
_PLACES: dict[str, KeyPath] = {name.replace("_", ""): ("model", name) for name in MODEL_SETTINGS[:-1]}
_PLACES |= {name.replace("_", ""): (name,) for name in (*TRAINER_SETTINGS, *OWN_SETTINGS)}
# Other programs have settings of these names too.
_COMMON_WORDS = ("dim", "hiddens", "noisy", "grayscale", "framestack")
_MODEL_KEYS = {*MODEL_DEFAULTS, "hidden_activation", "hidden_layer_sizes", "tensorflow_version"}
_MOST_CHECKED, _DEEPEST = 500, 8
_KEYS_OF_REAL_CONFIG = 5


@dataclass(frozen=True)
class _Misplaced:
    """A setting that changes actions, under a name or in a place where RLlib does not look for it.

    `meant` is None for an unknown key. `odds` say whether the writer meant that setting.
    """

    place: KeyPath
    value: Any
    meant: KeyPath | None
    odds: Literal["sure", "likely", "possible"] = "sure"


def check_given_config(written: Config, root: KeyPath, source: str, saved: SavedAgent) -> list[str]:
    """Refuse a misplaced setting that would change the agent, and return warnings of the doubtful ones.

    One that only repeats the value in effect does no harm, and neither does one that the trial also has.

    `written` is what the caller gave, and `root` where the trainer's config lies in it.
    """
    from rayvive.releases.defaults import top_level_keys

    config, known = as_config(setting_at(written, root)), top_level_keys() | {"replay_mode", "policy_graphs"}
    count, known = len(config.keys() & known), known | set(OWN_SETTINGS)
    if any(policy.module for policy in saved.policies.values()):  # `unused_settings` checks a module's keys
        config = {key: value for key, value in config.items() if key not in ("model", "model_config")}
    unknown, notes = [], []
    misplaced = [*_misplaced_settings(config, root, known, saved.policies), *_outside_config(written, root)]
    for setting in misplaced[:_MOST_CHECKED]:
        name, inside = ".".join(map(str, setting.place))[:200], setting.place[len(root) :]
        named = [policy_id for policy_id in saved.policies if policy_id in inside]
        own = saved.config
        if named and "policies" in inside:
            own, inside = policy_config(own, named[0]), inside[inside.index(named[0]) + 1 :]
        if same_setting(setting_at(own, inside), setting.value):
            continue
        configs = [saved.policies[policy_id].config for policy_id in named or saved.policies]
        if setting.meant is None or all(
            same_setting(effective_value(each, setting.meant), setting.value) for each in configs
        ):
            unknown += [f"`{name}`"] if setting.meant is None or setting.odds == "likely" else []
            continue
        message = f"{source}: `{name}` has no effect. {_remedy(setting, named, saved)}"
        # A config that an agent was really trained with may hold anything that RLlib passed over.
        is_mistake = setting.odds == "sure" or (setting.odds == "likely" and count < _KEYS_OF_REAL_CONFIG)
        if is_mistake and (named or setting_at(config, setting.meant) is ABSENT):
            raise RayviveError(message)
        if setting.odds != "possible" or count < KEYS_OF_WHOLE_CONFIG:
            notes.append(message)
    if unknown and count < KEYS_OF_WHOLE_CONFIG and not wraps_config(config):
        notes.append(f"{source}: RLlib has no setting {', '.join(unknown[:10])}, so that has no effect.")
    return notes[:10]


def is_lost(key: Any, dropped: Any, kept: Any) -> bool:
    """Whether a setting that changes actions is lost if `key` has the value `kept`, and not `dropped`."""
    misplaced = _nested_settings({key: dropped}, ("model",))
    return any(not same_setting(setting_at(kept, setting.place[2:]), setting.value) for setting in misplaced)


def _misplaced_settings(
    config: Config, place: KeyPath, known: Collection[str], policy_ids: Collection[str]
) -> Iterator[_Misplaced]:
    """Those of a trainer's config, or of a policy's overrides."""
    for key, value in list(config.items())[: 2 * _MOST_CHECKED]:
        here = (*place, key)
        if key in MODEL_SECTIONS and isinstance(value, dict):
            for name in [name for name in value if name not in _MODEL_KEYS][:_MOST_CHECKED]:
                for setting in _unknown_key((*here, name), value[name]):
                    # A custom model is handed the whole section, and may read anything there.
                    if not value.get("custom_model") or (setting.meant and setting.odds == "sure"):
                        meant = setting.meant
                        yield replace(setting, meant=(key, meant[1])) if meant and meant[1:] else setting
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
            yield from (
                replace(s, odds="possible") for s in _nested_settings(value, here) if len(s.meant or ()) > 1
            )


def _of_policies(
    policies: Config, place: KeyPath, known: Collection[str], policy_ids: Collection[str]
) -> Iterator[_Misplaced]:
    entries = policy_entries({"policies": policies})
    unnamed = [policy_id for policy_id in policy_ids if policy_id not in entries]
    for name, entry in entries.items():
        here, written = (*place, name), policies.get(name)
        if name not in policy_ids:
            # With every saved policy named, the others are only those that were not saved.
            yield from _nested_settings(entry.config, here) if unnamed else ()
        elif entry.config:
            yield from _misplaced_settings(entry.config, here, known, policy_ids)
        elif isinstance(written, dict):
            yield from _nested_settings(
                {key: item for key, item in written.items() if key not in SPEC_FIELDS}, here
            )
        elif isinstance(written, list | tuple):
            yield from (setting for item in written for setting in _nested_settings(item, here))


def _outside_config(written: Config, root: KeyPath) -> Iterator[_Misplaced]:
    """Those beside the trainer's config, in an experiment's file."""
    for depth, key in enumerate(root):
        others = {name: value for name, value in setting_at(written, root[:depth]).items() if name != key}
        yield from _nested_settings(others, root[:depth])


def _unknown_key(place: KeyPath, value: Any) -> list[_Misplaced]:
    import difflib

    if found := list(_nested_settings({place[-1]: value}, place[:-1], is_beside_settings=True)):
        return found
    letters = _letters(place[-1])
    if isinstance(value, dict) and "model" in letters and len(place) < _DEEPEST:
        inner = (setting for key in list(value)[:50] for setting in _unknown_key((*place, key), value[key]))
        if found := [setting for setting in inner if setting.meant]:
            return found
    for match in difflib.get_close_matches(letters, _PLACES, n=1, cutoff=0.9):
        return [_Misplaced(place, value, _PLACES[match])]
    if re.search("activ|nonlin|^actf", letters) and not isinstance(value, dict | bool):
        layers = "conv" if re.search("conv|cnn", letters) else "fcnet"
        return [_Misplaced(place, value, ("model", f"{layers}_activation"), "likely")]
    for match in difflib.get_close_matches(letters, _PLACES, n=1, cutoff=0.8):
        return [_Misplaced(place, value, _PLACES[match], "likely")]
    return [_Misplaced(place, value, None)]


def _nested_settings(section: Any, place: KeyPath, is_beside_settings: bool = False) -> Iterator[_Misplaced]:
    """The settings that change actions, at any depth of a section that RLlib does not read."""
    for key, value in section.items() if isinstance(section, dict) and len(place) < _DEEPEST else ():
        letters = _letters(key)
        is_ours = letters not in _COMMON_WORDS or is_beside_settings or place[-1:] == ("model",)
        if letters in _PLACES and is_ours:
            yield _Misplaced((*place, key), value, _PLACES[letters])
        else:
            for item in value if isinstance(value, list | tuple) else [value]:
                yield from _nested_settings(item, (*place, key))


def _letters(key: Any) -> str:
    """Of `config/model/use_lstm`, or of the `use_lstm:true` that YAML takes for one key: `uselstm`."""
    return re.sub("[^a-z0-9]", "", re.split("[./]", re.split("[:=]", str(key)[:200])[0])[-1].lower())


def _remedy(setting: _Misplaced, named: list[str], saved: SavedAgent) -> str:
    if ":" in str(setting.place[-1]):
        return "Put a space after the colon."
    if re.search("[\u2018-\u201f]", "".join(map(str, setting.place))):
        return "Write its quotes straight, not curly."
    try:
        text = json.dumps(setting.value)
    except (TypeError, ValueError):
        text = "..."
    text = text if len(text) < 200 else "..."
    for key in reversed(setting.meant or ()):
        text = f'{{"{key}": {text}}}'
    if named:
        return f'For that policy alone, write {{"policies": {{"{named[0]}": {{"config": {text}}}}}}}.'
    if "policies" in setting.place:
        return f"The checkpoint's policies are {', '.join(map(repr, list(saved.policies)[:20]))}."
    return f"Write {text} if that was meant, or else take it out."
