"""Make an old policy act greedily and show its logits, where its release has no switch for that.

That is every policy before Ray 0.8.2, and ES and ARS at any time. Only the final draw is replaced.
Noisy layers have no switch in any release: their draw is replaced by zero.
"""

import sys
from contextlib import ExitStack, contextmanager
from unittest import mock

LOGITS = "action_dist_inputs"

_logits_behind = {}  # by the TensorFlow operation that picks the action


def needs_help(case):
    return case.is_evolution or case.version < (0, 8, 2)


@contextmanager
def greedy_distributions(case):
    """Policies that are built and run inside this block take the mode, not a sample."""
    with ExitStack() as stack:
        if needs_help(case):
            patches = _torch_patches(case) if case.framework == "torch" else _tf_patches(case)
            for cls, method, replacement in patches:
                stack.enter_context(mock.patch.object(cls, method, replacement))
        if case.config.get("noisy"):
            for cls, method in _noise_methods():
                stack.enter_context(mock.patch.object(cls, method, lambda self, draw: 0 * draw))
        yield


def _noise_methods():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("ray.rllib")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    return [(cls, name) for cls in classes for name in ("f_epsilon", "_f_epsilon") if name in vars(cls)]


def _torch_patches(case):
    from ray.rllib.models.torch import torch_action_dist as distributions

    return [
        (distributions.TorchCategorical, "sample", lambda self: self.dist.logits.argmax(-1)),
        (distributions.TorchDiagGaussian, "sample", lambda self: self.dist.mean),
    ]


def _tf_patches(case):
    import tensorflow as tf

    try:
        from ray.rllib.models.tf import tf_action_dist as distributions
    except ImportError:
        from ray.rllib.models import action_dist as distributions

    def noting(pick):
        def build(self):
            action = pick(self)
            if not tf.executing_eagerly():
                _logits_behind[action.op] = self.inputs
            return action

        return build

    picks = {
        distributions.Categorical: lambda self: tf.argmax(self.inputs, axis=1),
        distributions.DiagGaussian: lambda self: tf.identity(self.mean),
        distributions.Deterministic: lambda self: tf.identity(self.inputs),
    }
    return [(cls, "_build_sample_op", noting(pick)) for cls, pick in picks.items()]


def _logits_tensor(sampler):
    import tensorflow as tf

    def sources(action):
        if isinstance(action, (tuple, list, dict)):
            return [logits for member in tf.nest.flatten(action) for logits in sources(member)]
        if action.op in _logits_behind:
            return [_logits_behind[action.op]]
        return sources(list(action.op.inputs)) if action.op.type in ("Pack", "Cast", "Reshape") else []

    parts = sources(sampler)
    return tf.concat(parts, axis=1) if parts else None


def stop_exploring(policy):
    """For a policy of Ray 0.7 to 0.8.1."""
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


def evolution_step(trainer, obs):
    """The action and the logits of an ES or ARS trainer, with its filter held still."""
    policy, seen = trainer.policy, {}
    observation_filter, session = policy.observation_filter, getattr(policy, "sess", None)

    def run(fetches, feed_dict):
        result, seen[LOGITS] = session.run([fetches, _logits_tensor(policy.sampler)], feed_dict)
        return result

    with ExitStack() as stack:
        still = lambda x, update=False: observation_filter(x, update=False)  # noqa: E731
        stack.enter_context(mock.patch.object(policy, "observation_filter", still))
        if session:
            stack.enter_context(mock.patch.object(policy, "sess", mock.Mock(run=run)))
        action = (getattr(trainer, "compute_single_action", None) or trainer.compute_action)(obs)
    logits = seen[LOGITS] if session else policy.model.last_output()
    return action, {LOGITS: (logits.detach() if hasattr(logits, "detach") else logits)[0]}
