"""RLlib's default module for each algorithm."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rayvive.graph.actions import logits_size
from rayvive.graph.policy_spec import ActionRule
from rayvive.networks.context import Network
from rayvive.networks.layers import Tensor
from rayvive.networks.new_stack.catalog import Catalog
from rayvive.releases.new_stack import Kind
from rayvive.spaces import Box, Discrete


def _actor_critic(catalog: Catalog, obs: Tensor) -> Network:
    """An inference-only module has no critic."""
    is_shared = catalog.has("encoder.encoder")
    features = catalog.encoder(obs, "encoder.encoder" if is_shared else "encoder.actor_encoder")
    logits, value = _logits(catalog, features, "pi"), None
    if catalog.has("encoder.critic_encoder"):
        features = catalog.encoder(obs, "encoder.critic_encoder")
    if catalog.has("vf") and (is_shared or catalog.has("encoder.critic_encoder")):
        value = catalog.head(features, "vf", 1)
    return _network(catalog, obs, logits, ActionRule(), value)


def _cloning(catalog: Catalog, obs: Tensor) -> Network:
    encoder, head = ("_encoder", "_pi_head") if catalog.has("_encoder") else ("encoder", "pi")
    return _network(catalog, obs, _logits(catalog, catalog.encoder(obs, encoder), head), ActionRule())


def _soft_actor(catalog: Catalog, obs: Tensor) -> Network:
    space = catalog.context.action_space
    rule = ActionRule()
    if isinstance(space, Box):
        rule = ActionRule("squashed_gaussian", log_std_range=(-5.0, 2.0), squashes_greedy=False)
    features = catalog.encoder(obs, "pi_encoder")
    return _network(catalog, obs, catalog.policy_head(features, "pi", logits_size(space, rule), False), rule)


def _q_learning(catalog: Catalog, obs: Tensor) -> Network:
    context, model, op = catalog.context, catalog.model, catalog.context.builder.op
    if not isinstance(context.action_space, Discrete):
        raise context.weights.mismatch("DQN needs Discrete actions")
    actions, atoms = context.action_space.n, model.integer("num_atoms", 1)
    features = catalog.encoder(obs, "encoder")
    scores = catalog.head(features, "af", actions * atoms).name
    if atoms > 1:
        context.weights.require_room(actions * atoms, f"{atoms} atoms")
        scores = context.builder.reshape(scores, [-1, actions, atoms])
    if catalog.has("vf"):
        value = catalog.head(features, "vf", 1).name
        if atoms == 1:
            scores = op("Add", op("Sub", scores, op("ReduceMean", scores, axes=[1])), value)
        elif context.release.centres_atoms_over_actions:  # what else is added, the softmax cancels
            scores = op("Sub", scores, op("ReduceMean", scores, axes=[1]))
    if atoms > 1:
        support = np.linspace(model.number("v_min"), model.number("v_max"), atoms, dtype=np.float32)
        expected = op("MatMul", op("Softmax", scores, axis=-1), support[:, None])
        scores = context.builder.reshape(expected, [-1, actions])
    return _network(
        catalog, obs, Tensor(scores, (actions,)), ActionRule("q_values", epsilon=_epsilon(catalog))
    )


def _epsilon(catalog: Catalog) -> float:
    """Where its schedule ends."""
    match catalog.model.get("epsilon"):
        case [*_, [_, int() | float() as last]] | (int() | float() as last) if 0 <= last <= 1:
            return float(last)
    return 0.0


def _logits(catalog: Catalog, features: Tensor, name: str) -> Tensor:
    space = catalog.context.action_space
    return catalog.policy_head(features, name, logits_size(space, ActionRule()), isinstance(space, Box))


def _network(
    catalog: Catalog, obs: Tensor, logits: Tensor, rule: ActionRule, value: Tensor | None = None
) -> Network:
    return Network(logits, value, rule, catalog.describe(obs), tuple(catalog.next_state))


BUILDERS: dict[Kind, Callable[[Catalog, Tensor], Network]] = {
    "actor_critic": _actor_critic,
    "cloning": _cloning,
    "q_learning": _q_learning,
    "soft_actor": _soft_actor,
}
