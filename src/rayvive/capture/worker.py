"""The process that runs a model file, and answers one request after another."""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
import warnings
from contextlib import suppress
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from rayvive.capture.failures import explained, is_users
from rayvive.capture.model_file import LoadedFile
from rayvive.capture.tracing import capture_class
from rayvive.capture.verification import act_alike
from rayvive.capture.worker_process import Answer
from rayvive.errors import MissingInformation, RayviveError, RayviveWarning
from rayvive.graph.custom_model import CapturedModel, ModelRequest
from rayvive.releases import chosen
from rayvive.releases.versions import Version
from rayvive.standins import hook


def main(path: str, model_class: str) -> None:
    # The pipes move to other descriptors, where the file's own input() and print() cannot reach them.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.argv = [path]
    _write_no_bytecode_for_users()
    worker = Worker(Path(path), model_class or None)
    with suppress(EOFError):
        while True:
            pickle.dump(worker.answer(pickle.load(requests)), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()


class Worker:
    def __init__(self, path: Path, model_class: str | None) -> None:
        self._file = LoadedFile(path)
        self._model_class = model_class
        self._answers: dict[bytes, Answer] = {}

    def answer(self, request: ModelRequest) -> Answer:
        key = hashlib.sha256(pickle.dumps(request)).digest()
        if key not in self._answers:
            self._answers[key] = self._answer_for_range(request)
        return self._answers[key]

    def _answer_for_range(self, request: ModelRequest) -> Answer:
        """Try each release that the files allow and that would treat this class differently."""
        earliest, latest = request.release, request.latest_release or request.release
        answers: dict[Version, Answer] = {}
        release: Version | None = earliest
        while release is not None:
            answers[release] = self._answer(replace(request, release=release))
            release = chosen.current().next_change(latest)
        fitting = [(v, model) for v, (model, _) in answers.items() if isinstance(model, CapturedModel)]
        if not fitting:
            return answers[earliest]
        first, model = fitting[0]
        for other, rival in fitting[1:]:
            if not act_alike(model.graph, rival.graph, request):
                names = (".".join(map(str, version)) for version in (first, other))
                return MissingInformation(
                    f"{self._file.path}: {model.class_name} acts differently on Ray {' and '.join(names)}, "
                    "and the checkpoint does not say which release wrote it. Pass release= (--release)."
                ), []
        return answers[first]

    def _answer(self, request: ModelRequest) -> Answer:
        hook.install(request.release, inert_training=True)
        chosen.choose(request.release)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RayviveWarning)
            try:
                with explained(self._file.path, "cannot be run"):
                    self._file.run()
                    cls = self._file.find_class(request, self._model_class)
                _hide_gpus()
                model = capture_class(cls, request)
            except RayviveError as error:
                return error, []
        return model, list(dict.fromkeys(str(w.message) for w in caught if w.category is RayviveWarning))


def _write_no_bytecode_for_users() -> None:
    """Libraries keep their caches: where an installer wrote none, TensorFlow would compile at each start."""
    write = SourceFileLoader.set_data

    def set_data(self: SourceFileLoader, path: str, data: Any, **options: Any) -> None:
        if not is_users(self.path):
            write(self, path, data, **options)

    SourceFileLoader.set_data = set_data  # type: ignore[method-assign]


def _hide_gpus() -> None:
    """CUDA's are hidden by the environment; Metal's only by this call."""
    if tf := sys.modules.get("tensorflow"):
        with suppress(RuntimeError):
            tf.config.set_visible_devices([], "GPU")
