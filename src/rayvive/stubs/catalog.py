"""`ModelCatalog`: where model files register their classes, and ask for built-in ones."""

from __future__ import annotations

import pkgutil
from functools import partial
from typing import Any

import numpy as np

from rayvive.errors import RayviveError
from rayvive.stubs import active_release
from rayvive.stubs.modelv2 import MultiActionDistribution
from rayvive.stubs.preprocessors import Preprocessor, categories, flatten_space, kind_of

registered_models: dict[str, Any] = {}
REGISTERED: dict[str, dict[str, Any]] = {
    "custom_model": registered_models,
    "custom_action_dist": {},
    "custom_preprocessor": {},
}


class ModelCatalog:
    """Registers the user's classes, and builds the built-in networks for models that ask for one."""

    @staticmethod
    def register_custom_model(model_name: str, model_class: type) -> None:
        registered_models[model_name] = model_class

    @staticmethod
    def register_custom_action_dist(action_dist_name: str, action_dist_class: type) -> None:
        REGISTERED["custom_action_dist"][action_dist_name] = action_dist_class

    @staticmethod
    def register_custom_preprocessor(preprocessor_name: str, preprocessor_class: type) -> None:
        REGISTERED["custom_preprocessor"][preprocessor_name] = preprocessor_class

    @staticmethod
    def get_preprocessor_for_space(observation_space: Any, options: Any = None) -> Preprocessor:
        custom = (options or {}).get("custom_preprocessor")
        cls: type[Preprocessor] = REGISTERED["custom_preprocessor"][custom] if custom else Preprocessor
        return cls(observation_space, options)

    @staticmethod
    def get_preprocessor(env: Any, options: Any = None) -> Preprocessor:
        return ModelCatalog.get_preprocessor_for_space(env.observation_space, options)

    @staticmethod
    def get_action_dist(
        action_space: Any, config: Any = None, dist_type: Any = None, framework: str = "tf", **kwargs: Any
    ) -> tuple[Any, int]:
        """Return the constructor of the action distribution, and its number of logits."""
        custom, kind = (config or {}).get("custom_action_dist"), kind_of(action_space)
        if custom or isinstance(dist_type, type):
            cls = REGISTERED["custom_action_dist"][custom] if custom else dist_type
            return distribution_and_size(cls, action_space, config, framework)
        if kind in ("Dict", "Tuple"):
            return distribution_and_size(MultiActionDistribution, action_space, config, framework)
        names = {"Discrete": "Categorical", "MultiDiscrete": "MultiCategorical"}
        name = names.get(kind, "Deterministic" if dist_type == "deterministic" else "DiagGaussian")
        make, size = distribution_and_size(_distribution(name, framework), action_space, config, framework)
        return partial(make, input_lens=categories(action_space)) if kind == "MultiDiscrete" else make, size

    @staticmethod
    def get_model_v2(
        obs_space: Any,
        action_space: Any,
        num_outputs: Any,
        model_config: dict[str, Any],
        framework: str = "tf",
        name: str = "default_model",
        model_interface: type | None = None,
        default_model: type | None = None,
        **model_kwargs: Any,
    ) -> Any:
        custom = model_config.get("custom_model")
        cls: Any
        if custom:
            cls = custom if isinstance(custom, type) else registered_models[custom]
            options = (
                model_config.get(active_release.current().options_key, {})
                if active_release.current().catalog_passes_options
                else {}
            )
        else:
            cls, options = default_model or _built_in(obs_space, framework), {}
        is_recurrent = model_config.get("use_lstm") or model_config.get("use_attention")
        if is_recurrent and (
            active_release.current().wraps_custom_model_v2
            if custom
            else active_release.current().catalog_wraps_built_ins
        ):
            if not model_config.get("use_lstm"):
                raise RayviveError("rayvive has no stub for AttentionWrapper inside a model.")
            wrapper, forward = (
                _network("LSTMWrapper", framework),
                cls.forward,
            )
            cls = ModelCatalog._wrap_if_needed(cls, wrapper)
            cls._wrapped_forward = forward
        cls = ModelCatalog._wrap_if_needed(cls, model_interface)
        return construct(
            cls, (obs_space, action_space, num_outputs, model_config, name), options, model_kwargs
        )

    @staticmethod
    def _wrap_if_needed(model_cls: Any, model_interface: type | None) -> Any:
        if model_interface is None or issubclass(model_cls, model_interface):
            return model_cls
        return type(model_cls.__name__, (model_interface, model_cls), {})


def construct(cls: Any, arguments: tuple[Any, ...], options: dict[str, Any], always: dict[str, Any]) -> Any:
    """Construct a model with the user's options as keywords or, as Ray did, without any if it refuses one."""
    try:
        return cls(*arguments, **{**always, **options})
    except TypeError as error:
        if not options or "__init__() got an unexpected " not in str(error):
            raise
    return cls(*arguments, **always)


def distribution_and_size(cls: Any, space: Any, config: Any, framework: str) -> tuple[Any, int]:
    """Return what constructs the distribution `cls` for `space`, and its number of logits."""
    if not issubclass(cls, MultiActionDistribution):
        return cls, int(np.prod(cls.required_model_output_shape(space, config)))
    leaves = (ModelCatalog.get_action_dist(leaf, framework=framework) for leaf in flatten_space(space))
    children, sizes = map(list, zip(*leaves, strict=True))
    return partial(cls, action_space=space, child_distributions=children, input_lens=sizes), sum(sizes)


def _distribution(name: str, framework: str) -> Any:
    target = f"torch_models:Torch{name}" if framework == "torch" else f"tf_models:{name}"
    return pkgutil.resolve_name(f"rayvive.stubs.{target}")


def _network(name: str, framework: str) -> Any:
    """Import a built-in network by name, so that only the framework in use is loaded."""
    return pkgutil.resolve_name(f"rayvive.stubs.{'torch' if framework == 'torch' else 'tf'}_networks:{name}")


def _built_in(space: Any, framework: str) -> Any:
    original, release = getattr(space, "original_space", space), active_release.current()
    rank = len(space.shape or ())
    if kind_of(original) in ("Dict", "Tuple"):
        has_grids = any(len(leaf.shape) >= 2 for leaf in flatten_space(original))
        is_eligible = kind_of(original) == "Tuple" or release.complex_input != "Tuple with an image"
        is_complex = is_eligible and (has_grids or space is original) and release.has_post_fcnet
    else:
        is_complex = (kind_of(space) != "Box" or rank not in (1, 3)) and release.complex_input_has_towers
    if is_complex:
        return _network("ComplexInputNetwork", framework)
    return _network("VisionNetwork" if rank > 2 else "FullyConnectedNetwork", framework)
