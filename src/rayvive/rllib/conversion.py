"""From a policy to an RLModule, and from fine-tuned modules back to an agent."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule

from rayvive.errors import RayviveError, RayviveWarning
from rayvive.graph.model import Array
from rayvive.graph.policy_spec import PolicySpec
from rayvive.rllib.module import DEFAULT_MAX_SEQ_LEN, SOURCE_KEY, Source, StepGraphModule, check_device
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy
from rayvive.runtime.raw_vector import depends_on_dict_type
from rayvive.spaces import Repeated, leaves
from rayvive.torch_graph.cross_check import first_disagreement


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
