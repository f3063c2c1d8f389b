"""Find the training scripts, model files and configs around a checkpoint, by reading them as text."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from rayvive.checkpoint import SavedAgent
from rayvive.errors import RayviveError
from rayvive.inspection.imports import ImportGraph
from rayvive.networks.algorithms.identify import candidate_algorithms
from rayvive.releases.algorithms import canonical
from rayvive.tracing.project import project_root, source_folders
from rayvive.tracing.source import is_notebook, read_python

MAX_FILES = 20_000
MAX_FILE_BYTES = 2**19
MAX_NOTEBOOK_BYTES = 2**24  # with its plots
_MAX_SHOWN = 4
_PYTHON = (".py", ".ipynb")

_USES_RLLIB = re.compile(r"^[ \t]*(from|import) +(ray\b|[\w.]*rllib)", re.MULTILINE)
_TRAINS = re.compile(
    r"\b(tune\.run|run_experiments|Tuner)\(|(?i:trainer|algo|algorithm|agent)\.train\(\)"
    r"|\bray\.rllib(\.| import )train\b|from ray\.tune import [\w, ]*\brun\b"
)
_BUILDS_TRAINER = re.compile(r"Trainer\(|\.build(_algo)?\(\)|get_(agent|trainer)_class\(")
_IS_PROGRAM = re.compile(r"__main__|\.automain\b|^(\w+ = )?(ray\.init|main|tune\.\w+|[\w.]+Trainer)\(", re.M)
_CALLED = re.compile(r"\b(\w+)\(")
_ACTS_ON_IMPORT = re.compile(r"^(for |while |[\w.]+\()", re.MULTILINE)
_READS_EXPERIMENT = re.compile(r"\bray\.rllib(\.| import )train\b|\bconfig_parser import make_parser")
_NEEDS_ARGUMENTS = re.compile(r"required ?= ?True|add_argument\(\s*[\"'][^-]|sys\.argv\[1\]")
_NAMES_ALGORITHM = re.compile(r"\b(\w+)(?:Trainer|Config)\b|\b(?:run|Tuner)[\"']? ?[(:]\s*[\"']?([\w/]+)")
_DEFINES_MODEL = re.compile(
    r"^class \w+\([^)]{0,200}(ModelV2|\bModel\b|Network|RLModule|Preprocessor|Distribution)"
    r"|def \w*value_function\(",
    re.MULTILINE,
)
_HAS_SETTINGS = re.compile(
    r"^ *(fcnet_hiddens|custom_model|train_batch_size|sgd_minibatch_size|run) *:", re.M
)
_CUSTOM_KEYS = ("custom_model", "custom_preprocessor", "custom_action_dist")
_IN_EVERY_AGENT = {"default_policy", "kernel", "bias", "weight", "agent", "checkpoint", "checkpoints"}


@dataclass(frozen=True)
class Candidates:
    """Files of one kind, the likeliest first.

    Attributes:
        is_clear: Whether the first fits better than any other.
        takes_arguments: Whether the first has required command-line arguments.
    """

    paths: tuple[str, ...] = ()
    is_clear: bool = False
    takes_arguments: bool = False


@dataclass(frozen=True)
class ProjectFiles:
    """The files of a checkpoint's repository that may say what the checkpoint does not."""

    scripts: Candidates = Candidates()
    model_files: Candidates = Candidates()
    configs: Candidates = Candidates()


def find_project_files(saved: SavedAgent, needs: Collection[str]) -> ProjectFiles:
    """Rank the repository's files by the checkpoint's names that they mention, and then by distance.

    Args:
        saved: The checkpoint.
        needs: The hints that it lacks. Only the kinds of file that may supply one are returned.
    """
    checkpoint = saved.path.resolve()
    root = project_root(checkpoint) if checkpoint.exists() else None  # it may lie in an archive or a bucket
    if root is None:
        return ProjectFiles()
    texts = dict(islice(_read_sources(root, checkpoint), MAX_FILES))
    python = {path: text for path, text in texts.items() if path.suffix in _PYTHON}
    code = {path: text for path, text in python.items() if _USES_RLLIB.search(text)}
    imports = ImportGraph(python)
    training = imports.reaching(path for path, text in code.items() if _TRAINS.search(text))
    functions = (part for text in code.values() for part in re.split(r"\bdef ", text)[1:])
    starters = {function.partition("(")[0] for function in functions if _TRAINS.search(function)}
    with_experiment = imports.reaching(path for path, text in code.items() if _READS_EXPERIMENT.search(text))

    def depth(path: Path) -> int:
        return len(Path(os.path.commonpath([path, checkpoint])).parts)

    nearest = max(map(depth, code), default=0)
    algorithms = {name for policy in saved.policies.values() for name in candidate_algorithms(policy)}
    model_names = _model_names(saved)
    envs = (policy.config.get("env") for policy in saved.policies.values())
    config_names = model_names | {env for env in envs if isinstance(env, str)}
    experiments = {name for name in checkpoint.relative_to(root).parts[:-1] if not name.isalpha()}
    names = {*config_names, *saved.policies, *experiments, checkpoint.name}
    naming = imports.reaching(path for path, text in python.items() if _count_mentions(config_names, text))

    def rank(files: Mapping[Path, str], words: set[str]) -> Candidates:
        scores = {}
        for path, text in files.items():
            mentions = _count_mentions(words, f"{path.stem}\n{text}")
            named = {canonical(a or b) for a, b in _NAMES_ALGORITHM.findall(text)} - {None}
            # Beyond the nearest RLlib code, a file may belong to another project in the same repository.
            is_near = mentions or path in naming or depth(path) >= nearest
            if is_near and not (named and named.isdisjoint(algorithms)):
                is_test = path.stem.startswith("test_") or path.stem.endswith("_test")
                calls = _TRAINS.search(text) or starters.intersection(_CALLED.findall(text))
                nearness = -training.get(path, MAX_FILES), path in training and bool(calls)
                scores[path] = (not is_test, *nearness, mentions, path in naming, depth(path))
        order = sorted(scores, key=scores.__getitem__, reverse=True)[:_MAX_SHOWN]
        return Candidates(
            tuple(map(os.path.relpath, order)),
            is_clear=len(order) == 1 or (len(order) > 1 and scores[order[0]] > scores[order[1]]),
            takes_arguments=any(
                path in with_experiment or _NEEDS_ARGUMENTS.search(files[path]) for path in order[:1]
            ),
        )

    scripts = {
        path: text
        for path, text in python.items()
        if path in training or (path in code and _BUILDS_TRAINER.search(text))
        if is_notebook(path)
        or _IS_PROGRAM.search(text)
        or (_ACTS_ON_IMPORT.search(text) and not imports.is_imported(path))
    }
    if config_names and len(scripts) > _MAX_SHOWN:  # too many to offer without a sign
        scripts = {
            path: text for path, text in scripts.items() if path in naming or _count_mentions(names, text)
        }
    models = {
        path: text for path, text in code.items() if _DEFINES_MODEL.search(text) and not is_notebook(path)
    }
    named_models = {path: text for path, text in models.items() if _count_mentions(model_names, text)}
    near_models = {path: text for path, text in models.items() if depth(path) >= nearest}
    layers = {
        part
        for policy in saved.policies.values()
        for name in policy.weights
        for part in re.split("[./]", name)
    }
    configs = {
        path: text for path, text in texts.items() if path not in python and _HAS_SETTINGS.search(text)
    }
    models = (named_models or near_models or models) if {"config", "model_file"} & {*needs} else {}
    model_files = rank(models, model_names | layers)
    if not named_models and len(model_files.paths) > 1:  # the layers' names alone are too weak a sign
        model_files = replace(model_files, is_clear=False)
    return ProjectFiles(
        rank(scripts, names),
        model_files,
        rank(configs if "config" in needs else {}, names),
    )


def _read_sources(root: Path, checkpoint: Path) -> Iterator[tuple[Path, str]]:
    for folder, files in source_folders(root, checkpoint):
        for path in (folder / name for name in files if name.endswith((*_PYTHON, ".yaml", ".yml"))):
            limit = MAX_NOTEBOOK_BYTES if is_notebook(path) else MAX_FILE_BYTES
            with suppress(OSError, RayviveError):
                if path.is_file() and path.stat().st_size <= limit:
                    yield path, read_python(path).decode("utf-8-sig", errors="replace")


def _model_names(saved: SavedAgent) -> set[str]:
    """Return the names of the custom classes that the checkpoint refers to, without their modules."""
    named: list[object] = []
    for policy in saved.policies.values():
        model = policy.config.get("model")
        named += [model.get(key) for key in _CUSTOM_KEYS] if isinstance(model, dict) else []
        named += [policy.module.module_class] if policy.module else []
    return {str(name).removesuffix("'>").rpartition(".")[2] for name in named if name}


def _count_mentions(words: set[str], text: str) -> int:
    return len((words - _IN_EVERY_AGENT).intersection(re.findall(r"[A-Za-z_][\w-]{2,}", text)))
