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
from rayvive.networks.algorithms.identify import candidate_algorithms
from rayvive.releases.algorithms import canonical

MAX_FILES = 20_000
MAX_FILE_BYTES = 2**19
_MAX_SHOWN = 4
# What marks the top of a project, the surest sign first.
_ROOT_MARKERS = (".git", "setup.py", "pyproject.toml", "LICENSE*", "requirements*.txt", "*.py")
_SKIPPED_FOLDERS = re.compile(r"\..*|__pycache__|site-packages|node_modules|checkpoint[_-]\d+")

_USES_RLLIB = re.compile(r"^[ \t]*(from|import) +(ray\b|[\w.]*rllib)", re.MULTILINE)
_TRAINS = re.compile(r"\b(tune\.run|run_experiments|Tuner)\(|(?i:trainer|algo|algorithm|agent)\.train\(\)")
_BUILDS_TRAINER = re.compile(r"Trainer\(|\.build(_algo)?\(\)|get_(agent|trainer)_class\(")
_IS_PROGRAM = re.compile(r"__main__|\.automain\b|^(\w+ = )?(ray\.init|main|tune\.\w+|[\w.]+Trainer)\(", re.M)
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
    root = _find_root(checkpoint) if checkpoint.exists() else None  # it may lie in an archive or a bucket
    if root is None:
        return ProjectFiles()
    texts = dict(islice(_read_sources(root, checkpoint), MAX_FILES))
    code = {path: text for path, text in texts.items() if path.suffix == ".py" and _USES_RLLIB.search(text)}

    def depth(path: Path) -> int:
        return len(Path(os.path.commonpath([path, checkpoint])).parts)

    nearest = max(map(depth, code), default=0)
    algorithms = {name for policy in saved.policies.values() for name in candidate_algorithms(policy)}
    model_names = _model_names(saved)
    envs = (policy.config.get("env") for policy in saved.policies.values())
    config_names = model_names | {env for env in envs if isinstance(env, str)}
    experiments = {name for name in checkpoint.relative_to(root).parts[:-1] if not name.isalpha()}
    names = {*config_names, *saved.policies, *experiments}

    def rank(files: Mapping[Path, str], words: set[str]) -> Candidates:
        scores = {}
        for path, text in files.items():
            mentions = _count_mentions(words, f"{path.stem}\n{text}")
            named = {canonical(a or b) for a, b in _NAMES_ALGORITHM.findall(text)} - {None}
            # Beyond the nearest RLlib code, a file may belong to another project in the same repository.
            if (mentions or depth(path) >= nearest) and not (named and named.isdisjoint(algorithms)):
                is_test = path.stem.startswith("test_") or path.stem.endswith("_test")
                scores[path] = (not is_test, bool(_TRAINS.search(text)), mentions, depth(path))
        order = sorted(scores, key=scores.__getitem__, reverse=True)[:_MAX_SHOWN]
        return Candidates(
            tuple(map(os.path.relpath, order)),
            is_clear=len(order) == 1 or (len(order) > 1 and scores[order[0]] > scores[order[1]]),
            takes_arguments=bool(order and _NEEDS_ARGUMENTS.search(files[order[0]])),
        )

    programs = {path: text for path, text in code.items() if _IS_PROGRAM.search(text)}
    scripts = {
        path: text for path, text in programs.items() if _TRAINS.search(text) or _BUILDS_TRAINER.search(text)
    }
    if config_names and len(scripts) > _MAX_SHOWN:  # too many to offer without a sign
        scripts = {path: text for path, text in scripts.items() if _count_mentions(names, text)}
    models = {path: text for path, text in code.items() if _DEFINES_MODEL.search(text)}
    named_models = {path: text for path, text in models.items() if _count_mentions(model_names, text)}
    near_models = {path: text for path, text in models.items() if depth(path) >= nearest}
    layers = {
        part
        for policy in saved.policies.values()
        for name in policy.weights
        for part in re.split("[./]", name)
    }
    configs = {
        path: text for path, text in texts.items() if path.suffix != ".py" and _HAS_SETTINGS.search(text)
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


def _find_root(checkpoint: Path) -> Path | None:
    """Return the Git repository that holds the checkpoint, or else the nearest folder that looks like a
    project.
    """
    too_wide = {Path.home(), *Path.home().parents}
    folders = [folder for folder in checkpoint.parents if folder not in too_wide and len(folder.parts) > 2]
    return next((folder for marker in _ROOT_MARKERS for folder in folders if any(folder.glob(marker))), None)


def _read_sources(root: Path, checkpoint: Path) -> Iterator[tuple[Path, str]]:
    for folder, folders, files in islice(os.walk(root), MAX_FILES):
        is_installed = "pyvenv.cfg" in files or "conda-meta" in folders
        is_ray_itself = "rllib" in folders and "tune" in folders
        is_test_suite = os.path.basename(folder) == "tests" and not checkpoint.is_relative_to(folder)
        if is_installed or is_ray_itself or is_test_suite:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not _SKIPPED_FOLDERS.fullmatch(name))
        for path in (Path(folder, name) for name in sorted(files) if name.endswith((".py", ".yaml", ".yml"))):
            with suppress(OSError):
                if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
                    yield path, path.read_text("utf-8-sig", errors="replace")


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
