"""To and from the space objects of gymnasium and of the old gym."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rayvive.errors import RayviveError
from rayvive.spaces.kinds import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Repeated, Space, Tuple

if TYPE_CHECKING:
    import gymnasium


def from_gym(space: Any) -> Space:
    """Read a gym or gymnasium space by its class names, so that neither has to be imported."""
    if isinstance(space, Space):
        return space
    kinds = {cls.__name__ for cls in type(space).__mro__}
    if np.any(getattr(space, "start", 0)):
        raise RayviveError(f"{space} does not start at 0, which RLlib did not support. Leave out `start`.")
    if "Box" in kinds:
        return Box(space.shape, space.low, space.high, space.dtype)
    if "Discrete" in kinds:
        return Discrete(int(space.n))
    if "MultiDiscrete" in kinds and np.ndim(space.nvec) == 1:
        return MultiDiscrete(tuple(int(n) for n in space.nvec))
    if "MultiBinary" in kinds:
        return MultiBinary(tuple(int(n) for n in space.shape))
    if "Tuple" in kinds:
        return Tuple(tuple(from_gym(member) for member in space.spaces))
    if "Dict" in kinds:
        return Dict(tuple((key, from_gym(member)) for key, member in space.spaces.items()))
    if "Repeated" in kinds:
        return Repeated(from_gym(space.child_space), int(space.max_len))
    raise RayviveError(
        f"{space!r} is not a supported space. Use a gymnasium Box, Discrete, one-dimensional "
        "MultiDiscrete, MultiBinary, Tuple or Dict, or RLlib's Repeated."
    )


def to_gymnasium(space: Space) -> gymnasium.Space[Any]:
    """Return the gymnasium space. A Box whose bounds are not known gets the widest that its dtype allows."""
    from gymnasium import spaces

    if isinstance(space, Box):
        low, high = (_cast_bound(bound, space.dtype) for bound in space.bounds())
        return spaces.Box(low, high, space.shape, space.dtype.type)
    if isinstance(space, Discrete):
        return spaces.Discrete(space.n)
    if isinstance(space, MultiDiscrete):
        return spaces.MultiDiscrete(list(space.nvec))
    if isinstance(space, MultiBinary):
        return spaces.MultiBinary(space.shape[0] if len(space.shape) == 1 else space.shape)
    if isinstance(space, Tuple):
        return spaces.Tuple([to_gymnasium(member) for member in space.spaces])
    if isinstance(space, Repeated):
        from rayvive.spaces.repeated import Repeated as GymRepeated

        return GymRepeated(to_gymnasium(space.child), space.max_len)
    # gymnasium sorts a plain dict's keys, and keeps the order of an OrderedDict.
    members: dict[Any, Any] = OrderedDict((key, to_gymnasium(member)) for key, member in space.items)
    return spaces.Dict(members)


def env_agent_ids(env: Any) -> list[Any]:
    """Return the agents that a multi-agent environment announces. More may join."""
    return list(getattr(env, "possible_agents", None) or getattr(env, "_agent_ids", None) or ())


def env_space(env: Any, role: str, agent: Any = None) -> Any:
    """Return the gym space `role` of an environment, or of one of its agents; None if it declares none."""
    space = getattr(env, role, None)
    if agent is None:
        return space if hasattr(space, "contains") else None
    for by_agent in (getattr(env, f"{role}s", None), getattr(space, "spaces", space)):
        if isinstance(by_agent, Mapping) and agent in by_agent:
            return by_agent[agent]
    if hasattr(space, "contains"):
        return space
    return space(agent) if callable(space) else None  # PettingZoo


def _cast_bound(bound: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "f":
        return np.array(bound, dtype=dtype)
    lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    cast = np.array(np.where((bound > lowest) & (bound < highest), bound, 0), dtype=dtype)
    cast[bound <= lowest], cast[bound >= highest] = lowest, highest
    return cast
