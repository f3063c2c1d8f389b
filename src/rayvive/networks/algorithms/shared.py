"""What several families of algorithms share: action rules, encoders, and unused targets and critics."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rayvive.checkpoint.saved import SavedPolicy
from rayvive.errors import MissingInformation
from rayvive.graph.model import Array
from rayvive.graph.policy_spec import ActionRule, Distribution
from rayvive.networks import custom
from rayvive.networks.catalog import build_model
from rayvive.networks.context import Context, Model
from rayvive.networks.layers import Activation, Tensor
from rayvive.networks.settings import Settings
from rayvive.networks.weights import Shape
from rayvive.spaces import Box, leaves


class MissingBounds(MissingInformation):
    """The actions depend on bounds that the action space lacks."""


def action_rule(
    context: Context,
    distribution: Distribution = "default",
    clip_default: bool | None = None,
    normalize_default: bool | None = None,
) -> ActionRule:
    """Return how the release clipped or rescaled actions.

    The defaults are the algorithm's own for `clip_actions` and `normalize_actions`, where it has any.
    """
    space, release, config = context.action_space, context.release, context.config
    boxes = [leaf for _, leaf in leaves(space) if isinstance(leaf, Box)]
    if not boxes:
        return ActionRule(distribution)
    integers = [box for box in boxes if box.dtype.kind != "f"] if distribution == "default" else []
    rule = ActionRule(
        distribution, categorical_integer_box=bool(integers) and release.categorical_integer_box
    )
    if rule.categorical_integer_box and any(box.dtype.kind != "i" for box in integers):
        raise context.refuse("a Box of unsigned integers as its action")

    clips = config.flag("clip_actions", release.clips_actions if clip_default is None else clip_default)
    by_default = release.normalizes_actions if normalize_default is None else normalize_default
    normalizes = config.flag("normalize_actions", by_default) and release.has_normalize_actions
    if clips or normalizes or rule.categorical_integer_box:
        require_bounds(context)
    if normalizes and clips and context.uses_connectors and any(map(_is_half_bounded, boxes)):
        # Only connectors did both, and then clipped the Boxes that they could not unsquash.
        if any(map(_is_bounded, boxes)):
            raise context.refuse("both normalize_actions and clip_actions on bounded and half-bounded Boxes")
    elif normalizes and release.normalizes_actions:
        return _normalized_by_sampler(context, rule, boxes)
    elif normalizes and isinstance(space, Box):  # the wrapper of earlier releases left nested actions alone
        return _normalized_by_wrapper(context, rule, space, clips)
    if clips:
        return replace(rule, scaling="clip", scaled_by_environment=not release.single_action_clips)
    return rule


def _normalized_by_sampler(context: Context, rule: ActionRule, boxes: list[Box]) -> ActionRule:
    release = context.release
    if not all(map(_is_bounded, boxes)) and not release.normalizing_skips_unbounded:
        raise context.refuse("normalize_actions on an unbounded Box")
    integers = [box for box in boxes if box.dtype.kind != "f"]
    if any(box.bounds()[0].any() for box in integers) and not release.normalizing_offsets_integers:
        if len(integers) < len(boxes):
            raise context.refuse("normalize_actions on both integer and real Boxes")
        return rule
    return replace(rule, scaling="unsquash", scaled_by_environment=not release.single_action_unsquashes)


def _normalized_by_wrapper(context: Context, rule: ActionRule, box: Box, clips: bool) -> ActionRule:
    low, high = box.bounds()
    if not _is_bounded(box) or box.dtype.kind != "f":
        raise context.refuse(f"normalize_actions on {box}")
    if clips and ((low > -1).any() or (high < 1).any()):
        return replace(rule, scaling="unsquash", scaled_by_environment=True, clips_first=True)
    return replace(rule, scaling="unsquash", scaled_by_environment=True)


def _is_bounded(box: Box) -> bool:
    return bool(np.isfinite(box.bounds()).all())


def _is_half_bounded(box: Box) -> bool:
    return bool(np.isfinite(box.bounds()).any()) and not _is_bounded(box)


def require_bounds(context: Context) -> None:
    """Raise `MissingBounds` if a Box of the action space has no bounds."""
    for _, leaf in leaves(context.action_space):
        if isinstance(leaf, Box) and not leaf.has_bounds:
            raise MissingBounds(
                f"{context.where}: its actions depend on the bounds of {leaf}, which no file gives. Pass the "
                "action space with its real bounds, in the form action_space=gymnasium.spaces.Box(-1.0, "
                f"1.0, {leaf.shape}) (on the command line, --action-space 'Box(-1, 1, {leaf.shape})').",
                needs=["action_space"],
            )


# What the model gave DDPG's and SAC's heads with `use_state_preprocessor`, and DQN's without `fcnet_hiddens`.
ENCODER_SIZE = 256
_SLIM_NORM_EPSILON = 1e-12


def slim_dense(
    context: Context,
    x: Tensor,
    name: str,
    size: int,
    activation: Activation | str | None,
    is_normalized: bool,
) -> Tensor:
    """Write TensorFlow 1's `fully_connected`, in which layer normalization replaces the bias."""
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
    """Write the built-in network as a ModelV1, for releases whose heads read its last hidden layer."""
    if custom.model_name(settings) or settings.flag("use_lstm"):
        raise context.refuse(
            f"a custom or recurrent model under the {context.algorithm} of Ray {context.release}"
        )
    return build_model(context, settings, num_outputs, name=scope, role="encoder", model_v1=True)


def uses_state_preprocessor(context: Context, settings: Settings) -> bool:
    """Return whether DDPG or SAC put the catalog's model in front of the actor."""
    return context.config.flag("use_state_preprocessor") or bool(custom.model_name(settings))


def feed_forward(context: Context, model: Model) -> Model:
    """Return `model`, or refuse it if it is recurrent."""
    if model.next_state:
        raise context.refuse(f"a recurrent model under {context.algorithm}")
    return model


def action_vector(context: Context) -> Box:
    """Return the action space, which must be a one-dimensional Box."""
    space = context.action_space
    if not (isinstance(space, Box) and len(space.shape) == 1):
        raise context.weights.mismatch(f"{context.algorithm} cannot have acted in {space}")
    return space


def bounds_of(context: Context, box: Box) -> tuple[Array, Array]:
    """Return the lower bound and the width of a Box, in float32."""
    require_bounds(context)
    with np.errstate(over="ignore", invalid="ignore"):
        low, high = (bound.astype(np.float32) for bound in box.bounds())
        return low, high - low


def squash_to_bounds(context: Context, x: Tensor, low: Array, width: Array) -> Tensor:
    """Write `low + width * sigmoid(2 x)`, with the bounds as constants of the graph."""
    if not (np.isfinite(low).all() and np.isfinite(width).all()):
        raise context.weights.mismatch(f"{context.algorithm} needs finite bounds for its actions")
    op = context.builder.op
    share = op("Sigmoid", op("Mul", x.name, 2.0))
    return Tensor(op("Add", op("Mul", share, width), low), x.shape)


_COPY_MARKS = re.compile(r"target_|(_\d+)+(?=/|$)")


def has_target_copy(saved: SavedPolicy) -> bool:
    """Return whether the second half of the weights is shaped as the first, as a target network would be."""
    shapes = [array.shape for array in saved.weights.values()]
    return shapes[: len(shapes) // 2] == shapes[len(shapes) // 2 :]


def ignore_target_network(context: Context) -> None:
    """Mark the target network, which TensorFlow saved last, as unused. Call this first."""
    weights, saved = context.weights, context.saved.weights
    if context.framework == "torch" or weights.layout == "flat":
        return
    if weights.layout == "listed":  # eager execution saved it in few releases
        if has_target_copy(context.saved):
            weights.claim(list(saved)[len(saved) // 2 :])
        return
    # Keras told the copy's layers apart by numbers alone. Pairing them, where halving would do, leaves a
    # weight that is missing or foreign to be named as such.
    alike: dict[tuple[str, Shape], list[str]] = defaultdict(list)
    for name, array in saved.items():
        alike[_COPY_MARKS.sub("", name), array.shape].append(name)
    weights.claim(name for names in alike.values() for name in names[(len(names) + 1) // 2 :])


def declare_critics(
    context: Context, inputs: int, sizes: Sequence[int], outputs: int, is_twin: bool, prefix: str = ""
) -> None:
    """Declare the critics' weights as unused. Without names, only their sizes show that they come next."""
    for critic in ("q", "twin_q")[: 1 + is_twin]:
        for index, (rows, columns) in enumerate(zip([inputs, *sizes], [*sizes, outputs], strict=True)):
            context.weights.unused(f"{prefix}{critic}_{index}/kernel", (rows, columns))
            context.weights.unused(f"{prefix}{critic}_{index}/bias", (columns,))
