"""The modules that rayvive's own fine-tuning saves in RLlib's checkpoints.

Such a module pickles the `PolicySpec` that it started from. Only the plain dataclasses listed here are
rebuilt from the parsed pickle, so reading it runs no code either.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayvive import spaces
from rayvive.checkpoint.limits import ReadBudget, Unreadable
from rayvive.checkpoint.pickles.arrays import as_array, as_dtype
from rayvive.checkpoint.pickles.parser import attributes, entries, maker, name_of
from rayvive.checkpoint.pickles.values import ValueReader
from rayvive.checkpoint.saved import FineTuned
from rayvive.errors import RayviveError
from rayvive.graph import model, policy_spec, traced

MODULE_CLASS = "rayvive.rllib.module.StepGraphModule"
_SOURCE_KEY = "rayvive_source"
_CLASSES: dict[str, type] = {
    f"{cls.__module__}.{cls.__name__}": cls
    for cls in (
        *(model.Node, model.Port, model.StepGraph, traced.Traced),
        *(policy_spec.PolicySpec, policy_spec.Preprocessing, policy_spec.PixelPreprocessing),
        *(policy_spec.ObservationFilter, policy_spec.ActionRule, policy_spec.Origin),
        *(spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary),
        *(spaces.Tuple, spaces.Dict, spaces.Repeated),
    )
}


class _SpecReader(ValueReader):
    """Also builds the classes of a `PolicySpec`, and keeps arrays without axes as arrays."""

    def _compound(self, node: Any) -> Any:
        if (cls := _CLASSES.get(str(name_of(node)))) is not None:
            fields = attributes(node)
            if cls is spaces.Box:
                return cls(*(self.read(fields[name]) for name in ("shape", "low", "high", "dtype")))
            names = [field.name for field in dataclasses.fields(cls) if field.name in fields]
            return cls(**{name: self.read(fields[name]) for name in names})
        if maker(node) == "dtype":
            return as_dtype(node)
        array = None if maker(node) == "scalar" else as_array(node, self.budget)
        return super()._compound(node) if array is None else np.array(array)


def read_fine_tuned(
    arguments: dict[Any, Any], weights: dict[str, NDArray[Any]], budget: ReadBudget
) -> FineTuned:
    """The policy that a `StepGraphModule` started from, with the `weights` that it was trained to.

    `arguments` are those of the module's constructor. The graph is not checked here.
    """
    source = attributes(entries(arguments.get("model_config")).get(_SOURCE_KEY))
    try:
        spec = _SpecReader(budget).read(source["spec"])
        roles = ("observation_space", "action_space")
        checked = {role: spaces.from_json(spaces.to_json(getattr(spec, role))) for role in roles}
        hash(tuple(checked.values()))  # fails unless each Dict's keys are plain
        shapes = {name: array.shape for name, array in spec.graph.weights.items()}
        if shapes != {name: array.shape for name, array in weights.items()}:
            raise Unreadable("it is damaged: its weights are not those of its network")
        trained = {name: np.array(weights[name], np.float32) for name in shapes}
        spec = dataclasses.replace(spec, graph=dataclasses.replace(spec.graph, weights=trained), **checked)
    except (RayviveError, LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise Unreadable("it is damaged: it does not hold the policy that was fine-tuned") from error
    policy_id, config = source.get("policy_id"), ValueReader(budget).read(source.get("config"))
    return FineTuned(
        spec, policy_id if isinstance(policy_id, str) else None, config if isinstance(config, dict) else None
    )
