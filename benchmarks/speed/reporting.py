"""The table of ratios, and the README's chart."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.speed.measuring import Samples
from benchmarks.speed.subjects import Subject

Results = list[tuple[Subject, Samples]]

_UNITS = {"µs": 1e6, "s": 1, "MiB": 2**-20}


@dataclass(frozen=True)
class Row:
    """The ratio of two measures. A `target` of None is the subject's own."""

    label: str
    numerator: str
    denominator: str
    unit: str
    target: float | None
    is_ceiling: bool = False

    def ratios(self, samples: Samples) -> np.ndarray:
        return np.divide(samples[self.numerator], samples[self.denominator])


ROWS = (
    Row("`episode.act`: Ray 0.8.5 / rayvive", "ray step", "rayvive act", "µs", None),
    Row("Step: Ray 0.8.5 / rayvive", "ray step", "rayvive step", "µs", 12),
    Row("Step: today's RLlib / rayvive", "rllib step", "rayvive step", "µs", 4),
    Row("Step: rayvive / bare onnxruntime", "rayvive step", "rayvive bare", "µs", 1.25, is_ceiling=True),
    Row("Batch of 32: Ray 0.8.5 / rayvive", "ray batch 32", "rayvive batch 32", "µs", 4),
    Row("Batch of 256: Ray 0.8.5 / rayvive", "ray batch 256", "rayvive batch 256", "µs", 2),
    Row("Batch of 256: one thread / two", "wide batch 256", "wide two threads", "µs", 1.7),
    Row("First action: Ray 0.8.5 / converted", "ray start", "converted start", "s", 15),
    Row("First action: Ray 0.8.5 / checkpoint", "ray start", "checkpoint start", "s", 10),
    Row("Peak memory: Ray 0.8.5 / converted", "ray memory", "converted memory", "MiB", 5),
    Row("Peak memory: Ray 0.8.5 / checkpoint", "ray memory", "checkpoint memory", "MiB", 5),
    *(
        Row(f"`{call}`, sampled: Ray 0.8.5 / shim", f"ray {call}", f"shim {call}", "µs", 25)
        for call in ("compute_action", "compute_single_action")
    ),
)


def table(results: Results) -> str:
    """Markdown. A cell has the median of the rounds' ratios, their quartiles, and both medians."""
    lines = [["Measure", "Target", *(subject.label for subject, _ in results)]]
    lines.append(["---"] * len(lines[0]))
    for row in ROWS:
        targets = dict.fromkeys(f"{row.target or subject.step_target:g}" for subject, _ in results)
        wanted = f"{'at most' if row.is_ceiling else 'at least'} {' or '.join(targets)}"
        lines.append([row.label, wanted, *(_cell(row, subject, samples) for subject, samples in results)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(row: Row, subject: Subject, samples: Samples) -> str:
    if row.denominator not in samples:
        return "not measured"
    low, median, high = np.percentile(row.ratios(samples), [25, 50, 75])
    target = row.target or subject.step_target
    is_met = median <= target if row.is_ceiling else median >= target
    digits, places = 2 if median < 3 else 1, 2 if row.unit == "s" else 0
    first, second = (np.median(samples[name]) * _UNITS[row.unit] for name in (row.numerator, row.denominator))
    ratio = f"**{median:.{digits}f}** ({low:.{digits}f} to {high:.{digits}f}){'' if is_met else ' MISSED'}"
    return f"{ratio}; {first:,.{places}f} / {second:,.{places}f} {row.unit}"


def draw_chart(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    shown = {"One action": 0, "Batch of 32": 4, "Start to first action": 7, "Peak memory": 9}
    figure = Figure(figsize=(7.5, 3), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(results)
    for index, (subject, samples) in enumerate(results):
        medians = [np.median(ROWS[row].ratios(samples)) for row in shown.values()]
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
