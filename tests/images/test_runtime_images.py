"""The runtime, shim and rllib images, with no network."""

import json
import os
import shutil

import pytest
from images.containers import ARCHITECTURES, AS_CALLER, call, native_image, run_python
from places import AGENTS, RECORDED, ROOT, shared_case

pytestmark = [pytest.mark.system, pytest.mark.needs_tool("docker")]

RECURRENT = AGENTS / "overcooked_lstm_085"
DOCKER_RUN = ("docker", "run", "--rm", "--pull=never", "--network=none")


def rayvive_in(folder, target, *arguments, status=0):
    """The README's `docker run` line."""
    mount = f"--volume={folder}:/data"
    return call(*DOCKER_RUN, AS_CALLER, mount, native_image(target), *arguments, status=status)


@pytest.mark.parametrize(("architecture", "machine"), ARCHITECTURES.items())
@pytest.mark.parametrize("name", [RECURRENT.name, "overcooked-selfplay-085"])
def test_overcooked_agents_match_their_recordings(name, architecture, machine):
    case = RECURRENT if name == RECURRENT.name else shared_case(f"wild/{name}")
    output = call(ROOT / "docker/host/smoke.sh", f"rayvive:runtime-{architecture}", case).stdout
    assert f"Linux {machine}\n" in output
    assert f"ok    {name}: largest error" in output


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_runtime_is_small_and_not_root(architecture):
    (image,) = json.loads(call("docker", "image", "inspect", f"rayvive:runtime-{architecture}").stdout)
    assert image["Size"] < 300e6
    assert image["Architecture"] == architecture
    assert (image["Config"]["User"], image["Config"]["Entrypoint"]) == ("1000:1000", ["rayvive"])


def test_runtime_has_no_compiler():
    search = (
        "import shutil; print([name for name in ('cc', 'gcc', 'clang', 'as', 'ld') if shutil.which(name)])"
    )
    assert run_python(native_image("runtime"), "-c", search).stdout == "[]\n"


def test_the_readme_s_lines(tmp_path):
    shutil.copytree(AGENTS, tmp_path / "agents")
    shutil.copytree(AGENTS / "ray085_ppo_default" / "agent", tmp_path / "my_agent")
    count = len(list(AGENTS.glob("*/case.json")))
    assert f"{count} of {count} cases pass" in rayvive_in(tmp_path, "runtime", "smoke", "agents").stdout
    rayvive_in(tmp_path, "runtime", "convert", "my_agent", "-o", "converted")
    assert {path.stat().st_uid for path in (tmp_path / "converted").iterdir()} == {os.getuid()}


def test_a_user_whom_the_image_does_not_know_can_convert(tmp_path):
    tmp_path.chmod(0o777)
    mounts = [f"--volume={tmp_path}:/data", f"--volume={AGENTS / 'ray085_ppo_default'}:/case:ro"]
    image = native_image("runtime")
    call(*DOCKER_RUN, "--user=4321:4321", *mounts, image, "convert", "/case/agent", "-o", "converted")
    assert (tmp_path / "converted").stat().st_uid == 4321


def test_what_the_shim_converts_matches_in_runtime(tmp_path):
    case = shutil.copytree(RECORDED / "ray085_ppo_custom_conv_lstm", tmp_path / "case")
    (case / "agent").rename(tmp_path / "my_agent")
    (case / "models.py").rename(tmp_path / "my_model.py")
    convert = ("convert", "my_agent", "--model-file", "my_model.py", "-o", "case/agent")
    convert += ("--config", '{"tensorflow_version": 2}')
    assert "tensorflow" in rayvive_in(tmp_path, "runtime", *convert, status=3).stderr
    rayvive_in(tmp_path, "shim", *convert)
    assert "ok    case: largest error" in rayvive_in(tmp_path, "runtime", "smoke", "case").stdout


def test_runtime_has_what_serving_needs():
    run_python(native_image("runtime"), "-c", "import orjson, starlette, uvicorn")


def test_a_recurrent_agent_matches_as_an_rl_module():
    mounts = {"/case": RECURRENT, "/replay.py": ROOT / "tests/images/scripts/replay_as_module.py"}
    output = run_python(
        native_image("rllib"), "/replay.py", "/case", mounts=mounts, options=[AS_CALLER]
    ).stdout
    report = json.loads(output.splitlines()[-1])
    assert report.pop("error") <= 1e-4
    assert report == {"is_recurrent_module": True, "cuda": None}


def test_rllib_has_what_the_cluster_launcher_calls():
    script = "ray --version && rsync --version && ssh -V"
    call(*DOCKER_RUN, "--entrypoint=bash", native_image("rllib"), "--login", "-c", script)
