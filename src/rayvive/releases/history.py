"""Ray's version numbers, and the settings that each release added and dropped."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rayvive.errors import RayviveError

Version = tuple[int, int, int]


def as_version(text: str) -> Version:
    """Parse a version from our own tables, where "1.3" is 1.3.0."""
    major, minor, patch = (*map(int, text.split(".")), 0)[:3]
    return major, minor, patch


def dotted(version: Version) -> str:
    """Write a version as "0.8.5"."""
    return ".".join(map(str, version))


@dataclass(frozen=True)
class Release:
    """The Ray releases that can have written a file; both ends are included."""

    earliest: Version
    latest: Version

    def __str__(self) -> str:
        return " to ".join(dict.fromkeys(map(dotted, (self.earliest, self.latest))))


UNSET = -1  # RLlib's value for a deprecated key that the user left alone


def is_unset(value: object) -> bool:
    """Return whether a setting holds `UNSET`. It may hold anything, even an array."""
    return isinstance(value, int) and value == UNSET


class Row(NamedTuple):
    """One release's changes to the config keys. The last row of a series is its last patch.

    `keys` are some new top-level keys of the config, enough to date one. `model` has all new keys of the
    `model` section, with their defaults. `drops` are keys that are gone, those of that section as `model.x`.
    """

    release: str
    keys: str = ""
    model: Mapping[str, Any] = {}
    drops: str = ""


_INITIALIZERS = [
    f"{layer}_{part}_initializer{end}"
    for layer in ("fcnet", "post_fcnet", "lstm", "conv", "conv_transpose")
    for part in ("kernel" if "conv" in layer else "weights", "bias")
    for end in ("", "_config")
]

HISTORY = (
    Row(
        "0.6.1",
        "local_evaluator_tf_session_args sample_batch_size clip_actions",
        {
            "fcnet_hiddens": [256, 256],
            "fcnet_activation": "tanh",
            "conv_filters": None,
            "conv_activation": "relu",
            "free_log_std": False,
            "squash_to_range": False,
            "use_lstm": False,
            "max_seq_len": 20,
            "lstm_cell_size": 256,
            "lstm_use_prev_action_reward": False,
            "framestack": True,
            "dim": 84,
            "channel_major": False,
            "grayscale": False,
            "zero_mean": True,
            "custom_model": None,
            "custom_options": {},
            "custom_preprocessor": None,
        },
    ),
    Row("0.6.2", "postprocess_inputs", drops="model.channel_major"),
    Row("0.6.4", "remote_worker_envs"),
    Row("0.6.5", "async_remote_worker_envs"),
    Row("0.6.6", "remote_env_batch_wait_ms", drops="async_remote_worker_envs"),
    Row("0.7.0", "evaluation_config"),
    Row("0.7.2", "local_tf_session_args", drops="local_evaluator_tf_session_args"),
    Row(
        "0.7.3",
        "log_sys_usage",
        {"no_final_linear": False, "vf_share_layers": True, "state_shape": None},
        "model.squash_to_range",
    ),
    Row("0.7.4", "eager no_eager_on_workers object_store_memory", {"custom_action_dist": None}),
    Row("0.7.5", "eager_tracing"),
    Row("0.7.7"),
    Row("0.8.1", "normalize_actions"),
    Row("0.8.2", "exploration_config explore"),
    Row("0.8.3", "use_exec_api rollout_fragment_length"),
    Row("0.8.5", "extra_python_environs_for_driver"),
    Row("0.8.6", "framework", {"custom_model_config": {}}, "use_exec_api"),
    Row("0.8.7", "_use_trajectory_view_api"),
    Row(
        "1.0.0",
        "logger_config",
        {"_time_major": False},
        "sample_batch_size eager model.state_shape model.custom_options",
    ),
    Row("1.0.1", "create_env_on_driver", drops="no_eager_on_workers"),
    Row("1.1.0", model={"lstm_use_prev_action": False, "lstm_use_prev_reward": False}),
    Row(
        "1.2.0",
        "sample_collector",
        {
            "use_attention": False,
            "attention_num_transformer_units": 1,
            "attention_dim": 64,
            "attention_num_heads": 1,
            "attention_head_dim": 32,
            "attention_memory_inference": 50,
            "attention_memory_training": 50,
            "attention_position_wise_mlp_dim": 32,
            "attention_init_gru_gate_bias": 2.0,
            "num_framestacks": "auto",
        },
    ),
    Row(
        "1.3.0",
        "placement_strategy",
        {
            "post_fcnet_hiddens": [],
            "post_fcnet_activation": "relu",
            "attention_use_n_prev_actions": 0,
            "attention_use_n_prev_rewards": 0,
        },
        "object_store_memory _use_trajectory_view_api",
    ),
    Row("1.4.0", "env_task_fn", {"_use_default_native_models": False}),
    Row("1.4.1"),
    Row("1.5.0", "actions_in_input_normalized"),
    Row("1.5.2"),
    Row("1.7.0", "_tf_policy_handles_more_than_one_loss", drops="model.num_framestacks"),
    Row("1.7.1"),
    Row("1.8.0", "_disable_preprocessor_api", {"_disable_preprocessor_api": False}),
    Row("1.9.0", "eager_max_retraces"),
    Row("1.9.2"),
    Row("1.10.0", "_disable_action_flattening"),
    Row("1.11.0", model={"_disable_action_flattening": False}),
    Row("1.11.1"),
    Row("1.12.0", "disable_env_checking"),
    Row("1.12.1"),
    Row("1.13.0", "recreate_failed_workers"),
    Row("2.0.1"),
    Row("2.1.0", "ope_split_batch_by_episode"),
    Row("2.2.0", "offline_sampling"),
    Row("2.3.0", "policy_states_are_swappable"),
    Row("2.3.1"),
    Row("2.4.0", "local_gpu_idx", {"encoder_latent_dim": None}),
    Row("2.5.0", "grad_clip_by", {"always_check_shapes": False}),
    Row("2.5.1"),
    Row("2.6.0", "action_mask_key"),
    Row("2.6.3"),
    Row("2.7.2"),
    Row("2.8.1"),
    Row("2.9.0", "_rl_module_spec"),
    Row("2.9.3"),
    Row("2.10.0", "_learner_connector", dict.fromkeys(_INITIALIZERS)),
    Row("2.20.0", drops="recreate_failed_workers"),
    Row("2.38.0", model={"log_std_clip_param": 20.0}),
    Row("2.55.0", drops="logger_config"),
    Row("2.61.0"),
)

_ROWS = {as_version(row.release): row for row in HISTORY}
_LAST_PATCHES = {version[:2]: version[2] for version in _ROWS}
OLDEST, NEWEST = min(_ROWS), max(_ROWS)
RELEASES: tuple[Version, ...] = tuple(
    (major, minor, patch)
    for major, last_minor in {version[0]: version[1] for version in _ROWS}.items()
    for minor in range(last_minor + 1)
    for patch in range(_LAST_PATCHES.get((major, minor), 0) + 1)
    if (major, minor, patch) >= OLDEST
)


class Span(NamedTuple):
    """The releases that have a feature: from `first` up to, but not including, `gone`."""

    first: Version = (0, 0, 0)
    gone: Version = (999, 0, 0)

    def holds(self, version: Version) -> bool:
        """Return whether `version` has the feature."""
        return self.first <= version < self.gone


def _spans(prefix: str, firsts: dict[str, Version]) -> dict[str, Span]:
    gone = {key: version for version, row in _ROWS.items() for key in row.drops.split()}
    return {key: Span(first, gone.get(prefix + key, Span().gone)) for key, first in firsts.items()}


CONFIG_KEYS = _spans("", {key: version for version, row in _ROWS.items() for key in row.keys.split()})
MODEL_KEYS = _spans("model.", {key: version for version, row in _ROWS.items() for key in row.model})
# Of every key that any release had. Where a release's own default acts differently, `behaviour` says so.
MODEL_DEFAULTS: Mapping[str, Any] = {key: value for row in HISTORY for key, value in row.model.items()}


def parse_release(text: str) -> Release | None:
    """Parse "0.8.5" as that release and "0.8" as its series. A nightly build gives None."""
    match = re.fullmatch(
        r"v?(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}|x))?(?:rc\d+|\.post\d+)?(?:\+[\w.]+)?", text.strip()
    )
    if match is None:
        return None
    major, minor = int(match[1]), int(match[2])
    if match[3] in (None, "x"):
        return Release((major, minor, 0), (major, minor, _LAST_PATCHES.get((major, minor), 0)))
    return Release((major, minor, int(match[3])), (major, minor, int(match[3])))


def given_release(hint: object) -> Release | None:
    """Parse the `release` hint, and refuse one that we do not know."""
    if hint is None or isinstance(hint, Release):
        return hint
    release = parse_release(hint) if isinstance(hint, str) else None
    if release is None or release.latest < OLDEST or release.latest[:2] not in {v[:2] for v in RELEASES}:
        raise RayviveError(
            f"{hint!r} is not a Ray release from {dotted(OLDEST)} to {dotted(NEWEST)}. "
            "Give text such as '0.8.5'."
        )
    return Release(max(release.earliest, OLDEST), release.latest)


def is_newer_than_known(release: Release) -> bool:
    """Return whether `release` belongs to a later series than the last row of `HISTORY`."""
    return release.earliest[:2] > NEWEST[:2]


def stack_advice(release: object) -> str:
    """Return the sentence that points a user to the real Ray of this release."""
    return (
        f"To run it on the real Ray {release}, make an environment with `rayvive stack DIR --release "
        f"{release}` (docs/real-ray.md)."
    )
