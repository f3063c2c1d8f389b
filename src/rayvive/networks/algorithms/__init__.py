"""The algorithms that put heads of their own on the catalog's model, and how to tell which one ran."""

from __future__ import annotations

from collections.abc import Mapping

from rayvive.networks.algorithms import ddpg, dqn, evolution, sac
from rayvive.networks.algorithms.identify import DDPG_KIN, DQN_KIN, EVOLUTION, candidate_algorithms
from rayvive.networks.context import Family

FAMILIES: Mapping[str, Family] = {
    **dict.fromkeys(DQN_KIN, dqn.build),
    **dict.fromkeys(DDPG_KIN, ddpg.build),
    "SAC": sac.build,
    **dict.fromkeys(EVOLUTION, evolution.build),
}

__all__ = ["FAMILIES", "candidate_algorithms"]
