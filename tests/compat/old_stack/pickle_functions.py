"""Pickles functions as Ray pickled those of a config, each with what it returned here.

Usage: pickle_functions.py OUTPUT   (expected/functions-py<version>.pkl)
"""

import os
import sys

from ray import cloudpickle

TEAMS = {"red_0": "red", "blue_1": "blue"}
AGENTS = ["red_0", "blue_1", "adversary_12"]


def by_prefix(agent_id, episode=None, *others, fallback="shared", **kwargs):
    side = agent_id.split("_", maxsplit=1)[0]
    if side in ("red", "green") or episode is not None:
        return "policy_%s" % side
    if not agent_id.startswith("blue") and len(side) > 3:
        return fallback
    return helper(agent_id[-1:])


def helper(digits):
    return "policy_{}".format(int(digits) % 2 + 1)


def closed_over(names):
    return lambda agent_id: names[int(agent_id.split("_")[1]) // 10 - 1]


def looping(agent_id):
    while agent_id[-1].isdigit():
        agent_id = agent_id[:-1]
    return agent_id


SIMPLE = [
    lambda agent_id: agent_id,
    lambda _: "ppo",
    lambda agent_id, episode=None, **kwargs: "first" if agent_id == "red_0" else "other",
    lambda agent_id: f"{agent_id!r:>16}/{'red' in agent_id}",
    lambda agent_id: TEAMS.get(agent_id) or (agent_id not in TEAMS and "none"),
    lambda agent_id: ["a", agent_id][1 if agent_id.endswith("1") else 0] + "!",
    lambda agent_id: {"r": 1, "b": -len(agent_id)}.get(agent_id[0]),
    lambda agent_id: os.path.join("x", agent_id),
    by_prefix,
    closed_over(["a", "b"]),
]

with open(sys.argv[1], "wb") as file:
    answers = [[function(agent_id) for agent_id in AGENTS] for function in SIMPLE]
    cloudpickle.dump({"agents": AGENTS, "simple": SIMPLE, "answers": answers, "looping": looping}, file)
