"""Measure rayvive beside Ray 0.8.5, today's RLlib and bare onnxruntime.

Needs x86-64 Linux, uv and `rayvive[rllib,tensorflow,plot]`.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.speed.measuring import measure
from benchmarks.speed.reporting import draw_chart, rows
from benchmarks.speed.subjects import ROOT, SUBJECTS
from benchmarks.table import show
from rayvive.real_ray.stacks import cached_stack


def install_base(stacks: Path) -> Path:
    """rayvive is measured as its users install it, with no extras."""
    python = stacks / "rayvive" / "bin" / "python"
    subprocess.check_call(["uv", "venv", "-q", "--allow-existing", "-p", sys.executable, stacks / "rayvive"])
    subprocess.check_call(["uv", "pip", "install", "-q", "-p", python, "--editable", ROOT])
    return python


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--stacks", type=Path, default=ROOT / "build" / "stacks", help="for the base install")
    parser.add_argument("--rounds", type=int, default=15, help="turns that each peer gets at each call")
    parser.add_argument("--starts", type=int, default=3, help="times that each peer is started")
    parser.add_argument("--chart", type=Path, default=ROOT / "docs" / "speed.png", help="the image to draw")
    arguments = parser.parse_args()

    old_python, base_python = (
        cached_stack("0.8.5", "tf", "original"),
        install_base(arguments.stacks),
    )
    results = []
    for subject in SUBJECTS:
        print(f"Measuring {subject.label}", file=sys.stderr)
        samples = measure(subject, base_python, old_python, arguments.rounds, arguments.starts)
        results.append((subject, samples))
    show(rows(results))
    draw_chart(results, arguments.chart)


main()
