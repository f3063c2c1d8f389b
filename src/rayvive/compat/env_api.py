"""Resets and steps an environment of any age, and gives the results in today's form."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any


def innermost(env: Any) -> Any:
    """Wrappers forward any keyword, so only the environment that they wrap shows its API."""
    method = inspect.signature(env.reset).parameters.values()
    inner = getattr(env, "env", None)
    forwards = any(parameter.kind == parameter.VAR_KEYWORD for parameter in method)
    return innermost(inner) if forwards and hasattr(inner, "reset") else env


def takes_seed_at_reset(env: Any) -> bool:
    return "seed" in inspect.signature(innermost(env).reset).parameters


def reset(env: Any, seed: int | None = None) -> tuple[Any, dict[Any, Any]]:
    """The first observation, and the info."""
    parameters = inspect.signature(innermost(env).reset).parameters
    takes_keywords = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    if "seed" not in parameters and seed is not None and callable(getattr(env, "seed", None)):
        env.seed(seed)
    if "seed" not in parameters and not takes_keywords:
        return env.reset(), {}
    result = env.reset() if seed is None else env.reset(seed=seed)
    # gym 0.22 to 0.25 took a seed, and still returned the observation alone.
    has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
    return result if has_info and "return_info" not in parameters else (result, {})


def step(env: Any, action: Any) -> tuple[Any, Any, Any, Any, Any]:
    """Observation, reward, terminated, truncated and info. With several agents, each is a dict."""
    observation, reward, *ends, info = env.step(action)
    if len(ends) == 2:
        return observation, reward, ends[0], ends[1], info
    if isinstance(ends[0], Mapping):
        return observation, reward, ends[0], dict.fromkeys(ends[0], False), info
    ran_out = bool(ends[0] and info and info.get("TimeLimit.truncated"))
    return observation, reward, bool(ends[0]) and not ran_out, ran_out, info


def is_multi_agent(env: Any) -> bool:
    """By name, since the base class may be a stand-in's or a real Ray's."""
    layers = (env, getattr(env, "unwrapped", env))
    return any(cls.__name__ == "MultiAgentEnv" for layer in layers for cls in type(layer).__mro__)
