"""`rayvive stack --project`, with a stack of a few bytes."""

import json
import subprocess

import pytest

DIFF = """\
diff --git a/python/ray/rllib/policy/sample.py b/python/ray/rllib/policy/sample.py
--- a/python/ray/rllib/policy/sample.py
+++ b/python/ray/rllib/policy/sample.py
@@ -1,3 +1,3 @@
 A = 1
-B = 2
+B = 20
 C = 3
"""
PROJECT = {
    "setup.py": "setup(name='lab', package_dir={'': 'src'}, install_requires=['ray==0.8.5', 'gym==0.21.0'],"
    "entry_points={'console_scripts': ['lab = lab:main']})",
    "src/lab/__init__.py": "import gym\ndef main(): print('lab', gym.VERSION)",
}


@pytest.fixture
def stack(index, tmp_path):
    index.add("gym==0.21.0", source="fails", files={"gym/__init__.py": "VERSION = 21"})
    index.add("cloudpickle==1.6")
    return tmp_path / "old ray"


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def test_the_project_is_installed_editable_and_stays_unchanged(rayvive, write_project, stack):
    root = write_project(PROJECT)
    before = sorted(root.rglob("*"))
    result = rayvive("stack", stack, "--project", root, "--json")
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["interpreter"] == str(stack / "bin" / "python")
    assert sorted(root.rglob("*")) == before
    (root / "src/lab/__init__.py").write_text(PROJECT["src/lab/__init__.py"].replace("'lab'", "'edited'"))
    assert output(stack / "bin" / "lab") == "edited 21"


def test_a_dry_run_prints_the_changes_and_makes_nothing(rayvive, write_project, stack):
    root = write_project({"requirements.txt": "ray==0.8.5\nnumpy==1.18.0\npywin32"})
    assert rayvive("stack", stack, "--project", root, "--dry-run").stdout.splitlines()[:4] == [
        "Ray 0.8.5, from requirements.txt.",
        "  Declared       Installed  Why",
        "  numpy==1.18.0  1.23.0     the stack needs numpy>=1.23",
        "  pywin32        left out   only for Windows",
    ]
    assert not stack.exists()


@pytest.mark.parametrize(
    "patch",
    [
        {"fix.diff": DIFF},
        {"fix/policy/sample.py": "B = 20", "fix/policy/__init__.py": "# a licence"},
        {"fix/ray/rllib/policy/sample.py": "B = 20"},
    ],
)
def test_patches_reach_rllib(rayvive, write_project, stack, patch):
    root = write_project({**PROJECT, **patch})
    result = rayvive("stack", stack, "--project", root, "--patch", next(root.glob("fix*")))
    assert result.exit_code == 0, result.output
    code = "from ray.rllib.policy import sample, EXPORTED; print(sample.B)"
    assert output(stack / "bin" / "python", "-c", code) == "20"


@pytest.mark.parametrize(
    ("files", "flags", "message"),
    [
        ({"fix": DIFF.replace("A = 1", "A = 0")}, ["--patch", "fix"], "does not apply to this release"),
        ({"fix": "prose"}, ["--patch", "fix"], "no unified diff"),
        ({"fix/mine.py": "A = 1"}, ["--patch", "fix"], "this Ray has no such file"),
        ({"a.py": "import sim"}, ["--with", "sim"], "sim: importing it gives OSError: no licence key"),
        ({"requirements.txt": "what is this"}, [], "line 1: 'what is this' is not a requirement"),
    ],
)
def test_a_failure_leaves_nothing(rayvive, index, write_project, stack, monkeypatch, files, flags, message):
    index.add("sim==1", files={"sim.py": "raise OSError('no licence key')"})
    monkeypatch.chdir(write_project({**PROJECT, **files}))
    result = rayvive("stack", stack, "--project", ".", *flags)
    assert result.exit_code in (2, 3)
    assert message in result.stderr
    assert not stack.exists() and not list(stack.parent.glob(".rayvive-*"))


@pytest.mark.parametrize("flags", [[], ["--release", "0.8.5", "--without", "tqdm"]])
def test_the_flags_of_a_project_need_one(rayvive, tmp_path, flags):
    result = rayvive("stack", tmp_path / "stack", *flags)
    assert result.exit_code == 2
    assert "--project" in result.stderr
