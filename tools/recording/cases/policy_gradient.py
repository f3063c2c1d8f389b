"""The policy-gradient algorithms, above all where each lays out its weights differently."""

from definitions import Box, Case, Policy

SMALL = {"fcnet_hiddens": [8, 6]}
LSTM = {**SMALL, "use_lstm": True, "lstm_cell_size": 6, "max_seq_len": 4}
IMAGE = Box(0.0, 1.0, [7, 6, 2])
LOPSIDED = Box([-0.5, 0.0], [0.25, 2.0], [2])


def case(name, ray, algorithm, model, notes, framework="tf", config=None, **fields):
    config = {"model": model, **(config or {})}
    if algorithm in ("IMPALA", "APPO"):
        config["num_workers"] = 0  # they are not trained, so they need no worker
    return Case(name, ray, algorithm, framework, config, notes=notes, **{"iterations": 0, **fields})


def several(name, ray, algorithm, policies, notes, framework="tf", config=None, **fields):
    """`policies` gives each one's overrides."""
    spaces = Case(name, ray, algorithm)
    members = {
        key: Policy(spaces.observation_space, spaces.action_space, own) for key, own in policies.items()
    }
    return case(name, ray, algorithm, SMALL, notes, framework, config, policies=members, **fields)


CASES = [
    # The flat vector of Ray 0.7.
    case(
        "ray070_ppo",
        "0.7.0",
        "PPO",
        {**SMALL, "free_log_std": True},
        "kl_coeff precedes the value network.",
        action_space=LOPSIDED,
    ),
    case(
        "ray072_ppo_lstm",
        "0.7.2",
        "PPO",
        LSTM,
        "The value network reads the observation, and precedes kl_coeff.",
    ),
    case("ray072_appo", "0.7.2", "APPO", SMALL, "APPO before it had a target network."),
    case(
        "ray073_ppo_lstm",
        "0.7.3",
        "PPO",
        LSTM,
        "The value network reads the encoder, and precedes two coefficients.",
    ),
    case("ray073_impala", "0.7.3", "IMPALA", SMALL, "entropy_coeff precedes the value head."),
    case("ray076_ppo_box", "0.7.6", "PPO", SMALL, "ModelV2 in the flat vector.", action_space=LOPSIDED),
    several(
        "ray076_ppo",
        "0.7.6",
        "PPO",
        {"separate": {}, "no_gae": {"use_gae": False}},
        "ModelV2 in the flat vector; without GAE it holds no value network.",
        folder="tests/networks/partly_saved",
    ),
    case("ray076_pg", "0.7.6", "PG", SMALL, "PG's vector holds no value head."),
    case(
        "ray076_a3c_image",
        "0.7.6",
        "A3C",
        SMALL,
        "This release gave images to the fully connected network.",
        observation_space=IMAGE,
    ),
    several(
        "ray076_impala",
        "0.7.6",
        "IMPALA",
        {"plain": {}, "lstm": {"model": LSTM}},
        "entropy_coeff follows a ModelV2's value head, and precedes a ModelV1's.",
    ),
    several(
        "ray076_appo",
        "0.7.6",
        "APPO",
        {"plain": {}, "vtrace": {"vtrace": True, "use_kl_loss": True}},
        "With V-trace, the vector holds part of the target network.",
    ),
    case("ray076_marwil", "0.7.6", "MARWIL", SMALL, "MARWIL in the flat vector."),
    case("ray076_pg_eager", "0.7.6", "PG", SMALL, "An eager list of weights in Ray 0.7.", "tfe"),
    case("ray076_torch_a2c", "0.7.6", "A2C", SMALL, "torch in Ray 0.7.", "torch"),
    # Named weights.
    case("ray080_marwil", "0.8.0", "MARWIL", SMALL, "MARWIL as a ModelV1, with names."),
    case("ray1_13_0_torch_a3c", "1.13.0", "A3C", SMALL, "A3C in torch.", "torch", action_space=LOPSIDED),
    case("ray1_13_0_torch_appo", "1.13.0", "APPO", LSTM, "APPO in torch.", "torch"),
    case(
        "ray1_13_0_torch_impala",
        "1.13.0",
        "IMPALA",
        SMALL,
        "Actions are rescaled.",
        "torch",
        action_space=LOPSIDED,
    ),
    case(
        "ray1_13_0_torch_marwil", "1.13.0", "MARWIL", SMALL, "MARWIL in torch.", "torch", {"input": "sampler"}
    ),
    case(
        "ray1_13_0_torch_bc",
        "1.13.0",
        "BC",
        SMALL,
        "Behaviour cloning in torch.",
        "torch",
        {"input": "sampler"},
    ),
    case("ray1_13_0_appo", "1.13.0", "APPO", SMALL, "APPO's target network, by name."),
    case(
        "ray1_13_0_marwil", "1.13.0", "MARWIL", SMALL, "MARWIL's moving average.", config={"input": "sampler"}
    ),
    case("ray2_5_1_torch_impala_lstm", "2.5.1", "IMPALA", LSTM, "IMPALA in torch.", "torch"),
    case(
        "ray2_5_1_torch_marwil", "2.5.1", "MARWIL", SMALL, "MARWIL in torch.", "torch", {"input": "sampler"}
    ),
    case(
        "ray2_5_1_torch_bc",
        "2.5.1",
        "BC",
        SMALL,
        "Behaviour cloning in torch.",
        "torch",
        {"input": "sampler"},
    ),
    case("ray2_5_1_torch_pg", "2.5.1", "PG", SMALL, "PG in torch.", "torch"),
    case("ray2_5_1_torch_a3c", "2.5.1", "A3C", SMALL, "A3C in the folder format.", "torch"),
    case("ray2_5_1_torch_appo", "2.5.1", "APPO", SMALL, "APPO in torch.", "torch", action_space=LOPSIDED),
    case("ray2_0_0_appo_eager", "2.0.0", "APPO", SMALL, "APPO on the second eager policy class.", "tf2"),
    case("ray2_5_1_appo", "2.5.1", "APPO", SMALL, "APPO in the folder format."),
]
