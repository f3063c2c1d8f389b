"""A user's Python source. That of a Jupyter notebook is its code cells, one after another."""

from __future__ import annotations

import ast
import json
import re
from pathlib import Path
from typing import Any

from rayvive.errors import RayviveError

_CELL = "# rayvive: cell "
_TIMED = re.compile(r"^([ \t]*)(%%(time|capture)\b.*|%time +)", re.MULTILINE)
_IPYTHONS = re.compile(r"(\s*)(([\w, ]+=\s*)?[%!?].*|[\w.]+\?+|(pip|ls|cd) .*)")


def is_notebook(path: str | Path) -> bool:
    return str(path).endswith(".ipynb")


def read_python(path: str | Path) -> bytes:
    """Return a file's source. IPython's own commands are left out."""
    if not is_notebook(path):
        return Path(path).read_bytes()
    cells = (f"{_CELL}{number}\n{_as_python(text)}\n" for number, text, _ in _code_cells(path))
    return "".join(cells).encode(errors="replace")


def parse_python(path: str | Path) -> ast.Module:
    return ast.parse(read_python(path), str(path))


def line_in(path: str | Path, line: int | None) -> str:
    """Name a line of `read_python`'s as the user would find it."""
    above = read_python(path).decode().split("\n")[:line] if is_notebook(path) else []
    for distance, text in enumerate(reversed(above)):
        if text.startswith(_CELL):
            return f"{path}, cell {text.removeprefix(_CELL)}, line {distance}"
    return f"{path}, line {line}"


def notebook_doubt(path: str | Path) -> str | None:
    """Describe a sign that the notebook did not run as it reads."""
    cells, last = _code_cells(path), 0
    for number, text, count in cells:
        if magic := re.search(r"^\s*(%(run|env|set_env|store)\b)", text, re.MULTILINE):
            return f"`{magic[1]}` in cell {number}, which is not run"
        if (count or last) < last:
            return f"the order of the cells, as cell {number} last ran before one above it"
        if not count and "=" in text and any(later > number and ran for later, _, ran in cells):
            return f"cell {number}, which was passed over when the notebook last ran"
        last = count or last
    return None


def _code_cells(path: str | Path) -> list[tuple[int, str, int]]:
    """Each with its place among all cells, and its execution count."""
    try:
        cells: Any = enumerate(json.loads(Path(path).read_bytes())["cells"], 1)
        return [
            (number, "\n".join("".join(cell["source"]).splitlines()), int(cell.get("execution_count") or 0))
            for number, cell in cells
            if cell["cell_type"] == "code"
        ]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise RayviveError(f"{path}: it is no notebook of format 4. Open and save it in Jupyter.") from None


def _as_python(cell: str) -> str:
    """Only lines that Python rejects are left out: `%` and `!=` may also begin a continued line."""
    lines = _TIMED.sub(r"\1", cell).split("\n")
    while not cell.lstrip().startswith("%%") or _TIMED.match(cell.lstrip()):
        try:
            ast.parse("\n".join(lines))
        except (SyntaxError, ValueError) as error:
            row = min(getattr(error, "lineno", None) or 1, len(lines)) - 1
            if command := _IPYTHONS.fullmatch(lines[row]):
                last = next((n for n in range(row, len(lines)) if not lines[n].endswith("\\")), row)
                lines[row : last + 1] = [f"{command[1]}pass", *[""] * (last - row)]
                continue
        return "\n".join(lines)
    return ""
