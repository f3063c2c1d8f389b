"""The outputs of `rayvive rollout` appear whole, and keep what was played however it ends."""

import json
import pickle
import shelve
import signal
from pathlib import Path

import pytest
from compat.running import python
from evaluation.commands import CARTPOLE_AGENT

ENV = f"{Path(__file__).with_name('old_stack') / 'old_world.py'}:Counter"


def rollout(*flags, env=ENV, **settings):
    config = json.dumps({"env_config": settings})
    return python(
        "-m", "rayvive", "rollout", CARTPOLE_AGENT, "--env", env, "--no-render", "--config", config, *flags
    )


def episodes_in(path, is_shelf):
    if not is_shelf:
        return pickle.loads(path.read_bytes())
    with shelve.open(path, "r") as shelf:
        return [shelf[str(index)] for index in range(shelf["num_episodes"])]


@pytest.mark.parametrize(
    ("is_shelf", "fault", "status"),
    [
        (False, "SIGINT", 128 + signal.SIGINT),
        (True, "SIGTERM", 128 + signal.SIGTERM),
        (False, "exit", 2),
        (True, "raise", 2),
        (False, "unpicklable", 2),
    ],
)
def test_a_failure_keeps_the_finished_episodes_and_closes_the_environment(is_shelf, fault, status, tmp_path):
    flags = ["--out", tmp_path / "steps", "--track-progress", "--save-info", *["--use-shelve"] * is_shelf]
    done = rollout(*flags, fault=fault, bad_episode=3)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    assert done.stdout.splitlines()[-1] == "closed"
    episodes = episodes_in(tmp_path / "steps", is_shelf)
    assert [[(step[0][0], step[2][0]) for step in steps] for steps in episodes] == [[(0, 1), (1, 2)]] * 2
    assert {path.stem for path in tmp_path.iterdir()} == {"steps"}


@pytest.mark.parametrize("is_shelf", [False, True])
def test_an_earlier_output_outlives_a_run_that_finishes_nothing_or_is_killed(is_shelf, tmp_path):
    flags = ["--out", tmp_path / "steps", "--episodes", 3, *["--use-shelve"] * is_shelf]
    assert rollout(*flags).returncode == 0
    assert rollout(*flags, fault="raise", bad_episode=1).returncode == 2
    assert rollout(*flags, fault="SIGKILL", bad_episode=2).returncode == -signal.SIGKILL
    assert len(episodes_in(tmp_path / "steps", is_shelf)) == 3


@pytest.mark.needs("av")
def test_videos_of_the_finished_episodes_replace_the_earlier_ones(tmp_path):
    import av

    assert rollout("--video-dir", tmp_path, "--episodes", 3).returncode == 0
    assert rollout("--video-dir", tmp_path, fault="SIGTERM", bad_episode=2).returncode == 128 + signal.SIGTERM
    (path,) = tmp_path.iterdir()
    with av.open(path) as video:
        assert len(list(video.decode())) == 2
    (tmp_path / "mine.mp4").write_text("mine")
    assert "no earlier output" in rollout("--video-dir", tmp_path).stderr


def test_a_misspelt_setting_is_refused():
    done = rollout("--config", '{"model": {"fcnet_activaton": "relu"}}')
    assert done.returncode == 2 and "fcnet_activation" in done.stderr


def test_a_file_to_import_may_have_the_name_of_another_module(tmp_path):
    (tmp_path / "json.py").write_text("raise ValueError('it ran')")
    done = rollout("--import", tmp_path / "json.py")
    assert done.returncode == 2 and "it ran" in done.stderr and "Traceback" not in done.stderr


def test_two_outputs_of_one_name_are_refused_before_anything_is_played(tmp_path):
    done = rollout("--out", tmp_path / "out", "--video-dir", tmp_path / "out")
    assert "same name" in done.stderr and not done.stdout
