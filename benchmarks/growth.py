"""Time and memory at ten times the size. Each has a fresh process, which a tiny input has warmed."""

from __future__ import annotations

import multiprocessing
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import rayvive
from benchmarks.inputs import CARTPOLE, HINTS, OBSERVATIONS, Crowd, write_trial
from benchmarks.table import Call, Figure, Row, fastest, show
from rayvive.real_ray.projects.plan import Options, plan_project

_LEAST_BYTES = 2**20  # a smaller rise is noise


def episodes(count: int, folder: Path) -> Call:
    return partial(rayvive.evaluate, rayvive.load(CARTPOLE), "CartPole-v1", count)


def agents(count: int, folder: Path) -> Call:
    return partial(rayvive.evaluate, rayvive.load(CARTPOLE), Crowd, 1, env_config={"agents": count})


def rows(count: int, folder: Path) -> Call:
    return partial(rayvive.load(CARTPOLE).policy().step_batch, np.ones((count, 4), np.float32))


def policies(count: int, folder: Path) -> Call:
    return partial(_first_actions, write_trial(folder, "tf", 0.3, count))


def megabytes(count: int, folder: Path) -> Call:
    return partial(_first_actions, write_trial(folder, "torch", count))


def converted_megabytes(count: int, folder: Path) -> Call:
    file = write_trial(folder, "tf", count)
    return lambda: rayvive.load(file, **HINTS).save(folder.with_suffix(".converted"))


def requirements(count: int, folder: Path) -> Call:
    """The names are those of the pure-Python packages here that need no others."""
    names = sorted(
        each.name
        for each in metadata.distributions()
        if "-none-any" in (each.read_text("WHEEL") or "")
        and all("extra ==" in needed for needed in each.requires or ())
    )
    assert len(names) >= count, "There are too few. Install rayvive[all]."
    folder.mkdir()
    (folder / "requirements.txt").write_text("\n".join(["ray[rllib]==2.5.1", "torch", *names[:count]]))
    return partial(plan_project, folder, Options())


def _first_actions(file: Path) -> list[Any]:
    agent = rayvive.load(file, **HINTS)
    return [agent.policy(name).step(np.zeros(OBSERVATIONS)) for name in agent.policy_ids]


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(prepare: Callable[[int, Path], Call], count: int) -> tuple[float, float]:
    """The seconds, and the rise of the peak resident set."""
    warnings.simplefilter("ignore", rayvive.RayviveWarning)
    with tempfile.TemporaryDirectory() as scratch:
        prepare(1, Path(scratch, "tiny"))()
        call = prepare(count, Path(scratch, "input"))
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts anew
        resident = _status_bytes("VmRSS")
        call()
        added = _status_bytes("VmHWM") - resident
        return fastest({"call": call}, rounds=3)["call"], max(added, _LEAST_BYTES)


def growth_rows(pool: Any) -> Iterator[Row]:
    for interface, prepare, count, what in (
        ("`evaluate`", episodes, 20, "episodes"),
        ("`evaluate`", agents, 100, "agents"),
        ("`step_batch`", rows, 1000, "rows"),
        ("`load` and a step", policies, 10, "policies"),
        ("`load` and a step", megabytes, 40, "MB"),
        ("`load` and `save`", converted_megabytes, 40, "MB"),
        ("Planning a project", requirements, 6, "requirements"),
    ):
        small, large = (pool.apply(measure, (prepare, size)) for size in (count, 10 * count))
        time, memory = (Figure(b / a, b) for a, b in zip(small, large, strict=True))
        inputs = f"{10 * count:,} {what}"
        yield Row(interface, "Time over that of a tenth", inputs, [time])
        yield Row(interface, "Memory over that of a tenth", inputs, [memory], unit="bytes")


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as workers:
        show(growth_rows(workers))
