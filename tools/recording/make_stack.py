#!/usr/bin/env python3
"""Make a virtual environment that holds one published Ray release, with the pins of stacks.ini.

Example: make_stack.py 0.8.5 build/stacks

That makes build/stacks/0.8.5. TensorFlow and torch go to a folder beside it, which later stacks share.
Needs uv. The old Python is --python, or else one that uv finds, or else conda-forge's (through micromamba).
"""

import argparse
import configparser
import fcntl
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

PINS = Path(__file__).with_name("stacks.ini")


def version_key(version):
    return tuple(int(part) for part in version.split("."))


def sections_for(version):
    """The [ray] section in force for this release, and the [frameworks] section that it names."""
    pins = configparser.ConfigParser()
    pins.read(PINS)
    starts = [name.split()[1] for name in pins.sections() if name.startswith("ray ")]
    earlier = [start for start in starts if version_key(start) <= version_key(version)]
    if not earlier:
        sys.exit(f"{PINS.name} has no pins for a Ray as old as {version}.")
    ray = pins["ray " + max(earlier, key=version_key)]
    return ray, pins["frameworks " + ray["frameworks"]]


@contextmanager
def unfinished(folder):
    """Hold the folder's lock and say whether it still has to be made. Marks it READY at the end."""
    with open(folder.with_name(f".{folder.name.lstrip('.')}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ready = folder / "READY"
        yield not ready.exists()
        ready.touch()


def find_python(version, root):
    found = subprocess.run(["uv", "python", "find", "--no-project", version], capture_output=True, text=True)
    if found.returncode == 0:
        return found.stdout.strip()
    if not shutil.which("micromamba"):
        sys.exit(f"No Python {version} found. Pass --python, or install micromamba.")
    folder = root / f".python{version}"
    with unfinished(folder) as needed:
        if needed:
            create = ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", f"python={version}"]
            subprocess.run(create, check=True)
    return folder / "bin" / "python"


def install(folder, python, packages):
    subprocess.run(["uv", "venv", "-q", "--no-project", "--allow-existing", "-p", python, folder], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "-p", folder / "bin" / "python", *packages], check=True)


def site_packages(folder):
    return next(folder.glob("lib/python*/site-packages"))


def make_stack(version, root, python=None):
    ray, frameworks = sections_for(version)
    root.mkdir(parents=True, exist_ok=True)
    pins = [*frameworks["pins"].split(), "setuptools<66"]
    shared, stack = root / ("." + ray["frameworks"]), root / version
    with unfinished(shared) as needed:
        if needed:
            python = python or find_python(frameworks["python"], root)
            install(shared, python, frameworks["packages"].split() + pins)
    with unfinished(stack) as needed:
        if needed:
            packages = [f"ray=={version}", *ray["packages"].split(), *ray["everywhere"].split(), *pins]
            install(stack, (shared / "bin" / "python").resolve(), packages)
            (site_packages(stack) / "frameworks.pth").write_text(f"{site_packages(shared)}\n")
    return stack


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("version", help="a Ray release on PyPI, such as 0.8.5")
    parser.add_argument("stacks", type=Path, help="the folder that holds the stacks")
    parser.add_argument("--python", help="an interpreter of the version that stacks.ini names")
    args = parser.parse_args()
    try:
        print(make_stack(args.version, args.stacks.resolve(), args.python))
    except subprocess.CalledProcessError as error:
        sys.exit(f"Ray {args.version} could not be installed: {error.cmd[0]} failed, as shown above.")


if __name__ == "__main__":
    main()
