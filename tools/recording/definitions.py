"""The words that a file of cases is written in. Spaces are plain data, in the form that case.json has."""

from dataclasses import dataclass, field
from typing import Optional


def Box(low, high, shape, dtype="float32"):
    """A bound is a number, a nested list, "inf" or "-inf"."""
    return {"type": "Box", "shape": list(shape), "dtype": dtype, "low": low, "high": high}


def Discrete(n):
    return {"type": "Discrete", "n": n}


def MultiDiscrete(nvec):
    return {"type": "MultiDiscrete", "nvec": list(nvec)}


def MultiBinary(n):
    return {"type": "MultiBinary", "n": n}


def Tuple(*spaces):
    return {"type": "Tuple", "spaces": list(spaces)}


def Dict(**spaces):
    return {"type": "Dict", "spaces": dict(sorted(spaces.items()))}


@dataclass
class Policy:
    """One policy of a multi-agent case; `config` holds its overrides."""

    observation_space: dict
    action_space: dict
    config: dict = field(default_factory=dict)


@dataclass
class Case:
    name: str
    ray: str
    algorithm: str  # as RLlib registers it: "PPO", "APEX_DDPG"...
    framework: str = "tf"  # or "tfe", "tf2", "torch"; written into the config as that release spells it
    config: dict = field(default_factory=dict)  # laid over the settings that keep training brief
    observation_space: dict = field(default_factory=lambda: Box(-2.0, 2.0, [5]))
    action_space: dict = field(default_factory=lambda: Discrete(4))
    policies: dict = field(default_factory=dict)  # {id: Policy}, in place of the two spaces
    env: Optional[str] = None  # a Gym id, in place of the two spaces and the random environment
    new_stack: bool = False  # of the new API stack, which new_stack_training.py makes
    tensorflow: Optional[str] = None  # its version, where that is not the one that the stack pins
    model_file: Optional[str] = None  # from the repository's root; copied into the case as models.py
    keeps_model_file: bool = True  # False leaves models.py out, for a class that is built in
    custom_models: dict = field(default_factory=dict)  # {name in the config: class in the model file}
    saved_as: str = "logdir"  # or "save" (with the full config as config.pkl), or "bare" (no config file)
    iterations: int = 1  # 0 saves the initial weights, and is the cheapest
    brief: bool = True  # False leaves the release's own training settings alone
    noise: float = 1.0  # scales the noise on the weights
    folder: str = "tests/recorded"  # from the repository's root
    notes: str = ""
    extra: dict = field(default_factory=dict)  # further entries of case.json, such as config_hint

    @property
    def version(self):
        return tuple(int(part) for part in self.ray.split("."))

    @property
    def is_eager(self):
        return self.framework in ("tfe", "tf2")

    @property
    def is_evolution(self):
        return self.algorithm in ("ES", "ARS")
