"""Making a stack with the real uv, from tiny wheels; and each way in which that fails."""

import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from rayvive.cli.main import cli
from rayvive.doctor import require_metal_in_stack
from rayvive.errors import CheckFailed, MissingDependency, RayviveError
from rayvive.isolation import isolated
from rayvive.real_ray.stacks import cached_stack, make_stack, portable_wheel, uv

pytestmark = pytest.mark.needs("uv")

# `rayvive stack`, with the plan that is pickled in the first argument.
COMMAND = """
import pickle, sys, rayvive.real_ray.stacks
from rayvive.cli.main import main
plan = pickle.loads(bytes.fromhex(sys.argv.pop(1)))
rayvive.real_ray.stacks.plan_stack = lambda *_, **__: plan
main()
"""


def command(plan, folder):
    arguments = ["stack", str(folder), "--release=0.8.5", f"--python={sys.executable}"]
    return [sys.executable, "-c", COMMAND, pickle.dumps(plan).hex(), *arguments]


def printed(python, code):
    return subprocess.check_output([python, "-I", "-c", code], text=True).split()


def use_index(monkeypatch, listener):
    monkeypatch.setenv("UV_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{listener.getsockname()[1]}/simple")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")


@pytest.mark.parametrize("name", ["new/a b's $tack", "empty"])
def test_the_old_library_is_put_on_the_core(tiny_plan, tmp_path, monkeypatch, name):
    (tmp_path / "empty").mkdir()
    monkeypatch.setattr("rayvive.real_ray.stacks.plan_stack", lambda *_, **__: tiny_plan)
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(cli, ["stack", name, "--release", "0.8.5", "--python", sys.executable])
    assert result.exit_code == 0, result.output
    assert "Installing Ray 0.8.5" in result.stderr

    python = tmp_path / name / "bin" / "python"
    assert printed(python, "import ray.rllib; print(ray.__version__, ray.rllib.ORIGIN)") == ["0.8.5", "old"]
    assert printed(python, "import sys; print('rayvive_legacy.hooks' in sys.modules)") == ["True"]
    assert not [*python.parent.parent.rglob("only_in_core.py"), *python.parent.parent.rglob("serve")]


def test_a_project_that_requires_the_old_release_leaves_the_graft_alone(tiny_plan, tmp_path):
    python = make_stack(tmp_path / "stack", tiny_plan, python=sys.executable)
    subprocess.run([uv(), "pip", "install", "--python", python, "ray[rllib]==0.8.5"], check=True)
    assert printed(python, "import ray; print(ray.__version__)") == ["0.8.5"]
    subprocess.run([uv(), "pip", "uninstall", "--python", python, "ray"], check=True)
    assert not list(tmp_path.rglob("rllib"))


@pytest.mark.parametrize("core", ["original", "portable"])
def test_patching_rllib_in_one_stack_changes_no_later_one(tiny_plan, tmp_path, core):
    plan = (
        tiny_plan if core == "portable" else replace(tiny_plan, portable=None, requirements=("ray==0.8.5",))
    )
    make_stack(tmp_path / "first", plan, python=sys.executable)
    next(tmp_path.glob("first/lib/*/site-packages/ray/rllib/__init__.py")).write_text("ORIGIN = 'patched'")
    python = make_stack(tmp_path / "second", plan, python=sys.executable)
    assert printed(python, "import ray.rllib; print(ray.rllib.ORIGIN)") == ["old"]


def test_a_change_to_uvs_cache_never_enters_a_portable_wheel(tiny_plan, tmp_path):
    shutil.rmtree(portable_wheel(tiny_plan).parent)
    for cached in Path(os.environ["UV_CACHE_DIR"]).glob("archive*/*/ray/rllib/__init__.py"):
        cached.write_text("ORIGIN = 'patched'")
    with pytest.raises(CheckFailed, match=r"rllib/__init__\.py is not the published file.*uv cache clean"):
        portable_wheel(tiny_plan)


@pytest.mark.needs("pip")
def test_the_stacks_pip_keeps_within_the_bounds(tiny_plan, tmp_path):
    python = make_stack(tmp_path / "a b%20", tiny_plan, python=sys.executable)
    wheels = Path(os.environ["UV_CONFIG_FILE"]).with_name("wheels")
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "--find-links", wheels]
    subprocess.run([*pip, "numpy"], check=True)
    assert printed(python, "import numpy; print(numpy.__version__)") == ["1.23.5"]


def test_a_ray_that_hangs_as_it_starts_is_stopped(tiny_plan, tmp_path, monkeypatch):
    def hang(python):
        next(python.parent.parent.rglob("check.py")).write_text("import time; time.sleep(60)")

    monkeypatch.setattr("rayvive.real_ray.stacks.environments.SECONDS_TO_START", 1)
    with pytest.raises(MissingDependency, match=r"(?s)does not start here.*stopped after 1 s"):
        make_stack(tmp_path / "stack", tiny_plan, python=sys.executable, prepare=hang)
    assert not os.listdir(tmp_path)


def test_callers_at_once_share_one_cached_stack(tiny_plan, monkeypatch):
    monkeypatch.setattr("rayvive.real_ray.stacks.environments.plan_stack", lambda *_, **__: tiny_plan)
    monkeypatch.setenv("PATH", os.pathsep.join([os.path.dirname(sys.executable), "/usr/bin", "/bin"]))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    steps = []
    with ThreadPoolExecutor() as pool:
        (python,) = set(pool.map(lambda _: cached_stack("0.8.5", progress=steps.append), range(3)))
    assert steps.count("Checking that Ray starts") == 1

    python.unlink()  # as when the Python behind the link is removed
    assert printed(cached_stack("0.8.5"), "import ray; print(ray.__version__)") == ["0.8.5"]


@pytest.mark.parametrize("wheel", ["core", "libraries"])
def test_a_wrong_hash_is_refused(tiny_plan, tmp_path, wheel):
    make_stack(tmp_path / "first", tiny_plan, python=sys.executable)  # so that uv has the wheel cached
    wrong = replace(getattr(tiny_plan.portable, wheel), sha256="0" * 64)
    plan = replace(tiny_plan, portable=replace(tiny_plan.portable, **{wheel: wrong}))
    with pytest.raises(CheckFailed, match="not the published wheel"):
        make_stack(tmp_path / "stack", plan, python=sys.executable)
    assert os.listdir(tmp_path) == ["first"]


def test_without_a_network_nothing_is_left(tiny_plan, tmp_path, monkeypatch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        use_index(monkeypatch, refusing)
        with pytest.raises(MissingDependency, match=r"A download failed.+Check the network"):
            make_stack(tmp_path / "deep" / "stack", tiny_plan, python=sys.executable)
    assert not os.listdir(tmp_path)


@pytest.mark.needs_tool("unshare")
@pytest.mark.needs_tool("micromamba")
@pytest.mark.system
def test_a_python_that_cannot_be_downloaded_is_named_as_that(tmp_path, monkeypatch):
    for name in ("RAYVIVE_STACKS", "MAMBA_ROOT_PREFIX", "CONDA_PKGS_DIRS", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("MAMBA_REMOTE_MAX_RETRIES", "0")
    making = [sys.executable, "-m", "rayvive", "stack", tmp_path / "stack", "--release=0.8.5"]
    done = subprocess.run(isolated(making), capture_output=True, text=True)
    assert done.returncode == 3 and "A download failed. Check the network" in done.stderr
    assert not [*tmp_path.glob("*stack*"), *tmp_path.glob("RAYVIVE_STACKS/python*")]


def test_a_folder_that_is_not_empty_is_left_alone(tiny_plan, tmp_path):
    (tmp_path / "train.py").write_text("mine")
    with pytest.raises(RayviveError, match=r"train\.py.*new or empty folder"):
        make_stack(tmp_path, tiny_plan, python=sys.executable)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("train.py", "mine")]


@pytest.mark.parametrize(
    ("python", "cause"),
    [("2.7", "needs Python 3.8, not 2.7"), (sys.executable, "needs Python 3.8, not"), ("absent", "no such")],
)
def test_another_python_is_refused(tiny_plan, tmp_path, python, cause):
    with pytest.raises(RayviveError, match=cause):
        make_stack(tmp_path / "stack", replace(tiny_plan, python="3.8", pythons=("3.8",)), python=python)
    assert not os.listdir(tmp_path)


def test_a_stack_whose_metal_does_not_work_is_not_made(tiny_plan, tmp_path):
    with pytest.raises(MissingDependency, match=r"Metal cannot be used.*Leave out --metal"):
        make_stack(tmp_path / "stack", tiny_plan, python=sys.executable, check=require_metal_in_stack)
    assert not os.listdir(tmp_path)


@pytest.mark.needs_tool("unshare")
def test_a_full_disk_is_named_and_freed(tiny_plan, tmp_path):
    on_small_disk = 'mount -t tmpfs -o size=1m none "$0" && { "$@"; status=$?; ls -A "$0"; exit $status; }'
    launcher = ["unshare", "--mount", "--map-root-user", "sh", "-c", on_small_disk, tmp_path]
    done = subprocess.run(
        [*launcher, *command(tiny_plan, tmp_path / "stack")], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert "error: The disk is full" in done.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_it_ends_the_download_and_leaves_nothing(tiny_plan, tmp_path, monkeypatch, stop):
    with socket.create_server(("127.0.0.1", 0)) as silent_index:
        use_index(monkeypatch, silent_index)
        silent_index.settimeout(60)
        making = subprocess.Popen(
            command(tiny_plan, tmp_path / "stack"),
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),  # a background job ignores Ctrl-C
        )
        with silent_index.accept()[0] as download:
            making.send_signal(stop)
            assert b"Traceback" not in making.communicate()[1]
            download.settimeout(10)
            while download.recv(4096):  # ends only once uv is gone
                pass
    assert making.returncode == 128 + stop
    assert not os.listdir(tmp_path)
