"""`ray.init` and its kin. No cluster starts, so a trainer outlives `ray.shutdown()`."""

from __future__ import annotations

from typing import Any

_is_initialized = False


def init(*args: Any, ignore_reinit_error: bool = False, **kwargs: Any) -> dict[str, Any]:
    global _is_initialized
    if _is_initialized and not ignore_reinit_error:
        raise RuntimeError(
            "ray.init() was already called. Call ray.shutdown(), or pass ignore_reinit_error=True."
        )
    _is_initialized = True
    return {"node_ip_address": "127.0.0.1", "webui_url": None}


def is_initialized() -> bool:
    return _is_initialized


def shutdown(*args: Any, **kwargs: Any) -> None:
    global _is_initialized
    _is_initialized = False


def get_gpu_ids() -> list[int]:
    return []
