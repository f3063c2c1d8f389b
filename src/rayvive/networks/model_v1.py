"""What RLlib's first model API added to any network: `free_log_std` and the value function."""

from __future__ import annotations

from dataclasses import replace

from rayvive.networks import fully_connected, vision
from rayvive.networks.context import Context, Model
from rayvive.networks.layers import Tensor
from rayvive.networks.settings import Settings
from rayvive.networks.weights import Shape

VALUE_SCOPE = "value_function/"


def build(
    context: Context, x: Tensor, shape: Shape, settings: Settings, num_outputs: int, scope: str
) -> Model:
    """Write the built-in feed-forward network for `x`, a flattened input of `shape`."""
    has_log_std = settings.flag("free_log_std")
    size = num_outputs // 2 if has_log_std else num_outputs
    if len(shape) == 3:
        model = vision.build_v1(context, context.layers.image(x, shape), settings, size, scope)
    else:
        model = fully_connected.build_v1(context, x, settings, size, scope)
    if has_log_std:
        return replace(model, output=context.layers.append_log_std(model.output, f"{scope}log_std"))
    return model


def with_value(context: Context, model: Model, inner: Model, settings: Settings, scope: str) -> Model:
    """Add the value function to `model`. `inner` is the network under its LSTM, or `model` itself."""
    assert model.last_layer is not None and inner.last_layer is not None
    if settings.flag("vf_share_layers"):
        head = context.layers.linear_v1(model.last_layer, f"{scope}{VALUE_SCOPE}value_function", 1)
        return replace(model, value=head)
    # As a branch, a second network got the LSTM's input in place of the observation.
    reads_encoder = model is not inner and context.release.v1_value_is_a_branch
    x, shape = (
        (inner.last_layer, inner.last_layer.shape) if reads_encoder else (context.obs, context.obs_shape)
    )
    tower = build(context, x, shape, settings.replaced(free_log_std=False), 1, scope + VALUE_SCOPE)
    return replace(model, value=tower.output)
