"""Make an old policy act greedily and show its logits, where its release has no switch for that.

That is every policy before Ray 0.8.2, and ES and ARS at any time. Only the final draw is replaced.
Noisy layers have no switch in any release: their draw is replaced by zero.
"""

import importlib
import sys
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Dict, Iterator, List, Tuple
from unittest import mock

from rayvive_recorder import release

LOGITS = "action_dist_inputs"
_FIRST_WITH_A_SWITCH = (0, 8, 2)

_logits_behind: Dict[Any, Any] = {}  # by the TensorFlow operation that picks the action


@contextmanager
def distributions(framework: str, is_evolution: bool) -> Iterator[None]:
    """Policies that are built and run inside this block take the mode, not a sample."""
    patches = [(cls, method, lambda self, draw: 0 * draw) for cls, method in _noise_methods()]
    if is_evolution or release.version() < _FIRST_WITH_A_SWITCH:
        patches += _torch_patches() if framework == "torch" else _tf_patches()
    with ExitStack() as stack:
        for cls, method, replacement in patches:
            stack.enter_context(mock.patch.object(cls, method, replacement))
        yield


def _noise_methods() -> List[Tuple[type, str]]:
    home = "algorithms" if release.version() >= (2, 0) else "agents"
    with suppress(ImportError):  # later releases import it only once a policy is built, and the last lack it
        importlib.import_module(f"ray.rllib.{home}.dqn")
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("ray.rllib")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    return [(cls, name) for cls in classes for name in ("f_epsilon", "_f_epsilon") if name in vars(cls)]


def _torch_patches() -> List[Tuple[type, str, Any]]:
    from ray.rllib.models.torch import torch_action_dist as kinds

    return [
        (kinds.TorchCategorical, "sample", lambda self: self.dist.logits.argmax(-1)),
        (kinds.TorchDiagGaussian, "sample", lambda self: self.dist.mean),
    ]


def _tf_patches() -> List[Tuple[type, str, Any]]:
    import tensorflow as tf

    try:
        from ray.rllib.models.tf import tf_action_dist as kinds
    except ImportError:
        from ray.rllib.models import action_dist as kinds

    def noting(pick: Any) -> Any:
        def build(self: Any) -> Any:
            action = pick(self)
            if not tf.executing_eagerly():
                _logits_behind[action.op] = self.inputs
            return action

        return build

    picks = {
        kinds.Categorical: lambda self: tf.argmax(self.inputs, axis=1),
        kinds.DiagGaussian: lambda self: tf.identity(self.mean),
        kinds.Deterministic: lambda self: tf.identity(self.inputs),
    }
    method = "_build_sample_op" if hasattr(kinds.Categorical, "_build_sample_op") else "sample"
    return [(cls, method, noting(pick)) for cls, pick in picks.items()]


def _logits_tensor(sampler: Any) -> Any:
    import tensorflow as tf

    def sources(action: Any) -> List[Any]:
        if isinstance(action, (tuple, list, dict)):
            return [logits for member in tf.nest.flatten(action) for logits in sources(member)]
        if action.op in _logits_behind:
            return [_logits_behind[action.op]]
        return sources(list(action.op.inputs)) if action.op.type in ("Pack", "Cast", "Reshape") else []

    parts = sources(sampler)
    return tf.concat(parts, axis=1) if parts else None


def stop_exploring(policy: Any) -> None:
    # Building leaves this set, and Ray would then subtract parameter noise that the restore has replaced.
    if getattr(getattr(policy, "exploration", None), "weights_are_currently_noisy", False):
        policy.exploration.weights_are_currently_noisy = False
    if release.version() >= _FIRST_WITH_A_SWITCH:
        return
    if hasattr(policy, "add_parameter_noise"):
        policy.add_parameter_noise = lambda: None
    if hasattr(policy, "set_epsilon"):
        policy.set_epsilon(0.0)
    if hasattr(policy, "set_pure_exploration_phase"):
        policy.set_pure_exploration_phase(False)
    if hasattr(getattr(policy, "stochastic", None), "load"):  # SAC keeps the switch in a variable
        policy.stochastic.load(False, policy.get_session())
    logits = _logits_tensor(policy._sampler) if hasattr(policy, "_sampler") else None
    if logits is not None:
        fetches = policy.extra_compute_action_fetches
        policy.extra_compute_action_fetches = lambda: {**fetches(), LOGITS: logits}


def evolution_step(trainer: Any, obs: Any) -> Tuple[Any, Any]:
    """The action and the logits of an ES or ARS trainer."""
    policy, seen = trainer.policy, {}
    session = getattr(policy, "sess", None)

    def run(fetches: Any, feed_dict: Any) -> Any:
        result, seen[LOGITS] = session.run([fetches, _logits_tensor(policy.sampler)], feed_dict)
        return result

    with mock.patch.object(policy, "sess", mock.Mock(run=run)) if session else ExitStack():
        action = (getattr(trainer, "compute_single_action", None) or trainer.compute_action)(obs)
    logits = seen[LOGITS] if session else policy.model.last_output()
    return action, (logits.detach() if hasattr(logits, "detach") else logits)[0]
