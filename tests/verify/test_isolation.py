import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.needs_tool("unshare")

CONNECTS_TO_ITSELF = """
import socket, sys
server = socket.create_server((socket.gethostname(), 0))
socket.create_connection(server.getsockname())
print(*(line.split(":")[0].strip() for line in open("/proc/net/route").readlines()[1:]), sep="", end="")
print(server.getsockname()[0])
sys.exit(7)
"""


def run_isolated(*command):
    return subprocess.run(
        [sys.executable, "-m", "rayvive.isolation", *command], capture_output=True, text=True
    )


def test_a_command_has_loopback_and_no_route_and_keeps_its_status():
    result = run_isolated(sys.executable, "-c", CONNECTS_TO_ITSELF)
    assert (result.stdout, result.returncode) == ("127.0.0.1\n", 7)


def test_a_missing_program_is_named():
    result = run_isolated("no-such-program")
    assert (result.returncode, result.stderr.split(":")[0]) == (127, "no-such-program")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_stopping_it_ends_all_that_the_command_started(stop):
    command = ["sh", "-c", "setsid sleep 60 & echo started; wait"]
    running = subprocess.Popen([sys.executable, "-m", "rayvive.isolation", *command], stdout=subprocess.PIPE)
    assert running.stdout.readline() == b"started\n"
    running.send_signal(stop)
    running.communicate(timeout=30)  # the pipe stays open while any of them lives
    assert running.returncode == -stop
