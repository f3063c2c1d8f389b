"""RLlib's complex-input network: a sub-network for each part of the observation, then dense layers."""

from __future__ import annotations

import math

from rayvive.graph.preprocessing import input_shape
from rayvive.networks import fully_connected, vision
from rayvive.networks.context import Context, Model, with_sorted_keys
from rayvive.networks.layers import Tensor
from rayvive.networks.settings import Settings
from rayvive.spaces import Box, Dict, Discrete, Leaf, MultiDiscrete, Repeated, Tuple, leaves

DESCRIPTION = "complex-input"

_KINDS = ("cnn", "one_hot", "flatten")  # in the order that an unnamed list holds them


def is_chosen(context: Context) -> bool:
    """Whether the catalog took this network for the observation space."""
    space, is_raw = context.model_space, not context.uses_preprocessor
    if isinstance(space, Tuple | Dict):
        if not is_raw and not any(
            isinstance(leaf, Box) and len(leaf.shape) >= 2 for _, leaf in leaves(space)
        ):
            return False
        rule = context.release.complex_input
        if rule == "Tuple with an image":
            members = space.spaces if isinstance(space, Tuple) else ()
            return any(isinstance(member, Box) and len(member.shape) >= 2 for member in members)
        return rule != "none"
    is_encoded = isinstance(space, Discrete | MultiDiscrete | Repeated) and not is_raw
    if is_encoded or (isinstance(space, Box) and len(space.shape) in (1, 3)):
        return False
    return context.release.complex_input == "all but vectors and images"


def build(context: Context, settings: Settings, num_outputs: int | None, prefix: str) -> Model:
    layers, weights = context.layers, context.weights
    space, in_order = context.model_space, with_sorted_keys(context.model_space)
    if space != in_order and not context.release.sorts_dict_members:
        raise context.refuse("the complex-input network on a Dict whose keys are not in sorted order")
    sizes = {path: math.prod(input_shape(leaf, context.preprocessing)) for path, leaf in leaves(space)}
    values = dict(zip(sizes, context.builder.split(context.obs.name, list(sizes.values())), strict=True))

    outputs, declared = [], {kind: list[str]() for kind in _KINDS}
    for index, (path, leaf) in enumerate(leaves(in_order)):
        if isinstance(leaf, Repeated):
            raise context.refuse(f"the complex-input network on {leaf}")
        kind, known = _kind(leaf), len(weights.declared())
        part_prefix = _sub_prefix(context, prefix, f"{kind}_{index}")
        outputs.append(_encode(context, settings, Tensor(values[path], (sizes[path],)), leaf, part_prefix))
        declared[kind] += weights.declared()[known:]
    if weights.layout == "listed":
        weights.arrange(name for kind in _KINDS for name in declared[kind])
    # From Ray 2.3, torch holds each sub-network under a second name too.
    weights.ignore(rf"{prefix}(cnns|one_hot|flatten)\.\d+\..*")

    post = _only(settings).replaced(
        fcnet_hiddens=settings.get("post_fcnet_hiddens"),
        fcnet_activation=settings.get("post_fcnet_activation"),
    )
    post_prefix = _sub_prefix(context, prefix, "post_fc_stack")
    hidden = fully_connected.build(context, layers.concat(outputs), post, None, post_prefix).output
    if not num_outputs:
        return Model(hidden, None, DESCRIPTION)
    if context.framework == "torch":
        logits = layers.slim_dense(hidden, f"{prefix}logits_layer", num_outputs)
        return Model(logits, layers.slim_dense(hidden, f"{prefix}value_layer", 1), DESCRIPTION)
    logits = layers.dense(hidden, weights.unique(f"{prefix}logits"), num_outputs)
    return Model(logits, layers.dense(hidden, weights.unique(f"{prefix}value_out"), 1), DESCRIPTION)


def _kind(leaf: Leaf) -> str:
    if isinstance(leaf, Discrete | MultiDiscrete):
        return "one_hot"
    return "cnn" if isinstance(leaf, Box) and len(leaf.shape) == 3 else "flatten"


def _sub_prefix(context: Context, prefix: str, name: str) -> str:
    return f"{prefix}{name}." if context.framework == "torch" else prefix


def _only(settings: Settings, *keys: str) -> Settings:
    """A sub-network got these keys and no defaults, so each has a value tower that nothing reads."""
    return settings.replaced(**{key: None for key in settings.values if key not in keys})


def _encode(context: Context, settings: Settings, x: Tensor, leaf: Leaf, prefix: str) -> Tensor:
    if _kind(leaf) == "cnn":
        image = context.layers.image(x, input_shape(leaf, context.preprocessing))
        return vision.build(
            context, image, _only(settings, "conv_filters", "conv_activation"), None, prefix
        ).output
    if not context.release.complex_input_has_towers:
        return x
    if context.framework == "torch" and not context.release.torch_saves_towers:
        if settings.sizes("fcnet_hiddens"):
            raise context.weights.mismatch(
                f"Ray {context.release} with torch never trained or saved the dense layers that read {leaf}, "
                "so no program can restore this agent"
            )
        return x
    dense = _only(settings, "fcnet_hiddens", "fcnet_activation")
    return fully_connected.build(context, x, dense, None, prefix).output
