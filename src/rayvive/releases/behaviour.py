"""How each Ray release computed, as read from the published wheels.

`Behaviour(version).some_fact` looks a fact up. docs/releases.md is generated from this file.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Generic, Self, TypeVar, overload

from rayvive.releases.history import OLDEST, Release, Version, as_version, dotted

T = TypeVar("T")


class Fact(Generic[T]):
    """A behaviour that depends on the release: its value is `first` until a release in `changes`."""

    def __init__(self, meaning: str, first: T, changes: Mapping[str, T]) -> None:
        self.meaning = meaning
        self.history: dict[Version, T] = {OLDEST: first} | {as_version(v): x for v, x in changes.items()}

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def at(self, version: Version) -> T:
        """Return the value in this release."""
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
    """Return a fact that is true from `version` on."""
    return Fact(meaning, False, {version: True})


def before(version: str, meaning: str) -> Fact[bool]:
    """Return a fact that is true until `version`, and false from there on."""
    return Fact(meaning, True, {version: False})


def during(first: str, end: str, meaning: str) -> Fact[bool]:
    """Return a fact that is true from `first`, and false again from `end`."""
    return Fact(meaning, False, {first: True, end: False})


ConvLayer = tuple[int, int | tuple[int, int], int | tuple[int, int]]  # filters, kernel, stride

# By an image's height and width.
DEFAULT_FILTERS: Mapping[tuple[int, ...], list[ConvLayer]] = {
    (84, 84): [(16, 8, 4), (32, 4, 2), (256, 11, 1)],
    (42, 42): [(16, 4, 2), (32, 4, 2), (256, 11, 1)],
    (240, 320): [(16, (12, 16), (7, 9)), (32, 6, 4), (256, 9, 1)],
    (480, 640): [(16, (24, 32), (14, 18)), (32, 6, 4), (256, 9, 1)],
    (10, 10): [(16, 5, 2), (32, 5, 2)],
    (96, 96): [(16, 8, 4), (32, 4, 2), (256, 11, 2)],
    (64, 64): [(32, 4, 2), (64, 4, 2), (128, 4, 2), (256, 4, 2)],
}

SMALLER_64X64_FILTERS: list[ConvLayer] = [(16, 4, 2), (32, 4, 2), (64, 4, 2), (128, 4, 2)]

RAM_SCALING = (128.0, 128.0)  # (offset, divisor), for every observation of shape (128,)


class Behaviour:
    """The facts of one release.

    It records which facts were read, so that callers can skip other releases that agree on those.
    """

    def __init__(self, version: Version) -> None:
        self.version = version
        self.consulted: set[Fact[Any]] = set()

    def __str__(self) -> str:
        return dotted(self.version)

    def differences(self, other: Behaviour) -> list[Fact[Any]]:
        """Return the facts read so far that have another value in `other`."""
        return [f for f in facts() if f in self.consulted and f.at(self.version) != f.at(other.version)]

    def answers(self) -> dict[str, Any]:
        """Return the values of the facts read so far, by name."""
        return {fact.name: fact.at(self.version) for fact in self.consulted}

    def default_filters(self, sides: tuple[int, ...]) -> list[ConvLayer] | None:
        """Return the default `conv_filters` for an image of this height and width, if it has any."""
        if sides == (64, 64) and self.smaller_64x64_filters:
            return SMALLER_64X64_FILTERS
        return DEFAULT_FILTERS.get(sides)

    def next_change(self, latest: Version) -> Version | None:
        """Return the first later release, up to `latest`, in which a fact read so far changes."""
        changes = (start for fact in self.consulted for start in fact.history)
        return min((start for start in changes if self.version < start <= latest), default=None)

    # Observations

    one_hot_multi_discrete = since("1.2", "A MultiDiscrete observation is one-hot encoded")
    ram_wraps = before("1.3", "A uint8 Box of shape (128,) wraps around when 128 is subtracted from it")
    area_resize = since("1.6", "An Atari screen is resized by area, not bilinearly")
    may_resize_with_skimage = since("1.6", "Without OpenCV, images are resized by scikit-image")
    pg_skips_preprocessor = since("1.10", "PG has `_disable_preprocessor_api` on by default")
    no_preference_skips_preprocessor = Fact(
        "`preprocessor_pref=None` turns preprocessing off", False, {"1.7": True, "1.8": False, "2.1": True}
    )
    filter_epsilon = Fact("What a MeanStdFilter adds to the standard deviation", 1e-8, {"1.10": 1e-6})
    sorts_dict_members = since("1.12", "A network takes a Dict's members, and gives actions, by sorted key")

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
    connectors_feed_scaled_action = before(
        "2.2", "With connectors, the previous action is the environment's, not the policy's"
    )

    # Which network is built

    has_torch_catalog = since("0.7.0", "torch's networks are those that later releases kept")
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
    smaller_64x64_filters = since("2.43", "The default convolutions of a 64x64 image have half the filters")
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
    connectors_keep_state = since("2.1", "Connectors give a model its last state, not the one before")
    connectors_keep_memory = since("2.3", "Connectors give attention its memory in the right order")
    attention_reads_encoder = since("1.3", "Attention reads the wrapped network, not the observation")

    # Policy-gradient algorithms

    ppo_overrides_sharing = before("1.2", "PPO's own `vf_share_layers` (False) overwrites the model's")
    v1_value_is_a_branch = since("0.7.3", "A ModelV1's value function follows `vf_share_layers`")
    marwil_is_model_v1 = before("0.8.2", "MARWIL builds a ModelV1, with a linear value head")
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
        "first form",
        {"0.7.0": "scopes", "0.7.3": "ModelV2", "0.7.4": "scopes", "0.8.5": "Keras"},
    )
    ddpg_allows_unbounded = since("0.8.6", "DDPG leaves the actions of an unbounded Box unsquashed")
    ddpg_final_noise_scale = Fact("DDPG's default final noise scale", 0.02, {"0.8.3": 1.0, "1.7": 0.02})
    simple_q_has_hiddens = before("0.8.5", "SimpleQ has a head of `hiddens`")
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

    # What a user's model class meets

    options_key = Fact("Where a model's own options are", "custom_options", {"0.8.6": "custom_model_config"})
    torch_takes_options = since("0.8.5", "A torch model gets its options as keyword arguments too")
    tf_takes_options = since("0.8.6", "A TensorFlow model gets its options as keyword arguments too")
    catalog_passes_options = since("1.0", "`get_model_v2` itself passes those keyword arguments")
    catalog_wraps_built_ins = since("0.8.6", "`get_model_v2` honours `use_lstm`")
    try_import_tf_gives_three = since("0.8.7", "`try_import_tf` returns `(tf1, tf, version)`")
    finds_variables = since("1.2", "`register_variables` is optional")
    finds_variables_in_modules = since("1.13", "Variables are found in any `tf.Module`, not only in Keras's")
    torch_acts_in_eval_mode = since("1.2", "A torch model is put in eval mode to act")
    passes_state_through = since("1.3", "A model that returns no state hands on the one that it was given")
    restores_nested_observations = since("1.3", "`restore_original_dimensions` takes a nested space itself")
    dotted_model_gets_options = since("2.0", "A `custom_model` named by its path gets only its options")
    torch_saves_towers_twice = since("2.3", "torch's complex-input network saves each part's layers twice")
    modules_take_keywords = since("2.38", "An `RLModule` takes keywords, and its heads clip the log std")
    modules_act_in_eval_mode = since("2.54", "An `RLModule` acts in eval mode; its layers may be normalised")

    # The new API stack

    restores_from_learner = since("2.12", "A restored Policy acts with its learner's weights, not its own")
    has_default_model_config = since("2.38", "Heads follow `head_fcnet_*`, not `post_fcnet_*`")
    clips_log_std = since("2.38", "A Gaussian's log standard deviations are clipped to `log_std_clip_param`")
    centres_atoms_over_actions = before("2.41", "A dueling, distributional DQN centres over its actions")

    # What a script meets

    passes_env_config_to_gym = since("1.0", "`env_config` reaches `gym.make`")
    uses_gymnasium = since("2.3", "Spaces and environments are gymnasium's")
    has_horizon = before("2.3", "The sampler ends an episode at `horizon`, or else at the spec's time limit")
    horizon_lifts_time_limit = since("1.2", "A `horizon` beyond the environment's time limit raises that")
    soft_horizon_keeps_state = before("1.1", "A recurrent policy keeps its state over a soft horizon")
    feeds_reward_before_first_turn = before(
        "1.1", "An agent that joins late reads the reward that comes with its first observation"
    )
    ordered_dict_spaces = before("2.39", "A Dict space holds and samples OrderedDicts")
    returns_action_prob = since("0.7.4", "`action_prob` and `action_logp` are returned")
    returns_dist_inputs = since("0.8.5", "The logits are `action_dist_inputs`, not `behaviour_logits`")
    greedy_logp_is_zero = since("0.8.2", "A greedy action has probability 1")
    policy_scales = during("1.5", "1.8", "`Policy.compute_single_action` scales as the config says")
    batch_is_scaled = since("1.11", "The trainer's `compute_actions` unsquashes")
    tuple_actions_are_batches = before("0.8.6", "A Tuple action is a list of arrays with a batch axis")
    connectors_ignore_filter = before("2.1", "With connectors, the sampler skips the filter")
    skips_filter_with_connectors = since("2.2", "With connectors, `compute_single_action` skips the filter")
    eval_mode_forgets_state = during("2.3", "2.6", "The connectors' `in_eval` drops states and last actions")
    connectors_by_default = since("2.3", "`enable_connectors` is on by default")
    callbacks_are_a_class = since("0.8.5", "`callbacks` is a class, not a dict of functions")
    has_config_classes = since("2.0", "`PPOConfig` and its kin exist")
    pettingzoo_spaces_by_agent = since("2.8", "The PettingZoo wrappers have a Dict of spaces, by agent")
    policy_state_is_a_dict = since("1.5", "`Policy.get_state` holds the weights under a key")
    exports_torchscript = before("2.1", "`export_model` writes TorchScript, not a pickled torch module")
    exports_saved_model_onnx = before("2.1", "TensorFlow's ONNX export is named saved_model.onnx")
    rollout_renders = before("1.7", "`rllib rollout` shows the environment unless told not to")
    rollout_stops_at_either = since("1.3", "`--steps` holds beside `--episodes`")
    analysis_ranks_by_last = since("1.0", "`ExperimentAnalysis` ranks trials by their last result")
    has_checkpoint_objects = since("1.10", "`get_best_checkpoint` returns an object, not a path")
    evaluation_is_nested = before("2.10", "`evaluate()` returns its results under the key `evaluation`")
    default_config_is_an_object = since("2.2", "`get_default_config` returns such an object")


def facts() -> Iterator[Fact[Any]]:
    """Yield every fact of `Behaviour`."""
    return (value for value in vars(Behaviour).values() if isinstance(value, Fact))


def candidates(release: Release) -> list[Behaviour]:
    """Return the first release of `release`, and each later one at which some fact changes."""
    changes = {start for fact in facts() for start in fact.history}
    inside = {start for start in changes if release.earliest < start <= release.latest}
    return [Behaviour(version) for version in sorted({release.earliest} | inside)]
