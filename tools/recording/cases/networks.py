"""The built-in networks and their options, on each side of the changes in the release table.

Most cases hold several small policies, each named for what it covers.
"""

from definitions import Box, Case, Dict, Discrete, MultiBinary, MultiDiscrete, Policy, Tuple

VECTOR = Box(-2.0, 2.0, [5])
IMAGE = Box(0.0, 1.0, [7, 6, 2])
SCREEN = Box(0, 255, [210, 160, 3], "uint8")
RAM = Box(0, 255, [128], "uint8")
LOPSIDED = Box([-0.5, 0.0], [0.25, 2.0], [2])
GEARS = MultiDiscrete([2, 3])
NESTED_IMAGE = Dict(camera=IMAGE, gear=Discrete(3), levers=GEARS, speed=Box(-1.0, 1.0, [2]))
# With its preprocessor on, RLlib sized the input wrongly for an image beside a Discrete, and failed.
NESTED_BOXES = Dict(camera=IMAGE, speed=Box(-1.0, 1.0, [2]))

FILTERS = {"conv_filters": [[4, [3, 3], 2], [5, [4, 3], 1]]}
SEPARATE, SHARED = {"vf_share_layers": False}, {"vf_share_layers": True}
NO_FINAL = {"no_final_linear": True}
POST = {"post_fcnet_hiddens": [7, 6], "post_fcnet_activation": "tanh"}
LSTM = {"use_lstm": True, "lstm_cell_size": 6, "max_seq_len": 4}
PREVIOUS = {"lstm_use_prev_action": True, "lstm_use_prev_reward": True}
PREVIOUS_AS_ONE_KEY = {"lstm_use_prev_action_reward": True}
ATTENTION = {
    "use_attention": True,
    "attention_num_transformer_units": 2,
    "attention_dim": 4,
    "attention_num_heads": 2,
    "attention_head_dim": 3,
    "attention_memory_inference": 3,
    "attention_memory_training": 3,
    "attention_position_wise_mlp_dim": 5,
    "max_seq_len": 4,
}
ONE_UNIT = {"attention_num_transformer_units": 1}
WINDOWS = {"attention_use_n_prev_actions": 3, "attention_use_n_prev_rewards": 2}

TF_ACTIVATIONS = [
    "linear",
    "elu",
    "swish",
    "sigmoid",
    "selu",
    "softplus",
    "softsign",
    "leaky_relu",
    "relu6",
    "gelu",
]
TORCH_ACTIVATIONS = [
    "elu",
    "swish",
    "silu",
    "Identity",
    "Sigmoid",
    "SELU",
    "Softplus",
    "Softsign",
    "LeakyReLU",
    "ReLU6",
    "Hardtanh",
    "GELU",
]


def net(*options, sees=VECTOR, acts=None, **overrides):
    model = {"fcnet_hiddens": [8, 6]}
    for option in options:
        model.update(option)
    return Policy(sees, acts or Discrete(4), {"model": model, **overrides})


def screen(dim, **options):
    filters = [[2, [4, 4], 4], [3, [-(-dim // 4)] * 2, 1]]
    return net({"dim": dim, "conv_filters": filters, **options}, sees=SCREEN)


def case(name, ray, framework, notes, algorithm="A2C", config=None, **policies):
    return Case(name, ray, algorithm, framework, config or {}, policies=policies, iterations=0, notes=notes)


def single(name, ray, framework, notes, policy, algorithm="A2C", **fields):
    spaces = {"observation_space": policy.observation_space, "action_space": policy.action_space}
    return Case(
        name, ray, algorithm, framework, policy.config, notes=notes, **{"iterations": 0, **spaces, **fields}
    )


def survey(name, ray, framework, *left_out):
    """What most agents use, under PPO, on a release between those that the other cases name."""
    previous = PREVIOUS_AS_ONE_KEY if ray.startswith("1.0") else PREVIOUS
    policies = {
        "log_std": net(
            {"free_log_std": True}, sees=Dict(at=Discrete(3), gears=GEARS, speed=VECTOR), acts=LOPSIDED
        ),
        "lstm": net(LSTM, previous, acts=GEARS),
        "vision": net(FILTERS, sees=IMAGE),
        "complex": net(FILTERS, sees=NESTED_BOXES),
        "attention": net(ATTENTION, ONE_UNIT),
    }
    chosen = {key: policy for key, policy in policies.items() if key not in left_out}
    return case(
        name, ray, framework, "The most common networks.", "PPO", {"simple_optimizer": True}, **chosen
    )


def raw(name, ray, framework):
    policies = {"nested": net(FILTERS, sees=NESTED_IMAGE), "vectors": net(sees=Tuple(VECTOR, Discrete(3)))}
    config = {"_disable_preprocessor_api": True}
    return case(
        name, ray, framework, "The complex-input network without a preprocessor.", "A2C", config, **policies
    )


CASES = [
    single(
        "ray1_11_0_flags",
        "1.11.0",
        "tf",
        "A MultiBinary gets the complex-input network.",
        net(sees=MultiBinary(4)),
    ),
    single(
        "ray073_log_std",
        "0.7.3",
        "tf",
        "free_log_std in a ModelV1.",
        net({"free_log_std": True}, acts=LOPSIDED, simple_optimizer=True),
        "PPO",
    ),
    case(
        "ray1_11_0_torch_edges",
        "1.11.0",
        "torch",
        "An integer Box's lower bound is ignored; windows of one step.",
        integers=net(acts=Box(-2, 1, [2], "int32")),
        attention=net(ATTENTION, ONE_UNIT, dict.fromkeys(WINDOWS, 1)),
    ),
    raw("ray1_13_0_raw", "1.13.0", "tf"),
    raw("ray1_13_0_eager_raw", "1.13.0", "tf2"),
    raw("ray1_8_0_torch_raw", "1.8.0", "torch"),
    raw("ray2_5_1_torch_raw", "2.5.1", "torch"),
    survey("ray1_0_1_survey", "1.0.1", "tf", "complex", "attention"),
    survey("ray1_0_1_torch_survey", "1.0.1", "torch", "complex", "attention"),
    survey("ray1_2_0_survey", "1.2.0", "tf", "complex", "vision"),
    survey("ray1_6_0_survey", "1.6.0", "tf", "complex", "attention"),
    survey("ray1_6_0_torch_survey", "1.6.0", "torch", "complex"),
    survey("ray1_11_0_survey", "1.11.0", "tf", "attention", "vision"),
    survey("ray1_11_0_torch_survey", "1.11.0", "torch", "complex"),
    survey("ray2_2_0_survey", "2.2.0", "tf", "attention", "vision", "complex"),
    survey("ray2_5_1_survey", "2.5.1", "tf"),
    case(
        "ray080_networks",
        "0.8.0",
        "tf",
        "ModelV1 under use_lstm, and the first ModelV2 networks.",
        vision_lstm=net(FILTERS, LSTM, SEPARATE, PREVIOUS_AS_ONE_KEY, sees=IMAGE, acts=LOPSIDED),
        vision_no_final=net(FILTERS, NO_FINAL, sees=IMAGE),
        no_final=net(NO_FINAL, sees=MultiDiscrete([3, 4])),
    ),
    single(
        "ray084_torch_vision",
        "0.8.4",
        "torch",
        "torch ignored conv_activation and vf_share_layers.",
        net(FILTERS, SEPARATE, {"conv_activation": "tanh"}, sees=IMAGE),
    ),
    single(
        "ray084_torch_no_final",
        "0.8.4",
        "torch",
        "torch ignored no_final_linear, vf_share_layers and free_log_std.",
        net(NO_FINAL, SEPARATE, {"free_log_std": True}, acts=LOPSIDED),
    ),
    case(
        "ray085_torch_atari",
        "0.8.5",
        "torch",
        "Atari preprocessing: bilinear resizing, and uint8 wrapping around.",
        colour=screen(42, conv_activation="tanh"),
        gray=screen(84, grayscale=True, zero_mean=False),
        ram=net(NO_FINAL, sees=RAM),
    ),
    single(
        "ray085_torch_normalized",
        "0.8.5",
        "torch",
        "normalize_actions as a wrapper, after clipping.",
        net(acts=LOPSIDED, normalize_actions=True),
    ),
    case(
        "ray086_torch_networks",
        "0.8.6",
        "torch",
        "The first release in which torch honours these.",
        log_std=net(SEPARATE, {"free_log_std": True}, acts=LOPSIDED),
        lstm=net(LSTM, PREVIOUS_AS_ONE_KEY),
    ),
    Case(
        "ray087_ppo_lstm_tensorflow1",
        "0.8.7",
        "PPO",
        config={"model": {"fcnet_hiddens": [8], "use_lstm": True, "lstm_cell_size": 6}},
        notes="use_lstm on TensorFlow 1.15, whose gates are hard sigmoids.",
        tensorflow="1.15.5",
    ),
    case(
        "ray087_networks",
        "0.8.7",
        "tf",
        "The Keras LSTM gets sigmoid gates and the previous step.",
        vision_lstm=net(FILTERS, LSTM, PREVIOUS_AS_ONE_KEY, sees=IMAGE),
        log_std=net({"free_log_std": True}, acts=LOPSIDED),
    ),
    case(
        "ray087_eager_networks",
        "0.8.7",
        "tfe",
        "Keras's order of layers, in lists without names.",
        vision=net(FILTERS, SEPARATE, sees=IMAGE),
        vision_shared=net(FILTERS, sees=IMAGE),
        log_std=net(SEPARATE, {"free_log_std": True, "fcnet_hiddens": [5, 5]}, acts=LOPSIDED),
        no_final=net(SEPARATE, NO_FINAL, {"fcnet_hiddens": [5, 5, 5]}),
    ),
    case(
        "ray087_torch_networks",
        "0.8.7",
        "torch",
        "torch's vision options, with a rectified value tower.",
        vision=net(FILTERS, SEPARATE, sees=IMAGE),
        vision_no_final=net(FILTERS, NO_FINAL, sees=IMAGE),
        lstm=net(LSTM, PREVIOUS_AS_ONE_KEY, acts=MultiDiscrete([2, 3])),
    ),
    case(
        "ray1_3_0_networks",
        "1.3.0",
        "tf",
        "post_fcnet_hiddens, the complex-input network, and attention to earlier steps.",
        vision_post=net(FILTERS, POST, sees=IMAGE),
        complex=net(
            POST,
            {"conv_filters": [[3, [8, 8], 8], [4, [6, 6], 1]]},
            sees=Tuple(Box(0, 1, [42, 42, 1], "uint8"), VECTOR),
        ),
        attention=net(ATTENTION, ONE_UNIT, WINDOWS),
    ),
    case(
        "ray1_3_0_torch_networks",
        "1.3.0",
        "torch",
        "post_fcnet_hiddens; RAM no longer wraps around.",
        vision_post=net(FILTERS, POST, SEPARATE, sees=IMAGE),
        post=net(POST, SEPARATE, sees=RAM),
        only_post=net(POST, {"fcnet_hiddens": []}, sees=Box(-1.0, 1.0, [2, 3])),
        cropped=net({"conv_filters": [[4, [1, 2], [4, 3]], [5, [2, 2], 1]]}, sees=IMAGE),
        nested_action=net(LSTM, PREVIOUS, acts=Tuple(Discrete(3), Discrete(2))),
    ),
    case(
        "ray1_8_0_networks",
        "1.8.0",
        "tf",
        "The shared value head reads the last hidden layer; Dict inputs.",
        vision_post=net(FILTERS, POST, sees=IMAGE),
        vision_no_final=net(FILTERS, POST, NO_FINAL, sees=IMAGE),
        complex_lstm=net(FILTERS, POST, LSTM, sees=NESTED_BOXES),
    ),
    case(
        "ray1_8_0_torch_networks",
        "1.8.0",
        "torch",
        "Resizing by area, integer Box actions, Dict inputs.",
        colour=screen(42),
        gray=screen(28, grayscale=True),
        integers=net(acts=Box(0, 3, [2], "int32")),
        complex=net(FILTERS, sees=NESTED_BOXES, acts=LOPSIDED),
    ),
    single(
        "ray1_13_0_pg_discrete",
        "1.13.0",
        "tf",
        "PG skips the preprocessor, and so gets the complex-input network.",
        net(sees=Discrete(6)),
        "PG",
    ),
    case(
        "ray1_13_0_networks",
        "1.13.0",
        "tf",
        "Attention and dense towers in TensorFlow.",
        attention=net(ATTENTION, acts=LOPSIDED),
        complex=net(FILTERS, POST, sees=NESTED_BOXES),
        matrix=net(sees=Box(-1.0, 1.0, [2, 3]), acts=Box(-2, 1, [2], "int32")),
    ),
    case(
        "ray1_13_0_eager_networks",
        "1.13.0",
        "tf2",
        "Keras's order of layers, in lists without names.",
        complex=net(FILTERS, POST, sees=NESTED_BOXES),
        vision_post=net(FILTERS, POST, sees=IMAGE),
        vision_lstm=net(FILTERS, POST, LSTM, SEPARATE, sees=IMAGE),
        shared_lstm=net(LSTM, PREVIOUS),
        log_std=net(SEPARATE, {"free_log_std": True, "fcnet_hiddens": [5, 5]}, acts=LOPSIDED),
    ),
    case(
        "ray1_13_0_eager_activations",
        "1.13.0",
        "tf2",
        "Each activation of TensorFlow.",
        **{
            name: net({"fcnet_hiddens": [6], "fcnet_activation": name}, sees=Box(-9.0, 9.0, [3]))
            for name in TF_ACTIVATIONS
        },
    ),
    case(
        "ray2_2_0_torch_networks",
        "2.2.0",
        "torch",
        "torch saves the dense towers; nested previous actions.",
        config={"_disable_action_flattening": True},
        complex=net(FILTERS, POST, sees=NESTED_BOXES),
        nested_action=net(LSTM, PREVIOUS, acts=Dict(go=LOPSIDED, pick=Discrete(3))),
    ),
    case(
        "ray2_5_1_torch_networks",
        "2.5.1",
        "torch",
        "The sub-networks are saved twice; windows of earlier steps.",
        "PPO",
        complex_lstm=net(FILTERS, LSTM, sees=NESTED_BOXES),
        attention=net(ATTENTION, WINDOWS, acts=LOPSIDED),
        default_filters=net(sees=Box(0.0, 1.0, [10, 10, 2])),
    ),
    single(
        "ray2_5_1_torch_no_preprocessor",
        "2.5.1",
        "torch",
        "preprocessor_pref=None leaves what looks like Atari's RAM unscaled.",
        net(sees=Box(-2.0, 2.0, [128]), preprocessor_pref=None),
        "PPO",
    ),
    single(
        "ray2_5_1_torch_clipped",
        "2.5.1",
        "torch",
        "clip_actions in place of normalize_actions.",
        net(acts=LOPSIDED, normalize_actions=False, clip_actions=True),
        "PPO",
    ),
    single(
        "ray087_torch_default_filters",
        "0.8.7",
        "torch",
        "The default filters for 84x84. Its 4 MB of weights are not kept in the repository.",
        net(sees=Box(0, 255, [84, 84, 1], "uint8")),
        noise=0.05,
        folder="build/recorded",
    ),
    case(
        "ray2_5_1_torch_activations",
        "2.5.1",
        "torch",
        "Each activation of torch.",
        "PPO",
        **{
            name.lower(): net(
                SHARED, {"fcnet_hiddens": [6], "fcnet_activation": name}, sees=Box(-9.0, 9.0, [3])
            )
            for name in TORCH_ACTIVATIONS
        },
    ),
]


# What these checkpoints do not say of the stack and the environment that made them.
HINTS = {
    "ray087_ppo_lstm_tensorflow1": {"tensorflow_version": 1},
    "ray087_networks": {"tensorflow_version": 2},
    "ray1_8_0_torch_networks": {"image_library": "opencv"},
}
for each in CASES:
    if each.name in HINTS:
        each.extra["config_hint"] = HINTS[each.name]
