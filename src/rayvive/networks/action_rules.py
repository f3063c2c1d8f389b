"""How a release turned a policy's raw action into the environment's."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayvive.errors import MissingInformation
from rayvive.graph.policy_spec import ActionRule, Distribution
from rayvive.networks.context import Context
from rayvive.spaces import Box, leaves


def action_rule(
    context: Context,
    distribution: Distribution = "default",
    clip_default: bool | None = None,
    normalize_default: bool | None = None,
) -> ActionRule:
    """The defaults are the algorithm's own for `clip_actions` and `normalize_actions`, where it has any."""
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
    for _, leaf in leaves(context.action_space):
        if isinstance(leaf, Box) and not leaf.has_bounds:
            raise MissingInformation(
                f"{context.where}: its actions depend on the bounds of {leaf}, which no file gives. Pass the "
                "action space with its real bounds, in the form action_space=gymnasium.spaces.Box(-1.0, "
                f"1.0, {leaf.shape}) (on the command line, --action-space 'Box(-1, 1, {leaf.shape})')."
            )
