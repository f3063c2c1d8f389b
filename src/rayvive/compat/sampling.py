"""Episodes as RLlib's sampler played them, for `evaluate()` and `rllib rollout`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from rayvive.compat.callbacks import EpisodeView, call_hook, summary
from rayvive.compat.saved_objects import SavedFunction
from rayvive.compat.worker import RolloutWorker
from rayvive.envs.api import ALL
from rayvive.envs.mapping import call_mapping
from rayvive.envs.recipe import refuse_observation_fn
from rayvive.envs.tune_registry import DUMMY_AGENT_ID


class Transition(NamedTuple):
    """As the environment took and gave them. With several agents each is a dict, but for the two flags."""

    obs: Any
    action: Any
    next_obs: Any
    reward: Any
    terminated: bool
    truncated: bool
    info: Any


class Episode(EpisodeView):
    """One episode in the worker's environment.

    Args:
        worker: Whose environment, policies and policy mapping play.
        config: Gives `explore`. The worker's callbacks are called if it has the key `callbacks`.
        snapshot: Copies the values of each `Transition`, for environments that change arrays in place.
    """

    def __init__(
        self, worker: RolloutWorker, config: Mapping[str, Any], snapshot: Callable[[Any], Any] | None = None
    ) -> None:
        super().__init__(self._map, worker.preprocessed)
        self.worker, self.policy_map, self._config = worker, worker.policy_map, config
        self._snapshot = snapshot or (lambda value: value)
        self._states: dict[Any, Any] = {}

    def play(self) -> Iterator[Transition]:
        """Reset the environment, and yield each step."""
        refuse_observation_fn(self.worker.config)
        env, keep = self.worker.adapter, self._snapshot
        if env.is_suspended and env.horizon.keeps_state:
            self._states = self.worker.suspended_states
        obs, _ = env.reset()
        is_multi, has_callbacks = env.is_multi_agent, "callbacks" in self._config
        acting, kept_obs = obs if is_multi else {DUMMY_AGENT_ID: obs}, keep(obs)
        self.note(acting, {}, None)
        self._tell("on_episode_start")
        reward: Any = 0.0
        # From Ray 1.5 an agent's rewards add up until its turn. Before, only those whose turn it was got one.
        earned: dict[Any, float] = {}
        while True:
            if is_multi:
                action = {
                    agent: self._act(agent, own, earned.pop(agent, 0.0))
                    for agent, own in acting.items()
                    if own is not None
                }
            else:
                action = self._act(DUMMY_AGENT_ID, obs, reward or 0.0)
            kept_action = keep(action)
            obs, reward, terminated, truncated, info = env.step(action)
            self.length += 1
            if is_multi:
                self.note(obs, reward, info)
                for agent, amount in reward.items():
                    earned[agent] = earned.get(agent, 0.0) + (amount or 0.0)
                acting = {
                    agent: own
                    for agent, own in obs.items()
                    if not (terminated.get(agent) or truncated.get(agent))
                }
                terminated, truncated = terminated.get(ALL), truncated.get(ALL)
            else:
                self.note({DUMMY_AGENT_ID: obs}, {DUMMY_AGENT_ID: reward}, {DUMMY_AGENT_ID: info})
            if has_callbacks:
                self._tell("on_episode_step")
            step = Transition(
                kept_obs, kept_action, keep(obs), keep(reward), bool(terminated), bool(truncated), keep(info)
            )
            kept_obs = step.next_obs
            yield step
            if terminated or truncated:
                self.worker.suspended_states = self._states
                self._tell("on_episode_end")
                return

    def _map(self, agent_id: Any, episode: EpisodeView) -> Any:
        mapping = self.worker.policy_mapping_fn
        mapping = mapping.resolved() if isinstance(mapping, SavedFunction) else mapping
        return call_mapping(mapping, agent_id, episode, self.worker)

    def _act(self, agent: Any, obs: Any, reward: float) -> Any:
        if reward and agent not in self._actions and not self.worker.release.feeds_reward_before_first_turn:
            reward = 0.0
        previous = self._states.get(agent), self.last_action_for(agent), reward
        action, self._actions[agent], self._states[agent] = self.worker.sample_action(
            self.policy_for(agent), obs, *previous, explore=self._config.get("explore")
        )
        return action

    def _tell(self, event: str) -> None:
        if "callbacks" in self._config:
            worker = self.worker
            facts = {"worker": worker, "base_env": worker.async_env, "policies": self.policy_map}
            call_hook(worker.callbacks, event, **facts, episode=self, env_index=0)


def evaluate(worker: RolloutWorker, config: Mapping[str, Any], wants_more: Any = None) -> dict[str, Any]:
    """Play episodes. From the number of episodes or steps done, `wants_more` gives how many are left."""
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
