"""An optimized graph computes what onnxruntime computes from the graph as it was given."""

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayvive.graph.builder import GraphBuilder
from rayvive.graph.onnx_io import to_onnx
from rayvive.runtime.optimize import optimized
from rayvive.runtime.session import Session

LAYERS = st.fixed_dictionaries(
    {
        "filters": st.sampled_from([1, 3, 8, 9, 25]),
        "kernel": st.tuples(st.integers(1, 4), st.integers(1, 4)),
        "strides": st.tuples(st.integers(1, 2), st.integers(1, 2)),
        "pads": st.tuples(*[st.integers(0, 2)] * 4),
        "activation": st.sampled_from(["LeakyRelu", "Sigmoid", "Identity", "Abs"]),
    }
)
OVERCOOKED = [
    {"filters": 25, "kernel": (k, k), "strides": (1, 1), "pads": (p,) * 4, "activation": "LeakyRelu"}
    for k, p in [(5, 2), (3, 1), (3, 0)]
]


def tower_graph(image, layers, flatten_order=(0, 2, 3, 1), towers=1):
    rng, builder = np.random.default_rng(0), GraphBuilder()
    source = builder.reshape(builder.input("obs", [int(np.prod(image))]), [-1, *image])
    source = builder.op("Transpose", source, perm=[0, 3, 1, 2])
    for tower in range(towers):
        x, (*sides, channels) = source, image
        for index, layer in enumerate(layers):
            pads, filters = layer["pads"], layer["filters"]
            padded = [sides[0] + pads[0] + pads[2], sides[1] + pads[1] + pads[3]]
            kernel = [min(pair) for pair in zip(layer["kernel"], padded, strict=True)]
            saved = builder.weight(f"k{tower}{index}", rng.normal(size=(*kernel, channels, filters)) / 8)
            weight = builder.op("Transpose", saved, perm=[3, 2, 0, 1])
            bias = builder.weight(f"b{tower}{index}", rng.normal(size=filters))
            x = builder.op("Conv", x, weight, bias, strides=list(layer["strides"]), pads=list(pads))
            x, channels = builder.op(layer["activation"], x), filters
            sides = [(n - k) // s + 1 for n, k, s in zip(padded, kernel, layer["strides"], strict=True)]
        size = sides[0] * sides[1] * channels
        flat = builder.reshape(builder.op("Transpose", x, perm=list(flatten_order)), [-1, size])
        builder.output(f"features{tower}", flat, [size])
    return builder.graph()


def assert_tuning_changes_nothing(graph, batch):
    feeds = {
        "obs": np.random.default_rng(1).normal(size=(batch or 3, *graph.inputs["obs"].shape)).astype("f")
    }
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(to_onnx(graph), options).run(None, feeds)
    for ours, theirs in zip(Session(graph, batch).run(feeds).values(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("batch", [1, None])
@given(
    image=st.tuples(st.integers(1, 12), st.integers(1, 12), st.sampled_from([1, 3, 10, 26])),
    layers=st.lists(LAYERS, min_size=1, max_size=3),
    flatten_order=st.sampled_from([(0, 2, 3, 1), (0, 1, 2, 3), (0, 3, 1, 2)]),
    towers=st.integers(1, 2),
)
def test_any_tower_keeps_its_result(batch, image, layers, flatten_order, towers):
    assert_tuning_changes_nothing(tower_graph(image, layers, flatten_order, towers), batch)


@pytest.mark.parametrize(
    ("image", "batch", "kernel_shapes"),
    [
        ((5, 4, 26), 1, [(100, 104, 1, 5), (100, 100, 1, 3), (50, 100, 1, 3)]),
        ((5, 4, 26), None, []),
        ((20, 20, 26), None, [(28, 28, 5, 5), (28, 28, 3, 3), (25, 28, 3, 3)]),
    ],
    ids=["by rows", "dense", "padded"],
)
def test_each_form_is_chosen_where_it_pays(image, batch, kernel_shapes):
    graph = tower_graph(image, OVERCOOKED)
    fast = optimized(graph, batch)
    assert [fast.constants[n.inputs[1]].shape for n in fast.nodes if n.op == "Conv"] == kernel_shapes
    assert graph.weights["k00"].shape == (5, 5, 26, 25)
    assert_tuning_changes_nothing(graph, batch)


def test_a_transposed_kernel_is_read_in_place():
    builder = GraphBuilder()
    kernel = np.random.default_rng(0).normal(size=(64, 40)).astype("f")
    transposed = builder.op("Transpose", builder.weight("kernel", kernel), perm=[1, 0])
    builder.output("y", builder.op("Gemm", builder.input("obs", [40]), transposed), [64])
    (used,) = optimized(builder.graph(), 1).constants.values()
    assert used.flags.c_contiguous
    assert np.shares_memory(used, kernel)
    assert_tuning_changes_nothing(builder.graph(), 1)
