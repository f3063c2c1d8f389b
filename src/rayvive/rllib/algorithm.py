"""Builds today's PPO from old weights, and confirms that every learner and runner holds them."""

from __future__ import annotations

import hashlib
import math
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import ray
from ray._private.utils import get_num_cpus
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.core.learner.learner import Learner
from ray.rllib.env.env_runner import EnvRunner
from ray.util import placement_group, remove_placement_group

from rayvive.errors import RayviveError, RayviveWarning
from rayvive.evaluation.remote import init_ray
from rayvive.graph.model import Array
from rayvive.rllib.config import to_config
from rayvive.rllib.module import SOURCE_KEY, StepGraphModule, check_device, modules_of
from rayvive.rllib.roster import Policies

_MINUTES_FOR_NODES = 10


def build_algorithm(agent: Policies, config: PPOConfig | None = None, **options: Any) -> PPO:
    """Return today's PPO, with the agent's weights in every learner and every runner.

    Args:
        agent: An agent, one policy, or a dict of policies by module id.
        config: Your own config, which is left as it was. The default is the agent's saved settings.
        **options: The keywords of `to_config`, such as `frozen` and `env`.

    Raises:
        RayviveError: As for `to_config`; or the machine lacks the CPUs or GPUs that the config asks for.
    """
    return build(to_config(agent, config, **options))


def build(config: PPOConfig) -> PPO:
    """Build the algorithm of a config that `to_config` returned."""
    _check_resources(config)
    if not ray.is_initialized() and not os.environ.get("RAY_ADDRESS"):
        init_ray("local")  # RLlib's own start would listen on every interface
    algorithm = config.build_algo()
    try:
        _confirm_weights(algorithm)
    except BaseException:
        algorithm.stop()
        raise
    return algorithm


def _check_resources(config: PPOConfig) -> None:
    """Ray would wait for ever."""
    if ray.is_initialized():
        node = ray._private.worker.global_worker.node  # None behind ray://
        is_alone = len(ray.nodes()) == 1 and node is not None and node.head
    else:
        is_alone = not os.environ.get("RAY_ADDRESS")
    learner_is_here = is_alone or not config.num_learners
    if (config.num_gpus_per_learner and learner_is_here) or (config.num_gpus_per_env_runner and is_alone):
        count = math.ceil(config.num_learners * config.num_gpus_per_learner)
        check_device(count - 1 if count > 1 else "cuda")
    cpus = ray.cluster_resources().get("CPU", 0) if ray.is_initialized() else get_num_cpus()
    if is_alone and config.num_env_runners * config.num_cpus_per_env_runner > cpus:
        raise RayviveError(
            f"{config.num_env_runners} workers need more than the {cpus:g} CPUs that Ray has here. Ask for "
            "fewer: --workers N, or config.env_runners(num_env_runners=N)."
        )
    if ray.is_initialized() and not is_alone:
        _wait_for_nodes(config)


def _wait_for_nodes(config: PPOConfig) -> None:
    """Ask a cluster that is too small for what the actors need, since it may add nodes."""
    bundles = [{"CPU": config.num_cpus_per_env_runner, "GPU": config.num_gpus_per_env_runner}]
    bundles = bundles * config.num_env_runners + [{"GPU": config.num_gpus_per_learner}] * config.num_learners
    present = ray.cluster_resources()
    for kind in ("CPU", "GPU"):
        if (needed := sum(bundle.get(kind, 0) for bundle in bundles)) > present.get(kind, 0):
            lack = f"The cluster has {present.get(kind, 0):g} {kind}s, and this training needs {needed:g}"
            break
    else:
        return
    note = f"{lack}. It gets {_MINUTES_FOR_NODES} minutes to add nodes."
    warnings.warn(RayviveWarning(note), stacklevel=5)
    group = placement_group([bundle for bundle in bundles if any(bundle.values())])
    try:
        if not group.wait(60 * _MINUTES_FOR_NODES):
            raise RayviveError(f"{lack}. Add nodes, or ask for fewer --workers or --gpus.")
    finally:
        remove_placement_group(group)


def _confirm_weights(algorithm: PPO) -> None:
    specs = algorithm.config.rl_module_spec.as_multi_rl_module_spec().rl_module_specs
    expected = {
        module_id: digest(spec.model_config[SOURCE_KEY].spec.graph.weights)
        for module_id, spec in specs.items()
        if spec.module_class is StepGraphModule
    }
    holders = {"learner": [result.get() for result in algorithm.learner_group.foreach_learner(_held_weights)]}
    for role, group in (
        ("runner", algorithm.env_runner_group),
        ("evaluator", algorithm.eval_env_runner_group),
    ):
        if group is None:
            continue
        holders[role] = group.foreach_env_runner(_held_weights)
        if group.num_healthy_remote_env_runners() < group.num_remote_env_runners():
            raise RayviveError(f"A remote {role} did not start, so its weights are unknown. See Ray's log.")
    for role, reports in holders.items():
        if any(report != expected for report in reports):
            raise RayviveError(
                f"A {role} does not hold the old weights. Check for a callback or an evaluation_config that "
                "replaces the module or its state."
            )


def _held_weights(worker: Learner | EnvRunner) -> dict[str, str]:
    modules = modules_of(worker.module).items()
    return {
        name: digest(module.get_state()) for name, module in modules if isinstance(module, StepGraphModule)
    }


def digest(weights: Mapping[str, Array]) -> str:
    """Return a hash that tells one set of weights from another."""
    hashed = hashlib.sha256()
    for name in sorted(weights):
        hashed.update(np.asarray(weights[name], np.float32).tobytes())
    return hashed.hexdigest()
