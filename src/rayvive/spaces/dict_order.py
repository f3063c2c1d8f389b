"""The order in which a network reads the members of a Dict.

RLlib's preprocessor paired a dict's values with the members of its space by position, after sorting any dict
but an OrderedDict. So the order that a network learned depends on what the environment returned. That is
found out once and written into the space. From then on, every dict is read by name.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from rayvive.errors import RayviveError
from rayvive.spaces.kinds import (
    Dict,
    Discrete,
    Key,
    Repeated,
    Space,
    Tuple,
    categories,
    leaves,
    sorted_keys,
    vector_size,
)

PLAIN, ORDERED = "plain", "ordered"


def sort_keys(space: Space) -> Space:
    """Return `space` with the keys of every Dict in sorted order."""
    if isinstance(space, Dict):
        members = dict(space.items)
        return Dict(tuple((key, sort_keys(members[key])) for key in sorted_keys(members)))
    if isinstance(space, Repeated):
        return Repeated(sort_keys(space.child), space.max_len)
    return Tuple(tuple(map(sort_keys, space.spaces))) if isinstance(space, Tuple) else space


def has_dict(space: Space) -> bool:
    """Return whether there is a Dict anywhere in `space`."""
    if isinstance(space, Repeated):
        return has_dict(space.child)
    return any(map(has_dict, space.spaces)) if isinstance(space, Tuple) else isinstance(space, Dict)


def keys_as_read(space: Dict, value: Mapping[Any, Any]) -> list[Key]:
    """Return the keys of `value` in the order in which RLlib's preprocessor would have read them.

    Where it would have failed, the environment cannot have returned such a dict in training, and the
    order is that of the space.
    """
    members = dict(space.items)
    read = list(value) if isinstance(value, OrderedDict) else sorted_keys(value)
    is_possible = read == list(members) or all(
        _can_hold(place, members[key]) for key, place in zip(read, members.values(), strict=True)
    )
    return read if is_possible else list(members)


def needs_dict_order(space: Space) -> bool:
    """Return whether RLlib would have read plain dicts of `space` otherwise than OrderedDicts."""
    return _reorder(space, PLAIN) != space


def order_as_read(space: Space, returned: Any) -> Space:
    """Return `space` with its members in the order in which they reached the network.

    Args:
        space: The observation space that the agent was trained with.
        returned: What the training environment returned: "plain" for plain dicts, "ordered" for OrderedDicts
            in the order of the space, or one of its observations.

    Raises:
        RayviveError: `returned` is none of those, or RLlib encoded a member as one of another kind.
    """
    if isinstance(returned, str) and returned not in (PLAIN, ORDERED):
        raise RayviveError(f"observation_dicts is {returned!r:.60}. It must be {PLAIN!r} or {ORDERED!r}.")
    if isinstance(returned, str) and returned == ORDERED:
        return space
    try:
        reordered = _reorder(space, PLAIN if isinstance(returned, str) else returned)
    except (LookupError, TypeError, ValueError):
        raise RayviveError(f"The observation {returned!r:.100} does not fit {space}.") from None
    if _encoding(reordered) != _encoding(space):
        raise RayviveError(
            f"RLlib read such dicts as {reordered}, but encoded them as {space}. rayvive does not reproduce "
            "that. Check what the training environment returned."
        )
    return reordered


def _reorder(space: Space, value: Any) -> Space:
    """`value` is an observation, or `PLAIN` for one whose dicts are all plain."""
    is_plain = value is PLAIN
    if isinstance(space, Dict):
        members = dict(space.items)
        value = dict.fromkeys(members, PLAIN) if is_plain else value
        return Dict(tuple((key, _reorder(members[key], value[key])) for key in keys_as_read(space, value)))
    if isinstance(space, Tuple):
        values: Sequence[Any] = [PLAIN] * len(space.spaces) if is_plain else value
        return Tuple(tuple(_reorder(*pair) for pair in zip(space.spaces, values, strict=True)))
    if isinstance(space, Repeated) and has_dict(space.child):
        if not is_plain and not len(value) and needs_dict_order(space.child):
            raise RayviveError(
                f"This observation has an empty list for {space}, so it does not show the type of its dicts. "
                "Pass observation_dicts in the config."
            )
        return Repeated(
            _reorder(space.child, PLAIN if is_plain or not len(value) else value[0]), space.max_len
        )
    return space


def _can_hold(place: Space, member: Space) -> bool:
    """Whether the preprocessor of `place` could have taken a value of `member`."""
    if isinstance(place, Discrete) and any(leaf.dtype.kind == "f" for _, leaf in leaves(member)):
        return False
    return vector_size(place) == vector_size(member) and isinstance(place, Dict) == isinstance(member, Dict)


def _encoding(space: Space) -> list[object]:
    """All that the preprocessing of each leaf depends on."""
    return [
        (leaf.max_len, _encoding(leaf.child))
        if isinstance(leaf, Repeated)
        else (categories(leaf), [size for size in leaf.shape if size != 1])
        for _, leaf in leaves(space)
    ]
