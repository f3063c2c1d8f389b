"""Ask `tracing` for a user's model class, and place the result in the graph that is being written."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar, cast, get_args

from rayvive.checkpoint.saved import SavedPolicy
from rayvive.errors import RayviveError
from rayvive.graph.custom_model import (
    TENSORFLOW_VERSION,
    CapturedModel,
    ModelNotFound,
    ModelRequest,
    ModelSource,
    ModuleRequest,
    Part,
    Role,
)
from rayvive.graph.model import LOGITS, OBS, PREV_ACTION, PREV_REWARD, VALUE, state_in, state_out
from rayvive.graph.policy_spec import Preprocessing
from rayvive.graph.traced import Traced
from rayvive.networks.context import Context, Model
from rayvive.networks.layers import Tensor
from rayvive.networks.settings import Settings
from rayvive.releases.defaults import model_defaults
from rayvive.releases.history import Release

T = TypeVar("T")
Request = TypeVar("Request", ModelRequest, ModuleRequest)

_OPTION_KEYS = ("custom_options", "custom_model_config")
_UNNAMED = "(the model file's class)"


def model_name(settings: Settings) -> str:
    """Return the config's `custom_model` as text; empty for a built-in network."""
    value = settings.get("custom_model")
    if value is None or isinstance(value, str):
        return (value or "").removeprefix("<class '").removesuffix("'>")
    if not hasattr(value, "name"):
        raise settings.invalid("custom_model", "a name or a class")
    return str(value)


def with_unnamed_model(saved: SavedPolicy) -> SavedPolicy:
    """Return `saved` with a config that asks for whichever class the user's model file offers."""
    model = {**(saved.config.get("model") or {}), "custom_model": _UNNAMED}
    return replace(saved, config={**saved.config, "model": model})


def options(settings: Settings) -> Settings:
    """Return a custom model's own options, from `custom_options` or `custom_model_config`."""
    old, new = (settings.get(key) for key in _OPTION_KEYS)
    is_old = isinstance(old, dict) and bool(old or not new)
    return settings.section(_OPTION_KEYS[0 if is_old else 1])


def ask_for_model_file(where: str, name: str) -> ModelNotFound:
    """Return the error that asks for the file that defines the custom model `name`."""
    return ModelNotFound(
        f"{where} has the custom model {name!r}, whose code is not in the checkpoint. Pass the Python file "
        "that defines it as model_file= (--model-file FILE), and the class as model_class= (--model-class "
        "NAME) if the file does not register it."
    )


class CachedSource:
    """A `ModelSource` that caches results. Tracing takes seconds, and several releases are tried."""

    def __init__(self, source: ModelSource, release: Release) -> None:
        self._source = source
        self._release = release
        self._results: dict[object, Any] = {}

    def provides(self, model_name: str) -> bool:
        """Return False if the class is surely absent."""
        return self._source.provides(model_name)

    def capture(self, request: ModelRequest) -> CapturedModel:
        """Trace a model once for each distinct request."""
        shares_layers = bool(request.model_config.get("vf_share_layers"))
        key = (request.model_name, request.role, request.num_outputs, request.preprocessing, shares_layers)
        return self._once((*key, *request.weights), lambda: self._source.capture(self._ranged(request)))

    def capture_part(self, request: ModelRequest, key: Part) -> Traced:
        """Trace a preprocessor or an action distribution once."""
        return self._once(key, lambda: self._source.capture_part(self._ranged(request), key))

    def capture_module(self, request: ModuleRequest) -> CapturedModel:
        """Trace an RLModule once."""
        return self._once(request.module_class, lambda: self._source.capture_module(self._ranged(request)))

    def _ranged(self, request: Request) -> Request:
        return replace(request, release=self._release.earliest, latest_release=self._release.latest)

    def _once(self, key: object, capture: Callable[[], T]) -> T:
        if key not in self._results:
            try:
                self._results[key] = capture()
            except RayviveError as error:
                self._results[key] = error
        if isinstance(self._results[key], RayviveError):
            raise self._results[key]
        return cast(T, self._results[key])


def capture(
    context: Context, settings: Settings, name: str, num_outputs: int | None, role: Role
) -> CapturedModel:
    """Trace the custom model `name`, or ask for its file."""
    if context.models is None or not context.models.provides(name):
        raise ask_for_model_file(context.where, name)
    return context.models.capture(_request(context, settings, name, context.preprocessing, num_outputs, role))


def custom_part_keys(settings: Settings) -> list[Part]:
    """List which of a custom preprocessor and action distribution the model settings name."""
    return [key for key in get_args(Part) if settings.get(key) is not None and not settings.is_text(key, "")]


def ask_for_part(where: str, settings: Settings, key: Part) -> ModelNotFound:
    """Return the error that asks for the file of a custom preprocessor or action distribution."""
    return ModelNotFound(
        f"{where} has {settings.show(key)}, whose code is not in the checkpoint. Pass the Python file that "
        "registers it as model_file= (--model-file FILE)."
    )


def capture_part(context: Context, key: Part) -> Traced | None:
    """Trace the user's preprocessor or action distribution, if the config names one."""
    settings = context.model_settings()
    if key not in custom_part_keys(settings):
        return None
    if context.models is None:
        raise ask_for_part(context.where, settings, key)
    preprocessing = Preprocessing() if key == "custom_preprocessor" else context.preprocessing
    request = _request(context, settings, model_name(settings), preprocessing, None, "policy")
    return context.models.capture_part(request, key)


def _request(
    context: Context,
    settings: Settings,
    name: str,
    preprocessing: Preprocessing,
    num_outputs: int | None,
    role: Role,
) -> ModelRequest:
    return ModelRequest(
        policy_id=context.saved.policy_id,
        model_name="" if name == _UNNAMED else name,
        release=context.release.version,
        framework=context.framework,
        observation_space=context.observation_space,
        action_space=context.action_space,
        preprocessing=preprocessing,
        num_outputs=num_outputs,
        model_config=_model_config(context, settings),
        weights=context.weights.unclaimed(),
        weights_are_named=context.weights.layout == "named",
        role=role,
        observation_dicts=context.saved.observation_dicts,
        tensorflow_version=context.tensorflow_version if context.framework == "tf" else None,
    )


def _model_config(context: Context, settings: Settings) -> dict[str, Any]:
    """Return the model config with only the keys that this release had, or that the user gave."""
    given, defaults = context.config.section("model"), model_defaults(context.release.version)
    config = {key: value for key, value in settings.values.items() if key in defaults or key in given}
    config.pop(TENSORFLOW_VERSION, None)
    config.update({key: dict(options(settings).values) for key in _OPTION_KEYS if key in defaults})
    return config


def place(context: Context, captured: CapturedModel) -> Model:
    """Copy a traced model into the context's graph, and connect its inputs and states."""
    graph, builder = captured.graph, context.builder
    context.weights.claim(captured.claimed)
    inputs = {OBS: context.obs.name}
    inputs.update(
        (name, builder.input(name, graph.inputs[name].shape))
        for name in (PREV_ACTION, PREV_REWARD)
        if name in graph.inputs
    )
    for index, initial in enumerate(graph.initial_state):
        inputs[state_in(index)] = builder.state(initial, is_memory=index in graph.memory_states)
    outputs = builder.inline(graph, inputs)
    output = Tensor(outputs[LOGITS], graph.outputs[LOGITS].shape)
    value = Tensor(outputs[VALUE], ()) if VALUE in outputs else None
    next_state = tuple(outputs[state_out(index)] for index in range(len(graph.initial_state)))
    return Model(output, value, f"custom model {captured.class_name}", next_state, last_layer=output)
