"""Checks on the trainer and policy classes that a script derives from RLlib's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from rayvive.compat.unsupported import reject_arguments, unavailable

# The arguments of `with_updates` that only training read.
_TRAINING_HOOKS = """
    _after_loss_init after_init after_optimizer_step after_train_result allow_unknown_configs
    allow_unknown_subkeys apply_gradients_fn before_evaluate_fn before_init before_loss_init before_train_step
    collect_metrics_fn compute_gradients_fn execution_plan extra_grad_process_fn extra_learn_fetches_fn
    get_batch_divisibility_req get_initial_state grad_stats_fn gradients_fn loss_fn make_policy_optimizer
    optimizer_fn override_all_subkeys_if_type_changes postprocess_fn stats_fn validate_env validate_spaces
"""
# Ray called these to build a network or to choose an action. The shim builds from the config alone.
_NETWORK_METHODS = (
    "action_distribution_fn",
    "action_sampler_fn",
    "make_model",
    "make_model_and_action_dist",
    "make_rl_module",
)
ACTING_METHODS = (
    "compute_action",
    "compute_actions",
    "compute_actions_from_input_dict",
    "compute_single_action",
)


def updated(cls: type, name: str | None, members: Mapping[str, Any], changes: Mapping[str, Any]) -> type:
    """The subclass that `with_updates` made.

    Args:
        cls: The trainer's or the policy's class.
        name: That of the subclass.
        members: What the caller has made of the arguments that it honours.
        changes: The other arguments. Any that would change how the agent acts is refused.
    """
    what = f"{cls.__name__}.with_updates()"
    reject_arguments(what, changes, harmless=[*_TRAINING_HOOKS.split(), "mixins"])
    mixins = [mixin for mixin in changes.get("mixins") or () if isinstance(mixin, type)]
    _reject_methods(
        what, (base for mixin in mixins for base in mixin.__mro__), (*_NETWORK_METHODS, *ACTING_METHODS)
    )
    return type(name or cls.__name__, (cls,), dict(members))


def check_policy_class(cls: type, base: type) -> None:
    """Refuse a subclass of `base` that builds its network or draws its actions in its own way."""
    _reject_methods(cls.__name__, cls.__mro__[: cls.__mro__.index(base)], _NETWORK_METHODS)


def _reject_methods(what: str, classes: Iterable[type], names: Iterable[str]) -> None:
    if found := [f"{cls.__name__}.{name}" for cls in classes for name in names if name in vars(cls)]:
        raise unavailable(what, f"{', '.join(found)} changes how actions are computed.")
