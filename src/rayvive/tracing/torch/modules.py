"""Wrap an RLModule of the new API stack as a ModelV2, so that it is traced like one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from rayvive import spaces
from rayvive.graph.actions import logits_size
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.custom_model import ModelRequest, ModuleRequest
from rayvive.graph.model import LOGITS, OBS, StepGraph
from rayvive.graph.policy_spec import ActionRule, Preprocessing
from rayvive.graph.preprocessing import add_preprocessing
from rayvive.graph.traced import Traced
from rayvive.spaces import flatten_structure, unflatten_structure
from rayvive.stubs import active_release
from rayvive.stubs.modelv2 import Columns
from rayvive.stubs.rl_module import RLModuleConfig, distribution_for, distribution_key
from rayvive.stubs.torch_models import TorchNetwork
from rayvive.tracing import arguments
from rayvive.tracing.distribution import raw_vector, trace_distribution
from rayvive.tracing.failures import TracingError
from rayvive.tracing.torch.patches import acting_on_cpu
from rayvive.tracing.torch.trace import Step
from rayvive.tracing.trace import Trace, sample_inputs


def as_model_class(cls: Any, catalog: Any, request: ModuleRequest) -> tuple[type, ModelRequest]:
    """Wrap an RLModule class as a ModelV2 class, and make the request for that."""
    given = {"module_class": cls, "catalog_class": catalog, "module_request": request}
    return type(cls.__name__, (_ModuleAsModel,), given), ModelRequest(
        request.policy_id,
        cls.__name__,
        request.release,
        "torch",
        request.observation_space,
        request.action_space,
        Preprocessing(one_hot_multi_discrete=True),  # which the setting below undoes
        None,
        {"_disable_preprocessor_api": True},
        request.weights,
    )


def with_distribution(
    cls: type, request: ModelRequest, trace: Callable[..., Trace]
) -> tuple[ModelRequest, Traced | None, bool]:
    """Return the request with its number of logits, any unusual distribution, and `has_own_exploration`."""
    with acting_on_cpu():
        step = Step(cls, request, "float32")
        inputs = sample_inputs(request, step.initial_state(), 2)
        size = step(*map(torch.from_numpy, inputs.values()))[LOGITS].shape[1]
        has_own_exploration = step.model.has_own_exploration()
    if step.model.has_usual_distribution():
        return (
            replace(request, num_outputs=logits_size(request.action_space, ActionRule())),
            None,
            has_own_exploration,
        )

    def act(logits: Tensor, model: _ModuleAsModel, samples: bool) -> Any:
        return model.choose_action(logits, samples)

    named = cls if step.model.returns_actions else step.model.distribution_class(samples=False)
    return request, trace_distribution(named, act, size, cls, request, trace), has_own_exploration


def from_raw_vector(graph: StepGraph, request: ModelRequest) -> StepGraph:
    """Make the graph read the observation's raw vector, in which a Discrete is its index."""
    builder, space = GraphBuilder(), request.observation_space
    inputs = {name: builder.input(name, port.shape) for name, port in graph.inputs.items()}
    raw = builder.input(OBS, (spaces.vector_size(space),))
    inputs[OBS] = add_preprocessing(builder, raw, space, request.preprocessing)
    builder.end_with(graph, inputs)
    return replace(graph, **vars(builder.graph()))


class _ModuleAsModel(TorchNetwork):
    module_class: Any
    catalog_class: Any
    module_request: ModuleRequest

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        module = self._construct()
        self.has_critic = _drop_unsaved_parts(module, self.module_request)
        # The very same layers under the same names, with no `module.` before them.
        shared = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set")
        vars(self).update({name: vars(module)[name] for name in shared}, rl_module=module)
        self.first_state = module.get_initial_state()
        self.returns_actions = False

    def _construct(self) -> Any:
        request = self.module_request
        given = {
            "observation_space": arguments.gym_space(request.observation_space),
            "action_space": arguments.gym_space(request.action_space),
            "inference_only": request.inference_only,
            "model_config": arguments.resolve_config(dict(request.model_config), type(self)),
            "catalog_class": self.catalog_class,
        }
        if active_release.current().modules_take_keywords:
            try:
                return self.module_class(**given)
            except TypeError as error:
                if "__init__()" not in str(error):
                    raise
        return self.module_class(RLModuleConfig(*given.values()))

    def train(self, mode: bool = True) -> Self:
        vars(self)["rl_module"].train(mode or not active_release.current().modules_act_in_eval_mode)
        return self

    def get_initial_state(self) -> list[Any]:
        return flatten_structure(self.first_state)

    def _batch(self) -> dict[str, Any]:
        """Make a new input batch, since modules change theirs. With a state, it has a time axis of 1."""
        (obs, state), space = self._inputs, self.module_request.observation_space
        leaves = zip(_in_order(obs), spaces.leaves(space), strict=True)
        typed = (
            x.to(torch.float32 if s.dtype.kind == "f" else getattr(torch, s.dtype.name))
            for x, (_, s) in leaves
        )
        batch = {Columns.OBS: spaces.nest(space, (x[:, None].clone() if state else x.clone() for x in typed))}
        if state:
            batch[Columns.STATE_IN] = unflatten_structure(self.first_state, iter(state))
        return batch

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> tuple[Any, Any]:
        module: Any = self.rl_module
        self._inputs = input_dict["obs"], state
        self._outputs = outputs = module.forward_inference(self._batch())
        self.returns_actions = Columns.ACTION_DIST_INPUTS not in outputs
        if Columns.ACTIONS_FOR_ENV in outputs or (self.returns_actions and Columns.ACTIONS not in outputs):
            raise TracingError(
                f"it returns {', '.join(outputs)}, where action_dist_inputs or actions are read"
            )
        logits = raw_vector(outputs[Columns.ACTIONS if self.returns_actions else Columns.ACTION_DIST_INPUTS])
        if Columns.ACTIONS in outputs and not self.returns_actions and not torch.compiler.is_exporting():
            greedy = raw_vector(self.choose_action(logits, samples=False))
            if not torch.allclose(greedy, raw_vector(outputs[Columns.ACTIONS]), 1e-4, 1e-4):
                raise TracingError("it returns other actions than its action_dist_inputs give")
        return logits, flatten_structure(outputs[Columns.STATE_OUT]) if state else []

    def value_function(self) -> Any:
        compute_values = getattr(self.rl_module, "compute_values", None)
        if compute_values and self.has_critic:
            return compute_values(self._batch()).reshape(-1)
        if Columns.VF_PREDS not in self._outputs:
            raise NotImplementedError
        return self._outputs[Columns.VF_PREDS].reshape(-1)

    def distribution_class(self, samples: bool) -> Any:
        return getattr(self.rl_module, f"get_{'exploration' if samples else 'inference'}_action_dist_cls")()

    def has_usual_distribution(self) -> bool:
        kinds = {type(leaf) for _, leaf in spaces.leaves(self.module_request.action_space)}
        if self.returns_actions or spaces.MultiBinary in kinds:
            return False
        usual = distribution_key(distribution_for(self.action_space))
        return all(distribution_key(self.distribution_class(samples)) == usual for samples in (False, True))

    def choose_action(self, logits: Tensor, samples: bool) -> Any:
        if self.returns_actions and samples:
            raise TracingError("the module returns actions, and no distribution")
        if self.returns_actions:
            return logits
        distribution = self.distribution_class(samples).from_logits(logits)
        return (distribution if samples else distribution.to_deterministic()).sample()

    def has_own_exploration(self) -> bool:
        """Return whether `forward_exploration` gives other logits than the last step gave."""
        module: Any = self.rl_module
        if (ours := self._outputs.get(Columns.ACTION_DIST_INPUTS)) is None:
            return False
        needs_time = "t" in inspect.signature(module._forward_exploration).parameters
        explored = module.forward_exploration(self._batch(), **{"t": 0} if needs_time else {})
        other = explored.get(Columns.ACTION_DIST_INPUTS)
        return other is None or not torch.allclose(ours, other, 1e-4, 1e-4)


def _drop_unsaved_parts(module: Any, request: ModuleRequest) -> bool:
    """Remove the layers that an inference-only checkpoint lacks. Returns whether none were removed."""
    names: Any = getattr(module, "get_non_inference_attributes", list)() if request.inference_only else ()
    layers = dict(module.named_modules())
    absent = [n for n in names if n in layers and not any(w.startswith(f"{n}.") for w in request.weights)]
    for name in absent:
        owner, _, attribute = name.rpartition(".")
        setattr(layers[owner], attribute, None)
    return not absent


def _in_order(obs: Any) -> list[Tensor]:
    if isinstance(obs, Mapping | tuple):
        return [
            x for member in (obs.values() if isinstance(obs, Mapping) else obs) for x in _in_order(member)
        ]
    return [obs]
