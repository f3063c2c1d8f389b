"""The old API's base classes and helpers that serve both frameworks, such as `ModelV2`."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np

from rayvive.spaces import flatten_structure, unflatten_structure
from rayvive.stubs import active_release
from rayvive.stubs.frameworks import tensor_library
from rayvive.stubs.preprocessors import (
    categories,
    get_base_struct_from_space,
    restore_original_dimensions,
)

DEFAULT_POLICY_ID = "default_policy"


class Columns:
    """The names of a batch's columns."""

    OBS = CUR_OBS = "obs"
    NEXT_OBS = "new_obs"
    ACTIONS = "actions"
    REWARDS = "rewards"
    PREV_ACTIONS = "prev_actions"
    PREV_REWARDS = "prev_rewards"
    DONES = "dones"
    TERMINATEDS = "terminateds"
    TRUNCATEDS = "truncateds"
    INFOS = "infos"
    SEQ_LENS = "seq_lens"
    T = "t"
    EPS_ID = "eps_id"
    AGENT_INDEX = "agent_index"
    ACTION_DIST_INPUTS = "action_dist_inputs"
    ACTION_PROB = "action_prob"
    ACTION_LOGP = "action_logp"
    VF_PREDS = "vf_preds"
    ACTIONS_FOR_ENV = "actions_for_env"
    EMBEDDINGS = "embeddings"
    STATE_IN = "state_in"
    STATE_OUT = "state_out"


class SampleBatch(dict[str, Any], Columns):
    """A model's input dict, with the names of its columns."""

    is_training = False

    def copy(self, shallow: bool = False) -> SampleBatch:
        return SampleBatch(self)

    def set_training(self, training: Any = True) -> None:
        self.is_training = training

    @property
    def seq_lens(self) -> Any:
        return self.get(self.SEQ_LENS)

    @property
    def count(self) -> Any:
        return self.get("obs_flat", self[self.OBS]).shape[0]


class ViewRequirement:
    """A model's request for a column of the trajectory, shifted in time by `shift`."""

    def __init__(
        self,
        data_col: str | None = None,
        space: Any = None,
        shift: Any = 0,
        *args: Any,
        used_for_compute_actions: bool = True,
        **kwargs: Any,
    ) -> None:
        self.data_col = data_col
        self.space = space
        self.shift = shift
        self.used_for_compute_actions = used_for_compute_actions


FLOAT_MIN = -3.4e38
FLOAT_MAX = 3.4e38
SMALL_NUMBER = 1e-6
LARGE_INTEGER = 100_000_000


class ModelV2:
    """The base of every model of the old API stack."""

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
        if not state and "state_in_0" in input_dict and active_release.current().passes_state_through:
            state = [value for key, value in input_dict.items() if key.startswith("state_in_")]
        with self.context():
            outputs, next_state = self.forward(
                inputs, state, inputs.get("seq_lens") if seq_lens is None else seq_lens
            )
        self._last_output = outputs
        if state and not len(next_state) and active_release.current().passes_state_through:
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
    """Flatten each row of a batch."""
    return tensor_library(framework).reshape(obs, [-1, math.prod(int(n) for n in obs.shape[1:])])


def add_time_dimension(
    padded_inputs: Any,
    seq_lens: Any = None,
    framework: str = "tf",
    time_major: bool = False,
    *,
    max_seq_len: Any = None,
) -> Any:
    """Add a time axis of length 1, since acting is one step. Accepts the arguments of every release."""
    if framework == "torch":
        return padded_inputs.unsqueeze(0 if time_major else 1)
    return tensor_library(framework).expand_dims(padded_inputs, 1)


def get_filter_config(shape: Any) -> list[Any]:
    """Return the default `conv_filters` for an image of this shape."""
    for sides in (tuple(shape[:2]), tuple(shape[1:])):
        if layers := active_release.current().default_filters(sides):
            return [[width, np.broadcast_to(kernel, 2).tolist(), stride] for width, kernel, stride in layers]
    raise ValueError(f"there are no default conv_filters for an observation of shape {tuple(shape)}")


def dense_stack(config: dict[str, Any]) -> tuple[list[int], Any]:
    """Return the hidden sizes of a fully connected net, and the name of their activation."""
    sizes, activation = list(config.get("fcnet_hiddens") or ()), config.get("fcnet_activation")
    if later := post_fcnet_sizes(config):
        return sizes + later, activation if sizes else config.get("post_fcnet_activation")
    if not sizes and active_release.current().has_post_fcnet:
        return sizes, config.get("post_fcnet_activation")
    return sizes, activation


def post_fcnet_sizes(config: dict[str, Any]) -> list[int]:
    """Return `post_fcnet_hiddens`, if the active release had that setting."""
    sizes = list(config.get("post_fcnet_hiddens") or ())
    return sizes if sizes and active_release.current().has_post_fcnet else []


T = TypeVar("T")

TypeName = TypeVar("TypeName")


def override(base: object) -> Callable[[T], T]:
    """Return a decorator that does nothing, in place of Ray's `@override`."""
    return lambda method: method


def marker(*args: Any, **kwargs: Any) -> Any:
    """Do nothing, in place of a decorator such as `@PublicAPI`, with or without arguments."""
    return args[0] if args and callable(args[0]) else marker


def log_once(key: str) -> bool:
    """Return False, so that old code logs nothing."""
    return False


def deprecation_warning(*args: Any, **kwargs: Any) -> None:
    """Ignore a deprecation warning."""


class ActionDistribution:
    """The base of the old API's action distributions."""

    def __init__(self, inputs: Any, model: Any = None) -> None:
        self.inputs, self.model = inputs, model


class MultiActionDistribution(ActionDistribution):
    """A distribution with a child for each leaf of a Dict or Tuple space, in either framework."""

    def __init__(
        self, inputs: Any, model: Any, *, child_distributions: Any, input_lens: Any, action_space: Any
    ) -> None:
        super().__init__(inputs, model)
        self.action_space_struct = get_base_struct_from_space(action_space)
        self.input_lens = flatten_structure(input_lens)
        spans = zip(
            flatten_structure(child_distributions), pairwise([0, *accumulate(self.input_lens)]), strict=True
        )
        self.flat_child_distributions = [make(inputs[:, a:b], model) for make, (a, b) in spans]

    def sample(self) -> Any:
        return unflatten_structure(
            self.action_space_struct, (x.sample() for x in self.flat_child_distributions)
        )

    def deterministic_sample(self) -> Any:
        actions = (child.deterministic_sample() for child in self.flat_child_distributions)
        return unflatten_structure(self.action_space_struct, actions)

    def logp(self, x: Any) -> Any:
        pairs = zip(self.flat_child_distributions, flatten_structure(x), strict=True)
        return sum(child.logp(part) for child, part in pairs)

    def sampled_action_logp(self) -> Any:
        return sum(child.sampled_action_logp() for child in self.flat_child_distributions)

    def entropy(self) -> Any:
        return sum(child.entropy() for child in self.flat_child_distributions)


class OneLogitPerCategory:
    """A distribution with one logit for each category."""

    @staticmethod
    def required_model_output_shape(action_space: Any, model_config: Any) -> int:
        return sum(categories(action_space))


class OneLogitPerDimension:
    """A distribution with one logit for each number of the action."""

    @staticmethod
    def required_model_output_shape(action_space: Any, model_config: Any) -> int:
        return int(math.prod(action_space.shape))


class TwoLogitsPerDimension:
    """A distribution with two logits for each number of the action."""

    @staticmethod
    def required_model_output_shape(action_space: Any, model_config: Any) -> int:
        return 2 * int(math.prod(action_space.shape))


class TupleActions:
    """What a distribution returned for a Tuple space, until Ray 0.8.6."""

    def __init__(self, batches: Any) -> None:
        self.batches = batches
