"""Reads a pins file. usage: pins.py FILE KEY...   prints a value, or a list's items or a dict's keys."""

from __future__ import annotations

import ast
import sys
from pathlib import Path
from typing import Any


def read_pins(path: str | Path) -> dict[str, Any]:
    try:
        statements = ast.parse(Path(path).read_text(encoding="utf-8")).body
        (value,) = (node.value for node in statements if isinstance(node, ast.Assign))
        return dict(ast.literal_eval(value))
    except (OSError, SyntaxError, TypeError, ValueError) as error:
        print(f"error: {path} is not a pins file ({error}). Start from recipe/pins.bzl.", file=sys.stderr)
        sys.exit(2)


def main(path: str, *keys: str) -> None:
    value: Any = read_pins(path)
    for key in keys:
        if key not in value:
            print(f"error: {path} has no {'.'.join(keys)}. Compare it with recipe/pins.bzl.", file=sys.stderr)
            sys.exit(2)
        value = value[key]
    for item in value if isinstance(value, (dict, list)) else [value]:
        print(item)


if __name__ == "__main__":
    main(*sys.argv[1:])
