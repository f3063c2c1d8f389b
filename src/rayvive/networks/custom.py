"""A user's model class, as `capture/` traces it, placed in the graph that is being written."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from rayvive.checkpoint.saved import SavedPolicy
from rayvive.errors import RayviveError
from rayvive.graph.custom_model import CapturedModel, ModelNotFound, ModelRequest, ModelSource, Role
from rayvive.graph.model import LOGITS, OBS, PREV_ACTION, PREV_REWARD, VALUE, state_in, state_out
from rayvive.networks.context import Context, Model
from rayvive.networks.layers import Tensor
from rayvive.networks.settings import Settings
from rayvive.releases.behaviour import model_defaults
from rayvive.releases.versions import Release

_OPTION_KEYS = ("custom_options", "custom_model_config")
_UNNAMED = "(the model file's class)"


def model_name(settings: Settings) -> str:
    """The config's `custom_model` as text; empty for a built-in network."""
    value = settings.get("custom_model")
    if value is None or isinstance(value, str):
        return (value or "").removeprefix("<class '").removesuffix("'>")
    if not hasattr(value, "name"):
        raise settings.invalid("custom_model", "a name or a class")
    return str(value)


def with_unnamed_model(saved: SavedPolicy) -> SavedPolicy:
    """`saved`, as if its config named whichever class the user's model file offers."""
    model = {**(saved.config.get("model") or {}), "custom_model": _UNNAMED}
    return replace(saved, config={**saved.config, "model": model})


def options(settings: Settings) -> Settings:
    """A custom model's own options, under either of the keys that held them."""
    old, new = (settings.get(key) for key in _OPTION_KEYS)
    is_old = isinstance(old, dict) and bool(old or not new)
    return settings.section(_OPTION_KEYS[0 if is_old else 1])


def ask_for_model_file(where: str, name: str) -> ModelNotFound:
    return ModelNotFound(
        f"{where} has the custom model {name!r}, whose code is not in the checkpoint. Pass the Python file "
        "that defines it as model_file= (--model-file FILE), and the class as model_class= (--model-class "
        "NAME) if the file does not register it."
    )


class CaptureOnce:
    """Tracing takes seconds, so all releases and algorithms that are tried share a result where they can."""

    def __init__(self, source: ModelSource, release: Release) -> None:
        self._source = source
        self._release = release
        self._results: dict[Any, CapturedModel | RayviveError] = {}

    def provides(self, model_name: str) -> bool:
        return self._source.provides(model_name)

    def capture(self, request: ModelRequest) -> CapturedModel:
        shares_layers = bool(request.model_config.get("vf_share_layers"))
        key = (request.model_name, request.role, request.num_outputs, request.preprocessing, shares_layers)
        key += (tuple(request.weights),)  # type: ignore[assignment]
        if key not in self._results:
            ranged = replace(request, release=self._release.earliest, latest_release=self._release.latest)
            try:
                self._results[key] = self._source.capture(ranged)
            except RayviveError as error:
                self._results[key] = error
        result = self._results[key]
        if isinstance(result, RayviveError):
            raise result
        return result


def capture(
    context: Context, settings: Settings, name: str, num_outputs: int | None, role: Role
) -> CapturedModel:
    if context.models is None or not context.models.provides(name):
        raise ask_for_model_file(context.where, name)
    return context.models.capture(
        ModelRequest(
            policy_id=context.saved.policy_id,
            model_name="" if name == _UNNAMED else name,
            release=context.release.version,
            framework=context.framework,
            observation_space=context.observation_space,
            action_space=context.action_space,
            preprocessing=context.preprocessing,
            num_outputs=num_outputs,
            model_config=_model_config(context, settings),
            weights=context.weights.unclaimed(),
            weights_are_named=context.weights.layout == "named",
            role=role,
        )
    )


def _model_config(context: Context, settings: Settings) -> dict[str, Any]:
    """Only the keys that this release had, or that the user gave."""
    given, defaults = context.config.section("model"), model_defaults(context.release.version)
    config = {key: value for key, value in settings.values.items() if key in defaults or key in given}
    config.update({key: dict(options(settings).values) for key in _OPTION_KEYS if key in defaults})
    return config


def place(context: Context, captured: CapturedModel) -> Model:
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
