"""The child process of the `script` hint. `rayvive.training_script` is its parent."""

from __future__ import annotations

import importlib
import pickle

from rayvive.compat import install
from rayvive.compat.script import prepare_main_module
from rayvive.tracing.worker import take_pipes


def main(name: str) -> None:
    """Read the parent's request, and run the script that it names."""
    requests, answers = take_pipes()
    (request,) = pickle.load(requests)
    install(request.release)
    # Only now: the trainers take their defaults from the release as they are imported.
    runner = importlib.import_module("rayvive.compat.probe.runner")
    prepare_main_module(name, request.arguments, request.is_module)
    runner.Probe(request, requests, answers).run()
