"""Which of a project's Python files import which, read from their text."""

from __future__ import annotations

import os
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

_IMPORT = re.compile(r"^[ \t]*(?:from +\.*([\w.]*) +)?import +\(?\s*([\w., ]*)", re.MULTILINE)
_MAX_NAMESAKES = 50


class ImportGraph:
    """Of files that can go by one name, an import is taken to mean the nearest."""

    def __init__(self, texts: Mapping[Path, str]) -> None:
        by_name: dict[str, list[Path]] = defaultdict(list)
        for path in (path for path in texts if path.suffix == ".py"):
            parts = (path.parent if path.stem == "__init__" else path.with_suffix("")).parts
            for start in range(len(parts)):
                by_name[".".join(parts[start:])].append(path)
        self._importers: dict[Path, set[Path]] = defaultdict(set)
        for path, text in texts.items():
            for name in by_name.keys() & _imported_names(text):
                distances = ((len(os.path.commonpath([path, f])), f) for f in by_name[name][:_MAX_NAMESAKES])
                self._importers[max(distances)[1]].add(path)

    def is_imported(self, path: Path) -> bool:
        return bool(self._importers[path] - {path})

    def reaching(self, files: Iterable[Path]) -> dict[Path, int]:
        """Return `files` and those that import one of them, each with the number of imports in between."""
        found = dict.fromkeys(files, 0)
        waiting = deque(found)
        while waiting:
            path = waiting.popleft()
            for importer in self._importers[path] - found.keys():
                found[importer] = found[path] + 1
                waiting.append(importer)
        return found


def _imported_names(text: str) -> Iterator[str]:
    for package, names in _IMPORT.findall(text):
        yield package
        yield from (f"{package}.{name.split()[0]}".lstrip(".") for name in names.split(",") if name.strip())
