"""Build a torch model with its saved weights, and trace one step with `torch.export`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rayvive.graph.custom_model import ModelRequest
from rayvive.graph.model import VALUE, Array, Arrays, Graph, Port
from rayvive.stubs import active_release
from rayvive.tracing import arguments
from rayvive.tracing.failures import TracingError, VariableMismatch
from rayvive.tracing.torch.patches import (
    ConstantMaxSeqLen,
    SanityChecks,
    acting_on_cpu,
    symbolic_int,
    unrolled,
    warn_of_dropout,
)
from rayvive.tracing.trace import (
    Trace,
    named_outputs,
    optional_value,
    read_trace,
    sample_inputs,
    with_weights_bound,
)
from rayvive.tracing.user_code import namespaces_of


class Step(nn.Module):
    """A torch model with its saved weights, wrapped to take and give what a step graph does."""

    def __init__(self, cls: Any, request: ModelRequest, obs_dtype: str) -> None:
        super().__init__()
        self.model: Any = arguments.construct_model(cls, request)
        if not isinstance(self.model, nn.Module):
            raise TracingError("it is not an nn.Module, so it has no weights to load")
        self._request, self._obs_dtype = request, obs_dtype
        self.has_value = request.role == "policy"
        if request.role == "lstm_input":
            _drop_overwritten_layers(self.model, request)
        self.claimed = _load_weights(self.model, request)
        if active_release.current().torch_acts_in_eval_mode:
            self.eval()
        for module in self.modules():
            if isinstance(module, nn.RNNBase) and module.training and module.dropout:
                module.dropout = 0.0
                warn_of_dropout()

    def initial_state(self) -> list[Array]:
        """Return the model's initial recurrent state as float32 arrays."""
        states = [] if self._request.role == "lstm_input" else self.model.get_initial_state()
        return [np.array(s.detach() if isinstance(s, Tensor) else s, np.float32) for s in states or ()]

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        """Take the step graph's inputs in order, and return its outputs by name."""
        obs, prev_action, prev_reward, *state = (x.clone() for x in inputs)  # models write to them
        input_dict = arguments.input_dict(
            self._request, _cast(obs, self._obs_dtype), prev_action, prev_reward, _cast
        )
        seq_lens = torch.ones(obs.shape[0], dtype=torch.int32)
        with ConstantMaxSeqLen(seq_lens):
            logits, next_state = arguments.call_model(self.model, input_dict, state, seq_lens)
        value = optional_value(type(self.model), self.model.value_function) if self.has_value else None
        outputs = named_outputs(logits, value, next_state)
        return {name: torch.as_tensor(output).float() for name, output in outputs.items()}


def _cast(tensor: Tensor, dtype: str) -> Tensor:
    return tensor.to(getattr(torch, dtype))


def _drop_overwritten_layers(model: nn.Module, request: ModelRequest) -> None:
    """Remove the layers that RLlib's LSTM or attention wrapper overwrote with its own."""
    core = "lstm" if request.model_config.get("use_lstm") else "gtrxl"
    for name in {core, "_logits_branch", "_value_branch"} & dict(model.named_children()).keys():
        delattr(model, name)


def _load_weights(model: nn.Module, request: ModelRequest) -> frozenset[str]:
    own = model.state_dict()
    for name, tensor in own.items():
        saved = request.weights.get(name)
        if saved is None and not name.endswith("num_batches_tracked"):
            raise VariableMismatch(f"the checkpoint has no weight {name}, of shape {tuple(tensor.shape)}")
        if saved is not None and saved.shape != tensor.shape:
            raise VariableMismatch(
                f"the weight {name} has shape {saved.shape}, where the model has {tuple(tensor.shape)}"
            )
    found = {
        name: torch.from_numpy(np.array(request.weights[name])) for name in own if name in request.weights
    }
    model.load_state_dict(found, strict=False)
    return frozenset(found)


_BATCH = 3  # torch would take a size of 0 or 1 for a constant


def trace(cls: type, request: ModelRequest, obs_dtype: str) -> Trace:
    """Trace one step, with the observation cast to `obs_dtype`."""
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
        except _FixedBatchError:
            with symbolic_int(namespaces):
                graph = _export(traced, inputs, output_names)
    return Trace(graph, traced.claimed, initial_state, reference)


class _FixedBatchError(TracingError):
    def __init__(self) -> None:
        super().__init__(
            "it turns the batch size into a plain number, as a Python loop over the batch does, and such "
            "control flow cannot be traced"
        )


class _OnlySavedWeights(TorchFunctionMode):
    def __init__(self, step: Step) -> None:
        super().__init__()
        self._step = step

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        known = {id(parameter) for parameter in self._step.parameters()}
        if any(isinstance(x, nn.Parameter) and id(x) not in known for x in args):
            raise TracingError(
                "it uses a layer that is not one of its submodules (one in a plain list or dict, say), whose "
                "random weights no checkpoint holds",
                "The agent cannot be restored, here or on the old Ray.",
                needs=(),
            )
        return func(*args, **(kwargs or {}))


class _WeightsAsInputs(nn.Module):
    """Passes the weights as inputs, since the exporter would fold and rename parameters."""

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
        raise _FixedBatchError from error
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
