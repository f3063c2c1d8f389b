"""What a policy plays while it is recorded: one unbroken episode, which keeps all that passes."""

from collections import defaultdict
from typing import Any, Dict, List, Optional, Sequence, Tuple

import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rayvive_recorder import release, spaces
from rayvive_recorder.spaces import IS_GYMNASIUM, gym

DEFAULT_POLICY = "default" if release.version() < (0, 6, 6) else "default_policy"


class Enough(BaseException):
    """Ends the sampling. It is no `Exception`, since RLlib restarts an environment that raises one."""


class _RandomInputs:
    name, is_random = "seeded random values", True

    def __init__(self, space: Any, seed: int) -> None:
        self._space, self._rng = space, np.random.RandomState(seed)

    def reset(self) -> Any:
        return spaces.sample(self._space, self._rng)

    def step(self, action: Any) -> Tuple[Any, float]:
        return self.reset(), self._rng.uniform(-2, 2)  # wide enough to show a clipped reward


class _GymInputs:
    """When an episode ends the next one follows, and the policy's state goes on."""

    is_random = False

    def __init__(self, name: str, seed: int) -> None:
        self.name, self.env = name, gym.make(name)
        self.env.reset(seed=seed) if IS_GYMNASIUM else self.env.seed(seed)

    def reset(self) -> Any:
        return self.env.reset()[0] if IS_GYMNASIUM else self.env.reset()

    def step(self, action: Any) -> Tuple[Any, float]:
        obs, reward, *endings, _ = self.env.step(action)
        return self.reset() if any(endings) else obs, reward


def registered_ids() -> List[str]:
    return list(getattr(gym.envs.registry, "env_specs", gym.envs.registry))


def _choose_inputs(observation_space: Any, action_space: Any, env: Optional[str], seed: int) -> Any:
    """The agent's environment if this gym can make it with the same spaces, or else random values."""
    # Only a registered id: gym imports the module that any other `module:id` names.
    if env in registered_ids():
        try:
            inputs = _GymInputs(env, seed)
        except Exception as error:  # such as a missing Box2D or MuJoCo
            print(f"{env} cannot be played: {error!r}")
        else:
            if (inputs.env.observation_space, inputs.env.action_space) == (observation_space, action_space):
                return inputs
    return _RandomInputs(observation_space, seed)


def _with_plain_dicts(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_plain_dicts(member) for key, member in value.items()}
    return type(value)(map(_with_plain_dicts, value)) if isinstance(value, (list, tuple)) else value


class Game:
    """For each step: read `obs` and `reward`, `note` what the policy gave, and then `step`."""

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        env: Optional[str],
        steps: int,
        seed: int,
        plain_dicts: bool = False,
    ):
        self._plain_dicts = plain_dicts
        self.observation_space, self.action_space = observation_space, action_space
        self.inputs = _choose_inputs(observation_space, action_space, env, seed)
        self._steps_left, self._columns, self._noted = steps, defaultdict(list), None
        self._trials_left = 1000
        no_action = dict(spaces.leaves("prev_action", action_space, spaces.zeros(action_space)))
        self._show(self.inputs.reset(), 0.0, no_action)

    @property
    def is_over(self) -> bool:
        return self._steps_left == 0

    def note(self, action: Any, logits: Any = None, value: Any = None, state: Sequence[Any] = ()) -> None:
        """`action` is the policy's own, before it is scaled or clipped for the environment."""
        outputs = {"logits": logits, "value": value, **{f"state_{i}": part for i, part in enumerate(state)}}
        self._row.update((name, np.array(output)) for name, output in outputs.items() if output is not None)
        self._noted = dict(spaces.leaves("prev_action", self.action_space, action))

    def step(self, env_action: Any) -> None:
        if self._noted is None:  # RLlib is only trying the environment out
            self._trials_left -= 1
            if self._trials_left < 0:
                raise RuntimeError("RLlib plays the environment by a route that the recorder does not see.")
            return
        self._row.update(spaces.leaves("action", self.action_space, env_action))
        for name, array in self._row.items():
            self._columns[name].append(array)
        self._show(*self.inputs.step(env_action), self._noted)
        self._steps_left, self._noted = self._steps_left - 1, None

    def arrays(self) -> Dict[str, np.ndarray]:
        if not self.is_over:
            raise RuntimeError(f"The policy stopped {self._steps_left} steps before the end.")
        return {name: np.stack(rows) for name, rows in self._columns.items()}

    def _show(self, obs: Any, reward: float, prev_action: Dict[str, np.ndarray]) -> None:
        self.obs = _with_plain_dicts(obs) if self._plain_dicts else obs
        self.reward = float(np.float32(reward))
        self._row = dict(spaces.leaves("obs", self.observation_space, obs), prev_reward=np.float32(reward))
        self._row.update(prev_action)


def environment(games: Dict[str, Game]) -> Any:
    """The games as RLlib's sampler takes them. Each agent has its policy's id."""
    is_single = list(games) in ([DEFAULT_POLICY], ["default_policy"])  # ES saved no id, even in Ray 0.6
    return _OneAgent(*games.values()) if is_single else _Agents(games)


class _OneAgent(gym.Env):
    def __init__(self, game: Game) -> None:
        self.game, self.observation_space, self.action_space = game, game.observation_space, game.action_space

    def reset(self, **options: Any) -> Any:
        return (self.game.obs, {}) if IS_GYMNASIUM else self.game.obs

    def step(self, action: Any) -> Tuple[Any, ...]:
        self.game.step(action)
        if self.game.is_over:
            raise Enough
        return (self.game.obs, self.game.reward, *[False] * (1 + IS_GYMNASIUM), {})


class _Agents(MultiAgentEnv):
    def __init__(self, games: Dict[str, Game]) -> None:
        self.games, self._agent_ids = games, set(games)
        self.agents, self.possible_agents = list(games), list(games)
        self.observation_spaces = {name: game.observation_space for name, game in games.items()}
        self.action_spaces = {name: game.action_space for name, game in games.items()}
        first = next(iter(games.values()))
        self.observation_space, self.action_space = first.observation_space, first.action_space
        super().__init__()

    def seed(self, seed: Any = None) -> None:
        """Ray 0.8.0 to 0.8.3 insist on this where the config has a seed."""

    def reset(self, **options: Any) -> Any:
        return (self._each("obs"), {}) if IS_GYMNASIUM else self._each("obs")

    def step(self, actions: Dict[str, Any]) -> Tuple[Any, ...]:
        for name, game in self.games.items():
            game.step(actions.get(name))
        if any(game.is_over for game in self.games.values()):
            raise Enough
        endings = [{"__all__": False} for _ in range(1 + IS_GYMNASIUM)]
        return (self._each("obs"), self._each("reward"), *endings, {})

    def _each(self, attribute: str) -> Dict[str, Any]:
        return {name: getattr(game, attribute) for name, game in self.games.items()}
