"""This stack's Ray, and whether it is the one that saved the agent."""

import re
import sys
from typing import Optional, Tuple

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


def tensorflow_version() -> int:
    """The major version that this stack computes like. A portable one may give version 1's API on 2."""
    is_emulated = "rayvive_legacy.tensorflow1" in sys.modules
    return 1 if is_emulated else int(sys.modules["tensorflow"].__version__[0])


def set_up_tensorflow(major: Optional[int]) -> None:
    """Refuse another major version than the agent's, whose LSTM differs, and compute on the CPU."""
    import tensorflow as tf

    if major and major != tensorflow_version():
        raise Refusal(
            f"It has TensorFlow {tf.__version__}, but the agent was trained on TensorFlow {major}, which "
            "computes an LSTM differently. Pass --stack auto, or name a stack with that version."
        )
    # CUDA_VISIBLE_DEVICES does not hide Apple's Metal, which only TensorFlow 2 has.
    if not tf.__version__.startswith("1.") and tf.config.experimental.list_physical_devices("GPU"):
        tf.config.experimental.set_visible_devices([], "GPU")


def text(release: Version) -> str:
    return ".".join(map(str, release))
