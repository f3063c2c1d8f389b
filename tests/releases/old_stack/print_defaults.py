"""Prints, as one line of JSON, the default settings that `import ray` gives. Runs on any release.

Usage: print_defaults.py ALGORITHM...

A class, function or other object is written as "<object>", and an algorithm that is missing is left out.
"""

import importlib
import json
import sys

import ray
from ray.rllib.models.catalog import MODEL_DEFAULTS


def plain(value):
    if hasattr(value, "to_dict") and not isinstance(value, type):
        value = value.to_dict()
    if isinstance(value, dict):
        return {str(key): plain(member) for key, member in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(member) for member in value]
    return value if value is None or type(value) in (bool, int, float, str) else "<object>"


def first_of(*paths):
    for path in paths:
        module, _, name = ("ray.rllib." + path).rpartition(".")
        try:
            return getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError):
            continue
    raise ImportError(paths)


if ray.__version__.startswith("2."):
    common = first_of("algorithms.algorithm_config.AlgorithmConfig")()
else:
    common = first_of("agents.trainer.COMMON_CONFIG", "agents.agent.COMMON_CONFIG")
find = first_of(
    "algorithms.registry._get_algorithm_class",
    "algorithms.registry.get_algorithm_class",
    "agents.registry.get_trainer_class",
    "agents.registry.get_agent_class",
    "agents.agent.get_agent_class",
)
configs = {"MODEL_DEFAULTS": MODEL_DEFAULTS, "COMMON_CONFIG": common}
for name in sys.argv[1:]:
    try:
        trainer = find(name)
    except Exception as error:  # each release has its own way to say that it lacks one
        print(name, repr(error), file=sys.stderr)
        continue
    if getattr(trainer, "_name", "") == "AlgorithmImportFailed":
        sys.exit(f"{name} cannot be imported: {trainer}")
    getter = getattr(trainer, "get_default_config", None)
    configs[name] = getter() if getter else trainer._default_config
print(json.dumps({ray.__version__: plain(configs)}))
