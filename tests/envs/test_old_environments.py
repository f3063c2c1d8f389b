"""Old environments beside today's Ray, and today's gymnasium as scripts for 0.26 to 0.29 knew it."""

import subprocess
import sys

import pytest
from compat.running import OLD_STACK, rayvive_run
from places import AGENTS

from rayvive.isolation import isolated

FINE_TUNE = """
import sys
import rayvive
rayvive.compat.install_for_environment()
import ray
from old_games import Corridor, Pair
from ray.rllib.algorithms.ppo import PPOConfig
from rayvive.rllib import build_algorithm

ray.init(num_cpus=2, include_dashboard=False, object_store_memory=10**8)
policy = rayvive.load(sys.argv[1]).policy()
config = PPOConfig().training(train_batch_size=20, minibatch_size=10, num_epochs=1)
single = config.copy().environment(Corridor).env_runners(num_env_runners=0)
several = config.environment(Pair).env_runners(num_env_runners=1)
several.multi_agent(policies={"both"}, policy_mapping_fn=lambda *args, **kwargs: "both")
for policies, config in ((policy, single), ({"both": policy}, several)):
    print("return", build_algorithm(policies, config).train()["env_runners"]["episode_return_mean"])
"""
OLD_GYMNASIUM = """
import gym, gymnasium
from gymnasium.wrappers import FrameStack
from gymnasium.wrappers.time_limit import TimeLimit
from old_games import Corridor

env = FrameStack(TimeLimit(gymnasium.make("CartPole-v1", autoreset=False), 9), 3)
print(env.gravity, env.reset()[0].shape, env.reward_range[1], hasattr(env, "_private"))
gymnasium.register("Corridor-v0", lambda: Corridor({}), apply_api_compatibility=True)
env = gymnasium.make("Corridor-v0")
print(len(env.reset(seed=1)), env.step(0)[1:])
"""


@pytest.fixture(autouse=True)
def old_games_on_the_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(OLD_STACK), prepend=":")


def test_gymnasium_before_1_0(tmp_path):
    (tmp_path / "play.py").write_text(OLD_GYMNASIUM)
    done = rayvive_run("--release", "2.5.1", tmp_path / "play.py")
    assert done.stdout.splitlines() == ["9.8 (3, 4) inf False", "2 (1, False, False, {})"], done.stderr


@pytest.mark.system
@pytest.mark.needs("ray", "torch")
@pytest.mark.needs_tool("unshare")
def test_fine_tuning_on_them_here_and_in_a_worker(tmp_path):
    (tmp_path / "tune_on.py").write_text(FINE_TUNE)
    command = [sys.executable, "-B", tmp_path / "tune_on.py", AGENTS / "ray085_ppo_default" / "agent"]
    done = subprocess.run(isolated(command), capture_output=True, text=True, timeout=300)
    returns = [line for line in done.stdout.splitlines() if line.startswith("return")]
    assert returns == ["return 5.0", "return 10.0"], done.stderr
