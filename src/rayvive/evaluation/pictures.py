"""A plot of the returns, and an episode as a GIF, a video or a window (extra `plot`)."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rayvive.envs.rendering import frame_rate, render_frame, require_library, video_writer
from rayvive.errors import MissingDependency, printable
from rayvive.evaluation.play import Evaluation, Runner, Watcher
from rayvive.evaluation.report import CONFIDENCE, Report
from rayvive.outputs import signed, staged

SUFFIXES = {"plot": (".png", ".svg", ".pdf"), "gif": (".gif",), "video": (".mp4",)}
MAX_GIF_FRAMES = 1000
SIGNATURE = "Made by rayvive evaluate"  # in each file's metadata, so that only our own are written over
is_earlier_picture = signed(SIGNATURE.encode())

_LIBRARIES = {"plot": "matplotlib", "gif": "PIL", "video": "av", "render": "pygame"}
_INVISIBLE_DRIVERS = ("dummy", "offscreen")


def require_libraries(kinds: Iterable[str]) -> None:
    """Raise now if a library for one of these kinds of picture is missing."""
    for kind in kinds:
        require_library(_LIBRARIES[kind], f"--{kind}")


def draw_returns(report: Report, target: Path) -> None:
    """Plot each episode's return, their histogram, and the mean with its interval."""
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


def save_gif(evaluation: Evaluation, target: Path) -> None:
    """Play the start of episode 0 in this process, and save it as a GIF."""
    from PIL import Image

    frames: list[Image.Image] = []

    def watch(env: Any) -> None:
        frames.append(Image.fromarray(render_frame(env)).quantize())
        frames[0].info["duration"] = max(20, round(1000 / frame_rate(env)))  # browsers refuse less

    limit = min(evaluation.max_steps or MAX_GIF_FRAMES, MAX_GIF_FRAMES - 1)
    _watch_first_episode(replace(evaluation, max_steps=limit), watch)
    with staged(target, is_earlier_picture) as path:
        options = {"duration": frames[0].info["duration"], "loop": 0, "comment": SIGNATURE}
        frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], **options)


def save_video(evaluation: Evaluation, target: Path) -> None:
    """Play episode 0 in this process, and save it as H.264."""
    with staged(target, is_earlier_picture) as path, video_writer(path, SIGNATURE) as add_frame:
        _watch_first_episode(evaluation, add_frame)


def _watch_first_episode(evaluation: Evaluation, watch: Watcher) -> None:
    with closing(Runner(evaluation, watch)) as runner:
        runner.play(0)


class Window:
    """Shows a game at its own pace. Once the user has closed it, the episodes go on at full speed."""

    def __init__(self, title: str) -> None:
        self._pygame = pygame = importlib.import_module("pygame")
        self._title, self._clock, self._is_closed = printable(title), pygame.time.Clock(), False
        with suppress(pygame.error):
            pygame.display.init()
        if not pygame.display.get_init() or pygame.display.get_driver() in _INVISIBLE_DRIVERS:
            raise MissingDependency("--render needs a display, and there is none. Use --video FILE.mp4.")

    def show(self, env: Any) -> None:
        """Draw the environment's frame, and wait until the next is due."""
        if self._is_closed:
            return
        pygame, picture = self._pygame, render_frame(env)
        pygame.display.init()  # an environment that is closed takes pygame's display along
        size, screen = picture.shape[1::-1], pygame.display.get_surface()
        if screen is None or screen.get_size() != size:
            screen = pygame.display.set_mode(size)
            pygame.display.set_caption(self._title)
        screen.blit(pygame.surfarray.make_surface(picture.swapaxes(0, 1)), (0, 0))
        pygame.display.flip()
        self._clock.tick(frame_rate(env))
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            self.close()

    def close(self) -> None:
        """Close the window."""
        self._is_closed = True
        self._pygame.display.quit()
