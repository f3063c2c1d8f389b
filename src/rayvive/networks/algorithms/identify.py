"""Find the algorithms that can have trained a policy, where no file names one."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping

from rayvive.checkpoint.saved import SavedPolicy
from rayvive.networks.algorithms.shared import has_target_copy
from rayvive.releases.algorithms import (
    ALGORITHMS,
    REPRODUCED,
    Algorithm,
    Family,
    algorithms_using_policy,
    family_of,
)
from rayvive.releases.history import as_version, is_unset

_DISTINCT = [algorithm for algorithm in REPRODUCED.values() if not algorithm.acts_as]


def candidate_algorithms(saved: SavedPolicy) -> list[str]:
    """Return the algorithms that fit the files, the likeliest first; none if it is one that we refuse."""
    if name := unreproduced_algorithm(saved) or saved.algorithm:
        return _acting_as(name)
    is_evolution = "episodes_so_far" in saved.traces
    possible = [each.name for each in _DISTINCT if (each.family == "evolution") == is_evolution]
    for allowed in _evidence(saved):  # what contradicts firmer evidence is passed over
        possible = [name for name in possible if name in allowed] or possible
    # Its network is any policy's, so it takes a sign of Q-learning. PG is left only where there is none.
    if "PG" in possible and not has_target_copy(saved):
        possible = [name for name in possible if name != "SimpleQ"]
    if possible[0] == "DDPG" and _looks_like_td3(saved):
        possible.sort(key=lambda name: name != "TD3")
    return possible


def unreproduced_algorithm(saved: SavedPolicy) -> str | None:
    """Return the algorithm if the files show one that rayvive does not reproduce, such as QMIX."""
    if saved.algorithm is not None:
        return None if saved.algorithm in REPRODUCED else saved.algorithm
    if saved.policy_class is not None and REPRODUCED.keys() & algorithms_using_policy(
        saved.policy_class.name
    ):
        return None
    for each in ALGORITHMS.values():
        has_its_settings = any(_is_set(saved.config.get(key)) for key in each.settings.split())
        if each.family is None and (has_its_settings or each.name == saved.folder_algorithm):
            return each.name
    return None


def likeliest_algorithm(saved: SavedPolicy, family: Family) -> Algorithm:
    """Return the algorithm of `family` that fits the files best."""
    names = [*candidate_algorithms(saved), *REPRODUCED]
    return next(REPRODUCED[name] for name in names if family_of(name) == family)


def _acting_as(name: str) -> list[str]:
    return [REPRODUCED[name].acts_as or name] if name in REPRODUCED else []


def _evidence(saved: SavedPolicy) -> Iterator[Collection[str]]:
    if saved.policy_class is not None:
        yield algorithms_using_policy(saved.policy_class.name)
    yield from _algorithms_by_marker(
        "weights", lambda pattern: any(re.search(pattern, name) for name in saved.weights)
    )
    yield from _algorithms_by_marker("traces", lambda name: name in saved.traces)
    yield from _algorithms_by_marker("settings", lambda key: _is_set(saved.config.get(key)))
    if saved.folder_algorithm is not None:
        yield _acting_as(saved.folder_algorithm)
    yield [each.name for each in _DISTINCT if as_version(each.first) <= saved.release.latest]
    model = _section(saved, "model")
    if "num_replay_buffer_shards" in _section(saved, "optimizer"):
        yield ("APEX", "APEX_DDPG")
    is_recurrent = model.get("use_lstm") is True or model.get("use_attention") is True
    if not (is_recurrent or model.get("custom_model") is not None):
        yield REPRODUCED.keys() - {"R2D2"}


def _algorithms_by_marker(field: str, is_found: Callable[[str], bool]) -> list[list[str]]:
    """For each marker that `is_found`, list the algorithms that have it in `field`, the rarest first."""
    by_sign: dict[str, list[str]] = {}
    for algorithm in _DISTINCT:
        for sign in getattr(algorithm, field).split():
            by_sign.setdefault(sign, []).append(algorithm.name)
    return sorted((names for sign, names in by_sign.items() if is_found(sign)), key=len)


def _section(saved: SavedPolicy, key: str) -> Mapping[str, object]:
    section = saved.config.get(key)
    return section if isinstance(section, dict) else {}


def _is_set(value: object) -> bool:
    """Return whether a setting has a real value. From Ray 2.0, configs list retired keys as `UNSET`."""
    return value is not None and not is_unset(value)


def _looks_like_td3(saved: SavedPolicy) -> bool:
    return saved.config.get("twin_q") is True or any("twin_q" in name for name in saved.weights)
