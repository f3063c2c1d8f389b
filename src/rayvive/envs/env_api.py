"""Being replaced by `rayvive.envs.api`."""

from typing import Any

from rayvive.envs.api import innermost, is_multi_agent, parameters_of, reset, step

__all__ = ["is_multi_agent", "reset", "step", "takes_seed_at_reset"]


def takes_seed_at_reset(env: Any) -> bool:
    return "seed" in parameters_of(innermost(env).reset)
