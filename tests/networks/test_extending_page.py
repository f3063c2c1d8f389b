"""The network that docs/contributing.md shows can be built."""

import re
from dataclasses import replace

import numpy as np
from networks.saved_policies import saved_policy
from places import AGENTS, ROOT

from rayvive.networks.context import Context, Model
from rayvive.releases.behaviour import Behaviour


def test_the_example_network_takes_exactly_its_weights():
    snippet = re.search(
        r"```python\n(def build.*?)```", (ROOT / "docs" / "contributing.md").read_text(), re.S
    )[1]
    names = {"Model": Model}
    exec(snippet, names)
    kernels = {"encoder": (4, 3), "logits": (3, 2), "value": (3, 1)}
    weights = {f"default_policy/{layer}/kernel": np.ones(shape) for layer, shape in kernels.items()}
    weights |= {f"default_policy/{layer}/bias": np.ones(shape[1]) for layer, shape in kernels.items()}
    saved = replace(
        saved_policy(AGENTS / "ray085_ppo_default"), weights=weights, config={"model": {"width": 3}}
    )

    context = Context(saved, "PPO", Behaviour((0, 8, 5)), "tf", None)
    model = names["build"](context, context.model_settings(), 2)
    graph = context.weights.bind(context.builder.step_graph(model.output.name, 2, model.value.name))
    assert set(graph.weights) == set(weights)
