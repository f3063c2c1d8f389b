"""Episodes as RLlib's sampler played them, for `evaluate()` and `rllib rollout`."""

from __future__ import annotations

import inspect
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rayvive.compat.config import DEFAULT_POLICY_ID
from rayvive.compat.saved_settings import SavedFunction
from rayvive.compat.worker import RolloutWorker
from rayvive.envs import env_api
from rayvive.envs.multi_agent import ALL
from rayvive.envs.tune_registry import DUMMY_AGENT_ID
from rayvive.errors import RayviveError


class Transition(NamedTuple):
    """As the environment took and gave them. With several agents each is a dict, but for the two flags."""

    obs: Any
    action: Any
    next_obs: Any
    reward: Any
    terminated: bool
    truncated: bool
    info: Any


class Episode:
    """One episode, with the members that callbacks and policy mappings read."""

    def __init__(self, worker: RolloutWorker, config: Mapping[str, Any]) -> None:
        self.worker, self.policy_map, self._config = worker, worker.policy_map, config
        self.episode_id, self.env_id = random.SystemRandom().randrange(2 * 10**9), 0
        self.length, self.total_reward = 0, 0.0
        self.agent_rewards: dict[tuple[Any, Any], float] = defaultdict(float)
        self.user_data: dict[str, Any] = {}
        self.custom_metrics: dict[str, Any] = {}
        self.hist_data: dict[str, list[Any]] = {}
        self.media: dict[str, Any] = {}
        self._policy_ids: dict[Any, Any] = {}
        self._last_infos: dict[Any, Any] = {}
        self._last: dict[Any, dict[str, Any]] = defaultdict(dict)

    def policy_for(self, agent_id: Any = DUMMY_AGENT_ID) -> Any:
        if agent_id not in self._policy_ids:
            mapping = self.worker.policy_mapping_fn
            if list(self.policy_map) == [DEFAULT_POLICY_ID]:
                self._policy_ids[agent_id] = DEFAULT_POLICY_ID
            else:
                mapping = mapping.resolved() if isinstance(mapping, SavedFunction) else mapping
                self._policy_ids[agent_id] = _call_mapping(mapping, agent_id, self)
        return self._policy_ids[agent_id]

    def get_agents(self) -> list[Any]:
        return list(self._last)

    def last_observation_for(self, agent_id: Any = DUMMY_AGENT_ID) -> Any:
        return self.worker.preprocessed(self.policy_for(agent_id), self.last_raw_obs_for(agent_id))

    def last_raw_obs_for(self, agent_id: Any = DUMMY_AGENT_ID) -> Any:
        return self._last[agent_id].get("obs")

    def last_action_for(self, agent_id: Any = DUMMY_AGENT_ID) -> Any:
        return self._last[agent_id].get("action")

    def last_reward_for(self, agent_id: Any = DUMMY_AGENT_ID) -> Any:
        return self._last[agent_id].get("reward", 0.0)

    def last_info_for(self, agent_id: Any = DUMMY_AGENT_ID) -> Any:
        return self._last_infos.get(agent_id)

    def play(self) -> Iterator[Transition]:
        env = self.worker.env
        if env is None:
            raise RayviveError("This trainer has no environment to play. Register it, or pass it as env=.")
        is_multi = env_api.is_multi_agent(env)

        def by_agent(value: Any) -> Any:
            return value if is_multi else {DUMMY_AGENT_ID: value}

        obs, _ = env_api.reset(env)
        acting = by_agent(obs)
        self._tell("on_episode_start")
        while True:
            actions = {agent: self._act(agent, own) for agent, own in acting.items() if own is not None}
            action = actions if is_multi else actions[DUMMY_AGENT_ID]
            next_obs, reward, terminated, truncated, info = env_api.step(env, action)
            self._note(*map(by_agent, (next_obs, reward, info)))
            ends = [by_agent(terminated), by_agent(truncated)]
            terminated, truncated = (bool(end.get(ALL if is_multi else DUMMY_AGENT_ID)) for end in ends)
            truncated |= self.length == self._config.get("horizon")
            self._tell("on_episode_step")
            yield Transition(obs, action, next_obs, reward, terminated, truncated, info)
            if terminated or truncated:
                self._tell("on_episode_end")
                return
            obs = next_obs
            acting = {
                agent: own for agent, own in by_agent(obs).items() if not any(e.get(agent) for e in ends)
            }

    def _act(self, agent: Any, obs: Any) -> Any:
        last = self._last[agent]
        previous = last.get("state"), last.get("action"), last.get("reward", 0.0)
        action, last["action"], last["state"] = self.worker.sample_action(
            self.policy_for(agent), obs, *previous, explore=self._config.get("explore")
        )
        return action

    def _note(self, observations: Mapping[Any, Any], rewards: Mapping[Any, Any], infos: Any) -> None:
        self.length += 1
        self._last_infos.update(infos or {})
        for agent, obs in observations.items():
            self._last[agent]["obs"] = obs
        for agent, reward in rewards.items():
            if reward is not None:
                self._last[agent]["reward"] = reward
                self.agent_rewards[agent, self.policy_for(agent)] += reward
                self.total_reward += reward

    def _tell(self, event: str) -> None:
        if "callbacks" not in self._config:  # as in `rllib rollout`
            return
        base_env, callbacks = self.worker.async_env, self.worker.callbacks
        if isinstance(callbacks, Mapping):
            if callbacks.get(event):
                callbacks[event]({"env": base_env, "policy": self.policy_map, "episode": self})
        elif method := getattr(callbacks, event, None):
            facts = {
                "worker": self.worker,
                "base_env": base_env,
                "policies": self.policy_map,
                "episode": self,
            }
            accepted = inspect.signature(method).parameters
            takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in accepted.values())
            method(
                **{
                    key: fact
                    for key, fact in {**facts, "env_index": 0}.items()
                    if takes_all or key in accepted
                }
            )


def _call_mapping(mapping: Any, agent_id: Any, episode: Episode) -> Any:
    """Its arguments grew from release to release."""
    signature = inspect.signature(mapping)
    forms: list[tuple[tuple[Any, ...], dict[str, Any]]] = [
        ((episode,), {"worker": episode.worker}),
        ((episode, episode.worker), {}),
        ((episode,), {}),
    ]
    for arguments, keywords in forms if episode.worker.release.mapping_takes_episode else forms[:0]:
        try:
            signature.bind(agent_id, *arguments, **keywords)
        except TypeError:
            continue
        return mapping(agent_id, *arguments, **keywords)
    required = [
        p for p in signature.parameters.values() if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
    ]
    return mapping(*(agent_id, episode, episode.worker)[: max(len(required), 1)])


def evaluate(worker: RolloutWorker, config: Mapping[str, Any], wants_more: Any = None) -> dict[str, Any]:
    """`wants_more` gives, for the episodes or steps that are done, how many are left."""
    duration = config.get("evaluation_num_episodes", -1)
    duration = (
        duration if isinstance(duration, int) and duration > 0 else config.get("evaluation_duration", 10)
    )
    wants_more = wants_more or (lambda done: (10 if duration == "auto" else duration) - done)
    counts_steps = config.get("evaluation_duration_unit") == "timesteps"
    episodes: list[Episode] = []
    while wants_more(sum(each.length for each in episodes) if counts_steps else len(episodes)) > 0:
        episodes.append(Episode(worker, config))
        for _ in episodes[-1].play():
            if config.get("render_env"):
                worker.env.render()
    return summary(episodes)


def summary(episodes: Sequence[Episode]) -> dict[str, Any]:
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
