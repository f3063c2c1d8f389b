"""Each operator gives in torch what it gives in onnxruntime, and runs on `meta`."""

import numpy as np
import pytest

from rayvive.graph.model import Graph, Node

pytestmark = pytest.mark.needs("torch")

RNG = np.random.default_rng(0)


def floats(*shape, low=-2.0, high=2.0):
    return RNG.uniform(low, high, shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def example(op, *inputs, outputs=1, opset=17, **attributes):
    return pytest.param(op, inputs, outputs, opset, attributes, id=op)


X, Y, IMAGE, ROW = floats(2, 3, 4), floats(3, 4), floats(2, 4, 7, 6), floats(4)
POSITIVE, UNIT = floats(3, 4, low=1.1), floats(3, 4, low=-0.9, high=0.9)
TIES = np.array([[1, 3, 3, 0], [2, 2, 1, 2]], np.float32)
LAST = np.iinfo(np.int64).max
ANY_NUMBER = """Abs Asinh Atan Ceil Celu Cos Cosh Dropout Elu Erf Exp Floor HardSigmoid HardSwish Identity
LeakyRelu LogSoftmax LpNormalization Neg Reciprocal Relu Round Selu Shape Sigmoid Sign Sin Sinh Size Softmax
Softplus Softsign Tan Tanh ThresholdedRelu Transpose Flatten Trilu"""
PAIRS = "Add Sub Mul Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Sum Mean PRelu"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare"

EXAMPLES = [
    *(example(op, X) for op in ANY_NUMBER.split()),
    *(example(op, POSITIVE) for op in ("Log", "Sqrt", "Acosh")),
    *(example(op, UNIT) for op in ("Asin", "Acos", "Atanh")),
    *(example(op, X, Y) for op in PAIRS.split()),
    *(example(op, X > 0, Y > 0) for op in ("And", "Or", "Xor")),
    *(example(f"Reduce{op}", abs(X), axes=[0, -1], keepdims=0) for op in REDUCTIONS.split()),
    *(example(op, np.array([1, np.nan, np.inf, -np.inf], np.float32)) for op in ("IsNaN", "IsInf")),
    *(example(op, TIES, axis=1, select_last_index=last) for op in ("ArgMax", "ArgMin") for last in (0, 1)),
    *(example("Pad", X, ints(0, 1, 2, 0, 2, 1), mode=mode) for mode in ("constant", "reflect", "edge")),
    *(example("DepthToSpace", floats(1, 8, 2, 3), blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    example("SpaceToDepth", floats(1, 3, 4, 6), blocksize=2),
    example("Pad", X, ints(1, -1), np.float32(3), ints(-1), opset=18),
    example("Not", X > 0),
    example("Pow", POSITIVE, ints(2)),
    example("Div", ints(7, -7), ints(2, 2)),
    example("Mod", ints(7, -7), ints(3, 3)),
    example("Mod", X, POSITIVE, fmod=1),
    example("Where", Y > 0, X, ROW),
    example("Clip", X, None, np.float32(0.5)),
    example("Clip", X, np.float32(-1), np.float32(0.5)),
    example("Cast", X, to=6),
    example("Cast", X.round(), to=9),
    example("CastLike", X, ints(1)),
    example("ReduceSum", X),
    example("ReduceSum", X, ints(1)),
    example("ReduceSum", X, noop_with_empty_axes=1),
    example("ReduceMean", X, ints(-1), opset=18, keepdims=0),
    example("CumSum", X, np.int64(1), exclusive=1, reverse=1),
    example("Shape", X, start=1, end=-1),
    example("Range", np.int64(7), np.int64(0), np.int64(-3)),
    example("ConstantOfShape", ints(2, 3), value=np.array([1.5], np.float32)),
    example("Reshape", X, ints(0, -1, 2)),
    example("Flatten", X, axis=-1),
    example("Squeeze", floats(1, 3, 1), ints(-1)),
    example("Squeeze", floats(1, 3, 1)),
    example("Unsqueeze", Y, ints(-1, 0)),
    example("Transpose", X, perm=[1, 0, 2]),
    example("Expand", floats(3, 1), ints(2, 1, 4)),
    example("Tile", Y, ints(2, 3)),
    example("Concat", X, floats(2, 1, 4), axis=-2),
    example("Split", X, ints(1, 3), outputs=2, axis=2),
    example("Split", X, outputs=2, axis=-1),
    example("Split", floats(7), outputs=3, opset=18, num_outputs=3),
    example("Slice", X, ints(1, -3), ints(LAST, -1), ints(0, -1)),
    example("Slice", X, ints(-1, 9), ints(-LAST, 0), ints(1, 2), ints(-1, -2)),
    example("Slice", X, ints(-9), ints(-LAST), ints(2), ints(-1)),
    example("Gather", X, ints([0, -1], [2, 2]), axis=1),
    example("Gather", X, np.int32(-1), axis=-1),
    example("GatherElements", Y, ints([0], [-1], [2]), axis=1),
    example("GatherND", X, ints([0, 1], [1, -1])),
    example("GatherND", X, ints([[1], [0]], [[2], [2]]), batch_dims=1),
    example("ScatterND", Y, ints([2], [0]), floats(2, 4)),
    example("ScatterElements", Y, ints([1, 1], [-1, 0]), floats(2, 2), axis=1, reduction="add"),
    example("OneHot", ints([0, -1, 7]), np.int64(3), np.array([-1, 2], np.float32), axis=1),
    example("TopK", TIES, ints(2), outputs=2),
    example("MatMul", X, floats(4, 2)),
    example("Gemm", Y, floats(2, 3), floats(2), transA=1, transB=1, alpha=0.5, beta=2.0),
    example("Gemm", Y, floats(4, 2), alpha=0.5),
    example("Einsum", X, Y, equation="bij,kj->bik"),
    example("BatchNormalization", IMAGE, ROW, floats(4), floats(4), POSITIVE[0], epsilon=0.1),
    example("InstanceNormalization", IMAGE, ROW, floats(4)),
    example("LayerNormalization", X, Y, floats(3, 4), axis=1),
    example("Conv", IMAGE, floats(6, 2, 3, 2), floats(6), group=2, pads=[0, 1, 2, 1], dilations=[2, 1]),
    example("Conv", IMAGE, floats(2, 4, 4, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
    example("Conv", X, floats(2, 3, 2), auto_pad="SAME_LOWER"),
    example("ConvTranspose", IMAGE, floats(4, 2, 3, 3), floats(2), strides=[2, 2], pads=[0, 1, 1, 1]),
    example("MaxPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    example("MaxPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    example("AveragePool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    example("AveragePool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    example("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1),
    example("GlobalAveragePool", IMAGE),
    example("GlobalMaxPool", IMAGE),
    *(
        example("Resize", IMAGE, None, *target, coordinate_transformation_mode=convention, **mode)
        for target in ([np.float32([1, 1, 2, 3])], [None, ints(2, 4, 3, 12)])
        for convention in ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")
        for mode in ({}, {"nearest_mode": "floor"}, {"nearest_mode": "round_prefer_ceil"}, {"mode": "linear"})
    ),
    example(
        "Resize",
        *(IMAGE, None, None, ints(2, 4, 14, 9)),
        coordinate_transformation_mode="tf_half_pixel_for_nn",
        nearest_mode="floor",
    ),
]


def reference(node, arrays, opset):
    import onnxruntime
    from onnx import helper, numpy_helper

    attributes = {
        key: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for key, value in node.attributes.items()
    }
    graph = helper.make_graph(
        [helper.make_node(node.op, node.inputs, node.outputs, **attributes)],
        "example",
        [],
        [helper.make_empty_tensor_value_info(name) for name in node.outputs],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})


@pytest.mark.parametrize(("op", "inputs", "count", "opset", "attributes"), EXAMPLES)
def test_operator(op, inputs, count, opset, attributes):
    import torch

    from rayvive.torch_graph.registry import OPERATORS
    from rayvive.torch_graph.runners import GraphRunner

    names = tuple("" if array is None else f"in{index}" for index, array in enumerate(inputs))
    arrays = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True) if name}
    node = Node(op, names, tuple(f"out{index}" for index in range(count)), attributes)
    plain = OPERATORS[op].plain if op in OPERATORS else (0,)
    constants = {name: array for name, array in arrays.items() if names.index(name) in plain}
    given = {name: torch.tensor(array) for name, array in arrays.items() if name not in constants}
    given["unread"] = torch.zeros(1)
    runner = GraphRunner(Graph((node,), {}, dict.fromkeys(node.outputs), {}, constants, opset))

    found = runner(given)
    on_meta = runner.to("meta")({name: tensor.to("meta") for name, tensor in given.items()})
    for name, expected in zip(node.outputs, reference(node, arrays, opset), strict=True):
        np.testing.assert_allclose(found[name].numpy(), expected, rtol=1e-5, atol=1e-5, strict=True)
        assert on_meta[name].is_meta and on_meta[name].shape == expected.shape


def test_every_operator_has_an_example():
    from rayvive.torch_graph.ops_lstm import SEQUENCE_LSTM, TAKE_ROWS
    from rayvive.torch_graph.program import OPERATORS
    from rayvive.torch_graph.script import EXPAND_TO_BATCH

    # These two are ours, so onnxruntime cannot give their values.
    assert OPERATORS.keys() - {entry.id for entry in EXAMPLES} == {SEQUENCE_LSTM, TAKE_ROWS, EXPAND_TO_BATCH}
