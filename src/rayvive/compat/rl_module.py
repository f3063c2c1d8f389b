"""`RLModule.from_checkpoint` for scripts. As in RLlib, a module runs with no connectors around it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rayvive.checkpoint import SavedPolicy, local_copy
from rayvive.compat.network import policy_of
from rayvive.compat.unsupported import reject_arguments
from rayvive.errors import RayviveError
from rayvive.loading import read_agent
from rayvive.runtime.policy import Policy, Step
from rayvive.spaces import map_nested
from rayvive.stubs.frameworks import convert_to_numpy
from rayvive.stubs.rl_module import RLModule, TorchDiagGaussian, TorchRLModule
from rayvive.stubs.rl_ppo import PPOTorchRLModule

__all__ = ["MultiRLModule", "PPOTorchRLModule", "RLModule", "TorchRLModule", "module_of"]


class _SquashedGaussian(TorchDiagGaussian):
    """SAC's. Its greedy action is the bare mean."""

    @classmethod
    def from_logits(cls, logits: torch.Tensor, **kwargs: Any) -> Any:
        mean, log_std = logits.chunk(2, -1)
        return cls(loc=mean, scale=log_std.clamp(-5, 2).exp())

    def sample(self, *, sample_shape: Any = None) -> Any:
        return super().sample().tanh()


class SavedRLModule(TorchRLModule):
    """A restored policy behind an RLModule's methods."""

    def __init__(self, policy: Policy, saved: SavedPolicy) -> None:
        self._policy, self._weights = policy, saved.weights
        spaces = {name: getattr(policy, name) for name in ("observation_space", "action_space")}
        super().__init__(**spaces, inference_only=False, model_config=saved.config["model"])
        count = len(policy.initial_state())
        # The keys that lead to each state. A default module's have an axis for the LSTM's one layer.
        self._is_default = not (policy.spec.origin.network or "").startswith("custom")
        self._places: list[tuple[str, ...]] = [(f"state_{index}",) for index in range(count)]
        if self._is_default and count:
            owners = [()] if count == 2 else [("actor",), ("critic",)]
            self._places = [(*owner, part) for owner in owners for part in "ch"]

    def get_initial_state(self) -> Any:
        return self._nested(self._policy.initial_state())

    def get_state(self, **kwargs: Any) -> dict[str, Any]:
        reject_arguments("get_state()", {name: value or None for name, value in kwargs.items()})
        return {name: weight.copy() for name, weight in self._weights.items()}

    def get_inference_action_dist_cls(self) -> Any:
        rule = self._policy.spec.action_rule
        if rule.traced:
            raise RayviveError(f"Import the module's action distribution, {rule.traced.name}, and use that.")
        is_squashed = rule.distribution == "squashed_gaussian"
        return _SquashedGaussian if is_squashed else super().get_inference_action_dist_cls()

    def _forward_inference(self, batch: Any, **kwargs: Any) -> Any:
        return self._outputs(batch, explore=False)

    def _forward_exploration(self, batch: Any, **kwargs: Any) -> Any:
        return self._outputs(batch, explore=True)

    _forward_train = forward = _forward_inference

    def compute_values(self, batch: Any, embeddings: Any = None) -> torch.Tensor:
        steps = self._steps(batch, explore=False)
        if steps[0].value is None:
            raise RayviveError("This module was saved with no value function.")
        return self._column([step.value for step in steps])

    def _outputs(self, batch: Any, explore: bool) -> dict[str, Any]:
        is_dqn = self._policy.spec.action_rule.distribution == "q_values"  # it chooses its actions itself
        steps = self._steps(batch, explore and is_dqn)
        column = self._column([step.action if is_dqn else step.logits for step in steps])
        state = {"state_out": self._nested(steps[-1].state)} if self._places else {}
        return {"actions" if is_dqn else "action_dist_inputs": column, **state}

    def _steps(self, batch: Any, explore: bool) -> list[Step]:
        """A stateful module's observations have a time axis after the batch's."""
        obs, lengths = convert_to_numpy(batch["obs"]), []
        if not self._places:
            return [self._policy.step_batch(obs, explore=explore)]
        state = [
            self._state(batch, place, row)
            for place, row in zip(self._places, self._policy.initial_state(), strict=True)
        ]
        map_nested(lambda array: lengths.append(array.shape[1]), obs)
        steps: list[Step] = []
        for t in range(lengths[0]):
            at_t = map_nested(lambda array, t=t: array[:, t], obs)  # type: ignore[misc]
            steps.append(self._policy.step_batch(at_t, steps[-1].state if steps else state, explore=explore))
        return steps

    @staticmethod
    def _state(batch: Any, place: tuple[str, ...], row: Any) -> Any:
        for key in ("state_in", *place):
            batch = batch[key]
        return convert_to_numpy(batch).reshape(-1, *row.shape)

    def _column(self, rows: list[Any]) -> torch.Tensor:
        return torch.as_tensor(np.stack(rows, 1) if self._places else rows[0])

    def _nested(self, states: Any) -> dict[str, Any]:
        nested: dict[str, Any] = {}
        for (*owner, key), state in zip(self._places, states, strict=True):
            holder = nested.setdefault(owner[0], {}) if owner else nested
            holder[key] = torch.as_tensor(state[..., None, :] if self._is_default else state)
        return nested


class MultiRLModule(dict[str, SavedRLModule]):
    """A checkpoint's modules, by id."""

    @classmethod
    def from_checkpoint(cls, path: Any, filesystem: Any = None, **kwargs: Any) -> MultiRLModule:
        reject_arguments("from_checkpoint()", kwargs)
        saved = read_agent(path, filesystem=filesystem).saved
        if saved is None:
            raise RayviveError(
                f"{path} is a converted agent, which has no modules. Open it with rayvive.load."
            )
        return cls({name: module_of(policy) for name, policy in saved.policies.items()})

    def forward_inference(self, batch: Any, **kwargs: Any) -> dict[str, Any]:
        return {name: self[name].forward_inference(part) for name, part in batch.items()}

    def forward_exploration(self, batch: Any, **kwargs: Any) -> dict[str, Any]:
        return {name: self[name].forward_exploration(part) for name, part in batch.items()}


def module_of(saved: SavedPolicy) -> SavedRLModule:
    """The module of a policy that the new API stack saved."""
    module = saved.module
    if module is None:
        raise saved.problem or RayviveError(
            f"{saved.path} was saved by the old API stack, and has no module. Use Policy.from_checkpoint."
        )
    bare = replace(
        saved,
        module=module.without_connectors(),
        observation_space=module.observation_space,
        action_space=module.action_space,
        problem=saved.problem if module.is_in_policy else None,  # any other is the connectors'
    )
    return SavedRLModule(policy_of(bare), bare)


def _from_checkpoint(path: Any, filesystem: Any = None, **kwargs: Any) -> SavedRLModule | MultiRLModule:
    """RLlib gives the kind of module that the folder holds, whichever class is asked."""
    with local_copy(path, filesystem) as folder:
        modules = MultiRLModule.from_checkpoint(folder, **kwargs)
        holds_several = len(modules) > 1 or any((folder / name).is_dir() for name in modules)
    return modules if holds_several else next(iter(modules.values()))


# The stubs lie below the reader, so they cannot have this method themselves.
RLModule.from_checkpoint = staticmethod(_from_checkpoint)  # type: ignore[attr-defined]
