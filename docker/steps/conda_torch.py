"""Installs conda-forge's CPU build of torch VERSION for amd64 into the virtual environment PREFIX.

Every amd64 torch on PyPI needs CUDA. Only torch and its native libraries come from conda-forge: Python stays
the base image's, so that it is the same on every node of a cluster, and Python packages come from PyPI.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

from rattler import (
    GenericVirtualPackage,
    MatchSpec,
    PackageName,
    RepoDataRecord,
    Subdir,
    Version,
    install,
    solve,
)
from rattler.package import BuildString

SYSTEM = {"__glibc": "2.36", "__linux": "4.19", "__unix": "0"}


def dependencies(record: RepoDataRecord) -> set[str]:
    return {spec.split()[0] for spec in record.depends}


def with_native_libraries(name: str, records: dict[str, RepoDataRecord]) -> set[str]:
    names = {name}
    for other in dependencies(records[name]) & records.keys():
        if other not in ("python", "cpython") and "python" not in dependencies(records[other]):
            names |= with_native_libraries(other, {k: v for k, v in records.items() if k != name})
    return names


async def main(version: str, prefix: Path) -> None:
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    solved = await solve(
        ["conda-forge"],
        [MatchSpec(f"pytorch {version} cpu_generic*"), MatchSpec(f"python {python}.*")],
        platforms=["linux-64", "noarch"],
        virtual_packages=[
            GenericVirtualPackage(PackageName(name), Version(number), BuildString("0"))
            for name, number in SYSTEM.items()
        ],
    )
    records = {record.name.normalized: record for record in solved}
    wanted = [records[name] for name in sorted(with_native_libraries("pytorch", records))]
    print("from conda-forge:", *(record.name.normalized for record in wanted), flush=True)
    with tempfile.TemporaryDirectory() as cache:
        await install(wanted, prefix, cache_dir=Path(cache), platform=Subdir("linux-64"), show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], Path(sys.argv[2])))
