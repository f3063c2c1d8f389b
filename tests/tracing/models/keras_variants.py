"""Classes for the weights of a default Ray 0.8.5 agent: some compute the same, and some are at fault."""

import economist  # noqa: F401 (a sibling, which registers its own class)
import numpy as np
import tensorflow as tf
from ray.rllib.models.tf.attention_net import GTrXLNet
from ray.rllib.models.tf.fcnet_v2 import FullyConnectedNetwork
from ray.rllib.models.tf.tf_action_dist import Categorical
from ray.rllib.models.tf.tf_modelv2 import TFModelV2
from ray.rllib.policy.view_requirement import ViewRequirement
from tensorflow.keras.layers import Dense

SHARED_HEAD = Dense(2, name="fc_out")
shared_hidden = None


class Faithful(FullyConnectedNetwork):
    def forward(self, input_dict, state, seq_lens):
        logits, state = super().forward(input_dict, state, seq_lens)
        return self.finish(logits), state

    def finish(self, logits):
        return logits


class Mapped(Faithful):
    def finish(self, logits):
        columns = tf.map_fn(lambda column: 2 * column, tf.transpose(logits))
        return tf.map_fn(lambda row: row / 2, tf.transpose(columns))


class Scanned(Faithful):
    def finish(self, logits):
        return tf.scan(lambda total, part: 2 * total + part, tf.stack([logits, -logits]), 0 * logits)[-1]


class SharesLayers(Faithful):
    def __init__(self, *arguments):
        global shared_hidden
        TFModelV2.__init__(self, *arguments)
        shared_hidden = shared_hidden or Dense(256, "tanh", name="fc_2")
        inputs = tf.keras.Input((4,))
        logits = SHARED_HEAD(shared_hidden(Dense(256, "tanh", name="fc_1")(inputs)))
        value = Dense(256, "tanh", name="fc_value_2")(Dense(256, "tanh", name="fc_value_1")(inputs))
        self.base_model = tf.keras.Model(inputs, [logits, Dense(1, name="value_out")(value)])


class UnsavedStatistics(Faithful):
    def finish(self, logits):
        return tf.keras.layers.BatchNormalization(epsilon=0, center=False, scale=False)(logits)


class UnsavedWeights(Faithful):
    def finish(self, logits):
        return Dense(2, name="unsaved")(logits)


class TooNarrow(Faithful):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, num_outputs, dict(model_config, fcnet_hiddens=[8, 8]), name)


class TooShallow(Faithful):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, num_outputs, dict(model_config, fcnet_hiddens=[256]), name)


class UsesContrib(Faithful):
    def finish(self, logits):
        return tf.contrib.layers.layer_norm(logits)  # here


class ImportsContrib(Faithful):
    def finish(self, logits):
        from tensorflow.contrib import slim  # here

        return slim.flatten(logits)


class BranchesInPython(Faithful):
    def finish(self, logits):
        return logits if tf.reduce_max(logits) > 0 else -logits  # here


class Loops(Faithful):
    def finish(self, logits):
        return tf.while_loop(lambda x: tf.reduce_max(x) > 1, lambda x: [x / 2], [logits])[0]  # here


class CallsNumPy(Faithful):
    def finish(self, logits):
        return tf.numpy_function(np.sort, [logits], tf.float32)  # here


class Noisy(Faithful):
    def finish(self, logits):
        return logits + tf.random.normal(tf.shape(logits))  # here


class RandomConstant(Faithful):
    def finish(self, logits):
        return logits + np.random.uniform(size=2).astype(np.float32)


class StacksFrames(Faithful):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.view_requirements["frames"] = ViewRequirement("obs", shift="-3:0")


class NeedsAnOption(TFModelV2):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        self.width = model_config["custom_options"]["width"]  # here


class Attends(GTrXLNet):
    pass


class Choice(Categorical):
    pass
