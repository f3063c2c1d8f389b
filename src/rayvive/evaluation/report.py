"""The episodes that have finished, and what they say of the mean return."""

from __future__ import annotations

import functools
import json
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rayvive.errors import printable

FORMAT = "rayvive evaluation"
CONFIDENCE = 0.95
RULE = "─"


@dataclass(frozen=True)
class EpisodeResult:
    """One finished episode.

    Attributes:
        index: Its number, from 0.
        seed: The seed of its environment.
        total: The sum of the agents' returns, as RLlib's `episode_reward` was.
        returns: Each agent's return.
        steps: The number of the environment's steps.
        hit_step_limit: Whether `max_steps` cut it short.
        policies: The policy that played each agent. It is empty if there is only one policy.
    """

    index: int
    seed: int
    total: float
    returns: dict[str, float]
    steps: int
    hit_step_limit: bool
    policies: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Estimate:
    """Statistics of a sample. `interval` is Student's, for the mean; it and `stdev` need two values."""

    mean: float
    interval: tuple[float, float] | None
    stdev: float | None
    min: float
    max: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Estimate:
        """Compute the statistics of one or more values."""
        mean = statistics.fmean(values)
        if len(values) < 2:
            return cls(mean, None, None, mean, mean)
        stdev = statistics.stdev(values)
        margin = student_quantile(len(values) - 1) * stdev / len(values) ** 0.5
        return cls(mean, (mean - margin, mean + margin), stdev, min(values), max(values))


@functools.lru_cache(maxsize=256)
def student_quantile(degrees: int) -> float:
    """Return the two-sided critical value of Student's t, without SciPy."""
    # With t = sqrt(n) tan(a), the density is cos(a)^(n-1).
    edges = np.linspace(0, min(np.pi / 2, 40 / degrees**0.5), 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return round(float(degrees**0.5 * np.tan(np.interp(CONFIDENCE * mass[-1], mass, edges[1:]))), 5)


@dataclass(repr=False)
class Report:
    """The result of `evaluate`. It holds no time and no machine's name, so one seed gives one report.

    Attributes:
        env: The environment that was played.
        seed: The evaluation's seed.
        explore: Whether actions were sampled.
        episodes_asked: How many episodes were to be played.
        setup: What else shaped the game, where it applies: `rules_of`, `env_config_keys`, `horizon`,
            `soft_horizon` and `max_steps`. The settings' values may be private, and are left out.
        finished: The results so far, by index.
    """

    env: str
    seed: int
    explore: bool
    episodes_asked: int
    setup: dict[str, Any] = field(default_factory=dict)
    finished: dict[int, EpisodeResult] = field(default_factory=dict)

    @property
    def episodes(self) -> list[EpisodeResult]:
        """The finished episodes, in order."""
        return [self.finished[index] for index in sorted(self.finished)]

    @property
    def is_complete(self) -> bool:
        """Whether every episode has finished."""
        return len(self.finished) == self.episodes_asked

    def total(self) -> Estimate:
        """Return the statistics of the episodes' returns."""
        return Estimate.of([episode.total for episode in self.episodes])

    def length(self) -> Estimate:
        """Return the statistics of the episodes' steps."""
        return Estimate.of([float(episode.steps) for episode in self.episodes])

    def by_agent(self) -> dict[str, Estimate]:
        """Return each agent's statistics over the episodes that it took part in, if there are several."""
        returns = defaultdict(list)
        for episode in self.episodes:
            for agent, value in episode.returns.items():
                returns[agent].append(value)
        return {agent: Estimate.of(returns[agent]) for agent in sorted(returns) if len(returns) > 1}

    def to_json(self) -> str:
        """Return the report as the text that `--json` prints."""
        form = {
            "format": FORMAT,
            "format_version": 1,
            "env": self.env,
            **self.setup,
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

    def __repr__(self) -> str:
        """Return the table that the command prints, which a notebook shows too."""
        count = len(self.finished) if self.is_complete else f"{len(self.finished)} of {self.episodes_asked}"
        noun = "episode" if self.episodes_asked == 1 else "episodes"
        how = "sampled" if self.explore else "greedy"
        lines = [f"{self.env}: {count} {noun}, {how} actions, seed {self.seed}"]
        if details := list(self._details()):
            lines.append(f"({'; '.join(details)})")
        if self.finished:
            played = defaultdict(set)
            for episode in self.finished.values():
                for agent, policy_id in episode.policies.items():
                    played[agent].add(policy_id)
            names = {agent: f" ({', '.join(sorted(ids))})" for agent, ids in played.items() if ids != {agent}}
            agents = [(f"  {agent}{names.get(agent, '')}", row) for agent, row in self.by_agent().items()]
            label = "return" if agents else "return" + "".join(names.values())
            lines += _table([(label, self.total()), *agents, ("steps", self.length())])
        return "\n".join(map(printable, lines))

    def _details(self) -> Iterator[str]:
        if "rules_of" in self.setup:
            yield f"with the rules of {self.setup['rules_of']}"
        if "env_config_keys" in self.setup:
            yield f"settings: {', '.join(self.setup['env_config_keys'])}"
        if "horizon" in self.setup:
            yield f"{'soft ' * ('soft_horizon' in self.setup)}horizon {self.setup['horizon']}"
        if cut := sum(episode.hit_step_limit for episode in self.finished.values()):
            yield f"{cut} cut short at {self.setup['max_steps']} steps"


def _table(rows: Sequence[tuple[str, Estimate]]) -> list[str]:
    cells = [["", "mean", f"{CONFIDENCE:.0%} interval", "s.d.", "min", "max"]]
    for label, row in rows:
        interval = "-" if row.interval is None else "{:.5g} to {:.5g}".format(*row.interval)
        stdev = "-" if row.stdev is None else f"{row.stdev:.3g}"
        cells.append([label, f"{row.mean:.5g}", interval, stdev, f"{row.min:.5g}", f"{row.max:.5g}"])
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    head, *body = (
        " " + "   ".join([label.ljust(first), *map(str.rjust, rest, widths)]) for label, *rest in cells
    )
    return [head, RULE * (len(head) + 1), *body]


def _episode_form(episode: EpisodeResult) -> dict[str, Any]:
    return {
        "index": episode.index,
        "seed": episode.seed,
        "return": episode.total,
        "return_by_agent": episode.returns,
        **({"policy_by_agent": episode.policies} if episode.policies else {}),
        "steps": episode.steps,
        "hit_step_limit": episode.hit_step_limit,
    }
