"""A traced preprocessor gives what NumPy gives, on other observations than it was checked on."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from rayvive import MissingInformation, RayviveError
from rayvive.graph.custom_model import ModelRequest
from rayvive.graph.policy_spec import Preprocessing
from rayvive.spaces import Box, Dict, Discrete, Tuple
from rayvive.stubs.preprocessors import Preprocessor, get_preprocessor
from rayvive.tracing.capture import capture_part
from rayvive.tracing.trace import run

SPACE = Tuple((Box((3, 4), -3, 3), Box((2, 3), 0, 255, "uint8"), Discrete(4)))
TABLE = np.arange(8.0).reshape(4, 2)


def written_through_a_view(x, image, n):
    result = np.zeros((2, 4), dtype=np.float32)
    row = result[1]
    row += x[0]
    result[0, n] = x[2, n]
    return result


def clamped_by_a_mask(x, image, n):
    x = x.copy()
    x[(x > 1) | (x < -2)] = 0.5
    return x


def trace(function, shape, space=SPACE, returned=None):
    class Custom(Preprocessor):
        def _init_shape(self, obs_space, options):
            return shape

        def transform(self, observation):
            return function(*observation)

    request = ModelRequest("p", "", (2, 5, 1), "tf", space, Discrete(2), Preprocessing(), None, {}, {})
    request = replace(request, observation_dicts=returned)
    return capture_part(Custom, "custom_preprocessor", None, request)


@pytest.mark.parametrize(
    "function",
    [
        written_through_a_view,
        clamped_by_a_mask,
        lambda x, image, n: np.append(x.T[::-1], [n / 2, float(x[0, 0])]),
        lambda x, image, n: (image - 128) / 128,
        lambda x, image, n: (image.astype(np.float32) - 128) / 128,
        lambda x, image, n: image // 16 % 3 != 1,
        lambda x, image, n: np.stack(
            [np.tan(x / 3), np.arctan(x), x % -0.7, x // 0.3, np.cos(x), x.prod(0) + x]
        ),
        lambda x, image, n: np.stack(
            [np.sign(x), np.ceil(x), np.tanh(x), np.exp(x), np.isinf(x), np.isnan(x)]
        ),
        lambda x, image, n: np.eye(4)[int(n)] + TABLE[n, 1],
        lambda x, image, n: np.eye(8, dtype=int)[image // 32],
        lambda x, image, n: np.stack([x.max(0), x.std(axis=0), x.argmin(0), np.linalg.norm(x, axis=0)]),
        lambda x, image, n: np.where(x > 0, np.log1p(abs(x)), x.clip(-1, 1) ** 2) @ TABLE,
        lambda x, image, n: np.pad(np.rot90(x), 1, "edge").reshape(2, -1).mean(1, keepdims=True),
        lambda x, image, n: np.hstack([[1.0], np.asarray([x[0], x[1]]).flatten(), x.astype(int)[2]]),
        lambda x, image, n: get_preprocessor(None)(type("Discrete", (), {"n": 4, "shape": ()})()).transform(
            n
        ),
    ],
)
def test_numpy_code_is_reproduced(function):
    rng = np.random.default_rng(7)
    observations = [
        (rng.uniform(-3, 3, (3, 4)).astype(np.float32), rng.integers(256, size=(2, 3), dtype=np.uint8), n)
        for n in range(4)
    ]
    expected = np.array([function(*observation) for observation in observations], np.float32)
    rows = np.array([np.hstack([np.ravel(part) for part in each]) for each in observations], float)
    found = run(trace(function, expected.shape[1:]).graph, {"obs": rows})["preprocessed"]
    np.testing.assert_allclose(found, expected.reshape(4, -1), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x, image, n: x if n else -x, "branches on an observation"),
        (lambda x, image, n: np.sort(x), "calls numpy.sort"),
        (lambda x, image, n: x + np.random.default_rng().random(), "draw random numbers"),
        (lambda x, image, n: x[0], r"makes \(4,\).*promises \(3, 4\)"),
    ],
)
def test_what_a_graph_cannot_hold_is_refused(function, words):
    with pytest.raises(RayviveError, match=f"test_symbolic.py.*{words}"):
        trace(function, (3, 4))


@pytest.mark.parametrize(
    ("dtype", "values", "function"),
    [
        ("float64", 1.6e9 + np.array([30.25, 12.0]), lambda t: (t[:1] - t[1:]) / 60),
        ("float64", 1.6e9 + np.array([30.25, 12.0]), lambda t: t - 1600000001.5),
        ("float64", 1.6e9 + np.array([30.25, 12.0]), lambda t: t.astype(np.float32) - 1.6e9),
        ("int64", np.array([1_600_000_030, 1_600_003_613]), lambda t: np.append(t % 86400, t // 3600 % 24)),
        ("float32", np.float32([0.7, 0.9]), lambda x: np.floor(x * 10)),
        ("float32", np.float32([0.1, 0.3]), lambda x: x > 0.1),
        (
            "float32",
            1.6e9 + np.array([30.25, 12.0]),
            lambda t: t[:1] - t[1:],
        ),  # the Box says less than the truth
    ],
)
def test_precision_is_numpys_own(dtype, values, function):
    expected = function(values)
    traced = trace(function, expected.shape, Tuple((Box((2,), 0, 2e9, dtype),)))
    found = run(traced.graph, {"obs": values[None].astype(float)})["preprocessed"]
    np.testing.assert_array_equal(found[0], expected)


@pytest.mark.parametrize(("returned", "is_known"), [(None, False), ("plain", False), ("ordered", True)])
def test_a_preprocessor_that_goes_by_a_dicts_order_needs_that_order(returned, is_known):
    def by_position(obs):
        return np.concatenate(list(obs.values()))

    space = Tuple((Dict((("z", Box((1,))), ("a", Box((1,))))),))
    assert trace(lambda obs: obs["a"], (1,), space, returned).shape == (1,)
    with nullcontext() if is_known else pytest.raises(MissingInformation, match="order of a dict's keys"):
        graph = trace(by_position, (2,), space, returned).graph
        assert run(graph, {"obs": np.array([[1.0, 2.0]])})["preprocessed"].tolist() == [[1, 2]]
