"""Which Ray releases can have written a checkpoint, from what its files state or else from their form."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from rayvive.checkpoint.saved import Release, Version
from rayvive.errors import RayviveError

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
}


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
    return Release(possible[0], possible[-1])


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(".")))


def _inside(versions: Iterable[Version], first: str | None, gone: str | None) -> list[Version]:
    low, high = _version(first or "0"), _version(gone or "999")
    return [version for version in versions if low <= version < high]
