"""The new API stack: its paths, connectors, damage and limits. test_recorded_cases.py has its numbers."""

import io
import json
import pickle
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import msgpack
import numpy as np
import pytest
from checkpoint import crafting
from checkpoint.samples import fingerprint, read
from places import RECORDED

import rayvive
from rayvive import MissingInformation, RayviveError
from rayvive.checkpoint.pickles.parser import Global
from rayvive.loading import build_agent
from rayvive.real_ray.verify import TOLERANCE, read_case, relative_error, replay_case
from rayvive.releases.history import Release

pytestmark = pytest.mark.filterwarnings("ignore::rayvive.RayviveWarning")

MADE = "class_and_ctor_args.pkl"
MODULE = "learner_group/learner/rl_module/default_policy"
DESCRIBED = "learner/module_state/default_policy"
TO_MODULE, TO_ENV = "env_runner/env_to_module_connector", "env_runner/module_to_env_connector"
FILTERED, AGENTS, MSGPACK = (
    "ray2_38_0_new_appo_filter",
    "ray2_61_0_new_ppo_agents",
    "ray2_61_0_new_ppo_msgpack",
)
HISTORY, ARCHIVED = "ray2_48_0_new_impala_lstm_history", "ray2_10_0_new_ppo_conv"


@pytest.fixture
def copy_of(tmp_path):
    return lambda case: shutil.copytree(RECORDED / case / "agent" / "checkpoint_000001", tmp_path / "copy")


def matches(case, agent):
    return all(each.matches for each in replay_case(read_case(RECORDED / case), agent).values())


def refusal(path, kind=RayviveError, **hints):
    with pytest.raises(kind) as caught:
        rayvive.load(path, **hints).policy("left" if (path / MODULE).with_name("left").exists() else None)
    return str(caught.value)


def rewrite(path, change):
    change(tree := crafting.tree_of(path))
    path.write_bytes(crafting.dumps(tree))


def keywords(tree):
    return tree["ctor_args_and_kwargs"][1]


@pytest.mark.parametrize(
    ("case", "connector"),
    [
        (FILTERED, "MeanStdFilter"),
        (FILTERED, "FlattenObservations"),
        (HISTORY, "MeanStdFilter"),
        (HISTORY, "PrevActionsPrevRewards"),
        (MSGPACK, "MeanStdFilter"),
        ("ray2_34_0_new_ppo_frames", "FrameStacking"),
    ],
)
def test_leaving_a_connector_out_fails_a_recording(case, connector):
    saved = read(RECORDED / case / "agent")
    policy = saved.policies["default_policy"]
    others = tuple(each for each in policy.module.pipeline.connectors if each.name != connector)
    assert matches(case, build_agent(saved, None))
    policy.module = replace(policy.module, pipeline=replace(policy.module.pipeline, connectors=others))
    agent = build_agent(saved, None)
    assert not (agent.acting_policy_ids and matches(case, agent))


@pytest.mark.parametrize("case", ["ray2_34_0_new_ppo_frames", "ray2_34_0_new_ppo_history"])
def test_so_does_forgetting_what_a_connector_remembers(case):
    policy = rayvive.load(RECORDED / case / "agent").policy()
    recording = read_case(RECORDED / case).recordings["default_policy"]
    step = policy.step(
        recording.obs(5), policy.initial_state(), recording.prev_action(5), recording.prev_reward(5)
    )
    assert relative_error(step.logits, recording.arrays["logits"][5]) > 10 * TOLERANCE


@pytest.mark.parametrize(("case", "setting"), [(FILTERED, "normalize_actions"), (ARCHIVED, "clip_actions")])
def test_so_does_leaving_the_scaling_out(case, setting):
    assert not matches(case, rayvive.load(RECORDED / case / "agent", config={setting: False}))


@pytest.mark.parametrize(
    "part",
    [
        "rllib_checkpoint.json",
        MADE,
        "env_runner",
        "learner_group",
        MODULE,
        f"{MODULE}/..",
        f"{MODULE}/module_state.pt",
    ],
)
def test_any_part_of_a_checkpoint_acts_with_its_connectors(part):
    assert matches(FILTERED, rayvive.load(RECORDED / FILTERED / "agent" / "checkpoint_000001" / part))


@pytest.mark.parametrize("case", [ARCHIVED, MSGPACK, AGENTS])
def test_an_archive_acts(case, tmp_path):
    archive = shutil.make_archive(tmp_path / "agent", "zip", RECORDED / case / "agent")
    assert matches(case, rayvive.load(archive))


def test_a_policy_that_held_its_module_acts_alone(copy_of, tmp_path):
    case = "ray2_6_3_new_ppo_in_policy"
    assert matches(case, rayvive.load((copy_of(case) / "policies/default_policy").rename(tmp_path / "mine")))


@pytest.mark.parametrize("part", ["", "algorithm_state.msgpck", "policies/default_policy"])
def test_the_old_stack_converted_to_msgpack_acts(part):
    assert matches(
        "ray2_5_1_torch_ppo_directory", rayvive.load(Path(__file__).parent / "data/msgpack" / part)
    )


def test_a_module_alone_asks_for_what_it_lacks(copy_of, tmp_path):
    alone = (copy_of(MSGPACK) / MODULE).rename(tmp_path / "alone")
    question = refusal(alone, MissingInformation)
    assert "normalize_actions" in question and "MeanStdFilter" in question
    with pytest.warns(rayvive.RayviveWarning, match="a module with no connectors"):
        assert rayvive.load(alone, config={}).policy().spec.filter is None


def test_a_whole_config_as_the_hint_leaves_the_modules_own_settings():
    whole = {"enable_rl_module_and_learner": True, "model": {"fcnet_activation": "tanh"}}
    assert matches(MSGPACK, rayvive.load(RECORDED / MSGPACK / "agent", config=whole))


@pytest.mark.parametrize(
    "case", ["ray2_34_0_new_ppo_history", "ray2_40_0_new_dqn_rainbow", "ray2_61_0_new_dqn_rainbow", FILTERED]
)
def test_with_no_stated_release_the_layout_dates_it(copy_of, case):
    for marker in (checkpoint := copy_of(case)).rglob("*.json"):
        marker.unlink()
    assert matches(case, rayvive.load(checkpoint))


def test_the_release_is_asked_for_where_it_matters():
    saved = read(RECORDED / "ray2_40_0_new_dqn_rainbow" / "agent")
    saved.policies["default_policy"].release = Release((2, 40, 0), (2, 41, 0))
    with pytest.raises(MissingInformation, match="--release"):
        build_agent(saved, None).policy("default_policy")


@pytest.mark.parametrize("pipeline", [TO_MODULE, TO_ENV])
@pytest.mark.parametrize(
    "name", [("mine", "Normalizer"), ("mine", "MeanStdFilter"), ("ray.rllib.connectors.x", "New")]
)
def test_an_unknown_connector_is_refused_by_name(copy_of, pipeline, name):
    checkpoint = copy_of(HISTORY)
    rewrite(
        checkpoint / pipeline / MADE, lambda t: keywords(t)["connectors"].insert(0, (Global(*name), (), {}))
    )
    assert f"the connector {'.'.join(name)}" in refusal(checkpoint)


def test_so_is_a_filter_that_never_reached_the_module(copy_of):
    def move_last(tree):
        keywords(tree)["connectors"].append(keywords(tree)["connectors"].pop(2))

    rewrite((checkpoint := copy_of(HISTORY)) / TO_MODULE / MADE, move_last)
    assert "MeanStdFilter comes after" in refusal(checkpoint)


def test_so_is_an_unknown_setting_of_a_connector(copy_of):
    checkpoint = copy_of(HISTORY)
    rewrite(checkpoint / TO_MODULE / MADE, lambda t: keywords(t)["connectors"][0][2].update(decay=0.5))
    assert "PrevActionsPrevRewards has the setting 'decay'" in refusal(checkpoint)


def test_so_is_a_model_setting_that_only_a_later_ray_can_have_read(copy_of):
    checkpoint = copy_of(HISTORY)
    rewrite(checkpoint / MODULE / MADE, lambda tree: keywords(tree)["model_config"].update(residual=True))
    assert matches(HISTORY, rayvive.load(checkpoint))
    (checkpoint / "rllib_checkpoint.json").write_text(json.dumps({"ray_version": "2.99.0"}))
    assert "model.residual = True" in refusal(checkpoint)


@pytest.mark.parametrize(
    ("name", "cause"),
    [(("train", "Mine"), "--model-file"), (("ray.rllib.algorithms.tqc", "DefaultTQCTorchRLModule"), "TQC")],
)
def test_another_module_is_named(copy_of, name, cause):
    checkpoint = copy_of(HISTORY)
    rewrite(checkpoint / MODULE / MADE, lambda tree: tree.update({"class": Global(*name)}))
    assert name[1] in refusal(checkpoint) and cause in refusal(checkpoint)


def test_a_filter_whose_statistics_were_never_saved_is_refused(copy_of):
    path = copy_of("ray2_24_0_new_ppo_flatten") / "algorithm_state.pkl"
    path.write_bytes(path.read_bytes().replace(b"FlattenObservations", b"PrevActionsPrevRewa"))
    assert "PrevActionsPrevRewa" in refusal(path.parent)


def test_agents_with_filters_of_their_own_are_asked_about(copy_of):
    def add_twin(tree):
        for space in tree["ctor_args_and_kwargs"][0]:
            space.state["spaces"]["twin"] = space.state["spaces"]["a"]

    rewrite((checkpoint := copy_of(AGENTS)) / TO_MODULE / MADE, add_twin)
    assert "agent_of_module" in refusal(checkpoint, MissingInformation)
    assert matches(AGENTS, rayvive.load(checkpoint, config={"agent_of_module": {"left": "a"}}))


def test_a_module_named_like_an_agent_is_taken_for_it_only_if_the_mapping_says_so(copy_of):
    def add_twin(tree):
        for space in tree["ctor_args_and_kwargs"][0]:
            space.state["spaces"]["left"] = space.state["spaces"]["a"]

    def map_by_name(tree):
        identity = crafting.call("types.CodeType", b"\x97\0|\0S\0")  # lambda agent_id: agent_id
        config = tree["ctor_args_and_kwargs"][0][0]
        config["policy_mapping_fn"] = crafting.call("cloudpickle._make_function", identity)

    rewrite((checkpoint := copy_of(AGENTS)) / TO_MODULE / MADE, add_twin)
    rewrite(checkpoint / TO_MODULE / "MeanStdFilter/state.pkl", lambda tree: tree.update(left=tree["a"]))
    assert '{"agent_of_module": {"left": "left"}}' in refusal(checkpoint, MissingInformation)
    rewrite(checkpoint / MADE, map_by_name)
    assert matches(AGENTS, rayvive.load(checkpoint))


FILES = [
    (HISTORY, f"{MODULE}/{MADE}"),
    (HISTORY, f"{MODULE}/module_state.pkl"),
    (HISTORY, f"{TO_MODULE}/{MADE}"),
    (HISTORY, f"{TO_MODULE}/MeanStdFilter/state.pkl"),
    (HISTORY, f"{TO_ENV}/{MADE}"),
    (HISTORY, MADE),
    (FILTERED, f"{TO_MODULE}/FlattenObservations/{MADE}"),
    (MSGPACK, f"{MODULE}/module_state.msgpack"),
    (ARCHIVED, f"{DESCRIBED}/rl_module_metadata.json"),
    (ARCHIVED, f"{DESCRIBED}/module_state_dir/module_state.pt"),
    (ARCHIVED, "algorithm_state.pkl"),
]
DAMAGE = {
    "empty": lambda whole: b"",
    "Git LFS pointer": lambda whole: b"version https://git-lfs.github.com/spec/v1\n",
    "web page": lambda whole: b"<!DOCTYPE html>",
    "cut short|not valid JSON": lambda whole: whole[: len(whole) // 2],
    "other pickle|damaged|not valid JSON": lambda whole: pickle.dumps([1]),
}


@pytest.mark.parametrize("cause", DAMAGE)
@pytest.mark.parametrize(("case", "name"), FILES)
def test_a_damaged_file_is_named(copy_of, case, name, cause):
    path = (checkpoint := copy_of(case)) / name
    path.write_bytes(DAMAGE[cause](path.read_bytes()))
    before = fingerprint(checkpoint)
    with pytest.raises(RayviveError, match=f"{path}: .*({cause})"):
        rayvive.load(checkpoint)
    assert fingerprint(checkpoint) == before


def test_nothing_in_the_files_is_called(copy_of, tmp_path):
    checkpoint, canary = copy_of(HISTORY), tmp_path / "canary"
    call = crafting.call("os.mkdir", str(canary))
    for path in checkpoint.rglob("*.pkl"):
        rewrite(path, lambda tree, path=path: path.name == MADE and tree.update(more=call))
    rewrite(checkpoint / MODULE / MADE, lambda tree: keywords(tree)["model_config"].update(more=call))
    assert matches(HISTORY, rayvive.load(checkpoint)) and not canary.exists()


def rezipped(whole, method, change=lambda name, content: content):
    with (
        zipfile.ZipFile(io.BytesIO(whole)) as old,
        zipfile.ZipFile(result := io.BytesIO(), "w", method) as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return result.getvalue()


def array(shape, data=b"", code="<f4"):
    return msgpack.packb({"w": {b"nd": True, b"type": code, b"shape": shape, b"data": data}})


HOSTILE = {
    "not a whole archive": (FILES[9], lambda whole: rezipped(whole, zipfile.ZIP_DEFLATED)),
    "storage claims": (
        FILES[9],
        lambda whole: rezipped(
            whole, zipfile.ZIP_STORED, lambda name, data: b"" if "/data/" in name else data
        ),
    ),
    "not whole msgpack": (FILES[7], lambda whole: b"\xdd\xff\xff\xff\xff" * 1000),
    "cut short or damaged": (FILES[7], lambda whole: b"\x91" * 100_000),
    "millions of values": (FILES[7], lambda whole: msgpack.packb([[None] * 60_000] * 60)),
    "claims the shape": (FILES[7], lambda whole: array([2**30, 2**30])),
    "not an array of numbers": (FILES[7], lambda whole: array([1], pickle.dumps(print), "|O")),
    "NaN": (FILES[7], lambda whole: array([1], np.float32("nan").tobytes())),
    "not valid JSON": (FILES[8], lambda whole: b"[" * 100_000),
}


@pytest.mark.parametrize("cause", HOSTILE)
def test_what_goes_past_a_limit_is_refused(copy_of, cause):
    (case, name), change = HOSTILE[cause]
    path = (checkpoint := copy_of(case)) / name
    path.write_bytes(change(path.read_bytes()))
    assert cause in refusal(checkpoint)
