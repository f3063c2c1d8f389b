"""Reads BuildKit's plain progress: the steps that the recipe announces, and why a build failed."""

from __future__ import annotations

import re
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from rayvive.errors import CheckFailed, MissingDependency, RayviveError

_RUN_OUTPUT = re.compile(r"#\d+ \d+\.\d+ (.*)")
_WORTH_SHOWING = re.compile(r"note: |ok  |\[[\d,]+ / [\d,]+\] |  warning \[")
_ERRORS: dict[str, type[RayviveError]] = {"2": RayviveError, "3": MissingDependency}


def without_credentials(text: str) -> str:
    """Hides a login in an address, and the value of Bazel's `--*_header` flags."""
    return re.sub(r"(_header[= ][^=\n]+=).*", r"\1***", re.sub(r"://[^/\s]+@", "://***@", text))


class BuildLog:
    """Takes the log line by line, and shows each step's name as it starts and its time as it ends."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._started: float | None = None
        self._explanation: list[str] = []
        self._last_lines: deque[str] = deque(maxlen=20)
        self._has_failed = False

    def begin(self, step: str) -> None:
        self.end()
        self._show(step)
        self._started = time.monotonic()

    def end(self) -> None:
        if self._started is not None:
            minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
            self._show(f"    took {minutes}:{seconds:02}")
        self._started = None

    def read(self, line: str) -> None:
        self._last_lines.append(line)
        # After this, BuildKit repeats the failed step's last lines.
        self._has_failed |= bool(re.match(r"#\d+ ERROR|------", line))
        output = _RUN_OUTPUT.fullmatch(line)
        if not output or self._has_failed:
            return
        text = output[1]
        if text.startswith("==> "):
            self._explanation.clear()
            self.begin(text.removeprefix("==> "))
        elif text.startswith("The full log is"):  # a path inside the builder
            return
        elif self._explanation or text.startswith(("error: ", "  error [")):
            self._explanation.append(text.removeprefix("error: "))
        elif _WORTH_SHOWING.match(text):
            self._show(f"    {text.strip()[:150]}")

    def failure(self, log: Path) -> RayviveError:
        ending = "\n".join(self._last_lines)
        status = re.findall(r"exit code: (\d+)", ending)
        kind = _ERRORS.get(status[-1], CheckFailed) if status else CheckFailed
        if self._explanation:
            cause = "\n".join(self._explanation[-20:])
        elif "no space left on device" in ending.lower():
            kind, cause = MissingDependency, "Docker's disk is full. Free some space: docker builder prune"
        elif image := re.search(r"load metadata for (\S+?)\]?:|source metadata for (\S+?): ", ending):
            kind = MissingDependency
            cause = (
                f"Docker cannot get the base image {image[1] or image[2]}. Check the network, or name"
                " your own with --build-arg TOOLCHAIN_BASE=, LEGACY_BASE= and BUILD_BASE=."
            )
        elif status == ["137"]:
            kind, cause = MissingDependency, "The build was killed. Give Docker more memory, 8 GB if you can."
        else:
            kind, cause = CheckFailed, f"The Docker build failed. It ended with:\n{ending}"
        return kind(f"{cause}\nThe full log is {log}")
