"""The release that the stubs and the old Trainer behave as, in this process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rayvive.releases.behaviour import Behaviour
from rayvive.releases.defaults import model_defaults
from rayvive.releases.history import Release, Version, stack_advice

DEFAULT: Version = (0, 8, 5)

# What the user said that the script was written for, which may be a whole series such as 0.8.
stated: Release | None = None
# What the user passed as `rayvive run --config`, such as `image_library`.
answers: dict[str, object] = {}
_current = Behaviour(DEFAULT)


def current() -> Behaviour:
    """Return the active release: the script's, or the checkpoint's while its model is being built."""
    return _current


def choose(version: Version) -> None:
    """Set the Ray release to imitate."""
    global _current
    _current = Behaviour(version)


@contextmanager
def use_release(version: Version) -> Iterator[None]:
    """Imitate this release for the length of the block."""
    global _current
    before = _current
    if version != before.version:
        choose(version)
    try:
        yield
    finally:
        _current = before


def script() -> Behaviour:
    """Return the release that the running script was written for."""
    return Behaviour(DEFAULT if stated is None else stated.latest)


def nearest(release: Release) -> Behaviour:
    """Return the release, among those that can have saved a checkpoint, that is most like the script's."""
    return Behaviour(min(max(script().version, release.earliest), release.latest))


def real_ray_advice(release: object = None) -> str:
    """Return the sentence that points to the real Ray of `release`, by default the active one."""
    return stack_advice(release or _current)


def __getattr__(name: str) -> object:
    """Serve `MODEL_DEFAULTS` and `VERSION` for the active release."""
    if name == "MODEL_DEFAULTS":
        return {_current.options_key: {}, **model_defaults(_current.version)}
    if name == "VERSION":
        return str(_current)
    raise AttributeError(name)
