"""`rayvive serve` beside Ray Serve with today's RLlib. Needs Linux, two cores and `ray[serve]`.

Each server has one core and the clients the other.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from benchmarks.speed.subjects import SUBJECTS, Subject
from benchmarks.table import Figure, Row
from rayvive.real_ray.verify.case import read_case
from rayvive.real_ray.verify.replay import load_case_agent

CLIENTS = 32
PORT = 8000
CORES = sorted(os.sched_getaffinity(0))


def run_ray_serve(job: dict[str, Any]) -> None:
    """The peer, as Ray's manual sets it up: one deployment that holds the module."""
    import ray
    from ray import serve

    @serve.deployment(max_ongoing_requests=CLIENTS, logging_config={"enable_access_log": False})
    class Agent:
        def __init__(self) -> None:
            from benchmarks.speed.rllib_worker import make_step

            self.step = make_step(job)

        async def __call__(self, request: Any) -> dict[str, Any]:
            body = await request.json()
            action, state = self.step(np.asarray(body["obs"], np.float32), body["state"])
            return {"action": int(action), "state": [member.tolist() for member in state]}

    ray.init(num_cpus=1, include_dashboard=False, log_to_driver=False)
    serve.start(http_options={"port": PORT})
    serve.run(Agent.bind(), route_prefix="/act")
    print("Serving at", file=sys.stderr, flush=True)
    try:
        time.sleep(3600)
    finally:
        ray.shutdown()


@contextmanager
def server(*arguments: str) -> Iterator[int]:
    """Start `python -m ARGUMENTS` on the server's core, and yield its process id once it serves."""
    command = ["taskset", "-c", str(CORES[-1]), sys.executable, "-m", *arguments]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, env=environment, stderr=log) as process,
    ):
        while "Serving at" not in (said := Path(log.name).read_text()):
            if process.poll() is not None:
                raise SystemExit(f"{arguments[0]} did not start:\n{said[-3000:]}")
            time.sleep(0.1)
        try:
            yield process.pid
        finally:
            process.terminate()


async def read_reply(reader: asyncio.StreamReader) -> Any:
    """An HTTP library would be slower than the server that is measured."""
    head = await reader.readuntil(b"\r\n\r\n")
    if length := re.search(rb"(?i)content-length: (\d+)", head):
        body = await reader.readexactly(int(length[1]))
    else:
        body = (await reader.readuntil(b"\r\n0\r\n\r\n")).split(b"\r\n")[1]
    if b" 200 " not in head[:15]:
        raise SystemExit(f"A request failed: {head!r} {body!r}")
    return orjson.loads(body)


async def play(subject: Subject, seconds: float, checks_actions: bool) -> float:
    """Replay the recording from every client, over and over, and return the requests a second."""
    (recording,) = read_case(subject.case).recordings.values()
    steps = [
        (orjson.Fragment(orjson.dumps(recording.obs(t).tolist())), recording.action(t))
        for t in range(recording.steps)
    ]
    began = time.perf_counter()

    async def client() -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", PORT)
        count, state = 0, None
        for obs, action in cycle(steps):
            if time.perf_counter() > began + seconds:
                break
            body = orjson.dumps({"obs": obs, "state": state if count % len(steps) else None})
            writer.write(
                b"POST /act HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
            )
            reply = await read_reply(reader)
            if checks_actions and reply["action"] != action:
                raise SystemExit(f"The action is {reply['action']}, where Ray took {action}.")
            count, state = count + 1, reply["state"]
        writer.close()
        return count

    counts = await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return sum(counts) / (time.perf_counter() - began)


def resident_mib(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def compare(subject: Subject, seconds: float) -> Figure:
    with tempfile.TemporaryDirectory() as converted:
        load_case_agent(read_case(subject.case)).save(converted)
        with server("rayvive", "serve", converted, f"--port={PORT}") as pid:
            asyncio.run(play(subject, 2, checks_actions=True))
            before = resident_mib(pid)
            ours = asyncio.run(play(subject, seconds, checks_actions=True))
            after = resident_mib(pid)
    with server("benchmarks.serve", "--peer", json.dumps(subject.job())):
        asyncio.run(play(subject, 2, checks_actions=False))
        theirs = asyncio.run(play(subject, min(seconds, 10), checks_actions=False))
    print(f"{subject.label}: {ours * seconds:,.0f} right actions; {before:.0f} MiB, then {after:.0f}.")
    return Figure(ours / theirs, ours)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serve", description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="how long the clients play")
    parser.add_argument("--peer", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        return run_ray_serve(arguments.peer)
    os.sched_setaffinity(0, {CORES[0]})
    figures = [compare(subject, arguments.seconds) for subject in (SUBJECTS[0], SUBJECTS[-1])]
    print(Row("`serve`", "Speed over Ray Serve's", "2 agents", figures, 2, is_gain=True, unit="a second"))
    return None


if __name__ == "__main__":
    main()
