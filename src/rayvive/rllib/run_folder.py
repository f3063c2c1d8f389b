"""The output folder of `finetune`: its checkpoint, progress table, learning curve and TensorBoard events."""

from __future__ import annotations

import csv
import fcntl
import io
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from tensorboardX import SummaryWriter

from rayvive.errors import RayviveError
from rayvive.outputs import SCRATCH_PREFIX, anything, check_writable, staged, write_whole

Row = dict[str, float]

ITERATION, STEPS, RETURN = "training_iteration", "timesteps_total", "episode_return_mean"
_STATE = "finetune.json"
_FORMAT = "rayvive finetune"
_CHECKPOINT = re.compile(r"checkpoint_(\d{6,})")


class RunFolder:
    """The folder of one run, which may have been begun earlier. Nothing is written before `open`.

    Args:
        path: A new or empty folder, or that of an earlier run.

    Attributes:
        iteration: That of the latest checkpoint, or None if there is none.
        before: The returns of the episodes that were played before any training.
        rows: The metrics of each iteration.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.iteration: int | None = None
        self.before: list[float] = []
        self.rows: list[Row] = []
        self._run: dict[str, Any] | None = None
        if not (path / _STATE).is_file():
            check_writable(path, is_folder=True)
            return
        try:
            state = json.loads((path / _STATE).read_bytes())
            self._run, self.before, rows = dict(state["run"]), list(state["before"]), state["rows"]
            self.iteration = max(self._checkpoints(), default=None)
            self.rows = [row for row in rows if row[ITERATION] <= (self.iteration or 0)]
        except (ValueError, KeyError, TypeError) as error:
            raise RayviveError(
                f"{path / _STATE}: it is damaged, so that run cannot resume. Choose a new folder."
            ) from error

    def _checkpoints(self) -> dict[int, Path]:
        matches = ((_CHECKPOINT.fullmatch(entry.name), entry) for entry in self.path.iterdir())
        return {int(match[1]): entry for match, entry in matches if match}

    def checkpoint(self, iteration: int) -> Path:
        """Return the absolute path of an iteration's checkpoint, as RLlib needs it."""
        return self.path.resolve() / f"checkpoint_{iteration:06}"

    def check_run(self, run: Mapping[str, Any]) -> None:
        """Refuse to resume a run that began with another agent or other settings."""
        run, earlier = json.loads(json.dumps(run, default=str)), self._run
        if earlier and (differing := [name for name in run if run[name] != earlier.get(name)]):
            raise RayviveError(
                f"{self.path}: it holds a run that differs in its {' and '.join(differing)}. Repeat that "
                "run's command to resume it, or choose a new folder."
            )
        self._run = run

    @contextmanager
    def open(self) -> Iterator[Callable[[Row], None]]:
        """Lock the folder, and yield a function that records one iteration's metrics."""
        self.path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise RayviveError(f"{self.path}: another run is writing there. Wait for its end.") from error
            for leftover in self.path.glob(f"{SCRATCH_PREFIX}*"):
                shutil.rmtree(leftover, ignore_errors=True)
            self._write_tables()
            # TensorBoard hides what an earlier run logged after its last checkpoint.
            first_step = int(self.rows[-1][STEPS]) + 1 if self.rows else None
            with closing(
                SummaryWriter(str(self.path.resolve()), purge_step=first_step, flush_secs=10)
            ) as events:

                def record(row: Row) -> None:
                    self.rows.append(row)
                    for name, value in row.items():
                        events.add_scalar(name, value, int(row[STEPS]))

                yield record
        finally:
            os.close(descriptor)

    def save(self, iteration: int, write_checkpoint: Callable[[Path], object]) -> None:
        """Write the tables and a checkpoint, and only then remove the earlier checkpoint."""
        self._write_tables()
        with staged(self.checkpoint(iteration), is_folder=True) as folder:
            write_checkpoint(folder)
        self.iteration = iteration
        for number, earlier in self._checkpoints().items():
            if number < iteration:
                shutil.rmtree(earlier)

    def _write_tables(self) -> None:
        state = {"format": _FORMAT, "format_version": 1, "run": self._run, "before": self.before}
        write_whole(self.path / _STATE, json.dumps({**state, "rows": self.rows}), anything)
        table = io.StringIO()
        writer = csv.DictWriter(table, list({name: None for row in self.rows for name in row}))
        writer.writeheader()
        writer.writerows(self.rows)
        write_whole(self.path / "progress.csv", table.getvalue(), anything)

    def draw_curve(self) -> None:
        """Draw the mean return over the steps, beside the return from before the training."""
        figure = Figure(figsize=(7, 3.6), dpi=120, layout="constrained")
        axes, rows = figure.subplots(), [row for row in self.rows if RETURN in row]
        axes.plot([row[STEPS] for row in rows], [row[RETURN] for row in rows], ".-", label="in training")
        if self.before:
            axes.axhline(sum(self.before) / len(self.before), color="0.3", linestyle="--", label="before")
        axes.set(xlabel="environment steps", ylabel="mean return")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
        with staged(self.path / "curve.png", anything) as file:
            figure.savefig(file, format="png")
