"""Writes pickles that name Ray, gym and torch without having them, and edits real checkpoints."""

import pickle
import struct
from itertools import pairwise

import numpy as np

from rayvive.checkpoint.limits import ReadBudget
from rayvive.checkpoint.pickles.parser import Call, Global, parse


class Raw(bytes):
    """Pickle instructions that leave one value on the stack."""


class Nested:
    """A tree that is written as the bytes of its own pickle, as a worker's state is."""

    def __init__(self, tree):
        self.tree = tree


def dumps(tree):
    """Protocol 3. What is shared in `tree` is shared in the pickle."""
    out, memo = [b"\x80\x03"], {}

    def keep(node):
        out.append(b"r" + struct.pack("<I", len(memo)))
        memo[id(node)] = (len(memo), node)

    def batch(items, opcode):
        out.append(b"(")
        for item in items:
            write(item)
        out.append(opcode)

    def write(node):
        if id(node) in memo:
            out.append(b"j" + struct.pack("<I", memo[id(node)][0]))
        elif isinstance(node, Raw):
            out.append(bytes(node))
        elif isinstance(node, Nested):
            write(dumps(node.tree))
        elif isinstance(node, np.ndarray):
            write(array(node))
            keep(node)
        elif isinstance(node, str | bytes | memoryview):
            data = node.encode(errors="surrogatepass") if isinstance(node, str) else bytes(node)
            out.append((b"X" if isinstance(node, str) else b"B") + struct.pack("<I", len(data)) + data)
            if len(data) > 64:
                keep(node)
        elif isinstance(node, Global):
            out.append(f"c{node.module}\n{node.name}\n".encode())
        elif isinstance(node, tuple):
            batch(node, b"t")
            keep(node)
        elif isinstance(node, list | dict | Call):
            write_container(node)
        else:
            out.append(pickle.dumps(node, 3)[2:-1])

    def write_container(node):
        if isinstance(node, Call):
            write(node.function)
            write(node.arguments)
            out.append(b"R")
            members, entries, state = node.members, node.entries, node.state
        else:
            out.append(b"]" if isinstance(node, list) else b"}")
            members, entries, state = (node, None, None) if isinstance(node, list) else (None, node, None)
        keep(node)
        if members:
            batch(members, b"e")
        if entries:
            batch([part for pair in entries.items() for part in pair], b"u")
        if state is not None:
            write(state)
            out.append(b"b")

    write(tree)
    return b"".join([*out, b"."])


def call(name, *arguments, **state):
    module, _, name = name.rpartition(".")
    return Call(Global(module, name), arguments, state or None)


def dtype(code):
    code = np.dtype(code).str
    return Call(Global("numpy", "dtype"), (code[1:], False, True), (3, code[0], None, None, None, -1, -1, 0))


def array(values, shape=None, data=None):
    node = call("numpy.core.multiarray._reconstruct", Global("numpy", "ndarray"), (0,), b"b")
    node.state = (1, shape or values.shape, dtype(values.dtype), False, data or values.tobytes())
    return node


def box(low, high, **more):
    low, high = np.float32(low), np.float32(high)
    return call("gym.spaces.box.Box", dtype=dtype("f4"), shape=low.shape, low=low, high=high, **more)


def discrete(n):
    return call("gym.spaces.discrete.Discrete", n=n, shape=(), dtype=dtype("i8"), np_random=None)


def storage(values, device="cpu", kind="torch.FloatStorage", count=None, first=119547037146038801333356):
    identity = dumps(("storage", Global(*kind.rsplit(".", 1)), "1", device, values.size, None))
    parts = [dumps(first), dumps(1001), dumps({"little_endian": True}), identity[:-1] + b"Q.", dumps(["1"])]
    content = b"".join(parts) + struct.pack("<q", count or values.size) + values.tobytes()
    return call("torch.storage._load_from_bytes", content)


def tensor(stored, offset, shape, strides):
    return call("torch._utils._rebuild_tensor_v2", stored, offset, shape, strides, False, {})


def checkpoint(states, filters=None, trainer=None, **worker):
    """A checkpoint in the layout of Ray 0.7.2 to 2.0."""
    filters = filters or {name: call("ray.rllib.utils.filter.NoFilter") for name in states}
    return dumps({"worker": Nested({"filters": filters, "state": states, **worker}), **(trainer or {})})


def dense_weights(sizes, policy="default_policy", seed=0):
    """PPO's fully connected network in TensorFlow with a shared value branch; `sizes` are in to out."""
    rng = np.random.default_rng(seed)
    names = [f"fc_{number}" for number in range(1, len(sizes) - 1)] + ["fc_out", "value_out"]
    shapes = [*pairwise(sizes), (sizes[-2], 1)]
    weights = {}
    for name, shape in zip(names, shapes, strict=True):
        weights[f"{policy}/{name}/kernel"] = rng.standard_normal(shape, np.float32) / np.float32(
            shape[0] ** 0.5
        )
        weights[f"{policy}/{name}/bias"] = rng.standard_normal(shape[1], np.float32)
    return weights


def tree_of(path):
    """A pickle file's tree, with a worker's pickle opened as `Nested`."""
    tree = parse(path.read_bytes(), ReadBudget())
    if isinstance(tree, dict) and isinstance(tree.get("worker"), bytes | memoryview):
        tree["worker"] = Nested(parse(tree["worker"], ReadBudget()))
    return tree
