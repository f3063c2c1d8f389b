"""The policy-gradient algorithms in Ray 0.7, which saved what the loss read, in order of creation."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from rayvive.networks import custom
from rayvive.networks.catalog import build_model
from rayvive.networks.context import Context
from rayvive.networks.model_v1 import VALUE_SCOPE
from rayvive.networks.settings import Settings

_DEFAULT_ENTROPY_COEFF = {"PPO": 0.0, "IMPALA": 0.01}
_DEFAULT_KL_COEFF = {"PPO": 0.2, "APPO": 1.0}
_MOST_KL_INCREASES = 2000


def declare_the_rest(context: Context, settings: Settings, logits_size: int) -> None:
    """Put what else the vector holds among the weights of the model, which is already written."""
    weights, algorithm = context.weights, context.algorithm
    value_branch = [name for name in weights.declared() if VALUE_SCOPE in name]
    if algorithm == "APPO" and context.release.appo_has_target and context.config.flag("vtrace"):
        if value_branch or custom.model_name(settings):
            raise context.refuse("APPO with V-trace on a ModelV1, in the flat vector of Ray 0.7")
        _declare_target_logits(context, settings, logits_size)
    for name, is_possible in _coefficients(context).items():
        weights.unused(name, is_possible=is_possible)
    if algorithm in context.release.coefficients_precede_value.split():
        weights.arrange(value_branch)


def holds_value_function(context: Context) -> bool:
    return context.algorithm != "PPO" or context.config.flag("use_gae", True)


def _declare_target_logits(context: Context, settings: Settings, logits_size: int) -> None:
    known = set(context.weights.declared())
    build_model(context, settings, logits_size, name="target_func")
    for name in context.weights.declared():
        if name not in known and "value" not in name:
            context.weights.keep(re.escape(name))


def _coefficients(context: Context) -> dict[str, Callable[[float], bool] | None]:
    """Each with a test of its value: releases differ in where these lie, and no file tells the release."""
    algorithm, release, config = context.algorithm, context.release, context.config
    found: dict[str, Callable[[float], bool] | None] = {}
    if algorithm == "PPO" or (algorithm == "APPO" and release.appo_has_target and config.flag("use_kl_loss")):
        found["kl_coeff"] = partial(_is_adapted_from, config.number("kl_coeff", _DEFAULT_KL_COEFF[algorithm]))
    if algorithm in _DEFAULT_ENTROPY_COEFF and release.entropy_is_a_variable:
        initial = config.number("entropy_coeff", _DEFAULT_ENTROPY_COEFF[algorithm])
        is_constant = config.get("entropy_coeff_schedule") is None
        found["entropy_coeff"] = (
            (lambda saved: abs(saved - initial) <= 1e-6 * abs(initial)) if is_constant else None
        )
    if algorithm == "MARWIL":  # it starts at 100, and each update moves it by a millionth of the way
        found["moving_average_of_advantage_norm"] = lambda saved: saved > 1
    return found


def _is_adapted_from(initial: float, saved: float) -> bool:
    """Each iteration left the KL coefficient alone, halved it or multiplied it by 1.5."""
    if initial <= 0 or not 1e-36 < saved < np.inf:
        return saved == initial or saved >= 0
    halvings = np.log2(initial) - np.log2(saved) + np.arange(_MOST_KL_INCREASES) * np.log2(1.5)
    return bool(((np.abs(halvings - np.rint(halvings)) < 2e-7) & (halvings > -0.5)).any())
