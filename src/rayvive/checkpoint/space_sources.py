"""Settles a policy's spaces: from the caller, then the environment, the files, and a standard Gym id.

The spaces of Gym's standard environments, so that an id in a config needs no simulator installed.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rayvive.checkpoint.hints import Hints
from rayvive.checkpoint.limits import ReadBudget, Unreadable
from rayvive.checkpoint.saved import Named, SavedPolicy, UnusableSpace
from rayvive.errors import MissingInformation, RayviveError
from rayvive.spaces import (
    Box,
    Dict,
    MultiDiscrete,
    Repeated,
    Space,
    Tuple,
    from_gym,
    from_json,
    leaves,
    one_hot_size,
)
from rayvive.spaces.formats import parse_space
from rayvive.spaces.kinds import MAX_ELEMENTS

_UNIT = "Box(-1, 1, ({},))"
_FREE = "Box(-inf, inf, ({},), float64)"
_BIG = "3.4028235e38"

# id -> (observation space, action space), in the text form
_STANDARD = {
    r"CartPole-v[01]": (
        f"Box([-4.8, -{_BIG}, -0.41887903, -{_BIG}], [4.8, {_BIG}, 0.41887903, {_BIG}])",
        "Discrete(2)",
    ),
    r"MountainCar-v0": ("Box([-1.2, -0.07], [0.6, 0.07])", "Discrete(3)"),
    r"MountainCarContinuous-v0": ("Box([-1.2, -0.07], [0.6, 0.07])", _UNIT.format(1)),
    r"Pendulum-v[01]": ("Box([-1, -1, -8], [1, 1, 8])", "Box(-2, 2, (1,))"),
    r"Acrobot-v1": (
        "Box([-1, -1, -1, -1, -12.566371, -28.274334], [1, 1, 1, 1, 12.566371, 28.274334])",
        "Discrete(3)",
    ),
    r"FrozenLake-v[01]": ("Discrete(16)", "Discrete(4)"),
    r"FrozenLake8x8-v[01]": ("Discrete(64)", "Discrete(4)"),
    r"CliffWalking-v[01]": ("Discrete(48)", "Discrete(4)"),
    r"Taxi-v[23]": ("Discrete(500)", "Discrete(6)"),
    r"NChain-v0": ("Discrete(5)", "Discrete(2)"),
    r"Roulette-v0": ("Discrete(1)", "Discrete(38)"),
    r"Blackjack-v[01]": ("Tuple(Discrete(32), Discrete(11), Discrete(2))", "Discrete(2)"),
    r"LunarLander-v[23]": ("Box(-inf, inf, (8,))", "Discrete(4)"),
    r"LunarLanderContinuous-v[23]": ("Box(-inf, inf, (8,))", _UNIT.format(2)),
    r"BipedalWalker(Hardcore)?-v[23]": ("Box(-inf, inf, (24,))", _UNIT.format(4)),
    r"CarRacing-v[0-3]": ("Box(0, 255, (96, 96, 3), uint8)", "Box([-1, 0, 0], [1, 1, 1])"),
    r"InvertedPendulum-v[24]": (_FREE.format(4), "Box(-3, 3, (1,))"),
    r"InvertedDoublePendulum-v[24]": (_FREE.format(11), _UNIT.format(1)),
    r"Reacher-v[24]": (_FREE.format(11), _UNIT.format(2)),
    r"Pusher-v[24]": (_FREE.format(23), "Box(-2, 2, (7,))"),
    r"Swimmer-v[234]": (_FREE.format(8), _UNIT.format(2)),
    r"Hopper-v[234]": (_FREE.format(11), _UNIT.format(3)),
    r"(HalfCheetah|Walker2d)-v[234]": (_FREE.format(17), _UNIT.format(6)),
    r"Ant-v[23]": (_FREE.format(111), _UNIT.format(8)),
    r"Ant-v4": (_FREE.format(27), _UNIT.format(8)),
    r"Humanoid(Standup)?-v[234]": (_FREE.format(376), "Box(-0.4, 0.4, (17,))"),
}


def standard_spaces(env_id: str) -> tuple[str, str] | None:
    """The text forms of the observation and action space, or None for an id that is not standard."""
    if not re.search(r"-v\d\Z", env_id):
        return None
    name = env_id.partition("-v")[0]
    # Compiling every pattern would cost start-up time.
    likely = (pattern for pattern in _STANDARD if name[:3] in pattern)
    return next((_STANDARD[pattern] for pattern in likely if re.fullmatch(pattern, env_id)), None)


ROLES = ("observation_space", "action_space")
_ATARI_SCREEN = (210, 160, 3)
Found = Space | UnusableSpace | None


@dataclass(frozen=True)
class GivenSpaces:
    """By role and then by policy id: what the caller passed, and what the environment has."""

    passed: dict[str, dict[str, Space]]
    of_env: dict[str, dict[str, Space]]


def read_given_spaces(hints: Hints, policy_ids: Collection[str]) -> GivenSpaces:
    passed = {role: _by_policy(getattr(hints, role), role, policy_ids) for role in ROLES}
    is_complete = all(len(spaces) == len(policy_ids) for spaces in passed.values())
    # An id that is not needed is not made: its simulator may be missing.
    if hints.env is None or (is_complete and not (isinstance(hints.env, str) and standard_spaces(hints.env))):
        return GivenSpaces(passed, {role: {} for role in ROLES})
    return GivenSpaces(passed, _of_environment(hints.env, policy_ids))


def doubts(hints: Hints, given: GivenSpaces, policies: Mapping[str, SavedPolicy]) -> Iterator[str]:
    """Warnings of an environment that was passed over, and of keys that may be typed in the wrong order."""
    pairs = [(s, getattr(policies[i], role)) for role in ROLES for i, s in given.of_env[role].items()]
    if pairs and not any(ours is None or _outline(ours) == _outline(theirs) for theirs, ours in pairs):
        yield "env has no effect: its spaces are not this agent's. To use them even so, pass them as spaces."
    typed = hints.observation_space
    for space in typed.values() if _is_plain_mapping(typed) else [typed]:
        if isinstance(space, str) and (keys := _unsorted_keys(parse_space(space))):
            yield (
                f"observation_space is read in the order {keys}. Gym sorted the keys of a plain dict: unless "
                "the environment built its space from an OrderedDict or from pairs, write them sorted."
            )


def _unsorted_keys(space: Space) -> list[str | int]:
    """Those of the first Dict in `space` that does not have them in order."""
    if isinstance(space, Dict):
        keys = [key for key, _ in space.items]
        if keys != sorted(keys, key=lambda key: (isinstance(key, str), key)):
            return keys
        space = Tuple(tuple(member for _, member in space.items))
    return next(filter(None, map(_unsorted_keys, space.spaces)), []) if isinstance(space, Tuple) else []


def _outline(space: Space) -> list[tuple[type, int]]:
    return [(type(leaf), one_hot_size(leaf)) for _, leaf in leaves(space)]


def spaces_in_config(role: str, values: Iterable[Any], env_id: Any, budget: ReadBudget) -> list[Found]:
    """`values` are what the files hold in a space's place, the most authoritative first."""
    spaces = []
    for value in values:
        budget.spend_values(len(value) // 4 if isinstance(value, str) else 0)
        spaces.append(space := _from_config(value))
        for _, leaf in leaves(space) if isinstance(space, Space) else ():
            budget.spend_values(leaf.size if isinstance(leaf, MultiDiscrete) else 1)
    if isinstance(env_id, str) and (standard := standard_spaces(env_id[:100])):
        spaces.append(parse_space(standard[ROLES.index(role)]))
    if any(isinstance(space, Box) and space.shape == _ATARI_SCREEN for space in spaces):
        return [space for space in spaces if not _is_resized_screen(space)]
    return spaces


def _is_resized_screen(space: Found) -> bool:
    """Some releases saved a screen's space as their preprocessor left it, with no trace of the original."""
    if not isinstance(space, Box) or len(space.shape) != 3:
        return False
    return space.shape != _ATARI_SCREEN and space == Box(space.shape, -1.0, 1.0)


def settle(role: str, policy_id: str, given: GivenSpaces, found: list[Found]) -> Space | None:
    spaces = list(found)
    of_env = given.of_env[role].get(policy_id)
    # One environment may serve policies with different spaces, which only the files tell apart.
    is_shared = len(given.of_env[role]) > 1 and len(set(map(id, given.of_env[role].values()))) == 1
    spaces.insert(len(spaces) if is_shared else 0, of_env)
    spaces.insert(0, given.passed[role].get(policy_id))

    known = [space for space in spaces if space is not None]
    if not known:
        return None
    if isinstance(space := known[0], UnusableSpace):
        raise Unreadable(f"its {role.replace('_', ' ')} cannot be used", space.reason)
    for other in known[1:]:
        space = _with_bounds(space, other)
    if not 0 < one_hot_size(space) <= MAX_ELEMENTS:
        size = f"more than {MAX_ELEMENTS:,}" if one_hot_size(space) else "no"
        raise Unreadable(f"its {role.replace('_', ' ')} has {size} elements", "Check it.")
    if role == "action_space" and any(isinstance(leaf, Repeated) for _, leaf in leaves(space)):
        raise Unreadable(
            "its action space is Repeated, which RLlib allowed only for observations", "Check it."
        )
    return space


def with_env_spaces(policy: SavedPolicy, observations: Space | None, actions: Space | None) -> SavedPolicy:
    """`policy` with the spaces and bounds that it lacks taken from those of its environment."""
    own = policy.observation_space, policy.action_space
    return replace(
        policy,
        observation_space=_with_bounds(own[0], observations) if own[0] else observations,
        action_space=_with_bounds(own[1], actions) if own[1] else actions,
    )


def _with_bounds(space: Space, other: object) -> Space:
    """`space`, with the bounds that it lacks taken from a description of the same shape."""
    if isinstance(space, Box) and isinstance(other, Box):
        return other if space.shape == other.shape and not space.has_bounds and other.has_bounds else space
    if isinstance(space, Tuple) and isinstance(other, Tuple) and len(space.spaces) == len(other.spaces):
        return Tuple(tuple(map(_with_bounds, space.spaces, other.spaces)))
    if isinstance(space, Dict) and isinstance(other, Dict):
        members = dict(other.items)
        return Dict(tuple((key, _with_bounds(member, members.get(key))) for key, member in space.items))
    return space


def _from_config(value: Any) -> Found:
    if isinstance(value, Space | UnusableSpace):
        return value
    if isinstance(value, str):
        try:
            # With bounds, gym always printed a dtype too. Without one, a person typed them.
            return parse_space(value, printed_by_gym=bool(re.search(r"(float|int)\d|bool", value)))
        except RayviveError:
            return None  # some gyms printed only an address
    if isinstance(value, Named):
        return UnusableSpace(f"It is a {value}, which is not a supported kind of space.")
    return from_gym(value) if hasattr(value, "contains") else None  # a live one, in the caller's config


def _as_space(value: Any) -> Space:
    if isinstance(value, str):
        return parse_space(value)
    return from_json(value) if _is_json_form(value) else from_gym(value)


def _is_json_form(value: Any) -> bool:
    kinds = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Tuple", "Dict", "Repeated")
    return isinstance(value, dict) and isinstance(value.get("type"), str) and value["type"] in kinds


def _is_plain_mapping(value: Any) -> bool:
    return isinstance(value, Mapping) and not hasattr(value, "spaces") and not _is_json_form(value)


def _by_policy(hint: Any, role: str, policy_ids: Collection[str]) -> dict[str, Space]:
    if hint is None:
        return {}
    if not _is_plain_mapping(hint):
        return dict.fromkeys(policy_ids, _as_space(hint))
    if unknown := [key for key in hint if str(key) not in policy_ids]:
        raise RayviveError(
            f"{role} names the policy {unknown[0]!r}, but the checkpoint holds "
            f"{', '.join(map(repr, policy_ids))}. Give one space, or a dict of spaces by policy id."
        )
    return {str(key): _as_space(value) for key, value in hint.items() if value is not None}


def _of_environment(env: Any, policy_ids: Collection[str]) -> dict[str, dict[str, Space]]:
    if isinstance(env, str):
        texts = standard_spaces(env)
        spaces = [parse_space(text) for text in texts] if texts else _of_registered(env)
        return {role: dict.fromkeys(policy_ids, space) for role, space in zip(ROLES, spaces, strict=True)}
    by_role = {role: _of_env_object(env, role, policy_ids) for role in ROLES}
    if isinstance(env, type) and not any(by_role.values()):
        raise RayviveError(f"env must be an environment, not its class. Pass {env.__name__}(...).")
    if not any(hasattr(env, name) for role in ROLES for name in (role, role + "s")) and not hasattr(
        env, "step"
    ):
        raise RayviveError(f"env must be an environment or its id, but a {type(env).__name__} has no spaces.")
    return by_role


def _of_registered(env_id: str) -> list[Space]:
    """The caller named this id, so gymnasium may import what it needs to make it."""
    import gymnasium

    try:
        with gymnasium.make(env_id) as env:
            spaces = [getattr(env, role) for role in ROLES]
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        raise MissingInformation(
            f"env {env_id!r} cannot be made here ({error}). Pass observation_space and action_space."
        ) from error
    return [from_gym(space) for space in spaces]


def _of_env_object(env: Any, role: str, policy_ids: Collection[str]) -> dict[str, Space]:
    by_agent, single = getattr(env, role + "s", None), getattr(env, role, None)
    agents = getattr(env, "possible_agents", None) or getattr(env, "_agent_ids", None) or ()
    if not (isinstance(by_agent, Mapping) and by_agent):
        if callable(single):  # PettingZoo
            by_agent = {agent: single(agent) for agent in agents}
        elif _is_plain_mapping(single) or (
            agents and isinstance(single, Mapping) and set(single) == set(agents)
        ):
            by_agent = dict(single or {})
        elif single is None or isinstance(single, property):
            return {}
        else:
            return dict.fromkeys(policy_ids, from_gym(single))
    spaces = {str(agent): from_gym(space) for agent, space in by_agent.items()}
    if len(set(spaces.values())) == 1:
        return dict.fromkeys(policy_ids, next(iter(spaces.values())))
    # Which policy serves which agent is code that we do not run, so only equal names are matched.
    return {name: spaces[name] for name in policy_ids if name in spaces}
