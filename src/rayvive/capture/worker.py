"""The process that runs a model file, and answers one request after another."""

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
from typing import Any

from rayvive.capture import tracing
from rayvive.capture.failures import explained
from rayvive.capture.importing import import_leniently
from rayvive.capture.model_file import LoadedFile
from rayvive.capture.probing import act_alike
from rayvive.capture.worker_process import Answer
from rayvive.errors import MissingInformation, RayviveError, RayviveWarning
from rayvive.graph.custom_model import CapturedModel, ModelNotFound, ModelRequest, ModuleRequest, Part
from rayvive.graph.traced import Traced
from rayvive.releases import chosen
from rayvive.releases.versions import Version
from rayvive.standins import hook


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
            release = chosen.current().next_change(latest)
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
        chosen.choose(request.release)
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
            return partial(tracing.capture_module, *file.find_module(request, self._model_class), request)
        if part is None:
            return partial(tracing.capture_class, file.find_class(request, self._model_class), request)
        if part == "custom_action_dist" and request.model_config.get("custom_model"):
            with suppress(ModelNotFound):
                model = file.find_class(request, self._model_class)
        return partial(tracing.capture_part, file.find_part(request, part), part, model, request)


def _hide_gpus() -> None:
    """CUDA's are hidden by the environment; Metal's only by this call."""
    if tf := sys.modules.get("tensorflow"):
        with suppress(RuntimeError):
            tf.config.set_visible_devices([], "GPU")
