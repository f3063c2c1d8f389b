"""RLlib's vision network in Keras."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from rayvive.releases import chosen
from rayvive.standins.frameworks import get_activation_fn
from rayvive.standins.modelv2 import flatten, get_filter_config, post_fcnet_sizes
from rayvive.standins.tf.dense import BuiltInNetwork

layers = tf.keras.layers


class VisionNetwork(BuiltInNetwork):
    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        activation = get_activation_fn(model_config.get("conv_activation"))
        filters = model_config.get("conv_filters") or get_filter_config(obs_space.shape)
        inputs = layers.Input(obs_space.shape, name="observations")

        def tower(prefix: str, last_name: str | None = None, last_width: int | None = None) -> Any:
            x = inputs
            for number, layer in enumerate(filters[:-1], 1):
                x = layers.Conv2D(*layer, "same", activation=activation, name=f"{prefix}{number}")(x)
            width, *window = filters[-1]
            last_name = last_name or f"{prefix}{len(filters)}"
            return layers.Conv2D(last_width or width, *window, activation=activation, name=last_name)(x)

        self.last_layer_is_flattened = not num_outputs
        outputs, features = self._policy_branch(tower)
        if not num_outputs:
            self.num_outputs = int(outputs.shape[1])
        if not model_config.get("vf_share_layers"):
            value = layers.Lambda(flatten)(layers.Conv2D(1, 1, name="conv_value_out")(tower("conv_value_")))
        else:
            if chosen.current().tf_vision_value_reads == "output":
                features = outputs
            features = features if self.last_layer_is_flattened else layers.Lambda(flatten)(features)
            value = layers.Dense(1, name="value_out")(features)
        self._adopt(tf.keras.Model(inputs, [outputs, value]))

    def _policy_branch(self, tower: Any) -> tuple[Any, Any]:
        """The outputs, and the layer that a shared value head reads."""
        later, size = post_fcnet_sizes(self.model_config), self.num_outputs
        activation = get_activation_fn(self.model_config.get("post_fcnet_activation")) if later else None
        if not size:
            x, first, heads = layers.Flatten()(tower("conv")), 0, [(n, activation) for n in later]
        elif self.model_config.get("no_final_linear"):
            x, first = tower("conv", "conv_out", None if later else size), 0
            heads = [(n, activation) for n in [*later[:-1], size]] if later else []
        elif later:
            x, first = layers.Conv2D(later[0], 1, activation=activation, name="conv_out")(tower("conv")), 1
            heads = [*((n, activation) for n in later[1:]), (size, None)]
        else:
            features = tower("conv")
            return layers.Conv2D(size, 1, name="conv_out")(features), features
        features = x
        for number, head in enumerate(heads, first):
            features, x = x, layers.Dense(*head, name=f"post_fcnet_{number}")(x)
        return x, features if size else x

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> tuple[Any, Any]:
        return flatten(self._run(input_dict["obs"])), state
