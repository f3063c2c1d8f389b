"""The old names that scripts import: the tables in this folder, and each algorithm's classes."""

from __future__ import annotations

from pathlib import Path

from rayvive.releases.algorithms import REPRODUCED, Algorithm
from rayvive.stubs.table import Table, merged, read_table, served


def _served(names: str, modules: str) -> Table:
    """Ray 2 renamed the package `agents` to `algorithms`."""
    paths = (f"ray.rllib.{home}.{name}" for home in ("agents", "algorithms") for name in modules.split())
    return served("rayvive.compat.algorithms", names, *paths)


def _aliases(target: str, names: str) -> str:
    return " ".join(f"{name}={target}" for name in names.split())


def _trainer(algorithm: Algorithm) -> Table:
    name, spellings, modules = algorithm.name, algorithm.class_names, algorithm.modules
    names = [_aliases(name, f"{start} {start}Trainer {start}Agent") for start in spellings]
    names += [f"{start}Config={name}Config" for start in spellings]
    names.append(f"{name}_DEFAULT_CONFIG={name}._default_config")
    # An algorithm in another's package is exported by that package too, but has no say in its defaults.
    hosts = " ".join(module.partition(".")[0] for module in modules.split())
    return merged(
        _served(" ".join(names), f"{modules} {hosts}"),
        _served(f"DEFAULT_CONFIG={name}._default_config", modules),
    )


def _policy(prefix: str, stem: str) -> Table:
    names = " ".join(
        prefix + end for end in ("TFPolicy", "TF1Policy", "TF2Policy", "TorchPolicy", "PolicyGraph")
    )
    modules = [stem + end for end in ("_policy", "_tf_policy", "_torch_policy", "_policy_graph")]
    return _served(names, " ".join([stem.partition(".")[0], *modules]))


GYM_TABLE = read_table(Path(__file__).with_name("gym_names.toml"))
SCRIPT_TABLE = merged(
    *map(_trainer, REPRODUCED.values()),
    *(
        _policy(prefix, stem)
        for each in REPRODUCED.values()
        for prefix, stem in each.policy_modules.items()
        if stem
    ),
    read_table(Path(__file__).with_name("ray_names.toml")),
)
