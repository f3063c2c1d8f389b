"""The weights that a built-in network has before any are restored."""

from __future__ import annotations

import importlib
from dataclasses import replace

import numpy as np

from rayvive.checkpoint.saved import SavedPolicy
from rayvive.networks.context import Context
from rayvive.networks.layers import Framework
from rayvive.networks.weights import Shape
from rayvive.releases.algorithms import REPRODUCED
from rayvive.releases.behaviour import Behaviour

# A network refuses a layer that is larger than all that was saved. This takes no memory.
_ROOM = np.broadcast_to(np.float32(0), 10**9)


def declared_weights(described: SavedPolicy, algorithm: str, framework: Framework) -> dict[str, Shape]:
    """Names without the policy's scope, in the order of `get_weights`. For the policy-gradient family."""
    saved = replace(described, weights={"room": _ROOM}, weight_layout="listed")
    context = Context(saved, algorithm, Behaviour(saved.release.earliest), framework, None)
    importlib.import_module(f"rayvive.networks.algorithms.{REPRODUCED[algorithm].family}").build(context)
    # torch's networks set these two aside before they make their other layers.
    first = ("_logits.", "_append_free_log_std.")
    return dict(
        sorted(context.weights._declared.items(), key=lambda pair: [not pair[0].startswith(f) for f in first])
    )
