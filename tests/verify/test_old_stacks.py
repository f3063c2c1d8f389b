"""Finding and starting the old stack, and the parts of `legacy/` that need no Ray."""

import importlib
import os
import pickle
import select
import subprocess
import sys
import textwrap
from unittest import mock

import numpy as np
import pytest
from places import AGENTS, ROOT

from rayvive.errors import MissingDependency, RayviveError
from rayvive.real_ray.verify.record import record
from rayvive.real_ray.verify.recorders import Image, find_stack, work_folder

AGENT = AGENTS / "ray085_ppo_default" / "agent"

pytestmark = pytest.mark.filterwarnings("ignore::rayvive.errors.RayviveWarning")


def program(path, script):
    path.write_text("#!/bin/sh\n" + textwrap.dedent(script))
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def legacy(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "legacy")
    return lambda name: importlib.import_module(f"rayvive_recorder.{name}")


@pytest.mark.parametrize(
    ("docker", "remedy"),
    [
        (None, "not installed"),
        ("echo stopped >&2; exit 1", r"does not answer \(stopped\)"),
        ('[ "$1" = version ] && echo amd64', "--target legacy --build-arg LEGACY_RAY=published --tag"),
        ('[ "$1" = version ] && echo arm64', "LEGACY_RAY=portable --tag rayvive:legacy-arm64"),
    ],
)
def test_without_the_image_the_error_says_how_to_get_it(tmp_path, monkeypatch, docker, remedy):
    if docker:
        program(tmp_path / "docker", docker)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MissingDependency, match=remedy):
        find_stack()


def test_an_interpreter_must_exist_and_be_the_only_stack(tmp_path):
    with pytest.raises(MissingDependency, match="no such program"):
        find_stack(python=str(tmp_path / "python"))
    with pytest.raises(RayviveError, match="only one of"):
        find_stack(python=sys.executable, image="mine")
    with pytest.raises(RayviveError, match="no stack is there"):
        find_stack(stack=str(tmp_path))


@pytest.mark.parametrize(
    ("source", "error", "cause"),
    [
        ("__version__ = '1.1.0'", RayviveError, "It has Ray 1.1.0, but the agent was saved by 0.8.5"),
        ("import absent_dependency", MissingDependency, "It cannot import Ray"),
    ],
)
def test_another_ray_is_refused(tmp_path, monkeypatch, source, error, cause):
    (tmp_path / "ray.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(error, match=cause):
        record(AGENT, tmp_path / "case", find_stack(python=sys.executable), release="0.8.5")


def test_a_stack_that_dies_shows_its_last_words(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    python = program(tmp_path / "python", "echo Illegal instruction; exit 132")
    with pytest.raises(RayviveError, match=r"status 132, and gave no result\.\nIllegal instruction"):
        record(AGENT, tmp_path / "case", find_stack(python=python))
    assert not (tmp_path / "case").exists()


def test_the_old_stack_calls_no_function_that_a_pickle_names(legacy, tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    unpickling = legacy("unpickling")
    with unpickling.guarded():
        state = pickle.loads(pickle.dumps({"weights": np.arange(3.0), "callbacks": [MakesAFile()]}))
    assert state["weights"].tolist() == [0, 1, 2] and unpickling.holds_inert(state["callbacks"])
    assert not (tmp_path / "made").exists()


def test_an_error_in_a_model_file_is_given_with_its_line(legacy, tmp_path):
    model_file = tmp_path / "mine.py"
    with pytest.raises(np.exceptions.AxisError) as caught:
        exec(compile("import numpy\nnumpy.zeros(2).sum(3)", model_file, "exec"))
    assert str(legacy("failures").describe(caught.value, tmp_path)).startswith("AxisError in mine.py, line 2")


def test_an_image_s_work_folder_is_one_that_colima_shares(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "darwin")
    with work_folder(Image("tag", "0:0")) as folder:
        assert folder.is_relative_to(tmp_path)
    assert not folder.exists()


@pytest.mark.parametrize(("version", "hidden"), [("2.13.0", [([], "GPU")]), ("1.15.5", [])])
def test_tensorflow_computes_on_the_cpu_and_must_be_the_agent_s(legacy, monkeypatch, version, hidden):
    tf = mock.Mock(__version__=version)
    monkeypatch.setitem(sys.modules, "tensorflow", tf)
    legacy("release").set_up_tensorflow(int(version[0]))
    assert [call.args for call in tf.config.experimental.set_visible_devices.call_args_list] == hidden
    with pytest.raises(legacy("failures").Refusal, match=f"It has TensorFlow {version}"):
        legacy("release").set_up_tensorflow(3 - int(version[0]))


def test_stopping_a_recording_ends_the_old_stack_and_leaves_nothing(tmp_path):
    alive, scratch = tmp_path / "alive", tmp_path / "scratch"
    os.mkfifo(alive)
    scratch.mkdir()
    python = program(tmp_path / "python", f"sleep 60 >{alive} & wait")
    command = [sys.executable, "-m", "rayvive", "record", AGENT, "--python", python, "-o", scratch / "case"]
    recording = subprocess.Popen(command, env={**os.environ, "TMPDIR": str(scratch)})
    with alive.open() as held_by_the_stack:
        recording.terminate()
        assert recording.wait(timeout=30) == 143
        assert select.select([held_by_the_stack], [], [], 30)[0]
    assert not os.listdir(scratch)
