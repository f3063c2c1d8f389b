"""The flags of `rllib rollout` in every release, for our command and for scripts that ask for its parser."""

from __future__ import annotations

from typing import NamedTuple


class Flag(NamedTuple):
    """A switch has no `metavar`, and a count has the metavar `N`. A flag with no `help` is hidden."""

    names: str
    metavar: str | None = None
    help: str | None = None
    default: int | None = None


FLAGS = (
    Flag("--run --algo", "NAME", "The algorithm, where the files do not tell it."),
    Flag(
        "--env", "ID", "A Gym id, a registered name, a dotted path or FILE.py:factory.  [default: as saved]"
    ),
    Flag("--config", "JSON", "Settings to merge into the saved ones."),
    Flag("--steps", "N", "Stop after so many; 0 for no limit.  [default: 10000]", 10000),
    Flag("--episodes", "N", "Stop after so many.", 0),
    Flag("--out", "FILE", "Write the steps of each episode to this pickle."),
    Flag("--save-info", help="Keep each step's info too."),
    Flag("--use-shelve", help="Write a shelf, which holds only one episode in memory."),
    Flag("--track-progress", help="Keep a progress file beside --out."),
    Flag("--render", help="Show the environment, which is the default before Ray 1.7."),
    Flag("--no-render", help="Do not show it."),
    Flag("--video-dir", "FOLDER", "Record each episode there as MP4."),
    Flag("--monitor"),
    Flag("--local-mode"),
)
