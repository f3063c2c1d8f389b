"""A restored policy, stepped in the ways that old code stepped one.

The dict that a policy returned beside its actions and state.

`export_model`: the bare network as ONNX, under the file and port names that RLlib's export had.
"""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rayvive.compat.actions import members, previous_actions, row_of, scaled
from rayvive.compat.restore import Restored, note, policy_of
from rayvive.errors import RayviveError
from rayvive.graph.actions import ActionHead, action_heads
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.model import LOGITS, OBS, PREV_ACTION, PREV_REWARD, Array
from rayvive.graph.onnx_io import PRODUCER, to_onnx
from rayvive.graph.policy_spec import ActionRule, PolicySpec
from rayvive.graph.preprocessing import input_shape
from rayvive.outputs import signed, write_whole
from rayvive.releases.behaviour import Behaviour
from rayvive.runtime.distributions import BETA_INPUT_LIMIT
from rayvive.runtime.policy import Policy, Step
from rayvive.spaces import Dict, Tuple
from rayvive.stubs.catalog import ModelCatalog


def fetches(spec: PolicySpec, step: Step, explored: bool, conventions: Behaviour) -> dict[str, Any]:
    """`step` is one row or a batch, and so is each value."""
    found: dict[str, Any] = {}
    distribution = spec.action_rule.distribution
    is_certain = distribution in ("q_values", "deterministic") or (
        not explored and conventions.greedy_logp_is_zero
    )
    if conventions.returns_action_prob and (is_certain or distribution != "traced"):
        logp = (
            np.zeros(step.logits.shape[:-1])
            if is_certain
            else log_probability(spec, step.logits, step.raw_action)
        )
        found.update(action_prob=np.exp(logp).astype(np.float32)[()], action_logp=logp.astype(np.float32)[()])
    if conventions.returns_dist_inputs:
        found["action_dist_inputs"] = step.logits
    elif distribution == "default":
        found["behaviour_logits"] = step.logits
    if distribution == "q_values":
        found["q_values"] = step.logits
    if step.value is not None:
        found["vf_preds"] = np.asarray(step.value, np.float32)[()]
    return found


def log_probability(spec: PolicySpec, logits: Array, raw_action: Any) -> Array:
    heads = action_heads(spec.action_space, spec.action_rule)
    total = np.zeros(logits.shape[:-1])
    for head, action in zip(heads, members(raw_action, spec.action_space), strict=True):
        flat = np.reshape(action, (*logits.shape[:-1], head.leaf.size))
        inputs = logits[..., head.start : head.stop].astype(np.float64)
        total = total + (
            _of_categories(head, inputs, flat)
            if head.categories
            else _of_box(head, spec.action_rule, inputs, flat)
        )
    return np.asarray(total)


def distribution_class(spec: PolicySpec, action_space: Any, model_config: Mapping[str, Any]) -> Any:
    """`policy.dist_class`, in the agent's framework. DQN, DDPG and SAC chose theirs in a function."""
    if spec.action_rule.distribution not in ("default", "traced"):
        return None
    return ModelCatalog.get_action_dist(action_space, model_config, framework=spec.origin.framework or "tf")[
        0
    ]


def _of_categories(head: ActionHead, inputs: Array, chosen: Array) -> Any:
    total = 0.0
    for position, scores in enumerate(np.split(inputs, np.cumsum(head.categories)[:-1], axis=-1)):
        scores = scores - scores.max(-1, keepdims=True)
        picked = np.take_along_axis(scores, chosen[..., position, None].astype(int), -1)[..., 0]
        total = total + picked - np.log(np.exp(scores).sum(-1))
    return total


def _of_box(head: ActionHead, rule: ActionRule, inputs: Array, action: Array) -> Any:
    if head.kind == "beta":
        alpha, beta = np.split(
            np.log1p(np.exp(inputs.clip(-BETA_INPUT_LIMIT, BETA_INPUT_LIMIT))) + 1, 2, axis=-1
        )
        lgamma = np.vectorize(math.lgamma)
        normalizer = lgamma(alpha) + lgamma(beta) - lgamma(alpha + beta)
        return ((alpha - 1) * np.log(action) + (beta - 1) * np.log1p(-action) - normalizer).sum(-1)
    mean, log_std = np.split(inputs, 2, axis=-1)
    stretch = 0.0
    if head.kind == "squashed_gaussian":
        log_std, inside = (
            log_std.clip(*rule.log_std_range),
            action.astype(np.float64).clip(-1 + 1e-6, 1 - 1e-6),
        )
        action, stretch = np.arctanh(inside), np.log(1 - inside**2 + 1e-6)
    density = -0.5 * ((action - mean) / np.exp(log_std)) ** 2 - log_std - 0.5 * math.log(2 * math.pi)
    return (density - stretch).sum(-1)


Outputs = tuple[Any, list[Any], dict[str, Any]]

_serial_numbers = itertools.count()


class Network:
    """`last_value` is that of the latest step, which a model's `value_function` gave."""

    def __init__(self, restored: Restored, policy_id: str, seed: int | None) -> None:
        self.restored, self.spec, self.release = restored, restored.policy.spec, restored.conventions
        self._policy_id, self._seed = policy_id, seed
        self.last_value: Any = None

    def step_raw(
        self,
        obs: Any,
        state: Any,
        prev_action: Any,
        prev_reward: Any,
        explore: bool,
        as_sampler: bool = False,
    ) -> Step:
        """One observation as the environment gives it, through `compute_action` or the sampler."""
        batches = self._previous(None if prev_action is None else [prev_action], prev_reward, rows=1)
        prev_action, prev_reward = (None if batch is None else row_of(batch, 0) for batch in batches)
        policy = self._filtered(as_sampler)
        step = policy.step(obs, self._state(state), prev_action, prev_reward, explore, self._rng)
        self.last_value = step.value
        return step

    def step_batch(self, obs: Any, state: Any, prev_action: Any, prev_reward: Any, explore: bool) -> Step:
        """Observations are already preprocessed and filtered."""
        obs, state, prev_action, prev_reward = map(_detached, (obs, state, prev_action, prev_reward))
        is_listed = isinstance(obs, list) and obs and isinstance(obs[0], Mapping | tuple)
        is_structured = is_listed or isinstance(obs, Mapping | tuple)
        is_nested = isinstance(self.spec.observation_space, Dict | Tuple) and bool(is_structured)
        if is_nested:  # as Ray passed them with its preprocessors off
            obs = _stacked(obs) if is_listed else obs
        step = self._unfiltered.step_batch if is_nested else self.restored.policy.step_network
        previous = self._previous(prev_action, prev_reward, _row_count(obs, is_nested))
        result = step(obs, self._state(state), *previous, explore=explore, rng=self._rng)
        self.last_value = result.value
        return result

    def outputs(self, step: Step, explored: bool, batch_axes: int) -> Outputs:
        # Attention returned only the newest row of a memory, and the caller kept the window.
        states = [
            np.take(state, -1, batch_axes) if index in self.spec.graph.memory_states else state
            for index, state in enumerate(step.state)
        ]
        return step.raw_action, states, fetches(self.spec, step, explored, self.release)

    def scaled(self, action: Any, unsquash: bool | None, clip: bool | None) -> Any:
        if clip is None and self.restored.saved and self.restored.saved.module:  # as its connectors did
            clip = self.spec.action_rule.scaling == "clip"
        return scaled(action, self.spec.action_space, self.restored.config, self.release, unsquash, clip)

    def reward_as_seen(self, reward: float) -> float:
        """Only connectors clipped the reward that a network reads, and only for True or a float."""
        config = self.restored.config
        limit = config.get("clip_rewards") if config.get("enable_connectors") else None
        if limit is True:
            return float(np.sign(reward))
        return (
            float(np.clip(reward, -abs(limit), abs(limit))) if isinstance(limit, float) and limit else reward
        )

    @property
    def has_batched_tuples(self) -> bool:
        return isinstance(self.spec.action_space, Tuple) and self.release.tuple_actions_are_batches

    @property
    def _skips_filter(self) -> bool:
        """As `compute_single_action` did, but for the new API stack's runners, where it never worked."""
        module = self.restored.saved and self.restored.saved.module
        has_connectors = self.restored.config.get("enable_connectors") and (not module or module.is_in_policy)
        return bool(has_connectors and self.release.skips_filter_with_connectors)

    def _filtered(self, as_sampler: bool) -> Policy:
        config = self.restored.config
        if self.spec.filter is None:
            is_unused = (
                as_sampler and config.get("enable_connectors") and self.release.connectors_ignore_filter
            )
            if config.get("observation_filter", "NoFilter") != "NoFilter" and not is_unused:
                raise RayviveError(
                    f"The config gives policy {self._policy_id!r} an observation filter, but no statistics "
                    "came with its weights. Restore the checkpoint that has them."
                )
        elif not as_sampler and self._skips_filter:
            if "_unfiltered" not in vars(self):
                note(
                    f"Policy {self._policy_id!r} was trained behind an observation filter, which this call "
                    "skips, as it did from Ray 2.2. rayvive.load applies it."
                )
            return self._unfiltered
        return self.sampled if as_sampler else self.restored.policy

    @cached_property
    def sampled(self) -> Policy:
        """With what the sampler's connectors did to earlier actions and rewards, and to the action."""
        saved, config = self.restored.saved, self.restored.config
        may_differ = self.spec.graph.inputs.keys() & {PREV_ACTION, PREV_REWARD} or config.get("clip_actions")
        if saved and not saved.module and may_differ and config.get("enable_connectors"):
            return policy_of(replace(saved, config={**saved.config, "enable_connectors": True}))
        return self.restored.policy

    @cached_property
    def _unfiltered(self) -> Policy:
        return Policy(replace(self.spec, filter=None))

    def _state(self, given: Any) -> tuple[Any, ...]:
        if not self.restored.policy.is_recurrent:
            return ()
        if given is None or not len(given):
            raise RayviveError(
                f"Policy {self._policy_id!r} is recurrent, and was given no state. Start with "
                "get_initial_state(), then pass each call the state that the last one returned."
            )
        return tuple(given)

    def _previous(self, actions: Any, rewards: Any, rows: int) -> tuple[Any, Any]:
        """Batches for the runtime. Scripts pass these to every network, and most never read them."""
        inputs = self.spec.graph.inputs
        has_actions = PREV_ACTION in inputs and actions is not None
        return (
            previous_actions(actions, self.spec.action_space, rows) if has_actions else None,
            np.ravel(rewards) if PREV_REWARD in inputs and rewards is not None else None,
        )

    @cached_property
    def _rng(self) -> np.random.Generator:
        """With no seed in the config, a script that seeds NumPy is repeatable. NumPy's state stays."""
        if self._seed is not None:
            return np.random.default_rng([self._seed, *str(self._policy_id).encode()])
        words = np.random.get_state()[1][:8].tolist()  # type: ignore[index]
        return np.random.default_rng([*words, next(_serial_numbers)])


def _stacked(rows: list[Any]) -> Any:
    first = rows[0]
    if isinstance(first, Mapping):
        return {key: _stacked([row[key] for row in rows]) for key in first}
    if isinstance(first, tuple):
        return tuple(map(_stacked, map(list, zip(*rows, strict=True))))
    return np.array(rows)


def _row_count(obs: Any, is_nested: bool) -> int:
    while is_nested and isinstance(obs, Mapping | tuple):
        obs = next(iter(obs.values() if isinstance(obs, Mapping) else obs))
    return len(np.atleast_1d(obs))


def _detached(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_detached, value))
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


class ExportFormat:
    CHECKPOINT, MODEL, ONNX, H5 = "checkpoint", "model", "onnx", "h5"


def export_network(network: Network, folder: str | os.PathLike[str], asked_for_onnx: bool) -> None:
    spec, builder = network.spec, GraphBuilder(network.spec.graph.opset)
    is_torch = spec.origin.framework == "torch"
    scope = "" if is_torch or not network.restored.saved else f"{network.restored.saved.policy_id}/"
    shape = input_shape(spec.observation_space, spec.preprocessing)
    observations = builder.input(OBS if is_torch else f"{scope}obs:0", shape)
    inputs = {
        name: builder.input(name, port.shape) for name, port in spec.graph.inputs.items() if name != OBS
    }
    results = builder.inline(
        spec.graph, {**inputs, OBS: builder.reshape(observations, [-1, math.prod(shape)])}
    )
    logits_name = "output" if is_torch else f"{scope}model/fc_out/BiasAdd:0"
    builder.output(logits_name, results[LOGITS], spec.graph.outputs[LOGITS].shape)
    if is_torch and not spec.graph.initial_state:  # RLlib passed a dummy through, which callers must feed
        builder.output("state_outs", builder.input("state_ins", (), "float64"), (), "float64")
    for name in [name for name in results if name != LOGITS and not (is_torch and name == "value")]:
        builder.output(name, results[name], spec.graph.outputs[name].shape)

    has_own_name = not is_torch and network.release.exports_saved_model_onnx
    path = Path(folder, "saved_model.onnx" if has_own_name else "model.onnx")
    write_whole(path, to_onnx(builder.graph()), replaces=signed(PRODUCER.encode()))
    if not asked_for_onnx:
        old_form = "a torch module" if is_torch else "a SavedModel"
        note(f"{path} is ONNX, where Ray wrote {old_form}. docs/old-scripts.md names its ports.")
