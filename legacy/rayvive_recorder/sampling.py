"""Letting Ray's own sampler play, so that all it does between environment and network is recorded."""

import itertools
import sys
from contextlib import ExitStack, suppress
from typing import Any, Callable, Dict
from unittest import mock

from ray.rllib.utils.filter import RunningStat

from rayvive_recorder import greedy
from rayvive_recorder.games import Enough, Game

# The first of these that a policy returns.
_LOGITS = ("q_values", greedy.LOGITS, "behaviour_logits")
# Each returns {policy id: (actions, next state, further outputs)}, for a batch of one.
_EVALUATORS = ("_do_policy_eval", "_do_policy_eval_w_trajectory_view_api")


def play(worker: Any, games: Dict[str, Game]) -> None:
    holders = [
        sys.modules.get("ray.rllib.evaluation.sampler"),
        getattr(sys.modules.get("ray.rllib.evaluation.env_runner_v2"), "EnvRunnerV2", None),
    ]
    with ExitStack() as stack, suppress(Enough):
        stack.enter_context(_filters_held_still())
        for holder, name in itertools.product(holders, _EVALUATORS):
            if hasattr(holder, name):
                stack.enter_context(mock.patch.object(holder, name, _tapped(getattr(holder, name), games)))
        for policy_id in games:
            policy = worker.policy_map[policy_id]
            greedy.stop_exploring(policy)
            policy.postprocess_trajectory = lambda batch, *args, **kwargs: batch  # only training reads it
        while True:
            worker.sample()


def _tapped(evaluate: Callable[..., Any], games: Dict[str, Game]) -> Callable[..., Any]:
    def evaluate_and_note(*args: Any, **kwargs: Any) -> Any:
        results = evaluate(*args, **kwargs)
        for policy_id, (actions, state, extra) in results.items():
            logits = next((extra[key][0] for key in _LOGITS if extra.get(key) is not None), None)
            value = extra["vf_preds"][0] if "vf_preds" in extra else None
            games[policy_id].note(actions, logits, value, [part[0] for part in state])
        return results

    return evaluate_and_note


def play_evolution(trainer: Any, games: Dict[str, Game]) -> None:
    """ES and ARS have no sampler: their rollouts hand the policy's action straight to the environment."""
    (game,) = games.values()
    with _filters_held_still():
        while not game.is_over:
            action, logits = greedy.evolution_step(trainer, game.obs)
            game.note(action, logits)
            game.step(action)


def _filters_held_still() -> Any:
    return mock.patch.object(RunningStat, "push", lambda self, observation: None)
