"""Loading the saved weights into a build, strictly."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from rayvive.capture.failures import WeightsDoNotFit
from rayvive.capture.tf.building import SCOPE, Build
from rayvive.capture.tf.internals import layer_name
from rayvive.capture.tf.weight_names import match_names
from rayvive.capture.user_code import subclasses
from rayvive.errors import RayviveWarning
from rayvive.graph.custom_model import ModelRequest
from rayvive.graph.model import VALUE


def load_weights(build: Build, request: ModelRequest) -> tuple[dict[str, str], frozenset[str]]:
    """Returns the saved name of each variable that has one, and all the saved names that the model owns."""
    variables = {variable.op.name: variable for variable in build.all_variables()}
    shapes = {name: tuple(variable.shape.as_list()) for name, variable in variables.items()}
    if request.weights_are_named:
        saved_shapes = {name: array.shape for name, array in request.weights.items()}
        kinds = {layer_name(cls.__name__) for cls in subclasses(tf.Module)}
        pairs = list(match_names(shapes, saved_shapes, request.policy_id, kinds).items())
    elif len(build.variables) > len(request.weights):
        raise WeightsDoNotFit(
            f"it has {len(build.variables)} weights, and the checkpoint {len(request.weights)}"
        )
    else:
        pairs = [
            (variable.op.name, saved)
            for variable, saved in zip(build.variables, request.weights, strict=False)
        ]
    for name, saved in pairs:
        if request.weights[saved].shape != shapes[name]:
            raise WeightsDoNotFit(
                f"the weight {saved} has shape {request.weights[saved].shape}, "
                f"where its variable {_short(name)} has {shapes[name]}"
            )
    sources = dict(reversed(pairs))
    if build.value_variables and not any(variable.op.name in sources for variable in build.value_variables):
        build.outputs.pop(VALUE, None)  # the algorithm never asked for a value, so these were never made
    for op in operations_behind(build.outputs.values()):
        if op.name not in variables or op.name in sources:
            continue
        if not _was_reset_by_restoring(variables[op.name], build):
            raise WeightsDoNotFit(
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


def _was_reset_by_restoring(variable: Any, build: Build) -> bool:
    """Only registered variables were saved. Another starts anew, which is harmless unless that is random."""
    is_left_out = bool(build.variables) and not any(variable is listed for listed in build.variables)
    start = operations_behind([variable.initializer.inputs[1]])
    return is_left_out and not variable.trainable and not any(op.op_def.is_stateful for op in start)


def operations_behind(tensors: Iterable[Any]) -> list[Any]:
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
