"""What `LSTMWrapper` does in either framework, for a model that builds one inside itself."""

from __future__ import annotations

import math
from typing import Any

from rayvive.errors import RayviveError
from rayvive.releases import chosen
from rayvive.standins.frameworks import tensor_library
from rayvive.standins.preprocessors import categories, kind_of
from rayvive.standins.sample_batch import ViewRequirement


def input_width(wrapper: Any) -> int:
    """To be called while `num_outputs` is still that of the wrapped network."""
    config, actions = wrapper.model_config, wrapper.action_space
    width = wrapper.num_outputs or math.prod(wrapper.obs_space.shape)
    uses_action = config.get("lstm_use_prev_action")
    if config.get("lstm_use_prev_action_reward") is True or (uses_action and actions.shape is None):
        what = f"{kind_of(actions)} actions" if uses_action else "lstm_use_prev_action_reward"
        raise RayviveError(f"rayvive has no stand-in for an LSTMWrapper with {what} inside a model.")
    if chosen.current().lstm_previous_step != "two keys":
        return int(width)
    action_width = (sum(categories(actions)) or math.prod(actions.shape)) if uses_action else 0
    return int(width + action_width + bool(config.get("lstm_use_prev_reward")))


def view_requirements(wrapper: Any) -> dict[str, ViewRequirement]:
    views = {
        "action": ViewRequirement("actions", wrapper.action_space, shift=-1),
        "reward": ViewRequirement("rewards", shift=-1),
    }
    config = wrapper.model_config
    return {f"prev_{kind}s": view for kind, view in views.items() if config.get(f"lstm_use_prev_{kind}")}


def lstm_input(wrapper: Any, input_dict: Any, one_hot: Any, as_float: Any) -> Any:
    config, actions, library = wrapper.model_config, wrapper.action_space, tensor_library(wrapper.framework)
    parts = [wrapper._wrapped_forward(input_dict, [], None)[0]]
    if config.get("lstm_use_prev_action") and chosen.current().lstm_previous_step == "two keys":
        action = input_dict["prev_actions"]
        is_choice = bool(categories(actions))
        parts.append(
            one_hot(action, actions) if is_choice else library.reshape(action, [-1, math.prod(actions.shape)])
        )
    if config.get("lstm_use_prev_reward") and chosen.current().lstm_previous_step == "two keys":
        parts.append(library.reshape(input_dict["prev_rewards"], [-1, 1]))
    return library.concat([as_float(part) for part in parts], 1)
