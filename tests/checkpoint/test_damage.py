"""Each kind of damage is named, with the file that has it."""

import io
import json
import os
import pickle
import shutil
import zipfile

import numpy as np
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

WHOLE = (FILTERED / CHECKPOINT).read_bytes()
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 6045\n"
PAGE = b'\n\n<!DOCTYPE html>\n<html lang="en"><head><title>checkpoint-1</title></head></html>'
WITH_CRLF = crafting.checkpoint({"p": {"w": np.frombuffer(b"\r\n\0\0\n\0\0\0" * 500, "f4")}})


def zipped(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, pickle.dumps({"layer.weight": 1}))
    return buffer.getvalue()


DAMAGE = {
    "empty": b"",
    "cut short": WHOLE[:3000],
    "Git LFS pointer": LFS,
    "web page": PAGE,
    "line ends were converted to CRLF": WHOLE.replace(b"\n", b"\r\n"),
    "line ends were converted as if": WITH_CRLF.replace(b"\r\n", b"\n"),
    "saved it again as text": WHOLE.decode(errors="replace").encode(),
    "filled with zeros": bytes(len(WHOLE)),
    "stray bytes": WHOLE + WHOLE,
    "some other pickle (a dict with the keys 'scores')": pickle.dumps({"scores": [1]}),
    "some other pickle (a list)": pickle.dumps([1], 2),
    "some other pickle (sklearn.svm.SVC)": crafting.dumps(crafting.call("sklearn.svm.SVC")),
    "PyTorch model written by torch.save": pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps(1001, 2),
    "Keras model": b"\x89HDF\r\n\x1a\n" + bytes(100),
    "safetensors": b'\x10\0\0\0\0\0\0\0{"__metadata__":',
    "ONNX model": b"\x08\x08\x12\x07pytorch",
    "not a pickle": b"404: Not Found",
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_checkpoint_is_named(trial, cause):
    (trial / CHECKPOINT).write_bytes(DAMAGE[cause])
    before = fingerprint(trial)
    for path in (trial, trial / CHECKPOINT):
        assert refusal(path).startswith(f"{trial / CHECKPOINT}: ")
        assert cause in refusal(path)
    assert fingerprint(trial) == before


def test_a_renamed_and_damaged_checkpoint_is_named(trial):
    (trial / CHECKPOINT).rename(trial / "checkpoint_1" / "agent").write_bytes(LFS)
    assert "agent: it is a Git LFS pointer" in refusal(trial)


def test_a_cut_at_any_byte_is_named(trial):
    for length in range(len(WHOLE) - 1, 0, -1):
        os.truncate(trial / CHECKPOINT, length)
        assert "checkpoint-1: it is cut short" in refusal(trial / CHECKPOINT), length


def test_a_cut_of_the_inner_pickle_is_named(tmp_path):
    inner = bytes(pickle.loads(WHOLE)["worker"])
    for length in range(2, len(inner), 97):
        (tmp_path / "a").write_bytes(pickle.dumps({"worker": inner[:length]}))
        assert "cut short" in refusal(tmp_path / "a"), length


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        (["model/data.pkl", "model/version"], "a PyTorch model"),
        (["data", "policy.pth", "_stable_baselines3_version"], "a Stable-Baselines model"),
        (["config.json", "model.weights.h5"], "a Keras model"),
        (["saved_model.pb", "variables/variables.index"], "a TensorFlow model"),
        (["a.npy"], "NumPy arrays"),
        ([], "it is empty"),
    ],
)
def test_another_library_s_model_is_named(tmp_path, members, cause):
    (tmp_path / "model.zip").write_bytes(zipped(*members))
    message = refusal(tmp_path / "model.zip")
    assert message.startswith(str(tmp_path / "model.zip")) and cause in message


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_a_cut_archive_is_named(trial, kind):
    archive = shutil.make_archive(trial.parent / "a", kind, trial)
    os.truncate(archive, 5000 if kind == "tar" else os.path.getsize(archive) - 4)
    assert refusal(archive).startswith(f"{archive}: it is not a whole zip or tar archive")


def test_a_tar_cut_between_members_is_not_taken_for_a_whole_one(trial):
    archive = shutil.make_archive(trial.parent / "a", "tar", trial)
    with open(archive, "rb") as file:
        os.truncate(archive, file.read().index(b"./params.json"))
    assert "cut short" in refusal(archive)


def test_paths_that_hold_nothing_are_named(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    causes = {
        "empty": "it is empty",
        "link": "link to nothing",
        "pipe": "not a regular file",
        "x": "no such file",
    }
    for name, cause in {**causes, "pipe/x": "no such file", "x" * 5000: "too long"}.items():
        assert cause in refusal(tmp_path / name)


def test_a_folder_that_is_closed_to_us_is_named(trial, monkeypatch):
    def scandir(folder, real=os.scandir):  # root, who runs these tests in CI, may read any folder
        if folder.name == "checkpoint_2":
            raise PermissionError(13, "Permission denied")
        return real(folder)

    closed = shutil.copytree(trial / "checkpoint_1", trial / "checkpoint_2")
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        assert f"{closed} cannot be read, and may hold the checkpoint. Check its" in refusal(trial)
        assert read(trial / "checkpoint_1").iteration == 1


def test_metadata_without_its_checkpoint_is_named(trial):
    (trial / CHECKPOINT).unlink()
    assert "the checkpoint file itself is missing" in refusal(trial / METADATA)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_are_not_numbers_stop_only_their_policy(tmp_path, value):
    tree = crafting.tree_of(MULTI_AGENT / CHECKPOINT)
    tree["worker"].tree["state"]["prey"]["prey/fc_1/bias"] = np.float32([0] * 23 + [value])
    (tmp_path / "checkpoint-1").write_bytes(crafting.dumps(tree))
    hunter, prey = read(tmp_path).policies.values()
    assert hunter.problem is None
    assert "checkpoint-1: policy 'prey': its weight 'prey/fc_1/bias' holds" in str(prey.problem)


@pytest.mark.parametrize("name", ["params.json", "params.pkl", METADATA])
@pytest.mark.parametrize("content", [b"", LFS, PAGE, b"\x80\x03}q", pickle.dumps([])], ids=range(5))
def test_a_damaged_side_file_is_named_and_left_out(trial, name, content):
    (trial / name).write_bytes(content)
    agent = read(trial)
    assert essence(agent) == essence(read(FILTERED))
    assert agent.notes[0].startswith(f"Left out {trial / name}: ")


def test_defaults_do_not_silently_replace_a_damaged_config(trial):
    (trial / "params.pkl").unlink()
    (trial / "params.json").write_text(json.dumps({"model": {"fcnet_activation": "relu"}})[:-3])
    with pytest.raises(MissingInformation, match=r"params\.json: it is not valid JSON"):
        read(trial)
    assert only_policy(trial, config={}).has_config
