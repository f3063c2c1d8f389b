"""Action distributions, a preprocessor and a model of Repeated observations, in TensorFlow. Ray 0.8 and 1."""

import numpy as np
import ray
import tensorflow as tf
from ray.rllib.models import ModelCatalog
from ray.rllib.models.action_dist import ActionDistribution
from ray.rllib.models.preprocessors import Preprocessor
from ray.rllib.models.tf.tf_action_dist import Categorical, DiagGaussian, MultiCategorical
from ray.rllib.models.tf.tf_modelv2 import TFModelV2

layers = tf.keras.layers


class FixedSpread(DiagGaussian):
    def __init__(self, inputs, model):
        super().__init__(tf.concat([tf.tanh(inputs), tf.zeros_like(inputs) - 1], 1), model)

    @staticmethod
    def required_model_output_shape(action_space, model_config):
        return action_space.shape[0]


class Reversed(MultiCategorical):
    def __init__(self, inputs, model):
        super().__init__(inputs[:, ::-1], model, [2, 3])

    @staticmethod
    def required_model_output_shape(action_space, model_config):
        return 5


class InTurn(ActionDistribution):
    """For MultiDiscrete([3, 4]): the model's heads choose the second action from the first."""

    def _choose(self, how):
        first = how(Categorical(self.model.first(self.inputs)))
        joined = tf.concat([self.inputs, tf.one_hot(first, 3)], 1)
        return tf.stack([first, how(Categorical(self.model.second(joined)))], 1)

    def sample(self):
        return self._choose(lambda dist: dist.sample())

    def deterministic_sample(self):
        return self._choose(lambda dist: dist.deterministic_sample())

    def entropy(self, *ignored):
        return tf.reduce_sum(self.inputs, 1)

    sampled_action_logp = logp = kl = entropy

    @staticmethod
    def required_model_output_shape(action_space, model_config):
        return 6


class Base(TFModelV2):
    def dense(self, name, inputs, outputs):
        x = layers.Input((inputs,))
        network = tf.keras.Model(x, layers.Dense(outputs, "tanh", name=name)(x))
        if ray.__version__.startswith("0."):  # later releases find the variables themselves
            self.register_variables(network.variables)
        return network

    def value_function(self):
        return tf.reduce_sum(self.last_output(), 1)


class Context(Base):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.trunk = self.dense("trunk", 5, 6)
        self.first, self.second = self.dense("first", 6, 3), self.dense("second", 9, 4)

    def forward(self, input_dict, state, seq_lens):
        return self.trunk(input_dict["obs"]), state


class Crowd(Base):
    """For Repeated(Tuple(Discrete(3), Box(2)), 4)."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.each = self.dense("each", 5, self.num_outputs)

    def forward(self, input_dict, state, seq_lens):
        others = input_dict["obs"]
        rows = self.each(tf.reshape(tf.concat(others.values, -1), [-1, 5]))
        features = tf.reshape(rows, [-1, others.max_len, self.num_outputs])
        is_there = tf.sequence_mask(tf.cast(others.lengths, tf.int32), others.max_len, tf.float32)
        return tf.reduce_sum(features * is_there[..., None], 1) + 0.1 * features[:, -1], state


class Planes(Preprocessor):
    """A board of tile numbers becomes an image with a plane for each tile, and a border."""

    def _init_shape(self, obs_space, options):
        return (6, 6, options["custom_options"]["tiles"])

    def transform(self, observation):
        planes = np.eye(self.shape[-1])[observation.astype(int)]
        return np.pad(planes, [(1, 1), (1, 1), (0, 0)], "constant", constant_values=-1)


for dist in (FixedSpread, Reversed, InTurn):
    ModelCatalog.register_custom_action_dist(dist.__name__, dist)
ModelCatalog.register_custom_model("Context", Context)
ModelCatalog.register_custom_model("Crowd", Crowd)
ModelCatalog.register_custom_preprocessor("Planes", Planes)
