"""The one table of what differs between Ray releases, as read from their published wheels.

`Behaviour(version).some_fact` looks a fact up. docs/releases.md is generated from this file.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar, overload

from rayvive.releases.versions import Release, Version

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


@dataclass(frozen=True)
class Key:
    """A key of the `model` section, which releases from `first` and before `end` have. Others rejected it."""

    default: Any = None
    first: str = "0.7"
    end: str = "99.0"

    def exists_in(self, version: Version) -> bool:
        return _version(self.first) <= max(version, OLDEST) < _version(self.end)


UNSET = -1  # RLlib's value for a deprecated key that the user left alone

MODEL_KEYS: Mapping[str, Key] = {
    "fcnet_hiddens": Key([256, 256]),
    "fcnet_activation": Key("tanh"),
    "conv_filters": Key(None),
    "conv_activation": Key("relu"),
    "post_fcnet_hiddens": Key([], "1.3"),
    "post_fcnet_activation": Key("relu", "1.3"),
    "free_log_std": Key(False),
    "squash_to_range": Key(False, end="0.7.3"),
    "no_final_linear": Key(False, "0.7.3"),
    "vf_share_layers": Key(True, "0.7.3"),
    "use_lstm": Key(False),
    "max_seq_len": Key(20),
    "lstm_cell_size": Key(256),
    "lstm_use_prev_action_reward": Key(False),
    "lstm_use_prev_action": Key(False, "1.1"),
    "lstm_use_prev_reward": Key(False, "1.1"),
    "state_shape": Key(None, "0.7.3", "1.0"),
    "_time_major": Key(False, "1.0"),
    "use_attention": Key(False, "1.2"),
    "attention_num_transformer_units": Key(1, "1.2"),
    "attention_dim": Key(64, "1.2"),
    "attention_num_heads": Key(1, "1.2"),
    "attention_head_dim": Key(32, "1.2"),
    "attention_memory_inference": Key(50, "1.2"),
    "attention_memory_training": Key(50, "1.2"),
    "attention_position_wise_mlp_dim": Key(32, "1.2"),
    "attention_init_gru_gate_bias": Key(2.0, "1.2"),
    "attention_use_n_prev_actions": Key(0, "1.3"),
    "attention_use_n_prev_rewards": Key(0, "1.3"),
    "framestack": Key(True),
    "num_framestacks": Key("auto", "1.2", "1.7"),
    "dim": Key(84),
    "grayscale": Key(False),
    "zero_mean": Key(True),
    "custom_model": Key(None),
    "custom_options": Key({}, end="1.0"),
    "custom_model_config": Key({}, "0.8.6"),
    "custom_action_dist": Key(None, "0.7.4"),
    "custom_preprocessor": Key(None),
    "_use_default_native_models": Key(False, "1.4"),
    "_disable_preprocessor_api": Key(False, "1.8"),
    "_disable_action_flattening": Key(False, "1.11"),
    "encoder_latent_dim": Key(None, "2.4"),
}

MODEL_DEFAULTS: Mapping[str, Any] = {name: key.default for name, key in MODEL_KEYS.items()}

# By an image's height and width: (filters, kernel, stride) for each layer. No release changed an entry.
DEFAULT_FILTERS: Mapping[tuple[int, ...], list[Any]] = {
    (84, 84): [(16, 8, 4), (32, 4, 2), (256, 11, 1)],
    (42, 42): [(16, 4, 2), (32, 4, 2), (256, 11, 1)],
    (240, 320): [(16, (12, 16), (7, 9)), (32, 6, 4), (256, 9, 1)],
    (480, 640): [(16, (24, 32), (14, 18)), (32, 6, 4), (256, 9, 1)],
    (10, 10): [(16, 5, 2), (32, 5, 2)],
    (96, 96): [(16, 8, 4), (32, 4, 2), (256, 11, 2)],
    (64, 64): [(32, 4, 2), (64, 4, 2), (128, 4, 2), (256, 4, 2)],
}

RAM_SCALING = (128.0, 128.0)  # (offset, divisor), for every observation of shape (128,)


def model_defaults(version: Version) -> dict[str, Any]:
    """The `model` section as that release filled it in."""
    return {name: copy.copy(key.default) for name, key in MODEL_KEYS.items() if key.exists_in(version)}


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

    # Observations

    one_hot_multi_discrete = since("1.2", "A MultiDiscrete observation is one-hot encoded")
    ram_wraps = before("1.3", "A uint8 Box of shape (128,) wraps around when 128 is subtracted from it")
    area_resize = since("1.6", "An Atari screen is resized by area, not bilinearly")
    pg_skips_preprocessor = since("1.10", "PG has `_disable_preprocessor_api` on by default")
    no_preference_skips_preprocessor = Fact(
        "`preprocessor_pref=None` turns preprocessing off", False, {"1.7": True, "1.8": False, "2.1": True}
    )

    # Actions

    clips_actions = before("1.5", "`clip_actions` is on by default")
    has_normalize_actions = since("0.8.1", "`normalize_actions` exists")
    normalizes_actions = since("1.5", "`normalize_actions` is on by default, and no longer an env wrapper")
    single_action_unsquashes = Fact(
        "`compute_single_action` applies `normalize_actions`",
        False,
        {"1.5": True, "1.8": False, "1.11": True},
    )
    single_action_clips = before("1.8", "`compute_single_action` applies `clip_actions`")
    normalizing_skips_unbounded = since("1.11", "`normalize_actions` leaves an unbounded Box alone")
    categorical_integer_box = since("1.4", "A signed integer Box action is chosen like a MultiDiscrete")
    normalizing_offsets_integers = since("1.13", "`normalize_actions` adds an integer Box's lower bound")

    # Which network is built

    default_framework = Fact("The default `framework`", "tf", {"2.4": "torch"})
    always_model_v1 = before("0.7.4", "Every built-in TensorFlow network is a ModelV1")
    images_get_dense_layers = during("0.7.5", "0.7.7", "A TensorFlow ModelV2 reads an image as a flat vector")
    built_in_tf_lstm = Fact(
        "What `use_lstm` does to a built-in TensorFlow network",
        "ModelV1 cell",
        {"0.8.5": "nothing", "0.8.6": "Keras cell"},
    )
    wraps_custom_model_v2 = since("1.2", "`use_lstm` and `use_attention` wrap a custom ModelV2")
    complex_input = Fact(
        "Which observations get the complex-input network",
        "none",
        {"1.3": "Tuple with an image", "1.7": "nested with an image", "1.10": "all but vectors and images"},
    )
    stacks_frames_in_model = during(
        "1.2", "1.7", "`num_framestacks` can make the vision network stack frames"
    )

    # Fully connected and vision networks

    has_post_fcnet = since("1.3", "`post_fcnet_hiddens` exists")
    v1_has_no_final_linear = since("0.7.3", "A ModelV1 honours `no_final_linear`")
    v2_has_free_log_std = since("0.8.6", "The fully connected ModelV2 honours `free_log_std`")
    torch_has_no_final_linear = since("0.8.5", "torch's fully connected network honours `no_final_linear`")
    torch_has_value_tower = since("0.8.6", "torch's fully connected network honours `vf_share_layers`")
    torch_has_conv_activation = since("0.8.5", "torch's vision network honours `conv_activation`")
    torch_vision_has_options = since(
        "0.8.7", "torch's vision network honours `vf_share_layers` and `no_final_linear`"
    )
    torch_vision_value_is_rectified = during("0.8.7", "1.0", "torch's vision value tower ends in a ReLU")
    tf_vision_value_reads = Fact(
        "What the shared value head of TensorFlow's vision network reads",
        "last convolution",
        {"1.3": "output", "1.7": "last hidden layer"},
    )
    complex_input_has_towers = since("1.10", "Each flat part of a complex input gets dense layers of its own")
    torch_saves_towers = since("2.1", "torch saves the weights of those dense layers")

    # Recurrent networks

    keras_lstm_has_hard_gates = before("0.8.7", "The Keras LSTM has hard-sigmoid gates on any TensorFlow")
    lstm_previous_step = Fact(
        "How the LSTM wrapper is told to read the previous action and reward",
        "ignored",
        {"0.8.7": "one key", "1.1": "two keys"},
    )
    previous_action_one_hot = Fact(
        "Which previous actions are one-hot encoded", "none", {"1.1": "not nested", "1.11": "all"}
    )
    attention_reads_encoder = since("1.3", "Attention reads the wrapped network, not the observation")

    # Policy-gradient algorithms

    ppo_overrides_sharing = before("1.2", "PPO's own `vf_share_layers` (False) overwrites the model's")
    v1_value_is_a_branch = since("0.7.3", "A ModelV1's value function follows `vf_share_layers`")
    marwil_is_model_v1 = before("0.8.2", "MARWIL builds a ModelV1, with a linear value head")
    has_bc = since("1.0", "BC exists")
    appo_has_target = since("0.7.4", "APPO has a target network")
    coefficients_precede_value = Fact(
        "The algorithms that create their loss coefficients before a ModelV1's value function",
        "PPO",
        {"0.7.1": "", "0.7.3": "IMPALA", "0.7.4": "PPO IMPALA APPO"},
    )
    entropy_is_a_variable = since("0.7.3", "PPO and IMPALA keep `entropy_coeff` in a variable")

    # Algorithms other than the policy-gradient ones

    dqn_reads_last_layer = before("0.7.3", "DQN's heads read a ModelV1's last hidden layer, not its output")
    dqn_heads_precede_encoders = during(
        "0.7.3", "0.7.4", "DQN's flat vector holds both networks' heads before either encoder"
    )
    has_r2d2 = since("1.3", "R2D2 exists, and passes a recurrent state through DQN's network")
    parameter_noise_is_slim = before("0.8.5", "Parameter noise normalizes before the activation, not after")
    tf_noisy_layers = Fact(
        "The weights of TensorFlow's noisy layers", "saved", {"0.8.1": "not saved", "0.8.7": "saved"}
    )
    torch_noisy_layers = Fact(
        "The weights of torch's noisy layers", "not built", {"0.8.7": "not saved", "1.1": "saved"}
    )
    torch_dqn_heads = Fact(
        "Which heads torch's DQN has", "dueling, or one layer", {"0.8.6": "dueling, or none", "0.8.7": "full"}
    )
    torch_value_stream_mirrors_advantages = since(
        "1.6", "torch's state-value stream is noisy and distributional where the advantages are"
    )
    torch_softmax_spans_batch = Fact(
        "When torch's distributional DQN takes its softmax across the batch",
        "always",
        {"1.0": "if dueling", "1.5": "never"},
    )
    ddpg_actor = Fact(
        "How TensorFlow's DDPG actor is built",
        "scopes",
        {"0.7.3": "ModelV2", "0.7.4": "scopes", "0.8.5": "Keras"},
    )
    ddpg_allows_unbounded = since("0.8.6", "DDPG leaves the actions of an unbounded Box unsquashed")
    ddpg_final_noise_scale = Fact("DDPG's default final noise scale", 0.02, {"0.8.3": 1.0, "1.7": 0.02})
    td3_final_noise_scale = Fact("TD3's default final noise scale", 1.0, {})
    sac_actor = Fact(
        "What SAC's actor is", "none", {"0.7.4": "triangular", "0.8.1": "dense layers", "1.3": "catalog"}
    )
    sac_has_distributions = since(
        "0.8.3", "SAC has discrete actions, and an unsquashed Gaussian if unnormalized"
    )
    sac_has_fcnet_keys = since("0.8.5", "SAC's sections say `fcnet_hiddens`, and `model` is always built")
    sac_actor_section = Fact("The section of SAC's actor", "policy_model", {"2.0": "policy_model_config"})
    sac_section_replaces_defaults = since(
        "2.2", "That section replaces SAC's defaults, and is not laid over them"
    )
    sac_inherits_model_section = since("2.4", "SAC's actor takes further settings from `model`")
    sac_log_std_range = Fact(
        "What SAC clips its log standard deviations to", (-20.0, 2.0), {"1.4": (-5.0, 2.0)}
    )
    evolution_is_model_v1 = before("0.8.6", "ES and ARS build a ModelV1 in TensorFlow")


def facts() -> Iterator[Fact[Any]]:
    return (value for value in vars(Behaviour).values() if isinstance(value, Fact))


def narrowed(release: Release, config: Mapping[str, Any]) -> Release:
    """`release` without those that would have rejected a key of the `model` section, unless all would."""
    model = config.get("model")
    keys = [key for name, key in MODEL_KEYS.items() if isinstance(model, Mapping) and name in model]
    earliest = max([release.earliest, *(_version(key.first) for key in keys)])
    latest = min([release.latest, *(_just_before(_version(key.end)) for key in keys)])
    return Release(earliest, latest) if earliest <= latest else release


def _just_before(version: Version) -> Version:
    major, minor, patch = version
    if patch:
        return major, minor, patch - 1
    return (major, minor - 1, 99) if minor else (major - 1, 99, 99)


def candidates(release: Release) -> list[Behaviour]:
    """One release for each stretch of `release` over which no fact changes, oldest first."""
    changes = {start for fact in facts() for start in fact.history}
    inside = {start for start in changes if release.earliest < start <= release.latest}
    return [Behaviour(version) for version in sorted({release.earliest} | inside)]
