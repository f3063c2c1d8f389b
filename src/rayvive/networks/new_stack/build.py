"""Build the network of a saved RLModule, with its connectors."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from rayvive.checkpoint.saved import Named, SavedModule, SavedPolicy
from rayvive.errors import MissingInformation
from rayvive.graph.custom_model import ModelNotFound, ModuleRequest
from rayvive.graph.model import LOGITS, OBS, VALUE, StepGraph, state_in, state_out
from rayvive.graph.policy_spec import ActionRule, Origin, Preprocessing
from rayvive.graph.preprocessing import add_raw_vector
from rayvive.networks.algorithms.shared import action_rule, require_bounds
from rayvive.networks.context import Context, Network, not_reproduced, where
from rayvive.networks.layers import Tensor
from rayvive.networks.new_stack import connectors
from rayvive.networks.new_stack.modules import BUILDERS, Catalog
from rayvive.releases.defaults import (
    CATALOGS,
    MASKING,
    MODEL_SETTINGS,
    MODULES,
    TRAINING_WEIGHTS,
)
from rayvive.releases.history import is_newer_than_known
from rayvive.spaces import Box, Dict, MultiBinary, leaves, one_hot_size, sort_keys

_RLLIB = "ray.rllib.algorithms."
_MASKED = -3.4e38


def describe(saved: SavedPolicy, module: SavedModule) -> Origin:
    """Say what the module's class tells of its origin."""
    name = module.module_class.name.removeprefix("Default")
    algorithm = saved.algorithm or (MODULES[name][1] if name in MODULES else None)
    own = _own_class(module)
    return Origin(str(saved.release), algorithm, "torch", f"custom module {own}" if own else None)


def prepare(saved: SavedPolicy, module: SavedModule) -> SavedPolicy:
    """Check that the module can be built, and put its spaces in the order in which it read them."""
    if saved.problem is not None:
        raise saved.problem
    if saved.observation_space is None:
        raise MissingInformation(
            f"{where(saved)}: its observations were flattened to {one_hot_size(module.observation_space)} "
            "numbers, and no file gives their space. Pass it as observation_space= (--observation-space), or "
            "the environment as env= (--env).",
            needs=["observation_space"],
        )
    if module.is_in_policy:
        return saved
    actions = saved.action_space or module.action_space
    return replace(
        saved, observation_space=sort_keys(saved.observation_space), action_space=sort_keys(actions)
    )


def build_module(context: Context, module: SavedModule) -> Network:
    """Write the module's network. Its connectors set the context's preprocessing and filter."""
    if module.pipeline is None and not module.is_in_policy:
        _check_lone_module(context, module)
    obs = _input(context, module)
    context.weights.ignore(rf"{TRAINING_WEIGHTS}|.*\.log_std_clip_param_const")
    is_masking = str(module.module_class) == MASKING
    build_network = _traced if _own_class(module) else _masked if is_masking else _default
    network = build_network(context, module, obs.value)
    return replace(
        network,
        action_rule=_scaled(context, module, network.action_rule),
        next_state=(*obs.next_state, *network.next_state),
        finish=lambda graph: _reorder_states(graph, len(obs.next_state), not _own_class(module)),
    )


def _own_class(module: SavedModule) -> Named | None:
    """Return the user's module class, or else the user's catalog."""
    classes = (module.module_class, module.catalog_class)
    return next((c for c in classes if c and not c.module.startswith(_RLLIB) and str(c) != MASKING), None)


def _check_lone_module(context: Context, module: SavedModule) -> None:
    """Warn, or ask for a config, when a module was saved without its connectors."""
    space = module.observation_space
    doubts = []
    if any(isinstance(leaf, Box) for _, leaf in leaves(context.action_space)):
        doubts.append("whether its actions were rescaled (normalize_actions, by default true)")
    if isinstance(space, Box) and space == Box(space.shape, -10, 10, space.dtype):
        doubts.append("the statistics of a MeanStdFilter, which the bounds of its observations suggest")
    if doubts and not context.saved.has_config:
        raise MissingInformation(
            f"{context.where} is a module's folder alone, which does not hold {' or '.join(doubts)}. Give "
            "the whole checkpoint, or pass config= (--config FILE); config={} (--config '{}') accepts the "
            "defaults, with no filter.",
            needs=["config"],
        )
    context.notes.append(
        f"{context.where} is a module with no connectors. If it was trained behind any, give it observations "
        f"as they made them: {space}."
    )


def _input(context: Context, module: SavedModule) -> connectors.ModuleInput:
    if module.is_in_policy:
        return connectors.ModuleInput(context.obs)
    context.preprocessing = Preprocessing(one_hot_multi_discrete=True, dict_order="by_name")
    size = one_hot_size(context.observation_space)
    obs = connectors.apply(context, module, Tensor(context.builder.input(OBS, (size,)), (size,)))
    context.filter = obs.filter
    return obs


def _default(context: Context, module: SavedModule, obs: Tensor) -> Network:
    name, catalog = module.module_class.name.removeprefix("Default"), module.catalog_class
    if name not in MODULES:
        raise context.refuse(f"RLlib's {module.module_class.name}")
    if catalog and catalog.name not in CATALOGS:
        raise context.refuse(f"RLlib's {catalog.name}")
    model = context.config.section("model")
    if is_newer_than_known(context.saved.release):
        for key in model.values:
            if not re.fullmatch(MODEL_SETTINGS, str(key)[:200]):
                raise not_reproduced(context.saved, f"the setting {model.show(key)} of a later Ray")
    space = module.observation_space
    shape = context.obs_shape if module.is_in_policy else space.shape if isinstance(space, Box) else ()
    if len(shape) not in (1, 3):
        raise context.weights.mismatch(f"RLlib has no network of its own for {space}")
    return BUILDERS[MODULES[name][0]](Catalog(context, model), Tensor(obs.name, shape))


def _masked(context: Context, module: SavedModule, obs: Tensor) -> Network:
    space, builder = sort_keys(module.observation_space), context.builder
    members = dict(space.items) if isinstance(space, Dict) else {}
    mask_space, seen = members.get("action_mask"), members.get("observations")
    if len(members) != 2 or not isinstance(mask_space, Box | MultiBinary) or seen is None:
        raise context.refuse(f"RLlib's example of action masking on {space}")
    mask, rest = builder.split(obs.name, [one_hot_size(mask_space), one_hot_size(seen)])
    inner = replace(module, module_class=Named(_RLLIB, "PPOTorchRLModule"), observation_space=seen)
    network = _default(context, inner, Tensor(rest, (one_hot_size(seen),)))
    if network.logits.size != one_hot_size(mask_space):
        raise context.weights.mismatch(f"its action_mask is not one of {network.logits.size} logits")
    logits = builder.op("Add", network.logits.name, builder.op("Max", builder.op("Log", mask), _MASKED))
    return replace(
        network, logits=Tensor(logits, network.logits.shape), description=f"{network.description}, masked"
    )


def _traced(context: Context, module: SavedModule, obs: Tensor) -> Network:
    if context.models is None:
        raise ModelNotFound(
            f"{context.where} has the custom module {_own_class(module)}, whose code is not in the "
            "checkpoint. Pass the Python file that defines it as model_file= (--model-file FILE)."
        )
    space = module.observation_space if module.is_in_policy else sort_keys(module.observation_space)
    context.config.consulted["model.*"] = None, True
    captured = context.models.capture_module(
        ModuleRequest(
            context.saved.policy_id,
            context.release.version,
            str(module.module_class),
            str(module.catalog_class) if module.catalog_class else None,
            space,
            context.action_space,
            context.config.section("model").values,
            module.weights,
            module.inference_only,
        )
    )
    graph, builder = captured.graph, context.builder
    context.weights.claim(captured.claimed)
    inputs = {state_in(index): builder.state(initial) for index, initial in enumerate(graph.initial_state)}
    outputs = builder.inline(graph, {**inputs, OBS: add_raw_vector(builder, obs.name, space)})
    rule = ActionRule("traced", traced=captured.distribution) if captured.distribution else ActionRule()
    if captured.has_own_exploration:
        rule = replace(rule, unsupported_exploration=f"the _forward_exploration of {captured.class_name}")
    return Network(
        Tensor(outputs[LOGITS], graph.outputs[LOGITS].shape),
        Tensor(outputs[VALUE], ()) if VALUE in outputs else None,
        rule,
        f"custom module {captured.class_name}",
        tuple(outputs[state_out(index)] for index in range(len(inputs))),
    )


def _scaled(context: Context, module: SavedModule, rule: ActionRule) -> ActionRule:
    if module.is_in_policy:
        old = action_rule(context)
        return replace(rule, scaling=old.scaling, scaled_by_environment=old.scaled_by_environment)
    boxes = [leaf for _, leaf in leaves(context.action_space) if isinstance(leaf, Box)]
    if not boxes:
        return rule
    if any(box.dtype not in (np.float32, np.float64) for box in boxes):
        raise context.refuse(f"the action space {context.action_space}")
    require_bounds(context)
    if context.config.flag("normalize_actions", True):
        return replace(rule, scaling="unsquash")
    return replace(rule, scaling="clip") if context.config.flag("clip_actions") else rule


def _reorder_states(graph: StepGraph, of_connectors: int, has_lstm_pairs: bool) -> StepGraph:
    """Reorder the states as RLlib sorted them: the module's first, an LSTM's `c` before its `h`."""
    own = range(len(graph.initial_state) - of_connectors)
    order = [*(of_connectors + (index ^ has_lstm_pairs) for index in own), *range(of_connectors)]
    names = {port(old): port(new) for new, old in enumerate(order) for port in (state_in, state_out)}

    return replace(
        graph,
        nodes=tuple(node.renamed(names) for node in graph.nodes),
        inputs={names.get(name, name): port for name, port in graph.inputs.items()},
        outputs={names.get(name, name): port for name, port in graph.outputs.items()},
        initial_state=tuple(graph.initial_state[index] for index in order),
    )
