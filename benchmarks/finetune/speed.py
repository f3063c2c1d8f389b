"""The speed of training on, for other kinds of agent than the one of the learning curves."""

from __future__ import annotations

import shlex
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import rayvive
from benchmarks.finetune import learning
from benchmarks.table import Figure, Row

SCRIPT = learning.HERE / "old_stack" / "subjects.py"
SUBJECTS = ("default PPO", "continuous actions", "multi-agent", "convolutional LSTM")
ITERATIONS = 5


def rows(old_python: Path, turns: int) -> Iterator[Row]:
    for name in SUBJECTS:
        speeds = [_turn(old_python, name) for _ in range(turns)]
        yield row(name, *map(statistics.median, zip(*speeds, strict=True)))


def row(agent: str, theirs: float, ours: float) -> Row:
    return Row(
        "`finetune`",
        "Speed over Ray 0.8.5's",
        agent,
        [Figure(ours / theirs, ours)],
        2,
        True,
        "steps a second",
    )


def _turn(old_python: Path, name: str) -> tuple[float, float]:
    """Each side trains on from the old Ray's first iteration, and leaves its own first one out."""
    with tempfile.TemporaryDirectory() as folder:
        command = [str(SCRIPT), name, str(ITERATIONS), folder]
        theirs = learning.run_on_old_ray(old_python, *command)
        agent = rayvive.load(folder, script=shlex.join(command))
        rows, seconds = learning.timed_finetune(agent, ITERATIONS + 1, seed=0)
    steps = rows[-1]["timesteps_total"] - rows[0]["timesteps_total"]
    return statistics.harmonic_mean(theirs), steps / sum(seconds[1:])
