"""Where DQN's target network lies in the flat vector of Ray 0.7.

Most releases saved encoder, heads, target encoder, target heads. One saved heads, target heads, encoder,
target encoder. The lengths are equal and no file names the release, but a target network is a recent copy of
the one that acts, so only the right order pairs like numbers.
"""

from __future__ import annotations

import math

import numpy as np

from rayvive.checkpoint.saved import FLAT_VECTOR
from rayvive.graph.model import Array
from rayvive.networks.context import Context
from rayvive.releases.behaviour import candidates

# By chance alone, a correlation of n pairs strays by about 1 / sqrt(n).
_CONVINCING_DEVIATIONS = 4


def declare_target(context: Context, encoder: list[str], heads_size: int) -> None:
    """Call this after declaring the `encoder`'s weights and then the heads' `heads_size` numbers."""
    weights, vector = context.weights, context.saved.weights[FLAT_VECTOR]
    half = vector.size // 2
    if vector.size % 2 or half <= heads_size:
        raise weights.mismatch(f"its {vector.size:,} weights are not one network and its target network")
    heads, encoders = np.split(vector, [2 * heads_size])
    heads_first = _correlation(np.hstack([heads.reshape(2, -1), encoders.reshape(2, -1)]))
    lead = (heads_first - _correlation(vector.reshape(2, -1))) * math.sqrt(half)
    if context.release.dqn_heads_precede_encoders:
        weights.unused("target heads", (heads_size,))
        weights.arrange(encoder)
        weights.unused("target encoder", (half - heads_size,), lambda _: lead >= _CONVINCING_DEVIATIONS)
        return
    weights.unused("target network", (half,), lambda _: lead < _CONVINCING_DEVIATIONS)
    is_open = any(release.dqn_heads_precede_encoders for release in candidates(context.saved.release))
    if is_open and heads_size and lead > -_CONVINCING_DEVIATIONS:
        context.notes.append(
            f"{context.where} does not resemble its target network, so nothing tells the order of its "
            "weights. They are read as most releases saved them. If Ray 0.7.3 did, pass release='0.7.3' "
            "(--release 0.7.3), or it will act differently."
        )


def _correlation(rows: Array) -> float:
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.corrcoef(rows)[0, 1])) if rows.shape[1] > 1 else 0.0
