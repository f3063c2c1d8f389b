"""Environments with any spaces, which report the actions that reach them."""

import gymnasium
from ray.rllib.env.multi_agent_env import MultiAgentEnv


class Noise(gymnasium.Env):
    """Random observations and rewards, in episodes of uneven length."""

    def __init__(self, config):
        self.observation_space, self.action_space = config["spaces"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps_left = self.np_random.integers(3, 30)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps_left -= 1
        return self.observation_space.sample(), self.np_random.normal(), not self.steps_left, False, {}


class Table(MultiAgentEnv):
    """Each agent plays its own `Noise`. The first sits out every third turn, and the second leaves early."""

    def __init__(self, config):
        super().__init__()
        self.games = {agent: Noise({"spaces": spaces}) for agent, spaces in config["seats"].items()}
        self.agents = self.possible_agents = list(self.games)
        self.observation_spaces = {agent: game.observation_space for agent, game in self.games.items()}
        self.action_spaces = {agent: game.action_space for agent, game in self.games.items()}

    def reset(self, *, seed=None, options=None):
        self.turn, self.agents = 0, list(self.possible_agents)
        return {agent: game.reset(seed=seed)[0] for agent, game in self.games.items()}, {}

    def step(self, actions):
        self.turn += 1
        is_over = self.turn == 17
        playing = self.agents[1:] if self.turn % 3 == 0 else self.agents
        steps = {agent: self.games[agent].step(None) for agent in playing}
        infos = {agent: {"received": actions[agent]} for agent in playing if agent in actions}
        obs, rewards = ({agent: step[part] for agent, step in steps.items()} for part in (0, 1))
        left = {self.agents.pop(1): True} if self.turn == 13 else {}
        return obs, rewards, {"__all__": is_over, **left}, {"__all__": False}, infos


class OldStyle:
    """Callbacks for `Table`, with the arguments of Ray 0.8.5."""

    def on_episode_start(self, worker, base_env, policies, episode, **kwargs):
        episode.custom_metrics.update(steps=0, rows=0)

    def on_episode_step(self, worker, base_env, episode, **kwargs):
        episode.custom_metrics["steps"] += 1

    def on_postprocess_trajectory(self, episode, agent_id, postprocessed_batch, **kwargs):
        if agent_id == "stays":
            episode.custom_metrics["rows"] += len(postprocessed_batch["rewards"])

    def on_episode_end(self, worker, base_env, policies, episode, **kwargs):
        (env,) = base_env.get_unwrapped()
        assert episode.last_info_for("stays")["received"] == episode.last_action_for("stays")
        episode.custom_metrics.update(length=episode.length, turn=env.turn, told=getattr(env, "told", 0))

    def on_train_result(self, trainer, result, **kwargs):
        steps = result["timesteps_total"]
        trainer.workers.foreach_worker(
            lambda worker: worker.foreach_env(lambda env: setattr(env, "told", steps))
        )


def spaces_of(policy):
    return policy.observation_space, policy.action_space


def seat_s_own_policy(agent_id):
    """A mapping function with the one argument of Ray 0.8.5."""
    return agent_id
