"""Rewrites a wheel under a local version label. The same contents always give the same bytes.

usage: repack.py WHEEL LABEL FOLDER [NOTES]      prints the new wheel's path
The files under NOTES are added to the wheel's .dist-info folder.
"""

from __future__ import annotations

import os
import re
import stat
import sys
import zipfile
from pathlib import Path

from wheel.wheelfile import WheelFile

EARLIEST_ZIP_DATE = (1980, 1, 1, 0, 0, 0)
EARLIEST_ZIP_EPOCH = "315532800"


def repack(wheel: Path, label: str, folder: Path, notes: Path | None = None) -> Path:
    name, old_version, tags = wheel.name.split("-", 2)
    version = f"{old_version.partition('+')[0]}+{label}"
    old, new = f"{name}-{old_version}", f"{name}-{version}"

    files: dict[str, tuple[bytes, bool]] = {}
    with WheelFile(str(wheel)) as source:
        for member in source.infolist():
            if member.is_dir() or "__pycache__/" in member.filename or member.filename == source.record_path:
                continue
            # Libraries move to the root, which is platlib: auditwheel refuses binaries under purelib.
            path = re.sub(rf"^{re.escape(old)}\.data/(purelib|platlib)/", "", member.filename)
            path = re.sub(rf"^{re.escape(old)}(?=\.(data|dist-info)/)", new, path)
            files[path] = source.read(member), bool(member.external_attr >> 16 & stat.S_IXUSR)

    metadata = f"{new}.dist-info/METADATA"
    files[metadata] = (
        re.sub(rb"(?m)^Version: \S+", f"Version: {version}".encode(), files[metadata][0], count=1),
        False,
    )
    for note in notes.rglob("*") if notes else ():
        if notes and note.is_file():
            files[f"{new}.dist-info/{note.relative_to(notes).as_posix()}"] = note.read_bytes(), False

    target = folder / f"{new}-{tags}"
    with WheelFile(str(target), "w") as output:
        for path in sorted(files, key=lambda path: (path.startswith(f"{new}.dist-info/"), path)):
            content, executable = files[path]
            member = zipfile.ZipInfo(path, EARLIEST_ZIP_DATE)
            member.external_attr = (stat.S_IFREG | (0o755 if executable else 0o644)) << 16
            output.writestr(member, content, zipfile.ZIP_DEFLATED)
    return target


def main(wheel: str, label: str, folder: str, notes: str = "") -> None:
    os.environ["SOURCE_DATE_EPOCH"] = EARLIEST_ZIP_EPOCH  # WheelFile dates RECORD by it
    print(repack(Path(wheel), label, Path(folder), Path(notes) if notes else None))


if __name__ == "__main__":
    main(*sys.argv[1:])
