"""Tables that map old import paths to our stubs. They are written as TOML, in the form of names.toml."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from pathlib import Path

Table = Mapping[str, Mapping[str, str]]
"""Old module -> name -> "module:attribute", which is imported only when the name is asked for."""


def served(home: str, names: str, *old_modules: str) -> Table:
    """Serve `names` of `home` in each of `old_modules`. Each word of `names` is `Same` or `Old=ours`."""
    pairs = (name.partition("=") for name in names.split())
    targets = {old: f"{home}:{ours or old}" for old, _, ours in pairs}
    return dict.fromkeys(old_modules, targets)


def merged(*tables: Table) -> Table:
    """Join tables. Where two have a name, the later wins."""
    result: dict[str, dict[str, str]] = {}
    for table in tables:
        for module, names in table.items():
            result.setdefault(module, {}).update(names)
    return result


def read_table(path: Path) -> Table:
    """Read a TOML file of `[[names]]` rows, each with `from`, `names` and `modules`."""
    rows = tomllib.loads(path.read_text("utf-8"))["names"]
    return merged(*(served(row["from"], " ".join(row["names"]), *row["modules"]) for row in rows))


TABLE = read_table(Path(__file__).with_name("names.toml"))
