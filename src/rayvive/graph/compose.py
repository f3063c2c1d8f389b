"""A policy's pieces joined into larger graphs."""

from __future__ import annotations

from rayvive.graph.builder import GraphBuilder
from rayvive.graph.model import OBS, Graph
from rayvive.graph.policy_spec import PolicySpec
from rayvive.graph.preprocessing import add_filter, add_preprocessing
from rayvive.spaces import vector_size


def raw_vector_dtype(spec: PolicySpec) -> str:
    return "float32" if spec.filter is None else "float64"


def add_network_input(builder: GraphBuilder, raw_vector: str, spec: PolicySpec) -> str:
    """Preprocess and filter a raw vector of `raw_vector_dtype`; the result is float32."""
    dtype = raw_vector_dtype(spec)
    value = add_preprocessing(builder, raw_vector, spec.observation_space, spec.preprocessing, dtype)
    return value if spec.filter is None else add_filter(builder, value, spec.filter)


def from_raw_vector(spec: PolicySpec) -> Graph:
    """The step graph with the same ports, except that `obs` is the observation's raw vector."""
    builder = GraphBuilder()
    raw_vector = builder.input(OBS, (vector_size(spec.observation_space),), raw_vector_dtype(spec))
    inputs = {
        name: builder.input(name, port.shape) for name, port in spec.graph.inputs.items() if name != OBS
    }
    inputs[OBS] = add_network_input(builder, raw_vector, spec)
    for name, value in builder.inline(spec.graph, inputs).items():
        builder.output(name, value, spec.graph.outputs[name].shape)
    return builder.graph()
