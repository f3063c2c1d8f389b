"""The changes to Ray. Each takes the module that it changes, once that has been imported."""

import functools
from types import ModuleType
from typing import Any

from rayvive_legacy.names import UnmatchedVariables, rename


def map_names(tf_utils: ModuleType) -> None:
    """Ray skips a weight whose name it does not know, and reports success."""
    set_weights = tf_utils.TensorFlowVariables.set_weights

    @functools.wraps(set_weights)
    def set_renamed_weights(self: Any, new_weights: Any) -> None:
        # Setting some of the variables is part of this method's contract.
        set_weights(self, rename(new_weights, self.variables, complete=False))

    tf_utils.TensorFlowVariables.set_weights = set_renamed_weights


def restore_completely(tf_policy: ModuleType) -> None:
    """A restore must leave no variable random."""
    set_state = tf_policy.TFPolicy.set_state

    @functools.wraps(set_state)
    def set_complete_state(self: Any, state: Any) -> None:
        # A subclass that saves its weights in a form of its own is left to read them.
        if type(self).set_weights is tf_policy.TFPolicy.set_weights:
            state = named_weights(self, state)
        set_state(self, state)

    tf_policy.TFPolicy.set_state = set_complete_state


def named_weights(policy: Any, weights: Any) -> Any:
    """All of a graph-mode policy's weights, under its own names."""
    if not isinstance(weights, list):
        return rename(weights, policy._variables.variables, complete=True)
    # Saved by a script that ran eagerly, if only because it imported TensorFlow first.
    variables = policy.model.variables()
    if [tuple(variable.shape.as_list()) for variable in variables] != [weight.shape for weight in weights]:
        raise UnmatchedVariables(
            f"The {len(weights)} unnamed weights do not have the shapes of this network's {len(variables)} "
            "variables, so none was set. Check that the model and its config are the agent's."
        )
    return {variable.op.name: weight for variable, weight in zip(variables, weights)}


def use_graph_mode(framework: ModuleType) -> None:
    """RLlib turns TensorFlow 2's behaviour off only if it is the first to import TensorFlow."""
    if framework.tf is not None and framework.tf.executing_eagerly():
        framework.tf.disable_v2_behavior()
