"""Infer spaces from a policy's weights, and the shapes of its weights from its spaces."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass, field, replace

import numpy as np

from rayvive.checkpoint.saved import SavedPolicy
from rayvive.errors import RayviveError
from rayvive.networks.algorithms.identify import candidate_algorithms
from rayvive.networks.build import AmbiguousCheckpoint, build_network, build_policy
from rayvive.networks.context import Context
from rayvive.networks.layers import Framework
from rayvive.networks.weights import Shape
from rayvive.releases.algorithms import family_of
from rayvive.releases.behaviour import Behaviour
from rayvive.spaces import Box, Discrete, Space, Tuple

_MOST_SIZES = 8
# RLlib's own first and last layers, and Overcooked's, with no model of the user's around them.
_OWN = r"(?:[^/]+/(?:default_model/)?)?(?:{})(?:/kernel|/weights|/w|\._model\.\d\.weight)"
_FIRST = re.compile(_OWN.format(r"fc_?1|_hidden_layers\.0|conv1|_convs\.0|conv_initial"))
_LAST = [
    re.compile(_OWN.format(names)) for names in ("logits|_logits_branch|action", "fc_out|conv_out|_logits")
]


@dataclass(frozen=True)
class InferredSpaces:
    """What a policy's weights say about the spaces that no file gives.

    Attributes:
        inputs: The size of the flattened observation.
        channels: The channels of an image observation.
        actions: The Discrete and Box action spaces that fit.
        may_be_composite: Whether a MultiDiscrete, Tuple or Dict with as many outputs fits too.
        questions: For each of `actions`, what would be asked next, if anything.
        needs: The hints that would be asked for next, whichever space is right.
    """

    inputs: int | None = None
    channels: int | None = None
    actions: tuple[Box | Discrete, ...] = ()
    may_be_composite: bool = False
    questions: dict[Space, str] = field(default_factory=dict)
    needs: tuple[str, ...] = ()

    def __str__(self) -> str:
        parts = [f"{self.inputs} inputs"] if self.inputs else []
        parts += [f"an image of {self.channels} channels"] if self.channels else []
        choices = [f"a Box of {a.size}" if isinstance(a, Box) else str(a) for a in self.actions]
        outputs = next((a.n for a in self.actions if isinstance(a, Discrete)), None)
        if self.may_be_composite:
            choices += [f"a MultiDiscrete whose sizes add up to {outputs}"] if outputs else []
            choices.append("a Tuple or Dict whose members have as many outputs together")
        start = f"{outputs} outputs, so " if outputs else "as actions, "
        return "; ".join([*parts, start + _either(choices)] if choices else parts)


def _either(choices: list[str]) -> str:
    return " or ".join(choices) if len(choices) < 3 else f"{', '.join(choices[:-1])}, or {choices[-1]}"


def implied(saved: SavedPolicy) -> InferredSpaces:
    """Infer the missing spaces, by building the policy for each size that its matrices have."""
    sizes = {
        name: array.shape[1::-1] if name.endswith(".weight") else array.shape[-2:]
        for name, array in saved.weights.items()
        if array.ndim in (2, 4) and array.size and not saved.module
    }
    has_images = any(saved.weights[name].ndim == 4 for name in sizes)
    widths = [] if has_images else list(dict.fromkeys(size[0] for size in sizes.values()))[:_MOST_SIZES]
    choices = [saved.action_space] if saved.action_space else _action_spaces(saved, sizes)
    for observations in [saved.observation_space] if saved.observation_space else [Box((n,)) for n in widths]:
        outcomes = {actions: _try_building(saved, observations, actions) for actions in choices}
        fits = {space: asked for space, asked in outcomes.items() if asked is not None}
        if not fits:
            continue
        actions = () if saved.action_space else tuple(a for a in fits if isinstance(a, Box | Discrete))
        needs = [{need for question in asked for need in question.needs} for asked in fits.values()]
        return InferredSpaces(
            None if saved.observation_space or not isinstance(observations, Box) else observations.size,
            actions=actions,
            may_be_composite=any(
                _try_building(saved, observations, Tuple((a,))) is not None for a in actions
            ),
            questions={space: str(asked[0]) for space, asked in fits.items() if asked},
            needs=tuple(sorted(set.intersection(*needs))),
        )
    return _by_names(saved, sizes)


def _action_spaces(saved: SavedPolicy, sizes: dict[str, tuple[int, ...]]) -> list[Space]:
    """List the action spaces that the matrices' output sizes allow, given atoms and log std outputs."""
    outputs = sorted({size[1] for size in sizes.values()})[:_MOST_SIZES]
    atoms = saved.config.get("num_atoms")
    atoms = atoms if type(atoms) is int and atoms > 0 else 1
    counts = sorted({n // atoms for n in outputs if n % atoms == 0} - {1})
    lengths = sorted({*outputs, *(n // 2 for n in outputs if n % 2 == 0)})
    return [*map(Discrete, counts), *(Box((n,), -1, 1) for n in lengths)]


def _try_building(
    saved: SavedPolicy, observations: Space, actions: Space
) -> list[AmbiguousCheckpoint] | None:
    """Return what would still be asked with these spaces, or None if the weights do not fit them."""
    try:
        with warnings.catch_warnings(action="ignore"):
            build_policy(
                replace(saved, has_config=True, observation_space=observations, action_space=actions), None
            )
    except AmbiguousCheckpoint as question:
        return [question]
    except RayviveError:
        return None
    return []


def _by_names(saved: SavedPolicy, sizes: dict[str, tuple[int, ...]]) -> InferredSpaces:
    """Infer the spaces from the names of RLlib's first and last layers, where building did not settle
    them.
    """
    model = saved.config.get("model")
    is_custom = isinstance(model, dict) and model.get("custom_model") is not None
    firsts = [name for name in sizes if _FIRST.fullmatch(name) and (not is_custom or "conv_initial" in name)]
    if len(firsts) != 1 or any(name.endswith("_1_1/kernel") for name in sizes):
        return InferredSpaces()
    width = None if saved.observation_space else sizes[firsts[0]][0]
    reads = (
        InferredSpaces(channels=width) if saved.weights[firsts[0]].ndim == 4 else InferredSpaces(inputs=width)
    )
    heads = [sizes[name][1] for pattern in _LAST for name in sizes if pattern.fullmatch(name)]
    is_plain = not any(re.search("log_std|post_fcnet", name) for name in saved.weights)
    families = {family_of(algorithm) for algorithm in candidate_algorithms(saved)}
    if saved.action_space or not (heads and is_plain and families == {"policy_gradient"}):
        return reads
    actions = (Discrete(heads[0]),) if heads[0] % 2 else (Discrete(heads[0]), Box((heads[0] // 2,)))
    return replace(reads, actions=actions, may_be_composite=True)


# A network refuses a layer that is larger than all that was saved. This takes no memory.
_ROOM = np.broadcast_to(np.float32(0), 10**9)


def declared_weights(described: SavedPolicy, algorithm: str, framework: Framework) -> dict[str, Shape]:
    """Return the shapes of a built-in policy-gradient network's weights, in the order of `get_weights`."""
    saved = replace(described, weights={"room": _ROOM}, weight_layout="listed")
    context = Context(saved, algorithm, Behaviour(saved.release.earliest), framework, None)
    build_network(context)
    # torch's networks set these two aside before they make their other layers.
    first = ("_logits.", "_append_free_log_std.")
    return dict(
        sorted(
            context.weights.declared().items(), key=lambda pair: [not pair[0].startswith(f) for f in first]
        )
    )
