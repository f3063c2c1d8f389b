"""Cases: saved agents, each with what the real Ray computed from it. docs/verifying.md has the format."""

from rayvive.cases.reading import Case, Recording, find_cases, read_case
from rayvive.cases.replaying import (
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
