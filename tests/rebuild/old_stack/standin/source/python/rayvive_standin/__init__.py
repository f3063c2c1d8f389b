"""Just enough of an API for the wheel smoke test. It works in one process; every call runs native code."""

import asyncio
import os
import pickle
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

from rayvive_standin import _raylet

__commit__ = "{{RAY_COMMIT_SHA}}"
__version__ = "0.8.5"

_loop = asyncio.new_event_loop()


class Reference:
    def __init__(self, call):
        self.future = asyncio.run_coroutine_threadsafe(call, _loop)


async def _call(function, arguments):
    assert _raylet.jump(1) == 2
    values = [await asyncio.wrap_future(a.future) if isinstance(a, Reference) else a for a in arguments]
    result = function(*values)
    return await result if asyncio.iscoroutine(result) else result


def init(**resources):
    raylet = Path(__file__).parent / "core/src/ray/raylet/raylet"
    assert subprocess.check_output([*os.environ.get("STANDIN_EMULATOR", "").split(), raylet]) == b"42\n"
    threading.Thread(target=_loop.run_forever, daemon=True).start()


def shutdown():
    _loop.call_soon_threadsafe(_loop.stop)


def remote(target):
    if not isinstance(target, type):
        return SimpleNamespace(remote=lambda *arguments: Reference(_call(target, arguments)))

    def start():
        actor = target()
        return SimpleNamespace(
            **{name: remote(getattr(actor, name)) for name in vars(target) if name[0] != "_"}
        )

    return SimpleNamespace(remote=start)


def put(value):
    return Reference(_call(pickle.loads, [pickle.dumps(value)]))


def get(references):
    return [get(one) for one in references] if isinstance(references, list) else references.future.result()
