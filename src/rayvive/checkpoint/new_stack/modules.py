"""Where a checkpoint keeps its modules, and what each of them is."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from rayvive.checkpoint import limits
from rayvive.checkpoint.files import display_path, is_file, read_bytes, report_errors_for
from rayvive.checkpoint.limits import COPY_AGAIN, OverLimit, ReadBudget, Unreadable
from rayvive.checkpoint.new_stack.components import CONSTRUCTOR_FILE, ComponentReader, state_file
from rayvive.checkpoint.new_stack.fine_tuned import MODULE_CLASS, read_fine_tuned
from rayvive.checkpoint.new_stack.pipelines import TO_MODULE, read_pipeline
from rayvive.checkpoint.pickles.arrays import as_array
from rayvive.checkpoint.pickles.parser import attributes, entries, mapping, name_of
from rayvive.checkpoint.pickles.values import ValueReader
from rayvive.checkpoint.saved import FineTuned, Named, SavedModule, SavedPipeline, UnusableSpace
from rayvive.checkpoint.search import MARKER, read_marker
from rayvive.checkpoint.weights import check_finite_weights
from rayvive.errors import RayviveError, printable
from rayvive.outputs import is_litter
from rayvive.releases.behaviour import Behaviour
from rayvive.releases.defaults import (
    COMPONENT_RELEASES,
    CONFIG_RELEASES,
    DESCRIBED_RELEASES,
    KEYWORD_RELEASES,
    PICKLE_RELEASES,
)
from rayvive.releases.history import Release, parse_release
from rayvive.spaces import Space

DESCRIPTION = "rl_module_metadata.json"  # up to Ray 2.32, in place of CONSTRUCTION
_WEIGHTS_FOLDER = "module_state_dir"
_WEIGHTS = "module_state"
_MARKERS = (MARKER, "metadata.json", DESCRIPTION)
_ALGORITHM_STATE = "algorithm_state"
# From a checkpoint, or from one of its components, to the folder that holds the modules.
_PLACES = (
    "learner_group/learner/rl_module",
    "learner/module_state",
    "learner/learner/rl_module",
    "learner/rl_module",
    "env_runner/rl_module",
    "rl_module",
    "module_state",
)
_COMPONENTS = {"learner_group", "env_runner", "eval_env_runner", *"/".join(_PLACES).split("/")}
_DEFAULT_MODULE = "default_policy"


@dataclass
class StoredModules:
    """`home` is the whole checkpoint, where there is one. `algorithm` has entries of its state, as trees."""

    home: Path
    release: Release
    algorithm: dict[str, Any] = field(default_factory=dict)
    modules: dict[str, SavedModule | FineTuned | RayviveError] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    problem: RayviveError | None = None  # with what lies around the modules


def is_new_stack(path: Path) -> bool:
    folder = _folder(path)
    if not (path.is_dir() or path.name in (CONSTRUCTOR_FILE, *_MARKERS) or path.stem == _WEIGHTS):
        return path.name == f"{_ALGORITHM_STATE}.msgpack"
    return _is_component(folder) or any(os.path.isdir(folder / place) for place in (*_PLACES[:4], TO_MODULE))


def read_modules(path: Path, budget: ReadBudget) -> StoredModules:
    """A part of a checkpoint is read with the rest, which holds its connectors."""
    reader, given = ComponentReader(ValueReader(budget)), _folder(path)
    home = _home(given)
    is_one_module = _is_module(given)
    with report_errors_for(given):
        folders = {_module_id(given): given} if is_one_module else _module_folders(home, reader)
    stored = StoredModules(home, _release(reader, home, *folders.values()), files=reader.files)
    is_in_policy, pipeline = os.path.isdir(home / "policies"), None  # a Policy has its own connectors
    try:
        stored.algorithm = _algorithm(home, reader)
        config = mapping(node := stored.algorithm.get("config")) or attributes(node)
        if not is_in_policy:
            with report_errors_for(home):
                _require_policies(stored.algorithm, config)
            pipeline = read_pipeline(home, config, reader)
    except RayviveError as problem:
        stored.problem = problem
    for name, folder in folders.items():
        try:
            module = _read_module(folder, reader)
            if isinstance(module, FineTuned):
                stored.modules[name] = _with_pipeline(module, pipeline, folder)
                continue
            if is_in_policy and not Behaviour(stored.release.earliest).restores_from_learner:
                module = replace(module, weights={})
            stored.modules[name] = replace(module, pipeline=pipeline, is_in_policy=is_in_policy)
        except RayviveError as problem:
            stored.modules[name] = problem
    only = next(iter(stored.modules.values()))
    if len(stored.modules) == 1 and isinstance(only, FineTuned) and only.policy_id:
        stored.modules = {printable(only.policy_id): only}  # fine-tuning gave it another id
    return stored


def _require_policies(algorithm: dict[str, Any], config: dict[Any, Any]) -> None:
    """An old Policy that held a module also held its preprocessor, filter and action scaling."""
    is_online = config.get("input_", config.get("input")) == "sampler"
    has_old_runners = config.get("enable_env_runner_and_connector_v2") is False
    if is_online and (has_old_runners or entries(algorithm, "worker").get("policy_ids")):
        raise Unreadable("its folder `policies` is missing", COPY_AGAIN)


def _with_pipeline(module: FineTuned, pipeline: SavedPipeline | None, folder: Path) -> FineTuned:
    """Such a module does its own preprocessing, so connectors in front of it are the user's."""
    if pipeline and pipeline.connectors:
        raise RayviveError(
            f"{display_path(folder)}: it was fine-tuned behind the connector {pipeline.connectors[0].name}, "
            "which rayvive does not add to an old policy. Restore it with RLlib's Algorithm.from_checkpoint."
        )
    return module


def in_policy(policy_id: str, spec: Any, values: ValueReader) -> SavedModule | None:
    """The module that an old Policy's own config describes. That Policy holds the weights."""
    described = attributes(entries(spec, "config").get("__marl_module_spec"))
    fields = attributes(
        entries(described.get("module_specs", described.get("rl_module_specs"))).get(policy_id)
    )
    if not fields:
        return None
    return replace(_as_module(name_of(fields.get("module_class")), fields, values), is_in_policy=True)


def _folder(path: Path) -> Path:
    folder = path if path.is_dir() else path.parent
    return folder.parent if folder.name == _WEIGHTS_FOLDER else folder


def _is_component(folder: Path) -> bool:
    return (
        os.path.lexists(folder / CONSTRUCTOR_FILE)
        or os.path.lexists(folder / DESCRIPTION)
        or _has_weights(folder)
    )


def _weights_file(folder: Path) -> Path:
    return state_file(
        folder / _WEIGHTS_FOLDER if os.path.isdir(folder / _WEIGHTS_FOLDER) else folder, _WEIGHTS
    )


def _has_weights(folder: Path) -> bool:
    return os.path.lexists(_weights_file(folder))


def _members(folder: Path) -> list[Path]:
    listing = sorted(folder.iterdir()) if os.path.isdir(folder) else []
    return [
        path
        for path in listing
        if path.name != _WEIGHTS_FOLDER and not is_litter(path.name) and _is_component(path)
    ]


def _is_module(folder: Path) -> bool:
    return _has_weights(folder) and not _members(folder)


def _module_id(folder: Path) -> str:
    real = folder.resolve()
    return printable(real.name) if real.parent.name in ("rl_module", "module_state") else _DEFAULT_MODULE


def _home(folder: Path) -> Path:
    real = folder.resolve()
    if _is_module(real) and real.parent.name in _COMPONENTS:
        real = real.parent
    while real.name in _COMPONENTS:
        real = real.parent
        if is_file(state_file(real, _ALGORITHM_STATE)) or os.path.isdir(real / "env_runner"):
            return real
    return folder


def _module_folders(home: Path, reader: ComponentReader) -> dict[str, Path]:
    holders = [home / place for place in _PLACES] + [home] * _has_own_modules(home)
    holder = next((folder for folder in holders if _members(folder) or _has_weights(folder)), None)
    if holder is None:
        raise Unreadable(
            f"it holds no module: the folder {_PLACES[0]} is missing or empty",
            COPY_AGAIN,
        )
    if _is_module(holder):
        return {_DEFAULT_MODULE: holder}
    if len(members := _members(holder)) > limits.MAX_POLICIES:
        raise OverLimit(f"it has more than {limits.MAX_POLICIES:,} modules")
    listed = [name for name in _listed_modules(holder, reader) if isinstance(name, str) and "/" not in name]
    folders = [*members, *(holder / name for name in listed[: limits.MAX_POLICIES])]
    return {printable(folder.name): folder for folder in folders}


def _listed_modules(holder: Path, reader: ComponentReader) -> dict[Any, Any]:
    """The modules by id, as the MultiRLModule listed them. They show that a module's folder is lost."""
    if is_file(path := holder / DESCRIPTION):
        with report_errors_for(path):
            return entries(_read_description(path), "module_specs")
    if not is_file(holder / CONSTRUCTOR_FILE):
        return {}
    saved = reader.constructor(holder)
    if not saved.made_by.module.startswith("ray.rllib.core."):
        raise Unreadable(
            f"its modules are joined by {saved.made_by}, whose code we do not have",
            "If they act each on its own, give the folder of one module.",
        )
    fields = saved.keywords or attributes((*saved.arguments, None)[0])
    return entries(fields.get("rl_module_specs", fields.get("modules")))


def _has_own_modules(folder: Path) -> bool:
    return any(map(_has_weights, _members(folder)))


def _release(reader: ComponentReader, *folders: Path) -> Release:
    for marker in (folder / name for folder in folders[:2] for name in _MARKERS):
        with suppress(RayviveError):
            version = read_marker(marker).get("ray_version")
            if isinstance(version, str) and (release := parse_release(version[:50])):
                return release
    # A nightly build calls itself 3.0.0.dev0, so only the layout dates it.
    if is_file(folders[-1] / DESCRIPTION):
        return DESCRIBED_RELEASES
    if _weights_file(folders[-1]).suffix != ".pt":
        return PICKLE_RELEASES
    with suppress(RayviveError):
        return KEYWORD_RELEASES if reader.constructor(folders[-1]).keywords else CONFIG_RELEASES
    return COMPONENT_RELEASES


def _algorithm(home: Path, reader: ComponentReader) -> dict[str, Any]:
    path = state_file(home, _ALGORITHM_STATE)
    if not is_file(home / CONSTRUCTOR_FILE):
        return reader.state(path) if os.path.lexists(path) else {}
    if _has_weights(home) or not (is_file(path) or os.path.isdir(home / "learner_group")):
        return {}
    saved = reader.constructor(home)
    found = {"algorithm_class": saved.made_by, "config": (*saved.arguments, saved.keywords.get("config"))[0]}
    with suppress(RayviveError):  # only metrics and the iteration are lost, so they get a budget of their own
        aside = ComponentReader(ValueReader(ReadBudget(limits.MAX_CONFIG_INSTRUCTIONS)), reader.files)
        found["training_iteration"] = aside.state(path).get("training_iteration")
    return found


def _read_module(folder: Path, reader: ComponentReader) -> SavedModule | FineTuned:
    if not os.path.isdir(folder):
        raise RayviveError(f"{display_path(folder)}: this module's folder is missing. {COPY_AGAIN}")
    if is_file(path := folder / DESCRIPTION):
        reader.files.append(path)
        with report_errors_for(path):
            module_class, fields = _described(path)
    else:
        saved, path = reader.constructor(folder), folder / CONSTRUCTOR_FILE
        # Up to Ray 2.37 the only argument is an RLModuleConfig, and 2.38 has both forms.
        module_class, fields = saved.made_by, saved.keywords or attributes((*saved.arguments, None)[0])
    state = reader.state(weights_file := _weights_file(folder))
    with report_errors_for(weights_file):
        weights = _weights(state, reader.values.budget)
    with report_errors_for(path):
        if str(module_class) == MODULE_CLASS:
            return read_fine_tuned(fields, weights, reader.values.budget)
        return replace(_as_module(module_class, fields, reader.values), weights=weights)


def _read_description(path: Path) -> dict[Any, Any]:
    try:
        return entries(json.loads(read_bytes(path, limits.MAX_JSON_BYTES)), "module_spec_dict")
    except (ValueError, RecursionError) as error:
        raise Unreadable("it is not valid JSON") from error


def _described(path: Path) -> tuple[Named, dict[Any, Any]]:
    spec = _read_description(path)
    fields = entries(spec, "module_config")
    catalog = fields.get("catalog_class_path")
    return _named(spec.get("module_class")), {**fields, "catalog_class": _named(catalog) if catalog else None}


def _named(path: object) -> Named:
    if not isinstance(path, str):
        raise Unreadable("it is damaged: it does not name the module's class")
    module, _, name = path[:500].rpartition(".")
    return Named(module, name)


def _as_module(module_class: Named, fields: dict[Any, Any], values: ValueReader) -> SavedModule:
    """A module with no weights yet."""
    spaces = []
    for role in ("observation_space", "action_space"):
        node = fields.get(role)
        space = values.spaces.read(node) if isinstance(node, dict) else values.read(node)
        if not isinstance(space, Space):
            reason = space.reason if isinstance(space, UnusableSpace) else COPY_AGAIN
            raise Unreadable(f"its {role.replace('_', ' ')} cannot be used", reason)
        spaces.append(space)
    settings = fields.get("model_config", fields.get("model_config_dict"))
    catalog = fields.get("catalog_class")
    return SavedModule(
        module_class,
        catalog if catalog is None or isinstance(catalog, Named) else name_of(catalog),
        spaces[0],
        spaces[1],
        values.read(mapping(settings) or attributes(settings)),
        weights={},
        inference_only=fields.get("inference_only") is True,
    )


def _weights(state: dict[Any, Any], budget: ReadBudget) -> dict[str, NDArray[Any]]:
    if len(state) > limits.MAX_WEIGHTS:
        raise OverLimit(f"it has more than {limits.MAX_WEIGHTS:,} weights")
    weights = {}
    for name, node in state.items():
        if not isinstance(name, str) or (array := as_array(node, budget)) is None:
            raise Unreadable(f"its entry {name!r:.80} is not an array of numbers with a name")
        weights[name] = array
    check_finite_weights(weights)
    return weights
