"""Small wheels that satisfy the audit's rules, and ways to damage them."""

import base64
import functools
import hashlib
import platform
import stat
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from rebuild.standin import RULES

from rayvive.cli.main import cli

needs_compiler = [
    pytest.mark.skipif(sys.platform != "linux", reason="gcc makes ELF files only on Linux"),
    pytest.mark.needs_tool("gcc"),
    pytest.mark.needs("auditwheel", "elftools", "installer"),
]
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
RAYLET = "ray/core/src/ray/raylet/raylet"


def rayvive(*arguments, **environment):
    return CliRunner().invoke(cli, [str(word) for word in arguments], env=environment, catch_exceptions=False)


@functools.cache
def _compiled(code, flags):
    with tempfile.TemporaryDirectory() as folder:
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/out", "-Wl,-z,max-page-size=65536"]
        subprocess.run([*command, *flags], input=code.encode(), check=True)
        return Path(folder, "out").read_bytes()


def elf(machine="x86_64", code="", flags=(), exports=None):
    """A real shared library of this host, with another machine written into its header."""
    assert platform.machine() in ELF_MACHINES
    names = RULES["libraries"].values() if exports is None else exports
    content = _compiled(code + "".join(f"void {name}(void) {{}}" for name in names), tuple(flags))
    return content[:18] + ELF_MACHINES[machine].to_bytes(2, "little") + content[20:]


def ray_files(machine="x86_64", name="ray"):
    """Path to content and execute bit."""
    abi = f"cpython-37m-{machine}-linux-gnu"
    files = {f"{name}/{path}": (b"", False) for path in RULES["data_files"]}
    files |= {f"{name}/{path}": (elf(machine), True) for path in RULES["programs"]}
    return files | {f"{name}/{path.format(abi=abi)}": (elf(machine), False) for path in RULES["libraries"]}


def write_wheel(folder, files, stem="ray-0.8.5", tag="linux_x86_64"):
    name, version = stem.split("-")
    info = f"{stem}.dist-info"
    files = {
        f"{info}/METADATA": (f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(), False),
        f"{info}/WHEEL": (
            f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: cp37-cp37m-{tag}\n".encode(),
            False,
        ),
        **files,
    }
    lines = [f"{path},sha256={_digest(content)},{len(content)}\n" for path, (content, _) in files.items()]
    files[f"{info}/RECORD"] = ("".join([*lines, f"{info}/RECORD,,\n"]).encode(), False)
    return write_zip(folder / f"{stem}-cp37-cp37m-{tag}.whl", files)


def _digest(content):
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


def write_zip(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, (content, executable) in files.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = (stat.S_IFREG | (0o755 if executable else 0o644)) << 16
            archive.writestr(member, content)
    return path


def read_zip(path):
    with zipfile.ZipFile(path) as archive:
        return {
            member.filename: (archive.read(member), bool(member.external_attr >> 16 & 0o100))
            for member in archive.infolist()
        }
