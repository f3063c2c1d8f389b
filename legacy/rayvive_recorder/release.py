"""Checking that this stack's Ray is the one that saved the agent."""

import re
from typing import Tuple

from rayvive_recorder.failures import Lacking, Refusal

Version = Tuple[int, ...]


def import_rllib(earliest: Version, latest: Version) -> str:
    """Import RLlib before a model file can import TensorFlow, and return its release."""
    try:
        import ray
    except ImportError as error:
        raise Lacking(f"It cannot import Ray ({error}). Name an interpreter with the old Ray.") from error
    version = tuple(int(number) for number in re.findall(r"\d+", ray.__version__)[:3])
    if not earliest <= version <= latest:
        saved_by = _text(earliest) if earliest == latest else f"{_text(earliest)} to {_text(latest)}"
        raise Refusal(
            f"It has Ray {_text(version)}, but the agent was saved by {saved_by}, and releases build "
            "different networks from one config. Name an interpreter that has that release with --python."
        )
    import ray.rllib

    return _text(version)


def _text(version: Version) -> str:
    return ".".join(map(str, version))
