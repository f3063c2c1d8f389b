"""What one step returns."""

from __future__ import annotations

from typing import Any, NamedTuple

from rayvive.graph.model import Array


class Step(NamedTuple):
    """The arrays are the caller's own: no later call writes to them.

    `action` is what the environment takes, and `raw_action` the same before clipping or rescaling.
    `value` is None where the policy has no value function. From `step_batch`, each has a batch axis.
    """

    action: Any
    raw_action: Any
    logits: Array
    value: Any
    state: tuple[Array, ...]
