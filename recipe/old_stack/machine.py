"""What this machine or container can give a build. Bazel 3 sees only the host's memory, never a limit.

usage: machine.py plan PINS     prints memory in MB, jobs, and the JVM's heap in MB
       machine.py fewer JOBS    prints the number of jobs to try next, if there is one
       machine.py kills         prints how often the kernel has killed for memory here, if it tells
       machine.py emulated      succeeds under QEMU or Rosetta
"""

from __future__ import annotations

import math
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any, Iterator

from pins import read_pins

RETRY_JOBS = (8, 4, 2, 1)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's group and those above it, in cgroup v1 and v2. A container may see only the top."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top = root / "sys/fs/cgroup" / (controller if controllers else "")
            parts = [part for part in group.split("/") if part not in ("", "..")]
            for depth in range(len(parts), -1, -1):
                yield top.joinpath(*parts[:depth])


def memory_mb(root: Path) -> int:
    limits = [int(kb) * 1024 for kb in re.findall(r"MemTotal:\s*(\d+)", _read(root / "proc/meminfo"))]
    for group in _control_groups(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            limits += map(int, re.findall(r"^\d+", _read(group / name)))
    return min(limits) >> 20


def cpu_count(root: Path, allowed: int) -> int:
    counts = [allowed]
    for group in _control_groups(root, "cpu"):
        text = _read(group / "cpu.max") or _read(group / "cpu.cfs_quota_us") + _read(
            group / "cpu.cfs_period_us"
        )
        quota = re.match(r"(\d+)\s+(\d+)", text)
        if quota:
            counts.append(math.ceil(int(quota[1]) / int(quota[2])))
    return min(counts)


def plan(memory: int, cpus: int, needs: dict[str, Any]) -> tuple[int, int]:
    """Jobs, and the JVM's heap in MB."""
    jobs = max(1, min(cpus, (memory - needs["reserved_mb"]) // needs["per_job_mb"]))
    least_heap, most_heap = needs["heap_mb"]
    return jobs, max(least_heap, min(most_heap, memory // 4))


def fewer_jobs(jobs: int) -> int | None:
    return next((fewer for fewer in RETRY_JOBS if fewer < jobs), None)


def kills_for_memory(root: Path) -> int | None:
    for group in _control_groups(root, "memory"):
        events = _read(group / "memory.events") + _read(group / "memory.oom_control")
        count = re.search(r"^oom_kill (\d+)", events, re.MULTILINE)
        if count:
            return int(count[1])
    return None


def is_emulated(root: Path, machine: str) -> bool:
    """An emulator changes what uname says, but not what the kernel writes in /proc."""
    kernel = _read(root / "proc/sys/kernel/arch").strip()
    if kernel:
        return kernel != machine
    signs = {"aarch64": "^vendor_id", "x86_64": "^CPU implementer|VirtualApple"}
    return machine in signs and bool(re.search(signs[machine], _read(root / "proc/cpuinfo"), re.MULTILINE))


def main(question: str, argument: str = "") -> None:
    root = Path("/")
    if question == "plan":
        memory = memory_mb(root)
        cpus = cpu_count(root, len(os.sched_getaffinity(0)))
        print(memory, *plan(memory, cpus, read_pins(argument)["machine"]))
    elif question == "emulated":
        sys.exit(0 if is_emulated(root, platform.machine()) else 1)
    else:
        answer = fewer_jobs(int(argument)) if question == "fewer" else kills_for_memory(root)
        print("" if answer is None else answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
