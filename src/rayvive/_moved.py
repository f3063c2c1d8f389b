"""Modules under the names that an earlier release gave them, for programs and pickles that use those."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "rayvive.checkpoint.releases": "rayvive.releases.behaviour",
    "rayvive.compat.base_policy": "rayvive.compat.policy",
    "rayvive.compat.network_policy": "rayvive.compat.policy",
    "rayvive.compat.session": "rayvive.compat.training",
    "rayvive.oldapi": "rayvive.standins",
    "rayvive.rllib.cluster": "rayvive.cluster",
    "rayvive.rllib.evaluation": "rayvive.evaluation",
    "rayvive.rllib.torch_graph": "rayvive.torch_graph",
    "rayvive.runtime.episode": "rayvive.runtime.policy",
    "rayvive.runtime.recording": "rayvive.cases",
    "rayvive.runtime.replay": "rayvive.cases",
    "rayvive.smoke": "rayvive.cases",
}


class EarlierNames:
    """A finder and loader that gives the one module of today, never a second copy."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        for old, new in MOVED.items():
            if f"{name}.".startswith(f"{old}."):
                return ModuleSpec(name, self, origin=new + name.removeprefix(old))  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ and module.__spec__.origin
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.origin)
