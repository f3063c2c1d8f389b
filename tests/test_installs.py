"""rayvive as a stranger installs it: into an empty environment, used outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from places import AGENTS, RECORDED, ROOT
from rebuild.wheels import ray_files, write_wheel

pytestmark = pytest.mark.system

NEWEST_PYTHON = "3.14"


def run(*command, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run([*map(str, command)], cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*arguments):
    return run(sys.executable, "-m", "uv", "--quiet", *arguments)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that one is tested too."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


class Environment:
    def __init__(self, home):
        self.home, self.bin = home, home / "env" / "bin"

    def install(self, *requirements, conda=()):
        if conda:
            run("micromamba", "create", "-qy", "-p", self.bin.parent, "-c", "conda-forge", *conda)
        else:
            uv("venv", "--no-project", "--python", sys.executable, self.bin.parent)
        uv("pip", "install", "--python", self.bin / "python", *requirements)

    def rayvive(self, *arguments):
        return run(self.bin / "rayvive", *arguments, cwd=self.home)

    def python(self, code, *arguments):
        return run(self.bin / "python", "-c", code, *arguments, cwd=self.home)

    def assert_smokes(self, cases=AGENTS):
        count = len(list(cases.glob("**/case.json")))
        assert f"{count} of {count} cases pass" in self.rayvive("smoke", cases)


@pytest.fixture
def empty(tmp_path):
    yield Environment(tmp_path)
    shutil.rmtree(tmp_path)


def test_the_wheel_alone(empty, wheel):
    empty.install(wheel)
    empty.assert_smokes()
    listing = "import rayvive.resources as r; print(*r.recipe_root().parent.rglob('*'), sep='\\n')"
    files = empty.python(listing).splitlines()
    for name in ("py.typed", "_recipe/Dockerfile.arm64", "_recipe/build_ray.sh", "_recipe/legacy"):
        assert any(file.endswith(f"site-packages/rayvive/{name}") for file in files), name

    with_model_file = RECORDED / "ray085_ppo_custom_conv_lstm"
    refused = subprocess.run(
        [empty.bin / "rayvive", "smoke", with_model_file], capture_output=True, text=True
    )
    assert refused.returncode == 3
    assert "rayvive[tensorflow]" in refused.stdout


@pytest.mark.needs_tool("git")
def test_a_git_url(empty):
    empty.install(f"rayvive @ git+{ROOT.as_uri()}")
    empty.assert_smokes()


def test_the_lowest_declared_versions(empty):
    empty.install("--resolution", "lowest-direct", "--requirements", ROOT / "pyproject.toml", ROOT)
    assert empty.python("import numpy; print(numpy.__version__)").startswith("1.26")
    empty.assert_smokes()
    empty.rayvive("convert", AGENTS / "ray085_ppo_default" / "agent", "-o", "converted")
    assert "mean" in empty.rayvive("evaluate", "converted", "--episodes", 2).lower()
    empty.rayvive("export", "converted", "--sample", "-o", "agent.onnx")


@pytest.mark.needs_tool("micromamba")
def test_the_newest_python(empty, wheel):
    empty.install(wheel, conda=[f"python={NEWEST_PYTHON}"])
    empty.assert_smokes()


def test_the_tensorflow_extra(empty, wheel):
    empty.install(f"{wheel}[tensorflow]")
    empty.assert_smokes(RECORDED / "ray085_ppo_custom_conv_lstm")


# PyPI's torch brings several GB of CUDA, so these two start from conda-forge's CPU build.
CPU_TORCH = ["python=3.11", "pytorch-cpu"]


@pytest.mark.needs_tool("micromamba")
def test_the_torch_extra(empty, wheel):
    empty.install(f"{wheel}[torch]", conda=CPU_TORCH)
    cases = (path.parent for path in sorted(RECORDED.glob("*/models.py")))
    empty.assert_smokes(
        next(c for c in cases if json.loads((c / "case.json").read_text())["framework"] == "torch")
    )


@pytest.mark.needs_tool("micromamba")
def test_the_rllib_extra(empty, wheel):
    empty.install(f"{wheel}[rllib]", conda=CPU_TORCH)
    code = "import sys, rayvive as r; print(r.rllib.to_rl_module(r.load(sys.argv[1]).policy()).is_stateful())"
    assert empty.python(code, AGENTS / "overcooked_lstm_085" / "agent").split()[-1] == "True"


def test_the_plot_extra(empty, wheel):
    empty.install(f"{wheel}[plot]")
    agent = AGENTS / "ray085_ppo_default" / "agent"
    empty.rayvive("evaluate", agent, "--episodes", 2, "--plot", "returns.png", "--video", "playing.mp4")
    assert (empty.home / "playing.mp4").read_bytes()[4:8] == b"ftyp"
    assert (empty.home / "returns.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.needs_tool("gcc")
def test_the_build_extra(empty, wheel):
    """Publishing reads the audit's rules, the recipe and the licence, all from the installed package."""
    empty.install(f"{wheel}[build]")
    ray_wheel = write_wheel(empty.home / "dist", ray_files())
    empty.rayvive("publish", ray_wheel, "--folder", "site")
    assert len(list((empty.home / "site").rglob("ray-0.8.5+*.whl"))) == 1
    assert "--target ray-wheel" in empty.rayvive("build", "--arch", "arm64", "--dry-run")
