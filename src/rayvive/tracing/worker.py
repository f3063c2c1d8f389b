"""The process that runs a model file, and answers one request after another.

From a model class to a checked step graph, in this process.
"""

from __future__ import annotations

import hashlib
import io
import logging
import math
import os
import pickle
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rayvive.checkpoint.saved import FLAT_VECTOR
from rayvive.errors import MissingInformation, RayviveError, RayviveWarning
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.custom_model import CapturedModel, ModelNotFound, ModelRequest, ModuleRequest, Part
from rayvive.graph.model import LOGITS, VALUE, StepGraph, state_in, state_out
from rayvive.graph.traced import Traced
from rayvive.releases.history import Version
from rayvive.spaces import Box
from rayvive.stubs import active_release, hook
from rayvive.stubs.inert import Inert
from rayvive.tracing.distribution import trace_old_distribution
from rayvive.tracing.failures import GIVE_SETTINGS, ModelFault, explained, namespaces_of, source_path
from rayvive.tracing.importing import import_leniently, mention_failed_stars, nothing_lost
from rayvive.tracing.model_file import LoadedFile, framework_of
from rayvive.tracing.preprocessor import trace_preprocessor
from rayvive.tracing.trace import Trace, act_alike, lean_graph, run, sample_inputs, verify
from rayvive.tracing.worker_process import Answer

_TRACERS = {"tf": "rayvive.tracing.tf.trace:trace", "torch": "rayvive.tracing.torch.trace:trace"}
_Q_HEADS = ("get_q_value_distributions", "get_state_value", "get_advantages_or_q_values")


def capture_class(cls: Any, request: ModelRequest) -> CapturedModel:
    with _capturing(cls, request):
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
    """`model` is the policy's model class, if that is the user's too."""
    with _capturing(cls, request):
        if key == "custom_preprocessor":
            return trace_preprocessor(cls, request)
        return trace_old_distribution(cls, model, request, _trace)


def capture_module(cls: Any, catalog: Any, request: ModuleRequest) -> CapturedModel:
    from rayvive.tracing.torch import modules

    with _capturing(cls, request):
        model, as_model = modules.adapted(cls, catalog, request)
        as_model, distribution = modules.with_distribution(model, as_model, _trace)
        trace = _trace(model, as_model)
        graph = _step_graph(trace, as_model)
    graph = modules.from_raw_vector(graph, as_model)
    return CapturedModel(graph, trace.claimed, cls.__name__, distribution=distribution)


@contextmanager
def _capturing(cls: Any, request: ModelRequest | ModuleRequest) -> Iterator[None]:
    if isinstance(cls, Inert):
        raise cls.reason
    if not isinstance(cls, type):
        raise RayviveError(f"Policy {request.policy_id!r} needs a class, and {cls!r} was registered.")
    what_failed = f"{cls.__name__} cannot be captured for policy {request.policy_id!r}"
    with (
        explained(source_path(cls), what_failed),
        nothing_lost(),
        active_release.acting_as(request.release),
        _quietly(),
    ):
        mention_failed_stars(namespaces_of(cls))
        yield


@contextmanager
def _quietly() -> Iterator[None]:
    """The model is built several times: drop its prints, logs and warnings, and give ours once each."""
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
        raise ModelFault("it derives from none of TFModelV2, TorchModelV2 and Model")
    if framework != request.framework:
        cause = f"it is a {framework} model, and the checkpoint's weights are {request.framework}'s"
        raise ModelFault(
            cause, "Name the class that the agent was trained with: model_class= (--model-class)."
        )
    if list(request.weights) == [FLAT_VECTOR]:
        raise ModelFault("Ray 0.7 saved one unnamed vector, whose order is not known for a custom model")
    if request.role == "encoder" and (head := next((name for name in _Q_HEADS if hasattr(cls, name)), None)):
        raise ModelFault(f"it has its own {head}, and only RLlib's Q heads are supported")


def _trace(cls: type, request: ModelRequest) -> Trace:
    """An integer Box came as floats or as integers, by release and filter. A model that minds says so."""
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
    lean = lean_graph(trace, request)
    shapes = {name: a.shape for name, a in run(lean, sample_inputs(request, trace.initial_state, 2)).items()}
    if len(shapes[LOGITS]) != 2 or shapes[LOGITS][0] != 2:
        raise ModelFault(f"for 2 observations its output has shape {shapes[LOGITS]}", GIVE_SETTINGS)
    size = shapes[LOGITS][1]
    if request.role == "policy" and request.num_outputs not in (None, size):
        cause = f"it gives {size} outputs, and {request.action_space} needs {request.num_outputs}"
        raise ModelFault(cause, GIVE_SETTINGS)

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


def main(path: str, model_class: str) -> None:
    # The pipes move to other descriptors, where the file's own input() and print() cannot reach them.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.argv = [path]
    import_leniently()
    worker = Worker(Path(path), model_class or None)
    with suppress(EOFError):
        while True:
            pickle.dump(worker.answer(*pickle.load(requests)), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()


class Worker:
    def __init__(self, path: Path, model_class: str | None) -> None:
        self._file = LoadedFile(path)
        self._model_class = model_class
        self._answers: dict[bytes, Answer] = {}

    def answer(self, request: ModelRequest | ModuleRequest, part: Part | None) -> Answer:
        key = hashlib.sha256(pickle.dumps((request, part))).digest()
        if key not in self._answers:
            is_module = isinstance(request, ModuleRequest)
            self._answers[key] = (self._answer if is_module else self._answer_for_range)(request, part)
        return self._answers[key]

    def _answer_for_range(self, request: Any, part: Part | None) -> Answer:
        """Try each release that the files allow and that would treat this class differently."""
        earliest, latest = request.release, request.latest_release or request.release
        answers: dict[Version, Answer] = {}
        release: Version | None = earliest
        while release is not None:
            answers[release] = self._answer(replace(request, release=release), part)
            release = active_release.current().next_change(latest)
        fitting = [(v, found) for v, (found, _) in answers.items() if not isinstance(found, RayviveError)]
        if not fitting:
            return answers[earliest]
        first, model = fitting[0]
        for other, rival in fitting[1:]:
            if not act_alike(model, rival, request):
                names = (".".join(map(str, version)) for version in (first, other))
                name = model.class_name if isinstance(model, CapturedModel) else model.name
                return MissingInformation(
                    f"{self._file.path}: {name} acts differently on Ray {' and '.join(names)}, "
                    "and the checkpoint does not say which release wrote it. Pass release= (--release)."
                ), []
        return answers[first]

    def _answer(self, request: Any, part: Part | None) -> Answer:
        hook.install(request.release)
        active_release.choose(request.release)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RayviveWarning)
            try:
                with explained(self._file.path, "cannot be run"):
                    self._file.run()
                    capture = self._capture(request, part)
                _hide_gpus()
                found = capture()
            except RayviveError as error:
                return error, []
        return found, list(dict.fromkeys(str(w.message) for w in caught if w.category is RayviveWarning))

    def _capture(self, request: Any, part: Part | None) -> Callable[[], CapturedModel | Traced]:
        file, model = self._file, None
        if isinstance(request, ModuleRequest):
            return partial(capture_module, *file.find_module(request, self._model_class), request)
        if part is None:
            return partial(capture_class, file.find_class(request, self._model_class), request)
        if part == "custom_action_dist" and request.model_config.get("custom_model"):
            with suppress(ModelNotFound):
                model = file.find_class(request, self._model_class)
        return partial(capture_part, file.find_part(request, part), part, model, request)


def _hide_gpus() -> None:
    """CUDA's are hidden by the environment; Metal's only by this call."""
    if tf := sys.modules.get("tensorflow"):
        with suppress(RuntimeError):
            tf.config.set_visible_devices([], "GPU")
