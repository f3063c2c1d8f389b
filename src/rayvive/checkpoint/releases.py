"""The one table of what differs between Ray releases, as read from their published wheels.

`Behaviour(version).some_fact` looks a fact up. docs/releases.md is generated from this file.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Generic, Self, TypeVar, overload

from rayvive.checkpoint.saved import Release, Version

T = TypeVar("T")

OLDEST: Version = (0, 7, 0)


def _version(text: str) -> Version:
    major, minor, patch = (*map(int, text.split(".")), 0)[:3]
    return major, minor, patch


class Fact(Generic[T]):
    """Something that is `first` in the oldest release, and changes at each release in `changes`."""

    def __init__(self, meaning: str, first: T, changes: Mapping[str, T]) -> None:
        self.meaning = meaning
        self.history: dict[Version, T] = {OLDEST: first} | {_version(v): x for v, x in changes.items()}

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def at(self, version: Version) -> T:
        return self.history[max(start for start in self.history if start <= max(version, OLDEST))]

    @overload
    def __get__(self, release: None, owner: type) -> Self: ...
    @overload
    def __get__(self, release: Behaviour, owner: type) -> T: ...
    def __get__(self, release: Behaviour | None, owner: type) -> T | Self:
        if release is None:
            return self
        release.consulted.add(self)
        return self.at(release.version)


def since(version: str, meaning: str) -> Fact[bool]:
    return Fact(meaning, False, {version: True})


def before(version: str, meaning: str) -> Fact[bool]:
    return Fact(meaning, True, {version: False})


def during(first: str, end: str, meaning: str) -> Fact[bool]:
    """True from `first`, and false again from `end`."""
    return Fact(meaning, False, {first: True, end: False})


# The same in every release that has the key. Which keys a release reads is among the facts below.
MODEL_DEFAULTS: Mapping[str, Any] = {
    "fcnet_hiddens": [256, 256],
    "fcnet_activation": "tanh",
    "conv_filters": None,
    "conv_activation": "relu",
    "post_fcnet_hiddens": [],
    "post_fcnet_activation": "relu",
    "free_log_std": False,
    "no_final_linear": False,
    "vf_share_layers": True,
    "use_lstm": False,
    "max_seq_len": 20,
    "lstm_cell_size": 256,
    "lstm_use_prev_action": False,
    "lstm_use_prev_reward": False,
    "_time_major": False,
    "use_attention": False,
    "attention_num_transformer_units": 1,
    "attention_dim": 64,
    "attention_num_heads": 1,
    "attention_head_dim": 32,
    "attention_memory_inference": 50,
    "attention_memory_training": 50,
    "attention_position_wise_mlp_dim": 32,
    "attention_init_gru_gate_bias": 2.0,
    "attention_use_n_prev_actions": 0,
    "attention_use_n_prev_rewards": 0,
    "framestack": True,
    "dim": 84,
    "grayscale": False,
    "zero_mean": True,
    "custom_model": None,
    "custom_action_dist": None,
    "custom_preprocessor": None,
}


class Behaviour:
    """What one release did. It notes the facts that were looked up, so that like releases can be skipped."""

    def __init__(self, version: Version) -> None:
        self.version = version
        self.consulted: set[Fact[Any]] = set()

    def __str__(self) -> str:
        return ".".join(map(str, self.version))

    def differences(self, other: Behaviour) -> list[Fact[Any]]:
        """The facts looked up here so far that `other` would answer differently."""
        return [f for f in facts() if f in self.consulted and f.at(self.version) != f.at(other.version)]

    model_defaults = MODEL_DEFAULTS

    # Observations

    one_hot_multi_discrete = since("1.2", "A MultiDiscrete observation is one-hot encoded")
    ram_wraps = before("1.3", "A uint8 Box of shape (128,) wraps around when 128 is subtracted from it")
    area_resize = since("1.6", "An Atari screen is resized by area, not bilinearly")

    # Actions

    clips_actions = before("1.5", "`clip_actions` is on by default")
    has_normalize_actions = since("0.8.1", "`normalize_actions` exists")
    normalizes_actions = since("1.5", "`normalize_actions` is on by default, and the policy does the scaling")

    # Algorithms other than the policy-gradient ones


def facts() -> Iterator[Fact[Any]]:
    return (value for value in vars(Behaviour).values() if isinstance(value, Fact))


def candidates(release: Release) -> list[Behaviour]:
    """One release for each stretch of `release` over which no fact changes, oldest first."""
    changes = {start for fact in facts() for start in fact.history}
    inside = {start for start in changes if release.earliest < start <= release.latest}
    return [Behaviour(version) for version in sorted({release.earliest} | inside)]
