"""Stepping a restored policy greedily, and keeping what goes in and what comes out."""

import inspect
from collections import defaultdict
from typing import Any, Dict, Tuple, Union

import gym
import numpy as np

from rayvive_recorder import spaces

# The first of these that a policy returns.
_LOGITS = ("q_values", "action_dist_inputs", "behaviour_logits")


class RandomInputs:
    name = "seeded random values"

    def __init__(self, space: gym.Space, seed: int) -> None:
        self._space, self._rng = space, np.random.RandomState(seed)

    def reset(self) -> Any:
        return spaces.sample(self._space, self._rng)

    def step(self, action: Any) -> Tuple[Any, float]:
        return self.reset(), self._rng.uniform(-1, 1)


class GymInputs:
    """When an episode ends the next one follows, and the policy's state goes on."""

    def __init__(self, name: str, seed: int) -> None:
        self.name, self.env = name, gym.make(name)
        self.env.seed(seed)

    def reset(self) -> Any:
        return self.env.reset()

    def step(self, action: Any) -> Tuple[Any, float]:
        obs, reward, done, _ = self.env.step(action)
        return self.reset() if done else obs, reward


Inputs = Union[GymInputs, RandomInputs]


def choose_source(policy: Dict[str, Any], seed: int) -> Inputs:
    """The agent's environment if this gym can make it with the same spaces, or else random values."""
    wanted = spaces.to_gym(policy["observation_space"]), spaces.to_gym(policy["action_space"])
    # Only a registered id: gym imports the module that any other `module:id` names.
    if policy["env"] in {spec.id for spec in gym.envs.registry.all()}:
        try:
            inputs = GymInputs(policy["env"], seed)
        except Exception as error:  # such as a missing Box2D or MuJoCo
            print(f"{policy['env']} cannot be played: {error!r}")
        else:
            if (inputs.env.observation_space, inputs.env.action_space) == wanted:
                return inputs
    return RandomInputs(wanted[0], seed)


def play(trainer: Any, policy_id: str, policy: Dict[str, Any], inputs: Inputs, steps: int) -> Dict[str, Any]:
    observation_space = spaces.to_gym(policy["observation_space"])
    action_space = spaces.to_gym(policy["action_space"])
    compute = getattr(trainer, "compute_single_action", None) or trainer.compute_action
    # Early releases rescaled SAC's actions in a wrapper around the environment.
    env = trainer.workers.local_worker().env
    wrapper = type(env)(env.env) if type(env).__name__ == "NormalizeActionWrapper" else None
    if wrapper:
        wrapper.action_space = action_space
    scaling = _scaling_as_sampled(compute, trainer.config)

    columns = defaultdict(list)
    state = [np.array(part) for part in trainer.get_policy(policy_id).get_initial_state()]
    obs, action, reward = inputs.reset(), spaces.zeros(action_space), 0.0
    for _ in range(steps):
        row = dict(spaces.leaves("obs", observation_space, obs), prev_reward=np.float32(reward))
        row.update(spaces.leaves("prev_action", action_space, action))
        action, state, extra = compute(
            obs,
            state=state,
            prev_action=_as_sampler_fed_it(action_space, action, trainer.config),
            prev_reward=float(row["prev_reward"]),
            policy_id=policy_id,
            full_fetch=True,
            explore=False,
            **scaling,
        )
        state = [np.array(part) for part in state]
        row.update(spaces.leaves("action", action_space, action))
        row.update((f"state_{index}", part) for index, part in enumerate(state))
        if wrapper:
            row["env_action"] = wrapper.action(row["action"].copy())
        logits = [extra[key] for key in _LOGITS if extra.get(key) is not None]
        if logits:
            row["logits"] = logits[0]
        if "vf_preds" in extra:
            row["value"] = extra["vf_preds"]
        for name, value in row.items():
            columns[name].append(np.array(value))
        obs, reward = inputs.step(row.get("env_action", action))
    return {name: np.stack(rows) for name, rows in columns.items()}


def _scaling_as_sampled(compute: Any, config: Dict[str, Any]) -> Dict[str, bool]:
    """From Ray 1.8, an action is not always scaled or clipped for the environment unless asked."""
    if "unsquash_action" not in inspect.signature(compute).parameters:
        return {}
    return {"unsquash_action": config["normalize_actions"], "clip_action": config["clip_actions"]}


def _as_sampler_fed_it(space: gym.Space, action: Any, config: Dict[str, Any]) -> Any:
    if config.get("_disable_action_flattening") or not isinstance(space, (gym.spaces.Dict, gym.spaces.Tuple)):
        return action
    return np.concatenate([leaf.ravel() for _, leaf in spaces.leaves("", space, action)])
