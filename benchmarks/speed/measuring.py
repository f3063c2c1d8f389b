"""Starting the workers on one core, and timing them in turns."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.speed.subjects import ROOT, Subject
from rayvive.real_ray.verify import load_case_agent, read_case

Samples = dict[str, list[float]]

_BLOCK_SECONDS = 0.06
_ANSWERS = json.dumps({"tensorflow_version": 2})
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_ENVIRONMENT = {**os.environ, **_ONE_THREAD, "RAY_USAGE_STATS_ENABLED": "0", "PYTHONDONTWRITEBYTECODE": ""}


class Worker:
    def __init__(self, process: subprocess.Popen[str], log: Any) -> None:
        self._process, self._log = process, log

    def answer(self) -> Any:
        for line in self._process.stdout or ():
            if line.startswith("reply "):
                return json.loads(line.removeprefix("reply "))
        self._log.seek(0)
        raise SystemExit(f"A worker ended early:\n{self._log.read()[-3000:]}")

    def time(self, call: str) -> float:
        print(json.dumps([call, _BLOCK_SECONDS]), file=self._process.stdin, flush=True)
        return float(self.answer())


@contextmanager
def _started(*command: object, cores: int = 1) -> Iterator[Worker]:
    pinned = ",".join(map(str, sorted(os.sched_getaffinity(0))[-cores:]))
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            [sys.executable, "-m", "rayvive.isolation", "taskset", "-c", pinned, *map(str, command)],
            cwd=ROOT,
            env=_ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        try:
            yield Worker(process, log)
        finally:
            process.communicate()


def measure(subject: Subject, base_python: Path, old_python: Path, rounds: int, starts: int) -> Samples:
    """Seconds or bytes for each peer and measure, one entry for each round."""
    case = read_case(subject.case)
    (recording,) = case.recordings.values()
    spaces = {
        "observation_space": str(recording.observation_space),
        "action_space": str(recording.action_space),
    }
    job = json.dumps({**subject.job(), "hints": {}})
    with_hints = json.dumps({**subject.job(), "hints": spaces})
    ours = [base_python, "-m", "benchmarks.speed.rayvive_worker"]
    old_ray = [old_python, Path(__file__).with_name("old_stack") / "ray085_worker.py"]
    samples: Samples = defaultdict(list)

    with tempfile.TemporaryDirectory() as converted, ExitStack() as running:
        load_case_agent(case).save(converted)
        starters = {"ray": [*old_ray, "start", job], "converted": [*ours, "start", job, converted]}
        if case.model_file is None:  # a model file is traced on TensorFlow, which is what converting saves
            starters["checkpoint"] = [*ours, "start", with_hints, case.agent_path]
        for command in starters.values():  # untimed, so that every peer has its bytecode and warm files
            with _started(*command) as worker:
                worker.answer()
        for _ in range(starts):
            for peer, command in starters.items():
                began = time.perf_counter()
                with _started(*command) as worker:
                    samples[f"{peer} memory"].append(worker.answer())
                    samples[f"{peer} start"].append(time.perf_counter() - began)

        servers = {
            "ray": [*old_ray, "serve", job],
            "rayvive": [*ours, "serve", job, converted],
            "shim": [sys.executable, "-m", "rayvive", "run", "--config", _ANSWERS, old_ray[1], "serve", job],
            "rllib": [sys.executable, "-m", "benchmarks.speed.rllib_worker", job],
        }
        workers = {peer: running.enter_context(_started(*command)) for peer, command in servers.items()}
        workers["wide"] = running.enter_context(_started(*servers["rayvive"], cores=2))
        for worker in workers.values():
            worker.answer()
        turns = ["ray step", "rayvive act", "rayvive step", "rayvive bare", "rayvive bare with value"]
        turns += ["rllib step"]
        turns += [
            f"{peer} compute_{call}" for call in ("action", "single_action") for peer in ("ray", "shim")
        ]
        turns += ["wide batch 256", "wide two threads"]
        turns += [f"{peer} batch {size}" for size in (32, 256) for peer in ("ray", "rayvive")]
        for _ in range(rounds):
            for turn in turns:
                peer, call = turn.split(" ", 1)
                # Linux takes some tenths of a second to move a woken thread to the idle core.
                times = [workers[peer].time(call) for _ in range(10 if call == "two threads" else 1)]
                samples[turn].append(times[-1])
    return dict(samples)
