"""Time PPO on Ray 0.8.5 for one of several kinds of agent. `finetune` reads this as the training script.

Usage, with the Python of a 0.8.5 stack, in a network namespace: subjects.py NAME ITERATIONS FOLDER
It saves the agent in FOLDER after a first iteration, and prints the steps per CPU second of each further one.
"""

import json
import sys
import time

import gym
import numpy as np
import ray
from ray.rllib.agents.ppo import PPOTrainer
from ray.rllib.env import MultiAgentEnv
from ray.rllib.models import ModelCatalog
from ray.rllib.models.tf.recurrent_tf_modelv2 import RecurrentTFModelV2
from ray.rllib.utils import try_import_tf
from ray.tune import register_env

tf = try_import_tf()

GRID = gym.spaces.Box(0, 1, (5, 4, 26), np.float32)
POSITIONS = gym.spaces.Box(-1, 1, (4,), np.float32)


class Grid(gym.Env):
    """Random boards of Overcooked's size, with a reward for naming the first cell."""

    observation_space, action_space = GRID, gym.spaces.Discrete(6)

    def reset(self):
        self.steps, self.board = 0, np.zeros(GRID.shape, np.float32)
        return self.board

    def step(self, action):
        reward = float(self.board[0, 0, action])
        self.steps, self.board = self.steps + 1, np.float32(np.random.random_sample(GRID.shape) < 0.1)
        return self.board, reward, self.steps == 100, {}


class Tag(MultiAgentEnv):
    """Two hunters move on a grid's axes, and their prey in any direction."""

    MOVES = np.array([[0, 0], [0, 1], [1, 0], [0, -1], [-1, 0]])

    def reset(self):
        self.steps = 0
        self.places = {agent: np.random.uniform(-1, 1, 2) for agent in ("hunter_0", "hunter_1", "prey")}
        return self.look()

    def look(self):
        target = {"hunter_0": "prey", "hunter_1": "prey", "prey": "hunter_0"}
        return {a: np.concatenate([self.places[a], self.places[b]]) for a, b in target.items()}

    def step(self, actions):
        self.steps += 1
        for agent, action in actions.items():
            move = action if agent == "prey" else self.MOVES[action]
            self.places[agent] = (self.places[agent] + 0.1 * move).clip(-1, 1)
        seen = self.look()
        gaps = {agent: float(np.abs(own[:2] - own[2:]).sum()) for agent, own in seen.items()}
        rewards = {agent: gap if agent == "prey" else -gap for agent, gap in gaps.items()}
        return seen, rewards, {"__all__": self.steps == 50}, {}


class ConvLSTM(RecurrentTFModelV2):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        layers = tf.keras.layers
        flat = tf.keras.Input((None, int(np.prod(GRID.shape))))
        state = [tf.keras.Input((64,)) for _ in range(2)]
        x = layers.Reshape((-1, *GRID.shape))(flat)
        for size, padding in ((5, "same"), (3, "same"), (3, "valid")):
            x = layers.TimeDistributed(layers.Conv2D(25, size, padding=padding, activation="relu"))(x)
        x = layers.Dense(64, activation="relu")(layers.TimeDistributed(layers.Flatten())(x))
        x, *next_state = layers.LSTM(64, return_sequences=True, return_state=True)(x, initial_state=state)
        heads = [layers.Dense(num_outputs)(x), layers.Dense(1)(x)]
        self.network = tf.keras.Model([flat, *state], heads + next_state)
        self.register_variables(self.network.variables)

    def forward_rnn(self, inputs, state, seq_lens):
        logits, self.values, *state = self.network([inputs, *state])
        return logits, state

    def get_initial_state(self):
        return [np.zeros(64, np.float32) for _ in range(2)]

    def value_function(self):
        return tf.reshape(self.values, [-1])


SMALL = {"train_batch_size": 2000, "num_sgd_iter": 10, "model": {"fcnet_hiddens": [64, 64]}}
CONFIGS = {
    "default PPO": {"env": "CartPole-v1", "train_batch_size": 4000},
    "continuous actions": {**SMALL, "env": "MountainCarContinuous-v0", "observation_filter": "MeanStdFilter"},
    "multi-agent": {
        **SMALL,
        "env": "tag",
        "multiagent": {
            "policies": {
                "hunter": (None, POSITIONS, gym.spaces.Discrete(5), {}),
                "prey": (None, POSITIONS, gym.spaces.Box(-1, 1, (2,), np.float32), {}),
            },
            "policy_mapping_fn": lambda agent: agent.partition("_")[0],
        },
    },
    "convolutional LSTM": {
        "env": "grid",
        "model": {"custom_model": "conv_lstm"},
        "train_batch_size": 2000,
        "sgd_minibatch_size": 400,
        "num_sgd_iter": 4,
        "num_envs_per_worker": 5,
    },
}

if __name__ == "__main__":
    name, iterations, folder = sys.argv[1:]
    register_env("grid", lambda config: Grid())
    register_env("tag", lambda config: Tag())
    ModelCatalog.register_custom_model("conv_lstm", ConvLSTM)
    ray.init(num_cpus=1, include_webui=False, object_store_memory=10**8)
    trainer = PPOTrainer({**CONFIGS[name], "num_workers": 0})
    trainer.train()
    trainer.save(folder)
    speeds = []
    for _ in range(int(iterations)):
        start = time.process_time()
        speeds.append(trainer.train()["timesteps_this_iter"] / (time.process_time() - start))
    ray.shutdown()
    print(json.dumps(speeds))
