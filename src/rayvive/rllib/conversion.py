"""From a policy to an RLModule, and from fine-tuned modules back to an agent."""

from __future__ import annotations

import tempfile

import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME

from rayvive.errors import RayviveError
from rayvive.graph.policy_spec import PolicySpec, with_dict_order
from rayvive.loading import read_agent
from rayvive.rllib.cross_check import first_disagreement
from rayvive.rllib.module import (
    DEFAULT_MAX_SEQ_LEN,
    SOURCE_KEY,
    Source,
    StepGraphModule,
    check_device,
    modules_of,
)
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy
from rayvive.runtime.stored_config import from_stored, public_config
from rayvive.spaces import Repeated, leaves


def to_rl_module(
    policy: Policy, *, device: str | torch.device = "cpu", max_seq_len: int = DEFAULT_MAX_SEQ_LEN
) -> StepGraphModule:
    """Return a `TorchRLModule` with its own copy of the policy's weights.

    Args:
        policy: One policy of an agent.
        device: The torch device to put it on.
        max_seq_len: The length to which RLlib cuts a recurrent module's episodes for training.

    Raises:
        MissingInformation: The order in which the network reads a Dict is not known.
        RayviveError: The network cannot run in torch, or gives other results there than in onnxruntime.
    """
    if not isinstance(policy, Policy):
        raise RayviveError(
            f"to_rl_module takes a policy, not {type(policy).__name__}. Pass agent.policy(ID)."
        )
    _check_supported(policy.spec)
    target, source = check_device(device), Source(with_dict_order(policy.spec))
    model_config = {SOURCE_KEY: source, "max_seq_len": max_seq_len}
    module = StepGraphModule(**source.spaces(), inference_only=False, model_config=model_config)
    if disagreement := first_disagreement(policy.spec.graph, module._step_graph):
        raise RayviveError(
            f"In torch, this network gives another {disagreement!r} than in onnxruntime, so it would not act "
            "as it did. Keep to Policy.step, and report this with the model file."
        )
    return module.to(target)


def _check_supported(spec: PolicySpec) -> None:
    advice = "The policy still acts through Policy.step, and trains on its own Ray (`rayvive stack`)."
    if traced := spec.action_rule.traced:
        raise RayviveError(
            f"This policy has the custom action distribution {traced.name}, of which only acting was traced, "
            f"so it cannot be trained. {advice}"
        )
    if any(isinstance(leaf, Repeated) for _, leaf in leaves(spec.observation_space)):
        raise RayviveError(f"Today's RLlib cannot batch the Repeated in {spec.observation_space}. {advice}")


def to_agent(trained: Algorithm | RLModule) -> Agent:
    """Return an agent with the present weights. What it saves needs neither Ray nor torch.

    Args:
        trained: An algorithm from `build_algorithm`, or modules from `to_rl_module`. Of an algorithm, the
            modules that started untrained are included too.

    Raises:
        RayviveError: `trained` holds no old policy, or its training diverged.
    """
    if isinstance(trained, StepGraphModule | MultiRLModule):
        modules = modules_of(trained)
        states = {module_id: module.get_state() for module_id, module in modules.items()}
    elif isinstance(trained, Algorithm) and trained.learner_group is not None:
        states = trained.learner_group.get_weights()
        modules = {module_id: trained.get_module(module_id) for module_id in states}
    else:
        raise RayviveError(
            f"to_agent cannot read a {type(trained).__name__}. Pass a module from to_rl_module, or an "
            "algorithm from build_algorithm."
        )
    sources = {name: module.source for name, module in modules.items() if isinstance(module, StepGraphModule)}
    if not sources:
        raise RayviveError("None of these modules came from an old policy. Save them with RLlib itself.")
    policies: dict[str, Policy | RayviveError] = {
        source.policy_id or name: source.with_weights(states[name]) for name, source in sources.items()
    }
    policies.update(_new_policies(trained, [name for name in modules if name not in sources]))
    environment = next(iter(sources.values())).config or {}
    if not isinstance(trained, Algorithm):
        return Agent(policies, environment)
    steps = trained.metrics.peek((ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME), default=0)
    settings = from_stored(public_config(trained.config.to_dict()))
    return Agent(policies, {**settings, **environment}, timesteps_total=int(steps))


def _new_policies(trained: Algorithm | RLModule, module_ids: list[str]) -> dict[str, Policy | RayviveError]:
    """RLlib's own modules are read as any checkpoint is, together with their connectors."""
    if not module_ids:
        return {}
    if not isinstance(trained, Algorithm):
        reason = RayviveError("It is no old policy, and acts through connectors. Pass the whole algorithm.")
        return dict.fromkeys(module_ids, reason)
    with tempfile.TemporaryDirectory() as folder:
        trained.save_to_path(folder)
        policies = read_agent(folder).build().agent.policies
    return {module_id: policies[module_id] for module_id in module_ids}
