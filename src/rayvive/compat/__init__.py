"""The inference API of old Ray, on top of rayvive's runtime."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util

from rayvive.compat import old_pickles
from rayvive.compat.table import GYM_TABLE, SCRIPT_TABLE
from rayvive.errors import RayviveError
from rayvive.releases import chosen
from rayvive.releases.history import given_release
from rayvive.standins import hook

__all__ = ["install", "install_for_environment"]

_is_installed = False


def install(release: str | None = None, *, allow_metal: bool = False) -> None:
    """From here on, `import ray` gives the old inference API. A second call changes nothing.

    Args:
        release: The Ray that the calling code was written for; 0.8.5 by default.
        allow_metal: Leave Apple's GPU visible to TensorFlow. `rayvive doctor` compares it with the CPU.

    Raises:
        RayviveError: A real Ray is already imported, or an earlier call chose another release.
    """
    global _is_installed
    stated = given_release(release)
    if _is_installed:
        if stated and not stated.earliest <= chosen.script().version <= stated.latest:
            installed = chosen.script()
            raise RayviveError(
                f"The old API is already installed as Ray {installed}, and cannot become {stated}. "
                "Use one process for each release."
            )
        return
    hook.install(stated.latest if stated else chosen.DEFAULT, SCRIPT_TABLE, inert_training=True)
    hook.install_successors(GYM_TABLE)
    chosen.stated, _is_installed = stated, True
    old_pickles.guard_dill()
    if not allow_metal:
        _hide_metal()


def install_for_environment() -> None:
    """Only what an old environment's module needs. A real Ray, if there is one, stays in charge of `ray`."""
    hook.install_successors(GYM_TABLE)
    if not hook.is_installed() and importlib.util.find_spec("ray") is None:
        install()


def _hide_metal() -> None:
    """With the plugin installed, TensorFlow takes the GPU unasked."""
    if any(importlib.metadata.distributions(name="tensorflow-metal")):
        importlib.import_module("tensorflow").config.set_visible_devices([], "GPU")
