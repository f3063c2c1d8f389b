from ray.rllib.models import Model, ModelCatalog
from ray.rllib.utils import try_import_tf

tf = try_import_tf()


class CartPoleEncoder(Model):
    """Ray 0.8.5 honours `use_lstm` only on top of a class like this one."""

    def _build_layers_v2(self, input_dict, num_outputs, options):
        features = tf.layers.dense(input_dict["obs"], 32, activation=tf.nn.tanh, name="features")
        return tf.layers.dense(features, num_outputs, name="out"), features


ModelCatalog.register_custom_model("cartpole_encoder", CartPoleEncoder)
