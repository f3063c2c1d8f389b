"""The Ray that `--address local` starts listens on loopback alone, and its tasks close their environments."""

import subprocess
import sys
from pathlib import Path

import pytest
from evaluation.commands import CARTPOLE_AGENT
from evaluation.test_bad_input import seed_of_episode

from rayvive.isolation import isolated

# The namespace gets an address and a route of its own, which Ray would choose if it were left to.
SECOND_ADDRESS = 'ip address add 10.9.9.9/24 dev lo && ip route add default via 10.9.9.9 && exec "$@"'
PLAY = """
import subprocess, sys, rayvive
agent, worlds, folder, seed = sys.argv[1:]
def look(report):
    print(subprocess.run(["ss", "-Hltnp"], capture_output=True, text=True).stdout, file=sys.__stdout__)
rayvive.evaluate(agent, episodes=1, address="local", on_episode=look)
settings = {"folder": folder, "bad_seed": int(seed)}
rayvive.evaluate(agent, worlds + ":Simulator", 2, env_config=settings, address="local")
"""


@pytest.mark.system
@pytest.mark.needs("ray")
@pytest.mark.needs_tool("unshare", "ip", "ss")
def test_a_local_cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2}')
    arguments = [CARTPOLE_AGENT, Path(__file__).with_name("worlds.py"), tmp_path, seed_of_episode(1)]
    command = isolated(["sh", "-c", SECOND_ADDRESS, "sh", sys.executable, "-c", PLAY, *arguments])
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    hosts = {line.split()[3].rpartition(":")[0] for line in done.stdout.splitlines() if "LISTEN" in line}
    assert hosts and hosts <= {"127.0.0.1", "[::1]", "[::ffff:127.0.0.1]"}, done.stdout + done.stderr
    assert "the floor gave way" in done.stderr and not list(tmp_path.iterdir())
