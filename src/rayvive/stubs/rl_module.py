"""The new API stack's `RLModule` and action distributions."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributions, nn

from rayvive.spaces import flatten_structure
from rayvive.stubs.preprocessors import categories, kind_of


class Distribution:
    """The base of the new API stack's action distributions."""

    settings: Mapping[str, Any] = {}

    @classmethod
    def get_partial_dist_cls(cls: Any, **settings: Any) -> type:
        """Return a subclass whose `from_logits` has these arguments filled in."""

        def from_logits(logits: Tensor, **kwargs: Any) -> Any:
            return cls.from_logits(logits, **settings, **kwargs)

        def required_input_dim(space: Any, **kwargs: Any) -> Any:
            return cls.required_input_dim(**{"space": space, **settings, **kwargs})

        methods = {
            "from_logits": staticmethod(from_logits),
            "required_input_dim": staticmethod(required_input_dim),
        }
        return type(cls.__name__, (cls,), {"settings": settings, **methods})


class TorchDeterministic(Distribution):
    """A distribution that always gives `loc`."""

    def __init__(self, loc: Any) -> None:
        self.loc = loc

    def sample(self, **kwargs: Any) -> Any:
        return self.loc

    def to_deterministic(self) -> Any:
        return self


class TorchDistribution(Distribution):
    """The base of the distributions that wrap one of `torch.distributions`."""

    _get_torch_distribution: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._dist = self._get_torch_distribution(*args, **kwargs)

    @classmethod
    def from_logits(cls, logits: Tensor, **kwargs: Any) -> Any:
        return cls(logits=logits, **kwargs)

    def sample(self, *, sample_shape: Any = None) -> Any:
        return self._dist.sample()

    def rsample(self, *, sample_shape: Any = None) -> Any:
        return self._dist.rsample()

    def logp(self, value: Any, **kwargs: Any) -> Any:
        return self._dist.log_prob(value)


class TorchCategorical(TorchDistribution):
    """A categorical distribution, for Discrete actions."""

    def __init__(self, logits: Any = None, probs: Any = None) -> None:
        self.logits, self.probs = logits, probs
        super().__init__(logits=logits, probs=probs)

    def _get_torch_distribution(self, logits: Any = None, probs: Any = None) -> Any:
        return distributions.Categorical(probs, logits)

    @staticmethod
    def required_input_dim(space: Any, **kwargs: Any) -> int:
        return sum(categories(space))

    def to_deterministic(self) -> Any:
        return TorchDeterministic((self.logits if self.probs is None else self.probs).argmax(-1))


class TorchDiagGaussian(TorchDistribution):
    """A diagonal Gaussian distribution, for Box actions."""

    def __init__(self, loc: Any, scale: Any) -> None:
        self.loc = loc
        super().__init__(loc=loc, scale=scale)

    def _get_torch_distribution(self, loc: Any, scale: Any) -> Any:
        return distributions.Normal(loc, scale)

    @classmethod
    def from_logits(cls, logits: Tensor, **kwargs: Any) -> Any:
        loc, log_std = logits.chunk(2, -1)
        return cls(loc=loc, scale=log_std.exp())

    @staticmethod
    def required_input_dim(space: Any, **kwargs: Any) -> int:
        return 2 * int(math.prod(space.shape))

    def logp(self, value: Any, **kwargs: Any) -> Any:
        return super().logp(value).sum(-1)

    def to_deterministic(self) -> Any:
        return TorchDeterministic(self.loc)


class TorchMultiCategorical(Distribution):
    """Independent categorical distributions, for MultiDiscrete actions."""

    def __init__(self, categoricals: Any) -> None:
        self._cats = categoricals

    @classmethod
    def from_logits(cls, logits: Tensor, input_lens: Any, **kwargs: Any) -> Any:
        groups = torch.split(logits, [int(n) for n in input_lens], -1)
        return cls(categoricals=[TorchCategorical(logits=group) for group in groups])

    required_input_dim = staticmethod(TorchCategorical.required_input_dim)

    def sample(self) -> Any:
        return torch.stack([cat.sample() for cat in self._cats], -1)

    def to_deterministic(self) -> Any:
        return TorchDeterministic(torch.stack([cat.logits.argmax(-1) for cat in self._cats], -1))


class TorchMultiDistribution(Distribution):
    """A distribution for Dict and Tuple actions. Its sample is the list of its members' samples."""

    def __init__(self, child_distribution_struct: Any) -> None:
        self._flat_child_distributions = flatten_structure(child_distribution_struct)

    @classmethod
    def from_logits(
        cls, logits: Tensor, child_distribution_cls_struct: Any, input_lens: Any, **_: Any
    ) -> Any:
        groups = torch.split(logits, [int(n) for n in flatten_structure(input_lens)], -1)
        pairs = zip(flatten_structure(child_distribution_cls_struct), groups, strict=True)
        return cls([child.from_logits(group) for child, group in pairs])

    @staticmethod
    def required_input_dim(space: Any, input_lens: Any, **kwargs: Any) -> Any:
        return sum(flatten_structure(input_lens))

    def sample(self) -> Any:
        return [child.sample() for child in self._flat_child_distributions]

    def to_deterministic(self) -> Any:
        return TorchMultiDistribution([child.to_deterministic() for child in self._flat_child_distributions])


def distribution_for(space: Any, for_member: Any = None) -> Any:
    """Return the distribution class that RLlib's catalog picks. `for_member` picks for nested members."""
    if kind_of(space) in ("Dict", "Tuple"):
        members = space.spaces
        members = [members[key] for key in sorted(members)] if isinstance(members, Mapping) else members
        children = [for_member(m, framework="torch") if for_member else distribution_for(m) for m in members]
        sizes = [child.required_input_dim(member) for child, member in zip(children, members, strict=True)]
        return TorchMultiDistribution.get_partial_dist_cls(
            space=space, child_distribution_cls_struct=children, input_lens=sizes
        )
    if kind_of(space) == "MultiDiscrete":
        return TorchMultiCategorical.get_partial_dist_cls(space=space, input_lens=categories(space))
    if kind_of(space) not in ("Discrete", "Box"):
        raise ValueError(f"RLlib has no action distribution for {space}")
    return TorchCategorical if kind_of(space) == "Discrete" else TorchDiagGaussian


def distribution_key(cls: Any) -> Any:
    """Return a key that is equal for two distribution classes that act alike, however each was made."""
    settings = vars(cls).get("settings")
    if not settings:
        return cls
    children = flatten_structure(settings.get("child_distribution_cls_struct", ()))
    sizes = [int(n) for part in flatten_structure(settings.get("input_lens", ())) for n in np.ravel(part)]
    others = settings.keys() - {"space", "child_distribution_cls_struct", "input_lens"}
    return cls.__base__, list(map(distribution_key, children)), sizes, others


class RLModule:
    """The base of every module of the new API stack."""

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
        """Accept the arguments as keywords, or in one `config` as before Ray 2.38."""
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
        """Construct the catalog. If RLlib's own fails, the error is raised only when the module uses it."""
        try:
            return config.get_catalog()
        except Exception as error:
            if not config.catalog_class.__module__.startswith("rayvive."):
                raise  # it may have chosen the action distribution
            return _FailedCatalog(error)

    def setup(self) -> None:
        pass

    def get_initial_state(self) -> Any:
        return {}

    def is_stateful(self) -> bool:
        return bool(self.get_initial_state())

    def forward_inference(self, batch: dict[str, Any], **kwargs: Any) -> Any:
        return self._forward_inference(batch, **kwargs)

    def forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> Any:
        return self._forward_exploration(batch, **kwargs)

    def forward_train(self, batch: dict[str, Any], **kwargs: Any) -> Any:
        return self._forward_train(batch, **kwargs)

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines neither _forward nor _forward_inference")

    def _forward_inference(self, batch: dict[str, Any], **kwargs: Any) -> Any:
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
    """An `RLModule` that is also a torch module."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        nn.Module.__init__(self)
        RLModule.__init__(self, *args, **kwargs)


@dataclasses.dataclass
class RLModuleConfig:
    """The arguments of an `RLModule`, as releases before 2.38 passed them."""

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


class _FailedCatalog:
    def __init__(self, error: Exception) -> None:
        self._error = error

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        raise self._error


class ValueFunctionAPI:
    """The interface of a module that has a value function."""

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Any:
        raise NotImplementedError


class InferenceOnlyAPI:
    """The interface of a module that names the layers that only training needs."""

    def get_non_inference_attributes(self) -> list[str]:
        return []


class TargetNetworkAPI:
    """Marks a module with target networks, which acting does not use."""


class SelfSupervisedLossAPI:
    """Marks a module with a loss of its own, which acting does not use."""
