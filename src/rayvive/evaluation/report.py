"""The episodes that have finished, and what they say of the mean return."""

from __future__ import annotations

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rayvive.evaluation.play import EpisodeResult

FORMAT = "rayvive evaluation"
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """`interval` is Student's, for the mean. It and `stdev` need two episodes."""

    mean: float
    interval: tuple[float, float] | None
    stdev: float | None
    min: float
    max: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Estimate:
        mean = statistics.fmean(values)
        if len(values) < 2:
            return cls(mean, None, None, mean, mean)
        stdev = statistics.stdev(values)
        margin = student_quantile(len(values) - 1) * stdev / len(values) ** 0.5
        return cls(mean, (mean - margin, mean + margin), stdev, min(values), max(values))


def student_quantile(degrees: int) -> float:
    """The two-sided critical value, without SciPy: with t = sqrt(n) tan(a), the density is cos(a)^(n-1)."""
    edges = np.linspace(0, min(np.pi / 2, 40 / degrees**0.5), 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return round(float(degrees**0.5 * np.tan(np.interp(CONFIDENCE * mass[-1], mass, edges[1:]))), 5)


@dataclass
class Report:
    """Holds no time and no machine's name, so that one seed gives one report."""

    env: str
    seed: int
    explore: bool
    episodes_asked: int
    finished: dict[int, EpisodeResult] = field(default_factory=dict)

    @property
    def episodes(self) -> list[EpisodeResult]:
        return [self.finished[index] for index in sorted(self.finished)]

    @property
    def is_complete(self) -> bool:
        return len(self.finished) == self.episodes_asked

    def total(self) -> Estimate:
        return Estimate.of([episode.total for episode in self.episodes])

    def length(self) -> Estimate:
        return Estimate.of([float(episode.steps) for episode in self.episodes])

    def by_agent(self) -> dict[str, Estimate]:
        """Each over the episodes that the agent took part in; empty where there is only one agent."""
        episodes = self.episodes
        agents = sorted({agent for episode in episodes for agent in episode.returns})
        if len(agents) < 2:
            return {}
        return {a: Estimate.of([e.returns[a] for e in episodes if a in e.returns]) for a in agents}

    def to_json(self) -> str:
        form = {
            "format": FORMAT,
            "format_version": 1,
            "env": self.env,
            "seed": self.seed,
            "explore": self.explore,
            "episodes_asked": self.episodes_asked,
            "complete": self.is_complete,
            "confidence": CONFIDENCE,
            "return": vars(self.total()),
            "steps": vars(self.length()),
            "return_by_agent": {agent: vars(estimate) for agent, estimate in self.by_agent().items()},
            "episodes": [_episode_form(episode) for episode in self.episodes],
        }
        return json.dumps(form, indent=2) + "\n"


def _episode_form(episode: EpisodeResult) -> dict[str, Any]:
    return {
        "index": episode.index,
        "seed": episode.seed,
        "return": episode.total,
        "return_by_agent": episode.returns,
        "steps": episode.steps,
        "hit_step_limit": episode.hit_step_limit,
    }
