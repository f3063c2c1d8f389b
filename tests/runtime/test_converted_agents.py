import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from cases import load_case
from click.testing import CliRunner
from places import AGENTS
from small_policies import policy_with_chosen_logits

import rayvive
from rayvive import MissingInformation, RayviveError, RayviveWarning
from rayvive.cli.main import cli
from rayvive.graph.builder import GraphBuilder, int64s
from rayvive.graph.onnx_io import to_onnx
from rayvive.real_ray.verify import replay_case
from rayvive.runtime import converted as reading
from rayvive.runtime import converted as writing
from rayvive.runtime import manifest
from rayvive.spaces import Discrete

CASE = AGENTS / "ray084_ppo_lstm_prev_action_reward"


@pytest.fixture
def agent():
    return load_case(CASE)[1]


@pytest.fixture
def folder(agent, tmp_path):
    agent.save(tmp_path / "converted")
    return tmp_path / "converted"


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def matches(path):
    return replay_case(load_case(CASE)[0], rayvive.load(path))["default_policy"].matches


def forge(folder, graph=None, **changes):
    """Change the policy, and make the checksums agree, as the author of a hostile file would."""
    content = json.loads((folder / "manifest.json").read_text())
    entry = content["policies"]["default_policy"]
    if graph is not None:
        (folder / entry["file"]).write_bytes(graph)
        entry.update(bytes=len(graph), sha256=manifest.sha256(graph))
    entry.update(changes)
    (folder / "manifest.json").write_text(
        manifest.manifest_text({"policies": content["policies"], "policy_ids": ["default_policy"]})
    )


def test_the_weights_keep_the_checkpoint_s_names(folder):
    model = onnx.load(folder / "policy_0.onnx")
    onnx.checker.check_model(model, full_check=True)
    names = json.loads((folder / "manifest.json").read_text())["policies"]["default_policy"]["weights"]
    assert set(names) <= {array.name for array in model.graph.initializer}
    assert all(name.startswith("default_policy/") for name in names)


def test_it_opens_by_any_of_its_paths_and_from_an_archive(folder, tmp_path):
    assert matches(folder / "manifest.json")
    assert matches(tmp_path)
    assert matches(shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "converted"))


def test_it_survives_windows_line_ends_and_a_byte_order_mark(folder):
    path = folder / "manifest.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert matches(folder)


def test_hints_for_a_converted_agent_are_reported_as_unused(folder):
    with pytest.warns(RayviveWarning, match="no effect: action_space"):
        rayvive.load(folder, action_space="Discrete(9)")


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("policy_0.onnx", lambda data: data[:-1], "cut short"),
        ("policy_0.onnx", lambda data: b"", "cut short"),
        ("policy_0.onnx", lambda data: data[:9000] + bytes([data[9000] ^ 1]) + data[9001:], "altered"),
        ("policy_0.onnx", lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("policy_0.onnx", None, "missing"),
        ("manifest.json", None, "missing"),
        ("manifest.json", lambda data: data[:300], "cut short"),
        ("manifest.json", lambda data: b"[" * 100_000, "not JSON"),
        ("manifest.json", lambda data: b"[]", "not the manifest"),
        ("manifest.json", lambda data: data.replace(b'"epsilon": 0.0', b'"epsilon": 0.5'), "altered"),
        ("manifest.json", lambda data: data.replace(b'version": 3', b'version": 4'), "newer"),
    ],
)
def test_damage_is_named(folder, name, spoil, message):
    data = (folder / name).read_bytes()
    (folder / name).unlink()
    if spoil:
        (folder / name).write_bytes(spoil(data))
    with pytest.raises(RayviveError, match=f"{name}.*{message}"):
        rayvive.load(folder)


@pytest.mark.parametrize("route", ["relative", "absolute", "link"])
def test_it_cannot_name_a_file_outside_its_folder(folder, tmp_path, route):
    outside = (folder / "policy_0.onnx").rename(tmp_path / "outside.onnx")
    (folder / "link.onnx").symlink_to(outside)
    forge(folder, file={"relative": "../outside.onnx", "absolute": str(outside), "link": "link.onnx"}[route])
    with pytest.raises(RayviveError, match="outside the agent's folder"):
        rayvive.load(folder)


def test_its_graph_cannot_read_another_file(folder):
    model = onnx.load(folder / "policy_0.onnx")
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../secret")
    forge(folder, model.SerializeToString())
    with pytest.raises(RayviveError, match="kept in another file"):
        rayvive.load(folder)


@pytest.mark.parametrize(
    "change",
    [
        {"observation_space": {"type": "Discrete", "n": 10**15}},
        {"observation_space": {"type": "Discrete", "n": 999}},
        {"action_space": None},
        {"filter": {"mean": [0], "divisor": [1], "clip": None}},
        {"initial_state": [0]},
        {"weights": ["absent"]},
        {"file": 7},
    ],
    ids=str,
)
def test_a_manifest_that_does_not_fit_its_graph_is_refused(folder, change):
    forge(folder, **change)
    with pytest.raises(RayviveError, match="converted"):
        rayvive.load(folder)


def test_a_graph_of_another_size_than_the_manifest_says_is_refused_unread(folder, monkeypatch):
    os.truncate(folder / "policy_0.onnx", 2**30)
    monkeypatch.setattr(reading, "sha256", None)
    with pytest.raises(RayviveError, match="1,073,741,824 bytes, where at most"):
        rayvive.load(folder)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda graph: graph.node[0].input.__setitem__(0, "logits"),
        lambda graph: graph.node[0].ClearField("output"),
        lambda graph: graph.node[1].output.__setitem__(0, graph.node[0].output[0]),
        lambda graph: setattr(graph.node[0], "op_type", "Absent"),
        lambda graph: next(n for n in graph.node if n.op_type == "Gemm").ClearField("input"),
        lambda graph: next(n for n in graph.node if "logits" in n.output).input.__setitem__(0, "obs"),
        lambda graph: graph.node.pop(),
    ],
)
def test_a_malformed_graph_is_refused_at_load(folder, spoil):
    model = onnx.load(folder / "policy_0.onnx")
    spoil(model.graph)
    forge(folder, model.SerializeToString())
    with pytest.raises(RayviveError, match=r"policy_0\.onnx"):
        rayvive.load(folder)


def greedy_for_memory(tmp_path, size_from):
    policy = policy_with_chosen_logits(Discrete(2))
    rayvive.Agent({"default_policy": policy}).save(tmp_path)
    builder = GraphBuilder()
    obs = builder.input("obs", [2])
    huge = builder.op("Expand", np.float32([[1]]), size_from(builder, obs))
    logits = builder.op("Add", obs, builder.op("ReduceSum", huge))
    forge(tmp_path, to_onnx(builder.step_graph(logits, 2)))
    return tmp_path


@pytest.mark.parametrize(
    "size_from",
    [
        lambda builder, obs: int64s([10**5, 10**5]),
        lambda builder, obs: builder.op("Mul", int64s([1000, 1000]), int64s([100, 100])),
        lambda builder, obs: builder.op("Mul", builder.op("Shape", obs), int64s([10**5, 10**5])),
    ],
)
def test_a_graph_that_would_take_too_much_memory_is_refused_at_load(tmp_path, size_from):
    with pytest.raises(RayviveError, match="limit of 1,024 MiB"):
        rayvive.load(greedy_for_memory(tmp_path, size_from))


def test_memory_that_depends_on_the_observation_is_capped(tmp_path):
    folder = greedy_for_memory(tmp_path, lambda b, obs: b.cast(b.reshape(obs, [2]), "int64"))
    policy = rayvive.load(folder).policy()
    assert policy.step([2, 3]).logits.tolist() == [8, 9]
    with pytest.raises(RayviveError, match="limit of 1,024 MiB"):
        policy.episode().act([1e5, 1e5])


@pytest.mark.parametrize("name", ["manifest.json", "policy_0.onnx"])
@pytest.mark.parametrize(
    "spoil", [lambda data: b"", lambda data: data[:9], lambda data: data[:200], lambda data: bytes(len(data))]
)
def test_converting_again_mends_damage_and_leaves_litter_alone(agent, folder, name, spoil):
    (folder / name).write_bytes(spoil((folder / name).read_bytes()))
    (folder / f"._{name}").write_text("Finder's")
    agent.save(folder)
    assert matches(folder) and (folder / f"._{name}").read_text() == "Finder's"


@pytest.mark.parametrize("name", ["manifest.json", "policy_0.onnx"])
def test_another_program_s_file_of_the_same_name_is_not_ours(agent, tmp_path, name):
    theirs = onnx.ModelProto(ir_version=8, producer_name="pytorch", doc_string="mine" * 9).SerializeToString()
    (tmp_path / name).write_bytes(theirs if name.endswith("onnx") else b'{"name": "my web app"}')
    with pytest.raises(RayviveError, match="no earlier output"):
        agent.save(tmp_path)


def test_skipped_policies_are_warned_of_listed_and_keep_their_reason(agent, tmp_path):
    mixed = rayvive.Agent({"../../out": agent.policy(), "partner": MissingInformation("Pass its spaces.")})
    with pytest.warns(RayviveWarning, match="partner"):
        mixed.save(tmp_path / "a" / "b")
    assert {str(path) for path in contents(tmp_path)} == {"a/b/manifest.json", "a/b/policy_0.onnx"}
    again = rayvive.load(tmp_path / "a" / "b")
    assert again.policy_ids == ("../../out", "partner")
    with pytest.raises(MissingInformation, match="Pass its spaces"):
        again.policy("partner")


def test_an_earlier_result_is_replaced_whole(agent, tmp_path):
    load_case(AGENTS / "ray085_ppo_multiagent")[1].save(tmp_path / "converted")
    agent.save(tmp_path / "converted")
    assert {str(path) for path in contents(tmp_path)} == {
        "converted/manifest.json",
        "converted/policy_0.onnx",
    }
    assert matches(tmp_path / "converted")


def test_a_failed_save_leaves_nothing_and_harms_nothing(agent, folder, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    before = contents(tmp_path)
    monkeypatch.setattr(writing, "manifest_text", full_disk)
    for target in (folder, tmp_path / "new" / "deeper"):
        with pytest.raises(RayviveError, match="No space left"):
            agent.save(target)
    assert contents(tmp_path) == before
    assert list(tmp_path.iterdir()) == [folder]


def test_the_user_s_own_files_are_never_replaced(agent, folder, tmp_path):
    (folder / "notes.txt").write_text("mine")
    checkpoint = shutil.copytree(CASE / "agent", tmp_path / "checkpoint")
    before = contents(tmp_path)
    for target in (folder, folder / "notes.txt", checkpoint):
        with pytest.raises(RayviveError, match="Choose"):
            agent.save(target)
    assert contents(tmp_path) == before


def test_saving_into_the_working_folder_keeps_that_folder(tmp_path):
    code = "import os, sys, rayvive; rayvive.load(sys.argv[1]).save('.'); print(*sorted(os.listdir()))"
    command = [sys.executable, "-c", code, AGENTS / "ray085_ppo_multiagent" / "agent"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).split()[0] == "manifest.json"


def test_no_private_setting_of_an_environment_is_stored(agent, tmp_path):
    private = {"api_key": "hush", "account": 73519, "nested": {"urls": ["hush"]}}
    config = {
        "env": "Trading-v0",
        "env_config": {**private, "is_live": False},
        "evaluation_config": {"env_config": private, "explore": False},
        "multiagent": {"policies": {"a": [None, None, None, {"env_config": private}]}},
        "model": {"custom_model_config": private, "max_seq_len": 7},
        "input": "s3://hush",
        "pin": 73519,
        "lr_schedule": [(0, 1e-3), (np.int64(10), 0.0)],
        "vf_clip_param": float("inf"),
    }
    rayvive.Agent(agent.policies, config, timesteps_total=5, kl_coeffs={"a": 0.3}).save(tmp_path / "once")
    rayvive.load(tmp_path / "once").save(tmp_path / "twice")
    for folder in tmp_path.iterdir():
        text, stored = (folder / "manifest.json").read_text(), rayvive.load(folder)
        assert "hush" not in text and " 73519" not in text
        assert (stored.env_config, stored.missing_env_settings) == (None, tuple(private))
        assert (stored.timesteps_total, stored.kl_coeffs) == (5, {"a": 0.3})
        assert stored.config == {
            "env": "Trading-v0",
            "env_config": {"is_live": False},
            "evaluation_config": {"explore": False},
            "model": {"max_seq_len": 7},
            "lr_schedule": [[0, 1e-3], [10, 0.0]],
            "vf_clip_param": float("inf"),
            "trained_policy_ids": ["a"],
            "withheld_evaluation_settings": sorted(private),
        }


@pytest.mark.parametrize("env", ["/home/me/game.x86_64", "https://me:hush@simulator/Maze-v0"])
def test_nor_is_a_path_or_address_that_stands_for_the_environment(agent, tmp_path, env):
    rayvive.Agent(agent.policies, {"env": env}).save(tmp_path / "converted")
    assert rayvive.load(tmp_path / "converted").env_id is None


def test_convert_names_the_settings_that_it_left_out(tmp_path):
    config = json.dumps({"env": "CartPole-v0", "env_config": {"api_key": "hush"}})
    words = ["convert", str(AGENTS / "ray085_ppo_default/agent"), "-o", str(tmp_path), "--config", config]
    assert "env_config's api_key" in CliRunner().invoke(cli, words).output
