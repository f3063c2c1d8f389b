"""Saying that a device is absent before torch or Ray stumbles on it."""

from __future__ import annotations

import torch

from rayvive.errors import MissingDependency, RayviveError


def check_device(name: str | int | torch.device) -> torch.device:
    try:
        device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    except RuntimeError as error:
        raise RayviveError(f"{name!r} is no torch device. Use one such as 'cpu' or 'cuda:0'.") from error
    if device.type in ("cpu", "meta"):
        return device
    backend = getattr(torch, device.type, None)
    count = backend.device_count() if backend is not None and backend.is_available() else 0
    if (device.index or 0) >= count:
        raise MissingDependency(
            f"The device {device} is absent: torch {torch.__version__} finds {count} of the kind "
            f"{device.type!r}. Use the CPU, or a machine and a build of torch that have it."
        )
    return device
