"""What `ComplexInputNetwork` does in either framework: a net for each part of the observation."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rayvive.releases import chosen
from rayvive.standins.catalog import ModelCatalog
from rayvive.standins.frameworks import tensor_library
from rayvive.standins.preprocessors import categories, flatten_space, flatten_structure, gym_spaces


@dataclass
class Component:
    """`net` is None where the release passed this part on as it is."""

    kind: Literal["cnn", "one_hot", "flatten"]
    space: Any
    width: int
    net: Any

    @property
    def num_outputs(self) -> int:
        return self.width if self.net is None else int(self.net.num_outputs)


def build_components(space: Any, config: dict[str, Any], framework: str) -> list[Component]:
    components = []
    for index, leaf in enumerate(flatten_space(space)):
        width = sum(categories(leaf)) or math.prod(leaf.shape)
        if len(leaf.shape) == 3:
            settings = {key: config.get(key) for key in ("conv_filters", "conv_activation")}
            cnn = ModelCatalog.get_model_v2(leaf, None, None, settings, framework, f"cnn_{index}")
            components.append(Component("cnn", leaf, width, cnn))
            continue
        net = None
        if chosen.current().complex_input_has_towers:
            net = _dense(width, config["fcnet_hiddens"], config.get("fcnet_activation"), framework)
        components.append(Component("one_hot" if categories(leaf) else "flatten", leaf, width, net))
    return components


def build_post_stack(components: list[Component], config: dict[str, Any], framework: str) -> Any:
    width = sum(component.num_outputs for component in components)
    return _dense(
        width, config.get("post_fcnet_hiddens", []), config.get("post_fcnet_activation", "relu"), framework
    )


def _dense(width: int, sizes: Any, activation: Any, framework: str) -> Any:
    space = gym_spaces().Box(-1.0, 1.0, (width,), np.float32)
    settings = {"fcnet_hiddens": sizes, "fcnet_activation": activation}
    return ModelCatalog.get_model_v2(space, None, None, settings, framework)


def encode(components: list[Component], obs: Any, one_hot: Any, framework: str) -> list[Any]:
    features = []
    for component, part in zip(components, flatten_structure(obs), strict=True):
        if component.kind == "one_hot" and "int" in str(part.dtype):
            part = one_hot(part, component.space)
        if component.kind != "cnn":
            part = tensor_library(framework).reshape(part, [-1, component.width])
        features.append(part if component.net is None else component.net({"obs": part})[0])
    return features
