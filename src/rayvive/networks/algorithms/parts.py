"""Pieces that several families share."""

from __future__ import annotations

import numpy as np

from rayvive.graph.model import Array
from rayvive.networks import custom
from rayvive.networks.action_rules import require_bounds
from rayvive.networks.activations import Activation
from rayvive.networks.catalog import build_model
from rayvive.networks.context import Context, Model
from rayvive.networks.layers import Tensor
from rayvive.networks.settings import Settings
from rayvive.spaces import Box

# What the model gave DDPG's and SAC's heads with `use_state_preprocessor`, and DQN's without `fcnet_hiddens`.
ENCODER_SIZE = 256
KERAS_NORM_EPSILON = 1e-3
TORCH_NORM_EPSILON = 1e-5
_SLIM_NORM_EPSILON = 1e-12


def slim_dense(
    context: Context,
    x: Tensor,
    name: str,
    size: int,
    activation: Activation | str | None,
    is_normalized: bool,
) -> Tensor:
    """TensorFlow 1's `fully_connected`. Its layer normalization replaced the bias, before the activation."""
    take, layers = context.weights.take, context.layers
    kernel = take(f"{name}/weights", (x.size, size))
    if not is_normalized:
        return layers.activate(layers.affine(x, kernel, take(f"{name}/biases", (size,)), size), activation)
    offset, scale = (take(f"{name}/LayerNorm/{part}", (size,)) for part in ("beta", "gamma"))
    product = layers.affine(x, kernel, None, size).name
    normal = context.builder.op(
        "LayerNormalization", product, scale, offset, axis=-1, epsilon=_SLIM_NORM_EPSILON
    )
    return layers.activate(Tensor(normal, (size,)), activation)


def model_v1(context: Context, settings: Settings, num_outputs: int, scope: str) -> Model:
    """The built-in network, for the releases whose heads read a ModelV1's last hidden layer."""
    if custom.model_name(settings) or settings.flag("use_lstm"):
        raise context.refuse(
            f"a custom or recurrent model under the {context.algorithm} of Ray {context.release}"
        )
    return build_model(context, settings, num_outputs, name=scope, role="encoder", model_v1=True)


def uses_state_preprocessor(context: Context, settings: Settings) -> bool:
    return context.config.flag("use_state_preprocessor") or bool(custom.model_name(settings))


def feed_forward(context: Context, model: Model) -> Model:
    if model.next_state:
        raise context.refuse(f"a recurrent model under {context.algorithm}")
    return model


def action_vector(context: Context) -> Box:
    space = context.action_space
    if not (isinstance(space, Box) and len(space.shape) == 1):
        raise context.weights.mismatch(f"{context.algorithm} cannot have acted in {space}")
    return space


def bounds_of(context: Context, box: Box) -> tuple[Array, Array]:
    """The lower bound and the width."""
    require_bounds(context)
    with np.errstate(over="ignore", invalid="ignore"):
        low, high = (bound.astype(np.float32) for bound in box.bounds())
        return low, high - low


def squash_to_bounds(context: Context, x: Tensor, low: Array, width: Array) -> Tensor:
    """`low + width * sigmoid(2 x)`. The bounds are constants of the graph, so they follow it to a device."""
    if not (np.isfinite(low).all() and np.isfinite(width).all()):
        raise context.weights.mismatch(f"{context.algorithm} needs finite bounds for its actions")
    op = context.builder.op
    share = op("Sigmoid", op("Mul", x.name, 2.0))
    return Tensor(op("Add", op("Mul", share, width), low), x.shape)
