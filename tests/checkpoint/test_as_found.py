"""However the files are laid out, named or packed, they read like a clean copy."""

import gzip
import json
import os
import pickle
import shutil
import tarfile
import zipfile

import pytest
from checkpoint import crafting
from checkpoint.samples import (
    CHECKPOINT,
    FILTERED,
    METADATA,
    MULTI_AGENT,
    essence,
    fingerprint,
    only_policy,
    read,
    refusal,
)

from rayvive import MissingInformation
from rayvive.checkpoint.limits import MAX_INSTRUCTIONS

ODD_NAME = "PPO_Küche é_0_lr=0.001,model[a]*?_2020-05-01_12-00-00 (copy) 100%"


@pytest.fixture(scope="module")
def clean():
    return essence(read(FILTERED))


def rename_all(trial):
    (trial / CHECKPOINT).rename(trial / "checkpoint_1" / "best agent.bin")
    (trial / METADATA).rename(trial / "checkpoint_1" / "best agent.bin.tune_metadata")
    (trial / "checkpoint_1").rename(trial / "final")
    return trial


def rename_without_metadata(trial):
    (trial / CHECKPOINT).rename(trial / "checkpoint_1" / "agent")
    return trial


def flatten(trial):
    for path in (trial / "checkpoint_1").iterdir():
        path.rename(trial / path.name)
    return trial


def bury(trial):
    experiment = trial.parent / "ray_results" / "PPO"
    experiment.mkdir(parents=True)
    trial.rename(experiment / ODD_NAME)
    return trial.parent


def in_subfolder(trial):
    (trial / "checkpoints").mkdir()
    return (trial / "checkpoint_1").rename(trial / "checkpoints" / "checkpoint_1")


def litter(trial):
    for path in list(trial.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X")
    (trial / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    (trial / "__MACOSX" / "checkpoint_9").mkdir(parents=True)
    (trial / "__MACOSX" / "checkpoint_9" / "checkpoint-9").write_bytes(b"\0")
    return trial


def read_only(trial):
    for path in [*trial.rglob("*"), trial]:
        path.chmod(0o555 if path.is_dir() else 0o444)
    return trial


def linked(target):
    def link(trial):
        (trial.parent / "elsewhere").mkdir()
        (trial.parent / "elsewhere" / "latest").symlink_to(trial / target)
        return trial.parent / "elsewhere" / "latest"

    return link


def links_in_the_trial(trial):
    (trial / "best").symlink_to("checkpoint_1")
    (trial / "loop").symlink_to(".")
    (trial / "broken").symlink_to("nowhere")
    os.mkfifo(trial / "pipe")
    return trial


def every_file_a_link(trial):
    """As git-annex and the Hugging Face cache keep files."""
    (trial.parent / "blobs").mkdir()
    for number, path in enumerate(path for path in list(trial.rglob("*")) if path.is_file()):
        path.symlink_to(path.rename(trial.parent / "blobs" / str(number)))
    return trial


def without(*names):
    def remove(trial):
        for name in names:
            (trial / name).unlink()
        return trial

    return remove


def json_saved_as(encoding, line_end="\n"):
    def save(trial):
        (trial / "params.pkl").unlink()
        text = (trial / "params.json").read_text().replace("\n", line_end)
        (trial / "params.json").write_bytes(text.encode(encoding))
        return trial

    return save


def packed(kind, part=""):
    def pack(trial):
        archive = shutil.make_archive(trial.parent / "a", kind, trial / part, "trial" if part else ".")
        shutil.rmtree(trial)
        return shutil.move(archive, trial.parent / "download")

    return pack


def zipped_on_windows(trial):
    with zipfile.ZipFile(trial.parent / "a.zip", "w") as archive:
        for path in filter(os.path.isfile, litter(trial).rglob("*")):
            archive.write(path, str(path.relative_to(trial.parent)).replace("/", "\\"))
    return trial.parent / "a.zip"


def tar_with_hard_link(trial):
    os.link(trial / "params.json", trial / "a.json")
    (trial / "params.pkl").unlink()
    with tarfile.open(trial.parent / "a.tar", "w") as archive:
        archive.add(trial, ODD_NAME)
    return trial.parent / "a.tar"


def with_numpy_2_names(trial):
    data = crafting.dumps(worker := crafting.tree_of(trial / CHECKPOINT).pop("worker").tree)
    assert "state" in worker and b"numpy.core" in data
    (trial / CHECKPOINT).write_bytes(pickle.dumps({"worker": data.replace(b"numpy.core", b"numpy._core")}, 2))
    return trial


FORMS = {
    "file": lambda trial: trial / CHECKPOINT,
    "metadata file": lambda trial: trial / METADATA,
    "checkpoint folder": lambda trial: trial / "checkpoint_1",
    "params file": lambda trial: trial / "params.json",
    "path with dots": lambda trial: trial / "checkpoint_1" / "..",
    "odd names, far below": bury,
    "renamed": rename_all,
    "renamed, given the file": lambda trial: rename_all(trial) / "final" / "best agent.bin",
    "renamed without its metadata": rename_without_metadata,
    "one flat folder": flatten,
    "saved into a subfolder": in_subfolder,
    "macOS litter": litter,
    "read-only": read_only,
    "link to the trial": linked(""),
    "link to the folder": linked("checkpoint_1"),
    "link to the file": linked(CHECKPOINT),
    "link to the metadata": linked(METADATA),
    "links in the trial": links_in_the_trial,
    "every file a link": every_file_a_link,
    "no marker": without("checkpoint_1/.is_checkpoint"),
    "only params.pkl": without("params.json"),
    "only params.json": without("params.pkl"),
    "BOM and CRLF": json_saved_as("utf-8-sig", "\r\n"),
    "UTF-16": json_saved_as("utf-16"),
    "UTF-16 without a BOM": json_saved_as("utf-16-be"),
    "zip": packed("zip"),
    "zip with a top folder": packed("zip", ".."),
    "zip from Windows": zipped_on_windows,
    "tar": packed("tar"),
    "tar.gz": packed("gztar", ".."),
    "tar.bz2": packed("bztar"),
    "tar.xz": packed("xztar"),
    "tar with a hard link": tar_with_hard_link,
    "NumPy 2 names": with_numpy_2_names,
}


@pytest.mark.parametrize("form", FORMS)
def test_reads_like_a_clean_copy(form, trial, clean):
    path = FORMS[form](trial)
    before = fingerprint(trial.parent)
    agent = read(path)
    assert (essence(agent), str(agent.release), agent.iteration, agent.notes) == (clean, "0.8.5", 1, ())
    assert fingerprint(trial.parent) == before


@pytest.mark.parametrize(
    ("folder", "path"), [("checkpoint_1", "checkpoint-1"), ("checkpoint_1", "."), ("", ".")]
)
def test_a_relative_path_finds_the_config_above_it(trial, clean, monkeypatch, folder, path):
    monkeypatch.chdir(trial / folder)
    assert essence(read(path)) == clean


def test_a_renamed_file_without_metadata_is_known_by_its_content(trial, clean):
    (rename_all(trial) / "final" / "best agent.bin.tune_metadata").unlink()
    (trial / "final" / "rollouts.pkl").write_bytes(pickle.dumps({"weights": [1], "num_workers": 2}))
    agent = read(trial)
    assert (essence(agent), str(agent.release)) == (clean, "0.8.3 to 0.8.5")


def test_only_params_json_gives_each_policy_its_overrides_and_shapes(tmp_path):
    trial = shutil.copytree(MULTI_AGENT, tmp_path / "trial")
    (trial / "params.pkl").unlink()
    agent = read(trial)
    assert essence(agent) == essence(read(MULTI_AGENT))
    assert agent.policies["prey"].config["model"] == {"fcnet_hiddens": [24], "fcnet_activation": "relu"}
    assert [str(policy.action_space) for policy in agent.policies.values()] == ["Discrete(5)", "Box(2,)"]


def test_infinity_in_params_json_is_a_number(trial):
    (trial / "params.pkl").unlink()
    (trial / "params.json").write_text('{"vf_clip_param": Infinity, "lr": 1e-4}')
    assert only_policy(trial).config == {"vf_clip_param": float("inf"), "lr": 1e-4}


def test_files_in_an_archive_are_named_after_it(trial):
    archive = packed("zip", "..")(trial)
    assert read(archive).path == archive / "trial" / CHECKPOINT


def test_each_trial_that_is_listed_of_an_archive_opens_by_that_path(trial, clean, tmp_path_factory):
    shutil.copytree(MULTI_AGENT, trial.parent / "other")
    archive = shutil.make_archive(tmp_path_factory.mktemp("packed") / "runs", "zip", trial.parent)
    listed = [line.strip() for line in refusal(archive).splitlines()[1:]]
    assert [essence(read(path)) for path in listed] == [essence(read(MULTI_AGENT)), clean]
    assert essence(read(f"{archive}/trial/{CHECKPOINT}")) == clean
    assert refusal(f"{archive}/third").startswith(f"{archive}/third: no such file")
    assert "no such file" in refusal(f"{archive}/../..")


def test_an_archive_in_a_folder_is_pointed_out(trial):
    archive = shutil.make_archive(trial.parent / "downloads" / "agent", "gztar", trial)
    assert refusal(trial.parent / "downloads").endswith(f"Give the archive itself, such as {archive}")


def test_a_compressed_checkpoint_is_not_called_damaged(trial):
    (trial / "checkpoint-1.gz").write_bytes(gzip.compress((trial / CHECKPOINT).read_bytes()))
    assert "a single compressed file" in refusal(trial / "checkpoint-1.gz")


def test_a_stored_replay_buffer_is_not_read(trial, clean):
    steps = crafting.Raw(b"](" + b"}" * 2 * MAX_INSTRUCTIONS + b"e")
    tree = {**crafting.tree_of(trial / CHECKPOINT), "local_replay_buffer": {"storage": steps}, "counters": {}}
    (trial / CHECKPOINT).write_bytes(crafting.dumps(tree))
    assert essence(read(trial)) == clean


def test_an_edit_of_params_json_is_asked_about(trial, clean):
    config = json.loads((trial / "params.json").read_text())
    config["model"]["fcnet_hiddens"] = [7]
    (trial / "params.json").write_text(json.dumps(config))
    assert "differ in model.fcnet_hiddens." in refusal(trial)
    assert essence(read(trial, config=trial / "params.pkl")) == clean
    assert only_policy(trial, config=trial / "params.json").config["model"]["fcnet_hiddens"] == [7]


def add_checkpoint(trial, folder, name, **metadata):
    (trial / folder).mkdir(parents=True, exist_ok=True)
    shutil.copy(FILTERED / CHECKPOINT, trial / folder / name)
    record = {**pickle.loads((FILTERED / METADATA).read_bytes()), **metadata}
    (trial / folder / f"{name}.tune_metadata").write_bytes(pickle.dumps(record))
    return trial / folder / name


def test_of_several_checkpoints_the_highest_is_taken_and_named(trial):
    add_checkpoint(trial, "checkpoint_9", "checkpoint-9", iteration=9)
    add_checkpoint(trial, "checkpoint_tmp4f2a", "checkpoint-11", iteration=11)
    highest = add_checkpoint(trial, "checkpoint_10", "checkpoint-10", iteration=10)
    agent = read(trial)
    assert (agent.path, agent.iteration) == (highest, 10)
    assert "Of 3 checkpoints" in agent.notes[0] and str(highest) in agent.notes[0]


def test_renamed_checkpoints_are_ordered_by_their_metadata(trial):
    highest = add_checkpoint(trial, "a", "best", iteration=50)
    add_checkpoint(trial, "z", "early", iteration=5)
    assert read(trial).path == highest


def test_a_damaged_latest_checkpoint_is_not_passed_over(trial):
    add_checkpoint(trial, "checkpoint_2", "checkpoint-2", iteration=2).write_bytes(b"")
    assert "checkpoint-2: it is empty" in refusal(trial)


def test_several_trials_are_listed(trial):
    other = shutil.copytree(trial, trial.parent / "other")
    with pytest.raises(MissingInformation, match="2 trials") as caught:
        read(trial.parent)
    assert {str(trial), str(other)} <= set(str(caught.value).split())


def test_loose_checkpoints_of_several_trials_are_listed(tmp_path):
    add_checkpoint(tmp_path, "", "red", experiment_id="r", iteration=1)
    add_checkpoint(tmp_path, "", "blue", experiment_id="b", iteration=2)
    assert "several trials" in refusal(tmp_path)


def test_checkpoints_in_no_known_order_are_listed(tmp_path):
    for name in ("a", "b"):
        shutil.copy(FILTERED / CHECKPOINT, tmp_path / name)
    assert "which is the latest" in refusal(tmp_path)


def test_the_config_of_the_trial_around_a_stray_checkpoint_is_not_taken(trial):
    stray = add_checkpoint(trial, "downloaded", "agent", experiment_id="another")
    assert not only_policy(stray).has_config
    assert "another trial" in read(stray).notes[0]
    assert "several trials" in refusal(trial)


def test_a_config_for_other_policies_is_not_taken(trial):
    (trial / "params.pkl").unlink()
    shutil.copy(MULTI_AGENT / "params.json", trial)
    assert not only_policy(trial).has_config


def test_a_trial_keeps_its_own_config_under_a_folder_with_another(trial, clean):
    (flatten(trial).parent / "params.json").write_text(json.dumps({"model": {"use_lstm": True}}))
    assert essence(read(trial)) == clean


@pytest.mark.parametrize(
    "remains",
    [
        "checkpoint_10/.is_checkpoint",
        "checkpoint_10/checkpoint-10.tune_metadata",
        "checkpoint_10/checkpoint-10.crdownload",
        "checkpoint_000010/rllib_checkpoint.json",
        "checkpoint_1/checkpoint-10.tune_metadata",
        "checkpoint_10.zip",
        "best/rllib_checkpoint.json",
        "other_trial/checkpoint_1/.is_checkpoint",
    ],
)
def test_what_is_left_of_a_later_checkpoint_is_asked_about(trial, remains):
    (trial / remains).parent.mkdir(parents=True, exist_ok=True)
    (trial / remains).touch()
    assert refusal(trial).startswith(str(trial / remains.split("/")[0]))
    assert refusal(trial).endswith(str(trial / CHECKPOINT)) and read(trial / CHECKPOINT).iteration == 1


@pytest.mark.parametrize(
    "remains", ["checkpoint_0/checkpoint-0.tune_metadata", "checkpoint_tmp3f/.is_checkpoint"]
)
def test_what_is_left_of_an_earlier_or_a_temporary_checkpoint_is_not(trial, remains):
    (trial / remains).parent.mkdir()
    (trial / remains).touch()
    assert read(trial).notes == ()


@pytest.mark.parametrize("name", ["checkpoint_1/checkpoint-10.tune_metadata", ".is_checkpoint"])
def test_a_file_of_a_missing_checkpoint_does_not_open_its_neighbour(trial, name):
    shutil.copy(trial / METADATA, trial / name)
    assert "the checkpoint that it belongs to is missing" in refusal(trial / name)
