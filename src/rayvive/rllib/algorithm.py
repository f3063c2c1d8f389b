"""Today's PPO, started from old weights.

From a policy to an RLModule, and from fine-tuned modules back to an agent.
"""

from __future__ import annotations

import functools
import hashlib
import os
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import ray
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule, MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rayvive.errors import RayviveError, RayviveWarning
from rayvive.graph.model import Array
from rayvive.graph.policy_spec import PolicySpec
from rayvive.rllib.connectors import AddOldInputs, Appended, ScaleOldActions, remembers
from rayvive.rllib.environment import Seats, adapt_environment, check_seats, read_seats
from rayvive.rllib.module import DEFAULT_MAX_SEQ_LEN, SOURCE_KEY, Source, StepGraphModule, check_device
from rayvive.rllib.roster import Policies, as_agent, assign_modules
from rayvive.rllib.torch.cross_check import first_disagreement
from rayvive.runtime.agent import Agent
from rayvive.runtime.inputs import depends_on_dict_type
from rayvive.runtime.policy import Policy
from rayvive.spaces import Repeated, leaves


def to_rl_module(
    policy: Policy, *, device: str | torch.device = "cpu", max_seq_len: int = DEFAULT_MAX_SEQ_LEN
) -> StepGraphModule:
    """A TorchRLModule with its own copy of the policy's weights.

    `max_seq_len` is the length to which RLlib cuts a recurrent module's episodes for training.
    """
    if not isinstance(policy, Policy):
        raise RayviveError(
            f"to_rl_module takes a policy, not {type(policy).__name__}. Pass agent.policy(ID)."
        )
    _check_supported(policy.spec)
    target, source = check_device(device), Source(policy.spec)
    model_config = {SOURCE_KEY: source, "max_seq_len": max_seq_len}
    module = StepGraphModule(**source.spaces(), inference_only=False, model_config=model_config)
    if disagreement := first_disagreement(policy.spec.graph, module._step_graph):
        raise RayviveError(
            f"In torch, this network gives another {disagreement!r} than in onnxruntime, so it would not act "
            "as it did. Keep to Policy.step, and report this with the model file."
        )
    return module.to(target)


def _check_supported(spec: PolicySpec) -> None:
    still_acts = "The policy still acts through Policy.step and `rayvive export`."
    if traced := spec.action_rule.traced:
        raise RayviveError(
            f"This policy has the custom action distribution {traced.name}, of which only acting was traced, "
            f"so it cannot be trained. {still_acts}"
        )
    if any(isinstance(leaf, Repeated) for _, leaf in leaves(spec.observation_space)):
        raise RayviveError(
            f"Today's RLlib cannot batch the Repeated in {spec.observation_space}. {still_acts}"
        )
    if depends_on_dict_type(spec.observation_space, spec.preprocessing.dict_order):
        note = (
            "This module reads a Dict as old RLlib read an OrderedDict in the space's order. If the "
            "environment gave a plain dict, RLlib sorted it: then load with sorted keys in observation_space."
        )
        warnings.warn(RayviveWarning(note), stacklevel=3)


def to_agent(trained: Any) -> Agent:
    """An agent with the present weights of a module, a multi-module or an algorithm's learner.

    It acts and saves as any other, and what it saves needs neither Ray nor torch.
    """
    if isinstance(trained, StepGraphModule | MultiRLModule):
        modules = (
            dict(trained.items()) if isinstance(trained, MultiRLModule) else {DEFAULT_MODULE_ID: trained}
        )
        states = {module_id: module.get_state() for module_id, module in modules.items()}
    elif getattr(trained, "learner_group", None) is not None:
        states = trained.learner_group.get_weights()
        modules = {module_id: trained.get_module(module_id) for module_id in states}
    else:
        raise RayviveError(
            f"to_agent cannot read a {type(trained).__name__}. Pass a module from to_rl_module, or an "
            "algorithm from build_algorithm."
        )
    policies = {}
    for module_id, module in modules.items():
        if isinstance(module, StepGraphModule):
            is_only = list(modules) == [DEFAULT_MODULE_ID]
            policy_id = (module.source.policy_id or module_id) if is_only else module_id
            policies[policy_id] = _policy(module.source, states[module_id], module_id)
        else:
            warnings.warn(RayviveWarning(f"{module_id!r} was left out: it is no old policy."), stacklevel=2)
    if not policies:
        raise RayviveError("None of these modules came from an old policy. Save them with RLlib itself.")
    return Agent(policies)


def _policy(source: Source, weights: Mapping[str, Array], module_id: str) -> Policy:
    for name, array in weights.items():
        if not np.isfinite(array).all():
            raise RayviveError(
                f"The weight {name!r} of {module_id!r} is not finite: training diverged. Use an earlier "
                "checkpoint, or a lower learning rate."
            )
    copies = {name: np.array(weights[name], np.float32) for name in source.spec.graph.weights}
    return Policy(replace(source.spec, graph=replace(source.spec.graph, weights=copies)))


def build_algorithm(agent: Policies, config: Any, *, frozen: Collection[str] = ()) -> Any:
    """PPO as `config` sets it up, with the old weights confirmed in every learner and every runner.

    `agent` may also be one policy, or a dict of policies by module id. The policies named in `frozen` act,
    and are not trained. `config` is left as it was.
    """
    config = to_config(agent, config, frozen=frozen)
    _check_gpus(config)
    algorithm = config.build_algo()
    try:
        _confirm_weights(algorithm)
    except BaseException:
        algorithm.stop()
        raise
    return algorithm


def to_config(agent: Policies, config: Any, *, frozen: Collection[str] = ()) -> Any:
    """The copy of `config` that `build_algorithm` builds from. It starts no Ray."""
    if not isinstance(config, PPOConfig):
        raise RayviveError(f"The config must be a PPOConfig of today's RLlib, not {type(config).__name__}.")
    is_new_stack = config.enable_rl_module_and_learner and config.enable_env_runner_and_connector_v2
    if not is_new_stack or config.framework_str != "torch":
        raise RayviveError(
            "The config must use RLlib's new API stack and torch: leave both at their defaults."
        )
    agent, config = as_agent(agent), config.copy(copy_frozen=False)
    specs = {name: agent.policy(name).spec for name in agent.acting_policy_ids}
    adapt_environment(
        config, {name: (each.observation_space, each.action_space) for name, each in specs.items()}
    )
    seats = read_seats(config)
    sources = assign_modules(agent, config, seats, frozen)
    check_seats(seats, config, {module_id: source.spec for module_id, source in sources.items()})
    for source in sources.values():
        to_rl_module(Policy(source.spec))  # its refusals are plain here, and would be buried in a worker
    config.rl_module(rl_module_spec=_module_specs(config, sources))
    _add_connectors(config)
    if any(remembers(source.spec) for source in sources.values()):
        config.env_runners(episode_lookback_horizon=max(config.episode_lookback_horizon, _lookback(seats)))
    return config


def _module_specs(config: Any, sources: Mapping[str, Source]) -> Any:
    max_seq_len = config.model_config.get("max_seq_len", DEFAULT_MAX_SEQ_LEN)
    specs = {
        module_id: RLModuleSpec(
            StepGraphModule, model_config={SOURCE_KEY: source, "max_seq_len": max_seq_len}, **source.spaces()
        )
        for module_id, source in sources.items()
    }
    if not config.is_multi_agent:
        return specs[DEFAULT_MODULE_ID]
    users = config._rl_module_spec
    if isinstance(users, MultiRLModuleSpec):
        users.add_modules(
            {**{name: RLModuleSpec() for name in config.policies if name not in users}, **specs}
        )
        return users
    return MultiRLModuleSpec(
        rl_module_specs={**dict.fromkeys(config.policies, users or RLModuleSpec()), **specs}
    )


def _add_connectors(config: Any) -> None:
    scaling = {"normalize_actions": config.normalize_actions, "clip_actions": config.clip_actions}
    for_learner = functools.partial(AddOldInputs, as_learner_connector=True)
    config.environment(normalize_actions=False, clip_actions=False)
    config.env_runners(
        env_to_module_connector=Appended(config._env_to_module_connector, AddOldInputs),
        module_to_env_connector=Appended(
            config._module_to_env_connector, functools.partial(ScaleOldActions, **scaling)
        ),
    )
    config.learners(learner_connector=Appended(config._learner_connector, for_learner))


def _lookback(seats: Seats) -> int:
    """RLlib keeps this many environment steps where it cuts an episode. Each agent needs two turns."""
    return max(32, 4 * len(seats.spaces)) if seats.is_multi_agent else 1


def _check_gpus(config: Any) -> None:
    """Ray would wait for ever. A cluster is left to itself: it may add a node that has one."""
    if ray.is_initialized():
        is_alone = len(ray.nodes()) == 1 and ray._private.worker.global_worker.node.head
    else:
        is_alone = not os.environ.get("RAY_ADDRESS")
    learner_is_here = is_alone or not config.num_learners
    if (config.num_gpus_per_learner and learner_is_here) or (config.num_gpus_per_env_runner and is_alone):
        check_device("cuda")


def _confirm_weights(algorithm: Any) -> None:
    specs = algorithm.config.rl_module_spec.as_multi_rl_module_spec().rl_module_specs
    expected = {
        module_id: _digest(spec.model_config[SOURCE_KEY].spec.graph.weights)
        for module_id, spec in specs.items()
        if spec.module_class is StepGraphModule
    }
    holders = {"learner": [result.get() for result in algorithm.learner_group.foreach_learner(held_weights)]}
    for role, group in (
        ("runner", algorithm.env_runner_group),
        ("evaluator", algorithm.eval_env_runner_group),
    ):
        if group is None:
            continue
        holders[role] = group.foreach_env_runner(held_weights)
        if group.num_healthy_remote_env_runners() < group.num_remote_env_runners():
            raise RayviveError(f"A remote {role} did not start, so its weights are unknown. See Ray's log.")
    for role, reports in holders.items():
        if any(report != expected for report in reports):
            raise RayviveError(
                f"A {role} does not hold the old weights. Check for a callback or an evaluation_config that "
                "replaces the module or its state."
            )


def held_weights(worker: Any) -> dict[str, str]:
    """A digest of each old policy's weights in a learner or a runner."""
    is_multi = isinstance(worker.module, MultiRLModule)
    modules = worker.module.items() if is_multi else [(DEFAULT_MODULE_ID, worker.module)]
    return {name: _digest(m.get_state()) for name, m in modules if isinstance(m.unwrapped(), StepGraphModule)}


def _digest(weights: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(np.asarray(weights[name], np.float32).tobytes())
    return digest.hexdigest()
