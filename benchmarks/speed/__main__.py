"""Measure rayvive beside Ray 0.8.5, today's RLlib and bare onnxruntime.

Needs x86-64 Linux, uv and `rayvive[rllib,tensorflow,plot]`.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.speed.measuring import measure
from benchmarks.speed.reporting import draw_chart, table
from benchmarks.speed.subjects import ROOT, SUBJECTS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--stacks", type=Path, default=ROOT / "build" / "stacks", help="where Ray 0.8.5 goes")
    parser.add_argument("--rounds", type=int, default=31, help="turns that each peer gets at each call")
    parser.add_argument("--starts", type=int, default=3, help="times that each peer is started")
    parser.add_argument("--chart", type=Path, help="the image to draw")
    arguments = parser.parse_args()

    make_stack = [sys.executable, ROOT / "tools" / "recording" / "make_stack.py", "0.8.5", arguments.stacks]
    old_python = Path(subprocess.check_output(make_stack, text=True).strip()) / "bin" / "python"
    results = []
    for subject in SUBJECTS:
        print(f"Measuring {subject.label}", file=sys.stderr)
        results.append((subject, measure(subject, old_python, arguments.rounds, arguments.starts)))
    print(table(results))
    if arguments.chart:
        draw_chart(results, arguments.chart)


main()
