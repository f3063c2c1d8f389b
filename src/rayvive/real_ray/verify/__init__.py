"""Records an agent on the real old Ray, and compares rayvive with that. docs/loading.md has the format."""

from rayvive.real_ray.verify.case import Case, Recording, find_cases, read_case
from rayvive.real_ray.verify.replay import (
    TOLERANCE,
    Comparison,
    load_case_agent,
    relative_error,
    replay,
    replay_case,
)

__all__ = [
    "TOLERANCE",
    "Case",
    "Comparison",
    "Recording",
    "find_cases",
    "load_case_agent",
    "read_case",
    "relative_error",
    "replay",
    "replay_case",
]
