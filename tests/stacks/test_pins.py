"""The pins resolve for each machine. Only metadata is downloaded."""

import subprocess

import pytest

from rayvive.real_ray.stacks import plan_stack
from rayvive.real_ray.stacks.install import platform_options, uv

pytestmark = [pytest.mark.system, pytest.mark.needs("uv")]


def resolve(release, machine, core, folder):
    plan = plan_stack(release, ["tf", "torch"], core, metal=machine == "macos-aarch64", machine=machine)
    (folder / "overrides.txt").write_text("\n".join(plan.overrides))
    options = [*platform_options(machine, plan.pythons[0]), f"--overrides={folder}/overrides.txt"]
    if "aarch64" in machine:  # these releases of gym are pure Python, and have no wheel
        options += ["--only-binary=:all:", "--no-binary=gym"]
    wanted = "\n".join([f"ray=={plan.ray.release}", *plan.packages])
    done = subprocess.run(
        [uv(), "pip", "compile", *options, "-"], input=wanted, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_stack_for_apple_silicon_needs_no_compiler(tmp_path):
    pins = resolve("0.8.5", "macos-aarch64", None, tmp_path)
    assert "tensorflow-macos==2.10.0" in pins and "tensorflow-metal==0.6.0" in pins


@pytest.mark.parametrize(
    ("release", "machine", "core"),
    [
        *((release, "linux-aarch64", "portable") for release in ("0.8.5", "1.13.0")),
        ("1.13.0", "macos-aarch64", "portable"),
        *((release, "linux-aarch64", "original") for release in ("2.2.0", "2.5.1", "2.6.1", "2.61.0")),
        *((release, "macos-aarch64", "original") for release in ("2.1.0", "2.6.1", "2.61.0")),
        *(
            (release, "linux-x86_64", "original")
            for release in "0.6.0 0.8.1 1.0.0 1.11.1 1.12.0 2.0.0 2.3.0 2.6.0 2.20.0 2.45.0 2.54.0".split()  # noqa: SIM905
        ),
    ],
)
def test_further_stacks_resolve(release, machine, core, tmp_path):
    pins = resolve(release, machine, core, tmp_path)
    assert "tensorflow" in pins and "nvidia-cu" not in pins
