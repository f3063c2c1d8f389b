"""What the sampler did between environment and network, with connectors and without, from Ray 0.6 on."""

from definitions import Box, Case, Dict, Discrete, MultiDiscrete, Policy, Tuple

SMALL = {"fcnet_hiddens": [6]}
LSTM = {**SMALL, "use_lstm": True, "lstm_cell_size": 5, "max_seq_len": 4}
OLD_REMEMBERING = {**LSTM, "lstm_use_prev_action_reward": True}
REMEMBERING = {**LSTM, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}
ATTENTION = {
    **SMALL,
    "use_attention": True,
    "max_seq_len": 4,
    "attention_dim": 4,
    "attention_head_dim": 4,
    "attention_memory_inference": 3,
    "attention_memory_training": 3,
    "attention_position_wise_mlp_dim": 4,
    "attention_use_n_prev_actions": 2,
    "attention_use_n_prev_rewards": 3,
}
CONVOLUTIONS = {**SMALL, "conv_filters": [[2, [3, 3], 2], [3, [2, 2], 1]]}

VECTOR = Box(-2.0, 2.0, [4])
NARROW = Box([-0.25, 0.0], [0.125, 0.5], [2])  # most raw actions lie outside
SYMMETRIC = Box([-0.25, -3.0], [0.25, 3.0], [2])
POSITIVE = Box(0.0, "inf", [2])
RAM = Box(-2.0, 2.0, [128])  # the preprocessor would take it for an Atari game's
CHOICE = Discrete(3)
FILTER = {"observation_filter": "MeanStdFilter"}
CLIPPED = {"clip_actions": True, "normalize_actions": False}
OLD_STACK = {"enable_rl_module_and_learner": False, "enable_env_runner_and_connector_v2": False}


def unsorted(**spaces):
    return {"type": "Dict", "spaces": spaces}


# Members of one size, which the preprocessor could swap unnoticed.
SWAPPABLE = unsorted(zeta=Box(-2.0, 2.0, [2]), alpha=Box(-2.0, 2.0, [2]))
UNEVEN = unsorted(zeta=Box(-2.0, 2.0, [3]), mid=CHOICE, alpha=Box(-2.0, 2.0, [2]))
UNSORTED_ACTION = unsorted(turn=NARROW, gear=CHOICE)
ODD_BOXES = Dict(clock=Box(-2.0, 2.0, []), nothing=Box(0.0, 1.0, [0]), position=VECTOR)
SCALAR = Dict(clock=Box(-2.0, 2.0, []), position=VECTOR)


def case(ray, variant, config, algorithm="PPO", framework="torch", **fields):
    version = tuple(map(int, ray.split(".")))
    if version >= (2, 39):
        config = {**OLD_STACK, "num_env_runners": 0, **config}
    elif version[:2] in ((2, 6), (2, 7)):
        config = {"_enable_rl_module_api": False, "_enable_learner_api": False, **config}
    prefix = "ray" + ("_" if version[0] else "").join(map(str, version))
    name = "_".join([prefix, *([framework] if framework != "tf" else []), variant])
    if variant == "dicts":
        fields["extra"] = {"config_hint": {"observation_dicts": "ordered"}}
    fields.setdefault("iterations", int("observation_filter" in config))
    fields.setdefault("observation_space", VECTOR)
    return Case(name, ray, algorithm, framework, config, **fields)


def policy(model, action_space=CHOICE, observation_space=VECTOR, **config):
    return Policy(observation_space, action_space, {"model": model, **config})


# With connectors, each policy's own config chose them.
CONNECTED = {
    "sign": policy(REMEMBERING, NARROW, clip_rewards=True),
    "limit": policy(REMEMBERING, NARROW, clip_rewards=0.5, **CLIPPED),
    "whole_limit": policy(REMEMBERING, clip_rewards=1),
    "attention": policy(ATTENTION, clip_rewards=True),
    "long_memory": policy({**ATTENTION, "attention_memory_training": 5}),
    "both_scalings": policy(SMALL, POSITIVE, clip_actions=True, normalize_actions=True),
    "one_hot": policy(SMALL, observation_space=Tuple(CHOICE, MultiDiscrete([2, 3]))),
}
# Without, the trainer's config did, and rewards were clipped for the loss alone.
UNCONNECTED = {
    "lstm": policy(REMEMBERING, NARROW),
    "attention": policy(ATTENTION),
    "overruled": policy(SMALL, NARROW, **CLIPPED),
}
DICTS = {
    "swappable": policy(SMALL, observation_space=SWAPPABLE),
    "unsorted_action": policy(SMALL, UNSORTED_ACTION),
    "odd_boxes": policy(SMALL, observation_space=ODD_BOXES),
    "image": policy(
        CONVOLUTIONS, observation_space=Dict(clock=Box(-2.0, 2.0, []), view=Box(0, 1, [4, 4, 1]))
    ),
}
RAW_DICTS = {
    "swappable": policy(SMALL, observation_space=SWAPPABLE),
    "uneven": policy(SMALL, observation_space=UNEVEN),
    "scalar": policy(SMALL, observation_space=SCALAR),
}
RAW = {"_disable_preprocessor_api": True}
EARLY_CONNECTORS = {"enable_connectors": True, "clip_rewards": True, "model": REMEMBERING}
Q_HEADS = {"model": SMALL, "hiddens": [5]}
OLD_REPLAY = {"replay_buffer_config": {"type": "MultiAgentPrioritizedReplayBuffer", "capacity": 100}}
SAC_MODELS = {"policy_model_config": SMALL, "q_model_config": SMALL}

CASES = [
    case(
        "0.6.1",
        "ppo",
        {"model": SMALL, **FILTER, "simple_optimizer": True},
        framework="tf",
        action_space=NARROW,
    ),
    case("0.6.1", "ppo_lstm", {"model": OLD_REMEMBERING, "simple_optimizer": True}, framework="tf"),
    case("0.6.1", "a2c", {"model": CONVOLUTIONS}, "A2C", "tf", observation_space=Box(0, 1, [4, 4, 1])),
    case("0.6.1", "pg", {"model": SMALL}, "PG", "tf"),
    case("0.6.1", "impala", {"model": SMALL}, "IMPALA", "tf"),
    case("0.6.1", "dqn", Q_HEADS, "DQN", "tf", noise=0.3),
    case("0.6.1", "es", {"model": SMALL}, "ES", "tf"),
    case("0.6.6", "ppo", {"model": SMALL, **FILTER}, framework="tf", action_space=NARROW),
    case("0.6.6", "appo", {"model": SMALL}, "APPO", "tf"),
    case("0.6.6", "marwil", {"model": SMALL}, "MARWIL", "tf"),
    case(
        "0.8.4",
        "sampled",
        {"model": OLD_REMEMBERING, "clip_rewards": True, **FILTER},
        framework="tf",
        env="Pendulum-v0",
    ),
    case("0.8.4", "simple_q", {**Q_HEADS, "model": {"fcnet_hiddens": [3]}}, "SimpleQ", "tf"),
    case("0.8.4", "ppo", {"model": SMALL}),
    case("0.8.6", "ppo", {"model": SMALL}),
    case("0.8.5", "simple_q", {"model": SMALL}, "SimpleQ", "tf"),
    case("1.13.0", "simple_q", {"model": SMALL}, "SimpleQ"),
    case("1.13.0", "sampled", {"clip_rewards": True}, policies=UNCONNECTED),
    case(
        "1.13.0",
        "dicts",
        {},
        policies={key: DICTS[key] for key in ("swappable", "unsorted_action", "odd_boxes")},
    ),
    case(
        "2.0.0",
        "connectors",
        {"enable_connectors": True, "model": SMALL, **FILTER},
        framework="tf",
        action_space=NARROW,
    ),
    case("2.1.0", "connectors", EARLY_CONNECTORS, action_space=SYMMETRIC),
    case("2.1.0", "connectors_clipped", {**EARLY_CONNECTORS, **CLIPPED}, action_space=NARROW),
    case("2.2.0", "connectors", {**EARLY_CONNECTORS, **FILTER}, action_space=NARROW),
    case("2.2.0", "no_preference", {"model": SMALL, "preprocessor_pref": None}, observation_space=RAM),
    case("2.5.1", "unconnected", {"enable_connectors": False, "clip_rewards": 0.5}, policies=UNCONNECTED),
    case("2.6.3", "connectors", {}, policies=CONNECTED),
    case("2.6.3", "ddpg", {"actor_hiddens": [6], "critic_hiddens": [3]}, "DDPG", action_space=NARROW),
    case("2.9.3", "dicts", {}, policies=DICTS),
    case("2.9.3", "raw_dicts", RAW, policies=RAW_DICTS),
    case("2.9.3", "concurrent_filter", {"model": SMALL, "observation_filter": "ConcurrentMeanStdFilter"}),
    case(
        "2.9.3",
        "pendulum",
        {"model": REMEMBERING, "clip_rewards": 2.5, **FILTER},
        framework="tf",
        env="Pendulum-v1",
    ),
    case("2.20.0", "impala", {"model": REMEMBERING, "clip_rewards": True}, "IMPALA"),
    case("2.20.0", "sac", SAC_MODELS, "SAC", action_space=NARROW),
    case("2.20.0", "dqn", Q_HEADS, "DQN", "tf2"),
    case("2.40.0", "cartpole", {"model": REMEMBERING, "clip_rewards": 0.5, **FILTER}, env="CartPole-v1"),
    case("2.40.0", "appo", {"model": SMALL}, "APPO", action_space=NARROW),
    case("2.61.0", "connectors", {}, policies=CONNECTED),
    case("2.61.0", "filter", {"model": SMALL, **FILTER}, observation_space=ODD_BOXES),
    case("2.61.0", "dicts", {}, policies={key: DICTS[key] for key in ("swappable", "unsorted_action")}),
    case("2.61.0", "dqn", {**Q_HEADS, **OLD_REPLAY}, "DQN"),
    case("2.61.0", "sac", {**SAC_MODELS, **OLD_REPLAY}, "SAC", action_space=NARROW),
]
