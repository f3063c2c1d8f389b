"""Helpers for the tests of the `script` hint. They work in the current folder."""

import shutil
import textwrap

import numpy as np
from places import AGENTS

from rayvive.loading import read_agent
from rayvive.training_script import run_script

PLAIN = AGENTS / "ray085_ppo_default"
HEAD = """
import gym, ray
from ray import tune
from ray.rllib.agents import dqn, ppo
"""
TUNE = "tune.run('PPO', config={{'env': 'CartPole-v0', {}}})"


def write(source, name="train.py"):
    with open(name, "w") as file:
        file.write(HEAD * (name == "train.py") + textwrap.dedent(source))
    return name


def bare(case=PLAIN):
    return shutil.copytree(case / "agent", "results/trial", ignore=shutil.ignore_patterns("params.*"))


def setup_of(script, path=PLAIN / "agent"):
    found = run_script(script, read_agent(path).saved)
    found.models.close()
    return found.setup


def assert_matches(agent, case=PLAIN, policy_id="default_policy"):
    recorded, policy = np.load(case / f"expected/{policy_id}.npz"), agent.policy(policy_id)
    logits = policy.step(recorded["obs"][0], policy.initial_state()).logits
    np.testing.assert_allclose(logits, recorded["logits"][0], atol=1e-4)
