import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner
from places import AGENTS
from serving.servers import as_json, call, started

import rayvive
from rayvive.cli.main import cli
from rayvive.real_ray.verify.case import read_case
from rayvive.real_ray.verify.replay import load_case_agent

pytestmark = [pytest.mark.needs("orjson", "starlette", "uvicorn"), pytest.mark.xdist_group("serve")]

CARTPOLE = AGENTS / "ray085_ppo_default" / "agent"
CASE = read_case(AGENTS / "ray084_ppo_lstm_prev_action_reward")
(RECORDING,) = CASE.recordings.values()
FIRST = {"obs": RECORDING.obs(0), "state": None}


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    load_case_agent(CASE).save(folder := tmp_path_factory.mktemp("agent"))
    with started(folder) as (_, port):
        yield port


def answer(port, request, path="/act"):
    status, text = call(port, path, request)
    assert status == 200, text
    return json.loads(text)


def test_clients_at_once_each_get_the_recorded_episode(port):
    def play(_):
        state, replies = None, []
        for t in range(RECORDING.steps):
            earlier = {"prev_action": RECORDING.prev_action(t), "reward": RECORDING.prev_reward(t)}
            replies.append(answer(port, {"obs": RECORDING.obs(t), "state": state, **earlier}))
            state = replies[-1]["state"]
        return replies

    with ThreadPoolExecutor(32) as pool:
        for replies in pool.map(play, range(32)):
            for name in ("action", "logits", "value"):
                np.testing.assert_allclose([r[name] for r in replies], RECORDING.arrays[name], 1e-4, 1e-4)


def test_a_batch_may_mix_new_and_running_episodes(port):
    request = {
        "obs": [RECORDING.obs(1), RECORDING.obs(0)],
        "state": [answer(port, FIRST)["state"], None],
        "prev_action": [RECORDING.prev_action(1), None],
        "reward": [RECORDING.prev_reward(1), None],
    }
    logits = answer(port, request, "/act/batch")["logits"]
    np.testing.assert_allclose(logits, RECORDING.arrays["logits"][[1, 0]], 1e-4, 1e-4)


def test_a_seed_samples_and_repeats(port):
    first, second = ([answer(port, {**FIRST, "seed": n})["action"] for n in range(30)] for _ in range(2))
    assert first == second and len(set(first)) > 1


@pytest.mark.parametrize(("left_out", "cause"), [("prev_action", "raw_action"), ("reward", "`reward`")])
def test_nothing_is_made_up_in_mid_episode(port, left_out, cause):
    request = {**FIRST, "state": answer(port, FIRST)["state"], "prev_action": 0, "reward": 0}
    del request[left_out]
    status, text = call(port, "/act", request)
    assert status == 422 and cause in text


SIZE = len(RECORDING.obs(0))
BAD = {
    "not JSON": ("/act", "{obs: 1}", 400, "not valid JSON"),
    "not text": ("/act", b"\xff\xfe", 400, "not valid JSON"),
    "NaN": ("/act", {**FIRST, "obs": [float("nan")] * SIZE}, 400, "NaN"),
    "null": ("/act", {**FIRST, "obs": [None] * SIZE}, 422, "numbers"),
    "overflow": ("/act", {**FIRST, "obs": [1e300] * SIZE}, 422, "NaN"),
    "wrong shape": ("/act", {**FIRST, "obs": [0] * (SIZE + 1)}, 422, "shape"),
    "deep": ("/act", '{"state": null, "obs": ' + "[" * 1000 + "]" * 1000 + "}", 422, "error"),
    "no object": ("/act", [1], 422, "`obs`"),
    "no state": ("/act", {"obs": FIRST["obs"]}, 422, "needs `state`"),
    "wrong state": ("/act", {**FIRST, "state": [[0], [0]], "prev_action": 0, "reward": 0}, 422, "state"),
    "misspelt": ("/act", {**FIRST, "prev_reward": 1}, 422, "no field 'prev_reward'"),
    "other policy": ("/act", {**FIRST, "policy": "left"}, 422, "no policy 'left'"),
    "explore as text": ("/act", {**FIRST, "explore": "false"}, 422, "true or false"),
    "negative seed": ("/act", {**FIRST, "seed": -1}, 422, "`seed`"),
    "uneven batch": ("/act/batch", {"obs": [FIRST["obs"]] * 2, "state": [None]}, 422, "each of 2"),
    "long batch": ("/act/batch", {"obs": [0] * 4097, "state": None}, 422, "1 to 4096"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_request_is_refused_with_its_cause(port, name):
    path, body, status, cause = BAD[name]
    found, text = call(port, path, body)
    assert found == status and cause in text, text


def test_a_body_past_the_limit_is_refused_before_it_is_sent(port):
    status, text = call(port, "/act", b"", **{"Content-Length": str(2**30)})
    assert status == 413 and "16 MiB" in text


def test_the_pages_give_the_spaces(port):
    assert call(port, "/health") == (200, '{"status":"ok"}')
    document = json.loads(call(port, "/openapi.json")[1])
    (request,) = document["paths"]["/act"]["post"]["requestBody"]["content"]["application/json"]["schema"][
        "anyOf"
    ]
    assert request["properties"]["obs"]["minItems"] == SIZE
    assert str(RECORDING.action_space) in call(port, "/docs")[1]


def test_a_policy_id_stays_text_on_the_page():
    from rayvive.serving.openapi import openapi_document, page

    agent = rayvive.Agent({"<script>": rayvive.load(CARTPOLE).policy()})
    assert "<script>" not in page(agent, openapi_document(agent, has_token=False))


def test_a_web_page_cannot_reach_it_under_another_name(port):
    assert call(port, "/act", FIRST, Host="example.org")[0] == 400
    assert call(port, "/act", FIRST, Host=f"localhost:{port}")[0] == 200


@pytest.mark.needs("schemathesis")
def test_no_generated_request_gives_a_server_error(port, tmp_path):
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    options = [
        "--checks",
        checks,
        "--seed=0",
        "--max-examples=20",
        "--phases=fuzzing",
        "--suppress-health-check=all",
    ]
    url = f"http://127.0.0.1:{port}/openapi.json"
    done = subprocess.run([*command, url, *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_token_guards_all_but_the_health_check():
    with started(CARTPOLE, env={**os.environ, "RAYVIVE_TOKEN": "made-up"}) as (_, port):
        request = {"obs": [0, 0, 0, 0]}
        assert call(port, "/act", request, Authorization="Bearer made-up", Host="example.org")[0] == 200
        assert call(port, "/act", request, Authorization="Bearer other")[0] == 401
        assert [call(port, path)[0] for path in ("/docs", "/openapi.json", "/health")] == [401, 401, 200]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--host", "0.0.0.0"], "RAYVIVE_TOKEN"),
        (["--host", "0.0.0.0", "--token", ""], "empty"),
        (["--token", "made-up", "--no-token"], "contradicts"),
    ],
)
def test_it_is_never_open_by_mistake(arguments, cause):
    result = CliRunner().invoke(cli, ["serve", str(CARTPOLE), *arguments])
    assert result.exit_code == 2 and cause in result.stderr


def test_a_port_that_is_taken_is_named(port):
    result = CliRunner().invoke(cli, ["serve", str(CARTPOLE), "--port", str(port)])
    assert result.exit_code == 2 and f"port {port}" in result.stderr


def test_sigterm_finishes_the_request_under_way():
    body = as_json({"obs": [0, 0, 0, 0]}).encode()
    head = b"POST /act HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
    with started(CARTPOLE) as (process, port), socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(head % len(body))
        assert b"100 Continue" in client.recv(100)
        process.send_signal(signal.SIGTERM)
        time.sleep(0.5)
        client.sendall(body)
        assert b'"action"' in client.makefile("rb").read()
        assert process.wait() == 143
