"""Tune's ways to find a checkpoint. All is read from the trials' folders, which may have moved since."""

from __future__ import annotations

import csv
import json
import math
import os
import re
import shutil
import statistics
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from rayvive.checkpoint import download, is_uri, local_copy
from rayvive.compat.unsupported import reject_arguments
from rayvive.errors import RayviveError, import_extra
from rayvive.stubs import active_release

ITERATION = "training_iteration"
_LOGS = ("result.json", "progress.csv")
_ROWS_OF_SCOPE = {"last": 1, "last-5-avg": 5, "last-10-avg": 10, "avg": 0}

Row = dict[str, Any]


class Checkpoint(os.PathLike[str]):
    """Where a checkpoint is: a path, a URI, or a path in a pyarrow filesystem."""

    def __init__(self, path: Any = None, filesystem: Any = None, *, local_path: Any = None) -> None:
        text: str = os.fspath(path or local_path)
        self.filesystem = filesystem
        self._is_local = filesystem is None and not is_uri(text.removeprefix("file://"))
        self.path = os.path.expanduser(text.removeprefix("file://")) if self._is_local else text
        self.local_path = self._local_path = self.path
        self.value = self.dir_or_data = self.path  # as a trial's own record of it had the path
        self.uri = Path(self.path).absolute().as_uri() if self._is_local else text

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"Checkpoint(local_path={self.path})"

    @classmethod
    def from_directory(cls, path: Any) -> Self:
        return cls(path, getattr(path, "filesystem", None))

    from_uri = from_checkpoint = from_directory

    @contextmanager
    def as_directory(self) -> Iterator[str]:
        with local_copy(self.path, self.filesystem) as local:
            folder = local if local.is_dir() else local.parent
            for file in () if self._is_local else folder.rglob("*"):
                download(file)
            yield os.fspath(folder)

    def to_directory(self, path: Any = None) -> str:
        with self.as_directory() as folder:
            if path is None and self._is_local:
                return folder
            return os.fspath(shutil.copytree(folder, path or tempfile.mkdtemp(), dirs_exist_ok=True))


class Trial:
    """Also the `Result` of Ray 2."""

    error = None

    def __init__(self, path: Any) -> None:
        self.path = self.logdir = self.local_path = os.path.expanduser(path)
        self.log_dir = Path(self.path)

    @classmethod
    def from_path(cls, path: Any, storage_filesystem: Any = None) -> Self:
        reject_arguments("Result.from_path()", {"storage_filesystem": storage_filesystem})
        return cls(path)

    def __repr__(self) -> str:
        return self.log_dir.name

    @cached_property
    def results(self) -> list[Row]:
        """A line that a crash cut short is left out."""
        lines, table = (self.log_dir / name for name in _LOGS)
        results = []
        for line in lines.read_text().splitlines() if lines.is_file() else ():
            with suppress(ValueError):
                results.append(json.loads(line))
        if results or not table.is_file():
            return results
        with table.open(newline="") as file:
            return [{key: _parsed(text) for key, text in row.items()} for row in csv.DictReader(file)]

    @cached_property
    def rows(self) -> list[Row]:
        return [
            _flat({key: value for key, value in result.items() if key != "config"}) for result in self.results
        ]

    @property
    def last_result(self) -> Row:
        return self.results[-1] if self.results else {}

    metrics = last_result

    @property
    def trial_id(self) -> Any:
        return self.last_result.get("trial_id")

    @cached_property
    def config(self) -> Any:
        file = self.log_dir / "params.json"
        return json.loads(file.read_bytes()) if file.is_file() else self.last_result.get("config")

    @property
    def metrics_dataframe(self) -> Any:
        return _frame(self.rows)

    @property
    def best_checkpoints(self) -> list[tuple[Checkpoint, Row]]:
        """Every checkpoint, oldest first, with the result that was logged for it."""
        # From Ray 2.7 the folders are counted, and a result names its own.
        is_named = any(row.get("checkpoint_dir_name") for row in self.rows)
        rows = {row.get("checkpoint_dir_name" if is_named else ITERATION): row for row in self.rows}
        found = []
        for folder in self.log_dir.glob("checkpoint_*"):
            if match := re.fullmatch(r"checkpoint_(\d+)", folder.name):
                row = rows.get(folder.name if is_named else int(match[1]), {ITERATION: int(match[1])})
                file = folder / f"checkpoint-{int(match[1])}"
                is_file = file.is_file() and not active_release.script().has_config_classes
                found.append((int(match[1]), Checkpoint(file if is_file else folder), row))
        return [(checkpoint, row) for _, checkpoint, row in sorted(found, key=lambda each: each[0])]

    @property
    def checkpoint(self) -> Checkpoint | None:
        return next((checkpoint for checkpoint, _ in reversed(self.best_checkpoints)), None)

    def get_best_checkpoint(self, metric: str, mode: str) -> Any:
        return _best({checkpoint: row.get(metric) for checkpoint, row in self.best_checkpoints}, mode)

    def score(self, metric: str, mode: str, scope: str) -> Any:
        values = [row[metric] for row in self.rows if metric in row]
        if scope == "all":
            return _best({value: value for value in values}, mode)
        if scope not in _ROWS_OF_SCOPE:
            raise ValueError(f"scope is {scope!r}. Choose all, or one of {list(_ROWS_OF_SCOPE)}.")
        recent = [math.nan if value is None else value for value in values[-_ROWS_OF_SCOPE[scope] :]]
        return statistics.fmean(recent) if recent else None


class ExperimentAnalysis:
    """The trials in an experiment's folder, which must be on this machine."""

    def __init__(
        self,
        experiment_checkpoint_path: Any,
        trials: Any = None,
        default_metric: str | None = None,
        default_mode: str | None = None,
        **kwargs: Any,
    ) -> None:
        reject_arguments("ExperimentAnalysis()", {"trials": trials, **kwargs}, harmless=("sync_config",))
        path = Path(os.path.expanduser(experiment_checkpoint_path))
        self.experiment_path = str(path.parent if path.is_file() else path)
        self.default_metric, self.default_mode = default_metric, default_mode
        folders = {log.parent for name in _LOGS for log in Path(self.experiment_path).rglob(name)}
        self.trials = [Trial(folder) for folder in sorted(folders)]
        if not self.trials:
            raise RayviveError(
                f"{path} holds no trial: no folder in it has a {' or '.join(_LOGS)}. Name an experiment's "
                "folder, or pass restore() a checkpoint's path."
            )

    def _ranking(self, metric: str | None, mode: str | None) -> tuple[str, str]:
        metric = metric or self.default_metric
        mode = (
            mode or self.default_mode or (None if active_release.script().analysis_ranks_by_last else "max")
        )
        if not metric or mode not in ("max", "min"):
            raise ValueError("Pass a metric and the mode max or min, here or as the analysis's defaults.")
        return metric, mode

    def get_best_trial(
        self,
        metric: str | None = None,
        mode: str | None = None,
        scope: str | None = None,
        filter_nan_and_inf: bool = True,
    ) -> Any:
        if len(self.trials) == 1:
            return self.trials[0]
        metric, mode = self._ranking(metric, mode)
        scope = scope or self._default_scope()
        scores = {trial: trial.score(metric, mode, scope) for trial in self.trials}
        if filter_nan_and_inf:
            scores = {trial: score for trial, score in scores.items() if score not in (math.inf, -math.inf)}
        return _best(scores, mode)

    def _default_scope(self) -> str:
        return "last" if active_release.script().analysis_ranks_by_last else "all"

    def get_best_config(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.get_best_trial(*args, **kwargs), "config", None)

    def get_best_logdir(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.get_best_trial(*args, **kwargs), "logdir", None)

    def get_trial_checkpoints_paths(self, trial: Any, metric: str | None = None) -> list[list[Any]]:
        metric = metric or self.default_metric or ITERATION
        pairs = _as_trial(trial).best_checkpoints
        return [[checkpoint.path, row[metric]] for checkpoint, row in pairs if metric in row]

    def get_best_checkpoint(
        self, trial: Any, metric: str | None = None, mode: str | None = None, return_path: bool = False
    ) -> Any:
        best = _as_trial(trial).get_best_checkpoint(
            *self._ranking(metric or self.default_metric or ITERATION, mode)
        )
        return (
            best.path
            if best and (return_path or not active_release.script().has_checkpoint_objects)
            else best
        )

    def get_last_checkpoint(self, trial: Any = None, metric: str = ITERATION, mode: str = "max") -> Any:
        return self.get_best_checkpoint(trial or self.get_best_trial(metric, mode), ITERATION, "max")

    def get_all_configs(self, prefix: bool = False) -> dict[str, Any]:
        return {
            trial.logdir: _flat({"config": trial.config}) if prefix else trial.config for trial in self.trials
        }

    def dataframe(self, metric: str | None = None, mode: str | None = None) -> Any:
        rows = []
        for trial in (trial for trial in self.trials if trial.rows):
            best = _best(dict(enumerate(row.get(metric) for row in trial.rows)), mode) if mode else None  # type: ignore[arg-type]
            row = trial.rows[-1 if best is None else best]
            rows.append({**row, **_flat({"config": trial.config}), "logdir": trial.logdir})
        return _frame(rows)

    def fetch_trial_dataframes(self) -> dict[str, Any]:
        return {trial.logdir: trial.metrics_dataframe for trial in self.trials}

    trial_dataframes = property(fetch_trial_dataframes)
    best_trial, best_config, best_logdir = map(property, (get_best_trial, get_best_config, get_best_logdir))
    best_checkpoint = property(lambda self: self.get_best_checkpoint(self.best_trial))
    best_result = property(lambda self: self.best_trial.last_result)
    best_dataframe = property(lambda self: self.best_trial.metrics_dataframe)
    results = property(lambda self: {trial.trial_id: trial.last_result for trial in self.trials})
    results_df = property(dataframe)


class Analysis(ExperimentAnalysis):
    """The earlier class, which ranked a trial by its best result."""

    def __init__(self, experiment_dir: Any, default_metric: Any = None, default_mode: Any = None) -> None:
        super().__init__(experiment_dir, None, default_metric, default_mode)

    def _default_scope(self) -> str:
        return "all"


class ResultGrid(Sequence[Trial]):
    """The trials of an experiment, as Ray 2 gave them."""

    num_errors = 0

    def __init__(self, experiment_analysis: ExperimentAnalysis) -> None:
        self._experiment_analysis, self.experiment_path = (
            experiment_analysis,
            experiment_analysis.experiment_path,
        )
        self.get_best_result, self.get_dataframe = (
            experiment_analysis.get_best_trial,
            experiment_analysis.dataframe,
        )

    def __getitem__(self, index: Any) -> Any:
        return self._experiment_analysis.trials[index]

    def __len__(self) -> int:
        return len(self._experiment_analysis.trials)


class TrainableUtil:
    """Finds checkpoints in a trial's folder."""

    @staticmethod
    def find_checkpoint_dir(checkpoint_path: Any) -> str:
        path = Path(checkpoint_path)
        for folder in (path, *path.parents) if path.exists() else ():
            if (folder / ".is_checkpoint").exists():
                return str(folder)
        raise FileNotFoundError(f"{path} is in no checkpoint's folder.")

    @staticmethod
    def get_checkpoints_paths(logdir: Any) -> Any:
        found = Trial(logdir).best_checkpoints
        return _frame([{ITERATION: row.get(ITERATION), "chkpt_path": each.path} for each, row in found])


def _as_trial(trial: Any) -> Trial:
    return trial if isinstance(trial, Trial) else Trial(trial)


def _best(scores: Mapping[Any, Any], mode: str) -> Any:
    ranked = [
        key for key, score in scores.items() if isinstance(score, int | float) and not math.isnan(score)
    ]
    return (max if mode == "max" else min)(ranked, key=scores.__getitem__, default=None)


def _flat(result: Mapping[str, Any], prefix: str = "") -> Row:
    flat = {}
    for key, value in result.items():
        flat.update(_flat(value, f"{prefix}{key}/") if isinstance(value, dict) else {prefix + key: value})
    return flat


def _parsed(text: str | None) -> Any:
    for kind in (int, float):
        with suppress(ValueError, TypeError):
            return kind(text)  # type: ignore[arg-type]
    return text


def _frame(rows: list[Row]) -> Any:
    return import_extra("pandas", "rllib", "A dataframe of results").DataFrame(rows)
