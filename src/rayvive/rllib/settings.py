"""Translates an agent's saved training settings to those of today's PPO."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rayvive.checkpoint import OWN_SETTINGS, policy_config, same_setting
from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.policy_spec import Origin
from rayvive.releases.defaults import default_config
from rayvive.releases.history import NEWEST, UNSET
from rayvive.runtime.agent import Agent

# The key in `learner_config_dict` for what `vf_clip_param` meant before this release.
VF_CHANGE_CLIP = "vf_change_clip"
_CAPS_VALUE_LOSS_SINCE = (1, 12, 0)

# Today's names, each with those that it has had. These mean the same in every algorithm.
_GENERAL = {
    "gamma": (),
    "lambda_": ("lambda",),
    "clip_rewards": (),
    "seed": (),
    "num_env_runners": ("num_rollout_workers", "num_workers"),
    "num_envs_per_env_runner": ("num_envs_per_worker",),
    "metrics_num_episodes_for_smoothing": ("metrics_smoothing_episodes",),
}
# Each policy could have its own value of these, and so can each module.
_PER_POLICY = (
    "lr",
    "entropy_coeff",
    "clip_param",
    "kl_coeff",
    "kl_target",
    "use_kl_loss",
    "use_critic",
    "vf_loss_coeff",
    "vf_clip_param",
    "grad_clip",
    "grad_clip_by",
    "learner_config_dict",
)
_PPO = {
    **_GENERAL,
    **dict.fromkeys((*_PER_POLICY, "use_gae", "batch_mode", "count_steps_by"), ()),
    "train_batch_size_per_learner": ("_train_batch_size_per_learner", "train_batch_size"),
    "minibatch_size": ("mini_batch_size_per_learner", "sgd_minibatch_size"),
    "num_epochs": ("num_sgd_iter",),
    "shuffle_batch_per_epoch": ("shuffle_sequences",),
}
_SCHEDULES = {"lr": "lr_schedule", "entropy_coeff": "entropy_coeff_schedule"}
_TODAYS_NAME = {old: name for name, older in _PPO.items() for old in older}
_TODAYS_NAME |= {schedule: name for name, schedule in _SCHEDULES.items()} | {
    "model.max_seq_len": "max_seq_len"
}
# These shaped the network, the environment or the logs, and not the training.
_NOT_OF_TRAINING = {
    *("model", "vf_share_layers", "framework", "use_pytorch", "eager", "eager_tracing", "enable_connectors"),
    *("env", "env_config", "horizon", "no_done_at_end", "preprocessor_pref", "disable_env_checking"),
    *("observation_space", "action_space", "normalize_actions", "clip_actions", "is_atari"),
    *("multiagent", "policies", "policy_mapping_fn", "policies_to_train", "log_level", "simple_optimizer"),
    *("enable_rl_module_and_learner", "enable_env_runner_and_connector_v2", "num_learners"),
    *OWN_SETTINGS,
}
_NO_COUNTERPART = "has no counterpart"
_FATES = {
    "observation_filter": "is kept in the module, and no longer updated",
    "soft_horizon": "still continues the game, but a recurrent state starts anew at each horizon",
    **dict.fromkeys(("rollout_fragment_length", "sample_batch_size"), "now follows from the batch size"),
    **dict.fromkeys(("num_gpus", "num_gpus_per_learner"), "is left out: ask for GPUs anew"),
    **dict.fromkeys(("callbacks", "callbacks_class"), "is code, which only the training script can supply"),
}


class Change(NamedTuple):
    """A saved setting that is changed or has no counterpart."""

    name: str
    saved: object
    fate: str

    def __str__(self) -> str:
        return f"{self.name} = {self.saved!s:.60} {self.fate}"


@dataclass
class Translation:
    """Saved settings in today's terms.

    Attributes:
        settings: Values by the names of `PPOConfig`'s attributes.
        by_policy: The values that differ for a policy, by its id.
        changes: What was changed or left out.
    """

    settings: dict[str, Any] = field(default_factory=dict)
    by_policy: dict[str, dict[str, Any]] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)


def translate_settings(
    agent: Agent, overrides: Mapping[str, Any] | None = None, *, cpus: int | None = None
) -> Translation:
    """Translate `agent.config`. What it lacks keeps today's default, which was PPO's in every release.

    Args:
        agent: The agent. Schedules and KL coefficients continue from where it was saved.
        overrides: Settings that replace the saved ones, by their old names or today's.
        cpus: The most runners that the saved config may ask for.

    Raises:
        MissingInformation: The training script leaves a setting to a search.
        RayviveError: A schedule is malformed.
    """
    origin = next((agent.policy(name).spec.origin for name in agent.acting_policy_ids), Origin())
    known = _PPO if not origin.algorithms or "PPO" in origin.algorithms else _GENERAL
    saved = {**agent.config, **(agent.config.get("multiagent") or {})}
    overrides = _checked_overrides(agent, overrides or {}, known)
    caps_loss = known is _PPO and _caps_value_loss(saved, origin)
    defaults = {} if caps_loss else {"vf_clip_param": 10.0 if known is _PPO else math.inf}
    shared = defaults | _renamed(saved, known) | overrides
    result = Translation(dict(shared))

    def convert_values(settings: dict[str, Any]) -> Iterator[Change]:
        yield from _continue_schedules(settings, agent.timesteps_total or 0)
        yield from () if caps_loss else _keep_value_clipping(settings)

    result.changes += convert_values(result.settings)
    result.changes += _fit_machine(result.settings, overrides, saved.get("num_learners") or 1, cpus)
    if not result.settings.pop("use_gae", True):
        result.settings["lambda_"] = 1.0
        result.changes.append(Change("use_gae", False, "becomes lambda_ = 1, with the same advantages"))
    for policy_id in agent.acting_policy_ids if known is _PPO else ():
        own, changes = _own_settings(agent, policy_id, shared, overrides)
        changes += convert_values(own)
        result.changes += [change._replace(name=f"{policy_id}: {change.name}") for change in changes]
        if own:
            result.by_policy[policy_id] = own
    result.changes += _left_out(agent, known, origin)
    return result


def _checked_overrides(agent: Agent, given: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The overrides under today's names."""
    overrides = {_TODAYS_NAME.get(name, name): value for name, value in given.items()}
    if others := sorted(overrides.keys() & {*_NOT_OF_TRAINING, *_FATES} - {"rollout_fragment_length"}):
        raise RayviveError(
            f"{others[0]} is no setting of the training, and would have no effect there. --config describes "
            "the saved agent, --env-config its environment, and --gpus the machine."
        )
    searched = agent.script.undecided if agent.script else ()
    if unsettled := [name for name in searched if _TODAYS_NAME.get(name, name) in {*known} - {*overrides}]:
        raise MissingInformation(
            f"The script searches over {unsettled}, and no file says which values this agent had. Choose "
            "them: --set KEY=VALUE, or settings={...}."
        )
    return overrides


def _fit_machine(
    settings: dict[str, Any], overrides: Collection[str], learners: int, cpus: int | None
) -> Iterator[Change]:
    batch_size, runners = "train_batch_size_per_learner", settings.get("num_env_runners", 2)
    if learners > 1 and batch_size in settings and batch_size not in overrides:
        settings[batch_size] *= learners
        yield Change("num_learners", learners, "becomes one learner with the whole batch")
    if cpus and "num_env_runners" not in overrides and isinstance(runners, int) and runners > cpus:
        settings["num_env_runners"] = cpus
        yield Change("num_workers", runners, f"becomes {cpus}, the number of CPUs")


def _own_settings(
    agent: Agent, policy_id: str, shared: Mapping[str, Any], overrides: Collection[str]
) -> tuple[dict[str, Any], list[Change]]:
    """The settings in which a policy differs from the trainer."""
    own = _renamed(policy_config(agent.config, policy_id), _PPO)
    if is_adapted := policy_id in agent.kl_coeffs:
        own["kl_coeff"] = agent.kl_coeffs[policy_id]
    own = {k: v for k, v in own.items() if k not in overrides and not same_setting(v, shared.get(k))}
    changes = [
        Change(name, own.pop(name), "is now the same for all") for name in sorted({*own} - {*_PER_POLICY})
    ]
    if is_adapted and "kl_coeff" in own:
        fate = f"continues from {own['kl_coeff']:g}, to which it had adapted"
        changes.append(Change("kl_coeff", shared.get("kl_coeff", 0.2), fate))
    return own, changes


def _renamed(saved: Mapping[str, Any], known: Mapping[str, tuple[str, ...]]) -> dict[str, Any]:
    """The settings that are set, under today's names. A schedule replaces the constant."""
    settings = {}
    for name, older in known.items():
        values = (saved.get(key) for key in (_SCHEDULES.get(name, name), name, *older))
        value = next((each for each in values if each is not None and not same_setting(each, UNSET)), None)
        if value is not None:
            settings[name] = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    return settings


def _caps_value_loss(saved: Mapping[str, Any], origin: Origin) -> bool:
    releases = origin.release_range
    # A fine-tuned agent has an old origin, and a config of today.
    is_recent = "enable_rl_module_and_learner" in saved
    return is_recent or (releases is not None and releases.earliest >= _CAPS_VALUE_LOSS_SINCE)


def _keep_value_clipping(settings: dict[str, Any]) -> Iterator[Change]:
    """Today's cap on the squared error would stop all learning of values that are far from their targets."""
    limit = settings.get("vf_clip_param", math.inf)
    if limit != math.inf:
        settings["vf_clip_param"] = math.inf
        settings["learner_config_dict"] = {**settings.get("learner_config_dict", {}), VF_CHANGE_CLIP: limit}
        fate = f"still limits the value's change, as {VF_CHANGE_CLIP}; today's cap on the loss is off"
        yield Change("vf_clip_param", limit, fate)


def _continue_schedules(settings: dict[str, Any], start: int) -> Iterator[Change]:
    """Today's RLlib counts steps from 0, so each schedule is moved back by the steps already taken."""
    for name, old_name in _SCHEDULES.items():
        if not isinstance(schedule := settings.get(name), list | tuple):
            continue
        try:
            steps, values = np.array(schedule, float).T
            if (np.diff(steps) < 0).any():
                raise ValueError("unsorted")
        except (TypeError, ValueError) as error:
            raise RayviveError(
                f"{old_name} is {schedule!r:.80}. Give pairs of a step and a value, in rising order of steps."
            ) from error
        # Outside its points, an old schedule had its last value.
        now = float(np.interp(start, steps, values, left=values[-1]))
        ahead = [
            [int(t - start), float(v)] for t, v in zip(steps, values, strict=True) if start < t < math.inf
        ]
        settings[name] = [[0, now], *ahead] if ahead else now
        if start:
            yield Change(old_name, schedule, f"continues from step {start:,}, at {now:g}")


def _left_out(agent: Agent, known: Mapping[str, tuple[str, ...]], origin: Origin) -> Iterator[Change]:
    """The settings that the user had changed from their defaults, and that are not carried over."""
    version = origin.release_range.latest if origin.release_range else NEWEST
    defaults = default_config(next(iter(origin.algorithms), "PPO"), version)
    if not agent.config:
        yield Change("config", {}, "was not saved, so PPO's defaults apply: pass the script or the config")
    for name, value in agent.config.items():
        if name.startswith("_") or name in _NOT_OF_TRAINING or _TODAYS_NAME.get(name, name) in known:
            continue
        if name.startswith("callbacks"):
            is_set = agent.script is None and _names_callbacks(value)
        elif name == "exploration_config":
            is_set = bool(value) and "StochasticSampling" not in str(value)
        elif isinstance(value, int | float | str | list) and not str(value).startswith("<"):
            is_set = name in defaults and value != UNSET and not same_setting(value, defaults[name])
        else:
            is_set = name == "custom_eval_function" and value is not None
        if is_set:
            yield Change(name, value, _FATES.get(name, _NO_COUNTERPART))


def _names_callbacks(value: object) -> bool:
    if isinstance(value, dict):
        return any(value.values())
    return bool(value) and not any(name in str(value) for name in ("DefaultCallbacks", "RLlibCallback"))
