"""Cases: saved agents, each with what the real Ray computed from it. docs/loading.md has the format.

Recording an agent on the real old stack, and comparing rayvive with that.
"""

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
