"""Frames of an environment, and videos of them (extra `plot`)."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayvive.envs.api import innermost, parameters_of
from rayvive.errors import MissingDependency, RayviveError, import_extra, missing_extra

_SMALLEST_VIDEO = 480


def require_library(module: str, flag: str) -> None:
    """Import a library of the extra `plot`, and silence pygame's greeting and its complaints of hardware."""
    warnings.filterwarnings("ignore", module="pygame.pkgdata")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    import_extra(module, "plot", flag)


def frame_rate(env: Any) -> float:
    """Return the frames a second that the environment's metadata asks for."""
    metadata = getattr(env, "metadata", None) or {}
    return float(metadata.get("render_fps") or metadata.get("video.frames_per_second") or 20)


def render_frame(env: Any) -> NDArray[np.uint8]:
    """Return the environment's picture as an RGB array of shape (height, width, 3)."""
    try:
        frame = np.asarray(_render(env))
    except NotImplementedError:
        frame = np.asarray(None)
    except Exception as error:
        if type(error).__name__ != "DependencyNotInstalled":  # gym's or gymnasium's
            raise
        if getattr(error.__cause__, "name", None) == "pygame":
            raise missing_extra("pygame", "plot", "drawing this environment") from error
        raise MissingDependency(f"the environment cannot render: {error}") from error
    if frame.dtype.kind not in "iuf" or frame.ndim < 2 or frame.shape[2:] not in ((), (3,), (4,)):
        raise RayviveError("the environment renders no RGB array. Leave out the flags that ask for pictures.")
    is_fraction = frame.dtype.kind == "f" and frame.max() <= 1
    levels = np.atleast_3d(frame * 255 if is_fraction else frame)[..., :3].astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(levels, (*frame.shape[:2], 3)))


def _render(env: Any) -> Any:
    if not hasattr(env, "render"):
        return None
    if "mode" in parameters_of(innermost(env).render):
        return env.render(mode="rgb_array")
    if getattr(env, "render_mode", "") is None:  # a creator of the user's had no way to ask for one
        getattr(env, "unwrapped", env).render_mode = "rgb_array"
    return env.render()


@contextmanager
def video_writer(path: Path, comment: str) -> Iterator[Callable[[Any], None]]:
    """Yield a function that adds an environment's current frame to an H.264 video at `path`."""
    import av

    def add_frame(env: Any) -> None:
        picture = render_frame(env)
        if not video.streams.video:
            # Players want even sides, and blur a small picture as they enlarge it.
            zoom = max(1, _SMALLEST_VIDEO // max(picture.shape[:2]))
            height, width = (side * zoom + side * zoom % 2 for side in picture.shape[:2])
            rate = Fraction(frame_rate(env)).limit_denominator(1001)
            video.add_stream("h264", rate, width=width, height=height, pix_fmt="yuv420p")
        stream, frame = video.streams.video[0], av.VideoFrame.from_ndarray(picture, format="rgb24")
        video.mux(stream.encode(frame.reformat(stream.width, stream.height, interpolation="POINT")))

    with av.open(str(path), "w", format="mp4") as video:
        video.metadata["comment"] = comment
        yield add_frame
        video.mux(video.streams.video[0].encode())
