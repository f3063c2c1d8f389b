"""Weights in the forms that `get_weights` gave and `set_weights` took."""

from __future__ import annotations

import hashlib
import re
import weakref
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rayvive.checkpoint import (
    FLAT_VECTOR,
    OPTIMIZER_KEY,
    SavedPolicy,
    Unreadable,
    WeightLayout,
    check_finite_weights,
    listed_name,
)
from rayvive.compat.config import Config, as_saved_config
from rayvive.compat.network import Network
from rayvive.compat.restore import restore_policy
from rayvive.errors import RayviveError
from rayvive.graph.model import Array
from rayvive.networks.implied import declared_weights
from rayvive.releases.algorithms import family_of
from rayvive.releases.dating import UNDATED
from rayvive.releases.history import Release
from rayvive.runtime.policy import Policy
from rayvive.stubs import active_release

_restored_here: weakref.WeakSet[SavedPolicy] = weakref.WeakSet()
_release_by_digest: dict[bytes, Release] = {}


def converted_with_weights(policy: Policy, given: Any) -> Policy:
    """A converted policy with some or all of its weights replaced, by name."""
    graph, (_, arrays) = policy.spec.graph, _named_arrays(given)
    for name, array in arrays.items():
        if name not in graph.weights or graph.weights[name].shape != array.shape:
            raise RayviveError(
                f"set_weights: this converted agent has no weight {name!r} of shape {array.shape}. Pass "
                "what its get_weights returned, or restore the checkpoint that it was converted from."
            )
    weights = {name: arrays.get(name, old).astype(old.dtype) for name, old in graph.weights.items()}
    return Policy(replace(policy.spec, graph=replace(graph, weights=weights)))


def to_saved_layout(weights: Mapping[str, Array], layout: WeightLayout) -> Any:
    """Copies, as a dict, a list or one vector."""
    copies = OrderedDict((name, np.array(array)) for name, array in weights.items())
    return copies if layout == "named" else copies[FLAT_VECTOR] if layout == "flat" else list(copies.values())


def _named_arrays(given: Any) -> tuple[WeightLayout, dict[str, Array]]:
    layout: WeightLayout
    if isinstance(given, Mapping):
        layout, named = "named", {name: value for name, value in given.items() if name != OPTIMIZER_KEY}
    elif isinstance(given, list | tuple):
        layout, named = "listed", {listed_name(index): value for index, value in enumerate(given)}
    else:
        layout, named = "flat", {FLAT_VECTOR: given}
    arrays = {name: _as_array(name, value) for name, value in named.items()}
    try:
        check_finite_weights(arrays)
    except Unreadable as error:
        raise RayviveError(f"set_weights: {error}. {error.advice}") from error
    return layout, arrays


def with_weights(saved: SavedPolicy, given: Any) -> SavedPolicy:
    """Named weights that `saved` already has replace just those. Any others replace all."""
    layout, arrays = _named_arrays(given)
    if layout == "named" and arrays.keys() <= saved.weights.keys():
        arrays = {**saved.weights, **arrays}
    # TensorFlow's names begin with the id of the policy that they came from.
    scopes = {name.partition("/")[0] for name in arrays if "/" in name}
    policy_id = scopes.pop() if len(scopes) == 1 else saved.policy_id
    return replace(saved, policy_id=policy_id, weights=arrays, weight_layout=layout, problem=None)


def remember(network: Network) -> None:
    """Note a restored network, which later shows what bare weights leave out."""
    if network.saved:
        _restored_here.add(network.saved)
        if active_release.stated is None:
            _release_by_digest[_digest(network.saved)] = network.saved.release


def release_of(bare: SavedPolicy) -> Release:
    """The releases that bare weights may come from. The builder asks if those would act differently."""
    return active_release.stated or _release_by_digest.get(_digest(bare), UNDATED)


def _digest(saved: SavedPolicy) -> bytes:
    """Of the values alone, since scripts rename weights for another policy."""
    digest = hashlib.sha256()
    for array in saved.weights.values():
        digest.update(array.tobytes())
    return digest.digest()


def with_random_weights(described: SavedPolicy, settings: Config, config: Config) -> SavedPolicy:
    """`described` with random weights, under the names and in the order that old Ray had before a restore.

    A network that this process has restored, and that fits `settings`, shows both for certain.
    """
    spaces = described.observation_space, described.action_space
    for twin in [each for each in _restored_here if (each.observation_space, each.action_space) == spaces]:
        shapes = {_rescoped(name, twin, described): array.shape for name, array in twin.weights.items()}
        blank = _random(replace(twin, policy_id=described.policy_id, config={}, filter=None), shapes)
        with suppress(RayviveError):
            if twin.algorithm == described.algorithm and _is_torch(config) == ("/" not in next(iter(shapes))):
                restore_policy(blank, settings)
                return blank
    algorithm, is_torch = described.algorithm or "", _is_torch(config)
    if family_of(algorithm) == "policy_gradient" and not config["model"].get("custom_model"):
        with suppress(RayviveError):
            described = replace(described, config=as_saved_config(settings), has_config=True)
            declared = declared_weights(described, algorithm, "torch" if is_torch else "tf")
            scope = "" if is_torch else f"{described.policy_id}/"
            return _random(described, {scope + name: shape for name, shape in declared.items()})
    raise RayviveError(
        f"Policy {described.policy_id!r} has no weights yet, and only they would show their names. Call "
        "restore() first. set_weights() takes those of another policy as they are."
    )


def _is_torch(config: Config) -> bool:
    return config.get("framework") == "torch" or config.get("use_pytorch") is True


def _rescoped(name: str, source: SavedPolicy, target: SavedPolicy) -> str:
    return re.sub(f"^{re.escape(str(source.policy_id))}/", lambda _: f"{target.policy_id}/", name)


def _random(saved: SavedPolicy, shapes: Mapping[str, tuple[int, ...]]) -> SavedPolicy:
    generator = np.random.default_rng(0)
    weights = {name: generator.uniform(0, 0.01, shape).astype(np.float32) for name, shape in shapes.items()}
    return replace(saved, weights=weights)


def _as_array(name: Any, value: Any) -> Array:
    array = np.array(value.detach().cpu().numpy() if hasattr(value, "detach") else value)
    if not isinstance(name, str) or array.dtype.kind not in "biuf":
        raise RayviveError(
            f"set_weights: {name!r} is not an array of numbers. Pass what get_weights returned."
        )
    return array
