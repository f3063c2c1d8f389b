"""Replays cases through `Trainer.compute_action`, and prints the largest error or the refusal of each.

Usage: rayvive run replay_through_trainers.py CASE_FOLDER...
"""

import json
import pickle
import runpy
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
from ray.rllib.agents.registry import get_agent_class
from ray.rllib.policy.policy import PolicySpec
from ray.rllib.utils import merge_dicts
from ray.rllib.utils.spaces.space_utils import clip_action, unsquash_action

from rayvive import RayviveError
from rayvive.checkpoint import read_checkpoint
from rayvive.real_ray.verify import read_case, relative_error
from rayvive.spaces import to_gymnasium


def config_of(case):
    """What a script would have at hand. Some pickles need their authors' packages, and folders have none."""
    for path in sorted(case.agent_path.glob("**/params.pkl")):
        with suppress(ImportError):
            return pickle.loads(path.read_bytes())
    saved = read_checkpoint(case.agent_path).policies
    return {
        "multiagent": {"policies": {name: PolicySpec(config=each.config) for name, each in saved.items()}}
    }


def restored_trainer(case):
    if case.model_file:
        runpy.run_path(str(case.model_file))
    config = config_of(case)
    declared = (config.get("multiagent") or {}).get("policies") or {}
    policies = {}
    for name, recording in case.recordings.items():
        entry = declared.get(name) or PolicySpec()
        overrides = (entry.config if isinstance(entry, PolicySpec) else entry[3]) or {}
        spaces = map(to_gymnasium, (recording.observation_space, recording.action_space))
        policies[name] = (None, *spaces, merge_dicts(overrides, case.details.get("config_hint", {})))
    config.update(env=None, multiagent={"policies": policies})
    trainer = get_agent_class(case.details["algorithm"])(config)
    trainer.restore(case.agent_path)
    return trainer


def errors(trainer, name, recording):
    policy = trainer.get_policy(name)
    rewards = [policy.network.clip_previous_reward(recording.prev_reward(t)) for t in range(recording.steps)]
    module = policy.network.saved.module
    if not module or module.is_in_policy:  # or this call would skip the filter that the recording has
        policy.network.config["enable_connectors"] = False
    state, rule = policy.get_initial_state(), policy.network.spec.action_rule
    steps, states, infos = range(recording.steps), {}, []
    for t in steps:
        previous, states[t] = (recording.prev_action(t), rewards[t]), state
        action, new_state, info = trainer.compute_action(
            recording.obs(t), state, *previous, None, name, True, False
        )
        state = [
            new if new.shape == old.shape else np.vstack([old[1:], new])
            for old, new in zip(state, new_state, strict=True)
        ]
        if rule.scaled_by_environment:
            scale = unsquash_action if rule.scaling == "unsquash" else clip_action
            action = scale(action, policy.action_space)
        yield relative_error(tuple(action) if isinstance(action, list) else action, recording.action(t))
        logits = next(
            (info[key] for key in ("action_dist_inputs", "behaviour_logits", "q_values") if key in info), None
        )
        if "logits" in recording.arrays and logits is not None:
            yield relative_error(logits, recording.arrays["logits"][t])
        infos.append(info)
    # Every step at once, as so many agents.
    obs, previous = {t: recording.obs(t) for t in steps}, [recording.prev_action(t) for t in steps]
    batched = trainer.compute_actions(obs, states, previous, rewards, None, name, True, False)[2]
    assert batched.keys() == infos[0].keys()
    yield from (relative_error(batched[key], [info[key] for info in infos]) for key in batched)


def errors_of_the_sampler(trainer, name, recording):
    """Where connectors did more than a caller of `compute_action` can: the way that `evaluate` takes."""
    network = trainer.get_policy(name).network
    state = network.for_sampler.initial_state()
    for t in range(recording.steps):
        previous = recording.prev_action(t), recording.prev_reward(t)
        step = network.step(network.for_sampler, recording.obs(t), state, *previous, None)
        action, _, state = network.sample(recording.obs(t), state, *previous, None)
        yield relative_error(action, recording.action(t))
        yield relative_error(step.action, recording.action(t))
        yield relative_error(step.logits, recording.arrays["logits"][t])


def outcome(case):
    replay = errors_of_the_sampler if "_connectors" in case.folder.name else errors
    try:
        trainer = restored_trainer(case)
        return max(error for pair in case.recordings.items() for error in replay(trainer, *pair))
    except RayviveError as error:
        return str(error)


print(json.dumps({Path(folder).name: outcome(read_case(Path(folder))) for folder in sys.argv[1:]}))
