"""The RLModule. RLlib's checkpoints name these classes by import path, so they never move."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import gymnasium
import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor, nn

from rayvive.errors import MissingDependency, RayviveError
from rayvive.graph.model import LOGITS, OBS, VALUE, Array, state_out
from rayvive.graph.policy_spec import PolicySpec
from rayvive.rllib.columns import BatchReader, flat_observation, needs_float64, observation_graph, state_key
from rayvive.rllib.distributions import distribution_class
from rayvive.runtime.policy import Policy
from rayvive.spaces import Box, to_gymnasium
from rayvive.torch_graph.program import as_tensor
from rayvive.torch_graph.runners import GraphRunner, StepGraphRunner

SOURCE_KEY = "rayvive_source"
# A batch with this key passes through the module: the next connector acts on it with `as_policy`.
STEP_ARGUMENTS = "rayvive_step"
DEFAULT_MAX_SEQ_LEN = 20

Batch = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Source:
    """The policy that a module starts from. It lies in `model_config`, and so in every checkpoint.

    RLlib copies and logs its config freely, so this is never copied and prints no weights.

    Attributes:
        spec: The old policy, with its weights from before any training.
        policy_id: Its id in the agent.
        is_frozen: Whether the module only acts.
        config: The environment that it is trained in, as the keys of an old config.
    """

    spec: PolicySpec
    policy_id: str | None = None
    is_frozen: bool = False
    config: Mapping[str, Any] | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<rayvive policy: {self.spec.observation_space} -> {self.spec.action_space}>"

    def with_weights(self, weights: Mapping[str, Array]) -> Policy:
        """Return the policy with copies of other weights, which must be finite."""
        for name, array in weights.items():
            if not np.isfinite(array).all():
                raise RayviveError(
                    f"The weight {name!r} of {self.policy_id or 'the policy'!r} is not finite: training "
                    "diverged. Use an earlier checkpoint, or a lower learning rate."
                )
        copies = {name: np.array(weights[name], np.float32) for name in self.spec.graph.weights}
        return Policy(replace(self.spec, graph=replace(self.spec.graph, weights=copies)))

    def spaces(self) -> dict[str, gymnasium.Space[Any]]:
        """Return the module's spaces. Its observation space is that of the column `obs`."""
        observations = to_gymnasium(self.spec.observation_space)
        if not isinstance(self.spec.observation_space, Box):
            observations = gymnasium.spaces.flatten_space(observations)
        return {"observation_space": observations, "action_space": to_gymnasium(self.spec.action_space)}


class StepGraphModule(TorchRLModule, ValueFunctionAPI):  # type: ignore[misc]
    """An old policy's network, for today's RLlib. `to_rl_module` and `build_algorithm` make these.

    It reads the columns `obs` (unfiltered), and where the network does, `prev_actions`, `prev_rewards` and
    `state_in`. Its parameters and its state are the checkpoint's weights; all else is a frozen buffer.
    """

    def __init__(self, *, catalog_class: Any = None, **arguments: Any) -> None:
        # RLlib passes the algorithm's catalog, which would look for a default network for these spaces.
        super().__init__(**arguments)

    def setup(self) -> None:
        if not isinstance((self.model_config or {}).get(SOURCE_KEY), Source):
            raise RayviveError(
                "This module has no policy to start from. Use rayvive.rllib.to_rl_module(policy)."
            )
        spec = self.source.spec
        try:
            self._observation_reader = GraphRunner(observation_graph(spec))
            self._step_graph = StepGraphRunner(spec.graph)
        except NotImplementedError as error:
            raise RayviveError(
                f"This network uses {error}, which rayvive cannot run in torch. The policy still acts "
                "through Policy.step and `rayvive export`."
            ) from error
        self._policy: tuple[list[int], Policy] | None = None
        self._places = {name: self._place(name) for name in spec.graph.weights}
        for name, (owner, key) in self._places.items():
            owner._parameters[key] = nn.Parameter(as_tensor(spec.graph.weights[name]))

    @property
    def source(self) -> Source:
        source: Source = self.model_config[SOURCE_KEY]
        return source

    def _place(self, name: str) -> tuple[nn.Module, str]:
        """A dot leads into a submodule. The tables are used directly, so a name may be any attribute's."""
        *path, key = name.split(".")
        owner: Any = self
        for part in path:
            if part not in owner._modules:
                owner._modules[part] = nn.Module()
            owner = owner._modules[part]
        return owner, key

    def _weights(self) -> dict[str, Any]:
        return {name: owner._parameters[key] for name, (owner, key) in self._places.items()}

    def _run(self, batch: Batch, with_value: bool) -> dict[str, Any]:
        spec, weights = self.source.spec, self._weights()
        reader = BatchReader(spec, batch, self._device())
        obs = self._observation_reader({"column": reader.observations()})[OBS]
        if spec.filter is not None and (is_padding := reader.padding()) is not None:
            # Filtered, the padding's zeros can be large enough to overflow and spoil every gradient.
            obs = obs.masked_fill(is_padding, 0.0)
        results = self._step_graph({**weights, **reader.other_inputs(), OBS: obs}, with_value)
        outputs = {Columns.ACTION_DIST_INPUTS: results[LOGITS].reshape(*reader.axes, -1)}
        if count := len(spec.graph.initial_state):
            outputs[Columns.STATE_OUT] = {
                state_key(index): results[state_out(index)] for index in range(count)
            }
        if VALUE in results:
            # The value comes out of the same pass, so it serves as the embedding too.
            outputs[Columns.VF_PREDS] = results[VALUE].reshape(reader.axes)
            outputs[Columns.EMBEDDINGS] = outputs[Columns.VF_PREDS][..., None]
        return outputs

    def as_policy(self) -> Policy:
        """Return a policy with the present weights. It is the same object until those change."""
        version = [weight._version for weight in self._weights().values()]
        if self._policy is None or self._policy[0] != version:
            self._policy = version, self.source.with_weights(self.get_state())
        return self._policy[1]

    def preprocess(self, observation: Any) -> Array:
        """Return one observation as the network reads it: preprocessed and filtered."""
        spec = self.source.spec
        column = {Columns.OBS: flat_observation(spec.observation_space, observation)[None]}
        rows = BatchReader(spec, column, self._device()).observations()
        return np.asarray(self._observation_reader({"column": rows})[OBS][0].cpu())

    def _device(self) -> torch.device:
        return next(self.parameters(), torch.empty(0)).device

    def train(self, mode: bool = True) -> Self:
        """Nothing inside depends on the mode, which RLlib switches twice at every step."""
        self.training = mode
        return self

    def _forward(self, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        return dict(batch) if STEP_ARGUMENTS in batch else self._run(batch, with_value=False)

    def _forward_train(self, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        return self._run(batch, with_value=True)

    def compute_values(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        """Return the value of each step. `embeddings` from `forward_train` spare a second pass."""
        if VALUE in self.source.spec.graph.outputs:
            values: Tensor = (
                self._run(batch, with_value=True)[Columns.EMBEDDINGS] if embeddings is None else embeddings
            )
            return values[..., 0]
        if not self.source.is_frozen:
            raise RayviveError("This policy has no value function: its algorithm did not learn one.")
        # PPO estimates advantages for frozen modules too, and then drops them.
        return torch.zeros_like(batch[Columns.REWARDS])

    def get_initial_state(self) -> dict[str, Tensor]:
        """Return the state at an episode's start, with no batch axis. It is empty without a memory."""
        return {
            state_key(index): state.clone() for index, state in enumerate(self._step_graph.initial_state())
        }

    def get_inference_action_dist_cls(self) -> Any:
        return distribution_class(self.source.spec.action_space, self.source.spec.action_rule)

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Array]:
        """Return copies of the weights, under the checkpoint's names."""
        return {name: weight.detach().cpu().numpy().copy() for name, weight in self._weights().items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Set all the weights or none. RLlib's own method would skip the names that it does not know.

        Raises:
            RayviveError: A weight is missing, unknown or of another shape.
        """
        weights = self._weights()
        faults = [f"{name!r} is missing" for name in weights if name not in state]
        for name, value in state.items():
            if name not in weights:
                faults.append(f"{name!r} is unknown")
            elif np.shape(value) != weights[name].shape:
                faults.append(
                    f"{name!r} has shape {tuple(np.shape(value))}, not {tuple(weights[name].shape)}"
                )
        if faults:
            raise RayviveError(
                f"The state does not fit this module: {'; '.join(faults[:6])}{'; ...' * (len(faults) > 6)}. "
                "Pass the state of a module made from the same policy."
            )
        with torch.no_grad():
            for name, value in state.items():
                weights[name].copy_(value if isinstance(value, Tensor) else as_tensor(np.asarray(value)))

    def to(self, *args: Any, **kwargs: Any) -> Self:
        target = kwargs.get("device", args[0] if args else None)
        if isinstance(target, str | int | torch.device):
            device = check_device(target)
            if device.type == "mps" and needs_float64(self.source.spec):
                raise RayviveError("This policy's observations need float64, which 'mps' lacks. Use the CPU.")
        super().to(*args, **kwargs)
        return self


def modules_of(module: RLModule) -> dict[str, RLModule]:
    """Return the modules of a learner or a runner, by id."""
    members = module.items() if isinstance(module, MultiRLModule) else [(DEFAULT_MODULE_ID, module)]
    return {module_id: member.unwrapped() for module_id, member in members}


def check_device(name: str | int | torch.device) -> torch.device:
    """Return the torch device of this name, or raise if the machine lacks it."""
    try:
        device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    except RuntimeError as error:
        raise RayviveError(f"{name!r} is no torch device. Use one such as 'cpu' or 'cuda:0'.") from error
    if device.type in ("cpu", "meta"):
        return device
    backend = getattr(torch, device.type, None)
    count = backend.device_count() if backend is not None and backend.is_available() else 0
    if (device.index or 0) >= count:
        raise MissingDependency(
            f"The device {device} is absent: torch {torch.__version__} finds {count} of the kind "
            f"{device.type!r}. Use the CPU, or a machine and a build of torch that have it."
        )
    return device
