"""The import hook: `ray.*` is served from a table, and `gym` by gymnasium where it is absent."""

from __future__ import annotations

import importlib
import importlib.util
import os
import pkgutil
import re
import sys
from collections.abc import Sequence
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, ModuleType
from typing import Any

from rayvive.errors import RayviveError, missing_extra
from rayvive.releases.history import Version
from rayvive.stubs import active_release
from rayvive.stubs.frameworks import add_tf1_aliases, restore_aliases
from rayvive.stubs.inert import Placeholder
from rayvive.stubs.table import TABLE, Table, merged
from rayvive.stubs.watching import after_import

_EXTRA_OF_PACKAGE = {"tensorflow": "tensorflow", "tf_keras": "tensorflow", "torch": "torch"}
_SERVING = re.compile(r"^ray\.serve\b|\.Policy(Server|Client)")
# What configs hold. The bases of models keep their names, by which tracing tells them from the user's.
_RENAMED = ("rayvive.compat.", "rayvive.envs.")


class UnsupportedName(ModuleNotFoundError):
    """A module of Ray's has no stub.

    `name` stays unset, or `from x import y` would swap this message for Python's own.
    """


class UnsupportedAttribute(AttributeError):
    """A module of Ray's has a stub, but this name in it has none."""


def install(release: Version, extra_table: Table | None = None, *, inert_training: bool = False) -> None:
    """Serve old imports from here on, as `release` had them. A second call only adds to the table.

    With `inert_training`, any name of Ray's that the table lacks is a placeholder, which raises when used.
    """
    if not is_installed() and "ray" in sys.modules:
        raise RayviveError(
            "A real Ray is already imported, and the old API would have to shadow it. Install the "
            "shim before anything imports ray, or use a separate process."
        )
    install_package_aliases(extra_table)
    if not _finder.shadows_ray:
        active_release.choose(release)
        os.environ["TF_USE_LEGACY_KERAS"] = "1"  # Keras 3 cannot run these files
        _finder.successors["keras"] = "tf_keras"
        after_import("tensorflow", add_tf1_aliases)
        _finder.shadows_ray, _finder.inert_training = True, inert_training


def install_package_aliases(extra_table: Table | None = None) -> None:
    """Restore NumPy's old aliases and serve `gym` and `pickle5`, but leave `ray` alone."""
    if _finder not in sys.meta_path:
        restore_aliases()
        for package, successor in {"gym": "gymnasium", "pickle5": "pickle"}.items():
            if importlib.util.find_spec(package) is None:
                _finder.successors[package] = successor
        sys.meta_path.insert(0, _finder)
    _finder.table = merged(_finder.table, extra_table or {})


def add_missing_stubs(package: str) -> None:
    """Add to the installed `package` the modules and names of the table that it lacks."""
    if package in _gaps.packages:
        return
    if not _gaps.packages:
        sys.meta_path.append(_gaps)
    _gaps.packages.add(package)
    _finder.inert_training |= package == "ray"
    for module in _finder.table:
        if module.partition(".")[0] == package:
            after_import(module, _add_missing_names)


def is_installed() -> bool:
    """Return whether the stubs are being served as `ray`."""
    return _finder.shadows_ray


def is_stubbed(package: str) -> bool:
    """Return whether `package`, such as gym, is being served by its successor."""
    return package in _finder.successors


def old_name_of(value: object) -> tuple[str, str] | None:
    """Return the module and name under which old code first got this class or function."""
    return _finder.old_names.get(value) if isinstance(value, type | FunctionType) else None


def _missing_stub_message(name: str) -> str:
    page = "old-scripts" if _finder.inert_training else "custom-models"
    advice = f"docs/{page}.md says what it has."
    if _SERVING.search(name):
        advice = "To serve an agent over HTTP, use `rayvive serve AGENT`."
    return f"rayvive has no stub for {name}. {advice} {active_release.real_ray_advice()}"


class _OldFinder(MetaPathFinder, Loader):
    def __init__(self) -> None:
        self.table: Table = TABLE
        self.successors: dict[str, str] = {}
        self.old_names: dict[object, tuple[str, str]] = {}
        self.shadows_ray = False
        self.inert_training = False

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_ray = self.shadows_ray and fullname.partition(".")[0] == "ray"
        if is_ray and not self.serves(fullname):
            raise UnsupportedName(_missing_stub_message(fullname))
        if is_ray or self._has_successor(fullname):
            return ModuleSpec(fullname, self, is_package=not fullname.endswith(".__main__"))
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(self._attribute, module)

    def get_code(self, fullname: str) -> CodeType:
        """What `python -m` runs: the table's `main` for that module."""
        if "main" not in self.table.get(fullname, {}):
            raise UnsupportedName(_missing_stub_message(fullname))
        return compile(f"from {fullname} import main; main()", f"<{fullname}>", "exec")

    def serves(self, module: str) -> bool:
        return self._is_listed(module) or self._is_inert(module)

    def _is_listed(self, module: str) -> bool:
        return any(f"{listed}.".startswith(f"{module}.") for listed in self.table)

    def _is_inert(self, name: str) -> bool:
        return self.inert_training and name.startswith("ray.")

    def _successor(self, module: str) -> str | None:
        package, dot, rest = module.partition(".")
        return self.successors[package] + dot + rest if package in self.successors else None

    def _has_successor(self, module: str) -> bool:
        successor = self._successor(module)
        try:
            return successor is not None and (
                self._is_listed(module) or importlib.util.find_spec(successor) is not None
            )
        except ModuleNotFoundError:
            return False

    def _attribute(self, module: ModuleType, name: str) -> Any:
        names = self.table.get(module.__name__, {})
        full_name = f"{module.__name__}.{name}"
        successor = self._successor(module.__name__)
        if name in names:
            return self._named(_resolve(full_name, names[name]), module.__name__, name, names[name])
        if self._is_listed(full_name):
            return importlib.import_module(full_name)
        if name == "__all__" and successor is None:
            return [name for name in names if not name.startswith("_")]
        if successor and (name in ("__all__", "__version__") or not name.startswith("__")):
            return getattr(importlib.import_module(successor), name)
        if self._is_inert(full_name) and not name.startswith("__"):
            placeholder = Placeholder(
                full_name, RayviveError(_missing_stub_message(full_name)), home=module.__name__
            )
            return vars(module).setdefault(name, placeholder)
        raise UnsupportedAttribute(_missing_stub_message(full_name))

    def _named(self, value: Any, module: str, name: str, target: str) -> Any:
        """Give a stub its old module and name, so that a pickle of it opens on the old Ray."""
        if self.shadows_ray and target.startswith("rayvive.") and isinstance(value, type | FunctionType):
            self.old_names.setdefault(value, (module, name))
            if value.__module__.startswith(_RENAMED):
                value.__module__, value.__qualname__ = module, name
                for key, member in vars(value).items():
                    if isinstance(member, staticmethod):
                        member.__func__.__module__, member.__func__.__qualname__ = module, f"{name}.{key}"
        return value


class _GapFinder(MetaPathFinder):
    """The last finder on `sys.meta_path`, which serves only the modules that are not installed."""

    def __init__(self) -> None:
        self.packages: set[str] = set()

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package = fullname.partition(".")[0]
        is_ours = (
            fullname.startswith(("ray.rllib.", "ray.tune.")) if package == "ray" else fullname != package
        )
        if package in self.packages and is_ours and _finder.serves(fullname):
            return ModuleSpec(fullname, _finder, is_package=True)
        return None


def _add_missing_names(module: ModuleType) -> None:
    own, names = vars(module).get("__getattr__"), _finder.table[module.__name__]

    def attribute(name: str) -> Any:
        try:
            if own is not None:
                return own(name)
        except AttributeError:
            if name not in names:
                raise
        if name not in names:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return _resolve(f"{module.__name__}.{name}", names[name])

    vars(module)["__getattr__"] = attribute


def _resolve(old_name: str, target: str) -> Any:
    try:
        return pkgutil.resolve_name(target)
    except ModuleNotFoundError as error:
        # One file often holds a model for each framework, and only one of them is needed.
        if error.name not in _EXTRA_OF_PACKAGE:
            raise
        return Placeholder(old_name, missing_extra(error.name, _EXTRA_OF_PACKAGE[error.name], old_name))


_finder, _gaps = _OldFinder(), _GapFinder()
