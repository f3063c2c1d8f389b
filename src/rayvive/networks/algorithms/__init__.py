"""Which algorithm trained a policy, and the networks of those that are not policy-gradient ones."""

from __future__ import annotations

from collections.abc import Mapping

from rayvive.checkpoint.saved import SavedPolicy
from rayvive.networks.context import Family

FAMILIES: Mapping[str, Family] = {}


def candidate_algorithms(saved: SavedPolicy) -> tuple[str, ...]:
    return (saved.algorithm,) if saved.algorithm else ("PPO", "A2C", "PG")
