"""The pins resolve, with the options that installing uses. Only metadata is downloaded."""

import pytest

from rayvive.real_ray.stacks import framework_versions, plan_stack, releases_here, resolve

pytestmark = [pytest.mark.system, pytest.mark.needs("uv")]

X86, GRAVITON, M1 = "linux-x86_64", "linux-aarch64", "macos-aarch64"


@pytest.fixture(autouse=True)
def torch_from_the_same_index(monkeypatch):
    """A mirror may lack PyTorch's own index. Its builds have the same requirements, less CUDA's."""
    monkeypatch.setattr("rayvive.real_ray.stacks.packages._CPU_TORCH", ())


def pins(release, machine, **options):
    plan = plan_stack(release, ["tf", "torch"], metal=machine == M1, machine=machine, **options)
    return resolve(plan)


@pytest.mark.parametrize(("release", "tensorflow"), [("0.8.5", "-macos==2.10.0"), ("2.9.3", "==2.15.1")])
def test_apple_silicon_gets_a_real_tensorflow_from_wheels(release, tensorflow):
    resolved = pins(release, M1)
    assert (
        f"tensorflow{tensorflow}" in resolved and "tensorflow-metal==" in resolved and "keras==" in resolved
    )


@pytest.mark.parametrize("machine", [GRAVITON, M1])
@pytest.mark.parametrize("release", releases_here(machine=GRAVITON))
def test_further_releases_resolve_from_wheels_on_arm(release, machine):
    resolved = pins(release, machine)
    assert "keras==" in resolved and "\ntorch==" in resolved


@pytest.mark.parametrize(
    ("release", "machine"),
    [
        *((each, X86) for each in ("0.6.0", "0.8.1", "1.0.0", "1.12.0", "2.0.0", "2.3.0", "2.6.0", "2.54.0")),
        *((each, "macos-x86_64") for each in ("0.8.5", "1.13.0", "2.40.0")),
    ],
)
def test_further_releases_resolve_on_x86(release, machine):
    assert "\ntorch==" in pins(release, machine)


@pytest.mark.parametrize("version", framework_versions("tf", X86))
def test_further_versions_of_tensorflow_resolve(version):
    plan = plan_stack("1.4.1", versions={"tf": version}, machine=X86)
    assert f"\ntensorflow-estimator=={version}." in resolve(plan)
