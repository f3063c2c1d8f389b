"""This stack's Ray, and whether it is the one that saved the agent."""

import re
from typing import Tuple

from rayvive_recorder.failures import Lacking, Refusal

Version = Tuple[int, ...]


def version() -> Version:
    try:
        import ray
    except ImportError as error:
        raise Lacking(f"It cannot import Ray ({error}). Name an interpreter with the old Ray.") from error
    return tuple(int(number) for number in re.findall(r"\d+", ray.__version__)[:3])


def import_rllib(earliest: Version, latest: Version) -> None:
    """RLlib sets TensorFlow up only if it is the first to import it, so this comes before a model file."""
    if not earliest <= version() <= latest:
        saved_by = text(earliest) if earliest == latest else f"{text(earliest)} to {text(latest)}"
        raise Refusal(
            f"It has Ray {text(version())}, but the agent was saved by {saved_by}, and releases build "
            "different networks from one config. Pass --stack auto, or name that release's Python with "
            "--python."
        )
    import ray.rllib  # noqa: F401


def text(release: Version) -> str:
    return ".".join(map(str, release))
