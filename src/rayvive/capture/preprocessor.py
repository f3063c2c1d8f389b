"""A user's custom preprocessor as a graph."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import numpy as np

from rayvive import spaces
from rayvive.capture import arguments
from rayvive.capture.failures import GIVE_SETTINGS, ModelFault
from rayvive.capture.probing import first_difference, run, sample_vectors
from rayvive.capture.symbolic import Symbolic, Tape
from rayvive.capture.user_code import Namespace, namespaces_of, rebound
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.custom_model import ModelRequest
from rayvive.graph.model import OBS
from rayvive.graph.onnx_io import to_onnx
from rayvive.graph.simplifying import simplified
from rayvive.graph.traced import PREPROCESSED, Traced
from rayvive.standins.preprocessors import kind_of

_CHECKS = 32


def trace_preprocessor(cls: type, request: ModelRequest) -> Traced:
    space = request.observation_space
    if any(isinstance(leaf, spaces.Repeated) for _, leaf in spaces.leaves(space)):
        raise ModelFault("it reads a Repeated observation, whose length is data")
    traced, untraced = (cls(arguments.gym_space(space), arguments.model_config(cls, request)) for _ in "ab")
    shape, shown = tuple(map(int, traced.shape)), traced.observation_space
    if kind_of(shown) != "Box" or shown.shape != shape or hasattr(shown, "original_space"):
        raise ModelFault(f"it shows the model another space than a plain Box of shape {shape}")

    builder, size = GraphBuilder(), spaces.vector_size(space)
    tape = Tape(builder, builder.input(OBS, (size,)), size)
    vars(traced).update({name: tape.lift(x) for name, x in vars(traced).items() if _is_numeric(x)})
    with _symbolic_numpy(tape, namespaces_of(cls)):
        result = tape.lift(traced.transform(_observation(space, Symbolic(tape, np.arange(size), float))))
    if result.size != math.prod(shape):
        raise ModelFault(f"it makes {result.shape} of {space}, and promises {shape}", GIVE_SETTINGS)
    builder.output(PREPROCESSED, tape.read(result.places), (result.size,))
    graph = simplified(builder.graph())

    rng = np.random.default_rng(0)
    rows = np.vstack([sample_vectors(space, _CHECKS, rng, is_wide) for is_wide in (False, True)])
    expected = np.array([np.ravel(untraced.transform(_observation(space, row))) for row in rows], np.float32)
    if first_difference(run(graph, {OBS: rows}), {PREPROCESSED: expected}):
        raise ModelFault(
            "its trace and the class itself disagree. It may remember earlier observations, draw random "
            "numbers, or need more than float32's precision"
        )
    return Traced(cls.__name__, shape, to_onnx(graph))


def _observation(space: spaces.Space, vector: Any) -> Any:
    """As the environment gave it, from its raw vector."""

    def parts() -> Iterator[Any]:
        start = 0
        for _, leaf in spaces.leaves(space):
            part = vector[start : start + leaf.size].reshape(leaf.shape).astype(leaf.dtype)
            yield part[()] if isinstance(leaf, spaces.Discrete) else part
            start += leaf.size

    observation = spaces.nest(space, parts())
    return OrderedDict(observation) if isinstance(observation, dict) else observation


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fiub"


def _symbolic_numpy(tape: Tape, namespaces: list[Namespace]) -> AbstractContextManager[None]:
    """`np.zeros`, the user's tables and Python's `float` must all be able to hold a traced number."""

    def conversion(kind: type) -> Any:
        def convert(x: Any) -> Any:
            return x.astype(kind).reshape(()) if isinstance(x, Symbolic) else kind(x)

        vars(convert)["dtype"] = np.dtype(kind)  # so that it still serves as one
        return convert

    swaps: dict[int, Any] = {
        id(getattr(np, name)): ours for name, ours in tape.functions.items() if hasattr(np, name)
    }
    swaps[id(np)] = SimpleNamespace(**vars(np) | tape.functions | {"random": np.random})
    swaps |= {id(x): tape.lift(x) for namespace in namespaces for x in namespace.values() if _is_numeric(x)}
    return rebound(namespaces, swaps, added={"float": conversion(float), "int": conversion(int)})
