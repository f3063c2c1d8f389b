"""What `use_lstm` put on top of a network."""

from __future__ import annotations

from rayvive.networks import activations, cells
from rayvive.networks.activations import Activation
from rayvive.networks.context import Context, Model
from rayvive.networks.history import encoded_previous_action
from rayvive.networks.layers import Tensor
from rayvive.networks.settings import Settings
from rayvive.releases.history import UNSET

_BOTH = "lstm_use_prev_action_reward"
# Our own key: Ray saved nothing that tells which TensorFlow it ran on.
TENSORFLOW_VERSION = "tensorflow_version"


def wrap_v1(context: Context, inner: Model, settings: Settings, num_outputs: int, scope: str) -> Model:
    assert inner.last_layer is not None
    previous = [context.prev_action, context.prev_reward] if settings.flag(_BOTH) else []
    x = context.layers.concat([inner.last_layer, *previous])
    step = cells.v1_lstm(context, x, f"{scope}rnn/lstm_cell", settings.integer("lstm_cell_size"))
    logits = context.layers.linear_v1(step.output, f"{scope}action", num_outputs)
    return Model(logits, None, f"{inner.description} with LSTM", step.next_state, last_layer=step.output)


def wrap(context: Context, inner: Model, settings: Settings, num_outputs: int, prefix: str) -> Model:
    layers, weights = context.layers, context.weights
    x = layers.concat([inner.output, *_previous_step(context, settings)])
    size = settings.integer("lstm_cell_size")
    if context.framework == "torch":
        step = cells.torch_lstm(context, x, f"{prefix}lstm", size)
        logits = layers.slim_dense(step.output, f"{prefix}_logits_branch", num_outputs)
        value = layers.slim_dense(step.output, f"{prefix}_value_branch", 1)
    else:
        step = cells.keras_lstm(context, x, weights.unique(f"{prefix}lstm"), size, _keras_gate(context))
        logits = layers.dense(step.output, weights.unique(f"{prefix}logits"), num_outputs)
        value = layers.dense(step.output, weights.unique(f"{prefix}values"), 1)
    return Model(logits, value, f"{inner.description} with LSTM", step.next_state)


def _previous_step(context: Context, settings: Settings) -> list[Tensor]:
    both = settings.get(_BOTH)
    both = not (isinstance(both, int) and both == UNSET) and settings.flag(_BOTH)
    action, reward = (both or settings.flag(f"lstm_use_prev_{part}") for part in ("action", "reward"))
    if not (action or reward):
        return []
    if context.release.lstm_previous_step != "two keys":
        action = reward = both and context.release.lstm_previous_step == "one key"
    parts = [encoded_previous_action(context, context.prev_action)] if action else []
    return parts + ([context.prev_reward] if reward else [])


def _keras_gate(context: Context) -> Activation:
    """Keras's default gate was a hard sigmoid in TensorFlow 1, and in TensorFlow 2's `compat.v1`."""
    config = context.config
    if context.release.keras_lstm_has_hard_gates or config.integer(TENSORFLOW_VERSION, 2) == 1:
        return activations.HARD_SIGMOID
    # Only TensorFlow 2.2 and later name the cell, and framework "tf2" needs TensorFlow 2.
    is_version_2 = any("/lstm_cell" in name for name in context.saved.weights)
    if not (is_version_2 or TENSORFLOW_VERSION in config or str(config.get("framework")) == "tf2"):
        context.notes.append(
            f"{context.where}: its LSTM is read as TensorFlow 2 computed it. The files cannot tell that from "
            "TensorFlow 1, whose gates differ: if it was trained there, pass "
            f"config={{'{TENSORFLOW_VERSION}': 1}}."
        )
    return activations.TENSORFLOW["sigmoid"]
