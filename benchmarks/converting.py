"""The peak memory of `rayvive convert`, as a multiple of the weights: python -m benchmarks.converting

It is the whole process's peak resident set, Python and its libraries included. Exits 1 above the target.
"""

from __future__ import annotations

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.loading import SPACES, write_trial

MEGABYTES = 200
MOST_MEMORY_PER_BYTE = 2.5


def peak_of_convert(trial: Path, output: Path) -> int:
    hints = [f"--{name.replace('_', '-')}={space}" for name, space in SPACES.items()]
    command = [sys.executable, "-m", "rayvive", "convert", trial, "-o", output, "--release=0.8.5", *hints]
    with subprocess.Popen([*command, "--algorithm=PPO"], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("convert failed.")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> int:
    ratios = []
    # Written by another process, since a child's peak starts from its parent's.
    with tempfile.TemporaryDirectory() as scratch, multiprocessing.get_context("spawn").Pool(1) as pool:
        for framework in ("tf", "torch"):
            size = pool.apply(write_trial, (trial := Path(scratch, framework), framework, MEGABYTES))
            peak = peak_of_convert(trial, Path(scratch, f"{framework}-converted"))
            ratios.append(peak / size)
            print(
                f"{framework}: {peak / 1e6:.0f} MB for {size / 1e6:.0f} MB of weights, {ratios[-1]:.2f} times"
            )
    return int(max(ratios) > MOST_MEMORY_PER_BYTE)


if __name__ == "__main__":
    sys.exit(main())
