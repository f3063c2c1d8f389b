"""Add the nodes that turn an observation's raw vector into a network's input: preprocessor and filter."""

from __future__ import annotations

import math

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.actions import logits_size
from rayvive.graph.builder import GraphBuilder, int64s
from rayvive.graph.model import LOGITS, OBS, PREV_ACTION, PREV_REWARD, VALUE, Graph, Port, state_in, state_out
from rayvive.graph.pixels import add_pixel_preprocessing
from rayvive.graph.policy_spec import ObservationFilter, PolicySpec, Preprocessing
from rayvive.spaces import (
    Box,
    Dict,
    Leaf,
    MultiDiscrete,
    Repeated,
    Space,
    Tuple,
    categories,
    leaves,
    vector_size,
)

ATARI_SCREEN = (210, 160, 3)
ATARI_RAM = (128,)


def input_shape(space: Space, preprocessing: Preprocessing) -> tuple[int, ...]:
    """Return the shape of a preprocessed observation. A step graph reads it flattened."""
    if preprocessing.traced:
        return preprocessing.traced.shape
    if isinstance(space, Repeated):
        return (1 + space.max_len * math.prod(input_shape(space.child, preprocessing)),)
    if isinstance(space, Tuple | Dict):
        return (sum(math.prod(input_shape(leaf, preprocessing)) for _, leaf in leaves(space)),)
    if counts := _categories(space, preprocessing):
        return (sum(counts),)
    if preprocessing.pixels and space.shape == ATARI_SCREEN:
        pixels = preprocessing.pixels
        return (pixels.dim, pixels.dim, 1 if pixels.grayscale else 3)
    return space.shape


def add_preprocessing(
    builder: GraphBuilder, raw_vector: str, space: Space, preprocessing: Preprocessing, dtype: str = "float32"
) -> str:
    """Add the preprocessor's nodes, and return the flat network input.

    Input and result are both in `dtype`. If there is nothing to do, `raw_vector` itself is returned.
    """
    if preprocessing.traced:
        return preprocessing.traced.add_preprocessing(builder, raw_vector, dtype)
    parts = [leaf for _, leaf in leaves(space)]
    if not any(isinstance(leaf, Repeated) or _is_atari(leaf, preprocessing) for leaf in parts):
        return _add_one_hot(builder, raw_vector, parts, preprocessing, dtype)
    values = builder.split(raw_vector, [leaf.size for leaf in parts])
    pairs = zip(values, parts, strict=True)
    return builder.concat([_add_leaf(builder, value, leaf, preprocessing, dtype) for value, leaf in pairs])


def add_filter(builder: GraphBuilder, value: str, rule: ObservationFilter) -> str:
    """Add the filter's nodes, and return the float32 result.

    `value` must be float64: float32 would lose a feature whose spread is small beside its mean.
    """
    centred = builder.op("Sub", value, np.asarray(rule.mean, np.float64).ravel())
    scaled = builder.op("Div", centred, np.asarray(rule.divisor, np.float64).ravel())
    single = builder.cast(scaled, "float32")
    return builder.op("Clip", single, -float(rule.clip), float(rule.clip)) if rule.clip else single


def _categories(leaf: Leaf, preprocessing: Preprocessing) -> tuple[int, ...]:
    return (
        ()
        if isinstance(leaf, MultiDiscrete) and not preprocessing.one_hot_multi_discrete
        else categories(leaf)
    )


def _is_atari(leaf: Leaf, preprocessing: Preprocessing) -> bool:
    if _categories(leaf, preprocessing):
        return False
    is_screen = isinstance(leaf, Box) and leaf.shape == ATARI_SCREEN
    return bool(
        (preprocessing.pixels and is_screen) or (preprocessing.ram_scaling and leaf.shape == ATARI_RAM)
    )


def _add_leaf(builder: GraphBuilder, value: str, leaf: Leaf, preprocessing: Preprocessing, dtype: str) -> str:
    if isinstance(leaf, Repeated):
        return _add_repeated(builder, value, leaf, preprocessing, dtype)
    if not _is_atari(leaf, preprocessing):
        return _add_one_hot(builder, value, [leaf], preprocessing, dtype)
    if preprocessing.ram_scaling and leaf.shape == ATARI_RAM:
        offset, divisor = (np.array(number, dtype) for number in preprocessing.ram_scaling)
        shifted = builder.op("Sub", value, offset)
        if preprocessing.ram_wraps and leaf.dtype == np.uint8:
            wrapped = builder.op("Add", shifted, np.array(256, dtype))
            shifted = builder.op("Where", builder.op("Less", value, offset), wrapped, shifted)
        return builder.op("Div", shifted, divisor)
    assert preprocessing.pixels is not None
    return add_pixel_preprocessing(builder, value, preprocessing.pixels, dtype)


def _add_repeated(
    builder: GraphBuilder, value: str, space: Repeated, preprocessing: Preprocessing, dtype: str
) -> str:
    """Write the length, then each entry preprocessed. An absent entry is all zeros, even if one-hot."""
    width = math.prod(input_shape(space.child, preprocessing))
    length, entries = builder.split(value, [1, space.size - 1])
    entries = builder.reshape(entries, [-1, vector_size(space.child)])
    entries = add_preprocessing(builder, entries, space.child, preprocessing, dtype)
    is_present = builder.op("Greater", length, np.arange(space.max_len, dtype=dtype).repeat(width))
    entries = builder.reshape(entries, [-1, space.max_len * width])
    return builder.concat([length, builder.op("Mul", entries, builder.cast(is_present, dtype))])


def _add_one_hot(
    builder: GraphBuilder, value: str, parts: list[Leaf], preprocessing: Preprocessing, dtype: str
) -> str:
    """Repeat each index once for each of its categories and compare: four nodes for any space."""
    if not any(_categories(leaf, preprocessing) for leaf in parts):
        return value
    sources: list[int] = []
    category: list[int] = []  # -1 where the number passes through
    column = 0
    for leaf in parts:
        for count in _categories(leaf, preprocessing) or [0] * leaf.size:
            sources += [column] * max(count, 1)
            category += range(count) if count else [-1]
            column += 1
    repeated = builder.op("Gather", value, int64s(sources), axis=1)
    wanted = np.array(category, dtype)
    one_hot = builder.cast(builder.op("Equal", repeated, wanted), dtype)
    return one_hot if min(category) >= 0 else builder.op("Where", wanted >= 0, one_hot, repeated)


def raw_vector_dtype(spec: PolicySpec) -> str:
    """Return float64 where rounding the observation to float32 could change the network's input."""
    traced = spec.preprocessing.traced
    return "float64" if spec.filter else traced.graph.inputs[OBS].dtype if traced else "float32"


def add_network_input(builder: GraphBuilder, raw_vector: str, spec: PolicySpec) -> str:
    """Preprocess and filter a raw vector of `raw_vector_dtype`; the result is float32."""
    dtype = raw_vector_dtype(spec)
    value = add_preprocessing(builder, raw_vector, spec.observation_space, spec.preprocessing, dtype)
    if spec.filter is not None:
        return add_filter(builder, value, spec.filter)
    return value if dtype == "float32" else builder.cast(value, "float32")


def from_raw_vector(spec: PolicySpec) -> Graph:
    """Return the step graph with preprocessing and filter in front, so that `obs` is the raw vector."""
    builder = GraphBuilder()
    raw_vector = builder.input(OBS, (vector_size(spec.observation_space),), raw_vector_dtype(spec))
    inputs = {
        name: builder.input(name, port.shape) for name, port in spec.graph.inputs.items() if name != OBS
    }
    inputs[OBS] = add_network_input(builder, raw_vector, spec)
    builder.end_with(spec.graph, inputs)
    return builder.graph()


def add_raw_vector(builder: GraphBuilder, flattened: str, space: Space, dtype: str = "float32") -> str:
    """Undo the flattening of the new API stack, in which each Discrete is one-hot."""
    pieces = [
        (size, bool(categories(leaf)))
        for _, leaf in leaves(space)
        for size in categories(leaf) or [leaf.size]
    ]
    if not any(is_one_hot for _, is_one_hot in pieces):
        return flattened
    values = builder.split(flattened, [size for size, _ in pieces])
    return builder.concat(
        [
            builder.cast(builder.op("ArgMax", value, axis=1), dtype) if is_one_hot else value
            for value, (_, is_one_hot) in zip(values, pieces, strict=True)
        ]
    )


def check_consistency(spec: PolicySpec) -> None:
    """Raise `RayviveError` unless the spaces, the filter and the network fit one another."""
    graph = spec.graph
    input_size = math.prod(input_shape(spec.observation_space, spec.preprocessing))
    expected = {OBS: Port((input_size,)), LOGITS: Port((logits_size(spec.action_space, spec.action_rule),))}
    for index, initial in enumerate(graph.initial_state):
        expected[state_in(index)] = expected[state_out(index)] = Port(initial.shape)
    optional = {PREV_ACTION: Port((vector_size(spec.action_space),)), PREV_REWARD: Port(()), VALUE: Port(())}
    ports = {**graph.inputs, **graph.outputs}
    expected.update({name: port for name, port in optional.items() if name in ports})
    for name in {**expected, **ports}:
        if ports.get(name) != expected.get(name):
            raise RayviveError(
                f"The network has {ports.get(name)} as {name!r}, where {spec.observation_space} and "
                f"{spec.action_space} need {expected.get(name)}. Pass the spaces that it was trained on."
            )
    if spec.filter is not None:
        for statistic in (spec.filter.mean, spec.filter.divisor):
            if statistic.size != input_size or not np.isfinite(statistic).all():
                raise RayviveError(
                    f"The saved observation filter does not hold {input_size} finite numbers, as "
                    f"{spec.observation_space} needs. Check the space, or use an earlier checkpoint."
                )
