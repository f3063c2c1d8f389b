"""Batches and small policies for the tests. Importing this needs neither torch nor Ray."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from rayvive.graph.actions import logits_size
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.model import OBS, PREV_ACTION, PREV_REWARD, VALUE
from rayvive.graph.policy_spec import ActionRule, PolicySpec, Preprocessing
from rayvive.graph.preprocessing import input_shape
from rayvive.runtime.policy import Policy
from rayvive.spaces import Box, Discrete, vector_size

# Checkpoints, each beside the logits that its torch modules gave. Never rewrite them. rayvive 0.1.0 wrote
# `single` and `several`; 0.3.0 wrote `callbacks`, and the folder `run` with `finetune`.
FORMATS = Path(__file__).with_name("formats")


def assert_logits_as_saved(agent, name):
    from gymnasium.spaces import unflatten

    saved = np.load(FORMATS / f"{name}.npz")
    for policy_id in {key.partition("/")[0] for key in saved}:
        policy = agent.policy(policy_id)
        episode = policy.episode()
        for t, obs in enumerate(saved[f"{policy_id}/obs"]):
            episode.act(unflatten(policy.observation_space, obs), float(t > 0))
            np.testing.assert_allclose(episode.last_step.logits, saved[f"{policy_id}/logits"][t], atol=1e-5)


def columns(policy, recording):
    """The recorded inputs as one sequence, [1, T, ...], flattened by gymnasium itself."""
    import gymnasium

    space = policy.observation_space
    obs = [recording.obs(t) for t in range(recording.steps)]
    if not isinstance(space, gymnasium.spaces.Box):
        obs = [gymnasium.spaces.flatten(space, single) for single in obs]
    inputs = {
        "obs": np.stack(obs),
        "prev_actions": recording.prev_action(slice(None)),
        "prev_rewards": recording.arrays["prev_reward"],
    }
    return mapped(lambda array: array[None], inputs)


def mapped(function, batch):
    import tree

    return tree.map_structure(function, batch)


def initial_state(module, batch_size=1):
    return {key: row.expand(batch_size, *row.shape) for key, row in module.get_initial_state().items()}


def small_policy(observations=None, actions=None, rule=None, *, recurrent=False, names=None, **pieces):
    """A linear policy with a value head. The recurrent one also reads the previous action and reward."""
    observations, actions, rule = observations or Box((3,)), actions or Discrete(2), rule or ActionRule()
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    names = iter(names or ("logits/kernel", "value/kernel", "memory/kernel"))
    size = int(np.prod(input_shape(observations, pieces.get("preprocessing", Preprocessing()))))
    outputs, x, state = logits_size(actions, rule), builder.input(OBS, (size,)), []

    def dense(value, inputs, units):
        return builder.op("MatMul", value, builder.weight(next(names), rng.normal(0, 0.4, (inputs, units))))

    if recurrent:
        action = builder.input(PREV_ACTION, (vector_size(actions),))
        reward = builder.reshape(builder.input(PREV_REWARD, ()), [-1, 1])
        joined = builder.concat([x, action, reward, builder.state(np.full(4, 0.25))])
        x, size = builder.op("Tanh", dense(joined, size + vector_size(actions) + 5, 4)), 4
        state = [x]
    graph = builder.step_graph(dense(x, size, outputs), outputs, dense(x, size, 1), state)
    return Policy(PolicySpec(observations, actions, graph, action_rule=rule, **pieces))


def without_value(policy):
    graph = policy.spec.graph
    return Policy(replace(policy.spec, graph=graph.pruned(name for name in graph.outputs if name != VALUE)))
