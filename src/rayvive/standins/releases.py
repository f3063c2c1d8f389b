"""Which Ray release the stand-ins behave as, and what changed when (read from the published wheels)."""

from __future__ import annotations

from rayvive.releases import chosen
from rayvive.releases.versions import Version as Version

SINCE: dict[str, Version] = {
    "torch kwargs": (0, 8, 5),  # a torch model gets its options as keyword arguments too
    "torch activations": (0, 8, 5),  # torch's built-ins read conv_activation and no_final_linear
    "custom_model_config": (0, 8, 6),  # replaces custom_options, and is passed to TensorFlow models too
    "free_log_std": (0, 8, 6),  # the fully connected nets read it; torch's has its own value branch
    "catalog wraps built-ins": (0, 8, 6),  # get_model_v2 honours use_lstm
    "tf triple": (0, 8, 7),  # try_import_tf returns (tf1, tf, version)
    "torch conv heads": (0, 8, 7),  # torch's vision net ends in convolutions; SlimFC takes use_bias
    "linear torch value": (1, 0, 0),  # until then, that net's separate value ended in a ReLU
    "two previous-step keys": (1, 1, 0),  # lstm_use_prev_action, which is one-hot, and lstm_use_prev_reward
    "one-hot MultiDiscrete": (1, 2, 0),
    "wrapped custom models": (1, 2, 0),  # use_lstm and use_attention apply to a custom ModelV2
    "found variables": (1, 2, 0),  # register_variables is optional
    "torch eval": (1, 2, 0),  # a torch model is put in eval mode to act
    "post_fcnet": (1, 3, 0),  # post_fcnet_hiddens and ComplexInputNetwork exist; state passes through
    "vision value reads features": (1, 7, 0),  # from 1.3, TensorFlow's shared value had read the logits
    "encoded components": (1, 10, 0),  # ComplexInputNetwork has a net for each component
    "found layers": (1, 13, 0),  # variables are found in any tf.Module, not only in Keras models
    "dotted custom_model": (2, 0, 0),  # such a class gets only its options as model_config
    "saved components": (2, 1, 0),  # torch's ComplexInputNetwork saves the nets of flat components
    "component dicts": (2, 3, 0),  # and saves each twice
    "gymnasium": (2, 3, 0),
}

consulted: set[str] = set()


def current() -> Version:
    return chosen.current().version


def choose(release: Version) -> None:
    chosen.choose(release)


def has(change: str) -> bool:
    consulted.add(change)
    return current() >= SINCE[change]
