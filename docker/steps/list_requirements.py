"""Writes a project's dependencies to FOLDER/base.txt, and each extra's to FOLDER/<extra>.txt."""

import sys
import tomllib
from pathlib import Path


def main(pyproject: Path, folder: Path) -> None:
    project = tomllib.loads(pyproject.read_text())["project"]
    folder.mkdir()
    for name, lines in {"base": project["dependencies"], **project["optional-dependencies"]}.items():
        (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
