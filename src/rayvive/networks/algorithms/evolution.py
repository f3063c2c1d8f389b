"""ES and ARS: the catalog's model alone, saved as one vector in every release."""

from __future__ import annotations

import re
from dataclasses import replace

from rayvive.graph.actions import logits_size
from rayvive.graph.policy_spec import ActionRule
from rayvive.networks import custom
from rayvive.networks.algorithms.exploration import evolution_noise
from rayvive.networks.algorithms.shared import action_rule, feed_forward
from rayvive.networks.catalog import build_model
from rayvive.networks.context import Context, Network
from rayvive.spaces import Box, leaves


def build(context: Context) -> Network:
    """Write the catalog's model, in the order of the saved vector."""
    weights, settings, is_torch = context.weights, context.model_settings(), context.framework == "torch"
    if weights.layout != "flat":
        raise weights.mismatch(f"{context.algorithm} saved its weights as one vector")
    is_eager = context.config.is_text("framework", "tfe", "tf2")
    if custom.model_name(settings):
        raise context.refuse(f"a custom model under {context.algorithm}")
    if context.preprocessing.pixels is not None:
        raise context.refuse(f"Atari screens under {context.algorithm}")
    rule = _rule(context)
    size = logits_size(context.action_space, rule)
    is_v1 = not is_torch and context.release.evolution_is_model_v1
    model = feed_forward(context, build_model(context, settings, size, role="encoder", model_v1=is_v1))
    if is_torch or is_eager:  # these saved the whole model; a TensorFlow graph, only what the output reads
        weights.keep(".*")
    if is_torch:
        weights.arrange(sorted(weights.declared()))
    elif is_eager and any(re.match("(fc|conv)_value", name) for name in weights.declared()):
        raise context.refuse(f"a separate value network under {context.algorithm} with eager execution")
    return Network(model.output, None, rule, model.description)


def _rule(context: Context) -> ActionRule:
    """Return the action rule of ES and ARS, which never clipped.

    A lone Box has no standard deviations, though one inside a Tuple has.
    """
    space = context.action_space
    if any(isinstance(leaf, Box) and leaf.dtype.kind != "f" for _, leaf in leaves(space)):
        raise context.refuse(f"actions in {space} under {context.algorithm}")
    if not isinstance(space, Box):
        return ActionRule()
    rule = ActionRule("deterministic")
    if context.config.flag("normalize_actions") and not context.release.normalizes_actions:
        rule = action_rule(context, "deterministic", clip_default=False)  # then a wrapper of the environment
        rule = replace(rule, clips_first=False)
    return replace(rule, noise_stddev=evolution_noise(context))
