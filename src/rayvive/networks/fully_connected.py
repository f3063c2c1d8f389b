"""RLlib's fully connected network: TensorFlow's ModelV1 and ModelV2, and torch's."""

from __future__ import annotations

from rayvive.networks.context import Context, Model
from rayvive.networks.layers import Activation, Tensor, keras_order
from rayvive.networks.settings import Settings

DESCRIPTION = "fully connected"


def build_v1(context: Context, x: Tensor, settings: Settings, num_outputs: int, scope: str) -> Model:
    """Write TensorFlow's ModelV1, whose weights lie under `scope`."""
    sizes, activation = _hidden_layers(context, settings)
    ends_hidden = bool(sizes) and settings.flag("no_final_linear") and context.release.v1_has_no_final_linear
    for number, size in enumerate(sizes[:-1] if ends_hidden else sizes, 1):
        x = context.layers.dense(x, f"{scope}fc{number}", size, activation)
    output = context.layers.dense(x, f"{scope}fc_out", num_outputs, activation if ends_hidden else None)
    return Model(output, None, DESCRIPTION, last_layer=output if ends_hidden else x)


def build(context: Context, x: Tensor, settings: Settings, num_outputs: int | None, prefix: str) -> Model:
    """Write the ModelV2 of either framework. Without `num_outputs`, it ends at the last hidden layer."""
    has_log_std = bool(num_outputs) and settings.flag("free_log_std") and context.release.v2_has_free_log_std
    if num_outputs and has_log_std:
        num_outputs //= 2
    build_in_framework = _build_torch if context.framework == "torch" else _build_keras
    return build_in_framework(context, x, settings, num_outputs, prefix, has_log_std)


def _hidden_layers(context: Context, settings: Settings) -> tuple[list[int], Activation]:
    sizes = settings.sizes("fcnet_hiddens")
    post = settings.sizes("post_fcnet_hiddens")
    if (post or not sizes) and context.release.has_post_fcnet:
        key = "fcnet_activation" if sizes else "post_fcnet_activation"
        return sizes + post, context.layers.activation(settings, key)
    return sizes, context.layers.activation(settings, "fcnet_activation")


def _build_keras(
    context: Context, x: Tensor, settings: Settings, num_outputs: int | None, prefix: str, has_log_std: bool
) -> Model:
    layers, weights = context.layers, context.weights
    sizes, activation = _hidden_layers(context, settings)
    ends_hidden = bool(num_outputs) and settings.flag("no_final_linear")

    def dense(x: Tensor, branch: list[str], name: str, size: int, activation: Activation | None) -> Tensor:
        branch.append(weights.unique(prefix + name))
        return layers.dense(x, branch[-1], size, activation)

    policy_branch: list[str] = []
    hidden = x
    for number, size in enumerate(sizes[:-1] if ends_hidden else sizes, 1):
        hidden = dense(hidden, policy_branch, f"fc_{number}", size, activation)
    value_branch, output = list(policy_branch), hidden
    if num_outputs:
        output = dense(hidden, policy_branch, "fc_out", num_outputs, activation if ends_hidden else None)
    if not settings.flag("vf_share_layers"):
        value_branch, hidden = [], x
        for number, size in enumerate(sizes, 1):
            hidden = dense(hidden, value_branch, f"fc_value_{number}", size, activation)
    value = dense(hidden, value_branch, "value_out", 1, None)
    log_std = [weights.unique(f"{prefix}log_std")] if has_log_std else []
    if has_log_std:
        output = layers.append_log_std(output, log_std[0])
        policy_branch.append("")
    if weights.layout == "listed":
        weights.arrange(log_std + keras_order(policy_branch, value_branch))
    return Model(output, value, DESCRIPTION)


def _build_torch(
    context: Context, x: Tensor, settings: Settings, num_outputs: int | None, prefix: str, has_log_std: bool
) -> Model:
    layers, release = context.layers, context.release
    sizes, activation = _hidden_layers(context, settings)

    def stack(name: str, sizes: list[int]) -> Tensor:
        hidden = x
        for index, size in enumerate(sizes):
            hidden = layers.slim_dense(hidden, f"{prefix}{name}.{index}", size, activation)
        return hidden

    if num_outputs and settings.flag("no_final_linear") and release.torch_has_no_final_linear:
        output = hidden = stack("_hidden_layers", [*sizes[:-1], num_outputs])
    else:
        hidden = stack("_hidden_layers", sizes)
        output = layers.slim_dense(hidden, f"{prefix}_logits", num_outputs) if num_outputs else hidden
    if has_log_std:
        output = layers.append_log_std(output, f"{prefix}_append_free_log_std.log_std")
    if sizes and not settings.flag("vf_share_layers") and release.torch_has_value_tower:
        hidden = stack("_value_branch_separate", sizes)
    return Model(output, layers.slim_dense(hidden, f"{prefix}_value_branch", 1), DESCRIPTION)
