"""Decides a policy's spaces, from the hints, the environment, the files and a standard Gym id."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from rayvive.checkpoint.gym_ids import standard_spaces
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
    has_dict,
    leaves,
    needs_dict_order,
    one_hot_size,
    order_as_read,
    sort_keys,
    vector_size,
)
from rayvive.spaces.formats import parse_space
from rayvive.spaces.gym import env_agent_ids, env_space
from rayvive.spaces.kinds import MAX_ELEMENTS

ROLES = OBSERVATIONS, ACTIONS = ("observation_space", "action_space")
_ATARI_SCREEN = (210, 160, 3)
Found = Space | UnusableSpace


class SpaceHints:
    """The caller's spaces and environment, which `resolve` weighs against what the files say.

    A space that was passed outranks the files, with a warning, unless it is an action space of another kind
    than the checkpoint's. The environment never outranks them, except for an old script.
    """

    def __init__(self, hints: Hints, policy_ids: Collection[str], notes: list[str]) -> None:
        self._hints, self._notes = hints, notes
        self._passed = {role: _by_policy(getattr(hints, role), role, policy_ids) for role in ROLES}
        self._of_env: dict[str, dict[str, Space]] = {role: {} for role in ROLES}
        self._standard_id = hints.env if any(standard_spaces(hints.env, {})) else None
        is_complete = all(len(spaces) == len(policy_ids) for spaces in self._passed.values())
        # An id that is not needed is not made: its simulator may be missing.
        if not (hints.env is None or self._standard_id or (is_complete and isinstance(hints.env, str))):
            self._of_env = _env_spaces(hints.env, policy_ids)
        self._policy_count = len(policy_ids)
        self._env_fits: list[bool] = []
        self._observer = DictObserver(hints.env)

    def resolve(
        self, role: str, policy: SavedPolicy, hinted: list[Found], saved: list[Found], env_id: object = None
    ) -> Space | None:
        """The policy's space for `role`, or None if nothing gives it.

        Args:
            role: "observation_space" or "action_space".
            policy: The policy, with its config.
            hinted: The spaces in the config hint, the most authoritative first.
            saved: Those in the files, likewise.
            env_id: The config's `env`.
        """
        standard = standard_spaces(env_id, policy.config)[ROLES.index(role)]
        if any(map(_is_screen, (*hinted, *saved))):
            saved = [space for space in saved if not _is_resized_screen(space)]
        stated = saved[0] if saved and isinstance(saved[0], Space) else None
        passed = self._passed_space(role, policy, saved)
        of_env = self._env_space(role, policy) or self._script_space(
            role, policy, None if passed or hinted else stated
        )
        if _is_screen(of_env) and isinstance(standard, Box) and len(standard.shape) == 3:
            of_env = None  # RLlib wrapped this game
        # An environment's observation space may add what the files lost, such as the members of a flat one.
        adds_detail = stated is None or (
            role != ACTIONS and of_env is not None and _agree(role, of_env, stated)
        )
        is_shared = self._is_shared(role)
        if is_shared:
            sources = [passed, *hinted, *saved, of_env, standard]
        elif adds_detail or self._hints.from_script:
            sources = [passed, of_env, *hinted, *saved, standard]
        else:
            sources = [passed, *hinted, *saved, standard, of_env]
        known = [space for space in sources if space is not None]
        if not known:
            return None
        if isinstance(space := known[0], UnusableSpace):
            raise Unreadable(f"its {role.replace('_', ' ')} cannot be used", space.reason)
        for other in known[1:]:
            space = _with_bounds(space, other)
        _check_usable(role, space)
        if of_env is not None:
            self._env_fits.append(_agree(role, of_env, space))
        if not self._hints.from_script:
            space = _in_order_of(space, stated)
            self._compare(role, policy, space, stated, standard, None if is_shared else of_env)
        return space

    def _compare(
        self,
        role: str,
        policy: SavedPolicy,
        space: Space,
        stated: Space | None,
        standard: Space | None,
        of_env: Space | None,
    ) -> None:
        name, trained = role.replace("_", " "), stated or standard
        if role == ACTIONS and stated and layout(space) != layout(stated):
            raise Unreadable(f"it was saved with the {name} {stated}, not {space}", "Leave out that hint.")
        where = f"Policy {policy.policy_id!r}"
        if trained and not _agree(role, space, trained):
            self._notes.append(f"{where} was trained with the {name} {trained}. Took {space}, as asked.")
        elif of_env and not _agree(role, of_env, space):
            self._notes.append(f"{where} keeps its {name} {space}. The env has no effect: it has {of_env}.")

    def env_notes(self) -> list[str]:
        """A warning where an environment that several policies share fits none of them."""
        if self._policy_count > 1 and self._env_fits and not (any(self._env_fits) or self._hints.from_script):
            return ["env has no effect: its spaces are not this agent's."]
        return []

    def _passed_space(self, role: str, policy: SavedPolicy, saved: list[Found]) -> Space | None:
        """The order of a typed Dict matters only to the old preprocessor, and where no file has it."""
        hint = self._passed[role].get(policy.policy_id)
        if not isinstance(hint, str):
            return hint
        typed = parse_space(hint, dicts="ordered")
        is_stated = any(isinstance(space, Space) and layout(space) == layout(typed) for space in saved)
        if role == ACTIONS or is_stated or policy.module:
            return typed
        dicts, model = policy.config.get("observation_dicts"), policy.config.get("model")
        is_custom = isinstance(model, dict) and model.get("custom_model") is not None
        return parse_space(hint, dicts=None if is_custom and dicts == "plain" else dicts)

    def _env_space(self, role: str, policy: SavedPolicy) -> Space | None:
        if self._standard_id:
            return standard_spaces(self._standard_id, policy.config)[ROLES.index(role)]
        return self._of_env[role].get(policy.policy_id)

    def _is_shared(self, role: str) -> bool:
        """Whether the environment has one space for several policies, which only the files tell apart."""
        spaces = list(self._of_env[role].values())
        return (len(spaces) > 1 and len(set(spaces)) == 1) or (
            self._policy_count > 1 and bool(self._standard_id)
        )

    def _script_space(self, role: str, policy: SavedPolicy, stated: Space | None) -> Space | None:
        """That of the training script's environment, which must agree with the `stated` one."""
        script = self._hints.training_script
        space = script.spaces.get(role, {}).get(policy.policy_id) if script else None
        if script and space and stated and not _agree(role, space, stated):
            raise MissingInformation(
                f"it was saved with the {role.replace('_', ' ')} {stated}, but {script.location} has "
                f"{space}. Give the script the arguments that it was run with, or pass {role}=.",
                needs=[role],
            )
        return space

    def observation_dicts(self, policy_id: str, space: Space | None, hint: str | None) -> Any:
        """What the training environment returned: the hint, or else an observation of `env` if needed."""
        observed = space and self._observer.observe(policy_id, space)
        if observed is None and space and self._hints.training_script:
            observed = self._hints.training_script.observations.get(policy_id)
            observed = observed if has_dict(space) else None
        return merge_dict_orders(space, hint, observed)


class DictObserver:
    """Learns which kind of dicts an environment returns. It is reset at most once, and only if needed."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def observe(self, policy_id: str, space: Space) -> Any:
        """A first observation that fits `space`. None if there is none, or if its agents' dicts differ."""
        if self._env is None or not needs_dict_order(space):
            return None
        # `reset` may return an info too, and an observation for each agent.
        results = [self._reset, *self._reset[:1]] if isinstance(self._reset, tuple) else [self._reset]
        by_agent = next((result for result in results if isinstance(result, Mapping)), {})
        for candidates in results, [by_agent.get(policy_id)], by_agent.values():
            by_order = {}
            for observation in candidates:
                with suppress(RayviveError):
                    if isinstance(observation, Mapping | tuple | list):
                        by_order[order_as_read(space, observation)] = observation
            if by_order:
                return by_order.popitem()[1] if len(by_order) == 1 else None
        return None

    @cached_property
    def _reset(self) -> Any:
        """None if the environment cannot start. The user is then asked instead."""
        with suppress(Exception):
            if not isinstance(self._env, str):
                return self._env.reset()
            import gymnasium

            with gymnasium.make(self._env) as env:
                return env.reset()
        return None


def merge_dict_orders(space: Space | None, stated: Any, observed: Any) -> Any:
    """One answer to what the environment returned, of two that may each be None. They must agree."""
    if stated is None or observed is None or space is None:
        return observed if stated is None else stated
    if order_as_read(space, stated) != order_as_read(space, observed):
        raise RayviveError(
            f"The environment's dicts are not {stated!r:.60}, as observation_dicts says. If it is the one "
            "that the agent was trained in, leave out that setting."
        )
    return observed


def layout(space: Space) -> list[Any]:
    """All that a network depends on: the same for spaces that differ only in bounds, dtype or key order."""
    return [(path, leaf.shape if isinstance(leaf, Box) else leaf) for path, leaf in leaves(sort_keys(space))]


def _agree(role: str, one: Space, other: Space) -> bool:
    """Actions need the same bounds. Observations may also be flattened, or be a screen and its resizing."""
    if role == ACTIONS:
        pairs = zip(leaves(sort_keys(one)), leaves(sort_keys(other)), strict=False)
        boxes = [(a, b) for (_, a), (_, b) in pairs if isinstance(a, Box) and isinstance(b, Box)]
        return layout(one) == layout(other) and all(
            a == Box(a.shape, b.low, b.high, a.dtype) for a, b in boxes if a.has_bounds and b.has_bounds
        )
    return layout(one) == layout(other) or any(
        (isinstance(a, Box) and a.shape in ((one_hot_size(b),), (vector_size(b),)))
        or (_is_screen(a) and _is_resized_screen(b))
        for a, b in ((one, other), (other, one))
    )


def _is_screen(space: Found | None) -> bool:
    return isinstance(space, Box) and space.shape == _ATARI_SCREEN


def _is_resized_screen(space: Found) -> bool:
    """Some releases saved a screen's space as their preprocessor left it, with no trace of the original."""
    if not isinstance(space, Box) or len(space.shape) != 3:
        return False
    return space.shape != _ATARI_SCREEN and space == Box(space.shape, -1.0, 1.0)


def _check_usable(role: str, space: Space) -> None:
    if not 0 < one_hot_size(space) <= MAX_ELEMENTS:
        size = f"more than {MAX_ELEMENTS:,}" if one_hot_size(space) else "no"
        raise Unreadable(f"its {role.replace('_', ' ')} has {size} elements", "Check it.")
    if role == ACTIONS and any(isinstance(leaf, Repeated) for _, leaf in leaves(space)):
        raise Unreadable(
            "its action space is Repeated, which RLlib allowed only for observations", "Check it."
        )


def with_environment(
    policy: SavedPolicy, observations: Space | None, actions: Space | None, dicts: Any
) -> SavedPolicy:
    """`policy`, with the spaces, bounds and kind of dicts that it lacks taken from its environment."""
    if policy.observation_space:
        observations = _with_bounds(policy.observation_space, observations)
    if policy.action_space:
        actions = _with_bounds(policy.action_space, actions)
    dicts = merge_dict_orders(observations, policy.observation_dicts, dicts)
    return replace(policy, observation_space=observations, action_space=actions, observation_dicts=dicts)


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


def _in_order_of(space: Space, other: object) -> Space:
    """`space`, with each Dict's keys in the order that `other` has them in."""
    if isinstance(space, Tuple) and isinstance(other, Tuple) and len(space.spaces) == len(other.spaces):
        return Tuple(tuple(map(_in_order_of, space.spaces, other.spaces)))
    if isinstance(space, Dict) and isinstance(other, Dict):
        members = dict(space.items)
        if members.keys() == dict(other.items).keys():
            return Dict(tuple((key, _in_order_of(members[key], member)) for key, member in other.items))
    return space


def spaces_in_config(values: Iterable[Any], budget: ReadBudget) -> list[Found]:
    """The spaces among what a config holds in a space's place."""
    spaces = []
    for value in values:
        budget.spend_values(len(value) // 4 if isinstance(value, str) else 0)
        if (space := _from_config(value)) is not None:
            spaces.append(space)
        for _, leaf in leaves(space) if isinstance(space, Space) else ():
            budget.spend_values(leaf.size if isinstance(leaf, MultiDiscrete) else 1)
    return spaces


def _from_config(value: Any) -> Found | None:
    if isinstance(value, Space | UnusableSpace):
        return value
    if isinstance(value, str):
        try:
            # With bounds, gym always printed a dtype too. Without one, a person typed them.
            is_printed = bool(re.search(r"(float|int)\d|bool", value))
            return parse_space(value, printed_by_gym=is_printed, dicts="ordered")
        except RayviveError:
            return None  # some gyms printed only an address
    if isinstance(value, Named):
        return UnusableSpace(f"It is a {value}, which is not a supported kind of space.")
    return from_gym(value) if hasattr(value, "contains") else None  # a live one, in the caller's config


def _as_hint(value: Any) -> Space | str:
    """Text is only checked here, since its meaning may depend on a policy's config."""
    if isinstance(value, str):
        parse_space(value, dicts="ordered")
        return value
    return from_json(value) if _is_json_form(value) else from_gym(value)


def _is_json_form(value: Any) -> bool:
    kinds = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Tuple", "Dict", "Repeated")
    return isinstance(value, dict) and isinstance(value.get("type"), str) and value["type"] in kinds


def _is_plain_mapping(value: Any) -> bool:
    return isinstance(value, Mapping) and not hasattr(value, "spaces") and not _is_json_form(value)


def _by_policy(hint: Any, role: str, policy_ids: Collection[str]) -> dict[str, Space | str]:
    if hint is None:
        return {}
    if not _is_plain_mapping(hint):
        return dict.fromkeys(policy_ids, _as_hint(hint))
    if unknown := [key for key in hint if str(key) not in policy_ids]:
        raise RayviveError(
            f"{role} names the policy {unknown[0]!r}, but the checkpoint holds "
            f"{', '.join(map(repr, policy_ids))}. Give one space, or a dict of spaces by policy id."
        )
    return {str(key): _as_hint(value) for key, value in hint.items() if value is not None}


def _env_spaces(env: Any, policy_ids: Collection[str]) -> dict[str, dict[str, Space]]:
    """By role and then by policy id."""
    if isinstance(env, str):
        import gymnasium

        try:  # the caller named this id, so gymnasium may import what it needs to make it
            with gymnasium.make(env) as made:
                return _env_spaces(made, policy_ids)
        except (gymnasium.error.Error, ImportError, ValueError) as error:
            raise MissingInformation(
                f"env {env!r} cannot be made here ({error}). Pass observation_space and action_space.",
                needs=ROLES,
            ) from error
    by_role = {role: _env_spaces_for(role, env, policy_ids) for role in ROLES}
    if isinstance(env, type) and not any(by_role.values()):
        raise RayviveError(f"env must be an environment, not its class. Pass {env.__name__}(...).")
    if not any(hasattr(env, name) for name in (*ROLES, "observation_spaces", "action_spaces", "step")):
        raise RayviveError(f"env must be an environment or its id, but a {type(env).__name__} has no spaces.")
    return by_role


def _env_spaces_for(role: str, env: Any, policy_ids: Collection[str]) -> dict[str, Space]:
    by_agent = next(
        (x for x in (getattr(env, n, None) for n in (f"{role}s", role)) if _is_plain_mapping(x)), ()
    )
    agents = list(by_agent or ([] if isinstance(env, type) else env_agent_ids(env))) or [None]
    declared = {str(agent): env_space(env, role, agent) for agent in agents}
    spaces = {agent: from_gym(space) for agent, space in declared.items() if space is not None}
    if len(set(spaces.values())) == 1:
        return dict.fromkeys(policy_ids, next(iter(spaces.values())))
    # Which policy serves which agent is code that we do not run, so only equal names are matched.
    return {name: spaces[name] for name in policy_ids if name in spaces}
