"""A plot of the returns, and a GIF of one episode (extra `plot`)."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from rayvive.errors import MissingDependency, RayviveError, import_extra, printable
from rayvive.evaluation.game import Game
from rayvive.evaluation.playing import Match, play_episode
from rayvive.evaluation.report import CONFIDENCE, Report
from rayvive.outputs import staged

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
MAX_FRAMES = 1000


def require_libraries(plot: bool, gif: bool) -> None:
    if plot:
        import_extra("matplotlib", "plot", "Drawing the returns")
    if gif:
        import_extra("PIL", "plot", "Saving a GIF")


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
    with staged(target) as path:
        figure.savefig(path, format=target.suffix[1:].lower())


def save_gif(match: Match, target: Path) -> None:
    """The start of episode 0, played again in this process."""
    from dataclasses import replace

    from PIL import Image

    frames: list[Any] = []
    rates: list[float] = []

    def watch(game: Game) -> None:
        frames.append(Image.fromarray(_picture(game)).convert("RGB").quantize())
        metadata = getattr(game.env, "metadata", None) or {}
        rates.append(metadata.get("render_fps") or metadata.get("video.frames_per_second") or 20)

    play_episode(replace(match, max_steps=min(match.max_steps, MAX_FRAMES - 1)), 0, watch)
    with staged(target) as path:
        milliseconds = max(20, round(1000 / rates[0]))  # browsers slow down anything faster
        frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], duration=milliseconds, loop=0)


def _picture(game: Game) -> Any:
    try:
        frame = np.asarray(game.frame() if hasattr(game.env, "render") else None)
    except NotImplementedError:
        frame = np.asarray(None)
    except Exception as error:
        if type(error).__name__ != "DependencyNotInstalled":
            raise
        raise MissingDependency(f"the environment cannot render: {error}") from error
    if frame.dtype.kind not in "iuf" or frame.ndim < 2 or frame.shape[2:] not in ((), (3,), (4,)):
        raise RayviveError("the environment renders no RGB array. Leave out --gif.")
    is_fraction = frame.dtype.kind == "f" and frame.max() <= 1
    return (frame * 255 if is_fraction else frame).astype(np.uint8)
