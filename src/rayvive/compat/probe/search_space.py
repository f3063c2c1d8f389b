"""The trials that a Tune config stands for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from rayvive.checkpoint import ABSENT, KeyPath, same_setting, setting_at
from rayvive.compat.algorithm_config import AlgorithmConfig
from rayvive.compat.config import Config, default_config
from rayvive.compat.tune import Domain
from rayvive.errors import MissingInformation
from rayvive.releases.algorithms import REPRODUCED
from rayvive.stubs import active_release
from rayvive.training_script import ACTING_KEYS

MAX_TRIALS = 64


def trials(config: Config, known: Config, is_trainer: bool) -> tuple[list[Config], tuple[str, ...]]:
    """Expand the search spaces in `config`, except those whose value `known` gives.

    Args:
        config: What Tune was given.
        known: The saved config, with the user's merged in.
        is_trainer: False for a training function, which may put any setting of its own to any use.

    Returns:
        The configs, and the training settings that were filled with an arbitrary value.

    Raises:
        MissingInformation: An acting setting is sampled, or there are too many trials to try.
    """
    config = config.own_settings() if isinstance(config, AlgorithmConfig) else config
    axes: dict[KeyPath, list[Any]] = {}
    undecided = []
    for place, space in _search_spaces(config):
        values = space.categories if isinstance(space, Domain) else list(space["grid_search"])
        affects_acting = place[0] in ACTING_KEYS or not (is_trainer or _is_rllibs(place[0]))
        if (value := setting_at(known, place)) is not ABSENT:
            axes[place] = [next((each for each in values or () if _is_saved_as(each, value)), value)]
        elif values and (affects_acting or not is_trainer or len(values) == 1):
            axes[place] = values
        elif affects_acting:
            raise _question([place])
        else:
            axes[place] = values[:1] if values else [space.lower]
            undecided.append(place[0])
    if math.prod(map(len, axes.values())) > MAX_TRIALS:
        raise _question([place for place, values in axes.items() if len(values) > 1])
    choices = (dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values()))
    return [_filled(config, chosen) for chosen in choices], tuple(dict.fromkeys(undecided))


def _is_rllibs(key: str) -> bool:
    return any(key in default_config(name, active_release.script().version) for name in REPRODUCED)


def _is_saved_as(choice: Any, saved: Any) -> bool:
    name = getattr(choice, "__name__", None)
    return same_setting(choice, saved) or (name is not None and name == getattr(saved, "name", None))


def _members(value: Any) -> Iterator[tuple[Any, Any]]:
    return iter(
        value.items() if type(value) is dict else enumerate(value) if type(value) in (list, tuple) else ()
    )


def _search_spaces(value: Any, place: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, Domain) or (type(value) is dict and value.keys() == {"grid_search"}):
        yield place, value
    else:
        for key, member in _members(value):
            yield from _search_spaces(member, (*place, key))


def _filled(value: Any, chosen: Mapping[KeyPath, Any], place: KeyPath = ()) -> Any:
    if place in chosen:
        return chosen[place]
    if type(value) not in (dict, list, tuple):
        return value
    members = {key: _filled(member, chosen, (*place, key)) for key, member in _members(value)}
    return members if type(value) is dict else type(value)(members.values())


def _question(places: list[KeyPath]) -> MissingInformation:
    names = ", ".join(".".join(map(str, place)) for place in places)
    return MissingInformation(
        f"it searches over {names}, and no file says what this trial took. Pass that as config= (--config).",
        needs=["config"],
    )
