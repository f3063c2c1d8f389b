"""Importing this makes `import tensorflow` give the API of TensorFlow 1, which has no arm64 wheels.

That includes its defaults, such as the hard-sigmoid gates of a Keras LSTM, and the parts of `tf.contrib`
that RLlib used. RAYVIVE_TENSORFLOW_API=1 imports this module in any stack, and 2 turns it off.
"""

import importlib
import os
import sys
from types import ModuleType
from typing import Any, Optional

from wrapt import register_post_import_hook

_CONTRIB = {
    "tensorflow.contrib.distributions": "tensorflow_probability.python.stats",
    "tensorflow.contrib.framework": "tensorflow",  # for `nest`
    "tensorflow.contrib.layers": "tf_slim",
    "tensorflow.contrib.rnn": "tensorflow.compat.v1.nn.rnn_cell",
    "tensorflow.contrib.slim": "tf_slim",
}


class _Alias(ModuleType):
    """A module that answers for another, which is imported on first use."""

    def __init__(self, name: str, target: Optional[str] = None) -> None:
        super().__init__(name)
        self._target = target

    def __getattr__(self, name: str) -> Any:
        if self._target is None or name.startswith("__"):
            raise AttributeError(f"{self.__name__}.{name} needs the real TensorFlow 1")
        return getattr(importlib.import_module(self._target), name)


def _use_version1(tf: ModuleType) -> None:
    if tf.__version__.startswith("1.") or os.environ.get("RAYVIVE_TENSORFLOW_API") == "2":
        return
    v1 = tf.compat.v1
    v1.disable_v2_behavior()
    for name in dir(v1):
        if not name.startswith("_") and name != "compat":
            setattr(tf, name, getattr(v1, name))
    # For `from tensorflow.keras.layers import LSTM`.
    keras = importlib.import_module("tensorflow.compat.v1.keras")
    for name, module in list(sys.modules.items()):
        if (name + ".").startswith(keras.__name__ + "."):
            sys.modules["tensorflow.keras" + name[len(keras.__name__) :]] = module

    tf.contrib = sys.modules["tensorflow.contrib"] = _Alias("tensorflow.contrib")
    tf.contrib.__path__ = []
    for name, target in _CONTRIB.items():
        sys.modules[name] = _Alias(name, target)
        setattr(tf.contrib, name.rpartition(".")[2], sys.modules[name])


register_post_import_hook(_use_version1, "tensorflow")
