"""The flags of `rllib rollout`, of all its releases. They are read before a release is chosen."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable


def create_parser(
    parser_creator: Callable[..., argparse.ArgumentParser] | None = None,
) -> argparse.ArgumentParser:
    parser = (parser_creator or argparse.ArgumentParser)(description="Play a checkpoint, and keep its steps.")
    add = parser.add_argument
    add("checkpoint", help="a checkpoint file, or a folder above it")
    add("--run", "--algo", help="the algorithm, where the files do not name it")
    add("--env", help="a Gym id, a registered name or the dotted path of a class, in place of the saved one")
    add("--config", type=json.loads, default={}, help="JSON settings to lay over the saved ones")
    add("--steps", type=_count, default=10000, help="stop after this many steps; 0 for no limit")
    add("--episodes", type=_count, default=0, help="stop after this many episodes; 0 for no limit")
    add("--out", help="write the steps of each episode to this pickle")
    add("--save-info", action="store_true", help="keep each step's info too")
    add("--use-shelve", action="store_true", help="write a shelf, an episode at a time")
    add("--track-progress", action="store_true", help="keep a progress file beside --out")
    add("--render", action="store_true", help="show the environment, which is the default before Ray 1.7")
    add("--no-render", action="store_true", help="do not show it")
    add("--video-dir", help="refused: `rayvive evaluate` makes pictures")
    add("--monitor", action="store_true", help="refused, likewise")
    add("--local-mode", action="store_true", help="has no effect")
    return parser


def _count(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError(f"{text} is less than 0")
    return int(text)
