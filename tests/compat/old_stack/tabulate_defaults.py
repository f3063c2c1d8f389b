"""Writes src/rayvive/compat/default_configs.json from real releases.

Usage: tabulate_defaults.py OLD_PYTHON... > default_configs.json   (oldest release first)

The file has a section for the settings that all trainers share, and one for what each algorithm changes.
A setting maps the first release that was seen to have a value to that value.
"""

import json
import subprocess
import sys

ALGORITHMS = "PPO APPO DDPPO IMPALA A2C A3C PG MARWIL BC DQN SimpleQ APEX R2D2 DDPG APEX_DDPG TD3 SAC ES ARS"
ABSENT = "<absent>"


def plain(value):
    if isinstance(value, dict):
        return {key: plain(member) for key, member in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(member) for member in value]
    return value if isinstance(value, (bool, int, float, str)) else None


def defaults_of_this_release():
    import ray
    import ray.rllib
    from ray.tune.registry import TRAINABLE_CLASS, _global_registry

    def as_dict(config):
        return plain(config if isinstance(config, dict) else config.to_dict())

    configs = {}
    for name in ALGORITHMS.split():
        if _global_registry.contains(TRAINABLE_CLASS, name):
            trainer = _global_registry.get(TRAINABLE_CLASS, name)
            getter = getattr(trainer, "get_default_config", None)
            configs[name] = as_dict(getter() if getter else trainer._default_config)
    try:
        from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

        common = as_dict(AlgorithmConfig())
    except ImportError:
        from ray.rllib.agents.trainer import COMMON_CONFIG

        common = as_dict(COMMON_CONFIG)
    changes = {name: differences(config, common) for name, config in configs.items()}
    return ray.__version__, dict(common=common, **changes)


def differences(config, common):
    changed = {key: value for key, value in config.items() if common.get(key, ABSENT) != value}
    if "model" in changed:
        changed["model"] = differences(config["model"], common["model"])
    return changed


def main(pythons):
    table = {}
    for python in pythons:
        printed = subprocess.check_output([python, __file__])
        release, sections = json.loads(printed.splitlines()[-1])
        for name, config in sections.items():
            section = table.setdefault(name, {})
            for key in sorted(set(section) | set(config)):
                history = section.setdefault(key, {})
                if config.get(key, ABSENT) != [ABSENT, *history.values()][-1]:
                    history[release] = config.get(key, ABSENT)
    blocks = []
    for name, section in table.items():
        rows = (f"  {json.dumps(key)}: {json.dumps(section[key])}" for key in sorted(section))
        blocks.append(f' "{name}": {{\n' + ",\n".join(rows) + "\n }")
    print("{\n" + ",\n".join(blocks) + "\n}")


if __name__ == "__main__":
    if sys.argv[1:]:
        main(sys.argv[1:])
    else:
        print(json.dumps(defaults_of_this_release()))
