"""The user's code that the old Ray runs: a model file, a training script, and their import folders."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rayvive.errors import RayviveError
from rayvive.loading import AgentSource
from rayvive.outputs import PathLike, user_path
from rayvive.real_ray.verify.case import copy_model_files
from rayvive.tracing.model_file import defining_file
from rayvive.tracing.project import project_root
from rayvive.tracing.source import is_notebook, read_python
from rayvive.tracing.user_code import is_installed
from rayvive.training_script import ScriptFindings


@dataclass(frozen=True)
class UsersCode:
    """`entries` are the job's. Their paths are relative to `folder`, which is all that a container sees."""

    folder: Path | None
    model_file: Path | None
    entries: dict[str, Any]

    def copy_model(self, case: Path, job: Mapping[str, Any], imported: Iterable[str]) -> dict[str, str]:
        """Copy the custom classes' code into a case, if one file has them. Returns `case.json`'s entries."""
        file, details = self.entries["model_file"], {}
        if not file and self.entries["script"]:
            models = [policy["config"].get("model") or {} for policy in job["policies"].values()]
            used = [
                (kind, home, own)
                for kind, name, home, own in self.entries["script"]["classes"]
                if any(model.get(kind) in (name, own) for model in models)
            ]
            homes, names = {home for _, home, _ in used}, {n for kind, _, n in used if kind == "custom_model"}
            homes.update(self.entries["script"]["module_files"][:1])
            file = homes.pop() if len(homes) == 1 else None
            details = {"model_class": names.pop()} if len(names) == 1 else {}
        if not (self.folder and file) or file.startswith("..") or is_notebook(file):
            return {}
        return {**details, "model_file": copy_model_files(case, self.folder, file, imported)}


def users_code(source: AgentSource) -> UsersCode:
    """Find what the old Ray needs to run the model file and the script of `source`."""
    model_file = _model_path(source.model_file) if source.model_file else None
    roots = _model_roots(model_file) if model_file else []
    folder, script = roots[-1] if roots else None, None
    if found := source.findings:
        start = Path.cwd() / "__main__.py" if found.request.is_module else Path(found.request.name).resolve()
        # One of the folders that Python started with may hold rayvive itself.
        others = (Path(each).resolve() for each in found.setup.import_path)
        own = [each for each in others if each.is_dir() and not is_installed(each / "rayvive")]
        roots = list(dict.fromkeys([start.parent, *own, *roots]))
        folder = Path(os.path.commonpath([project_root(start) or start.parent, *filter(None, [folder])]))
        script = _describe_script(source, found, start, folder)
        script["module_files"] = [os.path.relpath(file, folder) for file in _module_files(source, roots)]
    entries = {
        "import_roots": [os.path.relpath(root, folder) for root in roots],
        "model_file": model_file and os.path.relpath(model_file, folder),
        "script": script,
    }
    return UsersCode(folder, model_file, entries)


def _describe_script(source: AgentSource, found: ScriptFindings, file: Path, top: Path) -> dict[str, Any]:
    assert source.saved is not None
    request, setup = found.request, found.setup
    return {
        "name": request.name if request.is_module else os.path.relpath(file, top),
        "is_module": request.is_module,
        "source": None if request.is_module else read_python(file).decode("latin-1"),
        "arguments": list(request.arguments),
        "folder": os.path.relpath(Path.cwd(), top),
        "seconds": request.time_limit,
        "is_first": found.is_first,
        "is_only_source": not any(layer for place, layer in source.saved.layers if place != setup.location),
        "undecided": list(setup.undecided),
        "classes": [
            (kind, name, os.path.relpath(os.path.realpath(home), top), own_name)
            for kind, classes in setup.classes.items()
            for name, (home, own_name) in classes.items()
            if os.path.isfile(home)
        ],
    }


def _module_files(source: AgentSource, roots: list[Path]) -> list[Path]:
    """The files of the script's project that define the checkpoint's RLModules, and then their catalogs."""
    policies = source.saved.policies.values() if source.saved else ()
    modules = [policy.module for policy in policies if policy.module]
    names = [name for each in modules for name in (each.module_class, each.catalog_class) if name]
    files = (
        defining_file(folder, name.module, name.name)
        for name in names
        for root in roots
        for folder in (root / name.module.partition(".")[0], root)
    )
    return list(dict.fromkeys(filter(None, files)))


def _model_path(model_file: PathLike) -> Path:
    path = user_path(model_file)
    if not path.is_file() or path.suffix != ".py":
        raise RayviveError(f"{path}: no such Python file. Name the .py file that defines the model.")
    return path.resolve()


def _model_roots(model_file: Path) -> list[Path]:
    """The folders above a model file from which it may import, from its own upwards."""
    imported = set(re.findall(rb"^\s*(?:from|import)\s+(\w+)", model_file.read_bytes(), re.MULTILINE))
    packages = itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), model_file.parents)
    named = [folder for folder in model_file.parents if folder.name.encode() in imported]
    roots = {model_file.parent, *(folder.parent for folder in [*list(packages)[-1:], *named])}
    if any(entry.stem.encode() in imported for entry in Path.cwd().iterdir()):
        roots.add(Path.cwd())
    return [folder for folder in model_file.parents if folder in roots]
