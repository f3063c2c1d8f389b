"""The one map from old import paths to stand-ins."""

from __future__ import annotations

from collections.abc import Mapping

Table = Mapping[str, Mapping[str, str]]
"""Old module -> name -> "module:attribute", which is imported only when the name is asked for."""


def served(home: str, names: str, *old_modules: str) -> Table:
    """Serve `names` from `home` in each of `old_modules`. A name is `Same` or `Old=ours`."""
    pairs = (name.partition("=") for name in names.split())
    targets = {old: f"{home}:{ours or old}" for old, _, ours in pairs}
    return dict.fromkeys(old_modules, targets)


def merged(*tables: Table) -> Table:
    """Later tables win."""
    result: dict[str, dict[str, str]] = {}
    for table in tables:
        for module, names in table.items():
            result.setdefault(module, {}).update(names)
    return result


TRAINING_PACKAGES = ("ray.tune",)

TABLE = merged(served("rayvive.oldapi.catalog", "ModelCatalog", "ray.rllib.models", "ray.rllib.models.catalog"))
