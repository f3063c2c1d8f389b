"""`MODEL_DEFAULTS`, as user code sees it."""

from __future__ import annotations

from typing import Any

from rayvive.standins import releases


def model_defaults() -> dict[str, Any]:
    defaults: dict[str, Any] = {
        "fcnet_hiddens": [256, 256],
        "fcnet_activation": "tanh",
        "conv_filters": None,
        "conv_activation": "relu",
        "free_log_std": False,
        "no_final_linear": False,
        "vf_share_layers": True,
        "use_lstm": False,
        "max_seq_len": 20,
        "lstm_cell_size": 256,
        "lstm_use_prev_action_reward": False,
        "state_shape": None,
        "framestack": True,
        "dim": 84,
        "grayscale": False,
        "zero_mean": True,
        "custom_model": None,
        "custom_action_dist": None,
        "custom_preprocessor": None,
        options_key(): {},
    }
    if releases.has("wrapped custom models"):
        defaults.update(lstm_use_prev_action=False, lstm_use_prev_reward=False, use_attention=False)
    if releases.has("post_fcnet"):
        defaults.update(post_fcnet_hiddens=[], post_fcnet_activation="relu")
    return defaults


def options_key() -> str:
    """Where a model's config holds the user's own options."""
    return "custom_model_config" if releases.has("custom_model_config") else "custom_options"


def __getattr__(name: str) -> Any:
    if name == "MODEL_DEFAULTS":
        return model_defaults()
    if name == "VERSION":
        return ".".join(map(str, releases.current()))
    raise AttributeError(name)
