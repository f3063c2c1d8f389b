"""Trace a user's action distribution into a graph.

It is traced as part of a model, since it may use the model's layers. That model gets two more states: the
logits come in as one, and uniform random numbers as the other. Both actions go out in their place.
"""

from __future__ import annotations

import math
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from rayvive import spaces
from rayvive.errors import RayviveWarning
from rayvive.graph.actions import GAMMA_TRIES
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.custom_model import ModelRequest
from rayvive.graph.model import LOGITS, state_in, state_out
from rayvive.graph.onnx_io import to_onnx
from rayvive.graph.traced import GREEDY, NOISE, SAMPLED, Traced
from rayvive.spaces import flatten_structure
from rayvive.tracing.failures import LostNameError, TracingError
from rayvive.tracing.trace import Trace, first_difference, run, sample_inputs, simplify_trace

_OPEN_INTERVAL = (2.0**-25, 1 - 2.0**-24)


class Noise:
    """Replaces a framework's random functions by ones that draw on an input of uniform numbers.

    `source` is [batch, many], and `used` counts the columns taken. Every draw leads with the batch axis.
    """

    def __init__(self, source: Any, framework: str) -> None:
        self.used = 0
        self._source, self._is_torch = source, framework == "torch"
        self._library: Any = sys.modules["torch" if self._is_torch else "tensorflow"]
        self._math = self._library if self._is_torch else self._library.math

    def uniform(self, like: Any) -> Any:
        """Draw uniform numbers between 0 and 1, in the shape of `like`."""
        start, shape = self.used, [int(size) for size in like.shape[1:]]
        self.used += math.prod(shape)
        clip = self._library.clamp if self._is_torch else self._library.clip_by_value
        return self._library.reshape(clip(self._source[:, start : self.used], *_OPEN_INTERVAL), [-1, *shape])

    def normal(self, like: Any) -> Any:
        """Draw standard normal numbers in the shape of `like`."""
        radius = self._math.sqrt(-2 * self._math.log(self.uniform(like)))
        return radius * self._math.cos(2 * math.pi * self.uniform(like))

    def category(self, logits: Any) -> Any:
        """Draw a category with Gumbel noise.

        The logits are shifted first, or a mask would swamp the noise.
        """
        top = logits.amax(1) if self._is_torch else self._math.reduce_max(logits, 1)
        gumbel = -self._math.log(-self._math.log(self.uniform(logits)))
        return self._library.argmax(logits - top[:, None] + gumbel, 1)[:, None]

    def gamma(self, shape: Any) -> Any:
        """Draw gamma variates: by the Marsaglia-Tsang method for `shape + 1`, then scaled down to `shape`."""
        log, where, scale = self._math.log, self._library.where, shape + 2 / 3
        result = scale
        for _ in range(GAMMA_TRIES):
            x = self.normal(shape)
            root = 1 + x / self._math.sqrt(9 * scale)
            cube = root * root * root
            is_accepted = log(self.uniform(shape)) < x * x / 2 + scale * (1 - cube + log(cube))
            result = where(is_accepted, scale * cube, result)
        return result * self._math.exp(log(self.uniform(shape)) / shape)

    @contextmanager
    def patched(self) -> Iterator[None]:
        """Patch the random functions. One that is not listed stays random, and its trace is refused."""
        with ExitStack() as stack:
            for owner, functions in self._torch() if self._is_torch else self._tensorflow():
                for name, function in functions.items():
                    stack.enter_context(patch.object(owner, name, function, create=True))
            yield

    def _torch(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        torch = self._library
        kinds = torch.distributions

        def categorical(self_: Any, sample_shape: Any = ()) -> Any:
            columns = self_.logits.reshape(self_.logits.shape[0], -1, self_.logits.shape[-1]).unbind(1)
            return torch.cat([self.category(logits) for logits in columns], 1).reshape(self_.batch_shape)

        def dirichlet(self_: Any, sample_shape: Any = ()) -> Any:
            parts = self.gamma(self_.concentration).clamp(min=1e-30)
            return parts / parts.sum(-1, keepdim=True)

        def normal(self_: Any, sample_shape: Any = ()) -> Any:
            return self_.loc + self_.scale * self.normal(self_.loc)

        def bernoulli(self_: Any, sample_shape: Any = ()) -> Any:
            return (self.uniform(self_.probs) < self_.probs).float()

        yield kinds.Categorical, {"sample": categorical}
        yield kinds.Dirichlet, {"sample": dirichlet, "rsample": dirichlet}
        yield kinds.Normal, {"sample": normal, "rsample": normal}
        yield kinds.Bernoulli, {"sample": bernoulli}
        yield torch, {"rand_like": self.uniform, "randn_like": self.normal}

    def _tensorflow(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        tf = self._library

        def normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, *args: Any, **kwargs: Any) -> Any:
            return mean + stddev * self.normal(tf.zeros(shape))

        def uniform(shape: Any, minval: Any = 0.0, maxval: Any = None, dtype: Any = tf.float32) -> Any:
            span = (1.0 if maxval is None else maxval) - minval
            return minval + tf.cast(tf.cast(span, tf.float32) * self.uniform(tf.zeros(shape)), dtype)

        def categorical(logits: Any, num_samples: int, dtype: Any = tf.int64) -> Any:
            return tf.cast(tf.concat([self.category(logits) for _ in range(num_samples)], 1), dtype)

        for module in (tf.random, tf.compat.v1.random):
            yield module, {"normal": normal, "uniform": uniform, "categorical": categorical}
        for module in (tf.compat.v1, tf):
            yield module, {"random_normal": normal, "random_uniform": uniform, "multinomial": categorical}


Tracer = Callable[[type, ModelRequest], Trace]
Act = Callable[[Any, Any, bool], Any]
"""From the logits and the model to the action; greedy unless the last argument is true."""

_MOST_NOISE = 64  # numbers for each logit
_CHECKS = 64


def trace_old_distribution(
    cls: type, make: Callable[[Any, Any], Any], model: type | None, request: ModelRequest, trace: Tracer
) -> Traced:
    """Trace a `custom_action_dist`, which `make` constructs. It may use the layers of `model`."""
    has_layers = model is not None
    if model is None:
        base = "torch_models:TorchNetwork" if request.framework == "torch" else "tf_models:TFModelV2"
        model = type("Model", (_NoLayers, pkgutil.resolve_name(f"rayvive.stubs.{base}")), {})

    def act(logits: Any, built: Any, samples: bool) -> Any:
        distribution = make(logits, built if has_layers else _SettingsOf(built))
        return distribution.sample() if samples else distribution.deterministic_sample()

    assert request.num_outputs is not None
    return trace_distribution(cls, act, request.num_outputs, model, request, trace)


class _NoLayers:
    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> tuple[Any, Any]:
        return input_dict["prev_rewards"], state


class _SettingsOf:
    def __init__(self, model: Any) -> None:
        for name in ("obs_space", "action_space", "num_outputs", "model_config", "framework"):
            setattr(self, name, getattr(model, name))

    def __getattr__(self, name: str) -> Any:
        raise TracingError(f"it uses {name} of a built-in or wrapped model")


def trace_distribution(
    distribution: type, act: Act, size: int, model: type, request: ModelRequest, trace: Tracer
) -> Traced:
    """Trace greedy and sampled actions from `size` logits, or greedy ones alone if sampling fails."""
    try:
        return _traced(distribution, act, size, model, request, trace, samples=True)
    except LostNameError:
        raise
    except Exception as error:
        greedy = _traced(distribution, act, size, model, request, trace, samples=False)
        cause = str(error).partition("\n")[0][:200]
        message = (
            f"{distribution.__name__}'s sampling cannot be traced ({cause}), so "
            f"policy {request.policy_id!r} acts greedily only."
        )
        warnings.warn(RayviveWarning(message), stacklevel=2)
        return greedy


def _traced(
    distribution: type,
    act: Act,
    size: int,
    model: Any,
    request: ModelRequest,
    trace: Tracer,
    samples: bool,
) -> Traced:
    noise_used = []

    class Acting(model):  # type: ignore[misc]
        written_with = distribution

        def get_initial_state(self) -> list[Any]:
            added = (np.zeros(n, np.float32) for n in (size, _MOST_NOISE * size))
            return [*added, *(super().get_initial_state() or ())]

        def __call__(self, input_dict: Any, state: list[Any], seq_lens: Any) -> tuple[Any, list[Any]]:
            logits, source, *own = state
            batch = type(input_dict)((k, x) for k, x in input_dict.items() if not k.startswith("state_in_"))
            outputs, own = super().__call__(batch, own, seq_lens)
            greedy = sampled = raw_vector(act(logits + 0, self, False))
            noise = Noise(source, request.framework)
            if samples:
                with noise.patched():
                    sampled = raw_vector(act(logits + 0, self, True))
            noise_used.append(noise.used)
            return outputs, [greedy, sampled, *own]

    found = trace(Acting, request)
    ends = {GREEDY: state_out(0)} | ({SAMPLED: state_out(1)} if samples else {})
    graph = simplify_trace(replace(found, graph=found.graph.pruned(ends.values())), request)
    read = {name for node in graph.nodes for name in node.inputs}
    if read & graph.inputs.keys() - {state_in(0), state_in(1)}:
        raise TracingError("it reads what the model kept of the observation, and not the logits alone")

    builder, width = GraphBuilder(), spaces.vector_size(request.action_space)
    noise_size = max(1, *noise_used)
    inputs = {state_in(0): builder.input(LOGITS, (size,))}
    if samples:
        inputs[state_in(1)] = builder.input(NOISE, (noise_size,))
    values = builder.inline(graph, inputs)
    for name, end in ends.items():
        builder.output(name, values[end], (width,))
    result = builder.graph()

    rng, probe = np.random.default_rng(0), sample_inputs(request, found.initial_state, _CHECKS)
    probe[state_in(0)] = rng.normal(0, 3, (_CHECKS, size)).astype(np.float32)
    probe[state_in(1)] = rng.random(probe[state_in(1)].shape, np.float32)
    ours = run(result, {LOGITS: probe[state_in(0)], NOISE: probe[state_in(1)][:, :noise_size].copy()})
    theirs = found.reference(probe)
    if ours[GREEDY].shape != (_CHECKS, width):
        raise TracingError(
            f"its action has {ours[GREEDY].shape[1]} numbers, and {request.action_space} {width}"
        )
    if first_difference(ours, {name: theirs[end] for name, end in ends.items()}):
        raise TracingError("its trace and a second, untraced build disagree")
    return Traced(distribution.__name__, (size,), to_onnx(result))


def raw_vector(action: Any) -> Any:
    """Join the leaves of a batch of actions into one float32 tensor."""
    parts = flatten_structure(getattr(action, "batches", action))
    if hasattr(parts[0], "float"):
        return sys.modules["torch"].cat([part.reshape(part.shape[0], -1).float() for part in parts], 1)
    tf = sys.modules["tensorflow"]
    return tf.concat([tf.reshape(tf.cast(part, tf.float32), [tf.shape(part)[0], -1]) for part in parts], 1)
