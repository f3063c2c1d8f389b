"""Build a case's trainer on the old stack, perturb its weights and save it."""

import copy
import importlib.util
import re
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import ray
from environments import RandomEnv, RandomMultiAgentEnv, policy_of
from ray.rllib.models import ModelCatalog
from ray.tune.registry import register_env
from rayvive_recorder.games import DEFAULT_POLICY
from rayvive_recorder.spaces import to_gym
from rayvive_recorder.trainer import algorithm_class, buildable, default_config, local_worker

ENV_NAME = "random_env"

# Each applies where the release's defaults have the key.
BRIEF = {
    "train_batch_size": 32,
    "sample_batch_size": 16,
    "rollout_fragment_length": 16,
    "sgd_minibatch_size": 32,
    "minibatch_size": 32,
    "num_sgd_iter": 1,
    "num_epochs": 1,
    "timesteps_per_iteration": 32,
    "min_sample_timesteps_per_reporting": 32,
    "min_sample_timesteps_per_iteration": 32,
    "min_iter_time_s": 0,
    "min_time_s_per_reporting": 0,
    "min_time_s_per_iteration": 0,
    "learning_starts": 16,
    "num_steps_sampled_before_learning_starts": 16,
    "num_gpus": 0,
    "noise_size": 100000,
    "episodes_per_batch": 4,
    "num_rollouts": 4,
    "rollouts_used": 2,
}
NEED_A_WORKER = {"A3C", "APEX", "APEX_DDPG", "APPO", "ARS", "ES", "IMPALA"}

# Saved among the weights, but not learned.
FIXED = re.compile(r"low_action|action_range|target_entropy|_rel_pos|_optimizer_variables|Adam|RMSProp")
VARIANCES = re.compile(r"(moving|running)_var")


def fits_one_process(case):
    """Whether the case runs in Ray's local mode."""
    if case.is_evolution:
        return case.version >= (0, 8, 5)
    return not case.iterations or case.algorithm not in NEED_A_WORKER


def framework_settings(case):
    if case.version >= (0, 8, 6):
        return {} if case.framework == "tf" and case.version < (2, 3) else {"framework": case.framework}
    return {"tf": {}, "tfe": {"eager": True}, "torch": {"use_pytorch": True}}[case.framework]


def user_config(case):
    """What a user would have passed to the trainer: only the settings that differ from the defaults."""
    config = framework_settings(case)
    if case.brief:
        defaults = default_config(algorithm_class(case.algorithm))
        brief = {**BRIEF, "num_workers": int(case.algorithm in NEED_A_WORKER)}
        config.update({k: v for k, v in brief.items() if defaults.get(k) not in (None, -1, v)})
    if case.policies:
        policies = {
            name: (None, to_gym(p.observation_space), to_gym(p.action_space), copy.deepcopy(p.config))
            for name, p in case.policies.items()
        }
        config["multiagent"] = {"policies": policies, "policy_mapping_fn": policy_of}
    return {**config, **copy.deepcopy(case.config)}


def register(case, root):
    policies, spaces = case.policies, (case.observation_space, case.action_space)
    register_env(ENV_NAME, lambda _: RandomMultiAgentEnv(policies) if policies else RandomEnv(*spaces))
    if case.model_file:
        spec = importlib.util.spec_from_file_location("models", str(root / case.model_file))
        module = sys.modules["models"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        for name, class_name in case.custom_models.items():
            ModelCatalog.register_custom_model(name, getattr(module, class_name))


@contextmanager
def trainer_of(case):
    with buildable(algorithm_class(case.algorithm)):
        trainer = algorithm_class(case.algorithm)(config=user_config(case), env=case.env or ENV_NAME)
    try:
        yield trainer
    finally:
        trainer.stop()


def perturbed(weights, case, rng, name=""):
    """`weights` with noise of its own on each array, so that a target network differs from its source."""
    if isinstance(weights, dict):
        return type(weights)((key, perturbed(w, case, rng, key)) for key, w in weights.items())
    if isinstance(weights, (list, tuple)):
        return [perturbed(entry, case, rng) for entry in weights]
    is_learned = isinstance(weights, np.ndarray) and weights.ndim and weights.dtype.kind == "f"
    if not is_learned or FIXED.search(name):
        return weights
    inputs = weights.size / weights.shape[0 if case.framework == "torch" else -1]
    scale = case.noise * (inputs**-0.5 if weights.ndim > 1 else 0.3)
    result = (weights + scale * rng.standard_normal(weights.shape)).astype(weights.dtype)
    return np.abs(result) if VARIANCES.search(name) else result


def policy_in(trainer, case, policy_id):
    return trainer.policy if case.is_evolution else local_worker(trainer).policy_map[policy_id]


def unnamed_weights(policy, case):
    """What TensorFlow called each weight, in saved order, where the checkpoint does not say."""
    is_unnamed = case.is_eager or case.is_evolution or case.version < (0, 7, 7)
    if case.framework == "torch" or not is_unnamed:
        return []
    holder = getattr(policy, "variables", None) or (case.is_eager and policy.model.variables)
    if callable(holder) and case.is_eager:
        variables = holder()
    else:
        variables = getattr(holder, "variables", None) or policy._variables.variables
    variables = variables.values() if isinstance(variables, dict) else variables
    return [f"{variable.name} {variable.shape.as_list()}" for variable in variables]


def perturb(trainer, case, policy_ids, rng):
    for policy_id in policy_ids if case.noise else ():
        policy = policy_in(trainer, case, policy_id)
        if hasattr(policy, "get_flat_weights"):
            policy.set_flat_weights(perturbed(policy.get_flat_weights(), case, rng))
        elif case.version < (0, 7, 7) and hasattr(policy, "_variables"):  # by name, to spare the scalars
            policy._variables.set_weights(perturbed(policy._variables.get_weights(), case, rng))
        else:
            policy.set_weights(perturbed(policy.get_weights(), case, rng))


def save(trainer, case, folder):
    """Save as the case says, into `folder`; returns the path to restore from."""
    folder.mkdir(parents=True)
    target = folder
    if case.version >= (2, 7):  # from here on, save() makes no folder of its own
        target = folder / f"checkpoint_{trainer.iteration:06d}"
    result = trainer.save(str(target))
    if case.saved_as == "logdir":
        for file in Path(trainer.logdir).glob("params.*"):  # the latest releases write neither
            shutil.copy(file, folder)
    elif case.saved_as == "save":
        (folder / "config.pkl").write_bytes(ray.cloudpickle.dumps(trainer.config))
    return Path(result if isinstance(result, str) else target)


def make(case, folder, rng):
    """Returns the checkpoint, the trainer's own config file, and the names of weights saved without any."""
    policy_ids = list(case.policies) or [DEFAULT_POLICY]
    with trainer_of(case) as trainer:
        for _ in range(case.iterations):
            trainer.train()
        perturb(trainer, case, policy_ids, rng)
        orders = {key: unnamed_weights(policy_in(trainer, case, key), case) for key in policy_ids}
        return save(trainer, case, folder), Path(trainer.logdir) / "params.pkl", orders
