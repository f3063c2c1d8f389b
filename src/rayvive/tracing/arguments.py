"""Build the arguments that the old release passed to a model's constructor and at each step."""

from __future__ import annotations

import copy
import re
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from rayvive import spaces
from rayvive.checkpoint.saved import Named
from rayvive.errors import RayviveError
from rayvive.graph.custom_model import ModelRequest
from rayvive.graph.preprocessing import input_shape
from rayvive.releases.defaults import model_defaults
from rayvive.spaces.repeated import Repeated
from rayvive.stubs import active_release
from rayvive.stubs.catalog import construct, registered_models
from rayvive.stubs.inert import Placeholder
from rayvive.stubs.modelv2 import ModelV2, SampleBatch
from rayvive.stubs.preprocessors import RepeatedValues, categories, gym_spaces, unpack_obs
from rayvive.tracing.failures import TracingError
from rayvive.tracing.user_code import namespaces_of

Cast = Callable[[Any, str], Any]

_ACTIVATION_MODULES = ("tensorflow.python.ops.", "tensorflow.python.keras.activations", "keras.activations")


def gym_space(space: spaces.Space) -> Any:
    """Convert a space to the gym or gymnasium classes that the model file imports."""
    gym = gym_spaces()
    if isinstance(space, spaces.Tuple):
        return gym.Tuple([gym_space(member) for member in space.spaces])
    if isinstance(space, spaces.Dict):
        return gym.Dict(OrderedDict((key, gym_space(member)) for key, member in space.items))
    if isinstance(space, spaces.Repeated):
        return Repeated(gym_space(space.child), space.max_len)
    leaf: Any = spaces.to_gymnasium(space)
    if isinstance(space, spaces.Box):
        return gym.Box(leaf.low, leaf.high, space.shape, space.dtype.type)
    if isinstance(space, spaces.Discrete):
        discrete = gym.Discrete(space.n)
        discrete.n = space.n  # gymnasium makes it an int64, which nn.LSTM rejects as a size
        return discrete
    return (
        gym.MultiDiscrete(leaf.nvec) if isinstance(space, spaces.MultiDiscrete) else gym.MultiBinary(leaf.n)
    )


def model_observation_space(request: ModelRequest) -> Any:
    """Return the observation space that the old model was given: the one after the preprocessor."""
    space, original = request.observation_space, gym_space(request.observation_space)
    shape = input_shape(space, request.preprocessing)
    is_nested = isinstance(space, spaces.Tuple | spaces.Dict | spaces.Repeated)
    flat = gym_spaces().Box(-1.0, 1.0, shape, np.float32)
    if request.preprocessing.traced:
        return flat
    if request.model_config.get("_disable_preprocessor_api") or (not is_nested and shape == original.shape):
        return original
    if is_nested or active_release.current().one_hot_multi_discrete:
        flat.original_space = original
    return flat


def model_config(cls: type, request: ModelRequest) -> dict[str, Any]:
    """Return a copy of the model config, with the user's options under the key that this release had."""
    given = dict(request.model_config)
    candidates = [given.pop(key, None) for key in ("custom_model_config", "custom_options")]
    options = next((found for found in candidates if found and isinstance(found, Mapping)), {})
    config: dict[str, Any] = resolve_config(
        {
            **model_defaults(active_release.current().version),
            **given,
            active_release.current().options_key: options,
        },
        cls,
    )
    if isinstance(request.model_config.get("custom_model"), Named):
        config["custom_model"] = cls
    return config


def resolve_config(value: Any, cls: type) -> Any:
    """Turn the spaces and named classes in a saved config into the objects that the model expects."""
    if isinstance(value, spaces.Space):
        return gym_space(value)
    if isinstance(value, Named):
        return _named_object(value, cls)
    if isinstance(value, Mapping):
        return {key: resolve_config(member, cls) for key, member in value.items()}
    if type(value) in (list, tuple):
        return type(value)(resolve_config(member, cls) for member in value)
    return copy.copy(value) if isinstance(value, np.ndarray) else value


def _named_object(named: Named, cls: type) -> Any:
    """Look up a layer class or activation that a config names. Anything else becomes a placeholder."""
    if named.module.startswith("torch.nn.modules.") and "torch" in sys.modules:
        found = getattr(sys.modules["torch"].nn, named.name, None)
    elif named.module.startswith(_ACTIVATION_MODULES) and "tensorflow" in sys.modules:
        found = getattr(sys.modules["tensorflow"].nn, named.name, None)
    else:
        found = next((n[named.name] for n in namespaces_of(cls) if named.name in n), None)
        found = found if isinstance(found, type) and issubclass(found, _network_bases()) else None
    reason = (
        f"its config holds {named}, an object that is known only by name. Give it a plain value with config="
    )
    return Placeholder(str(named), RayviveError(reason)) if found is None else found


def _network_bases() -> tuple[type, ...]:
    tf, torch = sys.modules.get("tensorflow"), sys.modules.get("torch")
    return (ModelV2, *([tf.Module] if tf else []), *([torch.nn.Module] if torch else []))


def construct_model(cls: Any, request: ModelRequest) -> Any:
    """Construct a ModelV2 with the arguments that RLlib's catalog gave it."""
    config = model_config(cls, request)
    is_wrapped = request.role == "lstm_input"
    takes_options = (
        active_release.current().torch_takes_options
        if request.framework == "torch"
        else active_release.current().tf_takes_options
    )
    # The wrappers' own constructors took no options, so none reached the class inside.
    options = dict(config[active_release.current().options_key]) if takes_options and not is_wrapped else {}
    name = config["custom_model"]
    is_dotted = isinstance(name, str) and re.fullmatch(r"\w+(\.\w+)+", name) and name not in registered_models
    if is_dotted and active_release.current().dotted_model_gets_options:
        config, options = config[active_release.current().options_key], {}
    both_spaces = model_observation_space(request), gym_space(request.action_space)
    arguments = (*both_spaces, None if is_wrapped else request.num_outputs, config, "default_model")
    model = construct(cls, arguments, options, {})
    if is_wrapped:
        model.num_outputs = request.num_outputs
    _refuse_history(model)
    return model


def _refuse_history(model: Any) -> None:
    usual = {"obs": (0,), "prev_actions": (0, -1), "prev_rewards": (0, -1)}
    for column, view in getattr(model, "view_requirements", {}).items():
        is_history = view.shift not in usual[column] if column in usual else not isinstance(view.shift, int)
        if is_history and view.used_for_compute_actions:
            raise TracingError(f"its view requirement for {column!r} asks for other steps ({view.shift})")


def input_dict(
    request: ModelRequest, obs: Any, prev_action: Any, prev_reward: Any, cast: Cast
) -> SampleBatch:
    """Make the model's `input_dict` from the step graph's flat float32 inputs."""
    library = sys.modules["torch" if request.framework == "torch" else "tensorflow"]
    space, actions = request.observation_space, request.action_space
    obs = library.reshape(obs, [-1, *input_shape(space, request.preprocessing)])
    if request.model_config.get("_disable_preprocessor_api"):
        obs = _unprocessed(unpack_obs(obs, gym_space(space), library), gym_space(space), library)
    if not isinstance(actions, spaces.Tuple | spaces.Dict):
        prev_action = library.reshape(prev_action, [-1, *actions.shape])
    if all(isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete) for _, leaf in spaces.leaves(actions)):
        prev_action = cast(prev_action, "int64")
    return SampleBatch(obs=obs, prev_actions=prev_action, prev_rewards=prev_reward, is_training=False)


def _unprocessed(obs: Any, space: Any, library: ModuleType) -> Any:
    """Turn the one-hot vectors of an observation back into indices."""
    if isinstance(obs, Mapping):
        return {key: _unprocessed(part, space[key], library) for key, part in obs.items()}
    if isinstance(obs, RepeatedValues):
        raise TracingError("it reads a Repeated observation with the preprocessor turned off")
    if isinstance(obs, list):
        return tuple(_unprocessed(part, space[index], library) for index, part in enumerate(obs))
    ends = np.cumsum(categories(space)).tolist()
    indices = [
        library.argmax(obs[:, end - n : end], 1) for n, end in zip(categories(space), ends, strict=True)
    ]
    if not indices:
        return obs
    return library.stack(indices, 1) if space.shape else indices[0]


def call_model(model: Any, inputs: SampleBatch, state: list[Any], seq_lens: Any) -> tuple[Any, list[Any]]:
    """Call the model for one step. Returns its output and its next state."""
    extras = {"seq_lens": seq_lens} | {f"state_in_{index}": part for index, part in enumerate(state)}
    outputs, next_state = model(SampleBatch(inputs | extras), list(state), seq_lens)
    if len(next_state) < len(state):
        raise TracingError(f"it starts with {len(state)} state arrays, but returns {len(next_state)}")
    return outputs, list(next_state)[: len(state)]
