"""Find the Ray releases that can have written a checkpoint, from its file layout and config keys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rayvive.releases.history import CONFIG_KEYS, MODEL_KEYS, RELEASES, Release, Span, as_version

UNDATED = Release(RELEASES[0], RELEASES[-1])

# A feature of the files: the first release with it, and the first without it again. Firmer evidence first.
_MARKS: dict[str, tuple[str | None, str | None]] = {
    "folder": ("2.1", None),
    "policy_spec": ("2.1", None),
    "worker is a pickle": (None, "2.1"),
    "evaluator": (None, "0.7.2"),
    "policy called default_policy": ("0.6.6", None),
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

# Nobody sets these by hand, so a config with all of them is a full one, which also tells by what it lacks.
_KEYS_OF_FULL_CONFIG = (
    "tf_session_args",
    "output_max_file_size",
    "output_compress_columns",
    "preprocessor_pref",
)


def narrow(marks: set[str], config: Mapping[str, Any], within: Release | None = None) -> Release:
    """Return the releases that fit a checkpoint's config keys and `marks`, the features of its files.

    Evidence that contradicts firmer evidence is passed over, since users' own classes leave odd traces.
    """
    possible = [v for v in RELEASES if within is None or within.earliest <= v <= within.latest]
    if within is not None and len(possible) < 2:
        return within
    evidence = [
        (Span(as_version(first or "0.0"), as_version(gone or "999.0")), True)
        for mark, (first, gone) in _MARKS.items()
        if mark in marks
    ]
    # A trainer refused a top-level key that it did not know, so even a partial config tells by what it has.
    evidence += [(span, True) for key, span in CONFIG_KEYS.items() if key in config]
    if all(key in config for key in _KEYS_OF_FULL_CONFIG):
        evidence += [(span, False) for key, span in CONFIG_KEYS.items() if key not in config]
    for span, is_present in evidence:
        possible = [version for version in possible if span.holds(version) == is_present] or possible
    return Release(possible[0], possible[-1])


def narrow_by_model(release: Release, config: Mapping[str, Any]) -> Release:
    """Drop the releases that would have rejected a key of the `model` section, unless all would."""
    model = config.get("model")
    spans = [span for key, span in MODEL_KEYS.items() if isinstance(model, Mapping) and key in model]
    possible = [version for version in RELEASES if release.earliest <= version <= release.latest]
    for span in spans:
        possible = [version for version in possible if span.holds(version)]
    return Release(possible[0], possible[-1]) if possible else release


def is_too_old(release: Release, config: Mapping[str, Any]) -> bool:
    """Return whether a checkpoint predates the oldest known release, which added `clip_actions`."""
    has_first_form = release.latest < (0, 7, 2)
    is_full = all(key in config for key in ("tf_session_args", "preprocessor_pref", "synchronize_filters"))
    return release.latest < RELEASES[0] or (has_first_form and is_full and "clip_actions" not in config)
