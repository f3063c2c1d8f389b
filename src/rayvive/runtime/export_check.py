"""Running an export beside what it was made from, on made-up inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.model import (
    LOGITS,
    OBS,
    PREV_ACTION,
    PREV_REWARD,
    Array,
    Arrays,
    Graph,
    state_in,
    state_out,
)
from rayvive.graph.policy_spec import PolicySpec
from rayvive.graph.preprocessing import from_raw_vector, input_shape
from rayvive.graph.simplify import run_on_inputs
from rayvive.runtime.actions import action_chooser
from rayvive.runtime.session import Session
from rayvive.runtime.steppers import initial_state
from rayvive.spaces import Box, Repeated, Space, categories, from_vector, leaf_values, leaves
from rayvive.spaces.kinds import leaf_name

RANDOM = "random"
TOLERANCE = 1e-4
Run = Callable[[Arrays], Arrays]

_ROWS_OF_STEPS = (7, 4, 1)
_WIDEST_RANGE = 1e3  # wider bounds say nothing of the numbers that an agent saw
_WIDEST_RANGE_IF_TRACED = 1e18  # a custom preprocessor is there to scale such numbers, as timestamps
_MASK = 1e8  # a logit beyond this size is a mask


def check_against_policy(run: Run, exported: Graph, spec: PolicySpec, is_capped: bool) -> None:
    """Raise `RayviveError` unless `run` computes what the policy computes, over a few steps.

    Args:
        run: Runs the file.
        exported: The graph of the export before any rewriting, which is the reference for sampled actions.
        spec: The policy.
        is_capped: Whether the policy runs under the memory limit.
    """
    session, steps = Session(from_raw_vector(spec), is_capped=is_capped), None
    with suppress(RayviveError):
        steps = list(_reference_steps(session, spec, is_binary=False))
    # Zeros and ones are valid wherever a network takes its input for a mask or an index.
    steps = steps or list(_reference_steps(session, spec, is_binary=True))
    choose, rng = action_chooser(spec.action_space, spec.action_rule), np.random.default_rng(0)
    for inputs, expected in steps:
        for name, space in ((OBS, spec.observation_space), (PREV_ACTION, spec.action_space)):
            if name in inputs:
                inputs |= _by_port(name, space, from_vector(space, inputs.pop(name)))
        if RANDOM in exported.inputs:
            inputs[RANDOM] = rng.random((len(expected[LOGITS]), *exported.inputs[RANDOM].shape))
        found = run(
            inputs := {name: inputs[name].astype(port.dtype) for name, port in exported.inputs.items()}
        )
        compare(found, expected)
        if RANDOM in exported.inputs:
            compare(found, run_on_inputs(exported, [inputs])[0])
        elif not np.isnan(found[LOGITS]).any():
            # From the file's own logits, since rounding may decide a tie either way.
            for name, action in zip(("action", "raw_action"), choose(found[LOGITS], None), strict=True):
                compare(found, _by_port(name, spec.action_space, action))


def check_against_graph(run: Run, graph: Graph) -> None:
    """Raise `RayviveError` unless `run` computes what `graph` computes."""
    probes = [binary_inputs(graph, rows) for rows in _ROWS_OF_STEPS]
    for inputs, expected in zip(probes, run_on_inputs(graph, probes), strict=True):
        compare(run(inputs), expected)


def binary_inputs(graph: Graph, rows: int) -> dict[str, Array]:
    """Return a batch of zeros and ones for each input."""
    rng = np.random.default_rng(rows)
    return {
        name: rng.integers(2, size=(rows, *port.shape)).astype(port.dtype)
        for name, port in graph.inputs.items()
    }


def compare(found: Arrays, expected: Arrays) -> None:
    """Raise `RayviveError` for the first output that differs by more than rounding."""
    for name, right in expected.items():
        if found[name].shape != right.shape:
            raise RayviveError(f"its {name!r} has the shape {found[name].shape}, not {right.shape}")
        # Rounding errors grow with the largest number of a layer, and reach its small ones too.
        margin = TOLERANCE * max(1, np.abs(right[np.abs(right) < _MASK]).max(initial=0) / 10)
        is_close = np.isclose(found[name], right, TOLERANCE, margin, equal_nan=True)
        if not is_close.all():
            error = np.abs(found[name][~is_close] - right[~is_close]).max()
            raise RayviveError(f"its {name!r} is off by {error:.2g}")


def _by_port(name: str, space: Space, value: object) -> dict[str, Array]:
    return dict(
        zip((leaf_name(name, path) for path, _ in leaves(space)), leaf_values(space, value), strict=True)
    )


def _reference_steps(
    session: Session, spec: PolicySpec, is_binary: bool
) -> Iterator[tuple[dict[str, Array], dict[str, Array]]]:
    """The inputs of the policy's graph at each step, and its outputs."""
    rng, state = np.random.default_rng(0), initial_state(spec, _ROWS_OF_STEPS[:1])
    for rows in _ROWS_OF_STEPS:
        inputs = {
            OBS: _sample(spec.observation_space, rows, rng, is_binary, None if is_binary else spec),
            PREV_ACTION: _sample(spec.action_space, rows, rng, is_binary),
            PREV_REWARD: rng.standard_normal(rows),
            **{state_in(index): member[:rows] for index, member in enumerate(state)},
        }
        outputs = session.run(
            {name: inputs[name].astype(port.dtype) for name, port in session.inputs.items()}
        )
        state = tuple(outputs[state_out(index)] for index in range(len(state)))
        yield inputs, outputs


def _sample(
    space: Space, rows: int, rng: np.random.Generator, is_binary: bool, spec: PolicySpec | None = None
) -> Array:
    """Raw vectors in float64. Where `spec` has a filter, they are spread as its statistics are."""
    parts: list[Array] = []
    end = 0
    for _, leaf in leaves(space):
        shape = (rows, leaf.size)
        start, end = end, end + (math.prod(input_shape(leaf, spec.preprocessing)) if spec else 0)
        if isinstance(leaf, Repeated):
            lengths = rng.integers(leaf.max_len, size=(rows, 1), endpoint=True)
            entries = _sample(leaf.child, rows * leaf.max_len, rng, is_binary).reshape(rows, leaf.max_len, -1)
            entries[np.arange(leaf.max_len) >= lengths] = 0
            parts += [lengths, entries.reshape(rows, -1)]
        elif is_binary or not isinstance(leaf, Box):
            parts.append(rng.integers(categories(leaf) or 2, size=shape))
        else:
            values, is_traced = rng.standard_normal(shape), spec and spec.preprocessing.traced
            low, high = (bound.ravel() for bound in leaf.bounds())
            if leaf.dtype in (np.uint8, np.bool_):
                low, high = low.clip(0, 255), high.clip(0, 255)
            if spec and spec.filter and not is_traced and end - start == leaf.size:
                values = spec.filter.mean.ravel()[start:end] + spec.filter.divisor.ravel()[start:end] * values
            elif (high - low < (_WIDEST_RANGE_IF_TRACED if is_traced else _WIDEST_RANGE)).all():
                values = rng.uniform(low, high, shape)
            values = values.clip(low, high)
            parts.append((values if leaf.dtype.kind == "f" else values.round()).astype(leaf.dtype))
    return np.concatenate(parts, axis=1, dtype=np.float64)
