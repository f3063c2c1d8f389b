"""Policies whose logits are their observation, so that a test can choose them."""

import numpy as np

from rayvive import Policy
from rayvive.graph.actions import logits_size
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.policy_spec import ActionRule, PolicySpec, Preprocessing
from rayvive.graph.preprocessing import input_shape
from rayvive.spaces import Box, Discrete


def echo_graph(size):
    builder = GraphBuilder()
    return builder.step_graph(builder.input("obs", [size]), size)


def policy_with_chosen_logits(action_space, **rule):
    size = logits_size(action_space, ActionRule(**rule))
    return Policy(PolicySpec(Box((size,)), action_space, echo_graph(size), action_rule=ActionRule(**rule)))


def policy_that_shows_its_input(observation_space, **preprocessing):
    rule = Preprocessing(**preprocessing)
    size = int(np.prod(input_shape(observation_space, rule)))
    return Policy(PolicySpec(observation_space, Discrete(size), echo_graph(size), rule))
