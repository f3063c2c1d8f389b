"""Which Ray releases can have written a checkpoint, from what its files state or else from their form."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from rayvive.errors import RayviveError
from rayvive.releases.versions import Release, Version

_LAST_PATCHES = {(0, 7): 7, (0, 8): 7, (1, 0): 1, (1, 4): 1, (1, 5): 2, (1, 7): 1, (1, 9): 2, (1, 11): 1}
_LAST_PATCHES |= {(1, 12): 1, (2, 0): 1, (2, 3): 1, (2, 5): 1, (2, 6): 3, (2, 7): 2, (2, 8): 1, (2, 9): 3}
_SERIES = [(0, 7), (0, 8), *((1, minor) for minor in range(14)), *((2, minor) for minor in range(62))]
RELEASES: tuple[Version, ...] = tuple(
    (*series, patch) for series in _SERIES for patch in range(_LAST_PATCHES.get(series, 0) + 1)
)

Span = tuple[str | None, str | None]
"""The first release with some feature, and the first without it again. None is an open end."""

# Each boundary was read from the published wheels. Firmer evidence comes first.
_MARKS: dict[str, Span] = {
    "folder": ("2.1", None),
    "policy_spec": ("2.1", None),
    "worker is a pickle": (None, "2.1"),
    "evaluator": (None, "0.7.2"),
    "worker": ("0.7.2", None),
    "policy_config": ("2.0", None),
    "policy_specs": ("1.6", None),
    "policy_specs without config": ("1.6", "2.0"),
    "no policy_specs": (None, "1.6"),
    "weights key": ("1.5", None),
    "no weights key": (None, "1.5"),
    "trainer_state": ("0.7.3", "0.8.7"),
    "train_exec_impl": ("0.8.3", "2.10"),
    "optimizer": (None, "1.11"),
    "optimizer state": ("0.8.6", None),
    "eager state key": ("0.8.6", "1.5"),
    "bare torch or eager weights": (None, "0.8.6"),
    "torch tensors": (None, "0.8.5"),
    "torch arrays": ("0.8.5", None),
    "flat weights": (None, "0.7.7"),
    "listed weights": ("0.7.4", None),
    "named TensorFlow weights": ("0.7.7", None),
    "state is a list of 2": (None, "0.8.2"),
    "state is a list of 3": (None, "0.8.3"),
    "metadata without version": (None, "0.7.7"),
    "filter with no_preprocessor": ("1.10", None),
    "filter without no_preprocessor": (None, "1.10"),
    "filter with running_stats": ("2.1", None),
    "filter with rs": (None, "2.1"),
    "num_grad_updates": ("2.2", None),
    "no num_grad_updates": (None, "2.2"),
    "training_iteration": ("2.7", None),
    "no training_iteration": (None, "2.7"),
    "eval_policy_mapping_fn": ("2.8", None),
    "last_result": ("1.13", None),
    "train_exec_impl without trainer_state": ("0.8.7", None),
    "trainer_state without train_exec_impl": (None, "0.8.6"),
    "trainer_state with content": (None, "0.8.6"),
    "num_agent_steps_sampled": ("1.3", None),
    "num_env_steps_sampled": ("1.10", None),
}

# A trainer refused a top-level key that it did not know, so even a partial config tells by what it has.
_CONFIG_KEYS: dict[str, Span] = {
    "local_evaluator_tf_session_args": (None, "0.7.2"),
    "sample_batch_size": (None, "1.0"),
    "local_tf_session_args": ("0.7.2", None),
    "log_sys_usage": ("0.7.3", None),
    "eager": ("0.7.4", "1.0"),
    "no_eager_on_workers": ("0.7.4", "1.0.1"),
    "object_store_memory": ("0.7.4", "1.3"),
    "eager_tracing": ("0.7.5", None),
    "normalize_actions": ("0.8.1", None),
    "exploration_config": ("0.8.2", None),
    "explore": ("0.8.2", None),
    "use_exec_api": ("0.8.3", "0.8.6"),
    "rollout_fragment_length": ("0.8.3", None),
    "extra_python_environs_for_driver": ("0.8.5", None),
    "framework": ("0.8.6", None),
    "_use_trajectory_view_api": ("0.8.7", "1.3"),
    "logger_config": ("1.0", None),
    "create_env_on_driver": ("1.0.1", None),
    "sample_collector": ("1.2", None),
    "placement_strategy": ("1.3", None),
    "env_task_fn": ("1.4", None),
    "actions_in_input_normalized": ("1.5", None),
    "_tf_policy_handles_more_than_one_loss": ("1.7", None),
    "_disable_preprocessor_api": ("1.8", None),
    "eager_max_retraces": ("1.9", None),
    "_disable_action_flattening": ("1.10", None),
    "disable_env_checking": ("1.12", None),
    "recreate_failed_workers": ("1.13", None),
    "ope_split_batch_by_episode": ("2.1", None),
    "offline_sampling": ("2.2", None),
    "policy_states_are_swappable": ("2.3", None),
    "local_gpu_idx": ("2.4", None),
    "grad_clip_by": ("2.5", None),
    "action_mask_key": ("2.6", None),
    "_rl_module_spec": ("2.9", None),
    "_learner_connector": ("2.10", None),
}
# Nobody sets these by hand, so a config with all of them is a full one, which also tells by what it lacks.
_KEYS_OF_FULL_CONFIG = ("tf_session_args", "output_max_file_size", "postprocess_inputs", "preprocessor_pref")


def parse_release(text: str) -> Release | None:
    """ "0.8.5" is that release and "0.8" its series. None for a nightly build, whose number says little."""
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
    if hint is None or isinstance(hint, Release):
        return hint
    release = parse_release(hint) if isinstance(hint, str) else None
    if release is None or release.earliest[:2] not in _SERIES:
        raise RayviveError(f"{hint!r} is not a Ray release from 0.7 onward. Give text such as '0.8.5'.")
    return release


def narrow(marks: set[str], config: dict[str, Any], within: Release | None = None) -> Release:
    """Evidence that contradicts firmer evidence is passed over: users' own classes leave odd traces."""
    possible = [v for v in RELEASES if within is None or within.earliest <= v <= within.latest]
    if within is not None and len(possible) < 2:
        return within
    for first, gone in (span for mark, span in _MARKS.items() if mark in marks):
        possible = _inside(possible, first, gone) or possible
    for key, span in _CONFIG_KEYS.items():
        if key in config:
            possible = _inside(possible, *span) or possible
    if all(key in config for key in _KEYS_OF_FULL_CONFIG):
        for key, span in _CONFIG_KEYS.items():
            if key not in config:
                excluded = set(_inside(possible, *span))
                possible = [version for version in possible if version not in excluded] or possible
    return Release(possible[0], possible[-1])


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(".")))


def _inside(versions: Iterable[Version], first: str | None, gone: str | None) -> list[Version]:
    low, high = _version(first or "0"), _version(gone or "999")
    return [version for version in versions if low <= version < high]
