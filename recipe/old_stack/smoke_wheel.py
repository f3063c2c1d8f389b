"""Runs an installed wheel: the import, a task, an actor, an async actor and a large array.

usage: smoke_wheel.py [PACKAGE]      ray by default
"""

from __future__ import annotations

import asyncio
import faulthandler
import importlib
import os
import platform
import resource
import sys
import uuid
from typing import Any

import numpy as np

PATIENCE_SECONDS = 300
MB = 1 << 20
MOST_OPEN_FILES = 65536


def expect(what: str, got: object, wanted: object) -> None:
    if got != wanted:
        sys.exit(f"error: smoke test: {what} gave {got!r}, not {wanted!r}. Do not use this wheel.")
    print(f"ok  {what}", flush=True)


def exercise(ray: Any) -> None:
    @ray.remote
    def total(numbers: Any) -> int:
        return int(np.sum(numbers))

    @ray.remote
    class Counter:
        def __init__(self) -> None:
            self.count = 0

        def add(self, amount: int) -> int:
            self.count += amount
            return self.count

    # Its calls run on Boost fibers, whose assembly is what the aarch64 fix selects.
    @ray.remote
    class Gate:
        def __init__(self) -> None:
            self.is_open = False

        async def wait(self) -> str:
            while not self.is_open:
                await asyncio.sleep(0.01)
            return "through"

        async def open(self) -> str:
            self.is_open = True
            return "opened"

    expect("a task", ray.get(total.remote([1, 2, 3])), 6)

    counter = Counter.remote()  # type: ignore[attr-defined]
    expect("an actor", ray.get([counter.add.remote(2), counter.add.remote(3)]), [2, 5])

    gate = Gate.remote()  # type: ignore[attr-defined]
    expect("an async actor", ray.get([gate.wait.remote(), gate.open.remote()]), ["through", "opened"])

    array = np.arange(64 * MB // 8, dtype=np.int64)
    stored = ray.put(array)
    results = np.array_equal(ray.get(stored), array), ray.get(total.remote(stored))
    expect("a large array", results, (True, int(array.sum())))


def main(package: str = "ray") -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # A worker that crashes is restarted for ever, so a broken wheel hangs rather than fails.
    faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)
    # Ray asks Redis for as many clients as it may open files, and Docker can allow more than Redis takes.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft, MOST_OPEN_FILES), hard))
    ray = importlib.import_module(package)
    print(f"ok  import {package} {ray.__version__} ({ray.__commit__}) on {platform.machine()}", flush=True)
    ray.init(
        num_cpus=2,
        memory=300 * MB,
        object_store_memory=200 * MB,
        redis_max_memory=50 * MB,
        redis_password=uuid.uuid4().hex,
        include_webui=False,
    )
    try:
        exercise(ray)
    finally:
        ray.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
