"""Overcooked's two classes, with configs shaped like the published ones and no model file beside them."""

from definitions import Box, Case, Discrete, Policy


def kitchen(name, ray, class_name, options, grid=(5, 4, 26), **fields):
    options_key = "custom_options" if ray.startswith("0.") else "custom_model_config"
    model = {"custom_model": "MyPPOModel", options_key: {**options, "use_lstm": "LSTM" in class_name}}
    config = {"env_config": {"mdp_params": {"layout_name": "cramped_room"}, "env_params": {"horizon": 400}}}
    if ray.startswith("0."):
        config.update(vf_share_layers=True, simple_optimizer=True)
    return Case(
        name,
        ray,
        "PPO",
        config=config,
        policies={"ppo": Policy(Box(0.0, "inf", grid), Discrete(6), {"model": model})},
        model_file="tools/recording/models/overcooked.py",
        custom_models={"MyPPOModel": class_name},
        keeps_model_file=False,
        **fields,
    )


def sizes(convolutions, filters, hidden_layers, width, cell=256):
    return {
        "NUM_CONV_LAYERS": convolutions,
        "NUM_FILTERS": filters,
        "NUM_HIDDEN_LAYERS": hidden_layers,
        "SIZE_HIDDEN_LAYERS": width,
        "CELL_SIZE": cell,
    }


CASES = [
    kitchen(
        "overcooked_lstm_085",
        "0.8.5",
        "RllibLSTMPPOModel",
        sizes(3, 25, 3, 64),
        iterations=2,
        noise=0.7,
        folder="agents",
        notes="Overcooked's recurrent class at its real size, trained briefly on random observations.",
    ),
    kitchen(
        "ray1_3_0_overcooked_d2rl",
        "1.3.0",
        "RllibPPOModel",
        {**sizes(2, 4, 3, 8), "D2RL": True},
        grid=(4, 5, 3),
        iterations=0,
        notes="Overcooked's feed-forward class with D2RL.",
    ),
    kitchen(
        "ray2_0_0_overcooked_lstm_eager",
        "2.0.0",
        "RllibLSTMPPOModel",
        sizes(1, 4, 2, 8, cell=6),
        grid=(4, 3, 3),
        framework="tf2",
        iterations=0,
        notes="Overcooked's recurrent class with one convolution; the weights are a list without names.",
    ),
]
