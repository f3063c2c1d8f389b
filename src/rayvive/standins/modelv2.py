"""`ModelV2`, and the helpers that serve both frameworks."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from rayvive.releases import chosen
from rayvive.releases.behaviour import DEFAULT_FILTERS, SMALLER_64X64_FILTERS
from rayvive.standins.frameworks import tensor_library
from rayvive.standins.preprocessors import restore_original_dimensions
from rayvive.standins.sample_batch import ViewRequirement

FLOAT_MIN = -3.4e38
FLOAT_MAX = 3.4e38
SMALL_NUMBER = 1e-6
LARGE_INTEGER = 100_000_000


class ModelV2:
    def __init__(
        self,
        obs_space: Any,
        action_space: Any,
        num_outputs: Any,
        model_config: dict[str, Any],
        name: str,
        framework: str,
    ) -> None:
        self.obs_space = obs_space
        self.action_space = action_space
        self.num_outputs = num_outputs
        self.model_config = model_config
        self.name = name or "default_model"
        self.framework = framework
        self.time_major = (model_config or {}).get("_time_major")
        self.view_requirements = self.inference_view_requirements = {"obs": ViewRequirement(space=obs_space)}
        self._last_output = None

    def __call__(self, input_dict: Any, state: Any = None, seq_lens: Any = None) -> tuple[Any, list[Any]]:
        inputs, obs = input_dict.copy(), input_dict["obs"]
        inputs["obs_flat"] = obs
        if not (self.model_config or {}).get("_disable_preprocessor_api"):
            inputs["obs"] = restore_original_dimensions(obs, self.obs_space, self.framework)
            if len(getattr(obs, "shape", ())) > 2:
                inputs["obs_flat"] = flatten(obs, self.framework)
        state = list(state or ())
        if not state and "state_in_0" in input_dict and chosen.current().passes_state_through:
            state = [value for key, value in input_dict.items() if key.startswith("state_in_")]
        with self.context():
            outputs, next_state = self.forward(
                inputs, state, inputs.get("seq_lens") if seq_lens is None else seq_lens
            )
        self._last_output = outputs
        if state and not len(next_state) and chosen.current().passes_state_through:
            return outputs, state
        return outputs, list(next_state)

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> tuple[Any, Any]:
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def value_function(self) -> Any:
        raise NotImplementedError

    def get_initial_state(self) -> list[Any]:
        return []

    def last_output(self) -> Any:
        return self._last_output

    def context(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def is_time_major(self) -> bool:
        return self.time_major is True

    def custom_loss(self, policy_loss: Any, loss_inputs: Any) -> Any:
        return policy_loss

    def metrics(self) -> dict[str, Any]:
        return {}


def flatten(obs: Any, framework: str = "tf") -> Any:
    return tensor_library(framework).reshape(obs, [-1, math.prod(int(n) for n in obs.shape[1:])])


def add_time_dimension(
    padded_inputs: Any,
    seq_lens: Any = None,
    framework: str = "tf",
    time_major: bool = False,
    *,
    max_seq_len: Any = None,
) -> Any:
    """Takes each release's arguments. Acting is one step, so every sequence has length 1."""
    if framework == "torch":
        return padded_inputs.unsqueeze(0 if time_major else 1)
    return tensor_library(framework).expand_dims(padded_inputs, 1)


def get_filter_config(shape: Any) -> list[Any]:
    for size, filters in DEFAULT_FILTERS.items():
        if size in (tuple(shape[:2]), tuple(shape[1:])):
            is_smaller = size == (64, 64) and chosen.current().smaller_64x64_filters
            layers = SMALLER_64X64_FILTERS if is_smaller else filters
            return [[width, np.broadcast_to(kernel, 2).tolist(), stride] for width, kernel, stride in layers]
    raise ValueError(f"there are no default conv_filters for an observation of shape {tuple(shape)}")


def dense_stack(config: dict[str, Any]) -> tuple[list[int], Any]:
    """The hidden sizes of a fully connected net, and the name of their activation."""
    sizes, activation = list(config.get("fcnet_hiddens") or ()), config.get("fcnet_activation")
    if later := post_fcnet_sizes(config):
        return sizes + later, activation if sizes else config.get("post_fcnet_activation")
    if not sizes and chosen.current().has_post_fcnet:
        return sizes, config.get("post_fcnet_activation")
    return sizes, activation


def post_fcnet_sizes(config: dict[str, Any]) -> list[int]:
    sizes = list(config.get("post_fcnet_hiddens") or ())
    return sizes if sizes and chosen.current().has_post_fcnet else []
