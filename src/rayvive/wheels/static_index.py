"""A folder that is a package index: wheels and their records at the top, and pip's pages under simple/."""

from __future__ import annotations

import hashlib
import html
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from packaging.utils import canonicalize_name

from rayvive.errors import RayviveError
from rayvive.outputs import check_writable, signed, write_whole

_PAGE_START = "<!DOCTYPE html>\n<html><head><title>Wheels</title></head><body>\n"
_IS_OUR_PAGE = signed(_PAGE_START.encode())


def sha256_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise RayviveError(f"{path}: cannot be read ({error.strerror}). Choose another folder.") from error


def is_sums_file(path: Path) -> bool:
    """Whether every line would be kept."""
    return re.fullmatch(rb"([0-9a-f]{64}  [ -~]+\n)*", path.read_bytes()) is not None


def write_sums(folder: Path, hashes: dict[str, str]) -> None:
    """Add to SHA256SUMS, keeping the lines of files that were published earlier."""
    path = folder / "SHA256SUMS"
    lines = path.read_text().splitlines() if path.is_file() else []
    earlier = {name: sha256 for sha256, _, name in (line.partition("  ") for line in lines) if name}
    text = "".join(f"{sha256}  {name}\n" for name, sha256 in sorted((earlier | hashes).items()))
    write_whole(path, text, is_sums_file)


def check_pages(folder: Path, projects: Iterable[str]) -> None:
    for project in ("", *projects):
        check_writable(folder / "simple" / project / "index.html", _IS_OUR_PAGE)


def write_pages(folder: Path) -> None:
    projects: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for wheel in sorted(folder.glob("*.whl")):
        link = f"../../{quote(wheel.name)}#sha256={sha256_of(wheel)}"
        projects[canonicalize_name(wheel.name.split("-")[0])].append((link, wheel.name))
    for project, links in projects.items():
        write_whole(folder / "simple" / project / "index.html", _page(links), _IS_OUR_PAGE)
    write_whole(
        folder / "simple/index.html",
        _page((f"{quote(project)}/", project) for project in projects),
        _IS_OUR_PAGE,
    )


def _page(links: Iterable[tuple[str, str]]) -> str:
    anchors = "".join(f'<a href="{html.escape(link)}">{html.escape(text)}</a><br>\n' for link, text in links)
    return f"{_PAGE_START}{anchors}</body></html>\n"
