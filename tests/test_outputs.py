"""No command harms a file, leaves one behind, or ends in a traceback."""

import os
import signal
import stat
import subprocess
import sys

import pytest
from places import AGENTS
from test_commands import run

from rayvive import RayviveError
from rayvive.outputs import anything, signed, staged, write_whole

AGENT = AGENTS / "ray085_ppo_default" / "agent"
EVALUATE = ["evaluate", AGENT, "--episodes", 1, "--max-steps", 3]
PICTURES = pytest.mark.needs("matplotlib", "av", "pygame")
WRITERS = pytest.mark.parametrize(
    ("command", "name"),
    [
        (["convert", AGENT, "-o"], "converted"),
        (["export", AGENT, "-o"], "agent.onnx"),
        ([*EVALUATE, "-o"], "report.json"),
        *(pytest.param([*EVALUATE, "--plot"], f"a.{end}", marks=PICTURES) for end in ("png", "svg", "pdf")),
        pytest.param([*EVALUATE, "--gif"], "a.gif", marks=PICTURES),
        pytest.param([*EVALUATE, "--video"], "a.mp4", marks=PICTURES),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@WRITERS
def test_an_earlier_output_is_replaced_and_hands_on_its_permissions(command, name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert run(*command, f"~/{name}").exit_code == 0
    (tmp_path / name).chmod(0o700)
    assert run(*command, tmp_path / name).exit_code == 0
    assert not list(tmp_path.glob(".rayvive*")) and stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o700


@WRITERS
@pytest.mark.parametrize("there", ["file", "link", "folder", "pipe"])
def test_nothing_else_is_replaced(command, name, there, tmp_path):
    target, mine = tmp_path / name, tmp_path / "mine"
    mine.write_text("mine")
    if there == "folder":
        target.mkdir()
        mine.rename(target / "mine")
    else:
        {"file": mine.rename, "link": lambda path: path.symlink_to(mine), "pipe": os.mkfifo}[there](target)
    before, result = tree(tmp_path), run(*command, target)
    assert (result.exit_code, tree(tmp_path)) == (2, before) and name in result.stderr


@WRITERS
@pytest.mark.parametrize("place", ["x" * 300 + "/", "/dev/null/", "loop/"])
def test_a_place_that_cannot_be_written_is_one_line(command, name, place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.symlink("loop", "loop")
    result = run(*command, place + name)
    assert result.exit_code == 2 and result.stderr.count("\n") == 1 and os.listdir() == ["loop"]


def test_an_export_does_not_replace_a_converted_agent_s_graph_nor_pass_for_one(tmp_path):
    run("convert", AGENT, "-o", tmp_path / "converted")
    (tmp_path / "link.onnx").symlink_to(tmp_path / "converted" / "policy_0.onnx")
    assert run("export", tmp_path / "converted", "-o", tmp_path / "link.onnx").exit_code == 2
    assert run("export", AGENT, "-o", tmp_path / "converted" / "policy_1.onnx").exit_code == 0
    assert "policy_1.onnx" in run("convert", AGENT, "-o", tmp_path / "converted").stderr
    assert run("inspect", tmp_path / "converted" / "policy_1.onnx").exit_code == 2


def test_an_input_is_spared_by_whatever_path(tmp_path):
    (tmp_path / "case").mkdir()
    (given := tmp_path / "case" / "input").write_text("mine")
    (tmp_path / "link").symlink_to("case")
    for target in (tmp_path / "link" / "input", tmp_path / "link" / ".." / "case"):
        with pytest.raises(RayviveError, match="destroy the input"), staged(target, anything, [given]):
            pass


def test_what_is_saved_meanwhile_is_kept(tmp_path):
    (tmp_path / "earlier").write_text("ours")
    with staged(tmp_path, signed(b"ours"), is_folder=True) as new:
        new.mkdir()
        (new / "later").write_text("ours")
        (tmp_path / "notes").write_text("mine")
    assert sorted(os.listdir(tmp_path)) == ["later", "notes"]
    with (
        pytest.raises(RayviveError, match="no earlier output"),
        staged(tmp_path / "a", signed(b"ours")) as new,
    ):
        new.write_text("ours")
        write_whole(tmp_path / "a", "mine")
    assert (tmp_path / "a").read_text() == "mine"


SIGNALLED = """
import os, sys
from rayvive.cli.main import main
from rayvive.runtime import converted
number = int(sys.argv.pop())
converted.read_manifest = lambda folder: os.kill(os.getpid(), number) or os.kill(os.getpid(), number)
main()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing_behind(number, tmp_path):
    command = [
        sys.executable,
        "-c",
        SIGNALLED,
        "convert",
        AGENT,
        "-o",
        tmp_path / "a" / "b",
        str(int(number)),
    ]
    done = subprocess.run(
        command, capture_output=True, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    )
    assert (done.returncode, done.stderr, os.listdir(tmp_path)) == (128 + number, b"", [])


@pytest.mark.parametrize("arguments", [["--help"], ["export", "--help"], ["inspect", AGENT]], ids=str)
def test_standard_output_that_is_full_or_closed(arguments):
    command, (reading, writing) = [sys.executable, "-m", "rayvive", *arguments], os.pipe()
    os.close(reading)
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")
    if sys.platform == "linux":
        with open("/dev/full", "w") as full:
            done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
        assert done.returncode == 2 and done.stderr.count("\n") == 1 and "No space left" in done.stderr
