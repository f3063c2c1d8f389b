"""Answering a request that has been parsed from JSON."""

from __future__ import annotations

from typing import Any

from rayvive.errors import RayviveError
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy
from rayvive.spaces import Dict, Repeated, Space, Tuple, row_of

MAX_BATCH_SIZE = 4096
STEP_FIELDS = ("obs", "state", "prev_action", "reward")
FIELDS = (*STEP_FIELDS, "policy", "explore", "seed")


def act(agent: Agent, request: Any) -> dict[str, Any]:
    """Answer `POST /act`.

    Raises:
        RayviveError: The request does not fit the policy.
    """
    policy, explore, seed = _read_options(agent, request)
    inputs = _read_step(policy, *map(request.get, STEP_FIELDS))
    return policy.step(*inputs, explore=explore, rng=seed)._asdict()


def act_batch(agent: Agent, request: Any) -> dict[str, Any]:
    """Answer `POST /act/batch`, where each of `STEP_FIELDS` is a list with one entry for each episode.

    Raises:
        RayviveError: The request does not fit the policy.
    """
    policy, explore, seed = _read_options(agent, request)
    if not isinstance(request["obs"], list) or not 0 < len(request["obs"]) <= MAX_BATCH_SIZE:
        raise RayviveError(f"`obs` must be a list of 1 to {MAX_BATCH_SIZE} observations.")
    size = len(request["obs"])
    columns = [[None] * size if request.get(name) is None else request[name] for name in STEP_FIELDS]
    for name, column in zip(STEP_FIELDS, columns, strict=True):
        if not isinstance(column, list) or len(column) != size:
            raise RayviveError(f"`{name}` must be null, or a list with an entry for each of {size} `obs`.")
    rows = [_read_step(policy, *row) for row in zip(*columns, strict=True)]
    obs, states, actions, rewards = map(list, zip(*rows, strict=True))
    step = policy.step_batch(
        obs,
        tuple(zip(*states, strict=True)),
        actions if policy.reads_prev_action else None,
        rewards if policy.reads_prev_reward else None,
        explore=explore,
        rng=seed,
    )
    return {
        name: None if batch is None else [row_of(batch, row) for row in range(size)]
        for name, batch in step._asdict().items()
    }


def has_memory(policy: Policy) -> bool:
    """Return whether a step depends on the steps before it."""
    return policy.is_recurrent or policy.reads_prev_action or policy.reads_prev_reward


def _read_options(agent: Agent, request: Any) -> tuple[Policy, bool, int | None]:
    if not isinstance(request, dict) or "obs" not in request:
        raise RayviveError('The body must be a JSON object with the field `obs`, as in {"obs": [0.1, 0.2]}.')
    if unknown := [name for name in request if name not in FIELDS]:
        raise RayviveError(f"There is no field {unknown[0]!r:.60}. The fields are {', '.join(FIELDS)}.")
    policy_id, explore, seed = request.get("policy"), request.get("explore"), request.get("seed")
    if not isinstance(policy_id, str | None):
        raise RayviveError("`policy` must be the id of a policy, as a string.")
    if not isinstance(explore, bool | None):
        raise RayviveError("`explore` must be true or false.")
    if seed is not None and (type(seed) is not int or seed < 0):
        raise RayviveError("`seed` must be an integer from 0 up.")
    if policy_id is None and len(agent.policy_ids) > 1:
        raise RayviveError(f"Name one of the policies {list(agent.acting_policy_ids)} in `policy`.")
    policy = agent.policy(policy_id)
    # A client that forgot the state would otherwise start a new episode at every step.
    if "state" not in request and has_memory(policy):
        raise RayviveError(
            "This policy needs `state`. Send null to start an episode, and then the last reply's `state`."
        )
    return policy, seed is not None if explore is None else explore, seed


def _read_step(policy: Policy, obs: Any, state: Any, action: Any, reward: Any) -> tuple[Any, Any, Any, Any]:
    """Return the first four arguments of `Policy.step`."""
    spec = policy.spec
    if action is not None:
        action = _from_json(spec.action_space, action)
    if reward is not None and type(reward) not in (int, float):
        raise RayviveError("`reward` must be a number.")
    if state is None:
        state, reward = policy.initial_state(), reward or 0.0
        if action is None and policy.reads_prev_action:
            action = policy.initial_action()
    elif not isinstance(state, list) or len(state) != len(spec.graph.initial_state):
        raise RayviveError("`state` must be null, or the last reply's `state` as it came.")
    elif action is None and policy.reads_prev_action:
        raise RayviveError("This policy reads `prev_action`. Send the last reply's `raw_action` as that.")
    elif reward is None and policy.reads_prev_reward:
        raise RayviveError("This policy reads `reward`. Send what the last action earned.")
    return _from_json(spec.observation_space, obs), state, action, reward


def _from_json(space: Space, value: Any) -> Any:
    """Restore the tuples and integer keys that JSON lacks. The policy refuses what does not fit."""
    if isinstance(space, Tuple) and isinstance(value, list) and len(value) == len(space.spaces):
        return tuple(map(_from_json, space.spaces, value))
    if isinstance(space, Repeated) and isinstance(value, list):
        return [_from_json(space.child, entry) for entry in value]
    if isinstance(space, Dict) and isinstance(value, dict):
        members = {str(key): (key, member) for key, member in space.items}
        if members.keys() == value.keys():
            return {key: _from_json(member, value[name]) for name, (key, member) in members.items()}
    return value
