"""RLlib's connectors inside the step graph. What they remember of an episode becomes state.

Between them, an observation is one flat tensor: its leaves in sorted order, each Discrete one-hot.
Flattening thus changes only the space.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from rayvive.checkpoint.new_stack.pipelines import count, removed_keys, space_after
from rayvive.checkpoint.saved import SavedConnector, SavedModule
from rayvive.checkpoint.space_sources import layout
from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.builder import int64s
from rayvive.graph.policy_spec import ObservationFilter
from rayvive.graph.preprocessing import add_filter
from rayvive.networks.context import Context
from rayvive.networks.layers import Tensor
from rayvive.releases.defaults import FILTER, FLATTEN, FRAMES, PREVIOUS
from rayvive.spaces import Box, Dict, Space, categories, leaves, one_hot_size


@dataclass
class ModuleInput:
    """The observation after the connectors, and the state that they keep.

    A filter that comes first is returned in `filter`, so that the `PolicySpec` applies it in float64.
    """

    value: Tensor
    filter: ObservationFilter | None = None
    next_state: list[str] = field(default_factory=list)


def apply(context: Context, module: SavedModule, obs: Tensor) -> ModuleInput:
    """Write the module's connectors into the graph, in their saved order."""
    connectors = module.pipeline.connectors if module.pipeline else ()
    if FRAMES in [each.name for each in connectors[:-1]]:  # a later one would change only the past frames
        raise context.refuse(f"the connector {connectors[-1].name} after {FRAMES}")
    spaces = _spaces(context, module, connectors)
    result = ModuleInput(obs)
    for connector, before, after in zip(connectors, spaces, spaces[1:], strict=False):
        if connector.name == FLATTEN:
            result.value = _without_keys(context, result.value, before, removed_keys(connector))
        elif connector.name == PREVIOUS:
            result.value = _with_history(context, result, connector)
        elif connector.name == FRAMES:
            result.value = _stacked(context, result, one_hot_size(after) // result.value.size)
        elif result.value is obs and (before is spaces[0] or not _has_doubles(spaces[0])):
            result.filter = _filter(context, connector, before)
        else:
            doubles = context.builder.cast(result.value.name, "float64")
            filtered = add_filter(context.builder, doubles, _filter(context, connector, before))
            result.value = Tensor(filtered, result.value.shape)
    return result


def _has_doubles(space: Space) -> bool:
    """Return whether the space holds float64, which flattening rounds and a filter can then magnify."""
    return any(isinstance(leaf, Box) and leaf.dtype == np.float64 for _, leaf in leaves(space))


def _spaces(context: Context, module: SavedModule, connectors: tuple[SavedConnector, ...]) -> list[Space]:
    """Return the environment's observation space, and the space after each connector."""
    spaces = [context.observation_space]
    advice = "Pass the environment's own as observation_space= (--observation-space)."
    try:
        for connector in connectors:
            spaces.append(space_after(connector, spaces[-1], module))
    except RayviveError as error:
        raise MissingInformation(
            f"{context.where}: {str(error).rstrip('.')}. {advice}", needs=["observation_space"]
        ) from None
    is_alone = module.pipeline is None and one_hot_size(spaces[0]) == one_hot_size(module.observation_space)
    if layout(spaces[-1]) != layout(module.observation_space) and not is_alone:
        raise MissingInformation(
            f"{context.where}: its module reads {module.observation_space}, but its connectors make "
            f"{spaces[-1]} of the observation space {spaces[0]}. {advice}",
            needs=["observation_space"],
        )
    return spaces


def _without_keys(context: Context, x: Tensor, space: Space, keys: list[str | int]) -> Tensor:
    if not (keys and isinstance(space, Dict)):
        return x
    is_kept = np.repeat(
        [key not in keys for key, _ in space.items], [one_hot_size(m) for _, m in space.items]
    )
    return Tensor(
        context.builder.op("Gather", x.name, np.flatnonzero(is_kept), axis=1), (int(is_kept.sum()),)
    )


def _filter(context: Context, connector: SavedConnector, space: Space) -> ObservationFilter:
    """Join the filters of all leaves into one, which leaves one-hot entries unchanged."""
    saved, parts = connector.filters.get(None, ()), [leaf for _, leaf in leaves(space)]
    damaged = RayviveError(
        f"{context.where}: its {FILTER} holds no statistics for {space}. Copy the whole checkpoint again."
    )
    if not saved or len(saved) != len(parts):
        raise damaged
    filters = []
    for leaf, statistics in zip(parts, saved, strict=True):
        width, is_filtered = one_hot_size(leaf), not categories(leaf)
        if is_filtered and not (isinstance(leaf, Box) and leaf.dtype.kind == "f"):
            raise context.refuse(f"a {FILTER} whose result was cut back to the integers of {leaf}")
        if is_filtered and statistics.mean.size != width:
            raise damaged
        if not is_filtered and (statistics.clip or 1) < 1:
            raise context.refuse(f"a {FILTER} that clips below 1 beside {leaf}")
        unchanged = ObservationFilter(np.zeros(width), np.ones(width))
        filters.append(ObservationFilter.from_statistics(statistics) if is_filtered else unchanged)
    means, divisors = [each.mean for each in filters], [each.divisor for each in filters]
    return ObservationFilter(np.concatenate(means), np.concatenate(divisors), saved[0].clip)


def _with_history(context: Context, result: ModuleInput, connector: SavedConnector) -> Tensor:
    builder, parts = context.builder, [result.value]
    if steps := count(connector, "n_prev_actions"):
        # Before an episode's first step there is no action, which RLlib tells from action 0.
        has_acted = builder.state(np.zeros(1, np.float32))
        result.next_state.append(builder.op("Add", builder.op("Mul", has_acted, 0.0), 1.0))
        choices = np.arange(one_hot_size(context.action_space), dtype=np.float32)
        one_hot = builder.cast(builder.op("Equal", context.prev_action.name, choices), "float32")
        parts.append(
            _window(context, result, Tensor(builder.op("Mul", one_hot, has_acted), choices.shape), steps)
        )
    if steps := count(connector, "n_prev_rewards"):
        parts.append(_window(context, result, context.prev_reward, steps))
    return context.layers.concat(parts)


def _stacked(context: Context, result: ModuleInput, frames: int) -> Tensor:
    window = _window(context, result, result.value, frames)
    by_frame = context.builder.op("Reshape", window.name, int64s([-1, frames, result.value.size]))
    by_pixel = context.builder.op("Transpose", by_frame, perm=[0, 2, 1])
    return Tensor(context.builder.reshape(by_pixel, [-1, window.size]), window.shape)


def _window(context: Context, result: ModuleInput, newest: Tensor, length: int) -> Tensor:
    """Return the last `length` values end to end, the oldest first, with zeros before the episode's start."""
    if length == 1:
        return newest
    past = np.zeros((length - 1) * newest.size, np.float32)
    window = context.layers.concat([Tensor(context.builder.state(past), past.shape), newest])
    result.next_state.append(context.builder.slice(window.name, newest.size))
    return window
