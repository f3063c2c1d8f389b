"""No traced graph is accepted until it computes what the model itself computes."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import numpy as np

from rayvive.capture.failures import ModelFault
from rayvive.capture.probing import run, sample_inputs
from rayvive.errors import RayviveWarning
from rayvive.graph.custom_model import ModelRequest
from rayvive.graph.model import Arrays, StepGraph
from rayvive.graph.survey import run_each

TOLERANCE = 1e-4
_BATCH = 6  # neither traced nor probed at this size


def verify(graph: StepGraph, reference: Callable[[Arrays], Arrays], request: ModelRequest) -> None:
    batch = sample_inputs(request, graph.initial_state, _BATCH)
    single = {name: array[:1] for name, array in batch.items()}
    ours = run_each(graph, [batch, single])
    for inputs, outputs in zip((batch, single), ours, strict=True):
        if name := _first_difference(outputs, reference(inputs)):
            raise ModelFault(
                f"its trace and a second, untraced build disagree on {name!r}. It may keep state between "
                "calls, branch on the batch size, or hold random numbers that no checkpoint saves"
            )
    if _first_difference({name: array[:1] for name, array in ours[0].items()}, ours[1]):
        message = (
            f"The model of policy {request.policy_id!r} mixes the rows of a batch, as it did on the old Ray: "
            "step_batch will not give what step gives."
        )
        warnings.warn(RayviveWarning(message), stacklevel=2)


def act_alike(first: StepGraph, second: StepGraph, request: ModelRequest) -> bool:
    if (first.inputs, first.outputs) != (second.inputs, second.outputs):
        return False
    inputs = sample_inputs(request, first.initial_state, _BATCH)
    return _first_difference(run(first, inputs), run(second, inputs)) is None


def _first_difference(ours: Arrays, theirs: Arrays) -> str | None:
    for name, array in ours.items():
        if array.size != theirs[name].size:
            return name
        if not np.allclose(array.ravel(), theirs[name].ravel(), TOLERANCE, TOLERANCE, equal_nan=True):
            return name
    return None
