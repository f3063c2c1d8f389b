"""What `rayvive dockerize` writes. test_real_project.py builds it."""

import importlib.metadata
import json
import shutil

import pytest
from places import AGENTS

from rayvive.real_ray.projects import context, smoke
from rayvive.real_ray.stacks import run, uv

PROJECT = {
    "requirements.txt": "--extra-index-url https://me:hunter2@index.invalid\nray==0.8.5\nopencv-python",
    "train.py": "import cv2",
    "settings.yaml": "database: postgres://lab:hunter2@db.invalid/runs",
    "sweep.json": json.dumps({"api_key": "hunter2" + "0a" * 16}),
    "README.md": "Use postgres://user:password@host/runs",
    ".env": "KEY=hunter2",
    ".git/config": "hunter2",
    "old env/pyvenv.cfg": "hunter2",
    ".dockerignore": "/data",
}


@pytest.fixture
def project(index, write_project, monkeypatch):
    index.add("opencv-python==4.2")
    index.add(f"uv=={run(uv(), '--version').split()[1]}")
    index.add("click==9")
    monkeypatch.setattr(importlib.metadata, "requires", lambda name: ["click", "torch; extra == 'torch'"])
    return write_project(PROJECT)


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_second_run_writes_the_same_files_and_the_project_is_unchanged(rayvive, project):
    before = contents(project)
    runs = []
    for _ in range(2):
        result = rayvive("dockerize", project, "-o", project / "docker")
        assert result.exit_code == 0, result.output
        runs.append(contents(project / "docker"))
    assert runs[0] == runs[1]
    assert before.items() <= contents(project).items()
    for architecture in ("amd64", "arm64"):
        lines = runs[0][f"locks/{architecture}.txt"].decode().replace("\\\n", "").splitlines()
        assert len(lines) == 6 and all("--hash=sha256:" in line for line in lines)
    assert 'SYSTEM_PACKAGES="libgl1 libglib2.0-0"' in runs[0]["Dockerfile"].decode()
    ignored = runs[0]["Dockerfile.dockerignore"].decode().splitlines()
    assert {"data", "**/.git", "**/.env", "requirements.txt", "settings.yaml", "old env"} <= set(ignored)


def test_no_credential_or_index_reaches_the_context(rayvive, project, tmp_path):
    result = rayvive("dockerize", project, "-o", tmp_path / "image", "--json")
    written = contents(tmp_path / "image")
    assert sorted(name for name in written if name.startswith("project/")) == [
        *("project/.dockerignore", "project/README.md", "project/train.py")
    ]
    for content in (*written.values(), result.output.encode()):
        assert b"hunter2" not in content and b"127.0.0.1:" not in content
    assert set(json.loads(result.stdout)["private_files"]) == {
        "requirements.txt",
        "settings.yaml",
        "sweep.json",
        "old env",
    }


def test_patched_files_and_a_compiler_are_there_only_if_needed(rayvive, index, project, write_project):
    index.add("fast==1", source="compiles")
    write_project({"fix/policy/sample.py": "B = 20"})
    rayvive("dockerize", project, "-o", project / "a")
    rayvive("dockerize", project, "-o", project / "b", "--with", "fast", "--patch", project / "fix")
    plain, further = contents(project / "a"), contents(project / "b")
    assert b"build-essential" not in plain["Dockerfile"] and b"patches" not in plain["Dockerfile"]
    assert b"FROM ${BASE} AS packages\nRUN apt-get" in further["Dockerfile"]
    assert further["patches/ray/rllib/policy/sample.py"] == b"B = 20"


def test_a_folder_of_other_files_is_refused(rayvive, project, write_project):
    write_project({"docker/Dockerfile": "FROM mine"})
    result = rayvive("dockerize", project, "-o", project / "docker")
    assert result.exit_code == 2
    assert contents(project / "docker") == {"Dockerfile": b"FROM mine"}


def test_it_says_which_agents_it_cannot_check(rayvive, project):
    for name in ("whole", "no config"):
        shutil.copytree(AGENTS / "ray085_ppo_default" / "agent", project / name)
    for file in (project / "no config").glob("params.*"):
        file.unlink()
    flags = ["--dry-run", "--json", "--keep", "settings.yaml"]
    plan = json.loads(rayvive("dockerize", project, "-o", project / "docker", *flags).stdout)
    assert "settings.yaml" not in plan["private_files"]
    assert len(plan["agents"]) == 2
    assert list(plan["unchecked_agents"]) == ["no config/checkpoint_1/checkpoint-1"]
    assert not (project / "docker").exists()


@pytest.mark.parametrize(("fault", "outcome"), [("cut short", "FAIL"), ("no config", "not checked")])
def test_smoke_is_never_green_for_an_agent_that_it_did_not_play(tmp_path, capsys, fault, outcome):
    agent = shutil.copytree(AGENTS / "ray085_ppo_default" / "agent", tmp_path / "agent")
    checkpoint = agent / "checkpoint_1" / "checkpoint-1"
    if fault == "cut short":
        checkpoint.write_bytes(checkpoint.read_bytes()[:9999])
    else:
        for file in agent.glob("params.*"):
            file.unlink()
    agents = [{"path": str(checkpoint), "hints": {}}]
    smoke.prepare(agents, tmp_path / "jobs")
    assert not smoke.compare(agents, tmp_path / "jobs")
    assert capsys.readouterr().out.startswith(outcome)


@pytest.mark.parametrize(
    "text",
    [
        f"wandb.login(key='{'0a' * 20}')",
        f"wandb login {'0a' * 20}",
        "hf_" + "ab" * 17,
        "https://hooks.slack.com/services/T0/B0/" + "a" * 24,
        "torch==1.5.0 -f https://index.invalid",
    ],
)
def test_keys_of_the_services_that_experiments_use_are_found(write_project, text):
    root = write_project({"run.sh": text, "plain.sh": "wandb login $KEY; curl -f https://data.invalid"})
    assert list(context.private_files(root, root / "docker")) == [root / "run.sh"]


def test_an_ignore_pattern_survives_dockers_trimming():
    assert context.escape(" my keys[1]\udcfc ") == "?my keys\\[1]??"


def test_an_ignore_file_that_docker_cannot_read_is_refused(rayvive, project, write_project):
    write_project({".dockerignore": "data".encode("utf-16")})
    result = rayvive("dockerize", project, "-o", project / "docker")
    assert result.exit_code == 2 and ".dockerignore: it is not UTF-8" in result.output
    assert not (project / "docker").exists()
