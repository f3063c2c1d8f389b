"""Being replaced by `rayvive.envs.api.check_spaces`."""

import numpy as np

from rayvive.errors import RayviveError
from rayvive.spaces import Box, Space, leaves

SPACE_NAMES = ("observation_space", "action_space")


def space_mismatch(name: str, policy_id: str, ours: Space, theirs: Space) -> RayviveError:
    return RayviveError(
        f"The environment's {name.replace('_', ' ')} differs from that of the policy {policy_id!r}.\n"
        f"  environment: {theirs}\n"
        f"  policy:      {ours}\n"
        "Name the environment that the agent was trained on, with the same wrappers and settings."
    )


def agree(ours: Space, theirs: Space, mind_bounds: bool) -> bool:
    """An observation's bounds and dtype reach no network, and gym changed them between releases."""
    our_leaves, their_leaves = dict(leaves(ours)), dict(leaves(theirs))
    if our_leaves.keys() != their_leaves.keys():
        return False
    for path, leaf in our_leaves.items():
        other = their_leaves[path]
        if not (isinstance(leaf, Box) and isinstance(other, Box)):
            if leaf != other:
                return False
        elif leaf.shape != other.shape or (
            mind_bounds and leaf.has_bounds and not np.allclose(leaf.bounds(), other.bounds())
        ):
            return False
    return True
