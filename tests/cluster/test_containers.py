"""`rayvive evaluate` on a head and two workers of the rllib image, on a network with no way out."""

import collections
import json
import os
import re
import subprocess
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
from places import AGENTS

pytestmark = [pytest.mark.system, pytest.mark.needs_tool("docker")]

IMAGE = os.environ.get("RAYVIVE_RLLIB_IMAGE", "rayvive:rllib-amd64")
NAME = f"rayvive-test-{uuid.uuid4().hex[:8]}"
ADDRESS = "head:6379"
EPISODES = 24
PATIENCE_SECONDS = 600
RAY_START = "start --block --disable-usage-stats --include-log-monitor=false --object-store-memory=80000000"
# A node gives up if its helpers take 15 seconds to start, as they can on a busy machine.
START_AGAIN = "--restart=on-failure:3"
TOKEN = ["--env=RAY_AUTH_MODE=token", f"--env=RAY_AUTH_TOKEN={uuid.uuid4().hex}"]
# By default, Ray waits about a minute before it gives a silent node up.
QUICK_HEALTH_CHECKS = ["--env=RAY_health_check_timeout_ms=4000", "--env=RAY_health_check_period_ms=500"]
# Only the head has the agent and the environment's file.
HEAD_FILES = [
    f"--volume={AGENTS / 'ray085_ppo_default' / 'agent'}:/data/agent:ro",
    f"--volume={Path(__file__).with_name('witness.py')}:/data/witness.py:ro",
]


def docker(*arguments):
    return subprocess.run(["docker", *arguments], check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="module")
def witness(tmp_path_factory):
    """Starts the cluster, and gives the folder that its nodes share."""
    folder = tmp_path_factory.mktemp("witness")
    folder.chmod(0o777)
    nodes = {
        "head": (
            HEAD_FILES + QUICK_HEALTH_CHECKS,
            "--head --num-cpus=0 --include-dashboard=false --no-monitor",
        ),
        "first": ([], f"--address={ADDRESS} --num-cpus=1"),
        "second": ([], f"--address={ADDRESS} --num-cpus=1"),
    }
    with ExitStack() as undo:
        docker("network", "create", "--internal", NAME)
        undo.callback(docker, "network", "rm", NAME)
        for node, (options, role) in nodes.items():
            identity = [f"--name={NAME}-{node}", f"--hostname={node}", f"--network={NAME}"]
            shared = ["--pull=never", "--shm-size=256m", f"--volume={folder}:/witness", "--entrypoint=ray"]
            command = f"{RAY_START} {role}".split()
            docker("create", *identity, *shared, START_AGAIN, *TOKEN, *options, IMAGE, *command)
            undo.callback(docker, "rm", "--force", f"{NAME}-{node}")
            docker("start", f"{NAME}-{node}")
            wait_until(lambda node=node: "Ray runtime started" in output_of(node))
        yield folder


def output_of(node):
    output = subprocess.check_output(
        ["docker", "logs", f"{NAME}-{node}"], stderr=subprocess.STDOUT, text=True
    )
    state = subprocess.check_output(["docker", "inspect", "--format={{.State.Running}}", f"{NAME}-{node}"])
    assert state.strip() == b"true", output
    return output


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(2)


def start_evaluation(*flags, first="pass", **settings):
    """On the head. `first` is Python to run before the command."""
    python = ["docker", "exec", f"{NAME}-head", "python3", "-c"]
    command = ["evaluate", "agent", "--env=witness.py:make", f"--env-config={json.dumps(settings)}"]
    return subprocess.Popen(
        [*python, f"{first}; import rayvive.__main__", *command, f"--episodes={EPISODES}", *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def start_sampling(*flags, **settings):
    return start_evaluation("--explore", "--json", *flags, **settings)


def report_of(evaluation):
    output, errors = evaluation.communicate(timeout=PATIENCE_SECONDS)
    assert evaluation.returncode == 0, errors
    return json.loads(output)


def begun_on_workers(log):
    entries = [line.split() for line in log.read_text().splitlines()]
    return [(node, int(seed)) for node, seed in entries if node != "head"]


@pytest.fixture(scope="module")
def in_process(witness):
    report = report_of(start_sampling(log="in_process"))
    assert len({episode["return"] for episode in report["episodes"]}) > 5
    return report


def test_two_workers_give_the_same_report(witness, in_process):
    assert report_of(start_sampling(f"--address={ADDRESS}", log="whole")) == in_process
    begun = begun_on_workers(witness / "whole")
    assert len(begun) == EPISODES and {node for node, _ in begun} == {"first", "second"}


@pytest.mark.parametrize(
    ("pretence", "cause"),
    [
        ("import ray; ray.__version__ = '2.0.0'", r"Ray: 2\.0\.0.*the cluster's Python and Ray"),
        (
            "import ray; ray._private.utils.compute_version_info = lambda: (ray.__version__, '3.99.0')",
            r"3\.99.*the cluster's Python and Ray",
        ),
        ("import os; del os.environ['RAY_AUTH_TOKEN']", "ray get-auth-token"),
    ],
    ids=["ray", "python", "token"],
)
def test_what_keeps_a_driver_out_is_named(witness, pretence, cause):
    evaluation = start_evaluation(f"--address={ADDRESS}", first=pretence, log="refused")
    _, errors = evaluation.communicate(timeout=PATIENCE_SECONDS)
    assert evaluation.returncode == 2 and "Traceback" not in errors, errors
    assert re.search(cause, errors, re.DOTALL), errors


def test_a_killed_worker_costs_only_its_unfinished_episode(witness, in_process):
    """Last, as it leaves the cluster a worker short."""
    evaluation = start_sampling(f"--address={ADDRESS}", log="broken", stall_on="second")
    wait_until(lambda: (witness / "stalled").exists() or evaluation.poll() is not None)
    docker("kill", f"{NAME}-second")
    assert report_of(evaluation) == {**in_process, "env_config_keys": ["log", "stall_on"]}
    begun = begun_on_workers(witness / "broken")
    *finished, unfinished = (seed for node, seed in begun if node == "second")
    repeated = [seed for seed, count in collections.Counter(seed for _, seed in begun).items() if count > 1]
    assert len(finished) == 2 and repeated == [unfinished]
