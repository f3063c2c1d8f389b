import os
import shutil
import signal
from importlib.machinery import PathFinder

import pytest
from hypothesis import settings

from rayvive.isolation import isolated

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

# A background job ignores Ctrl-C, and would pass that on to the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    modules = [name for mark in item.iter_markers("needs") for name in mark.args]
    programs = [name for mark in item.iter_markers("needs_tool") for name in mark.args]
    missing = [name for name in modules if not _is_installed(name)]
    missing += [name for name in programs if not _runs(name)]
    if missing:
        stop = pytest.fail if os.environ.get("RAYVIVE_NO_SKIPS") else pytest.skip
        stop(f"not available: {', '.join(missing)}")


def _is_installed(module):
    """On the path itself: an earlier test may have left the shim's stand-in for `ray` importable."""
    return PathFinder.find_spec(module) is not None


def _runs(program):
    """Some systems have `unshare`, and refuse it to a user who is not root."""
    return bool(isolated(["true"]) if program == "unshare" else shutil.which(program))
