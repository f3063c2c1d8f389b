#!/usr/bin/env python3
"""Write the table of supported names into docs/custom-models.md, from rayvive.stubs.table."""

from collections import defaultdict
from pathlib import Path

from rayvive.stubs.table import TABLE

PAGE = Path(__file__).resolve().parents[1] / "docs" / "custom-models.md"
MARK = "<!-- Written by tools/old_names.py from here on. -->\n"


def table():
    modules_of_name, names_in_modules = defaultdict(list), defaultdict(list)
    for module, names in sorted(item for item in TABLE.items() if item[0].startswith("ray")):
        for name in names:
            modules_of_name[name].append(module.removeprefix("ray.rllib."))
    for name, modules in sorted(modules_of_name.items()):
        names_in_modules[tuple(modules)].append(name)
    rows = [f"| {quoted(names)} | {quoted(modules)} |" for modules, names in sorted(names_in_modules.items())]
    return "\n".join(["| Names | Modules |", "|---|---|", *rows])


def quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def current_page():
    return f"{PAGE.read_text().partition(MARK)[0]}{MARK}\n{table()}\n"


if __name__ == "__main__":
    PAGE.write_text(current_page())
