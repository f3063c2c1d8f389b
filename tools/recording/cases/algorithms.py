"""DQN, DDPG, SAC, ES and their kin, on the releases where their networks or saved weights changed."""

from definitions import Box, Case, Dict, Discrete, Tuple

REFUSED = "tests/networks/refused"  # agents that Ray itself could not bring back

LOPSIDED = Box([-2.0, -1.0], [2.0, 3.0], [2])
ONE_NUMBER = Box(-0.5, 2.0, [1])
NARROW = Box([-0.5, 0.0], [0.25, 2.0], [2])  # `clip_actions` cut a normalized action to these bounds
UNBOUNDED = Box("-inf", "inf", [2])
IMAGE = Box(0.0, 1.0, [8, 8, 2])
NESTED = Dict(cell=Discrete(3), position=Box(-1.0, 1.0, [3]))

ENCODER = {"fcnet_hiddens": [8, 7]}
VISION = {"fcnet_hiddens": [7], "conv_filters": [[3, [4, 4], 2], [5, [4, 4], 1]]}
LSTM = {**ENCODER, "use_lstm": True, "lstm_cell_size": 6, "max_seq_len": 4}
ATTENTION = {
    **ENCODER,
    "use_attention": True,
    "max_seq_len": 4,
    "attention_dim": 6,
    "attention_head_dim": 4,
    "attention_memory_inference": 4,
    "attention_memory_training": 4,
    "attention_position_wise_mlp_dim": 5,
}

DISTRIBUTIONAL = {"num_atoms": 5, "v_min": -2.0, "v_max": 6.0}
RAINBOW = {**DISTRIBUTIONAL, "noisy": True}
PLAIN = {"dueling": False}
NO_HEADS = {"dueling": False, "hiddens": []}
OLD_PARAMETER_NOISE = {"parameter_noise": True, "batch_mode": "complete_episodes"}
PARAMETER_NOISE = {"exploration_config": {"type": "ParameterNoise"}, "batch_mode": "complete_episodes"}
PREPROCESSOR = {"use_state_preprocessor": True, "model": {"fcnet_hiddens": [3]}}
SOFT_Q = {"exploration_config": {"type": "SoftQ", "temperature": 0.5}}
BETA = {"_use_beta_distribution": True}
UNSCALED = {"normalize_actions": False}


def case(ray, framework, algorithm, variant, config, **fields):
    tag = "ray" + ray.replace(".", "" if ray.startswith("0.") else "_")
    name = "_".join(filter(None, [tag, "" if framework == "tf" else framework, algorithm.lower(), variant]))
    if algorithm.startswith("APEX"):  # its learner threads and replay actors take minutes to get going
        config = {"optimizer": {"num_replay_buffer_shards": 1}, **config}
        fields["iterations"] = 0
    if framework != "torch" and algorithm not in ("ES", "ARS"):  # those two need their filter filled
        fields.setdefault("iterations", 0)
    if config.get("noisy"):
        fields["notes"] = "Recorded with the noisy layers' draws replaced by zero."
    return Case(name, ray, algorithm, framework, config, **fields)


def dqn(ray, framework, variant="", config=(), algorithm="DQN", **fields):
    config = {"model": ENCODER, "hiddens": [6, 6], **dict(config)}
    return case(ray, framework, algorithm, variant, config, **fields)


def r2d2(ray, framework, variant="", config=()):
    return dqn(ray, framework, variant, {"model": LSTM, **dict(config)}, "R2D2", iterations=0)


def ddpg(ray, framework, variant="", config=(), algorithm="DDPG", action_space=LOPSIDED, **fields):
    config = {"actor_hiddens": [7, 6], "critic_hiddens": [7, 6], **dict(config)}
    return case(ray, framework, algorithm, variant, config, action_space=action_space, noise=0.6, **fields)


def sac(ray, framework, variant="", config=(), actor=(), action_space=LOPSIDED, **fields):
    version = tuple(map(int, ray.split(".")))
    sizes = {"hidden_layer_sizes" if version < (0, 8, 5) else "fcnet_hiddens": [7, 6]}
    sections = ("policy_model", "Q_model") if version < (2,) else ("policy_model_config", "q_model_config")
    config = {sections[0]: {**sizes, **dict(actor)}, sections[1]: {**sizes, **dict(actor)}, **dict(config)}
    return case(ray, framework, "SAC", variant, config, action_space=action_space, noise=0.6, **fields)


def evolution(ray, framework, algorithm, variant="", config=(), **fields):
    return case(ray, framework, algorithm, variant, {"model": ENCODER, **dict(config)}, **fields)


Q_LEARNING = [
    dqn("0.7.0", "tf"),
    dqn("0.7.2", "tf", "rainbow", RAINBOW),
    dqn("0.7.2", "tf", "no_heads", NO_HEADS),
    dqn("0.7.3", "tf", config={"target_network_update_freq": 1}, iterations=1, noise=0.2),
    dqn("0.7.6", "tf"),
    dqn("0.7.6", "tf", "rainbow", RAINBOW),
    dqn("0.7.6", "tf", "vision", {**PLAIN, "model": VISION}, observation_space=IMAGE),
    dqn("0.8.0", "tf"),
    dqn("0.8.2", "tf"),
    dqn("0.8.4", "tf", "distributional", {**DISTRIBUTIONAL, **PLAIN}),
    dqn("0.8.5", "tf", "rainbow", RAINBOW, folder=REFUSED),
    dqn("0.8.5", "tf", "parameter_noise", PARAMETER_NOISE),
    dqn("0.8.5", "tf", "vision", {"model": VISION}, observation_space=IMAGE),
    dqn("0.8.5", "torch"),
    dqn("0.8.5", "torch", "plain", PLAIN),
    dqn("0.8.5", "torch", "parameter_noise", PARAMETER_NOISE),
    dqn("0.8.7", "torch", "plain", PLAIN),
    dqn("0.8.7", "torch", "distributional", {**DISTRIBUTIONAL, **PLAIN}, folder=REFUSED),
    dqn("1.1.0", "tf", "no_hiddens", {"hiddens": []}),
    dqn("1.1.0", "tf2", "rainbow", RAINBOW),
    dqn("1.1.0", "torch", "rainbow", RAINBOW, folder=REFUSED),
    dqn("1.1.0", "torch", "vision", {"model": VISION}, observation_space=IMAGE),
    dqn("1.4.0", "torch", "distributional", DISTRIBUTIONAL, folder=REFUSED),
    dqn("1.4.0", "torch", "soft_q", SOFT_Q),
    dqn("1.4.0", "torch", "no_heads", NO_HEADS),
    dqn("1.8.0", "torch", "rainbow", RAINBOW),
    dqn("1.8.0", "torch", "parameter_noise", PARAMETER_NOISE),
    dqn("1.13.0", "tf", "nested", observation_space=NESTED),
    dqn("1.13.0", "torch", "nested", observation_space=NESTED),
    dqn("1.13.0", "torch", "no_hiddens", {"hiddens": []}),
    dqn("1.13.0", "torch", "rainbow", RAINBOW),
    dqn("1.13.0", "torch", "parameter_noise", PARAMETER_NOISE),
    dqn("1.13.0", "torch", algorithm="APEX"),
    dqn("1.13.0", "tf", "rainbow", RAINBOW),
    dqn("2.0.0", "tf2", "distributional", DISTRIBUTIONAL),
    dqn("2.5.1", "tf", "vision", {"model": VISION}, observation_space=IMAGE),
    dqn("2.5.1", "torch", "temperature", {"categorical_distribution_temperature": 2.0}),
    dqn("2.5.1", "torch", "soft_q", {**SOFT_Q, "categorical_distribution_temperature": 3.0}),
    r2d2("1.4.0", "torch", "plain", PLAIN),
    r2d2("1.13.0", "torch", "previous_action", {"model": {**LSTM, "lstm_use_prev_action": True}}),
    r2d2("1.13.0", "torch", "attention", {"model": ATTENTION}),
    r2d2("1.13.0", "tf"),
    r2d2("2.0.0", "tf2"),
    r2d2("2.5.1", "tf", "no_heads", NO_HEADS),
    r2d2("2.5.1", "torch"),
]

DETERMINISTIC = [
    ddpg("0.7.0", "tf"),
    ddpg("0.7.2", "tf", "parameter_noise", OLD_PARAMETER_NOISE),
    ddpg("0.7.3", "tf", algorithm="TD3"),
    ddpg("0.7.6", "tf", "preprocessor", PREPROCESSOR),
    ddpg("0.7.6", "tf", algorithm="TD3"),
    ddpg("0.8.0", "tf", "parameter_noise", {**OLD_PARAMETER_NOISE, **PREPROCESSOR}),
    ddpg("0.8.4", "tf", algorithm="TD3", config={"actor_hidden_activation": "elu"}),
    ddpg("0.8.5", "tf", "parameter_noise", {**PARAMETER_NOISE, **PREPROCESSOR}),
    ddpg("0.8.5", "torch", "parameter_noise", PARAMETER_NOISE),
    ddpg("0.8.6", "torch", "preprocessor", PREPROCESSOR, algorithm="TD3"),
    ddpg("1.13.0", "torch", "unbounded", action_space=UNBOUNDED, iterations=0),
    ddpg("1.1.0", "torch", config={"actor_hidden_activation": "tanh"}),
    ddpg("1.4.0", "torch"),
    ddpg("1.13.0", "torch", algorithm="APEX_DDPG"),
    ddpg("1.8.0", "torch", "nested", observation_space=NESTED),
    ddpg("1.13.0", "torch", "unscaled", UNSCALED, algorithm="TD3"),
    ddpg("1.13.0", "torch", "nested", observation_space=NESTED),
    ddpg("1.13.0", "tf"),
    ddpg("2.0.0", "tf2", "preprocessor", PREPROCESSOR),
    ddpg("2.5.1", "tf"),
    ddpg("2.5.1", "torch", algorithm="TD3"),
]

SOFT = [
    sac("0.7.6", "tf", action_space=ONE_NUMBER),
    sac("0.8.0", "tf", "preprocessor", PREPROCESSOR, action_space=Box(-1.0, 3.0, [4])),
    sac("0.8.2", "tf"),
    sac("0.8.4", "tf", "discrete", action_space=Discrete(4)),
    sac("0.8.5", "torch", action_space=NARROW),
    sac("0.8.5", "torch", "beta", BETA),
    sac("0.8.7", "torch", "discrete", action_space=Discrete(4), observation_space=NESTED),
    sac("1.1.0", "tf", "beta", BETA),
    sac("1.1.0", "tf2"),
    sac("1.1.0", "torch", "vision", {**PREPROCESSOR, "model": VISION}, observation_space=IMAGE),
    sac("1.4.0", "torch", "nested", observation_space=NESTED, action_space=NARROW),
    sac("1.8.0", "torch", action_space=NARROW),
    sac("1.8.0", "torch", "unscaled", UNSCALED),
    sac("1.8.0", "torch", "vision", actor=VISION, observation_space=IMAGE, action_space=Discrete(4)),
    sac("1.13.0", "tf", "discrete", action_space=Discrete(4), observation_space=NESTED),
    sac("1.13.0", "torch", "beta", BETA),
    sac("1.13.0", "torch", "unscaled", UNSCALED),
    sac("1.13.0", "torch", "discrete", action_space=Discrete(4), observation_space=NESTED),
    sac("1.13.0", "tf"),
    sac("2.0.0", "tf2"),
    sac("2.0.0", "torch"),
    sac("2.2.0", "torch"),
    sac("2.5.1", "torch", "model_section", {"model": {"fcnet_activation": "elu"}}),
]

EVOLUTION = [
    evolution("0.7.6", "tf", "ES", env="CartPole-v0"),
    evolution("0.7.6", "tf", "ARS", env="Pendulum-v0"),
    evolution("0.8.5", "torch", "ARS"),
    evolution("0.8.7", "tf", "ARS", action_space=Tuple(Discrete(3), LOPSIDED)),
    evolution("1.1.0", "tf2", "ES", action_space=LOPSIDED),
    evolution("1.8.0", "torch", "ES", action_space=LOPSIDED),
    evolution("1.13.0", "tf", "ARS", "linear", {"model": {"fcnet_hiddens": []}}, action_space=LOPSIDED),
    evolution("1.13.0", "torch", "ES", action_space=LOPSIDED),
    evolution("1.13.0", "torch", "ARS"),
    evolution("2.5.1", "torch", "ES"),
]

CASES = [*Q_LEARNING, *DETERMINISTIC, *SOFT, *EVOLUTION]
