"""The base of the old API's action distributions, and how many logits each kind reads."""

from __future__ import annotations

import math
from itertools import accumulate, pairwise
from typing import Any

from rayvive.standins.preprocessors import (
    categories,
    flatten_structure,
    get_base_struct_from_space,
    shaped_as,
)


class ActionDistribution:
    def __init__(self, inputs: Any, model: Any = None) -> None:
        self.inputs, self.model = inputs, model


class MultiActionDistribution(ActionDistribution):
    """One for each leaf of a Dict or Tuple space, in either framework."""

    def __init__(
        self, inputs: Any, model: Any, *, child_distributions: Any, input_lens: Any, action_space: Any
    ) -> None:
        super().__init__(inputs, model)
        self.action_space_struct = get_base_struct_from_space(action_space)
        self.input_lens = flatten_structure(input_lens)
        spans = zip(
            flatten_structure(child_distributions), pairwise([0, *accumulate(self.input_lens)]), strict=True
        )
        self.flat_child_distributions = [make(inputs[:, a:b], model) for make, (a, b) in spans]

    def sample(self) -> Any:
        return shaped_as(self.action_space_struct, (x.sample() for x in self.flat_child_distributions))

    def deterministic_sample(self) -> Any:
        actions = (child.deterministic_sample() for child in self.flat_child_distributions)
        return shaped_as(self.action_space_struct, actions)

    def logp(self, x: Any) -> Any:
        pairs = zip(self.flat_child_distributions, flatten_structure(x), strict=True)
        return sum(child.logp(part) for child, part in pairs)

    def sampled_action_logp(self) -> Any:
        return sum(child.sampled_action_logp() for child in self.flat_child_distributions)

    def entropy(self) -> Any:
        return sum(child.entropy() for child in self.flat_child_distributions)


class Choice:
    @staticmethod
    def required_model_output_shape(action_space: Any, model_config: Any) -> int:
        return sum(categories(action_space))


class PerNumber:
    @staticmethod
    def required_model_output_shape(action_space: Any, model_config: Any) -> int:
        return int(math.prod(action_space.shape))


class TwoPerNumber:
    @staticmethod
    def required_model_output_shape(action_space: Any, model_config: Any) -> int:
        return 2 * int(math.prod(action_space.shape))


class TupleActions:
    """What a distribution returned for a Tuple space, until Ray 0.8.6."""

    def __init__(self, batches: Any) -> None:
        self.batches = batches
