"""Matching a checkpoint's variable names to those that a later TensorFlow gives the same network."""

import re
from collections import defaultdict
from typing import Any, Collection, Dict, Iterable, List, Mapping

# Scopes that depend on the Keras version: 2.0's `lstm/kernel` is `lstm/lstm_cell_1/kernel` on 2.10, and
# a layer in a Sequential has that model's name before its own on one version but not on the other.
_UNSTABLE_SCOPE = re.compile(r"(?<![^/])(\w+_cell|sequential)(_\d+)?/")
# From Ray 1.5, a remote worker adds its number to the scope of each policy.
_WORKER = re.compile(r"_wk\d+(?=/)")
_SHOWN = 8


class UnmatchedVariables(ValueError):
    """Some weights would have been dropped, or some variables left random."""


def rename(weights: Mapping[str, Any], variables: Iterable[str], **options: bool) -> Dict[str, Any]:
    """Return `weights` under the names in `variables`. The options are those of `match`."""
    return {name: weights[saved] for name, saved in match(weights, variables, **options).items()}


def match(
    weights: Collection[str], variables: Iterable[str], *, complete: bool, any_policy: bool = False
) -> Dict[str, str]:
    """Return the name of the weight for each variable that has one.

    With `complete`, every variable must get one. With `any_policy`, the weights may be another policy's.
    """
    variables = list(variables)
    renamed = {name: name for name in variables if name in weights}
    spare_weights = _by_stable_name((name for name in weights if name not in renamed), any_policy)
    spare_variables = _by_stable_name((name for name in variables if name not in renamed), any_policy)

    unused = []
    for stable_name, names in spare_weights.items():
        targets = spare_variables[stable_name]
        if len(names) == len(targets) == 1:
            renamed[targets[0]] = names[0]
        else:
            unused += names
    unset = [name for name in variables if name not in renamed]
    if unused or (complete and unset):
        raise UnmatchedVariables(
            "The weights do not fit this network, so none was set.\n"
            f"Weights with no variable: {_listed(unused)}\n"
            f"Variables with no weight: {_listed(unset)}\n"
            "Check that the model, its config and the policy ids are those that the agent was trained with."
        )
    return renamed


def _by_stable_name(names: Iterable[str], any_policy: bool) -> Dict[str, List[str]]:
    groups: Dict[str, List[str]] = defaultdict(list)
    for name in names:
        # The first scope is the policy's id, whatever it looks like.
        policy, slash, rest = _WORKER.sub("", name).partition("/")
        if any_policy and rest:  # an optimizer's variables repeat the id
            policy, rest = "", "/".join(scope for scope in rest.split("/") if scope != policy)
        groups[policy + slash + _UNSTABLE_SCOPE.sub("", rest)].append(name)
    return groups


def _listed(names: List[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(names[:_SHOWN]) + more or "none"
