"""One step of a torch model as a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rayvive.capture.failures import ModelFault
from rayvive.capture.probing import sample_inputs
from rayvive.capture.torch.building import Step
from rayvive.capture.torch.checks import SanityChecks
from rayvive.capture.torch.old_habits import acting_on_cpu
from rayvive.capture.torch.unrolling import symbolic_int, unrolled
from rayvive.capture.trace import Trace, read_trace, with_weights_bound
from rayvive.capture.user_code import namespaces_of
from rayvive.graph.custom_model import ModelRequest
from rayvive.graph.model import VALUE, Arrays, Graph, Port

_BATCH = 3  # torch would take a size of 0 or 1 for a constant


def trace(cls: type, request: ModelRequest, obs_dtype: str) -> Trace:
    with acting_on_cpu():
        traced, untraced = Step(cls, request, obs_dtype), Step(cls, request, obs_dtype)
        initial_state = tuple(traced.initial_state())
        inputs = sample_inputs(request, initial_state, _BATCH)

    def reference(inputs: Arrays) -> Arrays:
        with acting_on_cpu():
            outputs = untraced(*map(torch.from_numpy, inputs.values()))
        return {name: output.detach().numpy() for name, output in outputs.items()}

    checks, namespaces = SanityChecks(), namespaces_of(cls)
    with checks.remembered(), _OnlySavedWeights(untraced):
        output_names = list(reference(inputs))
    traced.has_value = VALUE in output_names
    with acting_on_cpu(), checks.remembered(), unrolled(namespaces):
        try:
            graph = _export(traced, inputs, output_names)
        except _FixedBatch:
            with symbolic_int(namespaces):
                graph = _export(traced, inputs, output_names)
    return Trace(graph, traced.claimed, initial_state, reference)


class _FixedBatch(ModelFault):
    def __init__(self) -> None:
        super().__init__(
            "it turns the batch size into a plain number, as a Python loop over the batch does, and such "
            "control flow cannot be traced"
        )


class _OnlySavedWeights(TorchFunctionMode):
    def __init__(self, step: Step) -> None:
        super().__init__()
        self._step = step

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        known = {id(parameter) for parameter in self._step.parameters()}
        if any(isinstance(x, nn.Parameter) and id(x) not in known for x in args):
            raise ModelFault(
                "it uses a layer that is not one of its submodules (one in a plain list or dict, say), whose "
                "random weights no checkpoint holds",
                "The agent cannot be restored, here or on the old Ray.",
            )
        return func(*args, **(kwargs or {}))


class _WeightsAsInputs(nn.Module):
    """As inputs, the weights keep their names and shapes: the exporter would fold and rename parameters."""

    def __init__(self, step: Step, weight_names: Sequence[str], output_names: Sequence[str]) -> None:
        super().__init__()
        self._run: Any = lambda weights, inputs: torch.func.functional_call(step, weights, inputs)
        self._weight_names, self._output_names = weight_names, output_names

    def forward(self, inputs: list[Tensor], weights: list[Tensor]) -> list[Tensor]:
        outputs = self._run(dict(zip(self._weight_names, weights, strict=True)), tuple(inputs))
        return [outputs[name].clone() for name in self._output_names]


def _export(step: Step, inputs: Arrays, output_names: list[str]) -> Graph:
    tensors: Mapping[str, Tensor] = {**dict(step.named_parameters()), **dict(step.named_buffers())}
    examples = [torch.from_numpy(x) for x in inputs.values()], [t.detach().clone() for t in tensors.values()]
    batch = torch.export.Dim("batch", min=2)
    try:
        program = torch.export.export(
            _WeightsAsInputs(step, list(tensors), output_names),
            examples,
            dynamic_shapes=([{0: batch}] * len(inputs), [None] * len(tensors)),
            strict=False,
        )
    except Exception as error:
        if "Constraints violated" not in str(error):
            raise
        raise _FixedBatch from error
    exported = torch.onnx.export(program, dynamo=True, opset_version=18, optimize=False, verbose=False)
    assert exported is not None
    graph = read_trace(exported.model_proto.SerializeToString())

    arrays = {name.removeprefix("model."): tensor for name, tensor in tensors.items()}
    names = dict(zip((*graph.inputs, *graph.outputs), (*inputs, *arrays, *output_names), strict=True))
    weights = {
        n: t.detach().numpy() for n, t in arrays.items() if t.requires_grad and t.dtype == torch.float32
    }
    constants = {name: tensor.detach().numpy() for name, tensor in arrays.items() if name not in weights}
    ports = {name: Port(array.shape[1:]) for name, array in inputs.items()}
    return with_weights_bound(graph, names, ports, weights, constants)
