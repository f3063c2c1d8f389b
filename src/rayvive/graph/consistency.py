"""Checks that a policy's pieces fit one another, whether they were built or read from a file."""

from __future__ import annotations

import math

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.actions import logits_size
from rayvive.graph.model import LOGITS, OBS, PREV_ACTION, PREV_REWARD, VALUE, Port, state_in, state_out
from rayvive.graph.policy_spec import PolicySpec
from rayvive.graph.preprocessing import input_shape
from rayvive.spaces import vector_size


def check_consistency(spec: PolicySpec) -> None:
    graph = spec.graph
    input_size = math.prod(input_shape(spec.observation_space, spec.preprocessing))
    expected = {OBS: Port((input_size,)), LOGITS: Port((logits_size(spec.action_space, spec.action_rule),))}
    for index, initial in enumerate(graph.initial_state):
        expected[state_in(index)] = expected[state_out(index)] = Port(initial.shape)
    optional = {PREV_ACTION: Port((vector_size(spec.action_space),)), PREV_REWARD: Port(()), VALUE: Port(())}
    ports = {**graph.inputs, **graph.outputs}
    expected.update({name: port for name, port in optional.items() if name in ports})
    for name in {**expected, **ports}:
        if ports.get(name) != expected.get(name):
            raise RayviveError(
                f"The network has {ports.get(name)} as {name!r}, where {spec.observation_space} and "
                f"{spec.action_space} need {expected.get(name)}. Pass the spaces that it was trained on."
            )
    if spec.filter is not None:
        for statistic in (spec.filter.mean, spec.filter.divisor):
            if statistic.size != input_size or not np.isfinite(statistic).all():
                raise RayviveError(
                    f"The saved observation filter does not hold {input_size} finite numbers, as "
                    f"{spec.observation_space} needs. Check the space, or use an earlier checkpoint."
                )
