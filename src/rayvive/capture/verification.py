"""No traced graph is accepted until it computes what the model itself computes."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import numpy as np

from rayvive.capture.failures import ModelFault
from rayvive.capture.probing import first_difference, run, sample_inputs
from rayvive.errors import RayviveWarning
from rayvive.graph.custom_model import CapturedModel, ModelRequest
from rayvive.graph.model import LOGITS, Arrays, StepGraph
from rayvive.graph.survey import run_each
from rayvive.graph.traced import Traced

_BATCH = 6  # neither traced nor probed at this size


def verify(graph: StepGraph, reference: Callable[[Arrays], Arrays], request: ModelRequest) -> None:
    batch = sample_inputs(request, graph.initial_state, _BATCH)
    single = {name: array[:1] for name, array in batch.items()}
    ours = run_each(graph, [batch, single])
    for inputs, outputs in zip((batch, single), ours, strict=True):
        if name := first_difference(outputs, reference(inputs)):
            raise ModelFault(
                f"its trace and a second, untraced build disagree on {name!r}. It may keep state between "
                "calls, branch on the batch size, or hold random numbers that no checkpoint saves"
            )
    if first_difference({name: array[:1] for name, array in ours[0].items()}, ours[1]):
        message = (
            f"The model of policy {request.policy_id!r} mixes the rows of a batch, as it did on the old Ray: "
            "step_batch will not give what step gives."
        )
        warnings.warn(RayviveWarning(message), stacklevel=2)


def act_alike(first: CapturedModel | Traced, second: CapturedModel | Traced, request: ModelRequest) -> bool:
    graph, other = first.graph, second.graph
    if (graph.inputs, graph.outputs) != (other.inputs, other.outputs):
        return False
    if isinstance(graph, StepGraph):
        inputs = sample_inputs(request, graph.initial_state, _BATCH)
    else:
        rng = np.random.default_rng(0)
        inputs = {name: rng.random((_BATCH, *port.shape), np.float32) for name, port in graph.inputs.items()}
        inputs |= {LOGITS: 40 * inputs[LOGITS] - 20} if LOGITS in inputs else {}
    return first_difference(run(graph, inputs), run(other, inputs)) is None
