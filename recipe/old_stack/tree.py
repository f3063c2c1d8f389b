"""Checks a source tree against the pins, and applies the fixes. Each goes by token, never by line number.

usage: tree.py check PINS TREE
       tree.py fix PINS TREE COMMIT CLONES PUBLISHED_WHEEL
"""

from __future__ import annotations

import re
import shutil
import sys
import zipfile
from pathlib import Path
from typing import Any

from pins import read_pins


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="surrogateescape")


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="surrogateescape")


def differences(pins: dict[str, Any], tree: Path) -> list[str]:
    expect = {name: list(tokens) for name, tokens in pins["tree"]["expect"].items()}
    expect.setdefault(pins["tree"]["declarations"], []).extend(
        archive["sha256"] for archive in pins["distdir"].values() if archive["declared_by_tree"]
    )
    found = []
    for name, tokens in expect.items():
        if not (tree / name).is_file():
            found.append(f"{name} is missing")
            continue
        text = _read(tree / name)
        found += [f"{name} lacks {token}" for token in tokens if token not in text]
    return found


def remove_earlier_build(pins: dict[str, Any], tree: Path) -> None:
    """setup.py never overwrites what an earlier build left, so a used tree would yield stale binaries."""
    package = tree / "python" / pins["wheel"]["name"]
    stale = [tree / "build", tree / "python/build", tree / "python/dist", package / "pickle5_files"]
    stale += [package / "thirdparty_files", *tree.glob("bazel-*")]
    stale += [package / name for name in pins["tree"]["target_writes"]]
    for path in stale:
        if path.is_symlink() or path.is_file():
            path.unlink()
        elif path.is_dir():
            shutil.rmtree(path)


def drop_obsolete_options(pins: dict[str, Any], tree: Path) -> None:
    for name, tokens in pins["tree"]["drop_lines"].items():
        if (tree / name).is_file():
            lines = _read(tree / name).splitlines(keepends=True)
            kept = [line for line in lines if not any(token in line for token in tokens)]
            _write(tree / name, "".join(kept))
            print(f"{name}: dropped {len(lines) - len(kept)} lines with obsolete options")


def use_local_clones(pins: dict[str, Any], tree: Path, clones: Path) -> None:
    script = tree / "build.sh"
    for name, clone in pins["clones"].items():
        address = re.escape(clone["urls"][0]) + r"(\.git)?(?![\w/.-])"
        text, count = re.subn(address, str(clones / name), _read(script))
        _write(script, text)
        if count == 0 or clone["commit"] not in text:
            print(f"note: build.sh does not clone {name} as the pins expect; it may need the network.")


def stamp_commit(pins: dict[str, Any], tree: Path, commit: str) -> None:
    path = tree / "python" / pins["wheel"]["name"] / "__init__.py"
    _write(path, _read(path).replace(pins["tree"]["commit_placeholder"], commit))


def borrow_dashboard(pins: dict[str, Any], tree: Path, published: Path) -> None:
    """Without these files setup.py succeeds all the same, and leaves them out."""
    folder = pins["published"]["borrowed_folder"] + "/"
    with zipfile.ZipFile(published) as wheel:
        for member in wheel.namelist():
            _, found, rest = member.partition("/" + folder)
            if found and not member.endswith("/"):
                target = tree / "python" / pins["wheel"]["name"] / folder / rest
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(wheel.read(member))


def main(action: str, pins_file: str, folder: str, *more: str) -> None:
    pins, tree = read_pins(pins_file), Path(folder)
    if action == "check":
        print("; ".join(differences(pins, tree)))
        return
    commit, clones, published = more
    remove_earlier_build(pins, tree)
    drop_obsolete_options(pins, tree)
    use_local_clones(pins, tree, Path(clones))
    stamp_commit(pins, tree, commit)
    borrow_dashboard(pins, tree, Path(published))


if __name__ == "__main__":
    main(*sys.argv[1:])
