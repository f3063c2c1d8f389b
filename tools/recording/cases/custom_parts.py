"""Model files with an action distribution or a preprocessor of their own, or with Repeated observations."""

from definitions import Box, Case, Dict, Discrete, MultiBinary, MultiDiscrete, Policy, Tuple

VECTOR, PAIR, CHOICE = Box(-2.0, 2.0, [5]), Box(-1.0, 1.0, [2]), Discrete(4)
SMALL = {"fcnet_hiddens": [6], "conv_filters": [[3, [3, 3], 2], [5, [3, 3], 1]]}


def Repeated(child, max_len):
    return {"type": "Repeated", "child_space": child, "max_len": max_len}


def policy(observation_space=VECTOR, action_space=CHOICE, trainer=None, **model):
    return Policy(observation_space, action_space, {"model": {**SMALL, **model}, **(trainer or {})})


def case(name, ray, framework, notes, **policies):
    file = f"tools/recording/models/parts_{framework}.py"
    settings = {"config": {"simple_optimizer": True}, "iterations": 0}
    return Case(name, ray, "PPO", framework, model_file=file, notes=notes, policies=policies, **settings)


CASES = [
    case(
        "ray085_ppo_custom_parts",
        "0.8.5",
        "tf",
        "Custom action distributions, one of which uses the model's layers, and a custom preprocessor.",
        gaussian=policy(action_space=Box(-0.5, 0.5, [2]), custom_action_dist="FixedSpread"),
        reversed=policy(action_space=MultiDiscrete([2, 3]), custom_action_dist="Reversed"),
        in_turn=policy(VECTOR, MultiDiscrete([3, 4]), custom_model="Context", custom_action_dist="InTurn"),
        planes=policy(Box(0, 2, [4, 4], "int64"), custom_preprocessor="Planes", custom_options={"tiles": 3}),
    ),
    case(
        "ray1_13_0_torch_ppo_custom_parts",
        "1.13.0",
        "torch",
        "Custom action distributions, one of which uses the model's layers, and a custom preprocessor.",
        switches=policy(action_space=MultiBinary(3), custom_action_dist="Switches"),
        beta=policy(
            VECTOR, Box(0.0, 4.0, [2]), custom_action_dist="WideBeta", custom_model_config={"top": 0.5}
        ),
        mixed=policy(
            VECTOR, Tuple(MultiDiscrete([2, 3]), PAIR, PAIR, Box(-1.0, 1.0, [3])), custom_action_dist="Mixed"
        ),
        in_turn=policy(
            VECTOR, Tuple(Discrete(3), CHOICE), custom_model="Context", custom_action_dist="InTurn"
        ),
        features=policy(
            Dict(cell=Discrete(3), grid=Box(0, 255, [4, 4, 2], "uint8"), vector=VECTOR),
            custom_preprocessor="Features",
        ),
    ),
    case(
        "ray1_13_0_ppo_custom_repeated",
        "1.13.0",
        "tf",
        "A Keras model that pools a Repeated observation.",
        crowd=policy(Repeated(Tuple(Discrete(3), PAIR), 4), custom_model="Crowd"),
    ),
    case(
        "ray1_13_0_torch_ppo_custom_repeated",
        "1.13.0",
        "torch",
        "A torch model that pools a Repeated member of its observation.",
        crowd=policy(
            Dict(others=Repeated(Dict(kind=Discrete(3), place=PAIR), 4), own=VECTOR), custom_model="Crowd"
        ),
    ),
]


def module(observation_space, action_space, module_class=None, catalog_class=None, **model):
    classes = {"module_class": module_class, "catalog_class": catalog_class}
    return Policy(observation_space, action_space, {**classes, "model": {**SMALL, **model}})


def new_stack_case(ray, notes, **policies):
    name, file = f"ray{ray.replace('.', '_')}_new_ppo_custom_modules", "tools/recording/models/modules.py"
    return Case(name, ray, "PPO", "torch", model_file=file, notes=notes, policies=policies, new_stack=True)


CASES += [
    new_stack_case(
        "2.37.0",
        "A catalog with a distribution of its own, from when a module's settings were the old stack's.",
        narrow=module(
            VECTOR, PAIR, catalog_class="NarrowCatalog", post_fcnet_hiddens=[3], encoder_latent_dim=4
        ),
    ),
    new_stack_case(
        "2.40.0",
        "A module with an LSTM of its own; a subclass of the default convolutional module.",
        memory=module(Dict(card=Discrete(3), vector=VECTOR), MultiDiscrete([2, 3]), "Memory", size=4),
        image=module(Box(0.0, 1.0, [6, 5, 2]), Tuple(CHOICE, PAIR), "Cooled", vf_share_layers=True),
    ),
    new_stack_case(
        "2.61.0",
        "A catalog with an encoder and a distribution of its own; subclasses of two default modules.",
        masked=module(
            Dict(action_mask=Box(0.0, 1.0, [4]), observations=VECTOR),
            CHOICE,
            "Masked",
            head_fcnet_hiddens=[3],
        ),
        gated=module(VECTOR, Box(0.0, 3.0, [2]), catalog_class="GatedCatalog", free_log_std=True),
        lstm=module(
            VECTOR,
            PAIR,
            "Cooled",
            use_lstm=True,
            lstm_cell_size=3,
            vf_share_layers=False,
            fcnet_use_layernorm=True,
            log_std_clip_param=0.3,
        ),
    ),
]
