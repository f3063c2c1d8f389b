"""`ray.init` and its kin. No cluster starts, so a trainer outlives `ray.shutdown()`."""

from __future__ import annotations

import os
from typing import Any, TypeVar

from rayvive.compat.unsupported import unavailable
from rayvive.stubs.inert import Placeholder

T = TypeVar("T")

_is_initialized = False


def init(*args: Any, ignore_reinit_error: bool = False, **cluster_options: Any) -> dict[str, Any]:
    global _is_initialized
    if _is_initialized and not ignore_reinit_error:
        raise RuntimeError(
            "ray.init() was already called. Call ray.shutdown(), or pass ignore_reinit_error=True."
        )
    _is_initialized = True
    return {"node_ip_address": "127.0.0.1", "webui_url": None}


def is_initialized() -> bool:
    return _is_initialized


def shutdown(*args: Any, **cluster_options: Any) -> None:
    global _is_initialized
    _is_initialized = False


def get_gpu_ids() -> list[int]:
    return []


def cluster_resources() -> dict[str, float]:
    """Scripts derive their number of workers from it."""
    return {"CPU": float(os.cpu_count() or 1)}


available_resources = cluster_resources


def put(value: T) -> T:
    """An object is its own reference."""
    return value


def get(object_refs: T, timeout: float | None = None) -> T:
    return object_refs


def remote(*args: Any, **options: Any) -> Any:
    """A module may define tasks and actors. Starting one raises."""
    return Placeholder("ray.remote", unavailable("ray.remote", "no cluster starts.")) if args else remote
