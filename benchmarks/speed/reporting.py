"""The rows of the table, and the chart above it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.speed.measuring import Samples
from benchmarks.speed.subjects import Subject
from benchmarks.table import Figure, Row

Results = list[tuple[Subject, Samples]]

_PEERS = {"ray": "Ray 0.8.5's", "rllib": "today's RLlib's", "wide": "one thread's"}
# The interface, the peer's measure, ours, and the least that the first divided by the second should be.
_ROWS = (
    ("`episode.act`", "ray step", "rayvive act", 20),
    ("Its floor: a bare call", "ray step", "rayvive bare", None),
    ("`policy.step`", "ray step", "rayvive step", 12),
    ("`policy.step`", "rllib step", "rayvive step", 4),
    ("Shim: `compute_action`", "ray compute_action", "shim compute_action", 25),
    ("Shim: `compute_single_action`", "ray compute_single_action", "shim compute_single_action", 25),
    ("Its floor: a bare call with the value", "ray compute_single_action", "rayvive bare with value", None),
    ("`step_batch` of 32", "ray batch 32", "rayvive batch 32", 4),
    ("`step_batch` of 256", "ray batch 256", "rayvive batch 256", 2),
    ("The same with `threads=2`", "wide batch 256", "wide two threads", 1.7),
    ("First action, converted", "ray start", "converted start", 15),
    ("First action, from a checkpoint", "ray start", "checkpoint start", 10),
    ("Peak memory, converted", "ray memory", "converted memory", 5),
    ("Peak memory, from a checkpoint", "ray memory", "checkpoint memory", 5),
)


def _figure(samples: Samples, theirs: str, ours: str) -> Figure:
    return Figure(
        float(np.median(np.divide(samples[theirs], samples[ours]))), float(np.median(samples[ours]))
    )


def rows(results: Results) -> Iterator[Row]:
    for interface, theirs, ours, target in _ROWS:
        figures = [_figure(samples, theirs, ours) for _, samples in results if ours in samples]
        peer, is_memory = _PEERS[theirs.split()[0]], ours.endswith("memory")
        ratio, unit = (f"Saving over {peer}", "bytes") if is_memory else (f"Speed over {peer}", "s")
        yield Row(interface, ratio, f"{len(figures)} agents", figures, target, is_gain=True, unit=unit)


def draw_chart(results: Results, path: Path) -> None:
    import matplotlib.figure

    shown = {
        "One action": ("ray step", "rayvive act"),
        "Batch of 32": ("ray batch 32", "rayvive batch 32"),
        "Start to first action": ("ray start", "converted start"),
        "Peak memory": ("ray memory", "converted memory"),
    }
    figure = matplotlib.figure.Figure(figsize=(7.5, 3), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(results)
    for index, (subject, samples) in enumerate(results):
        medians = [_figure(samples, *measures).ratio for measures in shown.values()]
        bars = axes.barh(
            np.arange(len(shown)) + (index + 0.5) * height - 0.4, medians, height, label=subject.label
        )
        axes.bar_label(bars, fmt="%.1f", padding=3, fontsize=8)
    axes.set_yticks(range(len(shown)), list(shown))
    axes.invert_yaxis()
    axes.set_xlabel("Ray 0.8.5's cost divided by rayvive's (higher is better)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8, loc="lower right")
    figure.savefig(path, dpi=130)
