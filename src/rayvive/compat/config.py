"""The config builders of Ray 2.

`DEFAULT_CONFIG`, and telling a script's own settings from the defaults that it copied.

What a script's config says of each of its policies.
"""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from rayvive.checkpoint import Named, laid_over, read_given_config
from rayvive.compat.callbacks import DefaultCallbacks
from rayvive.compat.pickles.old_pickles import claim_old_name
from rayvive.errors import RayviveError
from rayvive.releases.behaviour import Behaviour
from rayvive.releases.defaults import ABSENT, model_defaults
from rayvive.releases.defaults import default_config as release_defaults
from rayvive.releases.history import Version
from rayvive.stubs import active_release
from rayvive.stubs.catalog import registered_models

Config = dict[str, Any]


def default_config(algorithm: str | None, release: Version) -> Config:
    config = release_defaults(algorithm, release)
    # Ray 2 lists a default policy here, and replaced it with the script's own where we would merge.
    if "multiagent" in config:
        config["multiagent"]["policies"] = {}
    if Behaviour(release).callbacks_are_a_class:
        claim_old_name("{home}.callbacks", "DefaultCallbacks")
        config["callbacks"] = DefaultCallbacks
    return config


def merge_dicts(d1: Mapping[str, Any], d2: Mapping[str, Any]) -> Config:
    """Copies the dicts, and shares what they hold: a config can hold a whole simulator."""
    return deep_update(deep_update({}, d1), d2)


def deep_update(original: Config, new_dict: Mapping[str, Any], *permissions: Any, **more: Any) -> Config:
    for key, value in new_dict.items():
        if type(value) is dict:
            below = original.get(key)
            value = deep_update(below if isinstance(below, dict) else {}, value)
        original[key] = value
    return original


def without_copied_defaults(defaults: Mapping[str, Any], config: Mapping[str, Any]) -> Config:
    """A config with every key of the defaults began as their copy, and only its changes are the script's."""
    if defaults.keys() <= config.keys():
        return changed_from(defaults, config)
    model, model_copies = (
        config.get("model"),
        (defaults["model"], model_defaults(active_release.current().version)),
    )
    for copied in model_copies:
        if isinstance(model, dict) and copied.keys() <= model.keys():
            return {**config, "model": changed_from(copied, model)}
    return dict(config)


def changed_from(defaults: Mapping[str, Any], config: Mapping[str, Any]) -> Config:
    changed = {}
    for key, value in config.items():
        default = defaults.get(key, ABSENT)
        if isinstance(value, dict) and isinstance(default, dict):
            if inner := changed_from(default, value):
                changed[key] = inner
        elif not is_same(value, default):
            changed[key] = value
    return changed


def is_same(first: Any, second: Any) -> bool:
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(is_same, first, second))
    is_plain = all(isinstance(value, int | float | str) for value in (first, second))
    return first is second or (is_plain and bool(first == second))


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
        return "default_policy"

    def _defaults(self) -> Config:
        algorithm = self.algorithm or getattr(self.algo_class, "algorithm", None)
        return default_config(algorithm, max(active_release.script().version, _FIRST_RELEASE))

    def own_settings(self) -> Config:
        """All but the defaults that the script left alone."""
        return merge_dicts(_now(self._stated, self), changed_from(self._defaults(), self))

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
        return bool(set(self.policies or ()) - {"default_policy"})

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


DEFAULT_POLICY_ID = "default_policy"

# How the old network was run. The weights tell which it was, and all lead to one step graph.
_EXECUTION_KEYS = ("eager", "eager_tracing", "framework", "use_pytorch")
POLICY_KEYS = ("multiagent", "policies")
_MODEL_SECTIONS = ("model", "policy_model", "policy_model_config")


@dataclass(frozen=True)
class PolicySetup:
    """`settings` are those that the script chose, and `config` has the defaults too."""

    policy_id: str
    policy_class: type | None
    observation_space: Any
    action_space: Any
    settings: Config
    config: Config
    is_declared: bool = True


def policy_setups(config: Config, settings: Config) -> dict[str, PolicySetup]:
    section = config.get("multiagent") or {}
    declared = section.get("policies") or section.get("policy_graphs") or config.get("policies")
    if not isinstance(declared, Mapping):
        declared = dict.fromkeys(sorted(declared or [DEFAULT_POLICY_ID], key=str))
    setups = {}
    for policy_id, entry in (declared or {DEFAULT_POLICY_ID: None}).items():
        policy_class, observation_space, action_space, overrides = _entry(policy_id, entry)
        overrides = overrides.own_settings() if hasattr(overrides, "own_settings") else overrides or {}
        setups[policy_id] = PolicySetup(
            policy_id,
            policy_class if isinstance(policy_class, type) else None,
            config.get("observation_space") if observation_space is None else observation_space,
            config.get("action_space") if action_space is None else action_space,
            merge_dicts(settings, overrides),
            merge_dicts(config, overrides),
        )
    return setups


def _entry(policy_id: str, entry: Any) -> tuple[Any, ...]:
    if entry is None or hasattr(entry, "policy_class"):
        names = ("policy_class", "observation_space", "action_space", "config")
        return tuple(getattr(entry, name, None) for name in names)
    if not (isinstance(entry, list | tuple) and len(entry) == 4):
        raise RayviveError(
            f"The config's policy {policy_id!r} is {entry!r:.80}. Give a PolicySpec, or a tuple of class "
            "or None, observation space, action space and config."
        )
    return tuple(entry)


def as_saved_config(settings: Config) -> Config:
    """A script's settings in the form that a config from a file has."""
    kept = {key: value for key, value in settings.items() if key not in (*_EXECUTION_KEYS, *POLICY_KEYS)}
    return laid_over(
        {}, read_given_config({"model": {}, **_with_model_names(kept, may_import=True)}).config or {}
    )


def execution_settings(config: Config) -> Config:
    return {key: config[key] for key in _EXECUTION_KEYS if key in config}


def with_imported_models(config: Config) -> Config:
    """A file may name a model class that the script has imported. It cannot make us import one."""
    return _with_model_names(config, may_import=False)


def _with_model_names(config: Config, may_import: bool) -> Config:
    config = dict(config)
    for key in _MODEL_SECTIONS:
        section = config.get(key)
        if isinstance(section, dict) and (cls := _model_class(section.get("custom_model"), may_import)):
            from rayvive.tracing.sources import register

            config[key] = {**section, "custom_model": register(cls)}
    return config


def _model_class(named: Any, may_import: bool) -> type | None:
    if isinstance(named, Named) or (
        isinstance(named, str) and "." in named and named not in registered_models
    ):
        module, _, name = str(named).rpartition(".")
        if may_import and isinstance(named, str):
            try:
                return _model_class(pkgutil.resolve_name(named), may_import)
            except (ImportError, AttributeError, ValueError):
                return None
        named = vars(sys.modules[module]).get(name) if module in sys.modules else None
    return named if isinstance(named, type) else None
