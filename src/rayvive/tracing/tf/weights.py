"""Match the saved weights with a build's variables, and load them strictly.

Names have drifted since the checkpoint was written: Keras now adds scopes for cells and containers, and the
numbers that it gives unnamed layers depend on what else the old graph held, such as another policy.
"""

from __future__ import annotations

import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import tensorflow as tf

from rayvive.errors import RayviveWarning
from rayvive.graph.custom_model import ModelRequest
from rayvive.graph.model import VALUE
from rayvive.tracing.failures import VariableMismatch
from rayvive.tracing.tf.building import SCOPE, Build
from rayvive.tracing.tf.patches import layer_name
from rayvive.tracing.user_code import subclasses

Shapes = Mapping[str, tuple[int, ...]]

_CONTAINERS = re.compile(
    r"(lstm|gru|simple_rnn|conv_lstm)_cell|stacked_rnn_cells|sequential|functional|model|default_model|q_func|while"
)
_WEIGHTS = {"Variable", "kernel", "recurrent_kernel", "bias"}


@dataclass(frozen=True)
class _Name:
    """A parsed variable name. `parts` lacks containers and Keras's numbering, which is in `numbers`."""

    full: str
    local: str
    parts: tuple[str, ...]
    numbers: tuple[int, ...]


def match_names(ours: Shapes, saved: Shapes, policy_id: str, layer_kinds: Collection[str]) -> dict[str, str]:
    """Map each of our variable names to the saved one, where it has one.

    Names start with a policy scope.
    """
    our_names = [_parse(name, "", layer_kinds) for name in ours]
    saved_names = [_parse(name, policy_id, layer_kinds) for name in saved]
    saved_groups, matches = _grouped(saved_names), {}
    for parts, group in _grouped(our_names).items():
        candidates = saved_groups.get(parts, [])
        exact = {name.local: name.full for name in candidates}
        if all(name.local in exact for name in group):
            matches.update({name.full: exact[name.local] for name in group})
        elif len(candidates) >= len(group):  # any more are a target network's, or another head's
            matches.update({a.full: b.full for a, b in zip(group, candidates, strict=False)})
    # Last, names of which one has scopes that the other lacks, as when a layer is built at another moment.
    for name in _in_order(name for name in our_names if name.full not in matches):
        if name.parts in saved_groups:
            continue
        taken = set(matches.values())
        for other in _in_order(saved_names):
            is_free = other.full not in taken and saved[other.full] == ours[name.full]
            if is_free and _differ_only_in_scopes(name.parts, other.parts):
                matches[name.full] = other.full
                break
    return matches


def _parse(name: str, policy_id: str, layer_kinds: Collection[str]) -> _Name:
    has_id = policy_id and name.startswith(f"{policy_id}/")
    local = name.removeprefix(f"{policy_id}/") if has_id else name.partition("/")[2] or name
    parts, layer_numbers, container_numbers = [], [], []
    for part in local.split("/"):
        found = re.fullmatch(r"(.*?)(?:_(\d{1,9}))?", part)
        stem, number = found.groups() if found else (part, None)
        if _CONTAINERS.fullmatch(stem):
            container_numbers.append(int(number or 0))
        elif stem in layer_kinds or stem in _WEIGHTS:
            layer_numbers.append(int(number or 0))
            parts.append(stem)
        else:
            parts.append(part)
    return _Name(name, local, tuple(parts), (*layer_numbers, *container_numbers))


def _in_order(names: Iterable[_Name]) -> list[_Name]:
    return sorted(names, key=lambda name: name.numbers)


def _grouped(names: Iterable[_Name]) -> dict[tuple[str, ...], list[_Name]]:
    groups = defaultdict(list)
    for name in _in_order(names):
        groups[name.parts].append(name)
    return dict(groups)


def _differ_only_in_scopes(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    shorter, longer = sorted((first, second), key=len)
    rest = iter(longer)
    return len(shorter) > 1 and first[-1] == second[-1] and all(part in rest for part in shorter)


def load_weights(build: Build, request: ModelRequest) -> tuple[dict[str, str], frozenset[str]]:
    """Load the weights. Returns each variable's saved name, and all the saved names that the model owns."""
    variables = {variable.op.name: variable for variable in build.all_variables()}
    shapes = {name: tuple(variable.shape.as_list()) for name, variable in variables.items()}
    if request.weights_are_named:
        saved_shapes = {name: array.shape for name, array in request.weights.items()}
        kinds = {layer_name(cls.__name__) for cls in subclasses(tf.Module)}
        pairs = list(match_names(shapes, saved_shapes, request.policy_id, kinds).items())
    elif len(build.variables) > len(request.weights):
        raise VariableMismatch(
            f"it has {len(build.variables)} weights, and the checkpoint {len(request.weights)}"
        )
    else:
        pairs = [
            (variable.op.name, saved)
            for variable, saved in zip(build.variables, request.weights, strict=False)
        ]
    for name, saved in pairs:
        if request.weights[saved].shape != shapes[name]:
            raise VariableMismatch(
                f"the weight {saved} has shape {request.weights[saved].shape}, "
                f"where its variable {_short(name)} has {shapes[name]}"
            )
    sources = dict(reversed(pairs))
    if build.value_variables and not any(variable.op.name in sources for variable in build.value_variables):
        build.outputs.pop(VALUE, None)  # the algorithm never asked for a value, so these were never made
    for op in upstream_operations(build.outputs.values()):
        if op.name not in variables or op.name in sources:
            continue
        if not _may_be_unsaved(variables[op.name], build):
            raise VariableMismatch(
                f"the checkpoint has no weight for its variable {_short(op.name)}, of shape {shapes[op.name]}"
            )
        build.session.run(variables[op.name].initializer)
        message = (
            f"The model of policy {request.policy_id!r} did not register its untrainable variables, such as "
            "batch-norm statistics, so they were never saved. They have their initial values, as after the "
            "old Ray's restore."
        )
        warnings.warn(RayviveWarning(message), stacklevel=2)
    initializers = {name: variables[name].initializer for name in sources}
    feed = {op.inputs[1]: request.weights[sources[name]] for name, op in initializers.items()}
    build.session.run(list(initializers.values()), feed)
    return sources, frozenset(saved for _, saved in pairs)


def _may_be_unsaved(variable: tf.Variable, build: Build) -> bool:
    """Return whether a variable was unregistered, untrainable and not random, so safe to leave unsaved."""
    is_left_out = bool(build.variables) and not any(variable is listed for listed in build.variables)
    start = upstream_operations([variable.initializer.inputs[1]])
    return is_left_out and not variable.trainable and not any(op.op_def.is_stateful for op in start)


def upstream_operations(tensors: Iterable[tf.Tensor]) -> list[tf.Operation]:
    """List every operation that `tensors` depend on."""
    found = {tensor.op: None for tensor in tensors}
    waiting = list(found)
    while waiting:
        for tensor in waiting.pop().inputs:
            if tensor.op not in found:
                found[tensor.op] = None
                waiting.append(tensor.op)
    return list(found)


def _short(name: str) -> str:
    return name.removeprefix(f"{SCOPE}/")
