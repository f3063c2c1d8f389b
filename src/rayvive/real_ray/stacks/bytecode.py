"""Sharing byte code between stacks. Compiling TensorFlow's takes longer than all the rest of a stack.

A source that uv links from its cache has the same date and size in every stack, and those are what Python
checks before it uses byte code. Everything here is optional, so a failure is ignored.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from rayvive.real_ray.stacks.installers import stacks_home


def _store(site: Path) -> Path:
    return stacks_home() / "bytecode" / site.parent.name


def _source(compiled: str) -> str:
    folder, _, name = compiled.rpartition("__pycache__/")
    return f"{folder}{name.partition('.')[0]}.py"


def _stamp(source: Path) -> str:
    status = source.stat()
    return f"{status.st_mtime_ns}-{status.st_size}"


def restore_bytecode(site: Path) -> None:
    """Link into a site-packages folder the byte code that earlier stacks made from the same sources."""
    store = _store(site)
    for package in site.iterdir():
        for kept in (store / package.name).rglob("*@*"):
            compiled, _, stamp = str(kept.relative_to(store)).rpartition("@")
            with contextlib.suppress(OSError):
                if _stamp(site / _source(compiled)) == stamp:
                    (site / compiled).parent.mkdir(exist_ok=True)
                    os.link(kept, site / compiled)


def cache_bytecode(site: Path) -> None:
    """Keep the new byte code of a site-packages folder for later stacks."""
    store = _store(site)
    for path in site.rglob("*.pyc"):
        compiled = str(path.relative_to(site))
        with contextlib.suppress(OSError):
            if path.stat().st_nlink == 1 and not compiled.startswith(("ray", "gym")):  # those are copies
                kept = store / f"{compiled}@{_stamp(site / _source(compiled))}"
                kept.parent.mkdir(parents=True, exist_ok=True)
                os.link(path, kept)
