"""Old callbacks: their base classes, how they were called, and what they were shown."""

from __future__ import annotations

import functools
import inspect
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from rayvive.envs.tune_registry import DUMMY_AGENT_ID
from rayvive.stubs.modelv2 import DEFAULT_POLICY_ID

# For a dict of functions: the events and facts that had other names there.
_DICT_EVENTS = {"on_postprocess_trajectory": "on_postprocess_traj"}
_DICT_FACTS = {
    "env": "base_env",
    "policy": "policies",
    "post_batch": "postprocessed_batch",
    "pre_batch": "postprocessed_batch",
}


class DefaultCallbacks:
    """Each method does nothing. `Trainer.evaluate()` calls those that concern an episode."""

    def __init__(self, legacy_callbacks_dict: Mapping[str, Any] | None = None) -> None:
        self.legacy_callbacks = legacy_callbacks_dict or {}

    def _ignore(self, *args: Any, **kwargs: Any) -> None:
        pass

    on_episode_start = on_episode_step = on_episode_end = _ignore
    on_postprocess_trajectory = on_sample_end = on_learn_on_batch = on_train_result = _ignore


def MultiCallbacks(classes: Iterable[type]) -> type:
    """One callbacks class that calls each of `classes` in turn."""

    def call_each(event: str) -> Callable[..., Any]:
        return lambda self, **facts: [getattr(each, event)(**facts) for each in self.members]

    events = {name: call_each(name) for name in vars(DefaultCallbacks) if name.startswith("on_")}
    members = cached_property(lambda self: [cls() for cls in classes])
    return type("MultiCallbacks", (DefaultCallbacks,), {**events, "members": members})


class EpisodeView:
    """An episode, with the members that callbacks and policy mappings read.

    Args:
        policy_for: From an agent's id and this episode to a policy's id. It is asked once for each agent.
        preprocess: From a policy's id and an observation to what that policy's network reads.
    """

    def __init__(self, policy_for: Callable[[Any, Any], Any], preprocess: Callable[[Any, Any], Any]) -> None:
        self._choose_policy, self._preprocess = policy_for, preprocess
        self.episode_id, self.env_id = random.SystemRandom().randrange(2 * 10**9), 0
        self.length, self.total_reward = 0, 0.0
        self.agent_rewards: dict[tuple[Any, Any], float] = defaultdict(float)
        self.user_data: dict[str, Any] = {}
        self.custom_metrics: dict[str, Any] = {}
        self.hist_data: dict[str, list[Any]] = {}
        self.media: dict[str, Any] = {}
        self._policy_ids: dict[Any, Any] = {}
        self._observations: dict[Any, Any] = {}
        self._actions: dict[Any, Any] = {}
        self._rewards: dict[Any, Any] = {}
        self._infos: dict[Any, Any] = {}

    def policy_for(self, agent_id: Any = DUMMY_AGENT_ID) -> Any:
        if agent_id not in self._policy_ids:
            self._policy_ids[agent_id] = self._choose_policy(agent_id, self)
        return self._policy_ids[agent_id]

    def get_agents(self) -> list[Any]:
        return list(self._observations)

    def last_observation_for(self, agent_id: Any = DUMMY_AGENT_ID) -> Any:
        return self._preprocess(self.policy_for(agent_id), self.last_raw_obs_for(agent_id))

    def last_raw_obs_for(self, agent_id: Any = DUMMY_AGENT_ID) -> Any:
        return self._observations.get(agent_id)

    def last_action_for(self, agent_id: Any = DUMMY_AGENT_ID) -> Any:
        return self._actions.get(agent_id)

    def last_reward_for(self, agent_id: Any = DUMMY_AGENT_ID) -> Any:
        return self._rewards.get(agent_id, 0.0)

    def last_info_for(self, agent_id: Any = DUMMY_AGENT_ID) -> Any:
        return self._infos.get(agent_id)

    def note(
        self,
        observations: Mapping[Any, Any],
        rewards: Mapping[Any, Any],
        infos: Mapping[Any, Any] | None,
        actions: Mapping[Any, Any] | None = None,
    ) -> None:
        """Record what a reset or a step gave, by agent. The caller counts `length`."""
        self._observations.update(observations)
        self._infos.update(infos or {})
        self._actions.update(actions or {})
        for agent, reward in rewards.items():
            if reward is not None:
                self._rewards[agent] = reward
                self.agent_rewards[agent, self.policy_for(agent)] += reward
                self.total_reward += reward


def base_env(envs: Iterable[Any]) -> SimpleNamespace:
    """What callbacks reach the environments through."""
    envs = list(envs)
    return SimpleNamespace(envs=envs, get_unwrapped=envs.copy, get_sub_environments=envs.copy)


def call_hook(callbacks: Any, event: str, **facts: Any) -> None:
    """Tell `callbacks`, an instance or an old dict of functions, of an event.

    A method gets those of `facts` that it accepts, since they grew from release to release.
    """
    if isinstance(callbacks, Mapping):
        if function := callbacks.get(_DICT_EVENTS.get(event, event)):
            function({**facts, **{old: facts[new] for old, new in _DICT_FACTS.items() if new in facts}})
    elif method := getattr(callbacks, event, None):
        accepted = _keywords_of(getattr(method, "__func__", method))
        method(**(facts if accepted is None else {key: facts[key] for key in accepted & facts.keys()}))


@functools.lru_cache(maxsize=256)
def _keywords_of(function: Callable[..., Any]) -> frozenset[str] | None:
    """None if it takes any."""
    parameters = inspect.signature(function).parameters
    takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    return None if takes_all else frozenset(parameters)


def summary(episodes: Sequence[EpisodeView]) -> dict[str, Any]:
    """The metrics of finished episodes, under the keys that a result had."""
    rewards, lengths = [each.total_reward for each in episodes], [each.length for each in episodes]
    by_policy, custom, histograms = (defaultdict[str, list[Any]](list) for _ in range(3))
    for episode in episodes:
        for (_, policy_id), reward in episode.agent_rewards.items():
            by_policy[policy_id].append(reward)
        for name, value in episode.custom_metrics.items():
            custom[name].append(value)
        for name, values in episode.hist_data.items():
            histograms[name] += values
    by_policy.pop(DEFAULT_POLICY_ID, None)
    histograms.update({f"policy_{name}_reward": own for name, own in by_policy.items()})
    result: dict[str, Any] = {
        "episode_len_mean": np.mean(lengths),
        "episodes_this_iter": len(episodes),
        "timesteps_this_iter": sum(lengths),
        "hist_stats": {**histograms, "episode_reward": rewards, "episode_lengths": lengths},
        "custom_metrics": {},
        "episode_media": {},
        "sampler_perf": {},
    }
    for name in ("min", "max", "mean"):
        reduce = getattr(np, f"nan{name}")
        result[f"episode_reward_{name}"] = result[f"episode_return_{name}"] = float(reduce(rewards))
        result[f"policy_reward_{name}"] = {key: float(reduce(own)) for key, own in by_policy.items()}
        result["custom_metrics"].update({f"{key}_{name}": reduce(own) for key, own in custom.items()})
    return {**result, "sampler_results": result, "env_runners": result}
