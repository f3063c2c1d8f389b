"""A row of the table of docs/performance.md, and timing by turns."""

from __future__ import annotations

import timeit
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

Call = Callable[[], Any]

HEADER = "| Interface | Ratio | Inputs | Small | Median | Large | Worst | Target |\n" + "|---" * 8 + "|"
_SCALES = {"s": ((1e-3, "µs", 1e6), (1, "ms", 1e3), (1e9, "s", 1)), "bytes": ((1e15, "MiB", 2**-20),)}


class Figure(NamedTuple):
    """`own` is rayvive's side of the ratio, in the row's unit."""

    ratio: float
    own: float


@dataclass(frozen=True)
class Row:
    """`figures` go from the smallest input to the largest.

    A ratio that "is_gain" is a peer's cost over ours, and `target` is the least that it should be. Any other
    is our cost over a floor's, and `target` is the most.
    """

    interface: str
    ratio: str
    inputs: str
    figures: Sequence[Figure]
    target: float | None = None
    is_gain: bool = False
    unit: str = "s"

    def __str__(self) -> str:
        count, ratios = len(self.figures), [figure.ratio for figure in self.figures]
        tenth, worst = max(1, count // 10), min(ratios) if self.is_gain else max(ratios)
        cells = [
            self._cell(self.figures[:tenth]),
            self._cell(self.figures) if count > 2 else "",
            self._cell(self.figures[-tenth:]) if count > 1 else "",
            _number(worst) if count > 3 else "",
            self._target(ratios),
        ]
        return f"| {' | '.join([self.interface, self.ratio, self.inputs, *cells])} |"

    def _cell(self, figures: Sequence[Figure]) -> str:
        ratio, own = (median(column) for column in zip(*figures, strict=True))
        scales = _SCALES.get(self.unit, ((float("inf"), self.unit, 1),))
        unit, factor = next((unit, factor) for limit, unit, factor in scales if own < limit)
        return f"**{_number(ratio)}** ({_number(own * factor, 1)} {unit})"

    def _target(self, ratios: list[float]) -> str:
        if self.target is None:
            return ""
        misses = sum(ratio < self.target if self.is_gain else ratio > self.target for ratio in ratios)
        return f"{'≥' if self.is_gain else '≤'} {self.target:g}" + f", missed by {misses}" * bool(misses)


def _number(value: float, most_places: int = 2) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 3 else most_places}f}"


def show(rows: Iterable[Row]) -> None:
    for row in rows:
        print(row, flush=True)


def fastest(calls: dict[str, Call], number: int = 1, rounds: int = 5) -> dict[str, float]:
    """Return the seconds of each call in the best of some rounds, after one round to warm up."""
    times = [
        {name: timeit.timeit(call, number=number) for name, call in calls.items()} for _ in range(rounds + 1)
    ]
    return {name: min(each[name] for each in times[1:]) / number for name in calls}


def over(call: Call, floor: Call, rounds: int = 3) -> Figure:
    seconds = fastest({"call": call, "floor": floor}, rounds=rounds)
    return Figure(seconds["call"] / seconds["floor"], seconds["call"])
