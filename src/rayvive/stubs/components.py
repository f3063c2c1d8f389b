"""The parts of `ComplexInputNetwork` and `LSTMWrapper` that are the same in both frameworks."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rayvive.errors import RayviveError
from rayvive.spaces import flatten_structure
from rayvive.stubs import active_release
from rayvive.stubs.catalog import ModelCatalog
from rayvive.stubs.frameworks import tensor_library
from rayvive.stubs.modelv2 import ViewRequirement
from rayvive.stubs.preprocessors import categories, flatten_space, gym_spaces, kind_of


@dataclass
class Component:
    """One leaf of a complex observation and its sub-network, which is None if the leaf was passed on as
    is.
    """

    kind: Literal["cnn", "one_hot", "flatten"]
    space: Any
    width: int
    net: Any

    @property
    def num_outputs(self) -> int:
        """The number of features that this leaf contributes."""
        return self.width if self.net is None else int(self.net.num_outputs)


def build_components(space: Any, config: dict[str, Any], framework: str) -> list[Component]:
    """Build a sub-network for each part of a complex observation."""
    components = []
    for index, leaf in enumerate(flatten_space(space)):
        width = sum(categories(leaf)) or math.prod(leaf.shape)
        if len(leaf.shape) == 3:
            settings = {key: config.get(key) for key in ("conv_filters", "conv_activation")}
            cnn = ModelCatalog.get_model_v2(leaf, None, None, settings, framework, f"cnn_{index}")
            components.append(Component("cnn", leaf, width, cnn))
            continue
        net = None
        if active_release.current().complex_input_has_towers:
            net = _dense(width, config["fcnet_hiddens"], config.get("fcnet_activation"), framework)
        components.append(Component("one_hot" if categories(leaf) else "flatten", leaf, width, net))
    return components


def build_post_stack(components: list[Component], config: dict[str, Any], framework: str) -> Any:
    """Build the dense layers that read all the parts' outputs."""
    width = sum(component.num_outputs for component in components)
    return _dense(
        width, config.get("post_fcnet_hiddens", []), config.get("post_fcnet_activation", "relu"), framework
    )


def _dense(width: int, sizes: Any, activation: Any, framework: str) -> Any:
    space = gym_spaces().Box(-1.0, 1.0, (width,), np.float32)
    settings = {"fcnet_hiddens": sizes, "fcnet_activation": activation}
    return ModelCatalog.get_model_v2(space, None, None, settings, framework)


def encode(components: list[Component], obs: Any, one_hot: Any, framework: str) -> list[Any]:
    """Run each leaf of the observation through its sub-network, and return the features of each."""
    features = []
    for component, part in zip(components, flatten_structure(obs), strict=True):
        if component.kind == "one_hot" and "int" in str(part.dtype):
            part = one_hot(part, component.space)
        if component.kind != "cnn":
            part = tensor_library(framework).reshape(part, [-1, component.width])
        features.append(part if component.net is None else component.net({"obs": part})[0])
    return features


def input_width(wrapper: Any) -> int:
    """Return the LSTM's input size. Call it while `num_outputs` is still the wrapped network's."""
    config, actions = wrapper.model_config, wrapper.action_space
    width = wrapper.num_outputs or math.prod(wrapper.obs_space.shape)
    uses_action = config.get("lstm_use_prev_action")
    if config.get("lstm_use_prev_action_reward") is True or (uses_action and actions.shape is None):
        what = f"{kind_of(actions)} actions" if uses_action else "lstm_use_prev_action_reward"
        raise RayviveError(f"rayvive has no stub for an LSTMWrapper with {what} inside a model.")
    if active_release.current().lstm_previous_step != "two keys":
        return int(width)
    action_width = (sum(categories(actions)) or math.prod(actions.shape)) if uses_action else 0
    return int(width + action_width + bool(config.get("lstm_use_prev_reward")))


def view_requirements(wrapper: Any) -> dict[str, ViewRequirement]:
    """Return the view requirements for the previous action and reward, where the LSTM reads them."""
    views = {
        "action": ViewRequirement("actions", wrapper.action_space, shift=-1),
        "reward": ViewRequirement("rewards", shift=-1),
    }
    config = wrapper.model_config
    return {f"prev_{kind}s": view for kind, view in views.items() if config.get(f"lstm_use_prev_{kind}")}


def lstm_input(wrapper: Any, input_dict: Any, one_hot: Any, as_float: Any) -> Any:
    """Return what the LSTM reads: the wrapped model's output, and the previous action and reward if asked."""
    config, actions, library = wrapper.model_config, wrapper.action_space, tensor_library(wrapper.framework)
    parts = [wrapper._wrapped_forward(input_dict, [], None)[0]]
    if config.get("lstm_use_prev_action") and active_release.current().lstm_previous_step == "two keys":
        action = input_dict["prev_actions"]
        is_choice = bool(categories(actions))
        parts.append(
            one_hot(action, actions) if is_choice else library.reshape(action, [-1, math.prod(actions.shape)])
        )
    if config.get("lstm_use_prev_reward") and active_release.current().lstm_previous_step == "two keys":
        parts.append(library.reshape(input_dict["prev_rewards"], [-1, 1]))
    return library.concat([as_float(part) for part in parts], 1)
