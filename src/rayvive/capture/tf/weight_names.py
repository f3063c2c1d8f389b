"""Which saved weight belongs to which variable.

Names have drifted since the checkpoint was written: Keras now adds scopes for cells and containers, and the
numbers that it gives unnamed layers depend on what else the old graph held, such as another policy.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

Shapes = Mapping[str, tuple[int, ...]]

_CONTAINERS = re.compile(
    r"(lstm|gru|simple_rnn|conv_lstm)_cell|stacked_rnn_cells|sequential|functional|model|default_model|q_func|while"
)
_WEIGHTS = {"Variable", "kernel", "recurrent_kernel", "bias"}


@dataclass(frozen=True)
class _Name:
    """`parts` lacks containers and the numbers that Keras chose; those are in `numbers`."""

    full: str
    local: str
    parts: tuple[str, ...]
    numbers: tuple[int, ...]


def match_names(ours: Shapes, saved: Shapes, policy_id: str, layer_kinds: Collection[str]) -> dict[str, str]:
    """Our name -> the saved one, for those that have one. Each name starts with its policy's scope."""
    our_names = [_parse(name, "", layer_kinds) for name in ours]
    saved_names = [_parse(name, policy_id, layer_kinds) for name in saved]
    saved_groups, matches = _grouped(saved_names), {}
    for parts, group in _grouped(our_names).items():
        candidates = saved_groups.get(parts, [])
        exact = {name.local: name.full for name in candidates}
        if all(name.local in exact for name in group):
            matches.update({name.full: exact[name.local] for name in group})
        elif len(candidates) >= len(group):  # any more are a target network's, or another head's
            matches.update({a.full: b.full for a, b in zip(group, candidates, strict=False)})
    # Last, names of which one has scopes that the other lacks, as when a layer is built at another moment.
    for name in _in_order(name for name in our_names if name.full not in matches):
        if name.parts in saved_groups:
            continue
        taken = set(matches.values())
        for other in _in_order(saved_names):
            is_free = other.full not in taken and saved[other.full] == ours[name.full]
            if is_free and _differ_only_in_scopes(name.parts, other.parts):
                matches[name.full] = other.full
                break
    return matches


def _parse(name: str, policy_id: str, layer_kinds: Collection[str]) -> _Name:
    has_id = policy_id and name.startswith(f"{policy_id}/")
    local = name.removeprefix(f"{policy_id}/") if has_id else name.partition("/")[2] or name
    parts, layer_numbers, container_numbers = [], [], []
    for part in local.split("/"):
        found = re.fullmatch(r"(.*?)(?:_(\d{1,9}))?", part)
        stem, number = found.groups() if found else (part, None)
        if _CONTAINERS.fullmatch(stem):
            container_numbers.append(int(number or 0))
        elif stem in layer_kinds or stem in _WEIGHTS:
            layer_numbers.append(int(number or 0))
            parts.append(stem)
        else:
            parts.append(part)
    return _Name(name, local, tuple(parts), (*layer_numbers, *container_numbers))


def _in_order(names: Iterable[_Name]) -> list[_Name]:
    return sorted(names, key=lambda name: name.numbers)


def _grouped(names: Iterable[_Name]) -> dict[tuple[str, ...], list[_Name]]:
    groups = defaultdict(list)
    for name in _in_order(names):
        groups[name.parts].append(name)
    return dict(groups)


def _differ_only_in_scopes(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    shorter, longer = sorted((first, second), key=len)
    rest = iter(longer)
    return len(shorter) > 1 and first[-1] == second[-1] and all(part in rest for part in shorter)
