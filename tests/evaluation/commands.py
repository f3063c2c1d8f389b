"""Running `rayvive evaluate` as a user does."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner
from places import AGENTS

from rayvive.cli.main import cli

WORLDS = Path(__file__).with_name("worlds.py")
CARTPOLE_AGENT = AGENTS / "ray085_ppo_default" / "agent"


def arguments(env, *flags, agent=CARTPOLE_AGENT, **settings):
    """`env` is an id, or with a leading colon a name in `worlds.py`. `settings` are the environment's."""
    env = f"{WORLDS}{env}" if env.startswith(":") else env
    return ["evaluate", str(agent), "--env", env, "--env-config", json.dumps(settings), *map(str, flags)]


def evaluate(*given, **more):
    return CliRunner().invoke(cli, arguments(*given, **more), catch_exceptions=False)


def evaluate_in_a_process(*given, **more):
    command = [sys.executable, "-m", "rayvive", *arguments(*given, **more)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def report_of(*given, **more):
    result = evaluate(*given, "--json", **more)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def returns(report):
    return [episode["return"] for episode in report["episodes"]]


def trial(folder, config):
    """A copy of the CartPole agent of Ray 0.8.5, with this as its saved config."""
    shutil.copytree(CARTPOLE_AGENT, folder, ignore=shutil.ignore_patterns("params.*"))
    (folder / "params.json").write_text(json.dumps(config))
    return folder
