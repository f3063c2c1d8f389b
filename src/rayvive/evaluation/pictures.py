"""A plot of the returns, and an episode as a GIF, a video or a window (extra `plot`)."""

from __future__ import annotations

import importlib
import os
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from rayvive.envs.env_api import Game
from rayvive.errors import MissingDependency, RayviveError, import_extra, missing_extra, printable
from rayvive.evaluation.play import Match, play_episode
from rayvive.evaluation.report import CONFIDENCE, Report
from rayvive.outputs import signed, staged

SUFFIXES = {"plot": (".png", ".svg", ".pdf"), "gif": (".gif",), "video": (".mp4",)}
MAX_GIF_FRAMES = 1000
SIGNATURE = "Made by rayvive evaluate"  # in each file's metadata, so that only our own are written over
is_earlier_picture = signed(SIGNATURE.encode())

_LIBRARIES = {"plot": "matplotlib", "gif": "PIL", "video": "av", "render": "pygame"}
_SMALLEST_VIDEO = 480
_INVISIBLE_DRIVERS = ("dummy", "offscreen")


def require_libraries(kinds: Iterable[str]) -> None:
    for kind in kinds:
        _quieten_pygame()
        import_extra(_LIBRARIES[kind], "plot", f"--{kind}")


def _quieten_pygame() -> None:
    """It prints a greeting, and complains of every sound card and display that it does not find."""
    warnings.filterwarnings("ignore", module="pygame.pkgdata")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")


def draw_returns(report: Report, target: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    episodes, total = report.episodes, report.total()
    returns = [episode.total for episode in episodes]
    figure = Figure(figsize=(8, 4), dpi=150, layout="constrained")
    by_episode, spread = figure.subplots(1, 2, sharey=True, width_ratios=(4, 1))
    by_episode.plot([e.index for e in episodes], returns, "o", markersize=4, alpha=0.8, label="episode")
    spread.hist(returns, bins="sturges", orientation="horizontal", alpha=0.8, edgecolor="white")
    for axes in (by_episode, spread):
        axes.axhline(total.mean, color="C1", label=f"mean {total.mean:.4g}")
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    if total.interval:
        label = f"{CONFIDENCE:.0%} interval {total.interval[0]:.4g} to {total.interval[1]:.4g}"
        by_episode.axhspan(*total.interval, color="C1", alpha=0.2, linewidth=0, label=label)
    by_episode.set(xlabel="episode", ylabel="return")
    spread.set(xlabel="episodes")
    how = "sampled" if report.explore else "greedy"
    title = f"{printable(report.env)}: {len(episodes)} {how} episodes, seed {report.seed}"
    figure.suptitle(title, parse_math=False)
    figure.legend(*by_episode.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    with staged(target, is_earlier_picture) as path:
        figure.savefig(path, format=target.suffix[1:].lower(), metadata={"Creator": SIGNATURE})


def save_gif(match: Match, target: Path) -> None:
    """The start of episode 0, played again in this process."""
    from PIL import Image

    frames: list[Any] = []

    def watch(game: Game) -> None:
        frames.append(Image.fromarray(_picture(game)).quantize())
        frames[0].info["duration"] = max(20, round(1000 / _frame_rate(game)))  # browsers refuse less

    play_episode(replace(match, max_steps=min(match.max_steps, MAX_GIF_FRAMES - 1)), 0, watch)
    with staged(target, is_earlier_picture) as path:
        options = {"duration": frames[0].info["duration"], "loop": 0, "comment": SIGNATURE}
        frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], **options)


def save_video(match: Match, target: Path) -> None:
    """All of episode 0, played again in this process, as H.264."""
    import av

    def watch(game: Game) -> None:
        picture = _picture(game)
        if not video.streams.video:
            # Players want even sides, and blur a small picture as they enlarge it.
            zoom = max(1, _SMALLEST_VIDEO // max(picture.shape[:2]))
            height, width = (side * zoom + side * zoom % 2 for side in picture.shape[:2])
            rate = Fraction(_frame_rate(game)).limit_denominator(1001)
            video.add_stream("h264", rate, width=width, height=height, pix_fmt="yuv420p")
        stream, frame = video.streams.video[0], av.VideoFrame.from_ndarray(picture, format="rgb24")
        video.mux(stream.encode(frame.reformat(stream.width, stream.height, interpolation="POINT")))

    with staged(target, is_earlier_picture) as path, av.open(str(path), "w", format="mp4") as video:
        video.metadata["comment"] = SIGNATURE
        play_episode(match, 0, watch)
        video.mux(video.streams.video[0].encode())


class Window:
    """Shows a game at its own pace. Once the user has closed it, the episodes go on at full speed."""

    def __init__(self, title: str) -> None:
        self._pygame = pygame = importlib.import_module("pygame")
        self._title, self._clock, self._is_closed = printable(title), pygame.time.Clock(), False
        with suppress(pygame.error):
            pygame.display.init()
        if not pygame.display.get_init() or pygame.display.get_driver() in _INVISIBLE_DRIVERS:
            raise MissingDependency("--render needs a display, and there is none. Use --video FILE.mp4.")

    def show(self, game: Game) -> None:
        if self._is_closed:
            return
        pygame, picture = self._pygame, _picture(game)
        pygame.display.init()  # an environment that is closed takes pygame's display along
        size, screen = picture.shape[1::-1], pygame.display.get_surface()
        if screen is None or screen.get_size() != size:
            screen = pygame.display.set_mode(size)
            pygame.display.set_caption(self._title)
        screen.blit(pygame.surfarray.make_surface(picture.swapaxes(0, 1)), (0, 0))
        pygame.display.flip()
        self._clock.tick(_frame_rate(game))
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            self.close()

    def close(self) -> None:
        self._is_closed = True
        self._pygame.display.quit()


def _frame_rate(game: Game) -> float:
    metadata = getattr(game.env, "metadata", None) or {}
    return float(metadata.get("render_fps") or metadata.get("video.frames_per_second") or 20)


def _picture(game: Game) -> Any:
    try:
        frame = np.asarray(game.frame() if hasattr(game.env, "render") else None)
    except NotImplementedError:
        frame = np.asarray(None)
    except Exception as error:
        if type(error).__name__ != "DependencyNotInstalled":
            raise
        if "pygame" in str(error):
            raise missing_extra("pygame", "plot", "drawing this environment") from error
        raise MissingDependency(f"the environment cannot render: {error}") from error
    if frame.dtype.kind not in "iuf" or frame.ndim < 2 or frame.shape[2:] not in ((), (3,), (4,)):
        raise RayviveError("the environment renders no RGB array. Leave out --gif, --video and --render.")
    is_fraction = frame.dtype.kind == "f" and frame.max() <= 1
    levels = np.atleast_3d(frame * 255 if is_fraction else frame)[..., :3].astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(levels, (*frame.shape[:2], 3)))
