"""RLlib's vision network: TensorFlow's ModelV1 and ModelV2, and torch's."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from rayvive.networks.context import Context, Model
from rayvive.networks.layers import Activation, Tensor, keras_order
from rayvive.networks.settings import Settings

DESCRIPTION = "vision"


class Filter(NamedTuple):
    """One entry of `conv_filters`."""

    count: int  # type: ignore[assignment]
    kernel: tuple[int, int]
    stride: tuple[int, int]


def build_v1(context: Context, image: Tensor, settings: Settings, num_outputs: int, scope: str) -> Model:
    """Write TensorFlow's ModelV1, whose weights lie under `scope`."""
    layers, filters = context.layers, _filters(context, settings, image)
    activation = layers.activation(settings, "conv_activation")
    ends_hidden = settings.flag("no_final_linear") and context.release.v1_has_no_final_linear
    names = [f"{scope}conv{number}" for number in range(1, len(filters))]
    names.append(scope + ("fc_out" if ends_hidden else "fc1"))
    hidden = _convolve(context, image, names, filters, activation, num_outputs if ends_hidden else None)
    output = hidden if ends_hidden else layers.conv(hidden, f"{scope}fc2", num_outputs, (1, 1))
    return Model(layers.flatten_image(output), None, DESCRIPTION, last_layer=layers.flatten_image(hidden))


def build(context: Context, image: Tensor, settings: Settings, num_outputs: int | None, prefix: str) -> Model:
    """Write the ModelV2 of either framework. Without `num_outputs`, it ends at the last hidden layer.

    `image` comes from `Layers.image`.
    """
    build_in_framework = _build_torch if context.framework == "torch" else _build_keras
    return build_in_framework(context, image, settings, num_outputs, prefix)


def _filters(context: Context, settings: Settings, image: Tensor) -> list[Filter]:
    key = "conv_filters"
    entries = settings.as_list(key, settings.get(key)) or context.release.default_filters(image.shape[1:])
    if not entries:
        raise context.weights.mismatch(f"images of {image.shape[1:]} have no default `conv_filters`")

    def pair(value: Any) -> tuple[int, int]:
        sides = settings.as_list(key, value) if isinstance(value, list | tuple | np.ndarray) else [value]
        if len(sides) not in (1, 2):
            raise settings.invalid(key, "a list of [filters, kernel, stride]")
        return settings.as_size(key, sides[0]), settings.as_size(key, sides[-1])

    rows = [settings.as_list(key, entry) for entry in entries]
    if any(len(row) != len(Filter._fields) for row in rows):
        raise settings.invalid(key, "a list of [filters, kernel, stride]")
    return [
        Filter(settings.as_size(key, count), pair(kernel), pair(stride)) for count, kernel, stride in rows
    ]


def _convolve(
    context: Context,
    x: Tensor,
    names: list[str],
    filters: list[Filter],
    activation: Activation | str,
    last_count: int | None = None,
) -> Tensor:
    """Apply the convolutions in turn. All but the last are padded."""
    for index, (name, (count, kernel, stride)) in enumerate(zip(names, filters, strict=True)):
        is_last = index == len(filters) - 1
        padding: Literal["same", "valid"] = "valid" if is_last else "same"
        count = (last_count or count) if is_last else count
        x = context.layers.conv(x, name, count, kernel, stride, padding, activation)
    return x


def _post_sizes(context: Context, settings: Settings) -> list[int]:
    sizes = settings.sizes("post_fcnet_hiddens")
    return sizes if sizes and context.release.has_post_fcnet else []


def _single_pixel(context: Context, x: Tensor) -> Tensor:
    if x.size != x.shape[0]:
        raise context.weights.mismatch(f"`conv_filters` leave {x.shape[1:]} pixels, where one is needed")
    return context.layers.flatten_image(x)


def _build_keras(
    context: Context, image: Tensor, settings: Settings, num_outputs: int | None, prefix: str
) -> Model:
    layers, weights = context.layers, context.weights
    filters, post = _filters(context, settings, image), _post_sizes(context, settings)
    activation = layers.activation(settings, "conv_activation")
    post_activation = layers.activation(settings, "post_fcnet_activation") if post else None
    ends_hidden = bool(num_outputs) and settings.flag("no_final_linear")

    names = [f"conv{number}" for number in range(1, len(filters) + 1)]
    branch = [weights.unique(prefix + name) for name in ([*names[:-1], "conv_out"] if ends_hidden else names)]
    x = _convolve(
        context, image, branch, filters, activation, num_outputs if ends_hidden and not post else None
    )
    # Each stage's result, with the layers that lead to it.
    stages = [(_single_pixel(context, x) if num_outputs else layers.flatten_image(x), list(branch))]
    dense_layers = [(size, post_activation) for size in post]
    if ends_hidden and num_outputs and post:
        dense_layers[-1] = (num_outputs, post_activation)
    elif num_outputs and not ends_hidden:
        dense_layers.append((num_outputs, None))
    elif not num_outputs:
        branch.append("")
        stages.append((stages[0][0], list(branch)))
    for index, (size, layer_activation) in enumerate(dense_layers):
        if index == 0 and num_outputs and not ends_hidden:
            branch.append(weights.unique(f"{prefix}conv_out"))
            x = layers.flatten_image(layers.conv(x, branch[-1], size, (1, 1), activation=layer_activation))
        else:
            branch.append(weights.unique(f"{prefix}post_fcnet_{index}"))
            x = layers.dense(stages[-1][0], branch[-1], size, layer_activation)
        stages.append((x, list(branch)))

    if settings.flag("vf_share_layers"):
        reads = context.release.tf_vision_value_reads
        hidden = stages[-2:][0] if num_outputs else stages[-1]
        source, leading = {"last convolution": stages[0], "output": stages[-1]}.get(reads, hidden)
        is_squeezed = bool(num_outputs) or reads == "last convolution"
        value_branch = [*leading, *[""] * is_squeezed, weights.unique(f"{prefix}value_out")]
        value = layers.dense(source, value_branch[-1], 1)
    else:
        value_branch = [weights.unique(f"{prefix}conv_value_{n}") for n in range(1, len(filters) + 1)]
        tower = _convolve(context, image, value_branch, filters, activation)
        value_branch += [weights.unique(f"{prefix}conv_value_out"), ""]
        value = layers.flatten_image(layers.conv(tower, value_branch[-2], 1, (1, 1)))
    if weights.layout == "listed":
        weights.arrange(keras_order(branch, value_branch))
    return Model(stages[-1][0], value, DESCRIPTION)


def _build_torch(
    context: Context, image: Tensor, settings: Settings, num_outputs: int | None, prefix: str
) -> Model:
    layers, release = context.layers, context.release
    filters, post = _filters(context, settings, image), _post_sizes(context, settings)
    activation = (
        layers.activation(settings, "conv_activation") if release.torch_has_conv_activation else "relu"
    )

    def tower(name: str, last_count: int | None = None) -> Tensor:
        # A padded convolution is the second module of its block.
        names = [f"{prefix}{name}.{i}._model.{int(i < len(filters) - 1)}" for i in range(len(filters))]
        return _convolve(context, image, names, filters, activation, last_count)

    if not release.torch_vision_has_options:
        hidden = _single_pixel(context, tower("_convs"))
        output = layers.slim_dense(hidden, f"{prefix}_logits", num_outputs) if num_outputs else hidden
        return Model(output, layers.slim_dense(hidden, f"{prefix}_value_branch", 1), DESCRIPTION)

    ends_hidden = bool(num_outputs) and settings.flag("no_final_linear")
    if ends_hidden and post:
        raise context.refuse("no_final_linear with post_fcnet_hiddens on torch's vision network")
    x = tower("_convs", num_outputs if ends_hidden else None)
    output = hidden = _single_pixel(context, x) if num_outputs else layers.flatten_image(x)
    if num_outputs and post:
        post_activation = layers.activation(settings, "post_fcnet_activation")
        for index, size in enumerate(post, 1):  # RLlib left the last of these without an activation
            name = f"{prefix}_convs.{len(filters) + index}"
            output = layers.slim_dense(output, name, size, post_activation if index < len(post) else None)
        output = layers.slim_dense(output, f"{prefix}_logits", num_outputs)
    elif num_outputs and not ends_hidden:
        output = layers.flatten_image(layers.conv(x, f"{prefix}_logits._model.1", num_outputs, (1, 1)))

    if settings.flag("vf_share_layers"):
        # The head was sized for one pixel; with more, only a wrapper's own head can have been used.
        value = layers.slim_dense(Tensor(hidden.name, x.shape[:1]), f"{prefix}_value_branch", 1)
        return Model(output, value if hidden.size == x.shape[0] else None, DESCRIPTION)
    last = f"{prefix}_value_branch_separate.{len(filters)}._model.0"
    rectifier = "relu" if release.torch_vision_value_is_rectified else None
    value = layers.conv(tower("_value_branch_separate"), last, 1, (1, 1), activation=rectifier)
    return Model(output, layers.flatten_image(value), DESCRIPTION)
