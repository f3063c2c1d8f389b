"""Agents with a model file. Each file costs an import of its framework, so a case has many policies."""

from definitions import Box, Case, Dict, Discrete, MultiBinary, Policy, Tuple

VECTOR, IMAGE = Box(-2.0, 2.0, [5]), Box(0.0, 1.0, [6, 6, 2])
CHOICE, CONTINUOUS = Discrete(4), Box(-1.0, 1.0, [2])
MASKED = Dict(mask=MultiBinary(4), vector=VECTOR)
SMALL = {"fcnet_hiddens": [6, 6], "conv_filters": [[3, [3, 3], 2], [5, [3, 3], 1]]}
WITH_LSTM = {"use_lstm": True, "lstm_cell_size": 5}


def policy(custom_model, observation_space=VECTOR, action_space=CHOICE, trainer=None, **model):
    config = {"model": {"custom_model": custom_model, **SMALL, **model}, **(trainer or {})}
    return Policy(observation_space, action_space, config)


def case(name, ray, algorithm, framework, file, notes, **fields):
    if algorithm == "PPO" and "policies" in fields:
        fields["config"] = {"simple_optimizer": True}  # the default builds each network a second time
    return Case(
        name, ray, algorithm, framework, model_file=f"tools/recording/models/{file}", notes=notes, **fields
    )


def keras_policies(*names):
    everything = Dict(image=IMAGE, side=Discrete(3), vector=VECTOR)
    policies = {
        "lstm": policy("Encoder", custom_model_config={"slope": 0.1}, lstm_use_prev_action=True, **WITH_LSTM),
        "entities": policy("Entities", Box(-1.0, 1.0, [3, 4]), custom_model_config={"width": 3}),
        "masked": policy("MaskedLSTM", MASKED),
        "built_ins": policy("BuiltIns", everything, CONTINUOUS, post_fcnet_hiddens=[6]),
    }
    return {name: policies[name] for name in names}


CASES = [
    case(
        "ray085_ppo_custom_styles",
        "0.8.5",
        "PPO",
        "tf",
        "graph_085.py",
        "Keras, tf.layers and ModelV1 classes; two policies share one class, and one has no custom model.",
        iterations=0,
        policies={
            "small": policy("StackedCells", custom_options={"size": 4}),
            "large": policy("StackedCells", custom_options={"size": 6}),
            "layers": policy("PlainLayers"),
            "critic": policy("CentralCritic", Tuple(IMAGE, CHOICE)),
            "own_rnn": policy("OwnRecurrence", trainer={"vf_share_layers": True}, state_shape=[6, 6]),
            "free_std": policy("OldestStyle", action_space=CONTINUOUS, free_log_std=True),
            "lstm": policy("OldestStyle", **WITH_LSTM),
            "built_in": policy(None),
        },
    ),
    case(
        "ray085_ppo_custom_eager",
        "0.8.5",
        "PPO",
        "tfe",
        "eager_085.py",
        "A custom model with eager=True: embedding, batch norm, action mask, a wrapped built-in network.",
        config={"model": {"custom_model": "masked_towers", **SMALL}},
        observation_space=Dict(
            cards=Box(0, 4, [3], "int64"), mask=Box(0.0, 1.0, [4]), state=Box(-2.0, 2.0, [6])
        ),
    ),
    case(
        "ray080_ppo_custom_tensorflow1",
        "0.8.0",
        "PPO",
        "tf",
        "tensorflow1_080.py",
        "A Keras LSTM from a plain import of TensorFlow 1.14.",
        config={"model": {"custom_model": "plain_import"}},
    ),
    case(
        "ray087_ppo_custom_tensorflow1",
        "0.8.7",
        "PPO",
        "tf",
        "keras_087.py",
        "Keras's recurrent layers with the defaults of TensorFlow 1.15.",
        iterations=0,
        policies={
            "lstm": policy("LSTM"),
            "cell": policy("Cell"),
            "gru": policy("GRU"),
            "gru_without_bias": policy("GRUWithoutBias"),
        },
        tensorflow="1.15.5",
        extra={"config_hint": {"tensorflow_version": 1}},
    ),
    case(
        "ray085_dqn_custom",
        "0.8.5",
        "DQN",
        "tf",
        "parametric_dqn.py",
        "Custom DQN models, with and without RLlib's heads.",
        iterations=0,
        policies={
            "scores": policy(
                "action_scores",
                Dict(actions=Box(-1.0, 1.0, [4, 3]), state=VECTOR),
                trainer={"hiddens": [], "dueling": False},
            ),
            "heads": policy("features", trainer={"hiddens": [6]}),
        },
    ),
    case(
        "ray1_13_0_ppo_custom_keras",
        "1.13.0",
        "PPO",
        "tf",
        "keras_113.py",
        "use_lstm on a custom ModelV2, a subclassed Keras model, and a mask around the catalog's LSTM.",
        iterations=0,
        policies=keras_policies("lstm", "entities", "masked"),
    ),
    case(
        "ray2_0_0_ppo_custom_tf2",
        "2.0.0",
        "PPO",
        "tf2",
        "keras_113.py",
        "Unnamed weights of variables that were found, not registered.",
        iterations=0,
        policies=keras_policies("lstm", "built_ins"),
        folder="build/recorded",  # not kept, to spare the tests another import of TensorFlow
    ),
    case(
        "ray1_13_0_ppo_custom_torch",
        "1.13.0",
        "PPO",
        "torch",
        "torch_113.py",
        "use_lstm on a custom ModelV2, stacked and packed GRUs, and RLlib's networks wrapped.",
        iterations=0,
        policies={
            "lstm": policy("Encoder", Box(0, 4, [3], "int64"), **WITH_LSTM),
            "masked": policy("MaskedLSTM", MASKED),
            "gru": policy("DeepGRU", custom_model_config={"size": 5}),
            "built_ins": policy(
                "MaskedBuiltIns",
                Dict(image=IMAGE, mask=Box(0.0, 1.0, [4]), vector=VECTOR),
                post_fcnet_hiddens=[6, 6],
            ),
        },
    ),
    case(
        "ray085_ppo_custom_torch",
        "0.8.5",
        "PPO",
        "torch",
        "torch_085.py",
        "This release's torch built-ins wrapped, and batch norm left in training mode.",
        config={"model": {"custom_model": "early", "custom_options": {"filters": 3}, **SMALL}},
        observation_space=IMAGE,
        folder="tests/tracing/recorded",  # the other cases must give in a batch what they give alone
    ),
]
