"""SimpleQ: the catalog's model gives the Q-values."""

from __future__ import annotations

from rayvive.networks.algorithms.exploration import apply_temperature, q_value_rule
from rayvive.networks.algorithms.shared import ENCODER_SIZE, feed_forward, ignore_target_network
from rayvive.networks.catalog import build_model
from rayvive.networks.context import Context, Network
from rayvive.spaces import Discrete


def build(context: Context) -> Network:
    """Write the catalog's model and, in early releases, a head of `hiddens`."""
    space, settings = context.action_space, context.model_settings()
    if not isinstance(space, Discrete) or context.weights.layout == "flat":
        raise context.weights.mismatch(f"SimpleQ is reproduced from Ray 0.7.7, in a Discrete, not in {space}")
    ignore_target_network(context)
    hiddens = context.config.sizes("hiddens", [256]) if context.release.simple_q_has_hiddens else []
    if hiddens:
        settings = settings.replaced(no_final_linear=True)
    size = ENCODER_SIZE if hiddens else space.n
    model = feed_forward(context, build_model(context, settings, size, name="q_func", role="encoder"))
    q_values = model.output
    for index, hidden in enumerate(hiddens):
        q_values = context.layers.dense(q_values, f"q_hidden_{index}", hidden, "relu")
    if hiddens:
        q_values = context.layers.dense(q_values, "q_out", space.n)
    return Network(apply_temperature(context, q_values), None, q_value_rule(context), model.description)
