"""Calls the inference API on recorded cases, and prints the form and the values of what comes back.

Usage: survey_api.py CASE_FOLDER...

It runs unchanged on a real release, whose output is kept in tests/compat/expected/api-<release>.json,
and under `rayvive run`.
"""

import glob
import json
import os
import pickle
import sys

import gym
import numpy as np
import ray
from ray.tune.registry import register_env

RELEASE = tuple(int(part) for part in ray.__version__.split(".")[:3])
if RELEASE >= (0, 7, 7):
    from ray.tune.registry import get_trainable_cls
else:
    from ray.rllib.agents.registry import get_agent_class as get_trainable_cls

# Releases before 0.8.2 always sampled, so only the form of their actions can be compared.
GREEDY = {"explore": False} if RELEASE >= (0, 8, 2) else {}


def make_space(form):
    kind = form["type"]
    if kind == "Box":
        low, high = (
            np.array(form[side], object).astype(float) + np.zeros(form["shape"]) for side in ("low", "high")
        )
        return gym.spaces.Box(low.astype(form["dtype"]), high.astype(form["dtype"]), dtype=form["dtype"])
    if kind == "Tuple":
        return gym.spaces.Tuple([make_space(member) for member in form["spaces"]])
    if kind == "Dict":
        return gym.spaces.Dict([(key, make_space(member)) for key, member in form["spaces"].items()])
    return getattr(gym.spaces, kind)(form.get("n") or form["nvec"])


def row(arrays, name, form, step):
    if form["type"] == "Tuple":
        return tuple(row(arrays, f"{name}/{i}", member, step) for i, member in enumerate(form["spaces"]))
    if form["type"] == "Dict":
        return {key: row(arrays, f"{name}/{key}", member, step) for key, member in form["spaces"].items()}
    return arrays[name][step]


class SpacesOnly(gym.Env):
    def __init__(self, spaces):
        self.observation_space = make_space(spaces["observation_space"])
        self.action_space = make_space(spaces["action_space"])


def described(value):
    if isinstance(value, dict):
        return {str(key): described(member) for key, member in value.items()}
    if isinstance(value, (list, tuple)):
        return ["tuple" if isinstance(value, tuple) else "list", *map(described, value)]
    array = np.asarray(value)
    kind = "array" if isinstance(value, np.ndarray) else "scalar"
    numbers = [float(f"{number:.6g}") for number in array.ravel()[:4]]
    return f"{kind} {array.dtype.kind} {list(array.shape)} = {numbers}"


def restored_trainer(folder, case, spaces):
    checkpoint = os.path.join(folder, case["checkpoint"])
    (config_file,) = glob.glob(os.path.join(folder, "agent", "*.pkl"))
    with open(config_file, "rb") as file:
        config = pickle.load(file)
    config.update(num_workers=0, num_gpus=0, env="spaces-only")
    if RELEASE >= (1, 11, 0):
        config["disable_env_checking"] = True
    register_env("spaces-only", lambda _: SpacesOnly(spaces))
    trainer = get_trainable_cls(case["algorithm"])(config=config, env="spaces-only")
    trainer.restore(checkpoint)
    return trainer


def survey(folder):
    with open(os.path.join(folder, "case.json")) as file:
        case = json.load(file)
    ((policy_id, spaces),) = case["policies"].items()
    arrays = np.load(os.path.join(folder, "expected", policy_id + ".npz"))
    trainer = restored_trainer(folder, case, spaces)
    policy, worker = trainer.get_policy(policy_id), trainer.workers.local_worker()
    raw = [row(arrays, "obs", spaces["observation_space"], step) for step in (1, 2, 3)]
    preprocessor = worker.preprocessors.get(policy_id)
    inputs = [preprocessor.transform(observation) for observation in raw] if preprocessor else raw
    state = policy.get_initial_state()
    model = trainer.config["model"]
    if model.get("use_attention"):
        memory = np.ones((model["attention_memory_inference"], model["attention_dim"]), np.float32)
        state = [memory] * model["attention_num_transformer_units"]
    one, many = {}, {}
    if state:
        one = {"prev_action": arrays["prev_action"][1], "prev_reward": 0.5}
        many = {"prev_action_batch": arrays["prev_action"][1:4], "prev_reward_batch": np.ones(3, np.float32)}
    act = getattr(trainer, "compute_single_action", None) or trainer.compute_action
    states = [np.stack([member] * 3) for member in state]
    calls = {
        "action": lambda: act(raw[0], state, **one, **GREEDY),
        "full fetch": lambda: act(raw[0], state, full_fetch=True, **one, **GREEDY),
        "sampled": lambda: act(raw[0], state, full_fetch=True, **one),
        "policy single": lambda: policy.compute_single_action(inputs[0], state, **one, **GREEDY),
        "policy batch": lambda: policy.compute_actions(np.stack(inputs), states, **many, **GREEDY),
        "filter": lambda: worker.filters[policy_id](np.asarray(inputs[0], float), update=False),
        "iteration": lambda: trainer._iteration,
    }
    if RELEASE >= (0, 8, 7) and not state:
        calls["by agent"] = lambda: trainer.compute_actions(dict(zip("abc", raw)), **GREEDY)
    if not model.get("use_attention"):
        calls["initial state"] = policy.get_initial_state
    results = {}
    for name, call in calls.items():
        try:
            results[name] = described(call())
        except Exception as error:
            results[name] = f"raises {type(error).__name__}"
    return results


if __name__ == "__main__":
    ray.init(num_cpus=1, object_store_memory=10**8, **({"include_dashboard": False} if RELEASE[0] else {}))
    surveys = {os.path.basename(os.path.normpath(folder)): survey(folder) for folder in sys.argv[1:]}
    ray.shutdown()
    cases = (
        f' "{case}": {{\n'
        + ",\n".join(f'  "{call}": {json.dumps(form)}' for call, form in calls.items())
        + "\n }"
        for case, calls in surveys.items()
    )
    print("{\n" + ",\n".join(cases) + "\n}")
