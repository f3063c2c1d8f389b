"""The rest of the inference API: weights before a restore, likelihoods, state, evaluate(), and a rollout.

Usage: whole_api.py CASE_FOLDER   (expected/whole_api-<release>.json)
"""

import contextlib
import glob
import importlib
import json
import os
import pickle
import sys
import tempfile

import numpy as np
import ray
from ray.tune.registry import get_trainable_cls, register_env

RELEASE = tuple(int(part) for part in ray.__version__.split("."))
gym = importlib.import_module("gymnasium" if RELEASE >= (2, 3) else "gym")
callbacks = importlib.import_module(
    "ray.rllib.{}.callbacks".format("algorithms" if RELEASE[0] == 2 else "agents")
)
case = sys.argv[1]
recorded = dict(np.load(os.path.join(case, "expected/default_policy.npz")))
with open(os.path.join(case, "case.json")) as file:
    actions = json.load(file)["policies"]["default_policy"]["action_space"]


class Replay(gym.Env):
    """Shows the recorded observations, and pays by the action."""

    def __init__(self, config):
        self.length = config.get("length", 3)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, recorded["obs"].shape[1:])
        bounds = [np.float32(actions[side]) for side in ("low", "high") if side in actions]
        self.action_space = (
            gym.spaces.Box(*bounds, actions["shape"]) if bounds else gym.spaces.Discrete(actions["n"])
        )

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return (recorded["obs"][0], {}) if RELEASE >= (2, 3) else recorded["obs"][0]

    def step(self, action):
        self.time += 1
        ends = [self.time == self.length] + [False] * (RELEASE >= (2, 3))
        return (recorded["obs"][self.time], float(np.sum(action)) + self.time, *ends, {"time": self.time})


class Metrics(callbacks.DefaultCallbacks):
    def on_episode_end(self, worker, base_env, policies, episode, **kwargs):
        episode.custom_metrics["time"] = episode.length


def numbers(value):
    return np.asarray(value.detach() if hasattr(value, "detach") else value, float).tolist()


def copies(trainer, config, checkpoint):
    """The policy again, by each way in which scripts moved one."""
    twins = [type(trainer)(config=config, env="replay") for _ in range(2)]
    twins[0].set_weights(ray.get(ray.put(trainer.get_weights())))
    if RELEASE < (2, 3):
        twins[1].workers.local_worker().restore(trainer.workers.local_worker().save())
        return [twin.get_policy() for twin in twins]
    from ray.rllib.policy.policy import Policy
    from ray.rllib.utils.checkpoints import get_checkpoint_info

    twins[1] = trainer.from_state(
        trainer._checkpoint_info_to_algorithm_state(get_checkpoint_info(checkpoint))
    )
    with open(os.path.join(checkpoint, "policies/default_policy/policy_state.pkl"), "rb") as file:
        return [Policy.from_state(pickle.load(file))] + [twin.get_policy() for twin in twins]


def survey(folder):
    register_env("replay", lambda config: Replay(config))
    checkpoint = sorted(glob.glob(os.path.join(case, "agent/checkpoint_*")))[-1]
    checkpoint = (glob.glob(checkpoint + "/checkpoint-*[0-9]") or [checkpoint])[0]
    config = {"num_workers": 0, "callbacks": Metrics, "evaluation_interval": 1}
    config["evaluation_duration" if RELEASE >= (1, 10) else "evaluation_num_episodes"] = 2
    config["evaluation_config"] = {"explore": False, "env_config": {"length": 5}}
    if RELEASE >= (2, 3):
        saved = get_trainable_cls("PPO").from_checkpoint
        register_env("maze", Replay)
        saved = saved(checkpoint).config
        config.update(model=saved["model"], framework=saved["framework"])
    else:
        with open(os.path.join(case, "agent/params.json")) as file:
            saved = json.load(file)
        config["model"] = {
            key: value for key, value in saved.get("model", {}).items() if key.startswith("fcnet")
        }
    trainer = get_trainable_cls("PPO")(config=config, env="replay")
    policy = trainer.get_policy()
    found = {"blank": [[name, list(value.shape)] for name, value in policy.get_weights().items()]}
    found["saved"] = {key: saved[key] for key in ("train_batch_size", "num_sgd_iter") if key in saved}

    trainer.restore(checkpoint)
    policy, state = trainer.get_policy(), trainer.get_policy().get_state()
    found["state"] = [key for key in ("weights", "global_timestep") if key in state]
    found["likelihoods"] = numbers(
        policy.compute_log_likelihoods(recorded["action"][:4], recorded["obs"][:4])
    )
    found["copies"] = [
        numbers(twin.compute_log_likelihoods(recorded["action"][:4], recorded["obs"][:4]))
        for twin in copies(trainer, config, checkpoint)
    ]
    # Ray 2's restore also brings back the saved `explore`, and evaluation would then be random.
    greedy = type(trainer)(config=config, env="replay")
    greedy.set_weights(trainer.get_weights())
    result = (greedy.evaluate if hasattr(greedy, "evaluate") else greedy._evaluate)()["evaluation"]
    found["evaluation"] = {key: numbers(result[key]) for key in ("episode_reward_mean", "episode_len_mean")}
    found["evaluation"]["time"] = numbers(result["custom_metrics"]["time_max"])

    if RELEASE < (1, 0):
        from ray.rllib import rollout

        ray.init = lambda: None  # the rollout starts Ray, which is running and has the registry
        out = os.path.join(folder, "steps.pkl")
        flags = [
            "--run",
            "PPO",
            "--env",
            "replay",
            "--steps",
            "4",
            "--no-render",
            "--save-info",
            "--out",
            out,
        ]
        parser = rollout.create_parser()
        rollout.run(
            parser.parse_args([checkpoint, *flags, "--config", '{"explore": false, "num_workers": 0}']),
            parser,
        )
        with open(out, "rb") as file:
            found["rollout"] = [
                [[*map(numbers, step[:-1]), step[-1]] for step in steps] for steps in pickle.load(file)
            ]
    return found


ray.init(num_cpus=1, object_store_memory=10**8)
with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
    answers = survey(scratch)
print(json.dumps(answers))
