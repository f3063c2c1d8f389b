"""Reads the connectors between environment and modules. An unknown one is refused by name."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path
from typing import Any

from rayvive.checkpoint.files import report_errors_for
from rayvive.checkpoint.limits import (
    COPY_AGAIN,
    MAX_POLICIES,
    MAX_SPACE_MEMBERS,
    USE_REAL_RAY,
    OverLimit,
    Unreadable,
)
from rayvive.checkpoint.new_stack.components import (
    CONSTRUCTOR_FILE,
    ComponentReader,
    Constructor,
    as_constructor,
    state_file,
)
from rayvive.checkpoint.pickles.parser import Call, Global, argument, entries, name_of
from rayvive.checkpoint.saved import (
    Named,
    SavedConnector,
    SavedFilter,
    SavedModule,
    SavedPipeline,
    UnusableSpace,
)
from rayvive.checkpoint.space_sources import layout as layout
from rayvive.checkpoint.weights import read_filter
from rayvive.errors import MissingInformation, RayviveError
from rayvive.outputs import is_litter
from rayvive.releases.defaults import CONNECTOR_SETTINGS, FILTER, FLATTEN, FRAMES, PLUMBING, PREVIOUS, SCALING
from rayvive.spaces import Box, Dict, Discrete, Space, leaves, one_hot_size

TO_MODULE, TO_ENV = "env_to_module_connector", "module_to_env_connector"
_MOST_CONNECTORS = 64
# Fine-tuning adds these. For a module of RLlib's own, the first is the usual scaling and the rest do nothing.
_OUR_SCALING, *_OURS = ("ScaleOldActions", "AddOldInputs", "BatchOldInputs", "ChooseOldActions")
_INERT = {*PLUMBING, *_OURS}
# The bytecode that returns a function's first argument, up to Python 3.10 and in 3.11 and 3.12.
_IDENTITY = (b"|\0S\0", b"\x97\0|\0S\0")
_SPACES = ("input_observation_space", "input_action_space")


def read_pipeline(checkpoint: Path, config: dict[Any, Any], reader: ComponentReader) -> SavedPipeline | None:
    """The connectors of a checkpoint, or None for modules that were saved alone.

    `config` is the algorithm's, still as a parsed tree.
    """
    runner = _runner_folder(checkpoint, config)
    if runner is None:
        with report_errors_for(checkpoint):
            if not config and os.path.lexists(state_file(checkpoint, "algorithm_state")):
                raise Unreadable(f"its folder env_runner and its {CONSTRUCTOR_FILE} are missing", COPY_AGAIN)
            return _from_config(config, reader) if config else None
    folder = runner / TO_MODULE
    pipeline = reader.constructor(folder)
    listed = _listed(folder, pipeline, config, reader)
    with report_errors_for(folder):
        observations, actions = _spaces(pipeline, reader)
        connectors = [_connector(each, reader) for each in listed]
        if "connectors" not in pipeline.keywords:
            connectors = _in_order(connectors, [_spaces(each, reader) for each in listed])
        else:  # once the observation is in the batch, changing the episode's no longer reaches the module
            rest = dropwhile(lambda each: each.name != "AddObservationsFromEpisodesToBatch", connectors)
            if late := [each.name for each in rest if each.name not in _INERT]:
                raise Unreadable(
                    f"its connector {late[0]} comes after the module's input is taken", USE_REAL_RAY
                )
        connectors = [each for each in connectors if each.name not in _INERT]
        if SCALING in (names := [each.name for each in connectors]) or len(set(names)) < len(names):
            raise Unreadable(f"its connectors {', '.join(names)} are not reproduced together", USE_REAL_RAY)
    return SavedPipeline(
        observations,
        actions,
        tuple(
            replace(each, filters=_filters(folder / FILTER, reader)) if each.name == FILTER else each
            for each in connectors
        ),
        _scaling(runner / TO_ENV, config, reader),
        is_multi_agent=any(each.made_by.name == "AgentToModuleMapping" for each in listed),
        maps_by_name=_returns_its_argument(config.get("policy_mapping_fn")),
    )


def _runner_folder(checkpoint: Path, config: dict[Any, Any]) -> Path | None:
    """An algorithm with no local runner saves its connectors at the top, or only with its evaluator."""
    is_online = config.get("input_", config.get("input")) == "sampler"
    had_runner = is_online and config.get("create_local_env_runner") is not False
    # An evaluator's filter is only as new as the last evaluation, so it cannot replace a lost one.
    runners = [checkpoint / "env_runner", checkpoint, *[checkpoint / "eval_env_runner"] * (not had_runner)]
    return next((folder for folder in runners if os.path.isdir(folder / TO_MODULE)), None)


def _returns_its_argument(function: Any) -> bool:
    """Whether a function that was pickled by value is `lambda agent_id, ...: agent_id`."""
    code = argument(function, 0) if isinstance(function, Call) else None
    return isinstance(code, Call) and any(part in _IDENTITY for part in code.arguments if type(part) is bytes)


def _listed(
    folder: Path, pipeline: Constructor, config: dict[Any, Any], reader: ComponentReader
) -> list[Constructor]:
    with report_errors_for(folder):
        listed = pipeline.keywords.get("connectors")
        if listed is None:  # before Ray 2.39, each has a folder and nothing lists them
            listed = sorted(path for path in folder.iterdir() if path.is_dir() and not is_litter(path.name))
            _require_folders(folder.name, {path.name.removeprefix("_") for path in listed}, config, reader)
        if not isinstance(listed, list | tuple) or not listed:
            raise Unreadable("its connectors are missing", COPY_AGAIN)
        if len(listed) > _MOST_CONNECTORS:
            raise OverLimit(f"it has more than {_MOST_CONNECTORS} connectors")
        return [reader.constructor(x) if isinstance(x, Path) else as_constructor(x) for x in listed]


def _require_folders(side: str, found: set[str], config: dict[Any, Any], reader: ComponentReader) -> None:
    """Only RLlib's defaults and the author's function show that the folder of a connector is lost."""
    expected = set()
    if side == TO_ENV and config.get("add_default_connectors_to_module_to_env_pipeline") is not False:
        expected.add(SCALING)
    if (function := config.get(f"_{side}")) is not None:
        named = {each.name.removeprefix("_") for each in _connector_classes(function, reader)}
        if found - PLUMBING <= expected and not named & found:
            raise Unreadable(f"it lacks the folders of what {name_of(function)} made", COPY_AGAIN)
        expected |= named & CONNECTOR_SETTINGS.keys()
    if missing := sorted(expected - found):
        raise Unreadable(f"its folder {missing[0]} is missing", COPY_AGAIN)


def _spaces(saved: Constructor, reader: ComponentReader) -> list[Any]:
    spaces = [reader.values.read(node) for node in (*saved.arguments, None, None)[:2]]
    return [space if isinstance(space, Space | UnusableSpace) else None for space in spaces]


def _known_name(made_by: Named) -> str:
    name = made_by.name.removeprefix("_")
    if made_by.module == "rayvive.rllib.connectors" and name in (_OUR_SCALING, *_OURS):
        return SCALING if name == _OUR_SCALING else name
    if not made_by.module.startswith("ray.rllib.connectors.") or name not in {*PLUMBING, *CONNECTOR_SETTINGS}:
        raise Unreadable(f"it uses the connector {made_by}, whose code we do not have", USE_REAL_RAY)
    return name


def _connector(saved: Constructor, reader: ComponentReader) -> SavedConnector:
    name = _known_name(saved.made_by)
    if name in _INERT:
        return SavedConnector(name)
    settings = reader.values.read({key: node for key, node in saved.keywords.items() if key not in _SPACES})
    for key in settings:
        if key not in CONNECTOR_SETTINGS[name]:
            raise Unreadable(
                f"its connector {name} has the setting {key!r:.60}, which rayvive does not know",
                "It may come from a later Ray: upgrade rayvive.",
            )
    return SavedConnector(name, settings)


def _scaling(folder: Path, config: dict[Any, Any], reader: ComponentReader) -> dict[str, Any]:
    listed = _listed(folder, reader.constructor(folder), config, reader)
    with report_errors_for(folder):
        connectors = [each for saved in listed if (each := _connector(saved, reader)).name not in _INERT]
        acting = [each for each in connectors if each.name != SCALING or not _is_switched_off(each)]
        if (names := [each.name for each in acting]) not in ([], [SCALING]):
            raise Unreadable(f"its connectors {', '.join(names)} are not reproduced there", USE_REAL_RAY)
    return acting[0].settings if acting else dict.fromkeys(CONNECTOR_SETTINGS[SCALING], False)


def _is_switched_off(scaling: SavedConnector) -> bool:
    return all(scaling.settings.get(key) is False for key in CONNECTOR_SETTINGS[SCALING])


def _filters(folder: Path, reader: ComponentReader) -> dict[Any, tuple[SavedFilter, ...]]:
    agents = reader.state(path := state_file(folder, "state"))
    found = {}
    with report_errors_for(path):
        if len(agents) > MAX_POLICIES:
            raise OverLimit(f"it has more than {MAX_POLICIES:,} agents")
        for agent, node in agents.items():
            saved = entries(node)
            fields = {
                "no_preprocessor": False,
                "demean": saved.get("de_mean_to_zero"),
                "destd": saved.get("de_std_to_one"),
                "clip": saved.get("clip_by_value"),
            }
            listed = saved.get("running_stats")
            listed = listed[:MAX_SPACE_MEMBERS] if isinstance(listed, list) else [listed]
            reader.values.budget.spend_values(20 * len(listed))
            each = (
                read_filter({**fields, "running_stats": stats}, None, reader.values.budget)
                for stats in listed
            )
            found[agent] = tuple(filter(None, each))
    return found


def _in_order(connectors: list[SavedConnector], inputs: list[list[Any]]) -> list[SavedConnector]:
    """Before Ray 2.39, a connector saved only the spaces that it was given. Those tell all that matters."""
    given = {each.name: spaces[0] for each, spaces in zip(connectors, inputs, strict=True)}
    actions = next((spaces[1] for spaces in inputs if spaces[1] is not None), None)
    if given.keys() <= {*PLUMBING, FLATTEN}:
        return connectors
    if not all(isinstance(given[name], Space) for name in given.keys() - PLUMBING):
        raise Unreadable("the order of its connectors was not saved", USE_REAL_RAY)

    def stage(connector: SavedConnector) -> tuple[int, int, bool]:
        """Each of them adds numbers, or else flattens, or else keeps the shapes."""
        parts = [] if connector.name in PLUMBING else list(leaves(given[connector.name]))
        size = sum(leaf.size for _, leaf in parts if isinstance(leaf, Box))
        nesting = sum(len(path) + (len(leaf.shape) != 1) for path, leaf in parts)
        return size, -nesting, connector.name != FILTER

    settings: dict[str, dict[str, Any]] = {}
    added = {
        path[-1]: leaf.size
        for space in given.values()
        if isinstance(space, Dict)
        for path, leaf in leaves(space)
    }
    if PREVIOUS in given:
        if not isinstance(actions, Discrete):
            raise Unreadable(f"the settings of its connector {PREVIOUS} were not saved", USE_REAL_RAY)
        settings[PREVIOUS] = {
            "n_prev_actions": added.get("prev_n_actions", 0) // actions.n,
            "n_prev_rewards": added.get("prev_n_rewards", 0),
        }
    if FRAMES in given:
        settings[FRAMES] = {"num_frames": None}  # the module's observation space tells
    return [replace(each, settings=settings.get(each.name, {})) for each in sorted(connectors, key=stage)]


def _from_config(config: dict[Any, Any], reader: ComponentReader) -> SavedPipeline:
    """Before Ray 2.33, only the function that made the connectors was saved."""
    connectors: tuple[SavedConnector, ...] = ()
    for key in (TO_MODULE, TO_ENV):
        if (function := config.get(f"_{key}")) is None:
            continue
        named = _connector_classes(function, reader)
        if key != TO_MODULE or {_known_name(each) for each in named} - PLUMBING != {FLATTEN}:
            listing = f" ({', '.join(sorted(each.name for each in named))})" if named else ""
            raise Unreadable(
                f"its {key} was made by the function {name_of(function)}{listing}, and these files hold "
                "neither the settings nor the state of what it made",
                "Give the whole checkpoint. Before Ray 2.33 none holds them: give a copy of the module's "
                "folder alone, and prepare the observations yourself.",
            )
        connectors = (SavedConnector(FLATTEN),)
    return SavedPipeline(connectors=connectors)


def _connector_classes(function: Any, reader: ComponentReader) -> set[Named]:
    """Every class and function that a function which was pickled by value refers to."""
    named, waiting, seen = set(), [function], set()
    while waiting:
        reader.values.budget.spend_values(1)
        if id(node := waiting.pop()) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, Global) and node.name.endswith(("_class", "subimport")):
            named.add(Named("", "defined by its author"))
        elif isinstance(node, Global) and not ("pickle" in node.module or node.module == "builtins"):
            named.add(name_of(node))
        elif isinstance(node, Call):
            waiting += (node.function, node.arguments, node.state, node.members)
        elif isinstance(node, dict | list | tuple):
            waiting += node.values() if isinstance(node, dict) else node
        elif isinstance(node, str) and node.startswith("ray.rllib."):
            named.add(Named(node[:200], "*"))  # imported inside the function
    return named


AGENT_HINT = "agent_of_module"


def count(connector: SavedConnector, key: str) -> int:
    value = connector.settings.get(key, 1)
    if type(value) is not int or not 0 <= value <= 1024:
        raise RayviveError(f"its connector {connector.name} has {key} = {value!r:.40}, which is no count")
    return value


def removed_keys(connector: SavedConnector) -> list[Any]:
    keys = connector.settings.get("keys_to_remove")
    return [key for key in keys if isinstance(key, str | int)] if isinstance(keys, list | tuple) else []


def space_after(connector: SavedConnector, space: Space, module: SavedModule) -> Space:
    """Raises a bare cause where RLlib itself could not have run the connector on `space`."""
    if connector.name == FLATTEN:
        if isinstance(space, Dict):
            space = Dict(tuple(item for item in space.items if item[0] not in removed_keys(connector)))
        return Box((one_hot_size(space),))
    if connector.name == PREVIOUS:
        if not isinstance(module.action_space, Discrete):
            raise RayviveError(f"its connector {PREVIOUS} needs Discrete actions")
        sizes = {
            "prev_n_actions": count(connector, "n_prev_actions") * module.action_space.n,
            "prev_n_rewards": count(connector, "n_prev_rewards"),
        }
        return Dict((("_orig_obs", space), *((key, Box((size,))) for key, size in sizes.items() if size)))
    if connector.name == FRAMES:
        if not (isinstance(space, Box) and space.shape[2:] == (1,)):
            raise RayviveError(f"its connector {FRAMES} needs images of one channel, not {space}")
        if connector.settings.get("num_frames", 1) is None:
            return Box((*space.shape[:2], one_hot_size(module.observation_space) // space.size))
        return Box((*space.shape[:2], count(connector, "num_frames")))
    return space


def single_agent_pipeline(module: SavedModule, module_id: str, asked: Any) -> SavedPipeline | None:
    """The module's pipeline as a single agent would have it. `asked` is the caller's `AGENT_HINT`."""
    pipeline = module.pipeline
    if pipeline is None:
        return None
    if not pipeline.connectors:
        is_own = pipeline.is_multi_agent or pipeline.action_space is None
        actions = module.action_space if is_own else pipeline.action_space
        return replace(pipeline, observation_space=module.observation_space, action_space=actions)
    if not pipeline.is_multi_agent:
        return pipeline
    views = {agent: _view(pipeline, agent, module) for agent in _agents(pipeline, module)}
    if isinstance(asked, dict) and isinstance(chosen := asked.get(module_id), str | int):
        if chosen not in views:
            raise Unreadable(f"it has no agent {chosen!r:.60}", f"Name one of {list(views)!r:.300}.")
        return views[chosen]
    fitting = {agent: view for agent, view in views.items() if _fits(view, module)}
    if not fitting:
        raise Unreadable("it fits none of the agents whose spaces were saved", COPY_AGAIN)
    kinds = {
        (view.observation_space, view.action_space, tuple(each.name for each in view.connectors))
        for view in fitting.values()
    }
    has_filter = any(each.filters for view in fitting.values() for each in view.connectors)
    if len(fitting) == 1 or (len(kinds) == 1 and not has_filter):
        return next(iter(fitting.values()))
    if pipeline.maps_by_name and module_id in fitting:
        return fitting[module_id]
    likely = module_id if module_id in fitting else next(iter(fitting))
    example = f"config={json.dumps({AGENT_HINT: {module_id: likely}})}"
    raise MissingInformation(
        f"it fits the agents {list(fitting)!r:.300}, whose filters or spaces differ, and only code said "
        f"which it played. Pass the one that it is to play, in the form {example}.",
        needs=[f"config.{AGENT_HINT}"],
    )


def _agents(pipeline: SavedPipeline, module: SavedModule) -> list[Any]:
    spaces, actions = pipeline.observation_space, pipeline.action_space
    is_by_agent = isinstance(actions, Dict) and layout(actions) != layout(module.action_space)
    return [agent for agent, _ in spaces.items] if is_by_agent and isinstance(spaces, Dict) else [None]


def _view(pipeline: SavedPipeline, agent: Any, module: SavedModule) -> SavedPipeline:
    if agent is None:
        return replace(pipeline, action_space=module.action_space)
    observations, actions = (
        dict(space.items).get(agent) if isinstance(space, Dict) else None
        for space in (pipeline.observation_space, pipeline.action_space)
    )
    connectors = tuple(
        replace(each, filters={None: each.filters[agent]} if agent in each.filters else {})
        for each in pipeline.connectors
        if not isinstance(only := each.settings.get("agent_ids"), list | tuple)
        or agent in [name for name in only if isinstance(name, str | int)]
    )
    return SavedPipeline(observations, actions, connectors, pipeline.scaling)


def _fits(view: SavedPipeline, module: SavedModule) -> bool:
    space, actions = view.observation_space, view.action_space
    if not isinstance(space, Space) or not isinstance(actions, Space):
        return view.is_multi_agent  # nothing was saved by agent, so the caller is asked for the space
    try:
        for connector in view.connectors:
            space = space_after(connector, space, module)
    except RayviveError:
        return False
    return (layout(space), layout(actions)) == (layout(module.observation_space), layout(module.action_space))
