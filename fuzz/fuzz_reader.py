"""Fuzzes the checkpoint reader with atheris: python fuzz/fuzz_reader.py [--build] CORPUS [libFuzzer flags]

With --build, each input goes through `rayvive.load`, and so also through the networks.
"""

import copy
import random
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

with atheris.instrument_imports(include=["rayvive"]):
    import inputs
    from checkpoint.crafting import Call, dumps

    import rayvive.checkpoint.new_stack.modules
    import rayvive.checkpoint.unpacking
    from rayvive.checkpoint.limits import ReadBudget, Unreadable
    from rayvive.checkpoint.pickles.parser import parse

    if "--build" in sys.argv:
        import rayvive.networks.build
        import rayvive.networks.new_stack.build

ODD_VALUES = [None, True, 0, -1, 2, 2**31, 2**70, 0.5, np.nan, np.inf, "", "\x1b", b"", (), [], {}, [[]], [0]]
ODD_VALUES += [np.zeros(0), np.zeros(()), np.zeros((2, 2), "u1"), np.full(2, np.nan), np.ones(2, bool)]


def mutate(data, max_size, seed):
    """Bytes changed at random seldom leave a pickle whole, so half of the time its tree is changed."""
    rng = random.Random(seed)
    if data and inputs.KINDS[data[0] % len(inputs.KINDS)] in inputs.PICKLES and rng.random() < 0.5:
        try:
            root = [parse(data[1:], ReadBudget())]
            for _ in range(rng.randint(1, 3)):
                places = list(_places(root, set()))
                others = [rng.choice(places)[0], copy.deepcopy(rng.choice(ODD_VALUES))]
                rng.choice(places)[1](rng.choice(others))
            return (data[:1] + dumps(root[0]))[:max_size]
        except (Unreadable, RecursionError):
            pass
    return data[:1] + atheris.Mutate(data[1:], max_size - 1)


def _places(node, seen):
    """Each value in the tree, with a function that puts another in its place."""
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, Call):
        names = [name for name in Call.__slots__ if getattr(node, name) is not None]
        slots = [(getattr(node, name), lambda new, name=name: _set_part(node, name, new)) for name in names]
    elif isinstance(node, dict | list):
        keys = list(node) if isinstance(node, dict) else range(len(node))
        slots = [(node[key], lambda new, key=key: node.__setitem__(key, new)) for key in keys]
        if isinstance(node, dict) and keys:
            yield keys[0], lambda new: node.pop(random.choice(keys))
    else:
        return
    for value, replace in slots:
        yield from _places_in(value, replace, seen)


def _places_in(value, replace, seen):
    yield value, replace
    if isinstance(value, tuple) and id(value) not in seen:
        seen.add(id(value))
        for index, item in enumerate(value):
            yield from _places_in(
                item, lambda new, i=index: replace((*value[:i], new, *value[i + 1 :])), seen
            )
    yield from _places(value, seen)


def _set_part(node, name, new):
    if isinstance(new, {"arguments": tuple, "entries": dict, "members": list}.get(name, object)):
        setattr(node, name, new)


def main():
    build = "--build" in sys.argv
    arguments = [argument for argument in sys.argv if argument != "--build"]
    corpus = Path(arguments[1])
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(inputs.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", rayvive.errors.RayviveWarning)
    limits = ["-timeout=20", "-rss_limit_mb=1024", "-max_len=16384", "-print_final_stats=1"]
    with tempfile.TemporaryDirectory() as scratch:

        def test_one(data):
            inputs.run(data, Path(scratch) / "input", build)

        atheris.Setup(
            [arguments[0], *limits, *arguments[1:]],
            test_one,
            custom_mutator=mutate,
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main()
