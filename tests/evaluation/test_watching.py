"""`rayvive.evaluate`, the config's own environment, workers, videos and the window."""

import json
import os
import shutil
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from evaluation.commands import CARTPOLE_AGENT, WORLDS, evaluate, evaluate_in_a_process, report_of
from evaluation.test_bad_input import seed_of_episode
from places import AGENTS
from test_commands import run

import rayvive


def test_one_call_takes_an_agent_and_an_environment_in_any_form():
    agent, flags = rayvive.load(CARTPOLE_AGENT), {"episodes": 3, "explore": True, "seed": 4}
    expected = report_of("CartPole-v0", "--episodes", 3, "--explore", "--seed", 4)["episodes"]
    env = gymnasium.make("CartPole-v1", max_episode_steps=200)
    for given in [
        (CARTPOLE_AGENT,),
        (agent,),
        (agent, "CartPole-v0"),
        (agent.policy(), env),
        (agent, lambda: env),
    ]:
        assert json.loads(rayvive.evaluate(*given, **flags).to_json())["episodes"] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 0}, "episodes is 0"),
        ({"seed": 1.5}, "seed is 1.5"),
        ({"release": "0.8.5"}, "no effect"),
        ({"workers": 2, "render": True}, "Choose one"),
        ({"workers": 2, "env": gymnasium.make("CartPole-v1")}, "make their own"),
        ({"output": "a.gif", "gif": "a.gif"}, "same name"),
    ],
)
def test_bad_arguments(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rayvive.RayviveError, match=message):
        rayvive.evaluate(rayvive.load(CARTPOLE_AGENT), **options)


def test_a_converted_agent_remembers_its_environment(tmp_path):
    rayvive.load(CARTPOLE_AGENT).save(tmp_path / "converted")
    assert "CartPole-v0: 2 episodes" in run("evaluate", tmp_path / "converted", "--episodes", 2).stdout


def test_a_config_never_makes_us_import_its_environment(tmp_path):
    assert "'arm', which is no standard id" in run("evaluate", AGENTS / "ray085_ppo_continuous_filter").stderr
    result = run("evaluate", CARTPOLE_AGENT, "--config", '{"env": "this:CartPole-v1"}')
    assert result.exit_code == 2 and "Pass --env" in result.stderr and "this" not in sys.modules


def test_workers_give_the_same_report():
    flags = ("--episodes", 9, "--explore")
    assert report_of("CartPole-v1", *flags, "--workers", 3) == report_of("CartPole-v1", *flags)


@pytest.mark.parametrize(("fault", "message"), [("SIGKILL", "A worker ended"), (None, "the floor gave way")])
def test_a_worker_that_fails_ends_the_others(fault, message):
    settings = {"bad_seed": seed_of_episode(2), **({"fault": fault} if fault else {})}
    # It returns only once every process that holds its output has ended.
    result = evaluate_in_a_process(":Corridor", "--workers", 2, **settings)
    assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr


def test_workers_close_their_environments(tmp_path):
    result = evaluate_in_a_process(
        ":Simulator", "--workers", 2, folder=str(tmp_path), bad_seed=seed_of_episode(1)
    )
    assert result.returncode == 2 and "the floor gave way" in result.stderr
    assert not list(tmp_path.iterdir())


DRAWS_ON_IMPORT = """
import numpy as np
def make():
    import reseeds, worlds
    return worlds.Corridor(reward=np.random.rand())
"""


def test_an_import_that_reseeds_does_not_reach_a_worker_s_first_episode(tmp_path, monkeypatch):
    (tmp_path / "late.py").write_text(DRAWS_ON_IMPORT)
    (tmp_path / "reseeds.py").write_text("import numpy; numpy.random.seed(0)")
    monkeypatch.setenv("PYTHONPATH", str(WORLDS.parent))
    result = evaluate_in_a_process(f"{tmp_path}/late.py:make", "--episodes", 2, "--workers", 2, "--json")
    for episode in json.loads(result.stdout)["episodes"]:
        assert episode["return"] == pytest.approx(5 * np.random.RandomState(episode["seed"]).rand())


@pytest.mark.needs("av", "pygame")
def test_a_video_shows_what_the_environment_drew(tmp_path):
    import av

    report = rayvive.evaluate(CARTPOLE_AGENT, episodes=1, video=tmp_path / "a.mp4", explore=True)
    env = gymnasium.make("CartPole-v1", render_mode="rgb_array")
    env.reset(seed=report.episodes[0].seed)
    with av.open(tmp_path / "a.mp4") as video:
        assert video.streams.video[0].average_rate == 50
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode()]
    assert len(frames) == report.episodes[0].steps + 1
    assert np.abs(frames[0].astype(int) - env.render()).mean() < 2


@pytest.mark.parametrize("flags", [["--gif", "a.gif"], ["--video", "a.mp4"], ["--render"]], ids=str)
def test_one_error_names_the_extra(flags, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("PIL", "av", "pygame"):
        monkeypatch.setitem(sys.modules, name, None)
    result = evaluate("CartPole-v1", *flags)
    assert result.exit_code == 3 and "rayvive[plot]" in result.stderr


def without_a_display():
    return {name: text for name, text in os.environ.items() if "DISPLAY" not in name and "SDL" not in name}


@pytest.mark.needs("pygame")
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is always a display")
def test_with_no_display_render_says_so():
    command = [sys.executable, "-m", "rayvive", "evaluate", CARTPOLE_AGENT, "--render"]
    done = subprocess.run(command, env=without_a_display(), capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (3, 1) and "needs a display" in done.stderr


WATCHING = """
import sys, pygame, rayvive
flip, colours = pygame.display.flip, set()
def look():
    colours.add(tuple(pygame.display.get_surface().get_at((300, 290)))[:3])
    flip()
pygame.display.flip = look
report = rayvive.evaluate(sys.argv[1], episodes=2, max_steps=5, render=True)
print(len(report.episodes), *colours)
"""


@pytest.mark.needs("pygame")
@pytest.mark.needs_tool("xvfb-run")
def test_the_window_shows_the_cart():
    command = [shutil.which("xvfb-run"), "-a", sys.executable, "-c", WATCHING, CARTPOLE_AGENT]
    done = subprocess.run(command, env=without_a_display(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].startswith("2 (") and "(255, 255, 255)" not in done.stdout
