"""An old script, for Ray 0.8.5 and for the shim. Arguments: `start` or `serve`, and the job."""

import importlib
import json
import os
import sys
import tempfile
from functools import partial

import gym
import numpy as np
import ray
import serving
from ray.rllib.agents.ppo import PPOTrainer
from ray.rllib.env import MultiAgentEnv
from ray.rllib.models import ModelCatalog
from ray.tune.logger import NoopLogger


def restore(job, scratch):
    observations = gym.spaces.Box(-np.inf, np.inf, tuple(job["obs_shape"]), np.float32)
    actions, policy_id = gym.spaces.Discrete(job["actions"]), job["policy_id"]

    class SpacesOnly(MultiAgentEnv):
        observation_space, action_space = observations, actions

        def __init__(self, config):
            pass

    ray.init(num_cpus=1, include_webui=False, temp_dir=scratch, object_store_memory=100 * 2**20)
    if job["old_model_file"]:
        folder, name = os.path.split(job["old_model_file"])
        sys.path.insert(0, folder)
        model_class = getattr(importlib.import_module(name[: -len(".py")]), job["old_class"])
        ModelCatalog.register_custom_model(job["model"]["custom_model"], model_class)
    one_thread = {"intra_op_parallelism_threads": 1, "inter_op_parallelism_threads": 1}
    config = {
        "num_workers": 0,
        "model": job["model"],
        "tf_session_args": one_thread,
        "local_tf_session_args": one_thread,
        "multiagent": {"policies": {policy_id: (None, observations, actions, {})}},
    }
    trainer = PPOTrainer(config, SpacesOnly, lambda config: NoopLogger(config, scratch))
    trainer.restore(job["checkpoint"])
    return trainer


def main(mode, job, scratch):
    trainer = restore(job, scratch)
    policy = trainer.get_policy(job["policy_id"])
    obs, batches, logits = serving.recorded_inputs(job)
    state = policy.get_initial_state()
    step = partial(trainer.compute_action, obs, state, policy_id=job["policy_id"], explore=False)
    serving.check_logits(step(full_fetch=True)[2]["action_dist_inputs"], logits)
    if mode == "start":
        serving.reply(serving.peak_memory())
        return
    ray.shutdown()  # acting needs none of Ray's other processes, and they would share the core
    calls = {
        "step": step,
        "compute_action": partial(trainer.compute_action, obs, state, policy_id=job["policy_id"]),
        "compute_single_action": partial(policy.compute_single_action, obs, state),
    }
    for size, batch in batches.items():
        states = [np.tile(row, (size, 1)) for row in state]
        calls["batch {}".format(size)] = partial(policy.compute_actions, batch, states, explore=False)
    serving.serve(calls)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        try:
            main(sys.argv[1], json.loads(sys.argv[2]), folder)
        finally:
            ray.shutdown()
