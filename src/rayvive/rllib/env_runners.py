"""RLlib's runners, without the bookkeeping at each step that costs more than the step itself.

RLlib's checkpoints name the two runners by import path, so they never move.
"""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.utils import metrics as names
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

_TIMERS = {
    names.RLMODULE_INFERENCE_TIMER,
    names.ENV_STEP_TIMER,
    names.ENV_TO_MODULE_CONNECTOR,
    names.MODULE_TO_ENV_CONNECTOR,
}
_LENGTHS = {names.ENV_TO_MODULE_SUM_EPISODES_LENGTH_IN, names.ENV_TO_MODULE_SUM_EPISODES_LENGTH_OUT}
_COUNTS = {
    *(names.NUM_ENV_STEPS_SAMPLED, names.NUM_ENV_STEPS_SAMPLED_LIFETIME),
    *(names.NUM_AGENT_STEPS_SAMPLED, names.NUM_AGENT_STEPS_SAMPLED_LIFETIME),
    *(names.NUM_MODULE_STEPS_SAMPLED, names.NUM_MODULE_STEPS_SAMPLED_LIFETIME),
}
_UNTIMED = nullcontext()

Key = str | tuple[str, ...]


class _StepMetrics(MetricsLogger):  # type: ignore[misc]
    """Leaves out RLlib's timers of single steps, and adds its step counts up until they are read."""

    def __init__(self, earlier: MetricsLogger) -> None:
        super().__init__(stats_cls_lookup=earlier.stats_cls_lookup)
        self.stats = earlier.stats
        self._counts: dict[Key, float] = {}

    def log_time(self, key: Key, **options: Any) -> Any:
        return _UNTIMED if _name(key) in _TIMERS else super().log_time(key, **options)

    def log_value(self, key: Key, value: Any, **options: Any) -> None:
        name = _name(key)
        if name in _COUNTS and key in self._counts:
            self._counts[key] += value
        elif name not in _LENGTHS:
            super().log_value(key, value, **options)
            if name in _COUNTS:
                self._counts[key] = 0

    def peek(self, *args: Any, **kwargs: Any) -> Any:
        self.flush()
        return super().peek(*args, **kwargs)

    def flush(self) -> None:
        """Log what was added up. Each key's first value has already set how it is reduced."""
        while self._counts:
            super().log_value(*self._counts.popitem())


def _name(key: Key) -> str:
    return key if isinstance(key, str) else key[0]


class _Runner:
    metrics: Any

    def __init__(self, config: Any, **arguments: Any) -> None:
        super().__init__(config=config, **arguments)  # type: ignore[call-arg]
        self.metrics = _StepMetrics(self.metrics)
        # The multi-agent runner would convert every finished episode again at each later step.
        self._converts, self.episodes_to_numpy = config.episodes_to_numpy, False

    def sample(self, **arguments: Any) -> list[Any]:
        try:
            episodes: list[Any] = super().sample(**arguments)  # type: ignore[misc]
        finally:
            self.metrics.flush()
        return [episode.to_numpy() for episode in episodes] if self._converts else episodes


class SingleAgentRunner(_Runner, SingleAgentEnvRunner):  # type: ignore[misc]
    """The runner of a single-agent environment."""


class MultiAgentRunner(_Runner, MultiAgentEnvRunner):  # type: ignore[misc]
    """The runner of a multi-agent environment."""
