"""The old API's action distributions in TensorFlow, which a custom one derives from or is put together of."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from rayvive.standins.action_distribution import ActionDistribution, Choice, PerNumber, TwoPerNumber


class TFActionDistribution(ActionDistribution):
    """It draws its one sample when it is made."""

    def __init__(self, inputs: Any, model: Any = None) -> None:
        super().__init__(inputs, model)
        self.sample_op = self._build_sample_op()

    def _build_sample_op(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define _build_sample_op")

    def sample(self) -> Any:
        return self.sample_op

    def logp(self, x: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define logp")

    def sampled_action_logp(self) -> Any:
        return self.logp(self.sample_op)


class Categorical(Choice, TFActionDistribution):
    def __init__(self, inputs: Any, model: Any = None, temperature: float = 1.0) -> None:
        super().__init__(inputs / temperature, model)

    def _build_sample_op(self) -> Any:
        return tf.random.categorical(self.inputs, 1)[:, 0]

    def deterministic_sample(self) -> Any:
        return tf.argmax(self.inputs, 1)

    def logp(self, x: Any) -> Any:
        return tf.gather(tf.nn.log_softmax(self.inputs), tf.cast(x, tf.int32), batch_dims=1)

    def entropy(self) -> Any:
        return -tf.reduce_sum(tf.nn.softmax(self.inputs) * tf.nn.log_softmax(self.inputs), 1)


class MultiCategorical(Choice, TFActionDistribution):
    def __init__(self, inputs: Any, model: Any, input_lens: Any, action_space: Any = None) -> None:
        self.cats = [Categorical(logits, model) for logits in tf.split(inputs, list(input_lens), 1)]
        super().__init__(inputs, model)

    def _build_sample_op(self) -> Any:
        return tf.stack([cat.sample() for cat in self.cats], 1)

    def deterministic_sample(self) -> Any:
        return tf.stack([cat.deterministic_sample() for cat in self.cats], 1)

    def logp(self, x: Any) -> Any:
        return sum(cat.logp(x[:, index]) for index, cat in enumerate(self.cats))


class DiagGaussian(TwoPerNumber, TFActionDistribution):
    def __init__(self, inputs: Any, model: Any = None, *, action_space: Any = None) -> None:
        self.mean, self.log_std = tf.split(inputs, 2, 1)
        self.std = tf.exp(self.log_std)
        super().__init__(inputs, model)

    def _build_sample_op(self) -> Any:
        return self.mean + self.std * tf.random.normal(tf.shape(self.mean))

    def deterministic_sample(self) -> Any:
        return self.mean

    def logp(self, x: Any) -> Any:
        squares = tf.square((x - self.mean) / self.std)
        return -tf.reduce_sum((squares + math.log(2 * math.pi)) / 2 + self.log_std, 1)


class Deterministic(PerNumber, TFActionDistribution):
    def deterministic_sample(self) -> Any:
        return self.inputs

    def _build_sample_op(self) -> Any:
        return self.inputs
