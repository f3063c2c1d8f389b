"""The real agents that these tests take apart, and ways to compare what is read."""

import hashlib
import os
import pickle
from pathlib import Path

import pytest
from places import AGENTS

from rayvive import RayviveError
from rayvive.checkpoint.hints import Hints
from rayvive.checkpoint.reader import read_checkpoint

FILTERED = AGENTS / "ray085_ppo_continuous_filter" / "agent"
MULTI_AGENT = AGENTS / "ray085_ppo_multiagent" / "agent"
CHECKPOINT = Path("checkpoint_1/checkpoint-1")
METADATA = Path("checkpoint_1/checkpoint-1.tune_metadata")
SPACES = {"observation_space": "Box(5)", "action_space": "Box(-1,1,(3,))"}


def read(path, **hints):
    return read_checkpoint(path, Hints(**hints))


def only_policy(path, **hints):
    (policy,) = read(path, **hints).policies.values()
    return policy


def refusal(path, **hints):
    with pytest.raises(RayviveError) as caught:
        read(path, **hints)
    return str(caught.value)


def essence(agent):
    """All that decides how an agent acts, but for its release."""
    return {
        name: (
            [(key, weight.shape, weight.tobytes()) for key, weight in policy.weights.items()],
            policy.filter and (policy.filter.mean.tolist(), policy.filter.std.tolist()),
            {key: value for key, value in policy.config.items() if key != "multiagent"},
            policy.problem,
        )
        for name, policy in agent.policies.items()
    }


def fingerprint(root):
    """Changes when anything under `root` is added, removed or written."""
    paths = [Path(folder, name) for folder, folders, names in os.walk(root) for name in folders + names]
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size, _digest(path)) for path in paths}


def _digest(path):
    is_small = path.is_file() and path.stat().st_size < 2**24
    return is_small and hashlib.sha256(path.read_bytes()).digest()


def recorded_parts(kind):
    """What old_stack/record_parts.py wrote: our own files, of plain containers."""
    cases = []
    for path in sorted((Path(__file__).parent / "data").glob("parts-*.pkl")):
        parts = pickle.loads(path.read_bytes())[kind]
        for index, part in enumerate(parts.items() if isinstance(parts, dict) else parts):
            cases.append(pytest.param(part, id=f"{path.stem[6:]}-{index}"))
    return cases
