"""Kept until `rollout` imports this from its new place."""

from rayvive.compat.checkpoints import open_checkpoint

__all__ = ["open_checkpoint"]
