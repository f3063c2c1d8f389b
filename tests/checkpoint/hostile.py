"""Hostile inputs. Each function turns a copy of a real trial into one, and may return the path to open."""

import bz2
import gzip
import io
import json
import os
import pickle
import struct
import tarfile
import zipfile
import zlib
from binascii import b2a_base64
from dataclasses import replace

import numpy as np
from checkpoint import crafting
from checkpoint.crafting import Nested, Raw, call, dumps
from checkpoint.samples import CHECKPOINT, METADATA, SPACES

import rayvive
from rayvive.graph.model import Node, Port
from rayvive.graph.onnx_io import from_onnx, to_onnx
from rayvive.runtime import manifest

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b1m\r\u202e"
TERA = 2**40
DEEP_LIST = Raw(b"]" * 100_000 + b"a" * 99_999)
DEEP_TUPLE = Raw(b")" + b"\x85" * 100_000)
DOUBLED = Raw(b")" + b"2\x86" * 100)
SHALLOW_DOUBLED = Raw(b")" + b"2\x86" * 50)
ONE = np.float32([1])


def planted(trial):
    """A call that leaves a file in the trial if anything runs it."""
    return call("os.mkdir", str(trial / "ran"))


def edit(trial, change):
    tree = crafting.tree_of(trial / CHECKPOINT)
    change(tree, tree["worker"].tree)
    (trial / CHECKPOINT).write_bytes(dumps(tree))


def as_weight(make):
    return lambda trial: edit(
        trial, lambda _, worker: worker["state"]["default_policy"].update(w=make(trial))
    )


def as_checkpoint(content):
    return lambda trial: (trial / CHECKPOINT).write_bytes(content()) and None


def as_file(name, make):
    return lambda trial: (trial / name).write_bytes(make(trial)) and None


def as_config(make):
    return as_file("params.pkl", lambda trial: dumps({"env_config": {"x": make(trial)}}))


def as_yaml(make):
    return as_file("given.yaml", lambda trial: make(trial).encode())


def as_space(make):
    def change(_, worker):
        worker["policy_specs"] = {"default_policy": call("ray.PolicySpec", None, make(), None, {})}

    return lambda trial: edit(trial, change)


def object_array(trial):
    node = crafting.array(ONE)
    node.state = (1, (1,), crafting.dtype("O"), False, [planted(trial)])
    return node


def nested_spaces(depth, width):
    space = b"cgym.spaces\nDiscrete\n)R}X\1\0\0\0nK\2sb"
    wrap = b"2\x86" if width == 2 else b"\x85"
    level = wrap + b"q\0000cgym.spaces\nTuple\n)R}X\6\0\0\0spacesh\0sb"
    return Raw(space + level * depth)


def packed_zeros():
    squeeze = zlib.compressobj(1)
    block = squeeze.compress(bytes(2**24)) + squeeze.flush(zlib.Z_FULL_FLUSH)
    again = squeeze.compress(bytes(2**24)) + squeeze.flush(zlib.Z_FULL_FLUSH)
    text = b2a_base64(block + again * 100).decode()
    return {"space": {"space": "box", "low": text, "high": text}}


def colliding_keys(trial):
    keys = b"".join(pickle.dumps(n * (2**61 - 1), 2)[2:-1] + b"N" for n in range(100_000))
    return Raw(b"}(" + keys + b"u")


def shared_weights(trial):
    big = np.ones(2**19, "f4")
    edit(
        trial, lambda _, worker: worker["state"]["default_policy"].update({str(n): big for n in range(5000)})
    )


def many_policies(trial):
    (trial / CHECKPOINT).write_bytes(crafting.checkpoint({str(n): {"w": ONE} for n in range(1000)}))
    (trial / "params.pkl").write_bytes(pickle.dumps({str(n): 0 for n in range(150_000)}))


def sparse_terabyte(trial):
    os.truncate(trial / CHECKPOINT, TERA)


def renamed_policy(name):
    def rename(_, worker):
        weights = worker["state"].pop("default_policy")
        worker["state"][name] = {key.replace("default_policy", name): value for key, value in weights.items()}
        worker["filters"][name] = worker["filters"].pop("default_policy")

    return lambda trial: edit(trial, rename)


def escapes_in_names(trial):
    (trial / "params.pkl").write_bytes(dumps({"env": ESCAPES, "model": {"fcnet_activation": ESCAPES}}))
    return trial.rename(trial.with_name(ESCAPES))


def tar_of(*members):
    def pack(trial):
        with tarfile.open(trial / "a.tar", "w") as archive:
            for name, kind, link in members:
                member = tarfile.TarInfo(name.format(trial=trial))
                member.type, member.linkname = kind, link.format(trial=trial)
                archive.addfile(member, io.BytesIO())
        return trial / "a.tar"

    return pack


def zip_of(*names, content=b"x", method=zipfile.ZIP_DEFLATED, claim=None):
    def pack(trial):
        with zipfile.ZipFile(trial / "a.zip", "w", method) as archive:
            for name in names:
                archive.writestr(name.format(trial=trial), content)
                archive.filelist[-1].file_size = claim or len(content)
        return trial / "a.zip"

    return pack


def tar_bomb(kind, compress):
    def pack(trial):
        member = tarfile.TarInfo("checkpoint-1")
        member.type, member.size = kind, 2**32
        (trial / "a.tgz").write_bytes(compress(member.tobuf()) + compress(bytes(2**22)) * 1024)
        return trial / "a.tgz"

    return pack


def alias_bomb(template):
    lines = ["a0: &a0 {x: 1}"] + [f"a{n}: &a{n} " + template.replace("@", f"*a{n - 1}") for n in range(1, 40)]
    return lambda trial: "\n".join(lines)


def forged(change):
    """A converted agent whose author changed its manifest entry or its graph, and then the checksums."""

    def forge(trial):
        folder = trial.parent / "converted"
        rayvive.load(trial, **SPACES).save(folder)
        entry = json.loads((folder / "manifest.json").read_text())["policies"]["default_policy"]
        graph = from_onnx((folder / entry["file"]).read_bytes(), entry["weights"])
        data = to_onnx(change(entry, graph) or graph)
        (folder / "policy_0.onnx").write_bytes(data)
        entry.update(bytes=len(data), sha256=manifest.sha256(data))
        (folder / "manifest.json").write_text(
            manifest.manifest_text({"policies": {ESCAPES: entry}, "policy_ids": [ESCAPES]})
        )
        return folder

    return forge


def computes_terabytes(entry, graph):
    nodes = (Node("ConstantOfShape", ("size",), ("all",)), Node("ReduceSum", ("all",), ("sum",)))
    renamed = [
        replace(n, outputs=tuple(o.replace("logits", "plain") for o in n.outputs)) for n in graph.nodes
    ]
    nodes += (*renamed, Node("Add", ("plain", "sum"), ("logits",)))
    return replace(graph, nodes=nodes, constants={**graph.constants, "size": np.int64([TERA])})


def has_terabytes_of_state(entry, graph):
    entry["initial_state"] = [0]
    return replace(
        graph,
        nodes=(*graph.nodes, Node("Identity", ("state_in_0",), ("state_out_0",))),
        inputs={**graph.inputs, "state_in_0": Port((TERA,))},
        outputs={**graph.outputs, "state_out_0": Port((TERA,))},
    )


def as_manifest(make):
    def write(trial):
        folder = trial.parent / "converted"
        rayvive.load(trial, **SPACES).save(folder)
        (folder / "manifest.json").write_bytes(make())
        return folder

    return write


LIMIT = "over the limit"
# name -> (make it, what the outcome must say; "loaded" where the hostile part is ignored)
INPUTS = {
    "code as the checkpoint": (as_file(CHECKPOINT, lambda trial: dumps(planted(trial))), "other pickle"),
    "code in the outer pickle": (lambda t: edit(t, lambda tree, _: tree.update(x=planted(t))), "loaded"),
    "code in the inner pickle": (lambda t: edit(t, lambda _, worker: worker.update(x=planted(t))), "loaded"),
    "code as the inner pickle": (
        as_file(CHECKPOINT, lambda t: dumps({"worker": Nested(planted(t))})),
        "other",
    ),
    "code in a config": (as_config(planted), "loaded"),
    "code in config.pkl": (as_file("config.pkl", lambda trial: dumps(planted(trial))), "loaded"),
    "code in the metadata": (as_file(METADATA, lambda t: dumps({"iteration": planted(t)})), "loaded"),
    "code in an object array": (as_weight(object_array), "not an array of numbers"),
    "code in a torch storage": (
        as_weight(
            lambda t: crafting.tensor(crafting.storage(ONE, kind="os.mkdir", first=planted(t)), 0, (), ())
        ),
        "not an array of numbers",
    ),
    "code in YAML": (as_yaml(lambda trial: f"x: !!python/object/apply:os.mkdir ['{trial}/ran']"), "loaded"),
    "a module to import": (as_config(lambda trial: call("this.s")), "loaded"),
    "terabytes of bytes": (
        as_checkpoint(lambda: b"\x80\4\x8e" + struct.pack("<Q", TERA) + b"."),
        "cut short",
    ),
    "terabytes in a frame": (as_checkpoint(lambda: b"\x80\4\x95" + struct.pack("<Q", TERA) + b"N."), "cut"),
    "terabytes in an array": (as_weight(lambda _: crafting.array(ONE, (TERA,))), "damaged"),
    "terabytes by a constructor": (as_weight(lambda _: call("numpy.ndarray", (TERA,))), "not an array"),
    "terabytes in a bytearray": (as_config(lambda _: call("builtins.bytearray", TERA)), "loaded"),
    "terabytes by a stride of 0": (
        as_weight(lambda _: crafting.tensor(crafting.storage(ONE), 0, (TERA,), (0,))),
        LIMIT,
    ),
    "terabytes in a storage": (
        as_weight(lambda _: crafting.tensor(crafting.storage(ONE, count=TERA), 0, (1,), (1,))),
        "damaged",
    ),
    "terabytes in a space": (as_space(lambda: crafting.discrete(TERA)), "cannot be used"),
    "a terabyte file": (sparse_terabyte, LIMIT),
    "a huge memo index": (as_checkpoint(lambda: b"\x80\3Nr\xff\xff\xff\x7f."), "damaged"),
    "endless instructions": (as_checkpoint(lambda: b"\x80\3" + b"}" * 20_000_000), LIMIT),
    "deep lists": (as_config(lambda _: DEEP_LIST), LIMIT),
    "deep lists as a weight": (as_weight(lambda _: DEEP_LIST), "not an array"),
    "deep tuples as a key": (as_config(lambda _: Raw(b"}" + DEEP_TUPLE + b"Ns")), "loaded"),
    "deep calls": (as_config(lambda _: Raw(b"ca\nb\n" + b")R" * 100_000)), "loaded"),
    "deep spaces": (as_space(lambda: nested_spaces(100_000, 1)), LIMIT),
    "deep JSON": (as_file("params.json", lambda _: b'{"a":' * 100_000), LIMIT),
    "deep YAML": (as_yaml(lambda _: "a: " + "[" * 100_000), LIMIT),
    "deep text space": (
        as_file("params.pkl", lambda _: dumps({"observation_space": "Tuple(" * 30_000})),
        "loaded",
    ),
    "doubled values": (as_config(lambda _: SHALLOW_DOUBLED), LIMIT),
    "doubled tuples as a key": (as_config(lambda _: Raw(b"}" + DOUBLED + b"Ns")), "loaded"),
    "doubled tuples in a set": (as_config(lambda _: Raw(b"(" + DOUBLED + b"\x91")), LIMIT),
    "doubled spaces": (as_space(lambda: nested_spaces(30, 2)), LIMIT),
    "doubled weights": (shared_weights, LIMIT),
    "a config for each of many policies": (many_policies, LIMIT),
    "keys that collide": (as_config(colliding_keys), LIMIT),
    "compressed bounds": (as_space(packed_zeros), LIMIT),
    "YAML aliases": (as_yaml(alias_bomb("[@, @]")), LIMIT),
    "YAML merges": (as_yaml(alias_bomb("{<<: [@, @]}")), LIMIT),
    "a long YAML number": (as_yaml(lambda _: "a: " + "1" * 200_000 + "x"), "loaded"),
    "a wide JSON": (as_file("params.json", lambda _: json.dumps({"a": [[]] * 2_000_000}).encode()), LIMIT),
    "a policy id that climbs": (renamed_policy("../../escaped"), "loaded"),
    "escapes in a policy id": (renamed_policy(ESCAPES + "\ud800"), "loaded"),
    "escapes in names": (escapes_in_names, "\\x1b"),
    "converted, with escapes": (forged(lambda entry, _: entry["origin"].update(network=ESCAPES)), "\\x1b"),
    "converted, naming a file above": (
        forged(lambda entry, _: entry.update(file="../trial/params.pkl")),
        "outside",
    ),
    "converted, computing terabytes": (forged(computes_terabytes), "more than the limit"),
    "converted, with terabytes of state": (forged(has_terabytes_of_state), "policy_0.onnx"),
    "converted, with a deep manifest": (as_manifest(lambda: b"[" * 100_000), "manifest.json"),
    "converted, with a wide manifest": (
        as_manifest(lambda: b"[" + b"{}," * 20_000_000 + b"0]"),
        "manifest.json",
    ),
    "zip member above": (zip_of("../../../escaped"), "outside"),
    "zip member with backslashes": (zip_of("a\\..\\..\\escaped"), "outside"),
    "zip member at the root": (zip_of("{trial}/escaped"), "outside"),
    "zip that claims terabytes": (zip_of("checkpoint-1", claim=TERA), LIMIT),
    "zip that claims too little": (zip_of("checkpoint-1", content=bytes(2**20), claim=1), "damaged"),
    "zip with bzip2": (zip_of("checkpoint-1", method=zipfile.ZIP_BZIP2), "Unpack it yourself"),
    "zip of deep folders": (zip_of("a/" * 2000 + "x"), LIMIT),
    "tar member above": (tar_of(("../escaped", tarfile.REGTYPE, "")), "outside"),
    "tar through a link": (
        tar_of(("a", tarfile.SYMTYPE, "{trial}"), ("a/escaped", tarfile.REGTYPE, "")),
        "it is empty",
    ),
    "tar with a hard link out": (tar_of(("a", tarfile.LNKTYPE, "{trial}/params.pkl")), "outside"),
    "tar with a device": (tar_of(("checkpoint-1", tarfile.CHRTYPE, "")), "it is empty"),
    "tar bomb": (tar_bomb(tarfile.REGTYPE, gzip.compress), LIMIT),
    "tar header bomb": (tar_bomb(tarfile.GNUTYPE_LONGNAME, bz2.compress), LIMIT),
}
