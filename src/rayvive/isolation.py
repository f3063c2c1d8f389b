"""Running a command with no network but loopback: `python -m rayvive.isolation COMMAND...`.

Ray listens on every interface and has no password, so it is only ever started like this. Linux only.
"""

from __future__ import annotations

import functools
import os
import shutil
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

_SET_FLAGS, _UP = 0x8914, 0x1  # Linux's SIOCSIFFLAGS and IFF_UP
_INSIDE = "--inside-the-namespace"
_ENDS_WITH_ITS_CALLER = ["setpriv", "--pdeathsig=KILL"]
# With this, no process outlives the command. Some containers forbid mounting /proc.
_OWN_PROCESSES = ["unshare", "--pid", "--mount-proc", "--kill-child"]
_FOR_OTHERS_THAN_ROOT = ["--map-root-user"]


def isolated(command: Sequence[str | Path]) -> list[str] | None:
    """What to run in place of `command`, or None where this system gives no network namespace."""
    unshare = _unshare()
    return unshare and [*unshare, sys.executable, "-I", __file__, _INSIDE, *map(str, command)]


@functools.cache
def _unshare() -> list[str] | None:
    program = shutil.which("unshare")
    for processes in (_OWN_PROCESSES, []) if program else ():
        for user in ([], _FOR_OTHERS_THAN_ROOT):
            launcher = [str(program), "--net", "--uts", *user, *_ENDS_WITH_ITS_CALLER, *processes]
            if subprocess.run([*launcher, "true"], capture_output=True).returncode == 0:
                return launcher
    return None


def _run_inside(command: list[str]) -> int:
    import fcntl  # Windows has none, and imports this module too

    with socket.socket() as handle:  # the `ip` program may be absent
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    socket.sethostname("localhost")  # Ray looks its own name up
    return _call(command, in_place=os.getpid() != 1)  # a namespace's first process gets no default signals


def _call(command: list[str], in_place: bool = False) -> int:
    try:
        status = os.execvp(command[0], command) if in_place else subprocess.call(command)
    except OSError as error:
        print(f"{command[0]}: cannot be run ({error.strerror}).", file=sys.stderr)
        return 127
    except KeyboardInterrupt:
        return 130
    return status if status >= 0 else 128 - status


def _main(arguments: list[str]) -> None:
    if not arguments:
        sys.exit(__doc__)
    if arguments[0] == _INSIDE:
        sys.exit(_run_inside(arguments[1:]))
    command = isolated(arguments)
    if command is None:
        sys.exit("This system gives no network namespace. It takes Linux, and util-linux 2.33 or later.")
    sys.exit(_call(command))  # not in our place, since `unshare` blocks SIGTERM


if __name__ == "__main__":
    _main(sys.argv[1:])
