"""`RLModule`, and the names that its methods are written in."""

from __future__ import annotations

import dataclasses
from typing import Any

from torch import nn

from rayvive.standins.new_stack.distributions import distribution_for


class RLModule:
    framework = "torch"

    def __init__(
        self,
        config: Any = None,
        *,
        observation_space: Any = None,
        action_space: Any = None,
        inference_only: Any = None,
        learner_only: bool = False,
        model_config: Any = None,
        catalog_class: Any = None,
        **kwargs: Any,
    ) -> None:
        """Until Ray 2.38 all came in `config`, and was read from there."""
        if not isinstance(config, RLModuleConfig):
            config = RLModuleConfig(
                observation_space, action_space, inference_only, model_config, catalog_class
            )
        self.config, self.learner_only = config, learner_only
        self.observation_space, self.action_space = config.observation_space, config.action_space
        self.inference_only, self.model_config = config.inference_only, config.model_config_dict
        self.catalog: Any = self._catalog(config)
        self.action_dist_cls = self.catalog.get_action_dist_cls(self.framework) if self.catalog else None
        self.setup()

    @staticmethod
    def _catalog(config: RLModuleConfig) -> Any:
        """One that cannot be made matters only to a module that uses it, unless it is the user's."""
        try:
            return config.get_catalog()
        except Exception as error:
            if not config.catalog_class.__module__.startswith("rayvive."):
                raise  # it may have chosen the action distribution
            return _NoCatalog(error)

    def setup(self) -> None:
        pass

    def get_initial_state(self) -> Any:
        return {}

    def is_stateful(self) -> bool:
        return bool(self.get_initial_state())

    def forward_inference(self, batch: Any, **kwargs: Any) -> Any:
        return self._forward_inference(batch, **kwargs)

    def forward_exploration(self, batch: Any, **kwargs: Any) -> Any:
        return self._forward_exploration(batch, **kwargs)

    def forward_train(self, batch: Any, **kwargs: Any) -> Any:
        return self._forward_train(batch, **kwargs)

    def _forward(self, batch: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines neither _forward nor _forward_inference")

    def _forward_inference(self, batch: Any, **kwargs: Any) -> Any:
        return self._forward(batch, **kwargs)

    _forward_exploration = _forward_train = _forward_inference

    def get_inference_action_dist_cls(self) -> Any:
        return self.action_dist_cls or distribution_for(self.action_space)

    def get_exploration_action_dist_cls(self) -> Any:
        return self.get_inference_action_dist_cls()

    get_train_action_dist_cls = get_exploration_action_dist_cls

    def unwrapped(self) -> Any:
        return self


class TorchRLModule(nn.Module, RLModule):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        nn.Module.__init__(self)
        RLModule.__init__(self, *args, **kwargs)


@dataclasses.dataclass
class RLModuleConfig:
    observation_space: Any = None
    action_space: Any = None
    inference_only: Any = False
    model_config_dict: Any = None
    catalog_class: Any = None

    def get_catalog(self) -> Any:
        if self.catalog_class is None:
            return None
        return self.catalog_class(
            observation_space=self.observation_space,
            action_space=self.action_space,
            model_config_dict=self.model_config_dict,
        )


class _NoCatalog:
    def __init__(self, error: Exception) -> None:
        self._error = error

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        raise self._error


class ValueFunctionAPI:
    def compute_values(self, batch: Any, embeddings: Any = None) -> Any:
        raise NotImplementedError


class InferenceOnlyAPI:
    def get_non_inference_attributes(self) -> list[str]:
        return []


class TargetNetworkAPI:
    pass


class SelfSupervisedLossAPI:
    pass
