"""The new API stack: each layout, each default module, and each connector."""

from definitions import Box, Case, Dict, Discrete, MultiBinary, MultiDiscrete, Policy, Tuple

BOUNDED = Box([-2.0, 0.0, 1.0], [2.0, 5.0, 1.5], [3])
SMALL = Box(-0.3, 0.3, [2])
WIDE = Box([-50.0, 0.0, 100.0], [50.0, 0.1, 130.0], [3])
NESTED = {
    "type": "Dict",
    "spaces": {"z": WIDE, "kind": Discrete(3), "more": Tuple(MultiDiscrete([2, 3]), MultiBinary(2))},
}
SCREEN = Box(0.0, 4.0, [7, 6, 1])
CONVOLUTIONS = [[3, [3, 2], 2], [4, 2, [1, 2], "valid"], [3, 1, 2]]


def flatten(**settings):
    return "flatten_observations.FlattenObservations", settings


def mean_std(**settings):
    return "mean_std_filter.MeanStdFilter", settings


def previous(actions, rewards):
    return "prev_actions_prev_rewards.PrevActionsPrevRewards", {
        "n_prev_actions": actions,
        "n_prev_rewards": rewards,
    }


def frames(count):
    return "frame_stacking.FrameStackingEnvToModule", {"num_frames": count}


def case(ray, algorithm, label, model=(), config=(), connectors=(), **fields):
    config = {"model": {"fcnet_hiddens": [7, 6], **dict(model)}, **dict(config)}
    if connectors:
        config["connectors"] = list(connectors)
    name = f"ray{ray.replace('.', '_')}_new_{algorithm.lower()}_{label}"
    return Case(name, ray, algorithm, "torch", config, **{"new_stack": True, **fields})


LSTM = {"use_lstm": True, "lstm_cell_size": 5}
POST = {"post_fcnet_hiddens": [5], "post_fcnet_activation": "elu"}
HEAD = {"head_fcnet_hiddens": [5], "head_fcnet_activation": "swish"}
RAINBOW = {"num_atoms": 5, "v_min": -3.0, "v_max": 7.0}
MASKING = "ray.rllib.examples.rl_modules.classes.action_masking_rlm.ActionMaskingTorchRLModule"
DEFAULTS = {"extra": {"config_hint": {}}}

CASES = [
    # A module inside an old Policy.
    case("2.6.3", "PPO", "in_policy", POST, {"observation_filter": "MeanStdFilter"}, new_stack=False,
         observation_space=Dict(kind=Discrete(3), z=WIDE), action_space=BOUNDED),
    # A description in JSON, and an archive of torch's.
    case("2.10.0", "PPO", "lstm", {**LSTM, **POST, "encoder_latent_dim": 4}),
    case("2.10.0", "PPO", "conv", {"conv_filters": CONVOLUTIONS, "free_log_std": True},
         {"normalize_actions": False, "clip_actions": True}, observation_space=SCREEN, action_space=SMALL),
    case("2.24.0", "PPO", "flatten", observation_space=NESTED,
         connectors=[("AddObservationsFromEpisodesToBatch", {}), flatten()]),
    case("2.24.0", "BC", "alone", POST, saved_as="module"),
    # Components whose connectors saved only their spaces.
    case("2.34.0", "PPO", "history", {"vf_share_layers": True}, observation_space=WIDE,
         connectors=[mean_std(), previous(2, 3), flatten()]),
    case("2.34.0", "PPO", "frames", {"conv_filters": CONVOLUTIONS}, observation_space=SCREEN,
         connectors=[frames(3)]),
    case("2.38.0", "APPO", "filter", {**HEAD, "log_std_clip_param": 0.4}, observation_space=NESTED,
         action_space=BOUNDED, connectors=[flatten(), mean_std(clip_by_value=1.5)]),
    case("2.38.0", "DQN", "noisy_rainbow", HEAD, {**RAINBOW, "noisy": True}),
    case("2.38.0", "SAC", "box", HEAD, action_space=BOUNDED),
    # Components with a list of connectors.
    case("2.40.0", "DQN", "rainbow", HEAD, RAINBOW),
    case("2.40.0", "PPO", "nested_filter", observation_space=Dict(a=WIDE, b=SMALL),
         action_space=MultiDiscrete([3, 2]), connectors=[mean_std(de_mean_to_zero=False), flatten()]),
    case("2.40.0", "MARWIL", "alone", HEAD, action_space=BOUNDED, saved_as="module", **DEFAULTS),
    case("2.48.0", "IMPALA", "lstm_history", {**LSTM, "vf_share_layers": False},
         connectors=[previous(1, 1), flatten(), mean_std()]),
    case("2.48.0", "DQN", "lstm", LSTM),
    case("2.48.0", "PPO", "nested_actions", {"fcnet_activation": "linear"}, {"normalize_actions": False},
         action_space=Dict(move=SMALL, pick=Tuple(Discrete(3), MultiDiscrete([2, 2])))),
    case("2.61.0", "PPO", "agents", config={"agent_of_module": {"left": "a", "right": "b"}},
         policies={"left": Policy(NESTED, Discrete(3)), "right": Policy(WIDE, BOUNDED)},
         connectors=[flatten(multi_agent=True), mean_std(multi_agent=True)]),
    case("2.61.0", "PPO", "msgpack", {**HEAD, "fcnet_use_layernorm": True, "head_fcnet_use_layernorm": True,
         "free_log_std": True, "log_std_clip_param": 0.2, "fcnet_activation": "LeakyReLU"},
         action_space=BOUNDED, connectors=[mean_std()], saved_as="msgpack"),
    case("2.61.0", "APPO", "frames_lstm", {**LSTM, "conv_filters": CONVOLUTIONS, "conv_activation": "tanh"},
         observation_space=SCREEN, connectors=[mean_std(), frames(4)]),
    case("2.61.0", "PPO", "masked", HEAD, {"module_class": MASKING},
         observation_space=Dict(action_mask=MultiBinary(4), observations=SMALL)),
    case("2.61.0", "DQN", "rainbow", HEAD, RAINBOW),
    case("2.61.0", "DQN", "plain", config={"dueling": False}, env="CartPole-v1"),
    case("2.61.0", "SAC", "box", {"fusionnet_hiddens": [4], "log_std_clip_param": 0.2}, env="Pendulum-v1"),
    case("2.61.0", "SAC", "discrete", {"fusionnet_hiddens": [4]}),
    case("2.61.0", "BC", "alone", LSTM, saved_as="module"),
]  # fmt: skip
