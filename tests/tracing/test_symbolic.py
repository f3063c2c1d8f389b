"""A traced preprocessor gives what NumPy gives, on other observations than it was checked on."""

import numpy as np
import pytest

from rayvive import RayviveError
from rayvive.graph.custom_model import ModelRequest
from rayvive.graph.policy_spec import Preprocessing
from rayvive.spaces import Box, Discrete, Tuple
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


def trace(function, shape):
    class Custom(Preprocessor):
        def _init_shape(self, obs_space, options):
            return shape

        def transform(self, observation):
            return function(*observation)

    request = ModelRequest("p", "", (2, 5, 1), "tf", SPACE, Discrete(2), Preprocessing(), None, {}, {})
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
    rows = np.array([np.hstack([np.ravel(part) for part in each]) for each in observations], np.float32)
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
