"""The child process that runs a model file and answers tracing requests, one after another."""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from rayvive.errors import MissingInformation, RayviveError, RayviveWarning
from rayvive.graph.custom_model import CapturedModel, ModelNotFound, ModuleRequest, Part
from rayvive.graph.traced import Traced
from rayvive.releases.history import Version, dotted
from rayvive.stubs import active_release, hook
from rayvive.tracing.capture import capture_class, capture_module, capture_part
from rayvive.tracing.failures import report_model_errors
from rayvive.tracing.importing import import_leniently
from rayvive.tracing.model_file import LoadedFile
from rayvive.tracing.trace import outputs_match
from rayvive.tracing.worker_process import Answer, Request


def take_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Move the request and answer pipes to descriptors that the user's input() and print() cannot reach."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, answers


def main(path: str, model_class: str) -> None:
    """Answer requests for the model file at `path` until the parent closes the pipe."""
    requests, answers = take_pipes()
    sys.argv = [path]
    import_leniently()
    worker = Worker(Path(path), model_class or None)
    with suppress(EOFError):
        while True:
            pickle.dump(worker.answer(*pickle.load(requests)), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()


def answer_for_range(
    answer: Callable[[Request, Part | None], Answer], request: Request, part: Part | None, path: Path
) -> Answer:
    """Call `answer` for each possible release that treats the class differently, and require agreement.

    `answer` must make `request.release` the active release afresh, which then notes the facts that were read.
    """
    answers: dict[Version, Answer] = {}
    release: Version | None = request.release
    while release is not None:
        answers[release] = answer(replace(request, release=release), part)
        release = active_release.current().next_change(request.latest_release or request.release)
    outcomes = {version: outcome for version, (outcome, _) in answers.items()}
    for version, outcome in outcomes.items():
        if isinstance(outcome, MissingInformation) and "config.tensorflow_version" in outcome.needs:
            return answers[version]  # the weights fit this release too, so it cannot be passed over
    fitting = [(v, outcome) for v, outcome in outcomes.items() if not isinstance(outcome, RayviveError)]
    if not fitting:
        return answers[request.release]
    first, model = fitting[0]
    for other, rival in fitting[1:]:
        if not outputs_match(model, rival, request):
            name = model.class_name if isinstance(model, CapturedModel) else model.name
            message = (
                f"{path}: {name} acts differently on Ray {dotted(first)} and {dotted(other)}, and the "
                "checkpoint does not say which release wrote it. Pass release= (--release)."
            )
            return MissingInformation(message, needs=["release"]), []
    return answers[first]


class Worker:
    """Traces the classes of one model file, and caches the answers."""

    def __init__(self, path: Path, model_class: str | None) -> None:
        self._file = LoadedFile(path)
        self._model_class = model_class
        self._answers: dict[bytes, Answer] = {}

    def answer(self, request: Request, part: Part | None) -> Answer:
        """Trace the policy's model, or the preprocessor or distribution that `part` names."""
        key = hashlib.sha256(pickle.dumps((request, part))).digest()
        if key not in self._answers:
            self._answers[key] = answer_for_range(self._answer, request, part, self._file.path)
        return self._answers[key]

    def _answer(self, request: Request, part: Part | None) -> Answer:
        hook.install(request.release)
        active_release.choose(request.release)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RayviveWarning)
            try:
                with report_model_errors(self._file.path, "cannot be run"):
                    self._file.run()
                    capture = self._capture(request, part)
                _hide_gpus()
                found = capture()
            except RayviveError as error:
                return error, []
        return found, list(dict.fromkeys(str(w.message) for w in caught if w.category is RayviveWarning))

    def _capture(self, request: Request, part: Part | None) -> Callable[[], CapturedModel | Traced]:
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
    """Hide Metal's GPUs from TensorFlow. The environment already hides CUDA's."""
    if tf := sys.modules.get("tensorflow"):
        with suppress(RuntimeError):
            tf.config.set_visible_devices([], "GPU")
