"""The config builders of Ray 2."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from rayvive.compat.config import (
    DEFAULT_POLICY_ID,
    Config,
    deep_update,
    default_config,
    merge_dicts,
    non_default_settings,
)
from rayvive.errors import RayviveError
from rayvive.stubs import active_release

_FIRST_RELEASE = (2, 0, 0)
_KEY_OF_ATTRIBUTE = {
    "framework_str": "framework",
    "lambda_": "lambda",
    "input_": "input",
    "callbacks_class": "callbacks",
    "num_rollout_workers": "num_workers",
    "num_env_runners": "num_workers",
}
_MULTI_AGENT_KEYS = ("policies", "policy_mapping_fn", "policies_to_train")


class NotProvided:
    """Given for a setting, it leaves that as it was."""


def _section(*positional: str) -> Callable[..., Any]:
    """A builder method. The names are those that scripts pass by position."""

    def method(self: AlgorithmConfig, *args: Any, **settings: Any) -> AlgorithmConfig:
        if len(args) > len(positional):
            raise TypeError("Pass these settings by name.")
        return self.update_from_dict({**dict(zip(positional, args, strict=False)), **settings})

    return method


class AlgorithmConfig(dict[str, Any]):
    """A config dict whose keys are attributes too. It notes what the script set."""

    algorithm: ClassVar[str | None] = None
    algo_class: Any = None

    def __init__(self, algo_class: Any = None) -> None:
        vars(self).update(_stated={}, algo_class=algo_class or type(self).algo_class)
        super().__init__(self._defaults())

    def __setstate__(self, fields: dict[str, Any]) -> None:
        AlgorithmConfig.__init__(self)
        self.update_from_dict(fields.get("_stated", fields))

    @staticmethod
    def DEFAULT_POLICY_MAPPING_FN(agent_id: Any, *args: Any, **kwargs: Any) -> str:
        return DEFAULT_POLICY_ID

    def _defaults(self) -> Config:
        algorithm = self.algorithm or getattr(self.algo_class, "algorithm", None)
        return default_config(algorithm, max(active_release.script().version, _FIRST_RELEASE))

    def own_settings(self) -> Config:
        """All but the defaults that the script left alone."""
        return merge_dicts(_now(self._stated, self), non_default_settings(self._defaults(), self))

    def __getattr__(self, name: str) -> Any:
        holder = (
            self["multiagent"] if name in _MULTI_AGENT_KEYS and name in self.get("multiagent", {}) else self
        )
        try:
            return holder[_KEY_OF_ATTRIBUTE.get(name, name)]
        except KeyError:
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}") from None

    def __missing__(self, key: str) -> Any:
        if key in _MULTI_AGENT_KEYS or _KEY_OF_ATTRIBUTE.get(key) in self:
            return (
                self.get("multiagent", {}).get(key)
                if key in _MULTI_AGENT_KEYS
                else self[_KEY_OF_ATTRIBUTE[key]]
            )
        raise KeyError(key)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """In RLlib's own form, as attributes."""
        attributes = {key: name for name, key in reversed(_KEY_OF_ATTRIBUTE.items())}
        own = self.own_settings()
        return (
            type(self),
            (),
            {attributes.get(k, k): v for k, v in {**own.pop("multiagent", {}), **own}.items()},
        )

    def __setattr__(self, name: str, value: Any) -> None:
        self.update_from_dict({name: value})

    def update_from_dict(self, config_dict: Mapping[str, Any]) -> Self:
        for name, value in config_dict.items():
            if value is NotProvided:
                continue
            setting = {_KEY_OF_ATTRIBUTE.get(name, name): value}
            if name in _MULTI_AGENT_KEYS:
                self.get("multiagent", {}).pop(name, None)
                setting = {"multiagent": setting}
            deep_update(self, setting)
            deep_update(self._stated, setting)
        return self

    @classmethod
    def from_dict(cls, config_dict: Mapping[str, Any]) -> Self:
        return cls().update_from_dict(config_dict)

    @classmethod
    def overrides(cls, **settings: Any) -> Config:
        return {_KEY_OF_ATTRIBUTE.get(name, name): value for name, value in settings.items()}

    def to_dict(self) -> Config:
        return merge_dicts(self, {})

    def copy(self, copy_frozen: bool | None = None) -> Self:
        twin = type(self)(self.algo_class)
        vars(twin)["_stated"] = merge_dicts(self._stated, {})
        twin.update(self.to_dict())
        return twin

    def framework(self, framework: str | None = None, **settings: Any) -> Self:
        return self.update_from_dict({**settings, **({"framework": framework} if framework else {})})

    def build(self, env: Any = None, logger_creator: Any = None, use_copy: bool = True) -> Any:
        if self.algo_class is None:
            raise RayviveError("This config belongs to no algorithm. Build one such as PPOConfig().")
        return self.algo_class(config=self, env=env, logger_creator=logger_creator)

    def is_multi_agent(self) -> bool:
        return bool(set(self.policies or ()) - {DEFAULT_POLICY_ID})

    build_algo = build
    environment = _section("env")
    callbacks = _section("callbacks_class")
    api_stack = _section("enable_rl_module_and_learner", "enable_env_runner_and_connector_v2")
    training = rollouts = env_runners = resources = learners = exploration = evaluation = _section()
    multi_agent = debugging = reporting = checkpointing = offline_data = fault_tolerance = _section()
    python_environment = experimental = rl_module = freeze = validate = _section()


def _now(stated: Mapping[str, Any], config: Mapping[str, Any]) -> Config:
    """The present values of the keys that were set."""
    return {
        key: _now(value, config[key]) if type(value) is type(config[key]) is dict else config[key]
        for key, value in stated.items()
        if key in config
    }
