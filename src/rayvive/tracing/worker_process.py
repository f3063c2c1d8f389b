"""Start and talk to the child process that runs a model file, which keeps its imports out of ours."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO

from rayvive.errors import RayviveError
from rayvive.graph.custom_model import CapturedModel, ModelRequest, ModuleRequest
from rayvive.graph.traced import Traced

Answer = tuple[CapturedModel | Traced | RayviveError, list[str]]
"""The outcome, and the text of each warning for the user."""

Request = ModelRequest | ModuleRequest

_START = "import sys; sys.path.append(sys.argv[1]); from {} import main; main(*sys.argv[2:])"
_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "MPLBACKEND": "agg",
    "RAYVIVE_OLD_API": "",  # under `rayvive run`, the child would otherwise start with the shim installed
    "TF_CPP_MIN_LOG_LEVEL": "3",
}


class WorkerProcess:
    """A child process that runs `module.main(path, *arguments)` and exchanges pickles with us."""

    def __init__(self, path: Path, *arguments: str, module: str = "rayvive.tracing.worker") -> None:
        self._path = path
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        package_parent = Path(__file__).resolve().parents[2]
        # -P keeps the working folder off the import path: only a file that the user named may run.
        command = [
            sys.executable,
            "-P",
            "-c",
            _START.format(module),
            str(package_parent),
            str(path),
            *arguments,
        ]
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | _ENVIRONMENT,
        )
        self.close = weakref.finalize(self, _end, self._process, self._log)

    def is_running(self) -> bool:
        """Return whether the child process is still alive."""
        return self._process.poll() is None

    def ask(self, *message: object) -> Answer:
        """Send `message` and wait for the answer. If the child dies, the answer is an error that says so."""
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(message, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
            answer: Answer = pickle.load(self._process.stdout)  # written by our own worker
        except (EOFError, OSError, pickle.UnpicklingError):
            return self._crash(), []
        return answer

    def _crash(self) -> RayviveError:
        status = self._process.wait()
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 400))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        last_words = f" Its last output was: {lines[-1]}" if lines else ""
        return RayviveError(
            f"{self._path}: the process that ran this file died with status {status}.{last_words}\n"
            "Check that it imports on its own, and that the machine has the memory for it."
        )


def _end(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    process.kill()  # it holds nothing to save, and TensorFlow takes seconds to shut down
    process.wait()
    for stream in (process.stdin, process.stdout, log):
        with suppress(OSError):
            if stream is not None:
                stream.close()
