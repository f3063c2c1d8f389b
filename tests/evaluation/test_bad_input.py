"""Each way in which an evaluation can go wrong gives a message, and keeps what had finished."""

import json
import signal
import socket
import sys
import threading

import pytest
from evaluation.commands import CARTPOLE_AGENT, WORLDS, evaluate, evaluate_in_a_process, report_of, returns
from places import AGENTS


def refusal(*given, status=2, **more):
    result = evaluate(*given, **more)
    assert result.exit_code == status, result.output
    return result.stderr


def seed_of_episode(index):
    return report_of(":Corridor", "--episodes", index + 1)["episodes"][index]["seed"]


def test_spaces_that_differ_are_both_shown():
    message = refusal("MountainCar-v0")
    assert "environment: Box(" in message and "(2,)" in message and "(4,)" in message


def test_spaces_that_do_not_fit_the_weights_are_shown():
    message = refusal("Acrobot-v1", agent=AGENTS / "ray085_ppo_continuous_filter" / "agent")
    assert "The spaces of Acrobot-v1 are" in message and "Discrete(3)" in message


def test_an_environment_that_raises_is_named_with_episode_and_seed(tmp_path):
    seed = seed_of_episode(2)
    message = refusal(":Corridor", "-o", tmp_path / "report.json", bad_seed=seed)
    assert f"Episode 2 (seed {seed})" in message and "ZeroDivisionError: the floor gave way" in message
    assert f"{WORLDS}, line" in message
    report = json.loads((tmp_path / "report.json").read_text())
    assert returns(report) == [5, 5] and not report["complete"]


def test_an_environment_that_exits_is_a_failure():
    assert "called sys.exit()" in refusal(":Corridor", bad_seed=seed_of_episode(1), fault="exit")
    result = evaluate_in_a_process(":Corridor", bad_seed=seed_of_episode(1), fault="hard exit")
    assert result.returncode == 2 and "os._exit(0)" in result.stderr


def test_an_episode_that_never_ends_is_not_reported_as_one_that_did(monkeypatch):
    monkeypatch.setattr("rayvive.evaluation.play.ENDLESS_STEPS", 3)
    assert "has not ended after 3 steps. Pass --max-steps" in refusal(":Corridor")


@pytest.mark.parametrize("env", [":Corridor", ":Crowd"])
def test_a_misspelt_agent_is_refused(env):
    assert "names the agents ['lft']" in refusal(env, "--policy", "lft=default_policy", "--episodes", 1)


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_an_interrupted_evaluation_keeps_its_finished_episodes(signal_name, tmp_path):
    target = tmp_path / "report.json"
    result = evaluate_in_a_process(":Corridor", "-o", target, bad_seed=seed_of_episode(3), fault=signal_name)
    report = json.loads(target.read_text())
    assert not report["complete"] and "Traceback" not in result.stderr
    if signal_name == "SIGKILL":
        assert 1 <= len(report["episodes"]) <= 3
    else:
        assert result.returncode == 128 + getattr(signal, signal_name)
        assert returns(report) == [5] * 3 and "3 of 20 episodes" in result.stdout


@pytest.mark.parametrize(
    ("env", "flags", "settings", "status", "message"),
    [
        ("Absent-v0", [], {}, 2, "'Absent-v0' is unknown"),
        ("absent_package:make", [], {}, 3, "cannot be imported"),
        ("absent.py:make", [], {}, 2, "absent.py: cannot be read"),
        (str(WORLDS), [], {}, 2, "say what in it makes the environment"),
        (":absent", [], {}, 2, "absent"),
        (":no_environment", [], {}, 2, "not an environment"),
        (":Corridor", [], {"colour": 1}, 2, "unexpected keyword argument 'colour'"),
        (":Corridor", [], {"reward": "nan"}, 2, "gave the reward nan"),
        (":Corridor", ["--env-config", "[1]"], {}, 2, "give a JSON object"),
        (":Corridor", ["--episodes", 0], {}, 2, "--episodes"),
        (":Corridor", ["--policy", "absent"], {}, 2, "default_policy"),
        (":Corridor", ["--policy", "a", "--policy", "b"], {}, 2, "AGENT=POLICY"),
        (":Corridor", ["--plot", "returns.txt"], {}, 2, "must end in .png"),
        (":Corridor", ["--address", "nonsense"], {}, 2, "is not HOST:PORT"),
    ],
)
def test_bad_arguments(env, flags, settings, status, message):
    assert message in refusal(env, *flags, status=status, **settings)


def test_only_an_earlier_report_is_written_over(tmp_path):
    notes = tmp_path / "notes.json"
    notes.write_text("mine")
    assert "is no earlier output" in refusal(":Corridor", "-o", notes)
    assert "is a folder" in refusal(":Corridor", "-o", CARTPOLE_AGENT)
    assert "cannot be written" in refusal(":Corridor", "-o", notes / "below.json")
    assert notes.read_text() == "mine"
    for _ in range(2):
        assert evaluate(":Corridor", "-o", tmp_path / "report.json").exit_code == 0


def test_a_plot_names_its_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "rayvive[plot]" in refusal(":Corridor", "--plot", tmp_path / "returns.png", status=3)


@pytest.mark.parametrize("server_is", ["closed", "silent", "something else"])
def test_an_address_where_no_cluster_answers(server_is):
    def answer():
        with server.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if server_is != "closed":
            server.listen()
        if server_is == "something else":
            threading.Thread(target=answer, daemon=True).start()
        address = "{}:{}".format(*server.getsockname())
        assert f"No Ray cluster answers at {address}" in refusal(":Corridor", "--address", address)
