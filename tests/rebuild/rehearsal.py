"""What the rehearsal's tests share: the served stand-in, and build_ray.sh in the toolchain image."""

import contextlib
import copy
import os
import subprocess
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

from places import ROOT
from rebuild import standin
from rebuild.machines import NATIVE_ARCH, image, in_container, trusting, volume

RAYVIVE = (sys.executable, "-m", "rayvive")


def bazel_4_options(parts):
    overrides = [f"--override={name}={parts}/offline/{name}" for name in ("rules_cc", "rules_java")]
    return [*overrides, f"--bazelrc={parts}/quick.bazelrc"]


@dataclass(frozen=True)
class Stage:
    """What the builds meet, and a volume for the runs of build_ray.sh outside the Dockerfile."""

    folder: Path
    pins: dict
    bundle: Path
    volume: str

    def write_pins(self, pins):
        return standin.write_pins(pins, self.folder / f"pins-{uuid.uuid4().hex}.bzl")

    def quick_pins(self):
        """Without the Python packages, whose compile tells nothing about Bazel."""
        pins = copy.deepcopy(self.pins)
        tools = [tool for tool in pins["python"]["tools"] if tool.startswith("wheel")]
        pins["python"].update(tools=tools, vendored={}, companions={})
        return pins

    def build_ray(self, output, *arguments, pins, work="native", options=()):
        options = [*options, *trusting(self.bundle), "--workdir=/rayvive", f"--volume={ROOT}:/rayvive:ro"]
        options += [f"--volume={self.write_pins(pins)}:/pins.bzl:ro", f"--volume={output}:/output"]
        options += [f"--volume={self.volume}:/scratch"]
        command = ["docker/steps/with-ca.sh", "./build_ray.sh", "--pins=/pins.bzl", "--output=/output"]
        command += [f"--work=/scratch/{work}", "--cache=/scratch/cache"]
        command += bazel_4_options("/rayvive" / standin.PARTS.relative_to(ROOT))
        return in_container("TOOLCHAIN_BASE", *command, *arguments, options=options, network="host")


@contextlib.contextmanager
def set_stage(folder, port):
    """The port is fixed: it is in the source, whose commit is in the wheel, whose hash must repeat."""
    pins = standin.make_site(folder / "site", f"https://127.0.0.1:{port}")
    copy_out = ["docker", "run", "--rm", "--pull=never", "--network=none", image("TOOLCHAIN_BASE")]
    bazel = subprocess.check_output([*copy_out, "cat", "/usr/bin/bazel-4"])
    standin.add_tools(folder / "site", pins, NATIVE_ARCH, bazel, os.environ.get("BAZELISK"))
    with standin.serving(folder / "site", folder, port) as (_, bundle), volume() as name:
        yield Stage(folder, pins, bundle, name)


def hashes(folder):
    return {path.name: standin.sha256(path) for path in folder.iterdir()}


def own_wheel(folder):
    (wheel,) = folder.glob(f"{standin.NAME}-*.whl")
    return wheel
