"""Trace a model class into a step graph in this process, and check the graph against the class."""

from __future__ import annotations

import io
import logging
import math
import pkgutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from typing import Any

from rayvive.checkpoint.saved import FLAT_VECTOR
from rayvive.errors import RayviveError, RayviveWarning
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.custom_model import CapturedModel, ModelRequest, ModuleRequest, Part
from rayvive.graph.model import LOGITS, VALUE, StepGraph, state_in, state_out
from rayvive.graph.traced import Traced
from rayvive.spaces import Box
from rayvive.stubs import active_release
from rayvive.stubs.catalog import distribution_and_size
from rayvive.stubs.inert import Placeholder
from rayvive.tracing.arguments import gym_space, model_config
from rayvive.tracing.distribution import trace_old_distribution
from rayvive.tracing.failures import GIVE_SETTINGS, TracingError, report_model_errors
from rayvive.tracing.importing import fail_on_lost_names
from rayvive.tracing.model_file import framework_of
from rayvive.tracing.preprocessor import trace_preprocessor
from rayvive.tracing.trace import Trace, run, sample_inputs, simplify_trace, verify
from rayvive.tracing.user_code import source_path

_TRACERS = {"tf": "rayvive.tracing.tf.trace:trace", "torch": "rayvive.tracing.torch.trace:trace"}
_Q_HEADS = ("get_q_value_distributions", "get_state_value", "get_advantages_or_q_values")


def capture_class(cls: Any, request: ModelRequest) -> CapturedModel:
    """Trace a ModelV1 or ModelV2 class."""
    with _tracing_context(cls, request):
        _check_class(cls, request)
        is_model_v1 = hasattr(cls, "_build_layers_v2")
        if (
            request.role == "lstm_input"
            and not is_model_v1
            and not active_release.current().wraps_custom_model_v2
        ):
            request = replace(request, role="policy")
        trace = _trace(cls, request)
        graph = _step_graph(trace, request)
    return CapturedModel(graph, trace.claimed, cls.__name__, is_model_v1, request.role)


def capture_part(cls: Any, key: Part, model: Any, request: ModelRequest) -> Traced:
    """Trace a preprocessor or an action distribution. `model` is the policy's own model class, if any."""
    with _tracing_context(cls, request):
        if key == "custom_preprocessor":
            return trace_preprocessor(cls, request)
        make, size = distribution_and_size(
            cls, gym_space(request.action_space), model_config(cls, request), request.framework
        )
    request = replace(request, num_outputs=size)
    is_wrapped = request.model_config.get("use_lstm") or request.model_config.get("use_attention")
    model = model if hasattr(model, "forward") and not is_wrapped else None
    try:
        with _tracing_context(cls, request):
            return trace_old_distribution(cls, make, model, request, _trace)
    except RayviveError:
        if model is not None:  # the two are traced together, so the fault may be the model's alone
            capture_class(model, request)
        raise


def capture_module(cls: Any, catalog: Any, request: ModuleRequest) -> CapturedModel:
    """Trace an RLModule class, built with the class `catalog`."""
    from rayvive.tracing.torch import modules

    with _tracing_context(cls, request):
        model, as_model = modules.as_model_class(cls, catalog, request)
        as_model, distribution, explores = modules.with_distribution(model, as_model, _trace)
        trace = _trace(model, as_model)
        graph = _step_graph(trace, as_model)
    graph = modules.from_raw_vector(graph, as_model)
    return CapturedModel(
        graph, trace.claimed, cls.__name__, distribution=distribution, has_own_exploration=explores
    )


@contextmanager
def _tracing_context(cls: Any, request: ModelRequest | ModuleRequest) -> Iterator[None]:
    if isinstance(cls, Placeholder):
        raise cls.reason
    if not isinstance(cls, type):
        raise RayviveError(f"Policy {request.policy_id!r} needs a class, and {cls!r} was registered.")
    what_failed = f"{cls.__name__} cannot be traced for policy {request.policy_id!r}"
    with (
        report_model_errors(source_path(cls), what_failed),
        fail_on_lost_names(),
        active_release.use_release(request.release),
        _silence_output(),
    ):
        yield


@contextmanager
def _silence_output() -> Iterator[None]:
    """Silence the model's prints, logs and warnings, and give each of our own warnings only once."""
    silenced = logging.root.manager.disable
    sink = io.StringIO()
    with warnings.catch_warnings(record=True) as caught, redirect_stdout(sink), redirect_stderr(sink):
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", RayviveWarning)
        logging.disable(logging.CRITICAL)
        try:
            yield
        finally:
            logging.disable(silenced)
    for note in dict.fromkeys(str(w.message) for w in caught if w.category is RayviveWarning):
        warnings.warn(RayviveWarning(note), stacklevel=2)


def _check_class(cls: type, request: ModelRequest) -> None:
    if placeholder := vars(next((b for b in cls.__mro__ if "stands_for" in vars(b)), object)).get(
        "stands_for"
    ):
        raise placeholder.reason
    framework = framework_of(cls)
    if framework is None:
        raise TracingError("it derives from none of TFModelV2, TorchModelV2 and Model")
    if framework != request.framework:
        cause = f"it is a {framework} model, and the checkpoint's weights are {request.framework}'s"
        raise TracingError(
            cause,
            "Name the class that the agent was trained with: model_class= (--model-class).",
            needs=["model_class"],
        )
    if list(request.weights) == [FLAT_VECTOR]:
        raise TracingError("Ray 0.7 saved one unnamed vector, whose order is not known for a custom model")
    if request.role == "encoder" and (head := next((name for name in _Q_HEADS if hasattr(cls, name)), None)):
        raise TracingError(f"it has its own {head}, and only RLlib's Q heads are supported")


def _trace(cls: type, request: ModelRequest) -> Trace:
    """Trace with float observations and, if that fails for an integer Box, with integers.

    Which of the two a model got depended on the release and the filter.
    """
    tracer = pkgutil.resolve_name(_TRACERS[request.framework])
    space = request.observation_space
    try:
        trace: Trace = tracer(cls, request, "float32")
    except (TypeError, ValueError, RuntimeError, IndexError) as error:
        if not isinstance(space, Box) or space.dtype.kind == "f":
            raise
        try:
            trace = tracer(cls, request, "int64" if space.dtype.itemsize == 8 else "int32")
        except Exception:
            raise error from None
    return trace


def _step_graph(trace: Trace, request: ModelRequest) -> StepGraph:
    lean = simplify_trace(trace, request)
    shapes = {name: a.shape for name, a in run(lean, sample_inputs(request, trace.initial_state, 2)).items()}
    if len(shapes[LOGITS]) != 2 or shapes[LOGITS][0] != 2:
        raise TracingError(f"for 2 observations its output has shape {shapes[LOGITS]}", GIVE_SETTINGS)
    size = shapes[LOGITS][1]
    if request.role == "policy" and request.num_outputs not in (None, size):
        cause = f"it gives {size} outputs, and {request.action_space} needs {request.num_outputs}"
        raise TracingError(cause, GIVE_SETTINGS)

    builder = GraphBuilder()
    states = {state_in(index): builder.state(state) for index, state in enumerate(trace.initial_state)}
    others = {
        name: builder.input(name, port.shape) for name, port in lean.inputs.items() if name not in states
    }
    values = builder.inline(lean, states | others)
    next_state = []
    for index, state in enumerate(trace.initial_state):
        value, shape = values[state_out(index)], shapes[state_out(index)]
        next_state.append(value if shape == (2, *state.shape) else builder.reshape(value, [-1, *state.shape]))
    has_value = VALUE in shapes and math.prod(shapes[VALUE]) == 2
    graph = builder.step_graph(values[LOGITS], size, values[VALUE] if has_value else None, next_state)
    verify(graph, trace.reference, request)
    return graph
