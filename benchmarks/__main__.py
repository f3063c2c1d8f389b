"""Print the table of docs/performance.md. Needs x86-64 Linux, micromamba, `rayvive[all]` and `ray[serve]`."""

from __future__ import annotations

import argparse
import subprocess
import sys

from benchmarks.speed.subjects import ROOT
from benchmarks.table import HEADER

# Each is a module here. True for those that start Ray, which gets a network with loopback alone.
SECTIONS = {
    "speed": False,
    "new_stack": True,
    "serve": True,
    "finetune": False,
    "portable": False,
    "acting": False,
    "commands": False,
    "growth": False,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"some of {', '.join(SECTIONS)}")
    names = [name.replace("-", "_") for name in parser.parse_args().sections] or SECTIONS
    if unknown := set(names) - SECTIONS.keys():
        parser.error(f"there is no section {unknown.pop()}")
    print(HEADER, flush=True)
    for name in names:
        isolation = [sys.executable, "-m", "rayvive.isolation"] * SECTIONS[name]
        command = [*isolation, sys.executable, "-m", f"benchmarks.{name}"]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as section:
            for line in section.stdout or ():
                print(line, end="", file=sys.stdout if line.startswith("| ") else sys.stderr, flush=True)
        if section.returncode:
            sys.exit(f"The section {name} failed.")


main()
