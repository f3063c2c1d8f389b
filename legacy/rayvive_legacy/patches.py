"""The changes to Ray. Each takes the module that it changes, once that has been imported."""

import copyreg
import functools
import importlib
import resource
import sys
from types import ModuleType
from typing import Any, Dict, List

from rayvive_legacy.names import UnmatchedVariables, match, rename

_OPTIMIZER = "_optimizer_variables"
_MOST_OPEN_FILES = 65536


def map_names(tf_utils: ModuleType) -> None:
    """Ray skips a weight whose name it does not know, and reports success."""
    if (
        "TensorFlowVariables" not in vars(tf_utils)
        or tf_utils.TensorFlowVariables.__module__ != tf_utils.__name__
    ):
        return
    set_weights = tf_utils.TensorFlowVariables.set_weights

    @functools.wraps(set_weights)
    def set_renamed_weights(self: Any, new_weights: Any) -> None:
        # Setting some of the variables is part of this method's contract.
        set_weights(
            self, rename(new_weights, self.variables, complete=False, any_policy=_crosses_policies(self))
        )

    tf_utils.TensorFlowVariables.set_weights = set_renamed_weights


def _crosses_policies(variables: Any) -> bool:
    """Ray 2 lets one policy take another's weights, which it assigns to the most similar names."""
    return hasattr(variables, "_assign_weights")


def restore_completely(tf_policy: ModuleType) -> None:
    """A restore must leave no variable random, and a later save keeps the names that were restored.

    The stack that wrote the first checkpoint would skip a weight under this TensorFlow's name for it.
    """
    policy_class = tf_policy.TFPolicy
    get_state, set_state = policy_class.get_state, policy_class.set_state

    @functools.wraps(set_state)
    def set_complete_state(self: Any, state: Any) -> None:
        # A subclass with a form of its own is left to read it, and Ray checks the size of a flat vector.
        if type(self).set_weights is policy_class.set_weights and isinstance(state, (dict, list)):
            state = named_weights(self, state) if isinstance(state, list) else state
            self._restored_names = _restored_names(self, state)
        set_state(self, state)

    @functools.wraps(get_state)
    def get_state_as_restored(self: Any) -> Any:
        return _with_keys(get_state(self), getattr(self, "_restored_names", {}))

    policy_class.get_state, policy_class.set_state = get_state_as_restored, set_complete_state


def _restored_names(policy: Any, state: Dict[str, Any]) -> Dict[str, str]:
    """The optimizer's variables are in the state from Ray 0.8.6, and the weights have a key from 1.5."""
    weights = [name for name in state.get("weights", state) if name != _OPTIMIZER]
    any_policy = _crosses_policies(policy._variables)
    names = match(weights, policy._variables.variables, complete=True, any_policy=any_policy)
    if state.get(_OPTIMIZER):
        variables = policy._optimizer_variables.variables
        names.update(match(state[_OPTIMIZER], variables, complete=False, any_policy=any_policy))
    # Weights that were copied from another policy are saved as this one's.
    return {name: saved for name, saved in names.items() if name.split("/")[0] == saved.split("/")[0]}


def _with_keys(state: Any, names: Dict[str, str]) -> Any:
    if not (names and isinstance(state, dict)):
        return state
    return type(state)((names.get(key, key), _with_keys(value, names)) for key, value in state.items())


def named_weights(policy: Any, weights: List[Any]) -> Dict[str, Any]:
    """These were saved by a script that ran eagerly, if only because it imported TensorFlow first."""
    variables = policy.model.variables()
    if [tuple(variable.shape.as_list()) for variable in variables] != [weight.shape for weight in weights]:
        raise UnmatchedVariables(
            f"The {len(weights)} unnamed weights do not have the shapes of this network's {len(variables)} "
            "variables, so none was set. Check that the model and its config are the agent's."
        )
    return {variable.op.name: weight for variable, weight in zip(variables, weights)}


def use_graph_mode(framework: ModuleType) -> None:
    """RLlib turns TensorFlow 2's behaviour off only if it is the first to import TensorFlow.

    From Ray 0.8.7 running eagerly is a choice, which stays the script's.
    """
    tf = getattr(framework, "tf", None)
    if sys.modules["ray"].__version__ < "0.8.7" and tf and tf.executing_eagerly():
        tf.compat.v1.disable_v2_behavior()


def limit_open_files(ray: ModuleType) -> None:
    """Ray asks Redis for as many clients as there may be open files. Docker allows more than Redis takes."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if _MOST_OPEN_FILES < soft != resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_NOFILE, (_MOST_OPEN_FILES, hard))


def pickle_lazy_modules(rllib: ModuleType) -> None:
    """On TensorFlow 2.0, a model that is defined in the script itself could not be sent to Ray."""
    lazy_module = getattr(sys.modules.get("tensorflow"), "_LazyLoader", None)
    if lazy_module:
        copyreg.pickle(lazy_module, lambda module: (importlib.import_module, (module.__name__,)))
