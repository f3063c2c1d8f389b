"""What each connector makes of a space, and so which of an environment's agents a module played."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from rayvive.checkpoint.limits import Unreadable
from rayvive.checkpoint.saved import SavedConnector, SavedModule, SavedPipeline
from rayvive.errors import MissingInformation, RayviveError
from rayvive.releases.new_stack import FLATTEN, FRAMES, PREVIOUS
from rayvive.spaces import Box, Dict, Discrete, Space, Tuple, leaves, one_hot_size

AGENT_HINT = "agent_of_module"


def in_sorted_order(space: Space) -> Space:
    """The new API stack takes a Dict's members by sorted key, whatever their own order."""
    if isinstance(space, Dict):
        items = sorted(space.items, key=lambda item: (isinstance(item[0], str), item[0]))
        return Dict(tuple((key, in_sorted_order(member)) for key, member in items))
    return Tuple(tuple(map(in_sorted_order, space.spaces))) if isinstance(space, Tuple) else space


def layout(space: Space) -> list[Any]:
    """All that a network depends on: the same for spaces that differ only in bounds or dtype."""
    return [
        (path, leaf.shape if isinstance(leaf, Box) else leaf) for path, leaf in leaves(in_sorted_order(space))
    ]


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


def for_one_agent(module: SavedModule, module_id: str, asked: Any, notes: list[str]) -> SavedPipeline | None:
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
        raise Unreadable(
            "it fits none of the agents whose spaces were saved", "Copy the whole checkpoint again."
        )
    kinds = {
        (view.observation_space, view.action_space, tuple(each.name for each in view.connectors))
        for view in fitting.values()
    }
    has_filter = any(each.filters for view in fitting.values() for each in view.connectors)
    if len(fitting) == 1 or (len(kinds) == 1 and not has_filter):
        return next(iter(fitting.values()))
    example = f'config={{"{AGENT_HINT}": {{{module_id!r}: {next(iter(fitting))!r}}}}}'
    if module_id in fitting:
        notes.append(
            f"Module {module_id!r} got the connectors of the agent of that name. If it played another, pass "
            f"that in the form {example}."
        )
        return fitting[module_id]
    raise MissingInformation(
        f"it fits the agents {list(fitting)!r:.300}, whose filters or spaces differ, and only code said "
        f"which it played. Pass the one that it is to play, in the form {example}."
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
