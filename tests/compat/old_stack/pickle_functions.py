"""Pickles functions as Ray or dill pickled those of a config, with what each returned here.

Usage: pickle_functions.py ray|dill OUTPUT   (expected/functions-<library>-py<version>.pkl)
       pickle_functions.py ray|dill --check FILE   (do the functions in FILE still answer so?)
"""

import contextlib
import functools
import importlib
import os
import sys

TEAMS = {"red_0": "red", "blue_1": "blue"}
AGENTS = ["red_0", "blue_1", "adversary_12"]


def by_prefix(agent_id, episode=None, *others, fallback="shared", **kwargs):
    side = agent_id.split("_", maxsplit=1)[0]
    if side in ("red", "green") or episode is not None:
        return "policy_%s" % side
    if not agent_id.startswith("blue") and 3 < len(side) < 20:
        return fallback
    return helper(agent_id[-1:])


def helper(digits):
    return "policy_{}".format(int(digits) % 2 + 1)


def depth(text):
    return depth(text[1:]) + 1 if text else 0


def closed_over(names):
    return lambda agent_id: (names[int(agent_id.split("_")[1]) // 10 - 1], depth(agent_id))


def looping(agent_id):
    seen = []
    while agent_id[-1].isdigit():
        agent_id = agent_id[:-1]
    for index, letter in enumerate(agent_id):
        if letter == "e":
            continue
        if letter == "u":
            break
        seen += [index << 1 | 1]
    else:
        seen[0], seen[-1] = seen[-1], ~seen[0]
        seen[1] -= 2
    return seen


def importing(agent_id):
    import json.decoder
    from collections import OrderedDict, abc

    return json.dumps(OrderedDict(id=agent_id)), isinstance(agent_id, abc.Sized)


def comprehending(agent_id):
    first, *middle, last = agent_id
    places = {letter: index for index, letter in enumerate(middle) if letter != first}
    merged = {**places, last: 0, "all": [*middle, *sorted({c.upper() for c in agent_id})]}
    del merged[last]
    return merged, sum(ord(c) * n for c in middle for n in (1, 2)), max(*places, last, key=ord)


def generating(agent_id):
    count = 0

    def letters():
        nonlocal count
        try:
            yield from agent_id[:2]
            count += (yield count) or 1
        finally:
            count += 100

    stream = letters()
    taken = [next(stream) for _ in range(3)]
    with contextlib.suppress(StopIteration):
        stream.send(5)
    return taken, count, any(letter == "e" for letter in letters())


def handling(agent_id):
    steps = []
    for key in (agent_id, "red_0", None, 3):
        try:
            try:
                steps.append(TEAMS[key] if key != 3 else 1 / 0)
                if key == "blue_1":
                    break
                continue
            except (KeyError, IndexError) as error:
                steps.append(repr(error.args))
                if key is None and agent_id == "red_0":
                    return steps
            except ZeroDivisionError:
                raise
            finally:
                steps.append("finally")
        except ArithmeticError:
            steps.append("again")
    return steps


def managing(agent_id):
    import io

    for _ in range(2):
        with contextlib.suppress(AssertionError), io.StringIO() as text:
            text.write(agent_id)
            assert agent_id != "blue_1", "blue"
            if agent_id == "red_0":
                return text.getvalue()
            break
    try:
        with contextlib.suppress(KeyError):
            raise ValueError(agent_id) from None
    except ValueError as error:
        return str(error), text.closed


def with_a_class(agent_id):
    class Shouting(dict):
        mark = "!"

        def get(self, key):
            return super().get(key, "nobody").upper() + self.mark + agent_id

    return Shouting(TEAMS).get(agent_id)


def class_by_value():
    class Seat(list):
        def __init__(self, agent_id):
            super().__init__(agent_id[:2])

        @property
        def name(self):
            return self.joined(self)

        @staticmethod
        def joined(letters):
            return "-".join(letters)

    return lambda agent_id: Seat(agent_id).name


FUNCTIONS = [
    lambda agent_id: agent_id,
    lambda _: "ppo",
    lambda agent_id, episode=None, **kwargs: "first" if agent_id == "red_0" else "other",
    lambda agent_id: f"{agent_id!r:>16}/{'red' in agent_id}",
    lambda agent_id: TEAMS.get(agent_id) or (agent_id not in TEAMS and "none"),
    lambda agent_id: {"r": 1, "b": -len(agent_id)}.get(agent_id[0]),
    lambda agent_id: os.path.join("x", agent_id),
    functools.partial(by_prefix, fallback="other"),
    *(by_prefix, closed_over(["a", "b"]), looping, importing, comprehending, generating, handling, managing),
    *(with_a_class, class_by_value()),
]


def answers(functions):
    return [[function(agent_id) for agent_id in AGENTS] for function in functions]


library = importlib.import_module({"ray": "ray.cloudpickle", "dill": "dill"}[sys.argv[1]])
if sys.argv[2] == "--check":
    with open(sys.argv[3], "rb") as file:
        saved = library.load(file)
    for ours, theirs in zip(answers(saved["functions"]), saved["answers"]):
        assert ours == theirs, (ours, theirs)
    print(len(saved["answers"]), "functions answer as they did")
else:
    with open(sys.argv[2], "wb") as file:
        library.dump({"functions": FUNCTIONS, "answers": answers(FUNCTIONS)}, file, protocol=3)
