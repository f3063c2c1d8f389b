"""Each family's default settings. Those that changed between releases are facts in `releases.behaviour`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

DQN: Mapping[str, Any] = {
    "hiddens": [256],
    "dueling": True,
    "noisy": False,
    "num_atoms": 1,
    "v_min": -10.0,
    "v_max": 10.0,
}

DDPG: Mapping[str, Any] = {
    "actor_hiddens": [400, 300],
    "actor_hidden_activation": "relu",
    "critic_hiddens": [400, 300],
}

# Of `policy_model` and `Q_model`; Ray 0.8.5 renamed both keys.
SAC_MODEL: Mapping[str, Any] = {
    "hidden_layer_sizes": [256, 256],
    "hidden_activation": "relu",
    "fcnet_hiddens": [256, 256],
    "fcnet_activation": "relu",
    "post_fcnet_activation": None,
}

# What the model gave DDPG's and SAC's heads with `use_state_preprocessor`, and DQN's without `fcnet_hiddens`.
ENCODER_SIZE = 256

FINAL_EPSILON = 0.02
GAUSSIAN_NOISE: Mapping[str, Any] = {"stddev": 0.1}
ORNSTEIN_UHLENBECK_NOISE: Mapping[str, Any] = {"ou_base_scale": 0.1, "ou_theta": 0.15, "ou_sigma": 0.2}
EVOLUTION_NOISE: Mapping[str, float] = {"ES": 0.01, "ARS": 0.0}
