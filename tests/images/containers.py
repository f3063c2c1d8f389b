"""Running the images that `make test-images` has built."""

import functools
import os
import subprocess

from places import ROOT

ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
AS_CALLER = f"--user={os.getuid()}:{os.getgid()}"


def call(*command, status=0, **options):
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


@functools.cache
def native_image(target):
    engine = call("docker", "version", "--format", "{{.Server.Arch}}")
    return f"rayvive:{target}-{engine.stdout.strip()}"


def run_python(image, *arguments, mounts=None, options=(), status=0):
    """The image's Python, with no network and emulated if need be. `mounts` maps inside to outside."""
    volumes = [f"--volume={outside}:{inside}:ro" for inside, outside in (mounts or {}).items()]
    return call(ROOT / "docker/host/run.sh", *volumes, *options, image, "--", *arguments, status=status)
